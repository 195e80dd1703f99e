"""Decides a step's status by running the build and the agent's own tests."""

from contextlib import suppress
from pathlib import Path

from evenhand.protocols import conversation_protocol
from evenhand.protocols.common.fields import MALFORMED
from evenhand.records.base import storable
from evenhand.records.box import Host
from evenhand.records.problem import Problem
from evenhand.records.steps import StepStatus, Verifiable
from evenhand.relay.session import LastReply
from evenhand.runner.unit import ConversationEnd
from evenhand.steps.plans import INTEGRATION
from evenhand.steps.prompts import ends_of
from evenhand.trajectory.conversations import read_reply

_KEPT = 16_384


class StepVerifier:
    def __init__(self, benchmark: Verifiable | None, problem: Problem, host: Host, from_run: Path | None) -> None:
        """With no benchmark, nothing is built or tested."""
        self._benchmark, self._problem, self._host, self._from_run = benchmark, problem, host, from_run
        self._found: dict[Path, tuple[StepStatus, str]] = {}

    async def status(self, step: str, before: Path, after: Path, ending: ConversationEnd) -> tuple[StepStatus, str]:
        """Return the step's status, and the output that it rests on."""
        status, output = await self._build_and_test(after)
        if ending.last_reply and not ending.limit and (fault := _unended(ending.last_reply)):
            return StepStatus.UNFINISHED, f"The last reply was {fault}.\n{output}".strip()
        # The tests that pass are then those of the steps before.
        if status is StepStatus.DONE and after == before and step != INTEGRATION:
            return StepStatus.UNFINISHED, f"The step changed no file.\n{output}"
        return status, output

    async def _build_and_test(self, archive: Path) -> tuple[StepStatus, str]:
        if self._benchmark is None:
            return StepStatus.UNVERIFIED, ""
        if archive not in self._found:
            # A run's folder holds the oracle's findings, and the agent reads what its tests print.
            runs = [archive.parents[1], *filter(None, [self._from_run])]
            try:
                passed, output = await self._benchmark.verify(self._problem, archive, self._host, runs)
            except Exception as error:
                return StepStatus.INCONCLUSIVE, _kept(f"The build and tests could not be run: {error}")
            self._found[archive] = StepStatus.DONE if passed else StepStatus.UNFINISHED, _kept(output)
        return self._found[archive]


def _kept(output: str) -> str:
    return ends_of(storable(output), _KEPT)


def _unended(reply: LastReply) -> str | None:
    if reply.truncated:
        return "cut off"
    with suppress(*MALFORMED):
        if protocol := conversation_protocol(reply.path):
            said, _ = read_reply(protocol, reply.body)
            return None if said.text.strip() or said.uses else "empty"
    return None
