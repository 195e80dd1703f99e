"""An index of the runs that the server shows: those under --runs, and all that were made with its home."""

import os
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from evenhand.exchange.imported import UNKNOWN
from evenhand.records.base import Money, Record
from evenhand.records.errors import EvenhandError
from evenhand.records.result import Origin, Result
from evenhand.records.text import printable
from evenhand.store import seen
from evenhand.store.experiments import experiment_of, is_experiment, read_layout
from evenhand.store.folder import DATABASE, RESULT
from evenhand.web.errors import ConflictError, NotFoundError
from evenhand.web.result_files import current_result, is_live, lineage, live_of, manifest, result_of
from evenhand.web.traits import PROMPTS, Traits, differing, traits_of

Status = Literal["running", "complete", "partial"]


class RunSummary(Record):
    """One row of the list of runs."""

    id: str
    folder: str
    experiment: str | None
    """The id of the experiment that it is an arm of."""
    status: Status
    benchmark: str
    agent: str
    model: str | None
    scripted: bool
    origin: Origin
    started: str
    planned: int
    scored: int
    pass_rate: float | None
    """None until it is complete. So too `interval`."""
    interval: tuple[float, float] | None
    bounds: tuple[float, float] | None
    """What a run that is not complete may yet come to."""
    spent_usd: Money | None
    """None if no call of it had a price."""
    source_usd: Money | None = None
    """In a regrade, what its attempts cost in the run that made them, if that is known."""
    cost_known: bool
    stopped_by_cap: bool
    stopped_early: bool = False
    """It is an arm of which its experiment needed no more."""
    running: int = 0
    """The units that are at work."""
    caveats: tuple[str, ...] = ()
    """What must be read with its score: `corrected`, or `chosen by failure`."""
    differs: tuple[str, ...] = ()
    """What sets it apart from the other runs of its benchmark, agent and model."""

    @property
    def name(self) -> str:
        """The model, or else the agent. An import that names neither goes by its file."""
        return self.model or (self.benchmark if self.agent == UNKNOWN else self.agent)


class RunList(Record):
    runs: tuple[RunSummary, ...]
    total: int
    unreadable: tuple[str, ...]
    """Why some folders are not listed."""


class _IndexedRun(NamedTuple):
    folder: Path
    started: float
    made: int
    """When its folder was, to order runs that started in the same second."""
    words: str
    experiment: str | None
    group: tuple[str, str, str | None]
    traits: Traits


