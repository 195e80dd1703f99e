"""Reading a test runner's report, in JUnit XML or CTRF, and finding a declared test in it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

import orjson

from evenhand.records.errors import suggest

MAX_REPORT, MAX_CASES, MAX_NODES = 32 * 2**20, 200_000, 2_000_000
_MESSAGE, _SCOPE, _SUGGESTED, _SUGGESTIONS = 1000, 500, 2000, 10

State = Literal["passed", "failed", "broken", "skipped"]
"""A broken test could not be set up or imported."""


class Case(NamedTuple):
    scope: str
    """Its module and class, with dots between."""
    name: str
    state: State
    message: str = ""
    merged: bool = False
    """It stands for the test with all its parameters, and has passed only if each of them has."""


class ReportError(ValueError):
    """A test report cannot be read. The message follows the report's name in a sentence."""


class Report:
    def __init__(self, cases: Sequence[Case] = ()) -> None:
        self.cases, self._absent = cases, 0
        self._named: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            self._named[case.name].append(case)

    @property
    def ran(self) -> bool:
        """Some test came to a verdict."""
        return any(case.state in ("passed", "failed") for case in self.cases)

    def fault(self, test: str) -> str | None:
        """Why that test has not passed. It is given by name, as classname.name, or as a pytest node id."""
        test = test.strip()
        match self._find(test) or [case for case in self._find(test.partition("[")[0]) if case.merged]:
            case [Case(state="passed")]:
                return None
            case [Case(state="skipped", message=message)]:
                return f"The test was skipped. {message}".strip()
            case [Case(message=message)]:
                return message or "The test failed."
            case []:
                # A suggestion is slow to find, and where many tests are absent the cause is no typo.
                self._absent += 1
                known = islice(self._named, _SUGGESTED if self._absent <= _SUGGESTIONS else 0)
                return f"The report has no such test.{suggest(test, known)}"
            case many:
                names = ", ".join(f"{case.scope}.{case.name}".lstrip(".") for case in many[:3])
                return f"The report has {len(many)} such tests ({names}), and so does not say which is meant."

    def _find(self, test: str) -> list[Case]:
        dotted = ".".join(filter(None, _split(test)))
        found = list(self._named.get(test, ()))
        for dot in re.finditer(r"\.", dotted):
            scope, name = dotted[: dot.start()], dotted[dot.end() :]
            # Whether a runner's names begin with the tests' folder depends on where it was started.
            found += [
                case
                for case in self._named.get(name, ())
                if name != test and (f".tests.{case.scope}".endswith(f".{scope}"))
            ]
        return found


def read_report(raw: bytes) -> Report:
    """Parse a test report. Raises ReportError for anything but a whole one."""
    if len(raw) > MAX_REPORT:
        raise ReportError(f"is larger than {MAX_REPORT // 2**20} MiB")
    # Each takes a hundred times its size once it is parsed.
    if sum(map(raw.count, (b"<", b"{", b"["))) > MAX_NODES:
        raise ReportError(f"has more than {MAX_NODES:,} tags and brackets")
    raw = raw.removeprefix(b"\xef\xbb\xbf").lstrip()
    cases = list(islice((_ctrf if raw.startswith(b"{") else _junit)(raw), MAX_CASES + 1))
    if len(cases) > MAX_CASES:
        raise ReportError(f"has more than {MAX_CASES:,} tests")
    return Report(cases)


def _split(node: str) -> tuple[str, str]:
    """A pytest node id as JUnit's classname and name. Anything else is a name alone."""
    head, bracket, parameters = node.partition("[")
    *scope, name = head.split("::")
    return _dotted(scope), name + bracket + parameters


def _dotted(scope: Sequence[str]) -> str:
    return ".".join(part.removesuffix(".py").replace("/", ".").strip(".") for part in scope if part)[-_SCOPE:]


def _case(scope: str, name: str, state: State, message: str) -> Case:
    # jest-junit puts a space before the name of a test that is in no group.
    own, name = _split(name.strip())
    return Case(own or scope.strip(), name, state, message.strip()[:_MESSAGE])


class _NoDoctype(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        # Entities, and so all of XML's bombs and reads of other files, need one.
        raise ValueError("it has a DOCTYPE")


def _junit(raw: bytes) -> Iterator[Case]:
    try:
        root = ElementTree.fromstring(raw, ElementTree.XMLParser(target=_NoDoctype()))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ReportError(f"is neither CTRF nor JUnit XML: {error}") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise ReportError("is XML, but not JUnit's: it has no <testsuite> at the top")
    marks: dict[str, State] = {"failure": "failed", "error": "broken", "skipped": "skipped"}
    for test in root.iter("testcase"):
        # Some runners mark a test by an attribute alone.
        said = {test.get("status", "run").lower(), test.get("result", "run").lower()}
        state: State = "passed" if said <= {"run", "passed", "completed", "success", ""} else "skipped"
        state, message = "failed" if said & {"fail", "failed", "failure"} else state, ""
        for tag, marked in marks.items():
            if (mark := test.find(tag)) is not None:
                state, message = marked, mark.get("message") or mark.text or ""
                break
        yield _case(_dotted(test.get("classname", "").split("::")), test.get("name", ""), state, message)


def _ctrf(raw: bytes) -> Iterator[Case]:
    try:
        results = orjson.loads(raw)["results"]
        tests: Any = results["tests"]
    except orjson.JSONDecodeError as error:
        raise ReportError(f"is not valid JSON: {error}") from None
    except (KeyError, TypeError):
        tests = None
    if not isinstance(tests, list) or not all(isinstance(t, dict) and isinstance(t.get("name"), str) for t in tests):
        raise ReportError("is JSON, but not CTRF: it has no list of named tests in results.tests")
    # pytest-json-ctrf drops a test's parameters, and makes one entry of all that then have the same name.
    pytests = isinstance(tool := results.get("tool"), dict) and tool.get("name") == "pytest"
    for test in tests:
        status, suite = test.get("status"), test.get("suite") or []
        state: State = "passed" if status == "passed" else "failed" if status == "failed" else "skipped"
        scope = [part for part in (suite if isinstance(suite, list) else [suite]) if isinstance(part, str)]
        yield _case(_dotted(scope), test["name"], state, str(test.get("message") or ""))._replace(merged=pytests)
