"""Searching a run's transcripts, and filtering its units."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from evenhand.analysis.transcripts import (
    OpenRun,
    Passage,
    grading_passages,
    opened,
    trajectory_passages,
    work_passages,
)
from evenhand.records.errors import InputError, suggest
from evenhand.records.outcome import Outcome
from evenhand.records.reasons import Reason
from evenhand.records.unit import UnitResult
from evenhand.records.words import some
from evenhand.results.run import Run
from evenhand.store.experiments import runs_of

MAX_TEXT, AROUND = 2000, 60

Folder = str | PathLike[str] | Run
Names = str | Iterable[str]
_Named = TypeVar("_Named", Outcome, Reason)


class Excerpt(NamedTuple):
    """The first place in a unit that holds the text."""

    where: str
    before: str
    match: str
    after: str


class Hit(NamedTuple):
    arm: str
    """Empty unless an experiment was searched."""
    unit: UnitResult
    excerpt: Excerpt | None
    """None unless a text was looked for."""


@dataclass(frozen=True)
class UnitFilter:
    """A unit must meet each part that is given. Of several values for one part or one tag, any will do."""

    text: str = ""
    outcomes: frozenset[Outcome] = frozenset()
    reasons: frozenset[Reason] = frozenset()
    tags: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, text: str | None, outcome: Names, reason: Names, tag: Names | Mapping[str, object]) -> Self:
        """Read the parts as a user gives them."""
        if text == "":
            raise InputError("The text to search for is empty.")
        if len(text or "") > MAX_TEXT:
            raise InputError(f"The text to search for may have {MAX_TEXT:,} characters, and has {len(text or ''):,}.")
        given = [f"{name}={value}" for name, value in tag.items()] if isinstance(tag, Mapping) else _listed(tag)
        if bad := [one for one in given if "=" not in one]:
            raise InputError(f"Give a tag as NAME=VALUE, such as topic=algebra, and not as '{bad[0]:.80}'.")
        tags = tuple((_folded(name), _folded(value)) for name, _, value in (one.partition("=") for one in given))
        text = (text or "").encode(errors="replace").decode()
        return cls(text, _members(Outcome, outcome), _members(Reason, reason), tags)

    def admits(self, unit: UnitResult) -> bool:
        if (self.outcomes and unit.outcome not in self.outcomes) or (self.reasons and unit.reason not in self.reasons):
            return False
        has = {(_folded(name), _folded(value)) for name, value in unit.tags.items()} if self.tags else set()
        return {name for name, _ in self.tags} == {name for name, _ in has.intersection(self.tags)}


def search(
    folder: Folder,
    text: str | None = None,
    *,
    outcome: Names = (),
    reason: Names = (),
    tag: Names | Mapping[str, object] = (),
) -> Iterator[Hit]:
    """Yield the units of a run, or of an experiment's arms, that hold `text` and pass the filters.

    The text is literal, and its case is ignored. It is looked for in questions, replies, reasoning, tool calls and
    their results, and the checks' details. A tag is `NAME=VALUE`.
    """
    return found_by(path_of(folder), UnitFilter.of(text, outcome, reason, tag))


def path_of(folder: Folder) -> Path:
    return folder.folder if isinstance(folder, Run) else Path(folder).expanduser()


def found_by(folder: Path, wanted: UnitFilter) -> Iterator[Hit]:
    for arm, path in runs_of(folder).items():
        with opened(path) as run:
            yield from (Hit(arm, unit, excerpt) for unit, excerpt in found_in(run, wanted))


def found_in(run: OpenRun, wanted: UnitFilter) -> Iterator[tuple[UnitResult, Excerpt | None]]:
    _require_tags(run, wanted)
    folded, excerpt = wanted.text.casefold(), None
    questions = {
        one.id: one.question for one in run.evidence.described() if folded and folded in one.question.casefold()
    }

    # Adding up a unit costs more than searching it, so only those that hold the text are added up.
    def holds_text(unit: str) -> bool:
        nonlocal excerpt
        passages = _passages(run, unit, questions.get(unit.rpartition("#")[0], ""), folded)
        excerpt = next((_excerpt(one, folded) for one in passages if folded in one.text.casefold()), None)
        return excerpt is not None

    yield from ((unit, excerpt) for unit in run.units(keep=holds_text if folded else None) if wanted.admits(unit))


def _passages(run: OpenRun, unit: str, question: str, folded: str) -> Iterator[Passage]:
    """All of a unit's text, with what is quickest to read first."""
    yield Passage("question", question)
    if last := run.last_try(unit):
        yield from work_passages(last)
        yield from grading_passages(last)
        yield from trajectory_passages(run.trajectory(unit, holding=folded))
        yield Passage("output", last.log)
    if correction := run.evidence.corrections.get(unit):
        yield Passage("correction", correction.reason)


def _excerpt(passage: Passage, folded: str) -> Excerpt:
    text, whole = passage.text, passage.text.casefold()
    start, end = (at := whole.index(folded)), at + len(folded)
    if len(whole) != len(text):
        # Folding lengthens some letters, such as ß.
        places = [place for place, letter in enumerate(text) for _ in letter.casefold()]
        start, end = places[start], places[end - 1] + 1
    before = ("…" if start > AROUND else "") + text[max(start - AROUND, 0) : start]
    after = text[end : end + AROUND] + ("…" if end + AROUND < len(text) else "")
    return Excerpt(passage.kind, *(re.sub(r"\s+", " ", part) for part in (before, text[start:end], after)))


def _require_tags(run: OpenRun, wanted: UnitFilter) -> None:
    known = {_folded(name) for one in run.evidence.described() for name in one.tags} if wanted.tags else set()
    if unknown := [name for name, _ in wanted.tags if name not in known]:
        has = f"It has {some(sorted(known), 20)}." if known else "A tag is a table's further column, and it has none."
        raise InputError(f"{run.folder} has no tag '{unknown[0]:.80}'.{suggest(unknown[0], known)} {has}")


def _listed(given: Names) -> list[str]:
    return [one for one in ([given] if isinstance(given, str) else given) if one]


def _folded(word: str) -> str:
    return word.strip().casefold()


def _members(kind: type[_Named], given: Names) -> frozenset[_Named]:
    known = {member.value: member for member in kind}
    names = [re.sub("[ -]", "_", _folded(name)) for one in _listed(given) for name in one.split(",") if name.strip()]
    if unknown := [name for name in names if name not in known]:
        what = f"There is no {kind.__name__.lower()} '{unknown[0]:.80}'."
        raise InputError(f"{what}{suggest(unknown[0], known)} Give any of {', '.join(known)}.")
    return frozenset(known[name] for name in names)
