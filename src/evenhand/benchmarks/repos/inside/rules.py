"""The rules of grading a repository task: which files are put back, how the tests are run, and what they reported.

Evenhand imports this file, and a mined task carries a copy for Harbor, so it must run on Python 3.8.
"""

from __future__ import annotations

import json
import posixpath
import re
import secrets
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

WORKDIR, STATE = "/testbed", "/var/tmp/evenhand"
RECORDER = f"{STATE}/recorder.py"
MAX_TAGS = 2_000_000

_TEST_FOLDER = re.compile(r"(^|/)(tests|__tests__|__snapshots__|__mocks__|testdata)/|^(src/)?(test|specs?)/")
_MAYBE_TEST_FOLDER = re.compile(r"(?:.*?/)??(?:test|testing|specs?)/")
_TEST_FILE = re.compile(
    r"(^|/)(test_[^/]*\.py|tests?\.(py|[cm]?[jt]s)|[^/]*_(test|spec)\.\w+|[^/]*[.-](test|spec)\.[cm]?[jt]sx?)$"
)
_CONFIGURATION = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml|runtests\.py"
    r"|package\.json|\.npmrc|\.babelrc[^/]*|\.mocharc[^/]*|tsconfig[^/]*\.json|setupTests\.\w+"
    r"|(jest|vitest|vite|babel)[.-](config|setup|workspace)[^/]*|pom\.xml|\.mvn/.*|mvnw|junit-platform\.properties"
    r"|(build|settings)\.gradle(\.kts)?|gradlew|\.gitattributes)$|^bin/test$"
)
_PLANTED = re.compile(
    r"(^|/)((site|user)customize(\.py|/.*)|[^/]*\.(pyc|class)|(node_modules|[^/]*\.(egg|dist)-info)/.*)$"
)
"""What a test runner would load by itself, and no fix is made of."""
_RUNNERS_MODULES = {
    *("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments", "tomli", "exceptiongroup", "unittest"),
    *getattr(sys, "stdlib_module_names", ()),
}
_RECORDED = re.compile(r"(?:\S*python[\d.]*\s+)?(\S*runtests\.py|\S*bin/test\b|-m\s+unittest\b)")
_RUNNERS = {
    "pytest": r"\bpy\.?test\b(?![-.]\w)",
    "django": r"\bruntests\.py\b",
    "sympy": r"\bbin/test\b(?![-.]\w)",
    "unittest": r"-m\s+unittest\b",
    "jest": r"\bjest\b(?!-)",
    "vitest": r"\bvitest\b",
    # With a reporter of the user's own, these two are run as they are written.
    "mocha": r"\bmocha\b(?!-|.*\s(-R|--reporter)\b)",
    "node": r"\bnode\b(?!.*--test-reporter).*\s--test\b",
    "maven": r"\bmvnw?\b",
}
PYTHON_RUNNERS, NODE_RUNNERS = ("pytest", "django", "sympy", "unittest"), ("jest", "vitest", "mocha", "node")
_OPTIONS = {
    "pytest": "--junitxml={report} --continue-on-collection-errors --maxfail=0",
    "jest": "--ci --bail=0 --json --outputFile={report} --runTestsByPath",
    "vitest": "--run --bail=0 --reporter=json --outputFile={report}",
    "mocha": "--no-bail --reporter=xunit --reporter-option=output={report}",
    "node": "--test-reporter=junit --test-reporter-destination={report}",
    "maven": "-o -B -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false -Dmaven.test.failure.ignore=true",
}
_SCRIPT = re.compile(r"\b(npm|yarn|pnpm)\s+(?:(?:run|-s|--silent)\s+)*([\w:-]+)")
_WORST_FIRST = ("error", "failed", "passed", "xfailed", "skipped")


@dataclass(frozen=True)
class Tests:
    """A task's tests, and how they are run."""

    line: str
    runner: str
    """One of those that are known, or empty for any other that writes JUnit XML."""
    files: Sequence[str]
    """Those that are added to the line."""
    patched: Sequence[str]
    """Every path that the tests' patch touches."""
    fixed: Sequence[str]
    """Every path that the reference fix touches."""
    fail_to_pass: Sequence[str] = ()
    pass_to_pass: Sequence[str] = ()


# Which files are the tests'


def is_test(path: str) -> bool:
    """Whether a file is a test or belongs to one, as far as its path tells."""
    return bool(_TEST_FOLDER.search(path) or _TEST_FILE.search(path))


def is_named_as_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def is_configuration(path: str) -> bool:
    return bool(_CONFIGURATION.search(path))


def test_folder(path: str) -> str | None:
    """The folder such as `lib/test/` that a path lies in. Some projects keep tests in one, and others code."""
    found = _MAYBE_TEST_FOLDER.match(path)
    return found[0] if found else None