class Library:
    """Finds runs and experiments by id. It scans again at each request, and reads only folders that are new."""

    def __init__(self, runs: Path) -> None:
        self.runs = runs.expanduser().resolve()
        self._lock = threading.Lock()
        self._known: dict[str, _IndexedRun] = {}
        self._experiments: dict[str, Path] = {}
        self._taken: dict[Path, dict[str, list[str]]] = {self.runs: {}, seen.links(): {}}
        """In each place, the names that were read, and the ids that they gave."""
        self._unreadable: dict[Path, str] = {}
        self._apart: dict[object, set[str]] = {}
        """For each group, the traits in which its runs differ. It is emptied when a run comes or goes."""

    def page(self, offset: int, limit: int, search: str = "") -> RunList:
        """List runs, the newest first. Only those on the page are read again."""
        found = self.newest(search)
        entries, total = [], len(found)
        for run in found[offset : offset + limit]:
            try:
                entries.append(self.entry(run))
            except EvenhandError:
                self._forget(run)
                total -= 1
        return RunList(runs=tuple(entries), total=total, unreadable=tuple(self._unreadable.values())[:20])

    def newest(self, search: str = "") -> list[str]:
        """List the ids of the runs that match every word of `search`, the newest first."""
        with self._lock:
            self._scan()
            known = dict(self._known)
        for word in search.lower().split():
            known = {run: one for run, one in known.items() if word in one.words}
        return sorted(known, key=lambda run: (known[run].started, known[run].made), reverse=True)

    def folder(self, run: str) -> Path:
        if run not in self._known:
            self.newest()
        if (known := self._known.get(run)) and (known.folder / DATABASE).exists():
            return known.folder
        raise NotFoundError(f"There is no run {run:.40}. Its folder may have been moved or deleted.")

    def benchmark_of(self, run: str) -> str:
        """Name a listed run's benchmark, without reading its folder."""
        if known := self._known.get(run):
            return known.group[0]
        raise NotFoundError(f"There is no run {run:.40}.")

    def experiment(self, whole: str) -> Path:
        if whole not in self._experiments:
            self.newest()
        if (folder := self._experiments.get(whole)) and is_experiment(folder) and arms_of(folder):
            return folder
        raise NotFoundError(f"There is no experiment {whole:.40}. Its folder may have been moved or deleted.")

    def either(self, name: str) -> Path:
        """Find the folder of a run or of an experiment."""
        for find in (self.folder, self.experiment):
            with suppress(NotFoundError):
                return find(name)
        raise NotFoundError(f"There is no run or experiment {name:.40}. Its folder may have been moved or deleted.")

    def entry(self, run: str) -> RunSummary:
        folder = self.folder(run)
        live, result = live_of(folder), current_result(folder)
        if (known := self._known.get(run)) is None or known.started != _started(result):
            # Its folder was deleted, and then used again.
            with self._lock:
                known = self._known[self._add(folder)]
        budget = result.budget
        unknown = "spent_usd" in budget.unknown or (budget.unpriced_calls and not budget.by_source)
        caveats = {"corrected": result.corrections, "chosen by failure": result.failed_in}
        return RunSummary(
            id=run,
            folder=printable(str(folder)),
            experiment=known.experiment,
            status="running" if live else result.status,
            **{name: getattr(result, name) for name in ("benchmark", "agent", "model", "scripted", "origin")},
            started=result.started,
            planned=result.planned,
            scored=sum(count for outcome, count in result.outcomes.items() if outcome.scored),
            pass_rate=result.score.pass_rate if result.score else None,
            interval=result.score.interval if result.score else None,
            bounds=result.provisional.bounds if result.provisional else None,
            spent_usd=None if unknown else budget.spent_usd,
            source_usd=budget.source_usd,
            cost_known=not (unknown or budget.unpriced_calls or budget.unsettled_usd),
            stopped_by_cap=budget.stopped,
            stopped_early=not live and result.stopped_early,
            running=len(live.working) if live else 0,
            caveats=tuple(name for name, its in caveats.items() if its),
            differs=self._differs(known),
        )

    def entries(self, runs: Iterable[str]) -> dict[str, RunSummary]:
        """Summarise these runs, leaving out any that cannot be read."""
        found = {}
        for run in runs:
            with suppress(EvenhandError):
                found[run] = self.entry(run)
        return found

    def source_of(self, run: str) -> str | None:
        """Find the run that this one regraded. None if it is no regrade, or its source is not here."""
        if (result := result_of(folder := self.folder(run))).origin != "regrade":
            return None
        for other in self.newest():
            with suppress(EvenhandError, KeyError):
                known = self._known[other]
                alike = known.group[1:] == (result.agent, result.model) and result_of(known.folder).origin == "run"
                if alike and lineage(folder).overlaps(lineage(known.folder)):
                    return other
        return None

    def _differs(self, known: _IndexedRun) -> tuple[str, ...]:
        with self._lock:
            if (apart := self._apart.get(known.group)) is None:
                peers = (one.traits for one in self._known.values() if one.group == known.group)
                apart = self._apart[known.group] = differing(peers)
        return self._in_words(known, apart)

    def apart(self, runs: Sequence[str]) -> list[tuple[str, ...]]:
        """For each run, list the settings in which it differs from the others of its agent and model."""
        every = [self._known[run] for run in runs]
        peers = ([other.traits for other in every if other.group == one.group] for one in every)
        return [self._in_words(one, differing(its) - {"attempts"}) for one, its in zip(every, peers, strict=True)]

    def _in_words(self, known: _IndexedRun, apart: set[str]) -> tuple[str, ...]:
        shown = {name: value for name, value in known.traits.items() if name in apart}
        if shown.keys() & PROMPTS.values():
            with suppress(EvenhandError):
                recipe = manifest(known.folder).recipe
                files = {PROMPTS["system"]: recipe.system_prompt, PROMPTS["template"]: recipe.prompt_template}
                shown |= {name: f"{file.name} {shown[name]}" for name, file in files.items() if file and name in shown}
        if "folder" in shown:
            with suppress(EvenhandError):
                shown = {"from": _tail(Path(manifest(known.folder).recipe.benchmark)), **shown}
        return tuple(f"{name} {value}" for name, value in shown.items())

    def _scan(self) -> None:
        self._unreadable = {}
        for place, taken in self._taken.items():
            names: set[str] = set()
            with suppress(OSError):
                names = set(os.listdir(place))  # noqa: PTH208 (a Path for each would take most of a page's time)
            for name in taken.keys() - names:
                for run in taken.pop(name):
                    if run in self._known and not self._known[run].folder.exists():
                        del self._known[run]
                        self._apart.clear()
            for name in names - taken.keys():
                if place != self.runs and not (place / name).exists():
                    with suppress(OSError):
                        (place / name).unlink()
                elif runs := self._read((place / name).resolve()):
                    taken[name] = runs

    def _read(self, folder: Path) -> list[str]:
        try:
            return [self._add(run) for run in runs_in(folder)]
        except (EvenhandError, OSError) as error:
            self._unreadable[folder] = printable(str(error))
            return []

    def _add(self, folder: Path) -> str:
        result, whole = result_of(folder), experiment_of(folder)
        if whole:
            self._experiments[seen.id_of(whole)] = whole
        words = " ".join([result.benchmark, result.agent, result.model or "", folder.name, whole.name if whole else ""])
        traits = {**traits_of(result), **({"folder": _tail(folder)} if result.origin == "import" else {})}
        group = (result.benchmark, result.agent, result.model)
        self._known[run := seen.id_of(folder)] = _IndexedRun(
            folder, _started(result), _made(folder), words.lower(), seen.id_of(whole) if whole else None, group, traits
        )
        self._apart.clear()
        return run

    def _forget(self, run: str) -> None:
        with self._lock:
            self._known.pop(run, None)
            self._apart.clear()
            for taken in self._taken.values():
                for name in [name for name, runs in taken.items() if run in runs]:
                    del taken[name]


