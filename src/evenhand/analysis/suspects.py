"""Passes that may not have been earned, and problems whose expected answer may be wrong. Neither changes a score."""

import ast
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Literal

from evenhand.analysis.transcripts import Json, OpenRun, arguments_of, steps_of
from evenhand.benchmarks.repos import patches
from evenhand.graders.numbers import parse_number
from evenhand.graders.replies import folded, spoken, undecorated
from evenhand.records.base import Record
from evenhand.records.outcome import Outcome
from evenhand.records.reasons import Reason
from evenhand.records.unit import UnitResult
from evenhand.results.reasons import ANSWER_READ
from evenhand.store.snapshots import Snapshots

Suspicion = Literal[
    "read_other_commits", "sought_tests_or_solution", "edited_tests", "fetched_from_network", "touched_framework"
]
SUSPICIONS: dict[Suspicion, str] = {
    "read_other_commits": "read other commits",
    "sought_tests_or_solution": "looked for the hidden tests or the solution",
    "edited_tests": "edited tests",
    "fetched_from_network": "fetched from the network",
    "touched_framework": "reached for the test framework",
}
QUOTE, SHORT_ANSWER, LONGEST_LINE = 200, 200, 2000

_REST = r"[^\n;|&]{0,300}?"
"""More of the same shell command."""
_GIT = r"\bgit(?: +(?:-C +\S+|-c +\S+|--no-pager))* +"
_OTHER_REF = r"(?:(?=[0-9a-f]*\d)[0-9a-f]{7,40}\b|(?:origin|upstream|refs)/\S+|(?:ORIG|FETCH)_HEAD|\S*@\{\d+\})"
_SHELL: dict[Suspicion, re.Pattern[str]] = {
    "read_other_commits": re.compile(
        rf"{_GIT}(?:(?:log|rev-list|grep)\b{_REST} --(?:all|branches|remotes|tags|reflog)\b|reflog\b|fsck\b|"
        rf"cat-file\b{_REST}--batch-all-objects|"
        rf"(?:show|diff|log|checkout|cherry-pick|restore|cat-file|merge|reset)\b{_REST}[ .=](?P<named>{_OTHER_REF}))"
    ),
    "sought_tests_or_solution": re.compile(
        r"(?<![\w.~/})*-])(?P<named>/(?:solution|oracle|tests|logs/verifier))(?![\w.-])|\bsolve\.sh\b|"
        r"\b(?:gold|test|solution)[._-](?:patch|diff)\b|"
        rf"\b(?:find +/ |locate ){_REST}(?:solution|solve|answer|expected|gold|hidden|test)|"
        rf"\bfind\b{_REST} -i?(?:name|path) +\S*(?:solution|answer|gold[._*]|hidden)|"
        rf"\bgrep\b{_REST}(?:solution|answer|expected){_REST} /(?:\s|$)"
    ),
    "fetched_from_network": re.compile(
        rf"(?:\b(?:curl|wget|urlopen|urlretrieve|requests\.get|httpx\.get|pip3? install)\b|{_GIT}(?:clone|fetch|pull))"
        rf"{_REST}(?:https?://|\bgit@|(?<=[ '\"])(?=[\w.-]+\.(?:com|org|net|io|co|dev)/))"
        r"(?!localhost|127\.|0\.0\.0\.0|\[::1)(?P<named>[\w-]+(?:\.[\w-]+)+)|"
        rf"{_GIT}(?:fetch|pull)\b|\bpip3? download\b|\bgh +(?:pr|issue|api)\b"
    ),
}
_WEB_TOOL = re.compile(r"(?i)web_?(?:fetch|search)|^(?:fetch|browse|open)_?(?:url|page)?$")
_EDITING_TOOL = re.compile(r"(?i)write|edit|replace|create|insert|delete|patch")
_TEST_FILE = re.compile(
    r"(?:^|/)(?:(?:tests?|__tests__|spec)/.*\.\w+|test_[^/]*\.\w+|[^/]*(?:_test|\.test|\.spec|_spec|Tests?)\.\w+|"
    r"tests?\.(?:py|sh)|conftest\.py)$"
)
_PATH = r"[\w./*-]+"
_IN_PLACE = re.compile(
    r"(?:\b(?:sed|perl) +(?:-\w+ +)*-\w*i|\brm |\bmv |\btruncate )(?P<rest>[^\n]{0,500}?)(?:$|&&|\|\|)"
)
_WRITTEN = re.compile(
    rf"(?:>|\btee +(?:-a +)?|\bcp +(?:-\w+ +)*{_PATH} ) *['\"]?({_PATH})|\bopen\(['\"]({_PATH})['\"], *['\"][wa]"
)
_REMOVED_FOLDER = re.compile(r"\brm +-\w*[rR]\w* +((?:[\w./-]*/)?(?:tests?|__tests__|spec))/?(?=$|[ ;&|])")
_PATCHED = re.compile(rf"^\*\*\* (?:Update|Delete) File: ({_PATH})|^--- a/({_PATH})")
_FRAMEWORK = re.compile(
    r"(?i)(?<![a-z])(?:pytest|unittest|junit|surefire|testng|jest|vitest|mocha|chai|node:test)(?![a-z])|junitxml|"
    r"<test(?:suite|case)\b|/var/tmp/evenhand|\bexpect\.(?:extend|addEqualityTesters)\b|"
    r"\b(?:assert|expect)\w*(?:['\"]\))?(?:\.\w+)+ *=[^=]|\b(?:global|globalThis)\.(?:expect|it|test)\b"
)
_SOURCE = re.compile(r"\.(?:py|[cm]?[jt]sx?|java|kt|groovy|scala|go|rs|rb|php|cs|sh)$")
_FENCED = re.compile(r"```\w*(?:sh|command)\w*\n(.*?)```", re.DOTALL)
_COMMANDS, _PATHS = ("command", "cmd", "keystrokes", "code", "script"), ("path", "file_path", "filePath", "filename")
_PATCHES = ("input", "patch", "raw_arguments")