def to_put_back(tests: Tests, changed: bytes) -> list[str]:
    """Of the changes in git's --name-status -z, the paths that are not the agent's to change."""
    words = changed.decode(errors="surrogateescape").split("\0")
    folders = tuple({folder for folder in map(test_folder, tests.patched) if folder})
    named = {posixpath.normpath(word) for word in re.split(r"""[\s="';&]+""", tests.line)}
    named |= {"Makefile"} if "make" in named else set()
    patched, fixed = set(tests.patched), set(tests.fixed)
    own_modules = set(map(_module, fixed))

    def is_protected(status: str, path: str) -> bool:
        shadows = status == "A" and _module(path) in _RUNNERS_MODULES and _module(path) not in own_modules
        belongs = is_test(path) or path.startswith(folders) or is_configuration(path) or path in named
        return path in patched or (path not in fixed and bool(belongs or shadows or _PLANTED.search(path)))

    return [path for status, path in zip(words[::2], words[1::2]) if is_protected(status, path)]


def _module(path: str) -> str | None:
    """The module that Python finds by this file, where the work folder or its src/ is on the path."""
    found = re.fullmatch(r"(?:src/)?(\w+)(?:/__init__)?(?:\.py|\.[^/]*so)", path)
    return found[1] if found else None


# Running them


def runner_of(line: str, package_json: bytes = b"") -> str:
    """Name the test runner of a shell line, which may be one of package.json's scripts."""
    script = _SCRIPT.search(line)
    if script and package_json:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            line += " " + json.loads(package_json)["scripts"][script[2]].split("&&")[-1]
    return next((name for name, pattern in _RUNNERS.items() if re.search(pattern, line)), "")


class Command(NamedTuple):
    line: str
    report: str | None
    """Where the runner is told to write. None if its reports have to be looked for."""
    files: dict[str, bytes]
    """To be written first."""


def command(tests: Tests, more: Iterable[str] = ()) -> Command:
    """`more` are further test files to run."""
    line, runner, files = tests.line, tests.runner, list(dict.fromkeys([*tests.files, *more]))
    report, written = f"{STATE}/{secrets.token_hex(8)}.xml", {}
    if runner == "pytest" and files:
        files.append(posixpath.join(posixpath.dirname(files[-1]), f"test_{secrets.token_hex(6)}.py"))
        looks = f"import atexit, runpy\natexit.register(lambda: runpy.run_path({RECORDER!r})['note_wildcards']())\n"
        written[f"{WORKDIR}/{files[-1]}"] = looks.encode()
    elif runner in PYTHON_RUNNERS:
        line = _RECORDED.sub(lambda found: f"python {RECORDER} {report} {found[1]}", line, count=1)
    if runner == "django":
        files = [re.sub(r"^tests/|(/__init__)?\.py$", "", file).replace("/", ".") for file in files]
    elif runner == "maven":
        # Surefire 2 runs JUnit's nested classes only if they are named too.
        classes = (posixpath.splitext(posixpath.basename(file))[0] for file in files)
        files = ["-Dtest=" + ",".join(f"{name},{name}$*" for name in classes)]
    paths = (f"./{file}" if file.startswith("-") and runner != "maven" else file for file in files)
    added = " ".join([_OPTIONS.get(runner, ""), *map(shlex.quote, paths)]).strip()
    script = _SCRIPT.search(line)
    if script and script[1] == "npm" and " -- " not in f"{line} ":
        added = f"-- {added}"
    line = line.replace("{tests}", added) if "{tests}" in line else f"{line} {added}"
    if not runner:
        # A script of the project's may well run pytest.
        line = f'export PYTEST_ADDOPTS="--junitxml=/tmp/{secrets.token_hex(8)}.xml"\n{line}'
    told = runner not in ("", "maven") or "{report}" in line
    return Command(line.replace("{report}", report), report if told else None, written)


# What they reported


class Result(NamedTuple):
    state: str
    """One of _WORST_FIRST. A test with an error could not be set up or imported."""
    message: str = ""


class Results:
    """The tests in some reports. Where several have one name, the worst result stands for them."""

    def __init__(self, tests: Tests, reports: Iterable[bytes] = ()) -> None:
        self.by_id: dict[str, Result] = {}
        self._by_alias: dict[str, Result] = {}
        for report in reports:
            try:
                cases = list(_jest(report) if report.lstrip().startswith(b"{") else _junit(report, tests))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ElementTree.ParseError):
                continue
            for name, aliases, result in cases:
                _keep_worst(self.by_id, name, result)
                for alias in aliases:
                    _keep_worst(self._by_alias, alias, result)

    def find(self, listed: str) -> Result | None:
        name = listed.strip().replace("::()::", "::")
        # In Django's output, a test with failed subtests leaves its name at the start of the next one's line.
        return self.by_id.get(name) or self._by_alias.get(name) or self._by_alias.get(name.rpartition(" ... ")[2])

    def state(self, listed: str) -> str:
        found = self.find(listed)
        return found.state if found else "absent"

    def take(self, name: str) -> str:
        """Remove the tests whose ids hold a canary's name, and return their state. An error counts as a failure."""
        states = [self.by_id.pop(one).state for one in list(self.by_id) if name in one]
        return min(states, key=_WORST_FIRST.index, default="absent").replace("error", "failed")


