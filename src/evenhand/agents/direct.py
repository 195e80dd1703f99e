"""`direct`: one call, whose reply is the answer."""

from evenhand.agents.client import DIALECTS, Client
from evenhand.agents.prompts import Prompts
from evenhand.records.agent import AgentInfo
from evenhand.records.call import Endpoint
from evenhand.records.problem import Snapshot
from evenhand.records.unit import Unit


class Direct:
    def __init__(self, prompts: Prompts) -> None:
        self.info = AgentInfo(name="direct", version="1", prompts=prompts.hashes, apis=tuple(DIALECTS))
        self._prompts = prompts
        self._client = Client()

    async def act(self, unit: Unit, endpoint: Endpoint | None) -> Snapshot:
        assert endpoint
        return Snapshot(answer=await self._client.ask(endpoint, self._prompts.system, self._prompts.user(unit.problem)))

    async def aclose(self) -> None:
        await self._client.aclose()
