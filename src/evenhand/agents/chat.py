"""The agents of a conversational benchmark: Evenhand's own loop, and a program that makes its moves over HTTP."""

from evenhand.agents.prompts import Prompts
from evenhand.client.client import ModelClient
from evenhand.client.conversation import ModelConversation
from evenhand.protocols import DIALECTS
from evenhand.protocols.common.turns import ToolResult, ToolSpec
from evenhand.records.agent import Agent, AgentInfo, SetupFault, Work
from evenhand.records.errors import AgentCrashError
from evenhand.records.problem import Problem
from evenhand.records.sandbox import Sandbox
from evenhand.records.unit import Try


class ChatAgent(Agent):
    """The reference agent for conversations. The policy is its system prompt.

    A reply with no tool call goes to the user, and no other text does.
    """

    def __init__(self, prompts: Prompts) -> None:
        self.info = AgentInfo(name="reference-chat", version="1", prompts=prompts.hashes, apis=tuple(DIALECTS))
        self._system = prompts.system
        self._client = ModelClient()

    async def act(self, work: Work) -> str:
        dialogue = work.dialogue
        assert work.endpoint and dialogue
        system = "\n\n".join(filter(None, (self._system, work.step.instruction)))
        talk = ModelConversation(self._client, work.endpoint, system, [ToolSpec(*tool) for tool in dialogue.tools])
        heard: str | list[ToolResult] = await dialogue.begin()
        while not dialogue.over:
            turn = await talk.turn(heard)
            if turn.calls:
                heard = [ToolResult(call, *await dialogue.call(call.name, call.arguments)) for call in turn.calls]
            elif turn.garbled:
                heard, _ = await dialogue.call("", None)
            else:
                heard = await dialogue.say(turn.text)
        return ""

    async def aclose(self) -> None:
        await self._client.aclose()


class ChatProgram(Agent):
    """Runs a user's program, and fails it if it makes no move: that would pass where doing nothing is right."""

    needs_box = True

    def __init__(self, program: Agent) -> None:
        self.info, self.mounts, self.program = program.info, program.mounts, program
        self.application, self.notes = program.application, program.notes

    async def build_for(self, sandbox: Sandbox) -> None:
        await self.program.build_for(sandbox)
        self.info, self.mounts = self.program.info, self.program.mounts

    async def set_up(self, work: Work) -> None:
        await self.program.set_up(work)

    async def act(self, work: Work) -> str:
        said = await self.program.act(work)
        if not (work.dialogue and work.dialogue.moves):
            raise AgentCrashError(
                "The agent ended with no move made. It takes part through task.conversation, "
                "or $EVENHAND_CONVERSATION_URL: see docs/how-to/write-a-conversation-benchmark.md."
            )
        return said

    def setup_fault(self, problem: Problem, tried: Try) -> SetupFault | None:
        return self.program.setup_fault(problem, tried)

    async def aclose(self) -> None:
        await self.program.aclose()
