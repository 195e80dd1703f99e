"""`evenhand mine`."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, given, option
from evenhand.cli.terminal import printable

if TYPE_CHECKING:
    from evenhand.mining.miner import Progress, Request, Verdict
    from evenhand.mining.statements import Written


def mine(
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A git repository. It is only read.", show_default=False)],
    out: Annotated[str, option("DIR", "The folder of tasks to write, or to go on with.")],
    *,
    since: Annotated[
        Text, option("REV|DATE", "Only the commits after this one, or from a date such as 2026-06-30.")
    ] = None,
    until: Annotated[str, option("REV", "The newest commit to take. By default HEAD.")] = "HEAD",
    limit: Annotated[int | None, option("N", "Stop at this many tasks. The newest commits come first.")] = None,
    repeats: Annotated[int, option("N", "Runs of the tests before and after each fix. By default 3.")] = 3,
    test_timeout: Annotated[float, option("SECONDS", "The time limit of one run of the tests. By default 600.")] = 600,
    model: Annotated[Text, option("PROVIDER/ID", "Have this model write each statement as an issue.")] = None,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Make tasks of the fixes in a repository's history."""
    import asyncio
    import time

    import orjson

    from evenhand.inputs.recipes import make_recipe
    from evenhand.mining.miner import Request
    from evenhand.records.errors import InputError

    if (limit is not None and limit < 1) or not 2 <= repeats <= 100 or not 0 < test_timeout <= 10**6:
        raise InputError("Give a --limit of 1 or more, --repeats from 2 to 100, and a --test-timeout above 0.")
    values = given(flags | {"model": model})
    if not model and (unused := [name for name in ("max_usd", "base_url", "api_key_env", "price") if name in values]):
        raise InputError(f"--{unused[0].replace('_', '-')} does nothing without --model.")
    folder, began = Path(out).expanduser(), time.monotonic()
    settings = make_recipe(values | {"benchmark": "mine"})
    try:
        verdicts, written = asyncio.run(
            _mine(Request(Path(repo), folder, settings, since, until, limit, repeats, test_timeout))
        )
    except (KeyboardInterrupt, asyncio.CancelledError):
        _say("Stopped. The same command goes on from here.")
        raise typer.Exit(130) from None
    tasks = _tasks(folder, verdicts)
    if json:
        found = {"folder": str(folder), "tasks": tasks, "commits": {c: v.model_dump() for c, v in verdicts.items()}}
        found |= {"statements": vars(written)} if written else {}
        print(orjson.dumps(found, default=str, option=orjson.OPT_INDENT_2).decode())
    else:
        _summary(folder, verdicts, written, time.monotonic() - began)
    raise typer.Exit(1 if not tasks else 3 if written and written.left else 0)


async def _mine(request: "Request") -> "tuple[dict[str, Verdict], Written | None]":
    import asyncio

    from evenhand.cli.progress import on_signals
    from evenhand.mining import miner, statements

    if task := asyncio.current_task():
        on_signals(task.cancel)
    writer = await asyncio.to_thread(statements.writer_of, request.settings) if request.settings.model else None
    verdicts = await miner.mine(request, _show)
    if not writer:
        return verdicts, None
    names = _tasks(request.out, verdicts)
    return verdicts, await statements.write_statements(
        request.out, names, request.settings, writer, lambda name: _say(f"Wrote the statement of {name}.")
    )


def _tasks(folder: Path, verdicts: "Mapping[str, Verdict]") -> list[str]:
    return [one.task for one in verdicts.values() if one.task and (folder / one.task).exists()]


def _show(progress: "Progress") -> None:
    verdict = progress.verdict
    what = f"kept, task {progress.kept} ({verdict.detail})" if verdict.task else f"dropped: {verdict.reason}"
    _say(f"{progress.seen:,}/{progress.commits:,} {progress.commit[:10]} {verdict.subject[:50]:<50} {what}")


def _say(text: str) -> None:
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def _summary(folder: Path, verdicts: "Mapping[str, Verdict]", written: "Written | None", seconds: float) -> None:
    import shlex

    from evenhand.benchmarks.repos import MINING
    from evenhand.records.words import counted, duration, some, usd

    tasks, reasons = _tasks(folder, verdicts), Counter(one.reason for one in verdicts.values() if one.reason)
    lines = [f"\n{counted(len(tasks), 'task')} from {counted(len(verdicts), 'commit')}, in {duration(seconds)}."]
    if reasons:
        lines.append(f"Dropped, with the details in {folder / MINING}:")
        lines += (f"{count:>7,}  {reason}" for reason, count in reasons.most_common())
    if written:
        lines.append(f"A model wrote {counted(written.written, 'statement')}. In all, {usd(written.spent)} is spent.")
    if written and written.left:
        lines.append(f"These keep their commit's message: {some(written.left, 3)}. {next(iter(written.left.values()))}")
        lines.append("The same command tries them again, and --max-usd raises the cap.")
    if tasks and not written:
        lines.append(
            "A commit's message may lack a name that its tests need, or give the fix away. --model rewrites it."
        )
    if tasks:
        lines.append(f"\nTo check them: evenhand audit {shlex.quote(str(folder))}")
    print("\n".join(map(printable, lines)))
