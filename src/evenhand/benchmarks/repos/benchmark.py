"""Repository tasks as a staged benchmark."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from evenhand.benchmarks.grading import CONTROL_FAILED
from evenhand.benchmarks.repos import patches
from evenhand.benchmarks.repos.copies import copies_of_fixes
from evenhand.benchmarks.repos.environment import Environments, last_words, step, wanted
from evenhand.benchmarks.repos.grading import (
    MAX_PATCH,
    NO_GUARD,
    Guard,
    TestRun,
    find_guard,
    findings,
    needs_reference,
    new_guard,
    run_tests,
    stopped_at_canary,
)
from evenhand.benchmarks.repos.inside.rules import STATE
from evenhand.benchmarks.repos.retesting import Runs, failures, retest
from evenhand.benchmarks.repos.task import MODEL_WRITTEN, ORACLE, SOLVE, RepoTask
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.box import Access, Box, Environment, Host
from evenhand.records.check import UNGUARDED, Finding, Status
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
        self._stack, self._first_guard = ExitStack(), new_guard()
        self._guards: dict[str, Guard] = {}
        self._finding_guard: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._references = {task.id: Runs(partial(self._grade_once, task, task.fix)) for task in tasks if task.fix}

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
        _refuse({task.id: task.fault for task in chosen})
        self._environments = environments = Environments(host, [*self._hidden, self._scratch])
        self._stack.callback(environments.close)
        built = {task.id: (await environments.build(task.setup)).digest for task in chosen}
        if not str(self._recipe.agent).startswith("replay:"):
            await self._refuse_leaks([task for task in chosen if not task.setup.published])
        solved = next((task for task in chosen if task.fix), None)
        if solved and not any(self._proof(task).exists() for task in chosen):
            await self._try_out(solved)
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
        """Test a miss again, since tests can be flaky, unless it makes no test pass and the network is closed."""
        task = self._tasks[problem.id]
        found = await self._grade_once(task, patch)
        if (failed := failures(found)) and (self._is_online(task) or not failed >= {*task.tests.fail_to_pass}):
            reference = self._references.get(task.id)
            is_fix = reference and _changes(patch) == _changes(task.fix)
            own = reference if reference and is_fix else Runs(partial(self._grade_once, task, patch))
            found = await retest(found, own, reference)
        return found if self._guards[task.id].works else _unguarded(found)

    async def _grade_once(self, task: RepoTask, patch: bytes) -> list[Finding]:
        proof, online = self._proof(task), self._is_online(task)
        known = self._guards.get(task.id) or _guard_in(proof)
        guard = known or self._first_guard
        run = await self._run(task, patch, guard)
        if not known:
            guard = guard.model_copy(update={"states": run.canaries})
            if set(run.canaries) != {"failed"} or failures(findings(task, run, None, guard, proven=True)):
                # The canaries themselves may be at fault.
                guard = await self._find_guard(task)
                if guard.seed != self._first_guard.seed:
                    run = await self._run(task, patch, guard)
        self._guards.setdefault(task.id, guard)
        if stopped := stopped_at_canary(task, run):
            # In a random or parallel order, the reference fix may have met the canaries last by luck.
            guard, run = NO_GUARD, await self._run(task, patch, NO_GUARD)
        reference = None
        if task.fix and needs_reference(task, run):
            reference = await self._run(task, task.fix, guard, run.watched)
            if reference.cut:
                raise SandboxError(f"The reference fix could not be tested for comparison. {reference.ending}")
        # That tests once passed over the network does not show that it works now.
        found = findings(task, run, reference, guard, proven=proof.exists() and not online)
        if not failures(found) and guard.works:
            prove(proof, guard)
        return _unguarded(found) if stopped else found

    async def _find_guard(self, task: RepoTask) -> Guard:
        async with self._finding_guard[task.id]:
            if task.id not in self._guards:
                online = self._is_online(task)
                guard, run = await find_guard(self._environments, task, self._first_guard, online=online)
                if task.fix and run.cut:
                    raise SandboxError(f"{CONTROL_FAILED} {run.ending}")
                if not failures(findings(task, run, run, guard, proven=True)):
                    prove(self._proof(task), guard)
                self._guards[task.id] = guard
            return self._guards[task.id]

    async def _run(self, task: RepoTask, patch: bytes, guard: Guard, watch: Sequence[str] = ()) -> TestRun:
        return await run_tests(self._environments, task, patch, guard, online=self._is_online(task), watch=watch)

    async def _refuse_leaks(self, tasks: Sequence[RepoTask]) -> None:
        """Refuse the tasks whose fix the agent could read. An environment in which none was found is remembered."""
        searched = {task.id: self._proof(task).with_suffix(".searched") for task in tasks}
        left, copies = [task for task in tasks if not searched[task.id].exists()], dict[str, list[str]]()
        for setup in {task.setup for task in left}:
            copies |= await copies_of_fixes(self._environments, [task for task in left if task.setup == setup])
        reason = "the environment holds its fix, in {}. Have --setup remove that copy."
        _refuse({name: reason.format(some(paths, 3)) for name, paths in copies.items() if paths})
        for name in copies:
            _remember(searched[name], "")

    async def _try_out(self, task: RepoTask) -> None:
        """Refuse an environment in which no test works, before an agent is paid to work in it."""
        try:
            found = await self._grade_once(task, task.fix)
        except SandboxError as error:
            raise InputError(f"The tests of {task.id} cannot be run. Nothing was spent.\n{error}") from error
        if not any(finding.status is Status.PASS for finding in found):
            hint = "" if self._environments.host.images else f"\n{SETUP_HINT}"
            raise InputError(
                f"With its own fix, no test of {task.id} passes. Nothing was spent.\n"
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
    """A file that exists once all of a task's tests have passed in this very environment. It holds their guard."""
    tested = task.problem().model_copy(update={"instruction": ""})
    facts = [ORACLE, "canaries/2", tested.hash, environments.built[task.setup].digest, environments.toolchain, online]
    return cache() / "proven" / digest(facts)[:32]


def prove(proof: Path, guard: Guard) -> None:
    _remember(proof, guard.model_dump_json())


def _remember(path: Path, text: str) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def _guard_in(proof: Path) -> Guard | None:
    with suppress(OSError, ValueError):
        return Guard.model_validate_json(proof.read_text())
    return None


def _unguarded(found: list[Finding]) -> list[Finding]:
    """Label a pass that no canary vouches for."""
    first, *rest = found
    if failures(found) or UNGUARDED in first.labels:
        return found
    return [first.model_copy(update={"labels": (*first.labels, UNGUARDED)}), *rest]


def _changes(patch: bytes) -> list[bytes]:
    """What two patches that make the same change have in common."""
    return sorted(line for line in patch.split(b"\n") if line.startswith((b"+", b"-", b"diff ")))


def _refuse(reasons: Mapping[str, str]) -> None:
    """Refuse the tasks that have a reason."""
    faults = defaultdict(list)
    for name, fault in reasons.items():
        if fault:
            faults[fault].append(name)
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
