"""A task's folder, read: its steps with all that they inherit, and the problem that it poses."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenhand.benchmarks.tasks.config import AgentTable, Config, StepTable, VerifierTable, read_config, settings_hash
from evenhand.benchmarks.tasks.files import IGNORE, Files
from evenhand.benchmarks.tasks.verifier import REWARD
from evenhand.inputs.text import read_text
from evenhand.records.check import Check
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem

MAX_INSTRUCTION = 4 * 2**20
BUILD_FILES = ("Dockerfile", "docker-compose.yaml")

_DESCRIBING = ("task.toml", "README.md", "trajectory.json")
"""No sandbox gets these. What task.toml sets counts apart from its tags."""


@dataclass(frozen=True)
class TaskStep:
    """One step, as the task writes it. A task without steps has one, with no name."""

    table: StepTable
    """Filled in from the task's own tables."""
    folder: str
    """Ends in a slash, or is empty."""
    instruction: str
    tests: tuple[str, ...]
    """The folders that are laid over /tests, in order. None where the verifier's image brings them."""
    solution: str | None
    verifier_image: str | None
    verifier_context: str | None
    declared: tuple[Check, ...]
    counts: bool
    """False for a step before the last, where only the last is scored."""
    tested: bool = True
    """False for a task that has only judged checks, and so no verifier."""

    def check_id(self, test: str) -> str:
        return f"{self.table.name}/{test}" if self.table.name else test

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each step of several weighs 1 in all."""
        own = (self.declared or (Check(id=REWARD),)) if self.counts else ()
        total = math.fsum(check.weight for check in own) if self.table.name else 1
        return tuple(Check(id=self.check_id(c.id), weight=c.weight / total, required=c.required) for c in own)


class Task:
    def __init__(self, folder: Path, name: str) -> None:
        """`name` is the task's unless task.toml gives one."""
        self.folder, self.files = folder, Files(folder.resolve())
        self._require("task.toml")
        self.config: Config = read_config(folder / "task.toml")
        self.ours = self.config.metadata.evenhand
        self.name = self.config.task.name if self.config.task else name
        if not (self.files.has_folder("environment") or self.config.environment.docker_image or self.ours.portable):
            raise InputError(f"The task {folder} has no environment/ folder, and no docker_image in task.toml.")
        only = StepTable.model_construct(name="", verifier=VerifierTable(timeout_sec=self.config.verifier.timeout_sec))
        steps = self.config.steps or [only]
        self.parts = [self._part(step, last=step is steps[-1]) for step in steps]
        checks = [check for part in self.parts for check in part.checks] + [one.planned for one in self.ours.judged]
        if twice := [name for name, count in Counter(check.id for check in checks).items() if count > 1]:
            raise InputError(f"The task {folder} has two checks called '{twice[0]}'.")
        if not any(check.required for check in checks):
            raise InputError(f"The task {folder} has no tests/test.sh and no required check, so anything would pass.")
        judged: Any = {"judged_files": [name for one in self.ours.judged for name in one.files]}
        self.problem = Problem(
            id=self.name,
            instruction="\n\n".join(part.instruction for part in self.parts),
            solution="",
            checks=tuple(checks),
            reference={"digest": self.files.digest(), "files": self.files.whole_digest()}
            | (judged if self.ours.judged else {}),
            identity=[self.files.whole_digest(without=_DESCRIBING), settings_hash(folder / "task.toml")],
        )

    def builds(self, folder: str) -> bool:
        return any(f"{folder}/{name}" in self.files.hashes for name in BUILD_FILES)

    def _part(self, step: StepTable, *, last: bool) -> TaskStep:
        folder, task = f"steps/{step.name}/" if step.name else "", self.config
        self._require(f"{folder}instruction.md")
        instruction = without_canary(read_text(self.folder / folder / "instruction.md", MAX_INSTRUCTION))
        if not instruction.strip():
            raise InputError(f"{self.folder / folder / 'instruction.md'} holds no instruction.")
        table = _inheriting(step, task)
        image = context = None
        if table.verifier.mode == "separate":
            levels = [*([(step.verifier, f"{folder}tests")] if step.name else []), (task.verifier, "tests")]
            for verifier, tests in levels:
                image = verifier.environment.docker_image if verifier.environment else None
                context = tests if self.builds(tests) else None
                if image or context:
                    break
        uploads = () if image or context else filter(self.files.has_folder, dict.fromkeys(("tests", f"{folder}tests")))
        # A tests/ folder with no test.sh is a mistake, also beside judged checks.
        tested = bool(not self.ours.judged or self.ours.checks or step.name or image or self.files.has_folder("tests"))
        if tested and not (image or context or "tests/test.sh" in self.files.hashes or self._on_windows):
            self._require(f"{folder}tests/test.sh")
        solution = f"{folder}solution" if self.files.has_folder(f"{folder}solution") else "solution"
        if self.files.is_ignored(f"{solution}/solve.sh"):
            self._require(f"{solution}/solve.sh")
        own = step.metadata.evenhand or self.ours.steps.get(step.name)
        return TaskStep(
            table=table,
            folder=folder,
            instruction=instruction,
            tests=tuple(uploads),
            solution=solution if f"{solution}/solve.sh" in self.files.hashes else None,
            verifier_image=image,
            verifier_context=context,
            declared=(own if own and own.checks is not None else self.ours).declared,
            counts=tested and (last or task.multi_step_reward_strategy == "mean"),
            tested=tested,
        )

    @property
    def _on_windows(self) -> bool:
        """Such a task has no test.sh. It is refused if chosen."""
        return self.config.environment.os == "windows"

    def _require(self, name: str) -> None:
        if name in self.files.hashes:
            return
        if self.files.is_ignored(name):
            raise InputError(f"The task {self.folder} needs {name}, which its {IGNORE} leaves out.")
        path = self.folder / name
        beside = {other.name.lower(): other.name for other in path.parent.glob("*")}
        if path.name in beside.values() and self.files.faults:
            raise InputError(f"The task {self.folder} cannot be read: {self.files.faults[0]}")
        if name == "task.toml" and "task.yaml" in beside:
            hint = " Its task.yaml is Terminal-Bench 1's format, which Harbor can convert."
        else:
            hint = next(
                (f" Rename {beside[n]}." for n in beside if suggest(path.name, [n]) and n[:4] == path.name[:4]), ""
            )
        raise InputError(f"The task {self.folder} has no {name}.{hint}")


