"""`evaluate`: a run from Python's own objects, in one call that waits for it."""

import asyncio
import hashlib
import json
import math
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import date, datetime, time
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from evenhand.agents.applications.in_process import register
from evenhand.inputs.recipes import make_recipe
from evenhand.inputs.rows import check_size
from evenhand.notebook.display import progress_display
from evenhand.options.recipe import Recipe, taken_by
from evenhand.records.errors import EvenhandError, InputError, SetupError, StoreError
from evenhand.records.outcome import Cause
from evenhand.results.run import Run, manifest_of
from evenhand.runner import runs
from evenhand.runner.progress import Progress, Watcher
from evenhand.store.folder import reading, replacing
from evenhand.store.home import home

Function = Callable[..., Any]
_TICK = 0.2


def evaluate(
    data: Any,
    agent: str | PathLike[str] | Function | None = None,
    grader: str | Function | Sequence[str | Function] | None = None,
    *,
    progress: bool = True,
    resume: bool = False,
    **options: Any,
) -> Run:
    """Run an agent on a table, wait for it, and return the run. It works inside a running event loop too.

    `data` is a path, a built-in benchmark's name, a list of dicts or a DataFrame. `agent` is what `--agent` takes, or
    a function of one task, which is called in this process. `grader` is a name, a `function(reply, row)`, or a list
    of those. `options` are those of `evenhand run`, with underscores:

        run = evenhand.evaluate(frame, agent=answer, grader="contains", k=3)
        run.to_pandas()

    An interruption returns the partial run, and the same call with `out=run.folder, resume=True` finishes it.
    Raises SetupError if the first units all end in an error of the set-up.
    """
    graders = [_named(one) for one in grader] if isinstance(grader, list | tuple) else _named(grader)
    given = {name: fspath(value) if isinstance(value, PathLike) else value for name, value in options.items()}
    recipe = make_recipe(given | {"benchmark": _benchmark(data), "agent": _named(agent), "grader": graders})
    if resume:
        folder, changes = _to_resume(recipe)
        run = _wait_for(lambda watch, stop: runs.resume(folder, watch=watch, stop=stop, **changes), progress)
    else:
        run = _wait_for(lambda watch, stop: runs.run(recipe, watch=watch, stop=stop), progress)
    if run.result.stop_cause is Cause.SETUP:
        raise SetupError(f"{run.result.stop_reason}\nThe run, in {run.folder}, has no score.")
    return run


def _named(given: Any) -> Any:
    return register(given) if callable(given) else fspath(given) if isinstance(given, PathLike) else given


def _to_resume(recipe: Recipe) -> tuple[Path, dict[str, Any]]:
    """Return the run's folder, and the options that a resume may change. Any other must be as it was."""
    if recipe.out is None:
        raise InputError("resume=True needs out=FOLDER, the run to finish.")
    with reading(recipe.out) as evidence:
        stored = manifest_of(evidence, recipe.out).recipe
    free = {name: getattr(recipe, name) for name in taken_by("resume") if name in recipe.model_fields_set}
    for name in sorted(recipe.model_fields_set - {"out", *free}):
        now, was = getattr(recipe, name), getattr(stored, name)
        if now != was and str(Path(str(now)).expanduser().absolute()) != str(was):
            what = "data" if name == "benchmark" else name
            raise InputError(f"The run in {recipe.out} began with other {what}, or its code has changed since.")
    return recipe.out, free


def _benchmark(data: Any) -> str:
    """Return a path or a name as it is. Rows are kept as a file, from which the run can be resumed or regraded."""
    if isinstance(data, str | PathLike):
        return str(fspath(data))
    lines = []
    for number, row in enumerate(_rows(data), 1):
        if not isinstance(row, Mapping):
            raise InputError(f"Row {number} of the data is a {type(row).__name__}. Each must be a dict of its columns.")
        check_size(number, len(row), "The data")
        try:
            lines.append(json.dumps(_plain(row)) + "\n")
        except (RecursionError, ValueError) as error:
            raise InputError(f"Row {number} of the data cannot be written as JSON: {error}") from None
    if not lines:
        raise InputError("The data has no rows.")
    content = "".join(lines).encode()
    path = home() / "evaluated" / hashlib.sha256(content).hexdigest()[:16] / "data.jsonl"
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise StoreError(f"Cannot write {path.parent}: {error.strerror}.") from error
        with replacing(path) as file:
            file.write(content)
    return str(path)


def _rows(data: Any) -> Iterable[Any]:
    if hasattr(data, "to_dicts"):
        return list(data.to_dicts())
    if hasattr(data, "to_pylist"):
        return list(data.to_pylist())
    if hasattr(data, "itertuples"):
        # An index with a name, such as id, is a column that was set aside.
        frame = data.reset_index() if all(name and name not in data.columns for name in data.index.names) else data
        if frame.columns.has_duplicates:
            raise InputError(f"The data has two columns called {frame.columns[frame.columns.duplicated()][0]!r}.")
        return list(frame.to_dict("records"))
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise InputError(f"The data is a {type(data).__name__}. Give a path, a list of dicts or a DataFrame.")
    return data


def _plain(value: Any) -> Any:
    """Convert a cell for JSON. What pandas has for a missing one is empty."""
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and math.isfinite(value):
        # A column of whole numbers becomes floats as soon as one cell is missing.
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {str(name): _plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, date):
        return (value.date() if isinstance(value, datetime) and value.time() == time() else value).isoformat()
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=str)
    return _plain(value.tolist()) if hasattr(value, "tolist") and not isinstance(value, float) else str(value)


def _wait_for(start: Callable[[Watcher, asyncio.Event], Awaitable[Run]], show: bool) -> Run:
    """Carry out a run in a thread with its own loop. This thread draws the progress, and takes the interruptions."""
    latest: list[Progress] = []
    interrupts: list[Callable[[], None]] = []
    outcome: Future[Run] = Future()
    ended = threading.Event()

    def watch(progress: Progress) -> None:
        latest[:] = [progress]

    async def main() -> Run:
        stop, task, loop = asyncio.Event(), asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def interrupt() -> None:
            # The first lets calls in flight end, since they are paid for. While planning, there are none.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel if stop.is_set() or not latest else stop.set)

        interrupts.append(interrupt)
        return await start(watch, stop)

    def work() -> None:
        try:
            outcome.set_result(asyncio.run(main()))
        except BaseException as error:
            outcome.set_exception(KeyboardInterrupt() if isinstance(error, asyncio.CancelledError) else error)
        finally:
            ended.set()

    threading.Thread(target=work, name="evenhand").start()
    with progress_display(show) as draw:
        while not ended.is_set():
            try:
                ended.wait(_TICK)
                for progress in latest:
                    draw(progress)
            except KeyboardInterrupt:
                for interrupt in interrupts:
                    interrupt()
    if isinstance(error := outcome.exception(), EvenhandError):
        # Its message says it all, and a notebook would bury that under the runner's frames.
        raise error.with_traceback(None) from None
    return outcome.result()
