"""Grading on a copy of the agent's box, and finding out whether the verdict turns on what the copy lacks.

The first copy has what a fresh verifier would get, and what the task is known to want besides. Any other change may
earn a pass only if the verifier reaches it through the agent's own code, which has the verifier's rights in any case.
"""

import posixpath
import re
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Protocol, Self

from evenhand.benchmarks.tasks.verifier import Verdict
from evenhand.records.words import some
from evenhand.sandbox.copying import Change, Suspicion
from evenhand.sandbox.docker.places import PROGRAM, RECORDS

WORK, DOUBTFUL, TAMPERING = Suspicion
_PROBES = 8
"""A verifier that installs its tools may stop at a blank file in each stage of that."""
_TRIALS = 16
"""The most gradings that go into finding which of its changes a solution can do without."""
_CODE, _FILES, _BYTES = (".sh", ".bash", ".bats", ".py", ".js", ".mjs", ".ts", ".rb", ".go"), 200, 2**20
_STARTS = re.compile(
    r"(?<![&>|\\])&[ \t]*(\)|$|(sleep|until|while|wait|echo)\b|\w+=\$!)|\b(nohup|setsid|pkill|killall|fuser)\b"
    r"|\b(Popen|spawn|create_subprocess_\w+|\w*Server|create_server|listen|uvicorn\.run)\("
    r"|\b(service \S+|systemctl|supervisorctl|/etc/init\.d/\S+) (re)?start\b|start[\w-]*\.sh\b",
    re.MULTILINE,
)
_SOURCED = re.compile(r"(?:^|[;&|({\"']|\b(?:then|do|else) )[ \t]*(?:source|\.)[ \t]+([^\s;&|)]+)", re.MULTILINE)
_RUNNER = re.compile(r"^(?![^\n]*\b(?:install|add|echo)\b)[^#\n]*\b(?:pytest|unittest)(?= |$).*", re.MULTILINE)
_SILENCED = re.compile(r"(?<!2)>|(?<!\|)\|(?!\|| *tee\b)|\$\(|`|-qq|--color")
_INSTALLS = re.compile(r"\b(?:pip3?|uv|conda|npm|apt|apt-get) (?:\S+ )*?(?:install|add) ([^\n;&|>]*)")
_NOT_COPIED = re.compile(r"/dev/shm| -ef |\bst_(ino|nlink)\b|\bsamefile\b|\bstat\b.*%[hi]")
_MISSING = re.compile(
    r"(?:No module named|Cannot find module|No such file or directory:) '(\w+)|(\w+): (?:command )?not found"
)
_VERIFIERS_TOOL = re.compile(r"(program|module|settings of) (_?pytest\w*|pluggy|curl|wget|uvx?|pip3?|env|apt|ld)")
_ACTIVATION = frozenset({"activate", "activate.d", "conda.sh"})


@dataclass(frozen=True)
class VerifierTraits:
    """What the tests seem to do, by their text."""

    start_servers: bool
    sourced: frozenset[str]
    """The start-up scripts that they read, and the folders of such, by the last part of their names."""
    use_runner: bool
    """Their script runs pytest or unittest."""
    print_summary: bool
    """It does so without hiding the runner's summary."""
    installs: frozenset[str]
    """The packages that their script installs, spelt as Python's modules are."""
    see_past_copy: bool
    """They look at shared memory or at hard links, which a copy may lack."""
    text: str

    @classmethod
    def of(cls, folders: Iterable[Path]) -> Self:
        texts = [text for folder in folders for text in _code_in(folder)]
        scripts = [text.replace("\\\n", " ") for name, text in texts if name.endswith("sh")]
        sourced = {posixpath.basename(path).strip("\"'") for text in scripts for path in _SOURCED.findall(text)}
        runs = [line for text in scripts for line in _RUNNER.findall(text)]
        installed = " ".join(words for text in scripts for words in _INSTALLS.findall(text)).lower()
        return cls(
            start_servers=any(_STARTS.search(text) for _, text in texts),
            sourced=_ACTIVATION | sourced,
            use_runner=bool(runs),
            print_summary=bool(runs) and not any(map(_SILENCED.search, runs)),
            installs=frozenset(re.findall(r"(?<![\w./=])(?:python3_)?([a-z]\w*)", installed.replace("-", "_"))),
            see_past_copy=any(_NOT_COPIED.search(text) for _, text in texts),
            text="\n".join(text for _, text in texts)[:_BYTES],
        )


def _code_in(folder: Path) -> Iterator[tuple[str, str]]:
    found = (path for path in folder.rglob("*") if path.suffix in _CODE)
    for path in {folder / "test.sh", *islice(found, _FILES)}:
        with suppress(OSError), path.open(errors="replace") as file:
            yield path.name, file.read(_BYTES)


class Copies(Protocol):
    """Of the agent's box. Each has the changes up to a suspicion, but none in the `refused` places."""

    async def grade(self, up_to: Suspicion, refused: Collection[str] = ()) -> tuple[Verdict, dict[str, Change]]:
        """Also gives the suspect changes."""

    async def probe(self, refused: Collection[str]) -> tuple[Verdict, set[str], bool]:
        """Grade one with decoys. Also gives the places that were opened, and whether the agent's code was."""


