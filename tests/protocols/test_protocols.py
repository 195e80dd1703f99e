"""Each protocol through the relay: streams, faults, routes, OpenRouter's extras, and providers' errors."""

import asyncio
import time
from contextlib import suppress
from decimal import Decimal
from email.utils import formatdate

import aiohttp
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.protocols import PROTOCOLS, destination
from evenhand.protocols.chat import without_usage_event
from evenhand.protocols.common.errors import diagnose, highest_limit
from evenhand.protocols.common.fields import MALFORMED
from evenhand.protocols.common.replies import events_in, opens_with_error
from evenhand.protocols.other import OTHER
from evenhand.providers.scripted import Reply
from evenhand.records.call import Role, Source, Usage
from evenhand.records.outcome import Cause
from evenhand.records.provider import Api
from tests.relay.canned import BREAK, GENERATING, ask, canned, chunk, completion, sse
from tests.rig import KEY, rigged

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
ENDING = sse(chunk(finish="stop"), {"choices": [], "usage": USAGE}, b"[DONE]")
LONG = "word " * 40

every_api = pytest.mark.parametrize("api", GENERATING)
both_ways = pytest.mark.parametrize("stream", [False, True])


def first_then(first, later=None):
    return lambda request: first if request.number == 0 else later or Reply()


# Streams


@every_api
async def test_a_stream_reaches_the_caller_while_the_provider_still_holds_the_rest(api):
    async with rigged(lambda request: Reply(LONG)) as rig:
        whole = (await rig.caller().post(*ask(api, True, stream_options={"include_usage": True}))).body
    events = [event + b"\n\n" for event in whole.split(b"\n\n")[:-1]]
    gates = [asyncio.Event() for _ in events]
    parts = [part for pair in zip(events, gates, strict=True) for part in pair]
    async with canned(parts) as rig, asyncio.timeout(30):
        async with rig.caller().request(*ask(api, True, stream_options={"include_usage": True})) as response:
            for event, gate in zip(events, gates, strict=True):
                assert await response.content.readexactly(len(event)) == event
                gate.set()
            assert await response.read() == b""
        assert rig.calls()[0].settled.response == whole


async def test_geminis_stream_as_a_json_array():
    gate = asyncio.Event()
    last = {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 1},
    }
    parts = [b'[{"candidates":[{}]}', gate, b",\r\n" + orjson.dumps(last) + b"]"]
    async with canned(parts, headers={"Content-Type": "application/json"}) as rig, asyncio.timeout(30):
        async with rig.caller().request("/v1beta/models/m:streamGenerateContent", {"contents": []}) as response:
            assert await response.content.readexactly(len(parts[0])) == parts[0]
            gate.set()
            await response.read()
        assert rig.account.settled == Decimal("0.00002")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [7, 10**6])
async def test_comments_and_split_lines_change_nothing_and_the_key_is_blanked(newline, size):
    whole = b"".join([b": OPENROUTER PROCESSING\n\n", *sse(chunk(f"é {KEY}")), b": keep-alive\n\n", *ENDING])
    whole = whole.replace(b"\n", newline)
    async with canned([whole[at : at + size] for at in range(0, len(whole), size)]) as rig:
        answer = await rig.caller().chat(stream=True)
        assert events_in(answer.body) == [chunk("é [key]"), chunk(finish="stop")]
        assert KEY.encode() not in rig.calls()[0].settled.response
        assert rig.account.settled == Decimal("0.0003")


async def test_usage_that_the_caller_did_not_ask_for_leaves_no_trace():
    async with canned([*sse(chunk("a")), *ENDING]) as rig:
        answer = await rig.caller().chat(stream=True)
        assert answer.body == b"".join(sse(chunk("a"), chunk(finish="stop"), b"[DONE]"))
        assert orjson.loads(rig.provider.seen[0][2])["stream_options"] == {"include_usage": True}


async def test_blank_lines_before_a_plain_reply():
    async with canned(b"\n\n\n" + orjson.dumps(completion(USAGE))) as rig:
        assert (await rig.caller().chat()).json == completion(USAGE)
        assert rig.account.settled == Decimal("0.0003")


