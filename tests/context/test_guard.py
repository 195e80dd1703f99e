"""The relay withholds the reply to a prompt that the server cut, and to no other."""

import random
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from evenhand import Cause, Role
from evenhand.providers.scripted import Reply, ScriptedProvider, Window
from evenhand.providers.windows import ServerKind, ServerWindow
from evenhand.records.provider import Api
from evenhand.relay.context_guard import BRIM
from evenhand.relay.rules import ContextGuard
from tests.rig import KEY, rigged, rigged_to

SIZE = 3000
TRIED = ServerWindow(SIZE, ServerKind.OLLAMA, tried=True, counts=True)
PATHS = {"/v1/chat/completions": "messages", "/v1/messages": "messages", "/v1/responses": "input"}


@asynccontextmanager
async def guarded(offer=TRIED, window=None, reply=None):
    window = window or Window(SIZE, "drop_oldest")
    async with (
        ScriptedProvider(lambda request: reply or Reply("secret"), key=KEY, window=window) as provider,
        rigged_to(provider.provider, cap="50", guards={"scripted/m": ContextGuard(offer, Api.CHAT)}) as rig,
    ):
        yield replace(rig, provider=provider)


def turns(*texts):
    return [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(texts)]


def signs(tokens):
    """Text with no words, whose size only a count can tell."""
    return "{}[]" * tokens


def recounts(rig):
    return [call for call in rig.calls() if call.sent.role is Role.PROBE]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", PATHS)
async def test_a_cut_prompt_gets_an_overflow_error_from_which_an_agent_can_recover(path, stream):
    async with guarded() as rig:
        caller, body = rig.caller(), {"model": "m", "max_tokens": 20, "stream": stream}
        cut = await caller.post(path, body | {PATHS[path]: turns(signs(1500), "ok", signs(1600))})
        assert (cut.status, cut.headers["x-evenhand-fault"]) == (400, "ContextWindowExceeded")
        assert b"secret" not in cut.body and b"read only 1,601" in cut.body and caller.causes == [Cause.PROMPT_CUT]
        whole = await caller.post(path, body | {PATHS[path]: turns(signs(1300), "ok", signs(1600))})
        assert (whole.status, caller.causes) == (200, []) and b"secret" in whole.body
        assert (b"prompt_tokens" in whole.body) == ("chat" in path and not stream)
        assert [call.settled.replied for call in rig.calls("u")] == [False, True]
        assert recounts(rig) and rig.account.settled == rig.provider.bill


@pytest.mark.parametrize("overflow", ["drop_oldest", "cut_middle"])
async def test_of_growing_conversations_exactly_those_beyond_the_window_are_withheld(overflow):
    rng = random.Random(overflow)
    async with guarded(window=Window(SIZE, overflow)) as rig:
        for unit in range(8):
            caller, texts, before = rig.caller(str(unit)), [f"Task {unit}. " * 12], rig.provider.overflows
            while rig.provider.overflows == before:
                size = rng.choice([30, 200, 700])
                texts += ["So I will go on. " * 4, rng.choice([signs(size), "some words. " * (size // 3), "é" * size])]
                answer = await caller.post("/v1/chat/completions", {"model": "m", "messages": turns(*texts)})
                sent = next(one for one in reversed(rig.provider.requests) if one.limit != 1).input_tokens
                assert answer.status == (200 if sent < SIZE - BRIM else 400)
        assert len(recounts(rig)) < len(rig.calls()) / 2


async def test_a_cut_that_takes_only_a_tiny_first_turn_is_caught():
    async with guarded() as rig:
        body = {"model": "m", "messages": turns("Go on, then.", "ok", signs(SIZE - 3))}
        assert (await rig.caller().post("/v1/chat/completions", body)).status == 400


async def test_a_prompt_well_inside_the_window_costs_no_further_call():
    async with guarded() as rig:
        assert (await rig.caller().chat("Many hands make light work. " * 150)).status == 200
        assert len(rig.provider.requests) == 1


@pytest.mark.parametrize(
    ("offer", "size"),
    [
        (ServerWindow(SIZE, ServerKind.OLLAMA), SIZE),
        (ServerWindow(SIZE), SIZE),
        (ServerWindow(), 2048),
        (ServerWindow(9000), 2048),
    ],
)
async def test_a_server_that_gets_no_trial_is_judged_by_its_own_count(offer, size):
    async with guarded(offer, Window(size, "drop_oldest")) as rig:
        caller = rig.caller()
        assert [(await caller.chat("word " * words)).status for words in (1500, 3500)] == [200, 400]
        assert not recounts(rig)


async def test_a_stream_that_proves_cut_only_once_it_was_seen_decides_its_unit():
    async with guarded(ServerWindow(), Window(2048, "drop_oldest")) as rig:
        caller = rig.caller()
        body = {"model": "m", "messages": turns("word " * 3500), "stream": True}
        async with caller.request("/v1/chat/completions", body):
            await caller.session.refused.wait()
        await caller.chat()
        assert caller.causes == [Cause.PROMPT_CUT]


async def test_a_prompt_in_doubt_that_cannot_be_counted_again_is_withheld():
    async with guarded() as rig:
        rig.provider.script = lambda request: Reply(status=400) if request.limit == 1 else Reply()
        answer = await rig.caller().chat(signs(2000))
    assert answer.status == 400 and b"could not be counted again" in answer.body


async def test_a_reply_that_outgrows_the_window_is_an_overflow():
    async with guarded(reply=Reply(output_tokens=SIZE + 9, ignore_limit=True)) as rig:
        caller = rig.caller()
        await caller.chat()
    assert caller.causes == [Cause.CONTEXT_WINDOW]


async def test_openrouter_is_told_not_to_cut_the_prompts_of_a_small_model():
    async with rigged(told_not_to_cut=frozenset(["scripted/m"])) as rig:
        await rig.caller().chat()
        await rig.caller().chat(model="unpriced")
    small, large = rig.provider.requests
    assert small.body["plugins"] == [{"id": "context-compression", "enabled": False}] and "plugins" not in large.body


@pytest.mark.parametrize(("path", "field"), [*PATHS.items(), ("/v1beta/models/m:generateContent", "contents")])
async def test_the_scripted_window_gives_each_protocols_overflow_error(path, field):
    async with ScriptedProvider(lambda request: Reply(), window=100) as provider, rigged_to(provider.provider) as rig:
        caller, text = rig.caller(), "word " * 100
        said = [{"parts": [{"text": text}]}] if field == "contents" else turns(text)
        assert (await caller.post(path, {"model": "m", "max_tokens": 9, field: said})).status == 400
    assert (caller.causes, provider.overflows, provider.bill) == ([Cause.CONTEXT_WINDOW], 1, 0)
