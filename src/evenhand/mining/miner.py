"""Trying each commit's tests before and after its fix, and keeping as tasks those that the fix makes pass."""

import asyncio
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from evenhand.benchmarks.repos import MINING, SPEC, patches
from evenhand.benchmarks.repos.benchmark import SETUP_HINT, proof_of, prove
from evenhand.benchmarks.repos.copies import copies_of_fixes
from evenhand.benchmarks.repos.environment import Environments, wanted
from evenhand.benchmarks.repos.folders import write_task
from evenhand.benchmarks.repos.git import Repository
from evenhand.benchmarks.repos.grading import Guard, TestRun, find_guard, new_guard, run_tests
from evenhand.benchmarks.repos.inside.rules import Tests, runner_of
from evenhand.benchmarks.repos.task import Code, RepoTask, Setup, instruction_for
from evenhand.inputs.text import read_text
from evenhand.mining.history import Commit, DroppedError, read_history, split_commit
from evenhand.options.recipe import Recipe
from evenhand.records.base import Record
from evenhand.records.box import Host
from evenhand.records.errors import InputError
from evenhand.records.words import some
from evenhand.runner.planning.plugins import load_sandbox
from evenhand.store.folder import write_record

LOCK, DRAFT = ".lock", ".draft"
REPEATS, SECONDS = 3, 600
COMMIT_MESSAGE = "commit message"
NO_REPORT = "no test is reported after the fix"
_PATIENCE = 5
"""So many commits in a row with no test reported, and none ever, show that the test line does not work."""


class Verdict(Record):
    """What became of one commit."""

    subject: str
    task: str | None = None
    """The name of its folder, if it was kept."""
    reason: str | None = None
    """Why it was dropped."""
    detail: str = ""


class Mining(Record):
    """`mining.json`: how a folder of tasks was made, and how far that has come."""

    format: Literal[1] = 1
    test: str
    setup: str | None
    image: str | None
    setup_commit: str
    commits: dict[str, Verdict] = Field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    repo: Path
    out: Path
    settings: Recipe
    """It gives the test line, the set-up, the image and the sandbox."""
    since: str | None = None
    until: str = "HEAD"
    limit: int | None = None
    repeats: int = REPEATS
    seconds: float = SECONDS


@dataclass(frozen=True)
class Progress:
    commit: str
    verdict: Verdict
    seen: int
    commits: int
    kept: int


async def mine(request: Request, watch: Callable[[Progress], None] = lambda progress: None) -> dict[str, Verdict]:
    """Mine the commits, newest first, and return the verdicts on those that were looked at, now or earlier."""
    settings, repository = request.settings, Repository(request.repo)
    if not settings.test:
        raise InputError('Give the line that runs test files, such as --test "python -m pytest".')
    commits = await asyncio.to_thread(read_history, repository, request.since, request.until)
    if not commits:
        raise InputError(f"{request.repo} has no commit after {request.since}.")
    with _locked(request.out):
        state = _state(request.out, settings, commits[0].id)
        runner = runner_of(settings.test, repository.file(state.setup_commit, "package.json"))
        code = Code(state.setup_commit, partial(repository.pack, state.setup_commit))
        setup = Setup(runner, settings.setup, code, settings.image, trusted=True)
        host = await load_sandbox(settings, [wanted(setup, str(request.repo))], needed=True, trusted=False)
        assert host
        async with aclosing(host):
            if not isinstance(host, Host):
                raise InputError(f"The sandbox {host.name} runs single commands, and mining needs one kept open.")
            with closing(Environments(host, [repository.path, request.out.resolve()])) as environments:
                write_record(request.out / MINING, state)
                try:
                    return await _Miner(request, repository, state, setup, environments).mine(commits, watch)
                finally:
                    write_record(request.out / MINING, state)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        if folder.exists() and not (folder / MINING).exists() and any(one.name != LOCK for one in folder.iterdir()):
            raise InputError(f"{folder} is not empty, and was not made by mining. Give another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is mining into {folder}.") from None
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from error
    with lock:
        yield