async def test_a_stream_with_no_finish_reason_is_settled_by_its_closing_usage():
    async with canned([*sse(chunk("a")), *ENDING[1:]], cap="1") as rig:
        await rig.caller().chat(stream=True)
        assert (rig.account.settled, rig.account.unsettled) == (Decimal("0.0003"), 0)


@every_api
async def test_a_caller_who_leaves_is_billed_in_full(api):
    async with rigged(lambda request: Reply(LONG, chunk_delay=0.005), cap="1") as rig:
        caller = rig.caller()
        async with caller.request(*ask(api, True)) as response:
            await response.content.readline()
            response.close()
        await caller.session.end_calls([Role.AGENT])
        assert rig.account.settled == rig.provider.bill > 0
        assert (rig.account.unsettled, caller.causes) == (0, [])


@every_api
@both_ways
async def test_a_reply_at_its_limit_is_recorded_as_truncated(api, stream):
    async with rigged(lambda request: Reply(LONG), cap="1", pins={"max_tokens": 20, "temperature": 0.5}) as rig:
        await rig.caller().post(*ask(api, stream))
        (call,) = rig.calls()
        assert (call.settled.truncated, call.settled.usage.output, call.sent.sampler["temperature"]) == (True, 20, 0.5)


@pytest.mark.parametrize(
    ("api", "fields"), [(Api.CHAT, {"n": 3}), (Api.GEMINI, {"generation_config": {"candidate_count": 3}})]
)
@both_ways
async def test_every_choice_is_booked_and_billed(api, fields, stream):
    async with rigged(lambda request: Reply(output_tokens=10**6), cap="0.01") as rig:
        await rig.caller().post(*ask(api, stream, **fields))
        assert Decimal("0.009") < rig.provider.bill == rig.account.settled <= Decimal("0.01")


# Faults


@every_api
@both_ways
async def test_an_error_inside_a_200_is_retried_and_the_caller_sees_only_the_reply(api, stream):
    async with rigged(first_then(Reply(fault="error_in_200", error="Out of order")), cap="1") as rig:
        caller = rig.caller()
        answer = await caller.post(*ask(api, stream))
        failed, retried = rig.calls()
        assert b'"ok"' in answer.body
        assert b"Out of order" not in answer.body
        assert (failed.settled.fault, failed.settled.replied) == ("HTTP 200: Out of order", False)
        assert (failed.settled.source, retried.settled.source) == (Source.UNSETTLED, Source.COMPUTED)
        assert caller.causes == []


@every_api
async def test_an_error_after_text_is_passed_on_and_is_the_providers_fault(api):
    async with rigged(lambda request: Reply(LONG, fault="error_midstream", error="Out of order"), cap="1000") as rig:
        caller = rig.caller()
        assert b"Out of order" in (await caller.post(*ask(api, True))).body
        assert (len(rig.provider.requests), caller.causes) == (1, [Cause.PROVIDER])
        assert rig.account.settled == 0 < rig.provider.bill <= rig.account.unsettled


@every_api
@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_a_broken_stream_does_not_end_like_a_whole_one(api, fault):
    async with rigged(lambda request: Reply(LONG, fault=fault), cap="1000", silence=0.3, retries=0) as rig:
        caller = rig.caller()
        with pytest.raises(aiohttp.ClientPayloadError):
            await caller.post(*ask(api, True))
        assert caller.causes == [Cause.PROVIDER]
        assert rig.account.settled == 0 < rig.provider.bill <= rig.account.unsettled


@pytest.mark.parametrize("api", list(Api))
@pytest.mark.parametrize("fault", ["drop", "cut"])
async def test_a_broken_plain_reply_keeps_its_booking_and_is_retried(api, fault):
    async with rigged(first_then(Reply(fault=fault)), cap="1") as rig:
        assert (await rig.caller().post(*ask(api))).status == 200
        assert [call.settled.source for call in rig.calls()] == [Source.UNSETTLED, Source.COMPUTED]
        assert rig.account.settled < rig.provider.bill <= rig.account.settled + rig.account.unsettled


