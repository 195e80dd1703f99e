"""Where a sitting's units run: on this machine, or on the cluster that their recipe names."""

from contextlib import AsyncExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

from evenhand.records.errors import InputError
from evenhand.runner.planning.plan import Plan

if TYPE_CHECKING:
    from evenhand.runner.cluster.crew import Cluster


def require_extra() -> None:
    if not all(map(find_spec, ("distributed", "cryptography"))):
        raise InputError("A cluster needs Dask, which is an extra. Install it: pip install 'evenhand[cluster]'")


class Venue(AsyncExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._clusters: dict[str, Cluster] = {}

    @property
    def notes(self) -> list[str]:
        return [note for cluster in self._clusters.values() for note in cluster.notes]

    async def admit(self, plan: Plan) -> Plan:
        """With its crew, if it has a cluster. The workers are preflighted, so this comes before any call."""
        if not (address := plan.recipe.cluster):
            return plan
        require_extra()
        from evenhand.runner.cluster.crew import joined

        if address not in self._clusters:
            self._clusters[address] = await self.enter_async_context(joined(address))
        return await self._clusters[address].admit(plan)
