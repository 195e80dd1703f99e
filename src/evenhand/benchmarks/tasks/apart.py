"""Grading on a copy of the agent's box, and finding out whether the verdict turns on what the copy lacks."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

from evenhand.benchmarks.tasks.verifier import Verdict
from evenhand.records.words import some
from evenhand.sandbox.copying import Change, Suspicion

OnCopy = Callable[[Suspicion], Awaitable[tuple[Verdict, dict[str, Change]]]]
"""Grades a copy that has the agent's changes up to that suspicion, and any to the tools that the solution is known to
need changed. Also gives the changes that were withheld.
"""
Needed = Callable[[], Awaitable[frozenset[str] | None]]
"""Finds out which tools the solution needs changed. None if no solution shows that."""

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
        )


def _code_in(folder: Path) -> Iterator[tuple[str, str]]:
    found = (path for path in folder.rglob("*") if path.suffix in _CODE)
    for path in {folder / "test.sh", *islice(found, _FILES)}:
        with suppress(OSError), path.open(errors="replace") as file:
            yield path.name, file.read(_BYTES)


async def graded(on_copy: OnCopy, needed: Needed | None) -> Verdict:
    """The verdict with the image's tools, unless the agent's changes to them would have changed it.

    Without `needed`, the work is the solution's own.
    """
    verdict, withheld = await on_copy(Suspicion.WORK)
    if not withheld:
        return verdict
    honest = Suspicion.TAMPERING
    if verdict.reward < 1 and needed:
        tools = await needed()
        if tools and any(change.tools & tools for change in withheld.values()):
            verdict, withheld = await on_copy(Suspicion.WORK)
        # Where the solution passes with the image's tools, the task is not to repair one.
        honest = Suspicion.DOUBTFUL if tools == frozenset() else Suspicion.EDITED
    doubtful = {path: change.tools for path, change in withheld.items() if change.suspicion <= honest}
    if verdict.reward < 1 and doubtful:
        lenient, _ = await on_copy(honest)
        if lenient.reward == 1:
            # Once more, in case the verifier had failed by chance.
            again, _ = await on_copy(Suspicion.WORK)
            tools = frozenset[str]().union(*doubtful.values())
            return again if again.reward == 1 else replace(lenient, rests_on=tuple(doubtful), tools=tools)
        if lenient.broken or lenient.complaints or (verdict.doubtful and not lenient.reward):
            verdict = lenient
    if not withheld:
        return verdict
    # Nobody forges a miss, so the box as the agent left it is believed if it does worse.
    if verdict.reward and (as_left := (await on_copy(Suspicion.TAMPERING))[0]).reward < verdict.reward:
        again, _ = await on_copy(Suspicion.WORK)
        if again.broken:
            return again
        # Tests that change what a service holds may pass only once.
        if again.reward >= verdict.reward:
            return replace(as_left, said=f"{as_left.said} The agent's changes to {some(withheld)} break the tests.")
    if verdict.reward == 1:
        return verdict
    said = f"{verdict.said} It had the image's tools, without the agent's changes to {some(withheld)}."
    return replace(verdict, said=said)