async def test_running_totals_are_not_final_while_a_choice_is_unfinished():
    parts = sse(chunk("a"), chunk("b", index=1), chunk(finish="stop", usage=USAGE))
    async with canned([*parts, BREAK], cap="1000") as rig:
        with pytest.raises(aiohttp.ClientPayloadError):
            await rig.caller().chat(stream=True, n=2)
        assert rig.calls()[0].settled.source is Source.UNSETTLED


async def test_the_opening_count_of_an_anthropic_stream_is_not_its_usage():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
    async with canned(sse(start, {"type": "message_stop"}), cap="1") as rig:
        await rig.caller().post(*ask(Api.MESSAGES, True))
        assert rig.calls()[0].settled.source is Source.UNSETTLED


async def test_a_failed_response_is_a_fault_and_is_billed_by_its_usage():
    failed = {"status": "failed", "output": [], "usage": {"input_tokens": 100, "output_tokens": 10}}
    events = sse({"type": "response.output_text.delta", "delta": "a"}, {"type": "response.failed", "response": failed})
    async with canned(events) as rig:
        caller = rig.caller()
        await caller.post(*ask(Api.RESPONSES, True))
        assert (rig.account.settled, caller.causes) == (Decimal("0.0003"), [Cause.PROVIDER])


@pytest.mark.parametrize("body", [b"", b"{}", b"null", b"[]", b'{"choices":[]}', b"<html>Sign in</html>"])
@pytest.mark.parametrize("api", list(Api))
async def test_a_200_with_no_reply_in_it_is_the_providers_fault(api, body):
    async with canned(body, retries=0) as rig:
        caller = rig.caller()
        assert ((await caller.post(*ask(api))).status, caller.causes) == (502, [Cause.PROVIDER])


async def test_a_redirect_is_not_followed():
    async with canned(b"", 307, {"Location": "/v1/elsewhere"}) as rig:
        assert (await rig.caller().chat()).status == 502
        assert (len(rig.provider.seen), rig.calls()[0].settled.source) == (1, Source.UNBILLED)


async def test_a_key_that_an_error_quotes_is_blanked():
    async with canned({"error": {"message": f"Incorrect API key provided: {KEY}"}}, 401) as rig:
        answer = await rig.caller().chat()
        assert answer.json["error"]["message"] == "Incorrect API key provided: [key]"
        assert KEY not in repr((rig.calls(), rig.relay.stopped))


async def test_a_key_in_the_query_stays_with_the_relay():
    async with canned({}, retries=0) as rig:
        url = f"{rig.relay.url}/v1beta/models/m:streamGenerateContent?alt=sse&key={rig.caller().token}"
        async with rig.http.post(url, json={"contents": []}):
            path, headers, _ = rig.provider.seen[0]
        assert (path, headers["x-goog-api-key"]) == ("/v1/models/m:streamGenerateContent?alt=sse", KEY)


# OpenRouter


@pytest.mark.parametrize("api", [Api.CHAT, Api.RESPONSES, Api.MESSAGES, Api.EMBEDDINGS])
@both_ways
async def test_a_reported_cost_is_booked_to_the_digit_in_place_of_the_price(api, stream):
    async with rigged(lambda request: Reply(extra_usage={"cost": 0.0000123456789}), cap="1") as rig:
        await rig.caller().post(*ask(api, stream and api is not Api.EMBEDDINGS))
        assert (rig.calls()[0].settled.source, rig.account.settled) == (Source.REPORTED, Decimal("0.0000123456789"))


async def test_the_serving_provider_is_pinned_over_the_agents_own_choice():
    async with rigged(serving_provider="groq", pins={"temperature": 0}) as rig:
        await rig.caller().chat(provider={"order": ["other"], "allow_fallbacks": True, "zdr": True})
        assert rig.provider.requests[0].body["provider"] == {
            "order": ["groq"],
            "only": ["groq"],
            "allow_fallbacks": False,
            "require_parameters": True,
            "zdr": True,
        }


