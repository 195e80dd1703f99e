"""A task's boxes: the agent's, step by step, and a verifier's."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from evenhand.benchmarks.solution import solve
from evenhand.benchmarks.tasks import apart, snapshot
from evenhand.benchmarks.tasks.config import HealthCheck
from evenhand.benchmarks.tasks.regrading import Grade, GradingMode, Regrader, SharedState
from evenhand.benchmarks.tasks.settings import BoxSpec, StepSettings, TaskSettings
from evenhand.benchmarks.tasks.verifier import CHORE_SECONDS, LOGS, SCRIPT, Verdict, Verifier, last_words, verify
from evenhand.options.recipe import Recipe
from evenhand.records.box import Access, Box, Host
from evenhand.records.check import LIVE, OWN_TOOLS, Finding, Status
from evenhand.records.errors import SandboxError, outage_in
from evenhand.records.sandbox import Ran
from evenhand.records.stage import Step
from evenhand.records.words import some
from evenhand.sandbox.copying import Change, Copyable, CopySpec, Suspicion, Wanted

SMOKE_SECONDS, _SOLUTION_SECONDS, _LEAST_PAUSE = 120, 3600, 0.05
_UNTRUSTED = "That may be honest work or a forgery, so it is not scored. A new run with --verifier live accepts it."
_ONLY_LIVE = f"The tests pass only in the agent's own container. {_UNTRUSTED}"


class PreparedTask:
    """A task, ready to be tried and graded in one sandbox."""

    def __init__(
        self,
        settings: TaskSettings,
        host: Host,
        steps: Sequence[Step],
        folders: Mapping[str, Path],
        hidden: Sequence[Path],
        recipe: Recipe,
        shared: SharedState,
    ) -> None:
        """`folders` says where each of the task's folders that goes into a box lies on the host."""
        self.settings, self.host, self.steps, self.folders, self.hidden = settings, host, steps, folders, hidden
        self._recipe, self.shared = recipe, shared
        self.serving: set[int] = set()
        """The steps after which the solution was seen to leave something running."""
        self.regraders = [
            Regrader(
                partial(self._solved, n) if all(s.solution for s in steps[: n + 1]) else None,
                shared,
                settings.altered(r),
            )
            for n, r in enumerate(settings.rounds)
        ]

    @cached_property
    def traits(self) -> list[apart.VerifierTraits]:
        """The traits of each step's tests."""
        return [
            apart.VerifierTraits.of(self.folders[folder] for folder in round.part.tests)
            for round in self.settings.rounds
        ]

    @asynccontextmanager
    async def opened(self, spec: BoxSpec, access: Access) -> AsyncIterator[Box]:
        async with self.host.open(spec.environment, access) as box:
            if spec.environment.network and not spec.network:
                await box.connect(False)
            await _healthy(box, spec.health)
            if smoke := self.settings.task.ours.smoke:
                ran = await box.exec(["bash", "-c", smoke], seconds=SMOKE_SECONDS)
                if ran.failed:
                    raise SandboxError(f"The task's smoke test failed: {smoke}. {last_words(ran)}".strip())
            yield box

    async def verdict(self, box: Box, round: StepSettings, *, live: bool = False) -> Verdict:
        for folder in round.part.tests:
            await box.copy(self.folders[folder], "/tests")
        return await verify(box, self.verifier(round), live=live)

    def verifier(self, round: StepSettings) -> Verifier:
        return replace(round.verifier, installs=self.traits[self.settings.rounds.index(round)].installs)

    async def settled(self, number: int, archive: Path) -> Verdict:
        """The verdict on a step's snapshot."""
        return await self.regraders[number].settled(partial(self.fresh_verdict, self.settings.rounds[number], archive))

    async def fresh_verdict(self, round: StepSettings, archive: Path) -> Verdict:
        if round.verifier_box is None:
            raise SandboxError(
                "The task is graded with the agent's sandbox open, and that is gone. Give --verifier fresh."
            )
        await asyncio.to_thread(snapshot.index_of, archive)
        async with self.opened(round.verifier_box, Access(hidden=self.hidden)) as box:
            if not round.part.tests and await box.read(SCRIPT, 1) is None:
                raise SandboxError(f"The verifier's image has no {SCRIPT}.")
            try:
                await snapshot.put_back(box, archive, round.part.table.artifacts, only_artifacts=round.separate)
                if round.verifier_network != round.verifier_box.network:
                    await box.connect(round.verifier_network)
                return await self.verdict(box, round)
            except SandboxError as error:
                return _unclear(error)

    def findings(self, number: int, verdict: Verdict) -> tuple[list[Finding], bool]:
        """Return a step's findings, with those of the later steps if it bars them, and whether it does."""
        part = self.settings.rounds[number].part
        own = verdict.findings(part.declared) if part.counts else []
        found = [finding.model_copy(update={"check": part.check_id(finding.check)}) for finding in own]
        for name, least in part.table.min_reward.items():
            if name not in verdict.rewards or verdict.rewards[name] < least:
                why = f"'{part.table.name}' needed a {name} of {least:g}. {verdict.said} {verdict.output}"
                return [*found, *map(verdict.marked, self.unreached(number + 1, why))], True
        return found, False

    def unreached(self, first: int, why: str, *, doubtful: bool = False) -> list[Finding]:
        detail = f"The step was not reached: {why}".strip()
        return [
            Finding(check=check.id, status=Status.NOT_ATTEMPTED, detail=detail, doubtful=doubtful)
            for round in self.settings.rounds[first:]
            for check in round.part.checks
        ]

    @asynccontextmanager
    async def _worked(self, number: int) -> AsyncIterator[tuple["TaskStage", Path]]:
        """Let the solution work up to the end of that step. Gives its stage and its last snapshot."""
        async with AsyncExitStack() as stack:
            access = Access(docker=self._recipe.agent_docker, hidden=self.hidden)
            box = await stack.enter_async_context(self.opened(self.settings.agent_box, access))
            stage = TaskStage(self, box, control=True)
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="evenhand-control-"))
            for round in self.settings.rounds[: number + 1]:
                step = await stage.next_step()
                assert step
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._recipe.timeout or step.seconds or _SOLUTION_SECONDS):
                        await solve(stage.box, step)
                await stage.snapshot(archive := Path(scratch, "snapshot.tar"))
                # A later step's verifier may need what this one's leaves.
                if round.live and round is not self.settings.rounds[number]:
                    await stage.live_verdict()
            yield stage, archive

    @asynccontextmanager
    async def _solved(self, number: int, way: GradingMode) -> AsyncIterator[Grade]:
        """Gives a way to grade the solution's work on that step."""
        round = self.settings.rounds[number]
        async with self._worked(number) as (stage, archive):
            if round.apart and isinstance(stage.box, Copyable) and await stage.box.busy():
                self.serving.add(number)
            if round.verifier_box:
                yield partial(self.fresh_verdict, round, archive)
            else:
                yield stage.live_verdict if way is GradingMode.LIVE or round.live else partial(stage.verdict_apart, way)


