"""The runs of this user, and one benchmark's score and cost over time. The command line lists them from here too."""

from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

from evenhand.records.base import ZERO, Money, Record
from evenhand.records.call import Role
from evenhand.records.errors import EvenhandError, InputError, suggest
from evenhand.records.result import Result
from evenhand.records.words import some
from evenhand.web.library import Library, RunSummary
from evenhand.web.result_files import result_of
from evenhand.web.traits import Traits, traits_of

MOST_POINTS = 100
_YARDSTICK = ("benchmark version", "problems", "grader")
"""If one of these changes, the scores before and after measure different things."""


class HistoryPoint(Record):
    run: RunSummary
    cost_per_attempt_usd: Money | None
    changes: tuple[str, ...]
    """What differs from the run before it."""
    new_yardstick: bool
    """Its problems or its grading differ from those of the run before it."""


class History(Record):
    benchmark: str
    points: tuple[HistoryPoint, ...]
    """The latest runs that have a score, the oldest first."""
    left_out: int
    """The others: partial runs, controls, those chosen by failure, and any that are older."""


def list_runs(search: str = "", *, limit: int | None = None, runs: str | PathLike[str] = "runs") -> list[RunSummary]:
    """List the runs that were made with this user's home, and those in the folder `runs`, the newest first.

    Each word of `search` must be in a run's benchmark, agent, model or folder name.
    """
    library = Library(Path(runs))
    return list(library.page(0, len(library.newest(search)) if limit is None else limit, search).runs)


def history(benchmark: str, search: str = "", *, runs: str | PathLike[str] = "runs") -> History:
    """Give a benchmark's scores and costs in order of time, with what changed from each run to the next."""
    return history_in(Library(Path(runs)), benchmark, search)


def benchmarks_in(library: Library) -> dict[str, list[str]]:
    """Group the ids of the runs by benchmark, the newest first."""
    found: dict[str, list[str]] = {}
    for run in library.newest():
        with suppress(EvenhandError):
            found.setdefault(library.benchmark_of(run), []).append(run)
    return found


def history_in(library: Library, benchmark: str, search: str = "") -> History:
    every = benchmarks_in(library)
    if benchmark not in every:
        known = f" There are runs of {some(every, 10)}." if every else ""
        raise InputError(f"There is no run of '{benchmark:.80}'.{suggest(benchmark, every)}{known}")
    matching = set(library.newest(search))
    chosen, scored = [run for run in every[benchmark] if run in matching], []
    for run in chosen:
        with suppress(EvenhandError):
            result = result_of(library.folder(run))
            if result.score and not (result.failed_in or result.key.agent.control):
                scored.append((library.entry(run), result))
        if len(scored) == MOST_POINTS:
            break
    return History(benchmark=benchmark, points=tuple(_points(scored[::-1])), left_out=len(chosen) - len(scored))


def _points(runs: list[tuple[RunSummary, Result]]) -> Iterator[HistoryPoint]:
    before: Traits | None = None
    for run, result in runs:
        now = _settings(result)
        changed = [name for name in {**now, **before} if now.get(name) != before.get(name)] if before else []
        if "model" in changed:
            changed = [name for name in changed if name not in ("model as served", "context window")]
        known = run.cost_known and run.spent_usd is not None and (run.origin != "regrade" or run.source_usd is not None)
        cost = ((run.spent_usd or ZERO) + (run.source_usd or ZERO)) / run.planned if known else None
        yield HistoryPoint(
            run=run,
            cost_per_attempt_usd=None if cost is None else round(cost, 12),
            changes=tuple(f"{name}: {(before or {}).get(name, 'none')} → {now.get(name, 'none')}" for name in changed),
            new_yardstick=any(name in changed for name in _YARDSTICK),
        )
        before = now


def _settings(result: Result) -> Traits:
    served = ", ".join(name for model in result.key.models.get(Role.AGENT, ())[:1] for name in model.served)
    corrected = result.corrections and result.corrections.to_passed + result.corrections.to_failed
    own = {"model": result.model, "agent": result.agent, "model as served": served, "corrected verdicts": corrected}
    found = {**{name: str(value) for name, value in own.items() if value}, **traits_of(result)}
    return found | {"Evenhand": result.version}