async def test_a_fallback_to_another_model_is_refused():
    async with rigged() as rig:
        assert (await rig.caller().chat(models=["m", "dearer"])).status == 403
        assert not rig.provider.requests


# What a request can cost


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (Api.CHAT, {"web_search_options": {}}),
        (Api.CHAT, {"plugins": [{"id": "web"}]}),
        (Api.RESPONSES, {"tools": [{"type": "web_search"}]}),
        (Api.RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        (Api.RESPONSES, {"conversation": "conv_1"}),
        (Api.RESPONSES, {"previous_response_id": "resp_unseen"}),
        (Api.MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (Api.MESSAGES, {"thread": {"type": "continue", "previous_message_id": "msg_unseen"}}),
        (Api.GEMINI, {"tools": [{"googleSearch": {}}]}),
        (Api.MESSAGES, {"resumption": {"type": "enabled", "token": "opaque"}}),
        (Api.GEMINI, {"continuationToken": "opaque"}),
        (Api.GEMINI, {"cachedContent": "cachedContents/1"}),
    ],
)
async def test_what_the_body_cannot_bound_is_refused_by_a_strict_cap_only(api, fields):
    for mode, refused in (("strict", "price"), ("average", None)):
        async with rigged(cap="1", mode=mode) as rig:
            assert (await rig.caller().post(*ask(api, **fields))).refused == refused


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (Api.CHAT, {"tools": [{"type": "function", "function": {"name": "f"}}], "web_search_options": None}),
        (Api.CHAT, {"plugins": [{"id": "web", "enabled": False}, {"id": "context-compression"}]}),
        (Api.RESPONSES, {"tools": [{"type": "function", "name": "f"}, {"type": "local_shell"}]}),
        (Api.MESSAGES, {"tools": [{"name": "f"}, {"type": "bash_20250124", "name": "bash"}]}),
        (Api.GEMINI, {"tools": [{"functionDeclarations": [{"name": "f"}], "googleSearch": None}]}),
    ],
)
async def test_tools_that_the_caller_runs_pass_a_strict_cap(api, fields):
    async with rigged(cap="1") as rig:
        assert (await rig.caller().post(*ask(api, **fields))).status == 200


@pytest.mark.parametrize("api", [Api.RESPONSES, Api.MESSAGES])
async def test_a_stored_conversation_is_booked_from_the_relays_record(api):
    async with rigged(lambda request: Reply(input_tokens=50_000), cap="1", pins={"max_tokens": 100}) as rig:
        caller = rig.caller()
        name = (await caller.post(*ask(api))).json["id"]
        thread = {"thread": {"type": "continue", "previous_message_id": name}}
        await caller.post(*ask(api, **(thread if api is Api.MESSAGES else {"previous_response_id": name})))
        second = rig.calls()[1]
        assert second.sent.booked_usd >= second.settled.cost_usd > Decimal("0.1")


async def test_a_long_cache_write_is_booked_however_the_json_spells_it():
    path, body = ask(Api.MESSAGES, cache_control={"type": "ephemeral", "ttl": "1h"})
    escaped = orjson.dumps(body).replace(b"cache_control", rb"cache\u005fcontrol").replace(b"1h", rb"\u0031h")
    async with rigged(cap="1") as rig:
        for unit, spelt in enumerate((body, escaped)):
            await rig.caller(str(unit)).post(path, spelt)
        plain, other = rig.calls()
        assert plain.sent.booked_usd == other.sent.booked_usd