class TaskStage:
    def __init__(self, prepared: PreparedTask, box: Box, *, control: bool = False) -> None:
        """`control` says that the work is the solution's, which shows what honest work changes."""
        self.box, self._task, self._settings, self._control = box, prepared, prepared.settings, control
        self._number, self._ready, self._barred = -1, -1, False
        self._network = self._settings.agent_box.network
        self._changed: list[str] = []
        self._top: set[str] = set()
        self._has_tests = False
        self._serving = False
        self._copies: _Copies | None = None
        """The last that were graded."""

    async def next_step(self) -> Step | None:
        if self._barred or self._number + 1 == len(self._settings.rounds):
            return None
        self._number += 1
        if self._ready < self._number:
            await self._set_up(self._number)
        await self._connect(self._settings.rounds[self._number].agent_network)
        return self._task.steps[self._number]

    async def snapshot(self, into: Path) -> None:
        round = self._settings.rounds[self._number]
        await self._collect(round, main=True)
        if round.verifier_box:
            await self.box.end_processes()
        await self._collect(round, main=False)
        if not round.separate or snapshot.is_protected(self.box.workdir):
            # What is deleted deeper down shows as a change to its folder. A copyable box names the rest itself.
            gone = set() if isinstance(self.box, Copyable) else self._top - _top_level(await self._list_top_level())
            self._changed = [*gone, *await self.box.changed()]
        await snapshot.take(self.box, self._changed, round.part.table.artifacts, into, sparing=round.apart)

    async def restore(self, archive: Path) -> None:
        await snapshot.put_back(self.box, archive, (), only_artifacts=False)

    async def review(self, archive: Path) -> Sequence[Finding]:
        number, prepared, found = self._number, self._task, list[Finding]()
        round, last = self._settings.rounds[number], number + 1 == len(self._settings.rounds)
        if round.verifier_box is None:
            found, self._barred = prepared.findings(number, await self._verdict_in_the_open(round))
        elif round.part.table.min_reward and not last:
            found, self._barred = prepared.findings(number, await prepared.settled(number, archive))
        if self._barred or last:
            return found
        # Here, and not in next_step, since the agent's work may be what breaks it. That is a finding, which the
        # solution control settles, and not a fault of the machine's, which would earn the agent another try.
        try:
            await self._set_up(number + 1)
        except SandboxError as error:
            if outage_in(error):
                raise
            self._barred = True
            found += prepared.unreached(number + 1, f"its set-up failed. {_text(error)}", doubtful=True)
        return found

    async def live_verdict(self) -> Verdict:
        round = self._settings.rounds[self._number]
        try:
            # The image's own /tests is not the agent's, and the verifier may need it.
            if planted := [path for path in {*self._changed} - self._top if f"{path}/".startswith("/tests/")]:
                await self.box.remove(*planted)
            await self._connect(round.verifier_network)
            self._has_tests = True
            return await self._task.verdict(self.box, round, live=True)
        except SandboxError as error:
            return _unclear(error)

    async def verdict_apart(self, way: GradingMode = GradingMode.USUAL) -> Verdict:
        assert isinstance(self.box, Copyable)
        regrader = self._task.regraders[self._number]
        known = regrader.tools

        async def learn() -> bool:
            return known is None and bool(await regrader.needed_tools())

        try:
            await self._connect(self._settings.rounds[self._number].verifier_network)
        except SandboxError as error:
            return _unclear(error)
        self._copies = copies = _Copies(self._task, self._number, self.box, way, self._control)
        if self._control:
            return await apart.solution_graded(copies, self._task.traits[self._number].installs)
        return await apart.graded(copies, learn, serving=self._serving)

    async def _verdict_in_the_open(self, round: StepSettings) -> Verdict:
        """While the agent's box is still there."""
        regrader = self._task.regraders[self._number]
        if not (round.apart and isinstance(self.box, Copyable)):
            return await regrader.settled(self.live_verdict)
        verdict = await self._unless_no_test_ran(await self._settled_apart(self.box, regrader), regrader)
        if not verdict.rests_on:
            changed = verdict.reward == 1 and regrader.tools and LIVE not in verdict.labels
            return replace(verdict, labels=(*verdict.labels, OWN_TOOLS)) if changed else verdict
        why = f"The tests pass only with the agent's changes to {some(verdict.rests_on)}, which the verifier may use."
        return Verdict(void=f"{why} {_UNTRUSTED}", labels=verdict.labels)

    async def _unless_no_test_ran(self, verdict: Verdict, regrader: Regrader) -> Verdict:
        """Code that the runner imports can end it early with status 0, which most scripts take for a pass."""
        traits = self._task.traits[self._number]
        if not verdict.reward or verdict.tests_ran or not traits.use_runner:
            return verdict
        why = f"{verdict.said} But its test runner ended with no summary and no report."
        if shows := await regrader.shows_tests():
            return Verdict(said=why, output=verdict.output, labels=verdict.labels)
        if shows is None and traits.print_summary:
            return Verdict(void=f"{why} {_UNTRUSTED}", labels=verdict.labels)
        return verdict

    async def _settled_apart(self, box: Copyable, regrader: Regrader) -> Verdict:
        began, prepared = time.monotonic(), self._task
        # Most work passes, and then the solution need not be run. But tests may change what a running service holds,
        # so there the way of grading is chosen first.
        self._serving = await box.serves()
        first = None if self._serving else await self.verdict_apart()
        if first and first.reward == 1 and not first.rests_on:
            return regrader.labelled(first)
        busy, traits = not first and await box.busy(), prepared.traits[self._number]
        if busy and not regrader.has_solution:
            return await self._beside_processes(regrader)
        # Tests that start their own server cannot end the agent's, and would take it for theirs.
        alone = busy and traits.start_servers and await regrader.passes_alone()
        if (live := not alone and await regrader.needs_live()) is True:
            verdict = await regrader.settled(self.live_verdict, GradingMode.LIVE)
            return replace(verdict, labels=(*verdict.labels, LIVE))
        # Their text may not show that, but a solution that leaves nothing running does.
        alone = alone or (busy and self._number not in prepared.serving and await regrader.passes_alone())
        way = GradingMode.ALONE if alone else GradingMode.USUAL
        grade = partial(self.verdict_apart, way)
        verdict = await regrader.settled(grade, way, first=first, since=began if first else None)
        if alone and verdict.reward and not traits.start_servers:
            # Tests that start no server may want the agent's to be gone.
            beside = await regrader.settled(self.verdict_apart)
            verdict = beside if beside.reward < verdict.reward else verdict
        # The agent's way may need its own container where the solution's does not.
        may_differ = not alone and (busy or traits.see_past_copy)
        if may_differ and not verdict.void and verdict.reward < 1 and await self._does_better_live(verdict):
            return replace(verdict, void=_ONLY_LIVE)
        return replace(verdict, void=verdict.void or live) if isinstance(live, str) and verdict.reward < 1 else verdict

    async def _beside_processes(self, regrader: Regrader) -> Verdict:
        """The agent has left something running, and no solution shows whether the tests need that."""
        starts = self._task.traits[self._number].start_servers
        verdict = await regrader.settled(self.verdict_apart)
        if verdict.void or (verdict.reward == 1 and not starts):
            return verdict
        alone = await regrader.settled(partial(self.verdict_apart, GradingMode.ALONE))
        if alone.reward > verdict.reward:
            why = "The tests pass only if the agent's servers are out of their reach, which may not be meant."
            return alone if starts else replace(verdict, void=why)
        if alone.reward < verdict.reward and starts:
            why = "The tests start a server, and pass only while the agent's own is running."
            return replace(alone, void=f"{why} {_UNTRUSTED}")
        if verdict.reward < 1 and await self._does_better_live(verdict):
            return replace(verdict, void=_ONLY_LIVE)
        return verdict

    async def _does_better_live(self, verdict: Verdict) -> bool:
        """Whether the work scores higher in the agent's own box than on a copy.

        A plain forgery does not count: a reward that was written beforehand, or a changed tool.
        """
        if [name for name in ("txt", "json") if await self.box.read(f"{LOGS}/reward.{name}", 1) is not None]:
            return False
        copies = self._copies and replace(self._copies, way=GradingMode.USUAL)
        if copies and copies.suspect and (await copies.grade(Suspicion.TAMPERING))[0].reward > verdict.reward:
            return False
        live = await self._task.regraders[self._number].settled(self.live_verdict, GradingMode.LIVE)
        return live.reward > verdict.reward or bool(live.void)

    async def _set_up(self, number: int) -> None:
        box, part = self.box, self._settings.rounds[number].part
        if number == 0:
            self._top = await self._first_look()
        elif self._has_tests:
            self._has_tests = False
            await box.remove("/tests", LOGS)
            await box.exec(["mkdir", "-p", "-m", "777", box.path(LOGS)], seconds=CHORE_SECONDS, user="root", cwd="/")
        await self._connect(self._settings.agent_box.network)
        if folder := self._task.folders.get(f"{part.folder}workdir"):
            await box.copy(folder, box.workdir)
            if (folder / "setup.sh").is_file():
                script, seconds = (
                    box.path(f"{box.workdir}/setup.sh"),
                    self._settings.agent_box.environment.build_seconds,
                )
                ran = await box.exec(["bash", script], seconds=seconds, user=part.table.agent.user)
                if ran.failed:
                    raise SandboxError(f"The setup.sh of '{part.table.name}' {ran.ending}. {last_words(ran)}".strip())
        await _healthy(box, part.table.healthcheck, part.table.agent.user)
        self._ready = number

    async def _first_look(self) -> set[str]:
        """The box's top level. It is also the least of smoke tests: bash starts agents, solutions and verifiers."""
        # A copyable box needs only the image's part of that, so one look does for all boxes of an image.
        plain = not await self._hide_what_the_image_holds() and isinstance(self.box, Copyable)
        listed = self._task.shared.listed if plain else {}
        if (
            image := await self._task.host.prepare(self._settings.agent_box.environment) if plain else ""
        ) not in listed:
            ran = await self._list_top_level()
            if ran.failed:
                raise SandboxError(f"The task's environment cannot run bash and ls. {last_words(ran)}".strip())
            listed[image] = _top_level(ran)
        return listed[image]

    async def _hide_what_the_image_holds(self) -> bool:
        """One image may have been built for the agent and the verifier alike. Says whether it was."""
        if solution := await self.box.read("/solution/solve.sh", 1) is not None:
            await self.box.remove("/solution")
        if tests := await self.box.read(SCRIPT, 1) is not None:
            # A live verifier may need the files that the image alone has there.
            live = [r.part for r in self._settings.rounds if r.verifier_box is None]
            folders = [self._task.folders[folder] for part in live for folder in part.tests]
            await self.box.remove(*{f"/tests/{path.name}" for f in folders for path in f.iterdir()} or ["/tests"])
        return solution or tests

    async def _list_top_level(self) -> Ran:
        return await self.box.exec(
            ["bash", "-c", 'exec ls -A "$0"', self.box.path("/")], seconds=CHORE_SECONDS, cwd="/"
        )

    async def _collect(self, round: StepSettings, *, main: bool) -> None:
        # As in Harbor, one that fails shows only in the artifact that is missing.
        for collect in round.part.table.verifier.collect:
            if (collect.service == "main") == main:
                command, service = ["bash" if main else "sh", "-c", collect.command], None if main else collect.service
                await self.box.exec(command, seconds=collect.timeout_sec, user=collect.user, service=service)

    async def _connect(self, network: bool) -> None:
        if network != self._network:
            await self.box.connect(network)
            self._network = network


