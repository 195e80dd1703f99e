"""Runs a task's samples under Inspect's own `eval`, one for each unit that Evenhand sends."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import wraps
from typing import Any

from inspect_ai import SampleSource, enqueue_sample, eval, task_with
from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai.log import transcript
from inspect_ai.log._samples import sample_active
from inspect_ai.model import ModelName
from inspect_ai.solver import solver
from inspect_ai.solver._chain import unroll
from inspect_ai.util import sandbox

from . import models
from .models import Json

TRIAL_SECONDS = 60
_PROBE_SECONDS = 120
_REPEAT = 1_000_000
"""Inspect takes an epoch of a sample once, so a unit's further tries are this many epochs on."""
_SOLVING = ContextVar("solving", default=False)


@dataclass
class Attempt:
    """One sample on its way through Inspect."""

    tell: Callable[..., None]
    caller: models.Caller
    may_score: "asyncio.Future[bool] | None"
    """None in a trial, which waits for nothing."""
    active: Any = None
    """Inspect's handle on the sample, while its solver runs."""
    dropped: bool = False
    solved: bool = False


_attempts: dict[tuple[str, int], Attempt] = {}


class Feed(SampleSource):
    """Hands Inspect the samples that Evenhand asks for, until `None` comes."""

    def __init__(self, samples: dict[str, Any], receive: Callable[[], Json | None], send: Callable[..., None]) -> None:
        self._samples, self._receive, self._send = samples, receive, send
        self._units: dict[int, Attempt] = {}
        self._used: set[tuple[str, int]] = set()
        self._listener: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()

    async def next_samples(self) -> list[Any] | None:
        # Only a task made here has the context that `enqueue_sample` needs.
        self._listener = self._listener or asyncio.create_task(self._listen())
        if self._listener.done():
            self._listener.result()
            return None
        await self._wake.wait()
        self._wake.clear()
        return []

    async def sample_complete(self, sample: Any) -> None:
        self._end((str(sample.id), sample.epoch), **result_of(sample))

    async def sample_abandoned(self, sample: Any, epoch: int) -> None:
        self._end((str(sample.id), epoch), error="Inspect gave the sample up.")

    def _end(self, key: tuple[str, int], **result: Any) -> None:
        _attempts.pop(key).tell("ended", **result, **models.callers.pop(key).troubles())

    async def _listen(self) -> None:
        try:
            while order := await asyncio.to_thread(self._receive):
                if order["do"] == "run":
                    await self._start(order)
                elif attempt := self._units.get(order["unit"]):
                    _steer(attempt, order["do"])
        finally:
            for attempt in _attempts.values():
                _steer(attempt, "drop")
            self._wake.set()

    async def _start(self, order: Json) -> None:
        unit, key = order["unit"], (order["sample"], order["epoch"])

        def tell(event: str, **facts: Any) -> None:
            if event == "ended":
                self._units.pop(unit, None)
            self._send(unit=unit, event=event, **facts)

        try:
            for offered in order["endpoints"].values():
                for endpoint in offered:
                    models.provider_for(endpoint)
        except Exception as error:
            return tell("ended", error=f"Inspect cannot call the model: {error}", fatal=True)
        try:
            sample = deepcopy(self._samples[order["sample"]])
            # Inspect reads pictures and other files only for the samples that a task starts with.
            sample = await materialize_sample_input(sample, capture_task_input_media([sample]))
        except Exception as error:
            return tell("ended", error=f"{type(error).__name__}: {error}")
        while key in self._used:
            key = key[0], key[1] + _REPEAT
        self._used.add(key)
        models.callers[key] = caller = models.Caller(order["endpoints"], order["system"])
        _attempts[key] = self._units[unit] = Attempt(tell, caller, asyncio.get_running_loop().create_future())
        enqueue_sample(sample, epoch=key[1])
        return self._wake.set()


def _steer(attempt: Attempt, do: str) -> None:
    attempt.dropped |= do == "drop"
    if attempt.active and do != "score":
        attempt.active.interrupt("cancel" if attempt.dropped else "score")
    if do != "stop" and attempt.may_score and not attempt.may_score.done():
        attempt.may_score.set_result(not attempt.dropped)


