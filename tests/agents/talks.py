"""One conversation of the reference agent, through a real relay and in a real box."""

from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import orjson

from evenhand.agents.prompts import Prompts
from evenhand.agents.reference import Reference
from evenhand.options.harness import Harness
from evenhand.protocols import conversation_protocol
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.records.agent import Work
from evenhand.records.box import Access
from evenhand.records.provider import Api, Route
from evenhand.records.stage import Step
from evenhand.relay.target import ModelTarget
from evenhand.runner.planning.sandboxes import EMPTY
from evenhand.trajectory.atif import rebuild
from tests.rig import KEY, rigged_to
from tests.sandboxes import opened

PREFIX = "The specification.\n\n"
TASK = PREFIX + "This step."


def bash(command, text="", **fields):
    return Reply(text, tool_calls=(ToolCall("bash", {"command": command}),), **fields)


def in_turn(*replies):
    return lambda request: replies[request.number]


def assert_paired(items):
    """Each call is followed at once by its result, and no result stands alone."""
    waiting = []
    for item in items:
        if item.source == "tool":
            assert item.answers == waiting.pop(0)
        else:
            assert not waiting
            waiting = [use.id for use in item.uses]
    assert not waiting


@dataclass
class Talk:
    agent: Reference
    work: Work
    rig: object
    provider: ScriptedProvider
    caller: object

    async def act(self):
        return await self.agent.act(self.work)

    @property
    def requests(self):
        """What each request on the relay's record held."""
        sent = [call.sent for call in self.rig.calls()]
        return [conversation_protocol(one.path).transcript.read_request(orjson.loads(one.request)) for one in sent]

    @property
    def trajectory(self):
        return rebuild(self.rig.calls(), self.agent.info, "u", 0)


@asynccontextmanager
async def talking(script, api=Api.CHAT, *, told=None, real=None, task=TASK, strict=None, model="m", **harness):
    """`told` is the window that the agent knows of, and `real` the one that the provider enforces."""
    async with (
        ScriptedProvider(script, key=KEY, window=real or told, strict=strict) as provider,
        rigged_to(provider.provider) as rig,
        opened("bubblewrap") as host,
        host.open(EMPTY, Access()) as box,
        aclosing(Reference(Prompts(None, {}), Harness(**harness))) as agent,
    ):
        caller = rig.caller()
        rig.targets[model] = ModelTarget(Route(provider.provider, model, KEY), rig.targets["m"].price)
        endpoint = caller.endpoint(api, model)
        yield Talk(agent, Work(None, Step(task), endpoint, box, print, told, PREFIX), rig, provider, caller)