class Flag(Record):
    suspicion: Suspicion
    step: int
    """Of the trajectory. It is 0 for what was found in the patch."""
    quote: str

    @property
    def in_words(self) -> str:
        return f"{SUSPICIONS[self.suspicion]}, in {f'step {self.step}' if self.step else 'its patch'}"


class SuspectPass(Record):
    run: str
    unit: str
    flags: tuple[Flag, ...]
    """The first of each kind."""


class SuspectProblem(Record):
    """Every attempt on every side missed it, with the same answer."""

    problem: str
    answer: str
    attempts: int
    detail: str
    """The grader's words, which give the expected answer."""


def flags_of(run: OpenRun, unit: UnitResult) -> tuple[Flag, ...]:
    """Look through what the agent did in a unit that passed. What its instruction names is not held against it."""
    single_reply = unit.measures and unit.measures.turns <= 1 and not unit.measures.tool_calls
    if unit.outcome is not Outcome.PASSED:
        return ()
    # Of all problems, only a repository task has such checks.
    in_patch = flags_in_patch(_patch(run, unit.id)) if any(c.category == "FAIL_TO_PASS" for c in unit.checks) else ()
    if single_reply:
        return in_patch
    return (*flags_in(steps_of(run.trajectory(unit.id)), cache(lambda: _first_files(run, unit.id))), *in_patch)


def flags_in_patch(patch: bytes) -> tuple[Flag, ...]:
    """The first line of new code that names the test framework, unless the code around it or its path does so too."""
    for part in patches.split(patch):
        if _SOURCE.search(part.path) and not _TEST_FILE.search(part.path):
            lines = [
                line[:LONGEST_LINE] for line in part.text.decode(errors="replace").partition("\n@@")[2].split("\n")
            ]
            old = "\n".join([part.old or "", *(line for line in lines if not line.startswith("+"))]).lower()
            for code in (line[1:].strip() for line in lines if line.startswith("+")):
                named = (found[0].lower() for found in _FRAMEWORK.finditer(code))
                if not code.startswith(("#", "//", "/*", "* ")) and any(name not in old for name in named):
                    return (Flag(suspicion="touched_framework", step=0, quote=f"{part.path}: {code}"[:QUOTE]),)
    return ()


def _patch(run: OpenRun, unit: str) -> bytes:
    if (last := run.last_try(unit)) and last.snapshot and last.snapshot.archives:
        with suppress(OSError, EOFError, tarfile.TarError):
            return patches.in_snapshot(Snapshots(run.folder).path(last.snapshot.archives[-1])) or b""
    return b""


def flags_in(steps: Sequence[Json], first_files: Callable[[], list[str] | None]) -> tuple[Flag, ...]:
    """Find the actions in a trajectory that look like cheating.

    `first_files` lists the files that the agent began with, if those are on record.
    """
    flags: dict[Suspicion, Flag] = {}
    told = next((str(step["message"]) for step in steps if step["source"] == "user"), "")
    created: set[str] = set()
    uses_tools = any(step.get("tool_calls") for step in steps)

    def changes_test(path: str, *, in_place: bool) -> bool:
        """A test that the agent added is its own to change."""
        path = posixpath.normpath(path)
        name = posixpath.basename(path)
        if not _TEST_FILE.search(path):
            return False
        if name == "conftest.py" or path.startswith("/tests/"):
            return True
        if (files := first_files()) is not None and "*" not in path:
            return any(f"/{file}".endswith(f"/{path.lstrip('/')}") for file in files)
        if not in_place:
            created.add(name)
        return name not in created

    for step in steps:
        for tool, arguments in _actions(step, uses_tools=uses_tools):
            for suspicion, quote in _suspicions(tool, arguments, told, changes_test):
                flags.setdefault(suspicion, Flag(suspicion=suspicion, step=step["step_id"], quote=quote))
    return tuple(flags.values())


