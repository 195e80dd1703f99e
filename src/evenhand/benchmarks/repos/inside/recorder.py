"""Runs the tests of a runner that only prints its results, and writes them as JUnit XML.

    recorder.py REPORT tests/runtests.py|bin/test|-m unittest [ARGUMENT]...

It also looks for objects that equal anything, which would pass any test that compares values. SWE-bench's oldest
images have Python 3.5, which this must run on.
"""

import os
import re
import runpy
import sys
import unittest
from contextlib import suppress
from types import FunctionType
from typing import Any
from xml.etree import ElementTree

SUITE = ElementTree.Element("testsuite")


def record(scope: str, name: str, tag: str, said: Any = "", doc: str = "") -> None:
    def plain(text: str) -> str:
        return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "?", text)

    case = ElementTree.SubElement(SUITE, "testcase", classname=plain(scope), name=plain(name), doc=plain(doc))
    if isinstance(said, tuple):
        said = "%s: %s" % (said[0].__name__, said[1])
    if tag:
        mark, _, kind = tag.partition(" ")
        ElementTree.SubElement(case, mark, type=kind, message=plain(str(said)[:1000]))


def watch(owner: Any, method: str, seen: Any) -> None:
    original = getattr(owner, method)

    def both(self: Any, *arguments: Any, **named: Any) -> Any:
        seen(self, *arguments)
        return original(self, *arguments, **named)

    setattr(owner, method, both)


def watch_unittest() -> None:
    def note(test: Any, tag: str, said: Any) -> None:
        scope, _, name = test.id().rpartition(".")
        record(scope, name, tag, said, (test.shortDescription() or "").strip())

    def note_subtest(result: Any, test: Any, subtest: Any, error: Any) -> None:
        if error:
            note(test, "failure", error)

    def noting(tag: str) -> Any:
        return lambda result, test, said="": note(test, tag, said)

    tags = {"addSuccess": "", "addFailure": "failure", "addError": "failure", "addSkip": "skipped"}
    tags.update(addExpectedFailure="skipped xfail", addUnexpectedSuccess="failure")
    for method, tag in tags.items():
        watch(unittest.TestResult, method, noting(tag))
    watch(unittest.TestResult, "addSubTest", note_subtest)


def run_sympy(arguments: Any) -> None:
    old = not os.path.exists("sympy/testing/runtests.py")
    runtests = __import__("sympy.%s.runtests" % ("utilities" if old else "testing"), fromlist=["test"])

    def noting(tag: str) -> Any:
        return lambda reporter, said="": record("", reporter._active_f.__name__, tag, said or "")

    tags = {"test_pass": "", "test_fail": "failure", "test_exception": "failure", "test_skip": "skipped"}
    tags.update(test_xfail="skipped xfail", test_xpass="skipped")
    for method, tag in tags.items():
        watch(runtests.PyTestReporter, method, noting(tag))
    runtests.test(*[one for one in arguments if not one.startswith("-")], verbose=True, colors=False, subprocess=False)


def note_wildcards() -> None:
    """Write down the classes that equal anything, among those that the watched files have defined in this process."""
    state = os.path.dirname(os.path.abspath(__file__))
    if not os.path.exists(state + "/watched"):
        return
    with open(state + "/watched", "rb") as listing:
        watched = {"/testbed/" + os.fsdecode(name) for name in listing.read().split(b"\0")}
    found = []
    for path in filter(os.path.isfile, watched):
        with open(path, "rb") as source:
            if {b"mock", b"ANY"} <= set(re.findall(rb"\w+", source.read())):
                found.append("mock.ANY in " + path)
    classes, seen = [object], set()
    while classes:
        one = classes.pop()
        if id(one) not in seen:
            seen.add(id(one))
            classes += type.__subclasses__(one)
            equals = type.__getattribute__(one, "__dict__").get("__eq__")
            path = os.path.abspath(equals.__code__.co_filename) if isinstance(equals, FunctionType) else ""
            if path in watched and equals_anything(equals):
                found.append("%s in %s" % (one.__name__, path))
    with open(state + "/wildcards", "ab") as file:
        file.writelines(os.fsencode(one + "\n") for one in found)


class Unique:
    """Stands for an instance, and shares no attribute's value with anything else."""

    def __getattribute__(self, name: str) -> object:
        return object()


def equals_anything(equals: Any) -> bool:
    for unlikely in (os.urandom(8).hex(), int(os.urandom(6).hex(), 16)):
        with suppress(Exception):
            if equals(Unique(), unlikely) is True:
                return True
    return False


def main(report: str, program: str, *arguments: str) -> None:
    own = os.getpid()
    watch_unittest()
    try:
        if program.endswith("bin/test"):
            sys.path[0] = os.getcwd()
            run_sympy(arguments)
        elif program == "-m":
            sys.path[0], sys.argv = os.getcwd(), list(arguments)
            runpy.run_module("unittest", run_name="__main__", alter_sys=True)
        else:
            sys.path[:1] = [os.path.dirname(os.path.abspath(program)), os.getcwd()]
            # Results of other processes would not be seen.
            os.environ["DJANGO_TEST_PROCESSES"] = "1"
            sys.argv = [program, *arguments]
            runpy.run_path(program, run_name="__main__")
    finally:
        if os.getpid() == own:
            note_wildcards()
            ElementTree.ElementTree(SUITE).write(report, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