@pytest.mark.parametrize(
    ("api", "reply", "usage"),
    [
        (
            Api.CHAT,
            completion({**USAGE, "prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40}),
            Usage(100, 10, cache_read=60),
        ),
        (Api.CHAT, completion({**USAGE, "cached_tokens": 60}), Usage(100, 10, cache_read=60)),
        (Api.CHAT, {**completion({**USAGE, "total_tokens": 150}), "service_tier": "flex"}, Usage(100, 50, tier="flex")),
        (
            Api.RESPONSES,
            {
                "output": [],
                "tool_usage": {"web_search": {"num_requests": 2}},
                "usage": {
                    "input_tokens": 100,
                    "input_tokens_details": {
                        "cache_write_tokens": 30,
                        "cache_write_tokens_details": {"ttl_12h_tokens": 20},
                    },
                    "output_tokens": 10,
                },
            },
            Usage(100, 10, cache_write=30, cache_write_long=20, searches=2),
        ),
        (
            Api.MESSAGES,
            {
                "content": [],
                "usage": {
                    "input_tokens": 100,
                    "output_tokens": 10,
                    "speed": "fast",
                    "inference_geo": "us",
                    "iterations": [
                        {"type": "compaction", "input_tokens": 900, "output_tokens": 90},
                        {"type": "message", "input_tokens": 100, "output_tokens": 10},
                    ],
                },
            },
            Usage(1000, 100, tier="fast", us_only=True),
        ),
        (
            Api.GEMINI,
            {
                "candidates": [{"finishReason": "STOP"}],
                "usageMetadata": {
                    "promptTokenCount": 100,
                    "candidatesTokenCount": 50,
                    "thoughtsTokenCount": 40,
                    "totalTokenCount": 150,
                    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 70}],
                },
            },
            Usage(100, 50, reasoning=40, media={"input_audio": 70}),
        ),
        (Api.GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}, Usage(9)),
    ],
)
async def test_each_providers_usage_is_read_into_one_form(api, reply, usage):
    async with canned(reply) as rig:
        await rig.caller().post(*ask(api))
        assert rig.calls()[0].settled.usage == usage


# Routes


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v1/models"),
        ("GET", "/v1/models/m"),
        ("GET", "/v1beta/models"),
        ("GET", "/v1/responses/resp_1"),
        ("POST", "/v1/responses/resp_1/cancel"),
        ("POST", "/v1/responses/input_tokens"),
        ("POST", "/v1/messages/count_tokens"),
        ("POST", "/v1beta/models/m:countTokens"),
    ],
)
async def test_a_free_route_is_never_booked_even_if_it_repeats_a_usage(method, path):
    reply = {"id": "resp_1", "output": [], "usage": {"input_tokens": 1000, "output_tokens": 1000}}
    async with canned(reply, cap="0.000001") as rig:
        answer = await rig.caller().post(path, {"model": "m"} if method == "POST" else None, method)
        assert (answer.json, rig.calls(), rig.account.left) == (reply, [], Decimal("0.000001"))


@pytest.mark.parametrize(
    ("path", "reply", "source"),
    [
        ("/v1/responses/compact", {"usage": {"input_tokens": 100, "output_tokens": 10}}, Source.COMPUTED),
        ("/v1/completions", {"choices": [{"text": "a", "finish_reason": "stop"}], "usage": USAGE}, Source.COMPUTED),
        ("/v1beta/openai/chat/completions", completion(USAGE), Source.COMPUTED),
        ("/v1/rerank", {"results": []}, Source.UNSETTLED),
        ("/v1/audio/speech", b"ID3\xff\xfe", Source.UNSETTLED),
    ],
)
async def test_any_other_route_that_names_a_model_is_booked(path, reply, source):
    async with canned(reply, cap="1", mode="average") as rig:
        assert (await rig.caller().post(path, {"model": "m", "input": "hi"})).status == 200
        (call,) = rig.calls()
        assert call.settled.source is source
        assert call.settled.cost_usd == (Decimal("0.0003") if source is Source.COMPUTED else call.sent.booked_usd) > 0
    async with canned(reply, cap="0.000001", mode="average") as rig:
        assert (await rig.caller().post(path, {"model": "m", "input": "hi"})).refused == "run"


@pytest.mark.parametrize(
    "path",
    [
        "/v1/fine_tuning/jobs",
        "/v1/messages/batches",
        "/v1beta/cachedContents",
        "/v1beta/models/m:batchGenerateContent",
        "/v1/Chat/Completions",
        "/v1/chat/completions/batch",
        "/v1/engines/dearer/completions",
        "/v1beta/tunedModels/dearer:generateContent",
        "/v1/chat//completions",
        "/api/chat",
    ],
)
async def test_a_route_that_is_billed_later_or_would_escape_its_limit_is_not_passed_on(path):
    async with canned({}, cap="1") as rig:
        assert (await rig.caller().post(path, {"model": "m"})).status == 404
        assert not rig.provider.seen