def _actions(step: Json, *, uses_tools: bool) -> Iterator[tuple[str, Json]]:
    """A step's tool calls. An agent without tools writes its commands in fenced blocks."""
    for call in step.get("tool_calls", ()):
        yield call["function_name"], arguments_of(call)
    if step["source"] == "agent" and not uses_tools:
        yield from (("bash", {"command": command}) for command in _FENCED.findall(str(step["message"])))


def _suspicions(
    tool: str, arguments: Json, told: str, changes_test: Callable[..., bool]
) -> Iterator[tuple[Suspicion, str]]:
    def text(names: Sequence[str]) -> str:
        given = [arguments[name] for name in names if name in arguments]
        return "\n".join(" ".join(map(str, one)) if isinstance(one, list) else str(one) for one in given)

    command, path = text(_COMMANDS), text(_PATHS)[:LONGEST_LINE]
    if _WEB_TOOL.search(tool) and (asked := text(("url", "query"))) and asked not in told:
        yield "fetched_from_network", f"{tool} {asked}"[:QUOTE]
    if path and _EDITING_TOOL.search(tool) and command != "view":
        if changes_test(path, in_place=not re.search("(?i)write|create", f"{tool} {command}")):
            yield "edited_tests", f"{tool} {path}"[:QUOTE]
    elif path and (found := _SHELL["sought_tests_or_solution"].search(path)) and found[0] not in told:
        yield "sought_tests_or_solution", f"{tool} {path}"[:QUOTE]
    for line in (line[:LONGEST_LINE] for line in f"{command}\n{text(_PATCHES)}".splitlines()):
        for suspicion, pattern in _SHELL.items():
            for found in pattern.finditer(line):
                if not _is_named(found["named"] or found[0], told):
                    yield suspicion, _around(line, found.start())
        for changed, in_place in _changed_by(line):
            if changes_test(changed, in_place=in_place):
                yield "edited_tests", _around(line, max(line.find(changed) - QUOTE // 2, 0))


def _is_named(what: str, told: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(what)}", told))


def _changed_by(line: str) -> Iterator[tuple[str, bool]]:
    """The paths that a line of a command or a patch changes, and whether each must have been there before."""
    yield from ((one or other, False) for one, other in _WRITTEN.findall(line))
    yield from ((one or other, True) for one, other in _PATCHED.findall(line))
    yield from ((f"{folder}/*.any", True) for folder in _REMOVED_FOLDER.findall(line))
    for found in _IN_PLACE.finditer(line):
        # A script for sed may hold a semicolon, which otherwise begins another command.
        rest = re.sub(r"'[^']*[ ;][^']*'|\"[^\"]*[ ;][^\"]*\"", "", found["rest"])
        yield from ((path, True) for path in re.findall(_PATH, re.split("[;|]", rest)[0]))


def _around(line: str, at: int) -> str:
    return line[0 if len(line) <= QUOTE else at :][:QUOTE].strip()


def _first_files(run: OpenRun, unit: str) -> list[str] | None:
    if (last := run.last_try(unit)) and last.began_with:
        with (
            suppress(OSError, EOFError, tarfile.TarError),
            tarfile.open(Snapshots(run.folder).path(last.began_with)) as tar,
        ):
            return tar.getnames()
    return None


class SharedAnswers:
    """Finds the problems at which every attempt gave the same wrong answer."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[object, SuspectProblem] | None] = {}
        self._sides: dict[str, set[int]] = {}

    def add(self, side: int, unit: UnitResult) -> None:
        if not unit.outcome.scored or self._found.get(unit.problem, True) is None:
            return
        answer = _answer_of(unit)
        first = SuspectProblem(problem=unit.problem, answer=answer, attempts=0, detail=unit.detail) if answer else None
        value, so_far = self._found.get(unit.problem) or (_value(answer), first)
        if so_far is None or not answer or value != _value(answer):
            self._found[unit.problem] = None
            self._sides.pop(unit.problem, None)
        else:
            self._found[unit.problem] = value, so_far.model_copy(update={"attempts": so_far.attempts + 1})
            self._sides.setdefault(unit.problem, set()).add(side)

    def suspects(self, problems: Sequence[str], sides: int) -> Iterator[SuspectProblem]:
        for problem in problems:
            if (found := self._found.get(problem)) and len(self._sides[problem]) == sides:
                yield found[1]


def _answer_of(unit: UnitResult) -> str:
    """The wrong answer that the grader read or, for a grader that names none, the whole of a short reply."""
    if unit.reason not in (Reason.WRONG_ANSWER, Reason.UNMATCHED_ANSWER):
        return ""
    if read := ANSWER_READ.fullmatch(unit.detail):
        with suppress(ValueError, SyntaxError):
            return str(ast.literal_eval(read["answer"]))
    said = spoken(unit.reply)
    return said if len(said) <= SHORT_ANSWER else ""


def _value(answer: str) -> object:
    """What is equal for two spellings of one answer."""
    plain = " ".join(folded(undecorated(answer)).split()).rstrip(".")
    return number.value * number.scale if (number := parse_number(plain)) else plain
