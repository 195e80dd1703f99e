"""Finding the runs on each side of a comparison, and refusing a run that would count twice."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.records.unit import unit_id
from evenhand.results import derive
from evenhand.results.run import Run, manifest_of
from evenhand.store.evidence import Evidence, ProblemHashes
from evenhand.store.experiments import is_experiment, read_layout
from evenhand.store.folder import DATABASE, reading, require_sound
from evenhand.store.manifest import RunManifest

MAX_SIDES = 100

Folder = str | PathLike[str] | Run
Given = Folder | Sequence[Folder]
"""A side: a run, or several to pool, as a list or joined by commas. An experiment's folder stands for its arms."""


@dataclass(frozen=True)
class StoredRun:
    """A run's folder, with what is needed to tell whether it can be compared."""

    folder: Path
    manifest: RunManifest
    hashes: dict[str, ProblemHashes]
    """Of each problem."""


class Sides(NamedTuple):
    runs: list[list[StoredRun]]
    experiment: Path | None
    """Set if the sides are the arms of this experiment, and no more."""


def find_sides(given: Sequence[Given] | str | PathLike[str], least: int = 2) -> Sides:
    """Resolve what the user named into the runs of each side. An experiment's folder stands for its arms."""
    named = [_folders(side) for side in ([given] if isinstance(given, str | PathLike) else given)]
    sides = [side for folders in named for side in _expanded(folders)]
    if not least <= len(sides) <= MAX_SIDES:
        commas = (
            " Commas pool runs into one side; put a space between sides." if len(sides) == 1 < len(sides[0]) else ""
        )
        raise InputError(f"A comparison takes {least} to {MAX_SIDES} sides, and this has {len(sides)}.{commas}")
    runs = [[_source(folder) for folder in side] for side in sides]
    renamed = {old: new for side in runs for run in side for old, new in run.manifest.renamed.items()}
    runs = [[_as_hashed_now(run, renamed) for run in side] for side in runs]
    for side in runs:
        _require_distinct(side)
    return Sides(runs, named[0][0] if len(named) == 1 and is_experiment(named[0][0]) else None)


def names(sides: Sequence[Sequence[StoredRun]]) -> list[str]:
    """Name the sides by their model, agent, prompt or folder: the first of these that tells them all apart."""
    ways = list(zip(*(_names(side[0]) for side in sides), strict=True))
    return list(next((way for way in ways if all(way) and len(set(way)) == len(way)), ways[-1]))


def _names(run: StoredRun) -> list[str]:
    key, recipe, folder = run.manifest.key, run.manifest.recipe, run.folder
    model = next((named[0].name for role, named in key.models.items() if role == "agent"), "")
    prompts = ", ".join(path.name for path in (recipe.system_prompt, recipe.prompt_template) if path)
    agent = "" if "agent" in key.unknown else key.agent.name
    places = folder.resolve().name, str(Path(*folder.resolve().parts[-2:])), str(folder)
    return ["" if "models" in key.unknown else model, agent, prompts, *places]


def _folders(side: Given) -> list[Path]:
    if isinstance(side, str) and not Path(side).is_dir():
        side = [part.strip() for part in side.split(",") if part.strip()]
    parts = [side] if isinstance(side, str | PathLike | Run) else side
    if not parts or "" in parts:
        raise InputError("A side is empty. Give a run's folder, or several joined by commas.")
    return [part.folder if isinstance(part, Run) else Path(part).expanduser() for part in parts]


def _expanded(folders: Sequence[Path]) -> list[list[Path]]:
    arms = [_arms(folder) for folder in folders]
    if not any(arms):
        return [list(folders)]
    if any(set(these) != set(arms[0]) for these in arms):
        raise InputError(
            f"{', '.join(map(str, folders))} cannot be pooled: an experiment pools only with others that have the "
            "same arms. Name the arms' own folders instead."
        )
    return [[folder / arm for folder in folders] for arm in arms[0]]