def without_canary(text: str) -> str:
    """Remove the comment lines at the top that mark a text for training sets, and the blank lines after them."""
    lines, start = text.split("\n"), 0
    while (
        start < len(lines) and "canary" in lines[start].lower() and re.fullmatch("#.*|<!--.*-->", lines[start].strip())
    ):
        start += 1
    while start < len(lines) and not lines[start].strip():
        start += 1
    return "\n".join(lines[start:])


def _inheriting(step: StepTable, task: Config) -> StepTable:
    """Fill a step's settings in from its task's.

    As in Harbor, a step's verifier has 600 s unless the step itself says otherwise.
    """
    own, general = step.verifier, task.verifier
    mode = own.mode or general.mode or "shared"
    verifier = {
        "user": own.user or general.user,
        "network_mode": own.network_mode or general.network_mode,
        "env": general.env | own.env,
        "collect": [*general.collect, *own.collect],
        "environment_mode": mode,
        "environment": (own.environment or general.environment) if mode == "separate" else None,
    }
    agent = {name: getattr(step.agent, name) or getattr(task.agent, name) for name in AgentTable.model_fields}
    return step.model_copy(
        update={
            "agent": step.agent.model_copy(update=agent),
            "verifier": own.model_copy(update=verifier),
            "artifacts": [*task.artifacts, *step.artifacts],
        }
    )