def result_of(sample: Any) -> Json:
    fields = {"value", "explanation", "reason"}
    return {
        "answer": sample.output.completion,
        "scores": {name: score.model_dump(include=fields) for name, score in (sample.scores or {}).items()},
        "error": sample.error.message if sample.error else None,
        "limit": sample.limit.type if sample.limit else None,
    }


def serve(task: Any, main: Any, feed: Feed, logs: str) -> None:
    """Run until the feed ends."""
    (log,) = _evaluate(task, main, feed, logs)
    if log.error:
        raise RuntimeError(log.error.message)


def trial(task: Any, main: Any, sample: Any, logs: str) -> tuple[Json, list[models.Use]]:
    """Run one sample with no provider, to see which models it calls and what its scores look like."""
    key, results = (str(sample.id), 1), []

    async def keep(ended: Any) -> None:
        results.append(result_of(ended))

    models.callers[key] = caller = models.Caller(None)
    _attempts[key] = Attempt(lambda event, **facts: None, caller, None)
    source = SampleSource.from_samples([deepcopy(sample)], sample_complete=keep)
    (log,) = _evaluate(task, main, source, logs, time_limit=TRIAL_SECONDS)
    del models.callers[key], _attempts[key]
    if not results:
        raise RuntimeError(log.error.message if log.error else "Inspect ran no sample.")
    return results[0], caller.calls


def _evaluate(task: Any, main: Any, source: Any, logs: str, **limits: int) -> Any:
    task = task_with(copy(task), dataset=source, setup=[_begin(), *unroll(task.setup or [])], epochs=1, model=main)
    task.scorer = [_gated(scorer) for scorer in task.scorer]
    task.early_stopping = task.cost_limit = task.checkpoint = None
    return eval(
        task,
        model=main,
        log_dir=logs,
        display="none",
        log_samples=False,
        log_realtime=False,
        score_display=False,
        ctl_server=False,
        fail_on_error=False,
        # An agent that has spent its budget is graded on what it left.
        score_on_error=True,
        max_samples=task.max_samples or models.MANY,
        max_sandboxes=models.MANY,
        **limits,
    )


def _current() -> Attempt:
    active = sample_active()
    return _attempts[str(active.sample.id), active.epoch]


def _starting() -> Any:
    async def solve(state: Any, generate: Any) -> Any:
        attempt = _current()
        _SOLVING.set(True)
        attempt.active = sample_active()
        # A prompt may show the model its own name.
        state._model = ModelName(models.running.get("model", str(state.model)))
        if attempt.dropped:
            state.completed = True
        attempt.tell("started")
        return state

    return solve


_begin = solver(name="evenhand_start")(_starting)


def _gated(scorer: Any) -> Any:
    """Make a scorer's calls the judge's. The last scoring also waits until Evenhand has ended the agent's part."""

    @wraps(scorer)
    async def score(state: Any, target: Any) -> Any:
        attempt = _current()
        # A solver may call the scorers too, to give the model another attempt.
        last = not _SOLVING.get()
        if attempt.may_score and last:
            if not attempt.solved:
                attempt.solved, attempt.active = True, None
                error = next((one.error.message for one in transcript().events if one.event == "error"), None)
                attempt.tell("solved", answer=state.output.completion, error=error, **attempt.caller.troubles())
            if not await asyncio.shield(attempt.may_score):
                return None
        token = models.SCORING.set(True)
        try:
            given = await scorer(state, target)
        finally:
            models.SCORING.reset(token)
        if last:
            attempt.caller.fault = attempt.caller.fault or await _sandbox_fault()
        return given

    return score


async def _sandbox_fault() -> str | None:
    """Check that the sample's sandbox still runs a command. To a scorer, a dead one looks like a failed test."""
    try:
        box = sandbox()
    except ProcessLookupError:
        return None
    try:
        # It waits for no other sample's commands, which may be long.
        result = await asyncio.wait_for(box.exec(["/bin/sh", "-c", ":"], cwd="/", concurrency=False), _PROBE_SECONDS)
        why = None if result.success else (result.stderr or result.stdout).strip() or f"status {result.returncode}"
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
    return why and f"The sandbox no longer runs commands, so its score is not used. {why}"