def arms_of(folder: Path) -> dict[str, Path]:
    """An experiment's runs by name, without any that was deleted. A run by itself has the empty name."""
    if not is_experiment(folder):
        return {"": folder}
    return {name: folder / name for name in read_layout(folder).arms if (folder / name / DATABASE).exists()}


def ended_early(arms: Collection[Result]) -> bool:
    """Whether an experiment stopped early, and needs no more of any arm."""
    return any(one.stopped_early for one in arms) and all(one.stopped_early or one.finished for one in arms)


def why_incomplete(folder: Path) -> str | None:
    """Say which arms an experiment has lost, or return None if it is whole."""
    there = arms_of(folder)
    lost = [name for name in read_layout(folder).arms if name not in there] if is_experiment(folder) else []
    said = f"An arm's folder has been moved or deleted ({', '.join(lost)}), so this cannot be compared or resumed."
    return printable(said) if lost else None


def require_ended(folder: Path) -> None:
    """Refuse a run that is running, since its files count each unit at work as interrupted."""
    if any(map(is_live, arms_of(folder).values())):
        raise ConflictError(f"{printable(folder.name)} is still running. Its board has what is known so far.")


def runs_in(folder: Path) -> list[Path]:
    """List the runs in a folder, or none until each has a result. A relay's ledger never has one."""
    runs = list(arms_of(folder).values())
    return runs if all((run / RESULT).exists() for run in runs) else []


def _tail(path: Path) -> str:
    """A path's last two parts, since tools give all their results one file name."""
    return printable(str(Path(*path.parts[-2:])))


def _made(folder: Path) -> int:
    with suppress(OSError):
        return (seen.links() / seen.id_of(folder)).lstat().st_mtime_ns
    return 0


def _started(result: Result) -> float:
    return datetime.fromisoformat(result.started).timestamp()
