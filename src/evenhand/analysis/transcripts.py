"""A unit's transcript as plain passages, whatever its kind of benchmark and however its run came about."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from evenhand.records.base import storable
from evenhand.records.call import Role
from evenhand.records.dialogue import transcript_of
from evenhand.records.errors import InputError
from evenhand.records.unit import Try, UnitResult
from evenhand.results import derive
from evenhand.results.run import manifest_of
from evenhand.store.evidence import Evidence
from evenhand.store.folder import reading, require_sound
from evenhand.trajectory.atif import FOLDER, rebuild, trajectory_path

Json = dict[str, Any]
TOOL_CALL, TOOL_RESULT = "tool call", "tool result"
_OF_CONVERSATION = {"agent calls": TOOL_CALL, "tool": TOOL_RESULT}


class Passage(NamedTuple):
    kind: str
    """Who said it, or what it is: `question`, `agent`, `tool call`, `check NAME` and so on."""
    text: str


class OpenRun:
    """One consistent view of a run's units and their transcripts."""

    def __init__(self, folder: Path, evidence: Evidence) -> None:
        self.folder, self.evidence, self.manifest = folder, evidence, manifest_of(evidence, folder)

    def units(self, only: str | None = None, keep: Callable[[str], bool] | None = None) -> Iterator[UnitResult]:
        """Yield the units, or those of the problem `only`, or those whose id `keep` accepts."""
        return (unit for unit, _ in derive.units(self.evidence, self.manifest.recipe.k, self.manifest.key, only, keep))

    def unit(self, name: str) -> UnitResult:
        """Find a unit by its id or, if it is its problem's only attempt, by the problem's."""
        name = storable(name)
        found = [unit for unit in self.units(name.rpartition("#")[0]) if unit.id == name] or list(self.units(name))
        if len(found) > 1:
            raise InputError(f"'{name}' is a problem with {len(found)} attempts. Name one, such as '{found[0].id}'.")
        if not found:
            raise InputError(f"{self.folder} has no unit '{name:.200}'. `evenhand show --units` lists them.")
        return found[0]

    def last_try(self, unit: str) -> Try | None:
        return next(reversed(self.evidence.tries(unit)), None)

    def transcript(self, unit: UnitResult) -> list[Passage]:
        """All that the agent was told, said and did, in order."""
        last = self.last_try(unit.id)
        left = list(work_passages(last)) if last else []
        if not (talk := list(trajectory_passages(self.trajectory(unit.id)))):
            return [*([Passage("question", unit.question)] if unit.question else []), *left]
        # The answer may have come from a file, or from the agent's own code after its last call.
        said = {passage.text.strip() for passage in talk[-3:]}
        return [*talk, *(one for one in left if one.kind == "reply" and one.text.strip() not in said)]

    def trajectory(self, unit: str, holding: str = "") -> Json | None:
        """Read a unit's last trajectory. One that cannot hold the case-folded text `holding` is not parsed."""
        if self._saved and (name := self._saved.get(_stem(trajectory_path(Path(), unit, 0).name))):
            with suppress(OSError, ValueError):
                raw = (self.folder / FOLDER / name).read_bytes()
                if holding and orjson.dumps(holding)[1:-1].decode() not in raw.decode().casefold():
                    return None
                saved: Json = orjson.loads(raw)
                return saved
        if not self.manifest.key.agent.apis:
            return None
        # The files are only a copy of what the calls hold.
        calls = [call for call in self.evidence.calls(unit, bodies=True) if call.sent.role is Role.AGENT]
        last = self.last_try(unit)
        carried = last.carried or () if last else ()
        found = rebuild(calls, self.manifest.key.agent, unit, calls[-1].sent.try_number, carried) if calls else None
        return found.atif if found else None

    @cached_property
    def _saved(self) -> dict[str, str]:
        """The file of each unit's last trajectory."""
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self.folder / FOLDER)  # noqa: PTH208 (a Path for each would double a search's time)
        return {_stem(name): name for name in sorted(names, key=lambda name: (len(name), name))}


@contextmanager
def opened(folder: Path, *, checked: bool = False) -> Iterator[OpenRun]:
    """Open a run to read. `checked` says that its evidence has just been found sound."""
    if not checked:
        require_sound(folder)
    with reading(folder) as evidence:
        yield OpenRun(folder, evidence)


def work_passages(tried: Try) -> Iterator[Passage]:
    """What the agent left for the grader: a reply, or a conversation."""
    answer = tried.snapshot.answer if tried.snapshot else ""
    if answer.startswith("{") and (talk := transcript_of(answer)):
        yield from (Passage(_OF_CONVERSATION.get(who, who), text) for who, text in talk.lines())
    elif answer:
        yield Passage("reply", answer)


def grading_passages(graded: Try | UnitResult) -> Iterator[Passage]:
    """What was said of the work: how it ended, each check's detail, and the judges' reasons."""
    if graded.detail and all(graded.detail != check.detail for check in graded.checks):
        yield Passage("detail", graded.detail)
    for check in graded.checks:
        said = (check.detail, *(ballot.reason for ballot in check.ballots if ballot.reason not in check.detail))
        yield from (Passage(f"check {check.id}", text) for text in said if text)


def trajectory_passages(trajectory: Json | None) -> Iterator[Passage]:
    for step in steps_of(trajectory):
        if thought := step.get("reasoning_content"):
            yield Passage("reasoning", thought)
        if step.get("message"):
            yield Passage(step["source"], str(step["message"]))
        results = {one.get("source_call_id"): one for one in step.get("observation", {}).get("results", ())}
        for call in step.get("tool_calls", ()):
            yield Passage(TOOL_CALL, call_text(call))
            if content := results.get(call["tool_call_id"], {}).get("content"):
                yield Passage(TOOL_RESULT, str(content))


def steps_of(trajectory: Json | None) -> Sequence[Json]:
    """A trajectory's steps, and then those of its side conversations."""
    parts = [trajectory, *trajectory.get("subagent_trajectories", ())] if trajectory else []
    return [step for part in parts for step in part["steps"]]


def arguments_of(call: Json) -> Json:
    """A tool call's arguments. Those that were not a JSON object come as one text."""
    arguments: Json = call["arguments"] or call.get("extra", {})
    return arguments


def call_text(call: Json) -> str:
    """Write a tool call with its texts unescaped, so that they read, and are found, as the agent wrote them."""
    values = arguments_of(call).items()
    lines = (f"{name}: {value if isinstance(value, str) else orjson.dumps(value).decode()}" for name, value in values)
    return "\n".join([call["function_name"], *lines])


def _stem(name: str) -> str:
    return name.rpartition("-try")[0]