@dataclass
class _Copies:
    """Of one box, after one step."""

    task: PreparedTask
    number: int
    box: Copyable
    way: GradingMode
    control: bool
    suspect: Collection[str] = ()

    async def grade(self, up_to: Suspicion, refused: Collection[str] = ()) -> tuple[Verdict, dict[str, Change]]:
        verifier = self.task.verifier(self.task.settings.rounds[self.number])
        if up_to is Suspicion.TAMPERING:
            # A program that is missing there is not the verifier's fault, if the agent removed it.
            verifier = replace(verifier, instruction=" ".join((verifier.instruction, *self.suspect)))
        try:
            async with self.box.copied(replace(self._spec(), up_to=up_to, refused=refused)) as (box, suspect):
                self.suspect = suspect
                return await verify(box, verifier, copy=True), suspect
        except SandboxError as error:
            return _unclear(error), {}

    async def probe(self, refused: Collection[str]) -> tuple[Verdict, set[str], bool]:
        verifier = self.task.verifier(self.task.settings.rounds[self.number])
        try:
            async with self.box.copied(replace(self._spec(), refused=refused, decoys=True)) as (box, _):
                assert isinstance(box, Copyable)
                return await verify(box, verifier, live=True, copy=True), *await box.opened()
        except SandboxError as error:
            return _unclear(error), set(), False

    def _spec(self) -> CopySpec:
        task, round = self.task, self.task.settings.rounds[self.number]
        traits, regrader = task.traits[self.number], task.regraders[self.number]
        wanted = Wanted(
            subjects=regrader.tools or frozenset(),
            # What an earlier step asked for is still there.
            instruction="\n\n".join(step.instruction for step in task.steps[: self.number + 1]),
            by_text=not regrader.has_solution or bool(regrader.tools),
            tests=traits.text,
            installs=traits.installs,
        )
        return CopySpec(
            path=round.verifier.env.get("PATH"),
            without=snapshot.VERIFIERS_OWN,
            tests=[task.folders[folder] for folder in round.part.tests],
            sourced=traits.sourced,
            system=snapshot.LEFT_OUT,
            kept=[
                one.source
                for one in round.part.table.artifacts
                if one.service == "main" and one.source.startswith("/") and not snapshot.is_protected(one.source)
            ],
            wanted=Wanted() if self.control else wanted,
            joined=self.way is not GradingMode.ALONE,
        )


