"""`direct`: one call, whose reply is the answer. If the model calls the problem's tools, the answer lists the calls."""

import json

from evenhand.agents.prompts import Prompts
from evenhand.client.client import ModelClient
from evenhand.protocols import DIALECTS
from evenhand.records.agent import Agent, AgentInfo, Work


class DirectAgent(Agent):
    single_call = True

    def __init__(self, prompts: Prompts) -> None:
        self.info = AgentInfo(name="direct", version="1", prompts=prompts.hashes, apis=tuple(DIALECTS))
        self._prompts = prompts
        self._client = ModelClient()

    async def act(self, work: Work) -> str:
        assert work.endpoint
        asked = self._prompts.call(work.unit.problem, work.step.instruction, DIALECTS[work.endpoint.api])
        turn = await self._client.reply(work.endpoint, *asked)
        if not (work.unit.problem.tools and turn.calls):
            return turn.text
        return json.dumps([{"name": call.name, "arguments": call.arguments} for call in turn.calls], ensure_ascii=False)

    async def aclose(self) -> None:
        await self._client.aclose()
