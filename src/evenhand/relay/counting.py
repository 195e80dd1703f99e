"""Having a server count a prompt's tokens, by a call for one token that is booked and recorded as any other."""

from typing import TYPE_CHECKING, NamedTuple

import aiohttp
import orjson

from evenhand.records.call import PROBE_UNIT, Role
from evenhand.records.provider import Api
from evenhand.relay.faults import Fault, diagnose, error_in
from evenhand.relay.target import Target
from evenhand.relay.wire import WIRES
from evenhand.relay.wire.base import Json

if TYPE_CHECKING:
    from evenhand.relay.server import Relay

PATHS = {Api.CHAT: "/chat/completions", Api.MESSAGES: "/messages", Api.RESPONSES: "/responses"}


class Count(NamedTuple):
    tokens: int | None = None
    fault: Fault | None = None


async def count(relay: "Relay", of: Target, api: Api, *turns: str) -> Count:
    """`turns` are the user's and the model's, in turn."""
    wire, target = WIRES[api], Target(of.route, of.price)
    messages = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(turns)]
    body: Json = {"model": target.route.model, wire.turns_field: messages}
    wire.set_limit(body, 1, target.route.provider)
    line = relay.open(PROBE_UNIT, 0, None)
    headers = {"Authorization": f"Bearer {relay.issue(line, Role.PROBE, lambda name: target)}"}
    headers |= {"anthropic-version": "2023-06-01"} if api is Api.MESSAGES else {}
    url, endless = f"{relay.url}/v1{PATHS[api]}", aiohttp.ClientTimeout()
    try:
        async with aiohttp.request("POST", url, data=orjson.dumps(body), headers=headers, timeout=endless) as reply:
            answer = await reply.read()
    finally:
        relay.close(line)
    if "x-should-retry" in reply.headers:
        return Count(fault=diagnose(reply.status, error_in(answer), {}, b""))
    try:
        usage = wire.read([orjson.loads(answer)]).usage
    except orjson.JSONDecodeError:
        return Count()
    return Count(usage.input if usage else None)