def _arms(folder: Path) -> Sequence[str]:
    if is_experiment(folder):
        return read_layout(folder).arms
    if (folder / DATABASE).exists():
        return ()
    inside = [path.parent.name for path in folder.glob(f"*/{DATABASE}")]
    return sorted(inside, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))


def _source(folder: Path) -> StoredRun:
    require_sound(folder)
    with reading(folder) as evidence:
        return StoredRun(folder, manifest_of(evidence, folder), evidence.hashes())


def _as_hashed_now(run: StoredRun, renamed: Mapping[str, str]) -> StoredRun:
    """Replace a format 1 run's hashes with today's, where a later run of the same tasks or agent knows both."""
    hashes = {name: was._replace(hash=renamed.get(was.hash, was.hash)) for name, was in run.hashes.items()}
    return replace(
        run, hashes=hashes, manifest=run.manifest.model_copy(update={"key": run.manifest.key.renamed(renamed)})
    )


def _require_distinct(side: Sequence[StoredRun]) -> None:
    seen: dict[Path, Lineage] = {}
    for run in side if len(side) > 1 else ():
        own = lineage_of(run.folder)
        if same := next((folder for folder, other in seen.items() if own.overlaps(other)), None):
            raise InputError(
                f"{same} and {run.folder} are the same run, and its attempts would count twice. Give it once."
            )
        seen[run.folder] = own


SAMPLED = 50


class AttemptFingerprint(NamedTuple):
    work: str
    """A hash of what the agent left, and of its measures."""
    timed: bool
    """The measures hold a speed, which no other attempt shares."""
    seconds: frozenset[float]
    """Its time, to the last digit. A regrade has its source's too."""


@dataclass(frozen=True)
class Lineage:
    """What shows that two folders hold the same attempts: a run and its copy or regrade, or a repeated import."""

    origin: str
    """The same for a run and for any copy of it."""
    regrade: bool
    attempts: dict[str, AttemptFingerprint]
    """Of the first units."""

    def overlaps(self, other: "Lineage") -> bool:
        if not (self.regrade or other.regrade):
            return self.origin == other.origin
        pairs = [(one, other.attempts[unit]) for unit, one in self.attempts.items() if unit in other.attempts]
        if not pairs or any(a.work != b.work for a, b in pairs):
            return False
        # Two runs may give the same answers, but do not take the same time.
        return all(a.seconds & b.seconds for a, b in pairs) or any(a.timed for a, _ in pairs)


def lineage_of(folder: Path) -> Lineage:
    with reading(folder) as evidence:
        manifest = manifest_of(evidence, folder)
        if manifest.origin == "import":
            outcomes = [unit.as_graded().outcome for unit, _ in derive.units(evidence, manifest.recipe.k, manifest.key)]
            origin = digest([manifest.recipe.benchmark, outcomes])
        else:
            # The first call stays the same when a copy is resumed.
            first = next(evidence.calls(), None)
            origin = digest([manifest.started, first.sent.started if first else manifest.seconds])
        attempts = {} if manifest.origin == "import" else dict(islice(_attempts(evidence, manifest), SAMPLED))
    return Lineage(origin + digest(manifest.key.model_dump(mode="json")), manifest.origin == "regrade", attempts)


def _attempts(evidence: Evidence, manifest: RunManifest) -> Iterator[tuple[str, AttemptFingerprint]]:
    for unit in (
        unit_id(problem, attempt) for problem, _ in evidence.problems() for attempt in range(manifest.recipe.k)
    ):
        tries = evidence.tries(unit)
        if tries and (tried := tries[-1]).gradable:
            timed = bool(tried.measures and tried.measures.tokens_per_second)
            seconds = frozenset(one.seconds for one in (tries if manifest.origin == "regrade" else [tried]))
            yield unit, AttemptFingerprint(digest(repr((tried.snapshot, tried.measures))), timed, seconds)
