"""A repository task, wherever it comes from."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evenhand.benchmarks.repos.inside.rules import WORKDIR, Tests
from evenhand.records.check import Check
from evenhand.records.problem import Problem

ORACLE = "repository tests/1"
TEST_SECONDS = 1800
MODEL_WRITTEN = "model-written"
INSIDE = Path(__file__).with_name("inside")
SOLVE = """\
#!/bin/bash
cd /testbed || exit
# In an image that was built with the code, the index has other files' times.
git update-index -q --refresh
git apply --whitespace=nowarn --index "$(dirname "$0")/fix.patch"
"""


@dataclass(frozen=True)
class Code:
    """A repository's files at one commit."""

    commit: str
    pack: Callable[[], bytes] = field(compare=False)
    """Reads them, as a git pack."""


@dataclass(frozen=True)
class Setup:
    """An environment, which tasks share."""

    runner: str
    line: str | None = None
    code: Code | None = None
    """What the line runs on."""
    image: str | None = None
    trusted: bool = False
    """The user gave the line, so it may read this machine's files. One from a task's folder may not."""
    published: bool = False
    """The image is laid out as SWE-bench's are, and has the task's code."""


@dataclass(frozen=True)
class RepoTask:
    id: str
    instruction: str
    code: Code
    setup: Setup
    tests: Tests
    test_patch: bytes
    fix: bytes
    """Empty if there is no reference solution."""
    seconds: float = TEST_SECONDS
    agent_seconds: float | None = None
    lenient: bool = False
    """A test that must go on passing may be skipped, as in SWE-bench."""
    network: bool = False
    """Its tests need the network. The agent never has it."""
    tags: Mapping[str, str] = field(default_factory=dict)
    fault: str = ""
    """Why it cannot be run. It is refused only if it is chosen."""

    @property
    def listed(self) -> list[str]:
        return list(dict.fromkeys((*self.tests.fail_to_pass, *self.tests.pass_to_pass)))

    def problem(self) -> Problem:
        tests = self.tests
        lists = dict.fromkeys(tests.fail_to_pass, "FAIL_TO_PASS")
        lists |= {name: "PASS_TO_PASS" for name in tests.pass_to_pass if name not in lists}
        return Problem(
            id=self.id,
            instruction=self.instruction,
            solution="",
            checks=tuple(Check(id=name, category=category) for name, category in lists.items()),
            tags=dict(self.tags),
            reference={
                "commit": self.code.commit,
                "patches": [hashlib.sha256(patch).hexdigest() for patch in (self.test_patch, self.fix)],
                "test": [tests.line, tests.runner, *tests.files],
                "setup": self.setup.line,
                "image": self.setup.image,
                "seconds": [float(self.seconds), self.agent_seconds],
                "lenient": self.lenient,
            },
        )


def instruction_for(statement: str, test_line: str) -> str:
    line = test_line.replace("{tests}", "FILE").replace("{report}", "/tmp/report.xml")
    return (
        f"{statement.strip()}\n\n---\nThe repository is in {WORKDIR}. Change its code to resolve the above. "
        f"Its tests run with `{line}`. Your change is graded by tests that you do not have, and any change to the "
        "tests or their configuration is discarded.\n"
    )
