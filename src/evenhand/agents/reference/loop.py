"""The loop. The relay counts its turns and its money, and the runner its time."""

from evenhand.agents.prompts import Prompts
from evenhand.agents.reference.tools import TOOLS, Toolbox
from evenhand.client.client import Client
from evenhand.client.dialects import DIALECTS
from evenhand.client.messages import Message
from evenhand.records.agent import Agent, AgentInfo, Work
from evenhand.records.base import digest
from evenhand.records.harness import Harness

# Raise it with any change to what the loop or its tools do.
VERSION = "1"
SYSTEM = (
    "You work alone in a sandbox, and nobody can answer questions. Use the tools to do the task, and check your work. "
    "A reply with no tool call is your last."
)
GARBLED = "Your tool call could not be read. Make it again."


class Reference(Agent):
    needs_box = True

    def __init__(self, prompts: Prompts, harness: Harness | None = None) -> None:
        self._system = prompts.system or SYSTEM
        hashes = prompts.hashes | {"built_in": digest(SYSTEM), "tools": digest([list(tool) for tool in TOOLS])}
        self.info = AgentInfo(name="reference", version=VERSION, prompts=hashes, apis=tuple(DIALECTS))
        self._client = Client()

    async def act(self, work: Work) -> str:
        assert work.endpoint and work.box
        toolbox = Toolbox(work.box, work.step.user)
        history: list[Message] = [work.step.instruction]
        while True:
            turn = await self._client.reply(work.endpoint, self._system, history, TOOLS)
            history.append(turn)
            if turn.calls:
                history.append([await toolbox.use(call) for call in turn.calls])
            elif turn.garbled:
                history.append(GARBLED)
            else:
                return turn.text

    async def aclose(self) -> None:
        await self._client.aclose()