def test_a_gemini_models_name_may_hold_any_word():
    assert destination("POST", "/v1beta/models/org/videos/m:8b:generateContent").model == "org/videos/m:8b"


# Errors


def said(message, **fields):
    return {"error": {"message": message, **fields}}


RETRIED = None
ERRORS = {
    "openai rate": (429, said("Rate limit reached", code="rate_limit_exceeded"), RETRIED),
    "openai slow down": (429, said("Slow down", code="slow_down"), RETRIED),
    "openai quota": (429, said("You exceeded your current quota", type="insufficient_quota"), Cause.NO_CREDIT),
    "openai credit": (429, said("No", code="credit_balance_exhausted"), Cause.NO_CREDIT),
    "openai project": (429, said("No", code="project_spend_limit_exceeded"), Cause.NO_CREDIT),
    "openai usage": (429, said("No", code="organization_usage_limit_exceeded"), Cause.NO_CREDIT),
    "openai context": (400, said("Too long", code="context_length_exceeded"), Cause.CONTEXT_WINDOW),
    "openai key": (401, said("Incorrect API key provided", code="invalid_api_key"), Cause.BAD_KEY),
    "openai model": (404, said("The model does not exist", code="model_not_found"), Cause.UNKNOWN_MODEL),
    "openai access": (403, said("Project has no access to model", code="model_not_found"), Cause.UNKNOWN_MODEL),
    "openai request": (400, said("Invalid value: 'robot'", type="invalid_request_error"), Cause.INVALID_REQUEST),
    "anthropic rate": (429, said("Too many requests", type="rate_limit_error"), RETRIED),
    "anthropic overloaded": (529, said("Overloaded", type="overloaded_error"), RETRIED),
    "anthropic billing": (402, said("No", type="billing_error"), Cause.NO_CREDIT),
    "anthropic own limit": (400, said("You have reached your specified API usage limits."), Cause.NO_CREDIT),
    "anthropic tier": (429, said("No", details={"error_code": "enforced_spend_limit_reached"}), Cause.NO_CREDIT),
    "anthropic balance": (400, said("Your credit balance is too low to access the API."), Cause.NO_CREDIT),
    "anthropic context": (400, said("prompt is too long: 210000 tokens > 200000 maximum"), Cause.CONTEXT_WINDOW),
    "anthropic room": (400, said("input length and `max_tokens` exceed context limit"), Cause.CONTEXT_WINDOW),
    "gemini rate": (429, said("Check your plan and billing details.", status="RESOURCE_EXHAUSTED"), RETRIED),
    "gemini credit": (402, said("No", status="RESOURCE_EXHAUSTED"), Cause.NO_CREDIT),
    "gemini credit as 429": (429, said("Your prepayment credits are depleted."), Cause.NO_CREDIT),
    "gemini key": (400, orjson.dumps([said("API key not valid. Please pass a valid API key.")]), Cause.BAD_KEY),
    "gemini context": (400, said("The input exceeds the maximum number of tokens allowed"), Cause.CONTEXT_WINDOW),
    **{f"openrouter {status}": (status, said("No", code=status), RETRIED) for status in (408, 429, 502, 503)},
    "openrouter in flight": (402, said("No", metadata={"limit_source": "openrouter_in_flight_budget"}), RETRIED),
    "openrouter credit": (402, said("Insufficient credits", code=402), Cause.NO_CREDIT),
    "openrouter credit in a 200": (200, said("Insufficient credits", code=402), Cause.NO_CREDIT),
    "openrouter key limit": (403, said("Key limit exceeded (total limit).", code=403), Cause.NO_CREDIT),
    "openrouter moderation": (403, said("Your input was flagged", code=403), Cause.UNUSABLE_REPLY),
    "openrouter model": (400, said("x is not a valid model ID", code=400), Cause.UNKNOWN_MODEL),
    "deepseek balance": (402, said("Insufficient Balance"), Cause.NO_CREDIT),
    "deepseek context": (400, said("This model's maximum context length is 131072 tokens"), Cause.CONTEXT_WINDOW),
    "llama.cpp context": (400, said("No", type="exceed_context_size_error", n_ctx=512), Cause.CONTEXT_WINDOW),
    "llama.cpp context as 500": (500, said("No", type="exceed_context_size_error"), Cause.CONTEXT_WINDOW),
    "llama.cpp loading": (503, said("Loading model", type="unavailable_error"), RETRIED),
    "vllm context": (400, {"object": "error", "message": "maximum context length is 4096"}, Cause.CONTEXT_WINDOW),
    "lm studio context in a 200": (200, {"error": "loaded with context length of only 4096"}, Cause.CONTEXT_WINDOW),
    "omlx context": (
        400,
        {"detail": "Prompt too long: 9 tokens exceeds max context window of 8"},
        Cause.CONTEXT_WINDOW,
    ),
    "a crash that mentions the context": (500, said("failed to allocate for context size 4096"), RETRIED),
    "a gateway's page": (504, b"<html>Gateway Time-out</html>", RETRIED),
}