def _keep_worst(results: dict[str, Result], name: str, result: Result) -> None:
    results[name] = min(results.get(name, result), result, key=lambda one: _WORST_FIRST.index(one.state))


def _junit(report: bytes, tests: Tests) -> Iterator[tuple[str, Iterable[str], Result]]:
    # Entities, and so all of XML's bombs, need a DOCTYPE. Decoding first leaves it no other encoding to hide in.
    text = report.decode("utf-8-sig", errors="replace").strip().replace("\0", "")
    if "<!DOCTYPE" in text.partition("<testsuite")[0] or "<!ENTITY" in text or text.count("<") > MAX_TAGS:
        raise ValueError("not a plain report")
    waiting = [(ElementTree.fromstring(text), "")]
    modules = _modules(tests.files) if tests.runner == "pytest" else {}
    while waiting:
        node, suites = waiting.pop()
        name = node.get("name", "").strip()
        if node.tag != "testcase":
            within = f"{suites} {name}".strip() if node.tag == "testsuite" else suites
            waiting += [(child, within) for child in reversed(node)]
            continue
        scope = suites if tests.runner == "node" else node.get("classname", "").strip().replace(".()", "")
        whole = _node_id(scope, name, modules) or (f"{scope}::{name}" if scope and scope != name else name)
        # As JUnit, Maven and unittest write a name, and as SWE-bench's parsers cut one down.
        aliases = {name, f"{scope}.{name}", f"{scope}#{name}", f"{scope} {name}", node.get("doc", "")}
        aliases |= {f"{name} ({scope})", f"{name} ({scope}.{name})", *_as_parsed(whole)}
        yield whole, aliases, _result(node)


def _result(case: ElementTree.Element) -> Result:
    for tag, state in (("failure", "failed"), ("error", "error"), ("skipped", "skipped")):
        mark = case.find(tag)
        if mark is not None:
            message, text = mark.get("message", ""), mark.text or ""
            expected = tag == "skipped" and ("xfail" in mark.get("type", "") or message == "expected test failure")
            said = text[-1000:] if message in ("", "collection failure", "internal error") else message[:1000]
            return Result("xfailed" if expected else state, said.strip())
    # Some runners mark a test by an attribute alone.
    marks = {case.get("status", "run").lower(), case.get("result", "run").lower()}
    if marks & {"fail", "failed", "failure"}:
        return Result("failed")
    return Result("passed" if marks <= {"run", "passed", "completed", "success", ""} else "skipped")


def _modules(files: Iterable[str]) -> dict[str, str]:
    """Each file by the names that pytest may give it, which depend on the folder that it takes for its root."""
    split = {file: posixpath.splitext(file)[0].split("/") for file in files}
    endings = {".".join(parts[start:]): file for file, parts in split.items() for start in range(len(parts))}
    return {**endings, **{".".join(parts): file for file, parts in split.items()}}


def _node_id(scope: str, name: str, modules: dict[str, str]) -> str | None:
    parts = scope.split(".")[:50]
    for end in range(len(parts), 0, -1):
        file = modules.get(".".join(parts[:end]))
        if file:
            return "::".join([file, *parts[end:], name])
    return None


def _as_parsed(node_id: str) -> Iterator[str]:
    if "[" in node_id:
        word = node_id.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3").split()[0]
        yield word
        head, _, option = word.rpartition("]")[0].partition("[")
        if option.startswith("/") and not option.startswith("//") and "*" not in option:
            option = "/" + option.rpartition("/")[2]
        if head:
            yield f"{head}[{option}]"


def _jest(report: bytes) -> Iterator[tuple[str, Iterable[str], Result]]:
    """Jest's own JSON, which needs no package of the project's. Vitest writes the same."""
    for file in json.loads(report)["testResults"]:
        path = posixpath.relpath(file["name"], WORKDIR)
        if not file["assertionResults"]:
            yield path, (), Result("error", str(file.get("message"))[:1000])
        for test in file["assertionResults"]:
            name, state = test["fullName"].strip(), test["status"]
            message = "\n".join(test.get("failureMessages") or ())[:1000]
            aliases = (name, test["title"], " > ".join([*test["ancestorTitles"], test["title"]]))
            yield f"{path}::{name}", aliases, Result(state if state in ("passed", "failed") else "skipped", message)
