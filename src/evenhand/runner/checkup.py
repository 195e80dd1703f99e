"""Proving that a model works as a run would use it: a plain call, a tool loop and the usage figures, for a cent."""

import asyncio
import secrets
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple

from evenhand.client.client import ModelClient, ModelError, UnreadableReplyError
from evenhand.client.conversation import ModelConversation
from evenhand.ledger.ledger import Ledger
from evenhand.options.recipe import Recipe
from evenhand.protocols import DIALECTS
from evenhand.protocols.common.turns import ToolResult, ToolSpec, Turn
from evenhand.providers.prices import FixedPrice
from evenhand.providers.probe import ProbeError, list_models
from evenhand.providers.windows import reported
from evenhand.records.agent import AgentInfo
from evenhand.records.base import ZERO, plain
from evenhand.records.benchmark import BenchmarkInfo
from evenhand.records.call import Call, Endpoint, Role, Source
from evenhand.records.errors import InputError, suggest
from evenhand.records.outcome import Cause
from evenhand.records.price import PriceOverride
from evenhand.relay.rules import Rules
from evenhand.relay.server import Relay
from evenhand.relay.target import ModelTarget
from evenhand.runner.planning.models import Model, models_called
from evenhand.store.folder import writing

CENT = Decimal("0.01")
LONGEST_REPLY = 4096
"""Room for some thinking. The cap lowers it for all but the cheapest models."""
ASSUMED = PriceOverride(input=Decimal(2), output=Decimal(10))
"""For a server on this machine that is not recognised, and so may be a gateway to a paid model."""
PLAIN_CALL, TOOL_LOOP, USAGE = "Plain call", "Tool loop", "Usage figures"
_LOOK_UP = ToolSpec(
    "get_code",
    "Get a locker's code.",
    {"type": "object", "properties": {"locker": {"type": "string"}}, "required": ["locker"]},
)
_ADVICE = {
    Cause.BAD_KEY: "Check the API key or the sign-in, and that it may use this model.",
    Cause.UNKNOWN_MODEL: "Check the model's id and the provider's URL.",
    Cause.NO_CREDIT: "Top the account up, or raise its own limit.",
    Cause.INVALID_REQUEST: "The provider rejects what Evenhand sends in this protocol. Give the row another, or start "
    "the server with tool calls switched on.",
    Cause.PROVIDER: "Check the URL and that the provider is up. --timeout gives it longer.",
}

State = Literal["ok", "failed", "not proved"]


class CheckupRow(NamedTuple):
    name: str
    state: State
    detail: str


@dataclass(frozen=True)
class Checkup:
    model: Model
    findings: Sequence[CheckupRow]
    spent: Decimal
    """With what is held for calls that gave no usage."""
    assumed: bool
    """The model has no price, and was held to the cap at `ASSUMED`."""

    @property
    def exit_status(self) -> int:
        states = {finding.state for finding in self.findings}
        return 1 if "failed" in states else 3 if "not proved" in states else 0


class _WrongReplyError(Exception):
    pass


class _CutError(Exception):
    pass


async def check_up(recipe: Recipe) -> Checkup:
    """Try a model as a run would use it. `recipe` names it, and may give its price, the cap and the time-out."""
    agent = AgentInfo(name="reference", version="", apis=tuple(DIALECTS))
    uncapped, benchmark = recipe.model_copy(update={"max_usd": None}), BenchmarkInfo(name="checkup", oracle="")
    (model,) = await asyncio.to_thread(models_called, uncapped, agent, benchmark)
    cap, route = recipe.max_usd or CENT, model.route
    price, assumed = model.price, False
    if price is None and not route.provider.local:
        raise InputError(
            f"{route.name} has no price, so the test cannot be held to ${plain(cap)}. Check the model's id, or give "
            "--price IN,OUT in USD per million tokens; 0,0 says that it is free."
        )
    if price is None:
        assumed = (await reported(route)).server is None
        price = FixedPrice(ASSUMED if assumed else PriceOverride(input=ZERO, output=ZERO))
    target, rules = ModelTarget(route, price), replace(Rules.of(recipe), retries=1, max_wait=0)
    with tempfile.TemporaryDirectory(prefix="evenhand-test-") as scratch, writing(Path(scratch)) as evidence:
        async with Relay(Ledger(cap, recipe.cap_mode, 1), evidence, rules) as relay:
            findings = [await _tried(relay, model, target, PLAIN_CALL, _plain_call)]
            if findings[0].state == "ok":
                findings.append(await _tried(relay, model, target, TOOL_LOOP, _tool_loop))
            else:
                findings.append(CheckupRow(TOOL_LOOP, "not proved", "It needs a plain call that works."))
        calls = list(evidence.calls(bodies=True))
    findings.append(_usage(calls, relay))
    return Checkup(model, findings, sum((call.settled.cost_usd for call in calls), ZERO), assumed)