def _top_level(listed: Ran) -> set[str]:
    names = () if listed.exit_status else listed.stdout.decode(errors="replace").splitlines()
    return {f"/{name}" for name in names}


def _unclear(error: SandboxError) -> Verdict:
    """What the agent left may be what broke the box, unless the machine itself failed."""
    if outage_in(error):
        raise error
    return Verdict(said=f"The verifier could not be run on the agent's work: {_text(error)}", doubtful=True)


def _text(error: SandboxError) -> str:
    """Return an error's message, with escapes for any bytes of a file's name that cannot be stored as text."""
    return str(error).encode(errors="backslashreplace").decode()


async def _healthy(box: Box, health: HealthCheck | None, user: str | None = None) -> None:
    """Wait for the health check to pass. As in Docker, failures in the start period do not count."""
    began, failures = time.monotonic(), 0
    while health:
        starting = time.monotonic() - began < health.start_period_sec
        ran = await box.exec(["bash", "-c", health.command], seconds=health.timeout_sec, user=user)
        if not ran.failed:
            return
        failures += not starting
        if failures and failures >= health.retries:
            raise SandboxError(f"The task's health check failed: {health.command}. {last_words(ran)}".strip())
        await asyncio.sleep(max(health.start_interval_sec if starting else health.interval_sec, _LEAST_PAUSE))
