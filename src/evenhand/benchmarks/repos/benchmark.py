"""Repository tasks as a staged benchmark."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from evenhand.benchmarks.repos.environment import Environments, last_words, step, wanted
from evenhand.benchmarks.repos.grading import MAX_PATCH, TestRun, findings, needs_reference, run_tests
from evenhand.benchmarks.repos.inside.rules import STATE
from evenhand.benchmarks.repos.task import MODEL_WRITTEN, ORACLE, SOLVE, RepoTask
from evenhand.options.recipe import Recipe
from evenhand.records import patches
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.box import Access, Box, Environment, Host
from evenhand.records.check import FLAKY, Finding, Status
from evenhand.records.errors import InputError, SandboxError
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.stage import Conditions, Stage, Step
from evenhand.records.words import counted, some
from evenhand.store.home import cache

SETUP_HINT = (
    "The sandbox has only the system's own tools, and what --setup installs. "
    'For example: --setup "pip install pytest -e ." --test "python -m pytest".'
)


class RepoTasks:
    takes_patches = True

    def __init__(
        self, name: str, tasks: Sequence[RepoTask], recipe: Recipe, notes: Sequence[str], hidden: Sequence[Path]
    ) -> None:
        if recipe.verifier == "live":
            raise InputError("--verifier live is not for repository tasks, which are always graded in a fresh sandbox.")
        self.info = BenchmarkInfo(name=name, oracle=ORACLE, notes=tuple(notes))
        self.problems = [task.problem() for task in tasks]
        self._tasks, self._recipe, self._hidden = {task.id: task for task in tasks}, recipe, hidden
        self._stack = ExitStack()

    def environments(self, problem: Problem) -> Sequence[Environment]:
        return [wanted(self._tasks[problem.id].setup, problem.id)]

    def steps(self, problem: Problem) -> Sequence[Step]:
        task = self._tasks[problem.id]
        solution = self._scratch / digest(task.id)[:16] if task.fix else None
        if solution and not solution.exists():
            solution.mkdir()
            (solution / "solve.sh").write_text(SOLVE)
            (solution / "fix.patch").write_bytes(task.fix)
        return [Step(task.instruction, seconds=task.agent_seconds, solution=solution)]

    async def prepare(self, problems: Sequence[Problem], host: Host) -> Conditions:
        chosen = [self._tasks[problem.id] for problem in problems]
        _refuse_faulty(chosen)
        self._environments = environments = Environments(host, [*self._hidden, self._scratch])
        self._stack.callback(environments.close)
        built = {task.id: (await environments.build(task.setup)).digest for task in chosen}
        if not any(self._proof(task).exists() for task in chosen):
            await self._try_out(next((one for one in problems if self._tasks[one.id].fix), None))
        online = [task.id for task in chosen if self._is_online(task)]
        written = [task.id for task in chosen if task.tags.get("statement") == MODEL_WRITTEN]
        labels: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for label, names in (("network", online), (MODEL_WRITTEN, written)):
            labels |= {name: (*labels[name], label) for name in names}
        notes = []
        if online:
            notes.append(f"The network is open to the tests of {some(online, 3)}, and closed to the agent.")
        if written:
            notes.append(f"The statements of {counted(len(written), 'task')} are model-written.")
        images = {name: made for name, made in built.items() if made}
        return Conditions(images, dict(labels), tuple(notes), environments.hidden, patches=True)

    @asynccontextmanager
    async def stage(self, problem: Problem, host: Host, access: Access) -> AsyncIterator[Stage]:
        async with self._environments.open(self._tasks[problem.id], access) as box:
            if (ran := await step(box, "remember")).failed:
                raise SandboxError(f"The repository of {problem.id} could not be copied. {last_words(ran)}")
            yield RepoStage(box, self.steps(problem))

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        patch = await asyncio.to_thread(patches.in_snapshot, grading.archives[-1]) if grading.archives else b""
        if patch is None:
            why = f"No patch of at most {MAX_PATCH // 2**20} MiB could be made of the agent's work."
            return [Finding(check=check.id, status=Status.FAIL, detail=why) for check in problem.checks]
        return await self._grade(problem, patch)

    async def aclose(self) -> None:
        self._stack.close()

    async def _grade(self, problem: Problem, patch: bytes) -> list[Finding]:
        """A fix that only fails tests which passed before is tested again, since large suites have flaky tests."""
        task = self._tasks[problem.id]
        found = await self._grade_once(task, patch)
        failed = {finding.check for finding in found if finding.status is not Status.PASS}
        if not failed or not failed.isdisjoint(task.tests.fail_to_pass):
            return found
        return [
            second.model_copy(update={"labels": (FLAKY,)})
            if first.check in failed and second.status is Status.PASS
            else first
            for first, second in zip(found, await self._grade_once(task, patch), strict=True)
        ]

    async def _grade_once(self, task: RepoTask, patch: bytes) -> list[Finding]:
        run, reference = await self._run(task, patch), None
        proof, canary = self._proof(task), run.canary
        if proof.exists() and proof.read_text() == canary:
            # The test line leaves that test out, as with -k.
            run = replace(run, canary="failed")
        if task.fix and needs_reference(task, run):
            reference = await self._run(task, task.fix, run.watched)
            if reference.cut:
                raise SandboxError(f"The reference fix could not be tested for comparison. {reference.ending}")
        # That tests once passed over the network does not show that it works now.
        found = findings(task, run, reference, proven=proof.exists() and not self._is_online(task))
        if all(finding.status is Status.PASS for finding in found):
            prove(proof, canary)
        return found

    async def _run(self, task: RepoTask, patch: bytes, watch: Sequence[str] = ()) -> TestRun:
        return await run_tests(self._environments, task, patch, online=self._is_online(task), watch=watch)

    async def _try_out(self, problem: Problem | None) -> None:
        """Refuse an environment in which no test works, before an agent is paid to work in it."""
        found = await self._grade(problem, self._tasks[problem.id].fix) if problem else []
        if problem and not any(finding.status is Status.PASS for finding in found):
            hint = "" if self._environments.host.images else f"\n{SETUP_HINT}"
            raise InputError(
                f"With its own fix, no test of {problem.id} passes. Nothing was spent.\n"
                f"{found[0].check}: {found[0].detail}{hint}"
            )

    def _proof(self, task: RepoTask) -> Path:
        return proof_of(task, self._environments, online=self._is_online(task))

    def _is_online(self, task: RepoTask) -> bool:
        return task.network and self._recipe.network == "task"

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="evenhand-fixes-")))


def proof_of(task: RepoTask, environments: Environments, *, online: bool = False) -> Path:
    """A file that exists once all of a task's tests have passed in this very environment."""
    tested = task.problem().model_copy(update={"instruction": ""})
    facts = [ORACLE, tested.hash, environments.built[task.setup].digest, environments.toolchain, online]
    return cache() / "proven" / digest(facts)[:32]


