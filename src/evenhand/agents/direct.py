"""`direct`: one call, whose reply is the answer."""

from evenhand.agents.prompts import Prompts
from evenhand.client.client import ModelClient
from evenhand.protocols import DIALECTS
from evenhand.records.agent import Agent, AgentInfo, Work


class DirectAgent(Agent):
    single_call = True

    def __init__(self, prompts: Prompts) -> None:
        self.info = AgentInfo(name="direct", version="1", prompts=prompts.hashes, apis=tuple(DIALECTS))
        self._system = prompts.system
        self._client = ModelClient()

    async def act(self, work: Work) -> str:
        assert work.endpoint
        return await self._client.ask(work.endpoint, self._system, work.step.instruction)

    async def aclose(self) -> None:
        await self._client.aclose()