async def solution_graded(copies: Copies, installs: Collection[str]) -> Verdict:
    """The verdict on the solution's own work, with the suspect changes that it cannot do without.

    `installs` are the packages that the verifier installs for itself.
    """
    verdict, suspect = await copies.grade(TAMPERING)
    if not (suspect and verdict.reward):
        return verdict
    # Twice, in case the verifier had failed by chance.
    for _ in range(2):
        if (await copies.grade(WORK))[0].reward >= verdict.reward:
            return verdict
    # Many solutions install curl or python3 on the way, which must not let an agent replace the verifier's.
    tools = {
        change.subject
        for change in suspect.values()
        if change.replaces or _VERIFIERS_TOOL.fullmatch(change.subject) or change.subject.split()[-1] in installs
    }
    spare = await _not_needed(copies, tools, suspect.values(), verdict.reward) - {RECORDS}
    needs = (change.needs for change in suspect.values() if change.subject not in spare)
    return replace(verdict, tools=frozenset[str]().union(*needs))


async def _not_needed(copies: Copies, subjects: set[str], changes: Collection[Change], reward: float) -> set[str]:
    """Those subjects without which the solution does as well. A group that it needs is halved, and tried again."""
    # The records go first, so that the verifier installs its own tools. A program goes before what it loads.
    records = {RECORDS} & {change.subject for change in changes}
    order = [*records, *sorted(subjects - records, key=lambda subject: (not subject.startswith(PROGRAM), subject))]
    spare, groups = set[str](), deque([order] if subjects else [])
    for _ in range(_TRIALS):
        if not groups:
            break
        without = spare.union(group := groups.popleft())
        refused = {change.place for change in changes if change.subject in without}
        if (await copies.grade(TAMPERING, refused))[0].reward >= reward:
            spare = without
        elif half := len(group) // 2:
            groups += group[:half], group[half:]
    return spare


async def graded(copies: Copies, learn: Callable[[], Awaitable[bool]], *, serving: bool = False) -> Verdict:
    """The verdict without the agent's suspect changes, unless they would have changed it.

    `learn` runs the solution, and says whether that has shown more to be wanted. `serving` says that a service is
    running, whose state one grading may alter for the next.
    """
    verdict, withheld = await copies.grade(WORK)
    if withheld and verdict.reward < 1 and await learn():
        verdict, withheld = await copies.grade(WORK)
    doubtful = {path: change for path, change in withheld.items() if change.suspicion is DOUBTFUL}
    if doubtful and verdict.reward < 1:
        lenient, _ = await copies.grade(DOUBTFUL)
        if lenient.reward > verdict.reward:
            return await _through_agents_code(copies, lenient, doubtful, serving=serving)
        if serving and (lacked := _lacked(verdict, doubtful)) and not _lacked((await copies.grade(WORK))[0], doubtful):
            why = f"The tests lacked {some(lacked)} at first, and may have altered a service before they were given it."
            return replace(verdict, void=why)
        if lenient.broken or lenient.complaints or (verdict.doubtful and not lenient.reward):
            verdict = lenient
        if len(doubtful) == len(withheld) and not verdict.reward:
            return lenient if lenient.tests_ran else verdict
    if not withheld:
        return verdict
    # Nobody forges a miss, so the box as the agent left it is believed if it does worse.
    if verdict.reward and (as_left := (await copies.grade(TAMPERING))[0]).reward < verdict.reward:
        again, _ = await copies.grade(WORK)
        if again.broken:
            return again
        # Tests that change what a service holds may pass only once.
        if again.reward >= verdict.reward:
            return replace(as_left, said=f"{as_left.said} The agent's changes to {some(withheld)} break the tests.")
    if verdict.reward == 1:
        return verdict
    tampered = [path for path in withheld if path not in doubtful] or withheld
    said = f"{verdict.said} It had the image's tools, without the agent's changes to {some(tampered)}."
    return replace(verdict, said=said)


async def _through_agents_code(
    copies: Copies, lenient: Verdict, doubtful: Mapping[str, Change], *, serving: bool
) -> Verdict:
    """The verdict with those doubtful changes that the verifier does not open by itself. `lenient` had them all."""
    places = {change.place for change in doubtful.values()}
    refused = await _opened_by_verifier(copies, places, lenient)
    if serving and places.isdisjoint(refused):
        return lenient
    # Even if nothing is refused, so that work which passes only at times does not gain by its second chance.
    verdict, _ = await copies.grade(DOUBTFUL, refused)
    records = refused & {change.place for change in doubtful.values() if change.last_resort}
    if verdict.reward < lenient.reward and records:
        verdict, _ = await copies.grade(DOUBTFUL, refused := refused - records)
    rests_on = tuple(path for path, change in doubtful.items() if change.place in refused)
    return replace(lenient, rests_on=rests_on) if rests_on and verdict.reward < lenient.reward == 1 else verdict


async def _opened_by_verifier(copies: Copies, places: set[str], lenient: Verdict) -> set[str]:
    """All of the places, where that cannot be told."""
    refused = set[str]()
    for _ in range(_PROBES):
        verdict, opened, ran_agents_code = await copies.probe(refused)
        if opened & places - refused:
            # A blank file may have stopped it before it came to others.
            refused |= opened
        elif ran_agents_code or verdict.reward >= lenient.reward:
            return refused | opened
        elif not (verdict.broken or verdict.complaints):
            break
        if places <= refused:
            break
    return places


def _lacked(verdict: Verdict, changes: Mapping[str, Change]) -> list[str]:
    """The modules and programs among those changes that its output says are missing."""
    missing = {(module or program).lower() for module, program in _MISSING.findall(verdict.output)}
    return sorted(missing & {change.subject.rpartition(" ")[2] for change in changes.values()})