async def _tried(
    relay: Relay, model: Model, target: ModelTarget, name: str, talk: Callable[[ModelConversation], Awaitable[str]]
) -> CheckupRow:
    session, route = relay.open(name, 0, None), model.route
    token = relay.issue(session, Role.AGENT, lambda asked: target)
    endpoint = Endpoint(relay.url, token, route.model, model.api, route.provider.limit_field)
    too_little = "The cap does not buy that much of this model. Give a higher --max-usd, or its true --price."
    try:
        async with aclosing(ModelClient()) as client:
            return CheckupRow(name, "ok", await talk(ModelConversation(client, endpoint, limit=LONGEST_REPLY)))
    except (_WrongReplyError, UnreadableReplyError) as error:
        return CheckupRow(name, "failed", str(error))
    except _CutError:
        return CheckupRow(name, "not proved", f"The reply was cut off by its output limit. {too_little}")
    except ModelError as error:
        last = [call.settled for call in relay.evidence.calls() if call.sent.unit == name][-1:]
        event = relay.stopped or next(iter((await session.state()).faults), None)
        if relay.stopped and relay.stopped.cause is Cause.LIMIT_IGNORED:
            return CheckupRow(name, "not proved", "No more is sent to a provider that ignores an output limit.")
        if last and (last[0].refused or last[0].truncated):
            return CheckupRow(name, "not proved", too_little)
        cause, said = (event.cause, event.detail.rpartition("It said: ")[2]) if event else (None, str(error))
        close = await _close_name(model) if cause is Cause.UNKNOWN_MODEL else ""
        return CheckupRow(name, "failed", f"{said}\n{_ADVICE.get(cause or Cause.PROVIDER, '')}{close}".strip())
    finally:
        await session.end_calls(Role)
        relay.close(session)


async def _plain_call(talk: ModelConversation) -> str:
    turn = _whole(await talk.turn("Reply with the one word: ready"))
    if not turn.text.strip():
        raise _WrongReplyError("The reply has no text. Check that this is a chat model.")
    return f"It replied {turn.text.strip()[:40]!r}."


async def _tool_loop(talk: ModelConversation) -> str:
    talk.tools, code = (_LOOK_UP,), str(100_000 + secrets.randbelow(900_000))
    turn = _whole(await talk.turn("Use the tool to get the code of locker A. Then reply with only the code."))
    if not turn.calls or any(call.name != _LOOK_UP.name or call.arguments is None for call in turn.calls):
        did = "called a tool wrongly" if turn.calls or turn.garbled else f"called no tool, and said {turn.text[:100]!r}"
        raise _WrongReplyError(
            f"The model {did}. Agents that use tools would score nothing. Choose a model that has tools, or start "
            "the server with its tool parser."
        )
    turn = _whole(await talk.turn([ToolResult(call, code) for call in turn.calls]))
    if code not in turn.text.replace(",", ""):
        did = "called the tool again" if turn.calls else f"said {turn.text[:100]!r}"
        raise _WrongReplyError(
            f"The tool gave {code}, and the model {did}. Its server may drop tool results: check its chat template."
        )
    return "It called the tool, and used the result."


def _whole(turn: Turn) -> Turn:
    if turn.declined:
        raise _WrongReplyError("The model or the provider's filter refused a harmless request. Check the filter.")
    if turn.cut:
        raise _CutError
    return turn


def _usage(calls: Sequence[Call], relay: Relay) -> CheckupRow:
    answered = [call for call in calls if call.settled.status == 200 and not call.settled.fault]
    if relay.stopped and relay.stopped.cause is Cause.LIMIT_IGNORED:
        return CheckupRow(USAGE, "failed", relay.stopped.detail)
    if not answered:
        return CheckupRow(USAGE, "not proved", "No call was answered.")
    usages = [call.settled.usage for call in answered if call.settled.usage]
    if len(usages) < len(answered):
        why = "A reply came without usage, so its cost is unknown, and a cap holds far more for it than it costs."
        return CheckupRow(USAGE, "failed", f"{why} Have the server or the gateway report usage, in streams too.")
    if not all(usage.input and usage.output for usage in usages):
        why = "A reply counts no tokens in or none out, so costs would read too low and a cap would not hold."
        return CheckupRow(USAGE, "failed", f"{why} Have the server or the gateway report true usage.")
    source = "reported" if all(call.settled.source is Source.REPORTED for call in answered) else "computed"
    tokens_in, tokens_out = sum(usage.input for usage in usages), sum(usage.output for usage in usages)
    return CheckupRow(
        USAGE, "ok", f"Every reply has them: {tokens_in:,} tokens in, {tokens_out:,} out. Costs are {source}."
    )


async def _close_name(model: Model) -> str:
    with suppress(ProbeError):
        listed = await list_models(model.route, 10) or []
        return "" if model.route.model in listed else suggest(model.route.model, listed)
    return ""