def _state(folder: Path, settings: Recipe, newest: str) -> Mining:
    """What an earlier run has found, unless it kept nothing and the settings have changed since."""
    assert settings.test
    fresh = Mining(test=settings.test, setup=settings.setup, image=settings.image, setup_commit=newest)
    if not (folder / MINING).exists():
        return fresh
    try:
        old = Mining.model_validate_json(read_text(folder / MINING))
    except ValidationError:
        raise InputError(f"{folder / MINING} is damaged, or from a later Evenhand. Give another --out.") from None
    if not any(verdict.task for verdict in old.commits.values()):
        return fresh
    for name in ("test", "setup", "image"):
        if (was := getattr(old, name)) != getattr(fresh, name):
            had = f"--{name} {was!r}" if was else f"no --{name}"
            raise InputError(f"The tasks in {folder} were mined with {had}. Give the same, or another --out.")
    return old


class _Miner:
    def __init__(
        self, request: Request, repository: Repository, state: Mining, setup: Setup, environments: Environments
    ) -> None:
        self._request, self._repository, self._state = request, repository, state
        self._setup, self._environments = setup, environments
        self._at_once = request.settings.concurrency or min(os.cpu_count() or 1, 8)
        self._building = asyncio.Lock()
        self._guards: dict[str, Guard] = {}

    async def mine(self, commits: Sequence[Commit], watch: Callable[[Progress], None]) -> dict[str, Verdict]:
        """Several commits are tried at once, and settled in order, so that a limit always keeps the same ones."""
        seen: dict[str, Verdict] = {}
        waiting, trying = deque(commits), deque[tuple[Commit, asyncio.Task[RepoTask | Verdict]]]()
        kept, limit, known = 0, self._request.limit or len(commits), self._state.commits
        unreported: list[str] | None = None if any(verdict.task for verdict in known.values()) else []
        try:
            while (waiting or trying) and kept < limit:
                while waiting and len(trying) < min(self._at_once, limit - kept):
                    trying.append((waiting[0], asyncio.create_task(self._outcome(waiting.popleft()))))
                commit, outcome = trying[0][0], await trying[0][1]
                trying.popleft()
                verdict = outcome if isinstance(outcome, Verdict) else await self._keep(commit, outcome)
                is_new, known[commit.id], seen[commit.id] = commit.id not in known, verdict, verdict
                # The folder of a task that the user has deleted is not made again.
                kept += bool(verdict.task and (self._request.out / verdict.task).exists())
                if is_new:
                    watch(Progress(commit.id, verdict, len(seen), len(commits), kept))
                if is_new and (verdict.task or verdict.detail):
                    write_record(self._request.out / MINING, self._state)
                if unreported is not None and verdict.reason == NO_REPORT:
                    unreported.append(verdict.detail)
                elif verdict.task or verdict.detail:
                    unreported = None
                if len(unreported or ()) == _PATIENCE:
                    break
        finally:
            for _, task in trying:
                task.cancel()
            await asyncio.gather(*(task for _, task in trying), return_exceptions=True)
        if unreported:
            hint = "" if self._environments.host.images else f"\n{SETUP_HINT}"
            raise InputError(
                f"`{self._state.test}` reported no test on any commit that it was tried on. {unreported[0]}{hint}\n"
                "A runner that Evenhand does not know must write JUnit XML, to {report} or in the repository."
            )
        return seen

    async def _outcome(self, commit: Commit) -> RepoTask | Verdict:
        if commit.id in self._state.commits:
            return self._state.commits[commit.id]
        try:
            task = await asyncio.to_thread(self._candidate, commit)
            async with self._building:
                await self._environments.build(self._setup)
            task = await self._verified(task)
            if copies := (await copies_of_fixes(self._environments, [task]))[task.id]:
                raise DroppedError("the environment holds its fix", f"The agent could read {some(copies, 3)}.")
            guard, run = await find_guard(self._environments, task, new_guard())
            if set(guard.states) == {"passed"}:
                raise DroppedError("its tests cannot fail", "A test that was added in order to fail passed.")
            if run.cut:
                raise DroppedError("its tests pass a limit after the fix", run.ending)
            self._guards[task.id] = guard
            return task
        except DroppedError as dropped:
            return Verdict(subject=commit.subject, reason=dropped.reason, detail=dropped.detail)

    def _candidate(self, commit: Commit) -> RepoTask:
        change, line = split_commit(self._repository, commit, self._setup.runner), self._state.test
        patched, fixed = patches.paths(change.tests), patches.paths(change.fix)
        return RepoTask(
            id=f"{commit.date:%Y%m%d}-{commit.id[:10]}",
            instruction=instruction_for(commit.message, line),
            code=Code(commit.parents[0], partial(self._repository.pack, commit.parents[0])),
            setup=self._setup,
            tests=Tests(line, self._setup.runner, change.test_files, patched, fixed),
            test_patch=change.tests,
            fix=change.fix,
            seconds=self._request.seconds,
            tags={"commit": commit.id, "date": commit.date.isoformat(), "statement": COMMIT_MESSAGE},
        )

    async def _verified(self, task: RepoTask) -> RepoTask:
        """The task with its lists of tests. A test is listed only if it does the same in every round."""
        fixed: dict[str, None] = {}
        steady: dict[str, None] = {}
        slowest = 0.0
        for number in range(self._request.repeats):
            began = time.monotonic()
            after = await self._run(task, task.fix, "after")
            slowest = max(slowest, time.monotonic() - began)
            states = {name: one.state for name, one in after.results.by_id.items() if name.strip()}
            passing = [name for name, state in states.items() if state == "passed"]
            if not number and not passing:
                errors = (one.message for one in after.results.by_id.values() if one.state != "skipped")
                raise DroppedError(
                    "no test passes after the fix" if states else NO_REPORT, next(errors, "") or after.ending
                )
            before = (await self._run(task, b"", "before")).results.by_id
            was = {name: before[name].state if name in before else "absent" for name in passing}
            now_fixed = dict.fromkeys(name for name in passing if was[name] not in ("passed", "skipped"))
            now_steady = dict.fromkeys(name for name in passing if was[name] == "passed")
            if not number:
                fixed, steady = now_fixed, now_steady
            if not fixed:
                failing = [name for name, state in states.items() if state in ("failed", "error")]
                detail = f"{len(passing):,} passed both before and after the fix."
                if failing:
                    raise DroppedError("the fix makes no test pass", f"{detail} These still fail: {some(failing, 3)}.")
                raise DroppedError("its tests pass before the fix", detail)
            if fixed.keys().isdisjoint(now_fixed):
                raise DroppedError(
                    "its tests are flaky", f"{some(fixed, 3)} did not do the same in round {number + 1}."
                )
            fixed = {name: None for name in fixed if name in now_fixed}
            steady = {name: None for name in steady if name in now_steady}
        tests = replace(task.tests, fail_to_pass=list(fixed), pass_to_pass=list(steady))
        # In whole multiples, so that the same commit nearly always makes the same task.
        return replace(task, tests=tests, seconds=task.seconds * (3 if slowest > task.seconds / 3 else 1))

    async def _run(self, task: RepoTask, patch: bytes, when: str) -> TestRun:
        run = await run_tests(self._environments, task, patch)
        if run.cut:
            raise DroppedError(f"its tests pass a limit {when} the fix", run.ending)
        return run

    async def _keep(self, commit: Commit, task: RepoTask) -> Verdict:
        out, guard = self._request.out, self._guards.pop(task.id)
        sibling = next((out / one.task for one in self._state.commits.values() if one.task), None)
        shutil.rmtree(out / DRAFT, ignore_errors=True)
        # A kill may have come between the folder and its record.
        if not (out / task.id / SPEC).exists():
            await asyncio.to_thread(write_task, task, guard, out / DRAFT, sibling)
            (out / DRAFT).rename(out / task.id)
        prove(proof_of(task, self._environments), guard)
        tests = task.tests
        detail = f"{len(tests.fail_to_pass):,} to make pass, {len(tests.pass_to_pass):,} to keep passing"
        return Verdict(subject=commit.subject, task=task.id, detail=detail)