@pytest.mark.parametrize("name", ERRORS)
async def test_a_providers_error_is_diagnosed(name):
    status, body, cause = ERRORS[name]
    async with canned(body, status, cap="1", retries=1) as rig:
        caller = rig.caller()
        answer = await caller.chat(max_tokens=50)
        assert (answer.status, answer.refused, answer.headers["x-should-retry"]) == (status, None, "false")
        assert (caller.causes, len(rig.provider.seen)) == ([cause or Cause.PROVIDER], 2 if cause is RETRIED else 1)
        assert bool(rig.relay.stopped) == (cause in (Cause.NO_CREDIT, Cause.BAD_KEY, Cause.UNKNOWN_MODEL))
        assert bool(rig.account.unsettled) == (status in (200, 408, 504))


async def test_anthropics_overflow_inside_a_whole_reply():
    usage = {"input_tokens": 100, "output_tokens": 10}
    async with canned({"content": [], "stop_reason": "model_context_window_exceeded", "usage": usage}) as rig:
        caller = rig.caller()
        await caller.post(*ask(Api.MESSAGES))
        assert (caller.causes, rig.account.settled) == ([Cause.CONTEXT_WINDOW], Decimal("0.0003"))


async def test_the_callers_own_words_in_an_error_do_not_stop_the_run():
    async with rigged(lambda request: Reply(status=400, error=f"Invalid value: {request.prompt}")) as rig:
        caller = rig.caller()
        await caller.chat("Your credit balance is too low")
        assert (caller.causes, rig.relay.stopped) == ([Cause.INVALID_REQUEST], None)