def prove(proof: Path, canary: str = "") -> None:
    """`canary` is the state that the test which must fail had in the run that passed."""
    with suppress(OSError):
        proof.parent.mkdir(parents=True, exist_ok=True)
        proof.write_text(canary)


def _refuse_faulty(tasks: Sequence[RepoTask]) -> None:
    faults = defaultdict(list)
    for task in tasks:
        if task.fault:
            faults[task.fault].append(task.id)
    if faults:
        lines = [f"  {some(names, 3)}: {fault}" for fault, names in faults.items()][:20]
        ending = "Choose others with --include or --exclude. Nothing was spent."
        raise InputError("\n".join(["These tasks cannot be run:", *lines, ending]))


class RepoStage:
    """One try at a task. Its snapshot is a patch."""

    def __init__(self, box: Box, steps: Sequence[Step]) -> None:
        self.box, self._steps = box, iter(steps)

    async def next_step(self) -> Step | None:
        return next(self._steps, None)

    async def patch(self) -> bytes | None:
        ran = await step(self.box, "take")
        patch = None if ran.exit_status else await self.box.read(f"{STATE}/change.patch", MAX_PATCH + 1)
        return None if patch is None or len(patch) > MAX_PATCH else patch

    async def snapshot(self, into: Path) -> None:
        await self.box.end_processes()
        patches.write_snapshot(into, await self.patch())

    async def restore(self, archive: Path) -> None:
        if (patch := patches.in_snapshot(archive)) and (ran := await step(self.box, "apply", stdin=patch)).failed:
            raise SandboxError(f"The snapshot's patch does not apply. {last_words(ran)}")

    async def review(self, archive: Path) -> Sequence[Finding]:
        return ()