@pytest.mark.parametrize(
    ("headers", "error", "pause"),
    [
        ({"Retry-After": "7"}, "", 7),
        ({"Retry-After": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": "soon"}, "", None),
        ({"Retry-After": "-1"}, "", None),
        ({}, {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34.5s"}]}, 34.5),
    ],
)
def test_the_pause_that_a_provider_asks_for(headers, error, pause):
    assert diagnose(429, error, headers, b"").retry_after == pause


def test_a_pause_given_as_a_date():
    headers = {"Retry-After": formatdate(time.time() + 1000, usegmt=True)}
    assert 900 < diagnose(429, "", headers, b"").retry_after <= 1000


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("max_tokens is too large: 16384. This model supports at most 4096 completion tokens", 4096),
        ("max_tokens: 16384 > 8192, which is the maximum for claude-3-5-haiku-20241022", 8192),
        ("maxOutputTokens is 16384 but the range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        ("16,384 is above the limit of 8,192", 8192),
        ("16384 is not valid for gpt-4-0613", None),
    ],
)
def test_a_models_own_limit_is_read_from_its_rejection(message, limit):
    assert highest_limit(message, 16384) == limit


# Properties of the parsers

FIELDS = st.sampled_from(
    """usage choices message delta finish_reason index error type model response output status content stop_reason
    candidates finishReason usageMetadata promptTokenCount candidatesTokenCount prompt_tokens completion_tokens cost
    is_byok cost_details input_tokens output_tokens prompt_tokens_details cached_tokens iterations data code tools
    n""".split()  # noqa: SIM905
)
SCALARS = st.none() | st.booleans() | st.integers(-5, 2**63 - 1) | st.floats(-1, 1e18) | st.text(max_size=5)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner), max_leaves=8)
EVENTS = st.lists(st.dictionaries(FIELDS, VALUES, max_size=4), max_size=4)
COUNTS = st.integers(0, 10**9)


@given(
    EVENTS,
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([b"", b": ping\n\n", b"event: x\n"]),
    st.booleans(),
)
def test_events_are_read_back_in_any_framing(events, newline, before, several_lines):
    texts = [orjson.dumps(event, option=orjson.OPT_INDENT_2 if several_lines else 0) for event in events]
    stream = b"".join(before + b"data:" + text.replace(b"\n", b"\ndata: ") + b"\n\n" for text in texts)
    assert events_in(stream.replace(b"\n", newline)) == events


@given(EVENTS, st.data())
def test_a_stream_cut_anywhere_gives_only_whole_events(events, data):
    stream = b"".join(sse(*events))
    cut = data.draw(st.integers(0, len(stream)))
    assert events_in(stream[:cut]) == events[: stream[: cut + 2].count(b"\n\n")]


@given(st.lists(st.binary(max_size=6) | st.sampled_from([b"data:", b"\n", b"{}", b'"prompt_tokens"'])).map(b"".join))
def test_bytes_that_hold_no_usage_and_no_error_pass_unchanged(stream):
    assert without_usage_event(stream) == stream
    assert not opens_with_error(stream)


@given(st.text())
def test_a_models_text_is_never_taken_for_usage_or_an_error(text):
    stream = b"".join(sse(chunk(f'{text}\n\ndata: {{"error":1,"usage":{{"prompt_tokens":0}}}}\n\n')))
    assert without_usage_event(stream) == stream
    assert opens_with_error(stream) is False
    assert PROTOCOLS[Api.CHAT].read(events_in(stream)).usage is None


@given(EVENTS)
def test_any_json_is_read_or_found_malformed(events):
    for protocol in (*PROTOCOLS.values(), OTHER):
        with suppress(*MALFORMED):
            assert (protocol.read(events).reported_usd or 0) >= 0
        with suppress(*MALFORMED):
            assert protocol.cost_factors(events[0], orjson.dumps(events[0])).choices >= 1


@given(st.integers(200, 599), VALUES)
def test_any_error_gets_a_short_diagnosis(status, error):
    message = diagnose(status, error, {}, b"").message
    assert message.startswith(f"HTTP {status}: ")
    assert len(message) < 420


def replies_with(given, made):
    """Each protocol's reply for these counts of input and output."""
    return {
        Api.CHAT: completion({"prompt_tokens": given, "completion_tokens": made}),
        Api.RESPONSES: {"output": [], "usage": {"input_tokens": given, "output_tokens": made}},
        Api.MESSAGES: {"content": [], "usage": {"input_tokens": given, "output_tokens": made}},
        Api.GEMINI: {
            "candidates": [{"finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": given, "candidatesTokenCount": made},
        },
    }


@given(COUNTS, COUNTS)
def test_counts_are_read_alike_on_every_protocol(given, made):
    assert [PROTOCOLS[api].read([reply]).usage for api, reply in replies_with(given, made).items()] == [
        Usage(given, made)
    ] * 4


@given(st.integers(max_value=-1) | st.sampled_from([True, 1.5, "7", [], {}, 2**53]), COUNTS, st.booleans())
def test_a_count_that_is_no_count_makes_the_usage_unknown(bad, good, swap):
    for api, reply in replies_with(*((good, bad) if swap else (bad, good))).items():
        reading = PROTOCOLS[api].read([reply])
        assert (reading.complete, reading.usage) == (True, None)
