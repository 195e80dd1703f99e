"""Every way in which a provider ends or refuses a reply has a class, and none is a silent miss."""

import asyncio
from contextlib import aclosing
from typing import get_args

import aiohttp
import pytest
from aiohttp.test_utils import RawTestServer
from anthropic.types.beta import BetaStopReason
from google.genai.types import FinishReason
from openai.types.chat.chat_completion import Choice
from openai.types.responses.response import IncompleteDetails

import evenhand as api
from evenhand.client.client import ModelClient, ModelError
from evenhand.protocols.common.replies import EndKind, kind_of
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.providers.windows import ServerKind, ServerWindow
from evenhand.records.call import Ending, Endpoint, Source
from evenhand.records.outcome import Cause
from evenhand.records.provider import Api
from evenhand.relay.rules import ContextGuard
from tests.agents.talks import bash, in_turn, talking
from tests.relay.canned import Canned, ask, canned, chunk, completion, sse
from tests.rig import rejected, rigged
from tests.runs import asked, evenhand, outcomes, recipe, right, table

USAGE = {"prompt_tokens": 5, "completion_tokens": 2}
TOKENS = {"input_tokens": 5, "output_tokens": 2}


def chat(reason, text="ok", native=None, **message):
    choice = {"message": {"content": text, **message}, "finish_reason": reason, "native_finish_reason": native}
    return Api.CHAT, 200, {"choices": [choice], "usage": USAGE}


def claude(reason, *blocks):
    return Api.MESSAGES, 200, {"content": list(blocks), "stop_reason": reason, "usage": TOKENS}


def gemini(reason):
    return Api.GEMINI, 200, {"candidates": [{"finishReason": reason}], "usageMetadata": {"promptTokenCount": 5}}


def response(status, reason=None, *parts):
    output = [{"type": "message", "content": list(parts)}]
    reply = {"status": status, "incomplete_details": reason and {"reason": reason}, "output": output, "usage": TOKENS}
    return Api.RESPONSES, 200, reply


def error(status, message, protocol=Api.CHAT, **fields):
    return protocol, status, {"error": {"message": message, **fields}}


AT_THE_LIMIT = error(400, "Could not finish the message because max_tokens or model output limit was reached.")
BAD_CALL = error(500, "error parsing tool call: raw='{\"a\": the context length]', err=invalid character ']'")
THE_MODELS = {
    "claude refuses": (claude("refusal"), Ending.REFUSED),
    "claude breaks a schema": (
        claude("schema_enforcement_failed", {"type": "tool_use", "id": "a", "name": "bash", "input": {}}),
        Ending.MALFORMED,
    ),
    "gemini recites": (gemini("RECITATION"), Ending.REFUSED),
    "gemini is malformed": (gemini("MALFORMED_RESPONSE"), Ending.MALFORMED),
    "gemini blocks a prompt": ((Api.GEMINI, 200, {"promptFeedback": {"blockReason": "OTHER"}}), Ending.REFUSED),
    "gemini on chat": (chat("function_call_filter: MALFORMED_FUNCTION_CALL", None), Ending.MALFORMED),
    "a router's own word": (chat("error", None, "MALFORMED_FUNCTION_CALL"), Ending.MALFORMED),
    "openai refuses": (chat("stop", None, refusal="No."), Ending.REFUSED),
    "openai filters": (response("incomplete", "content_filter"), Ending.REFUSED),
    "a refusal as a part": (response("completed", None, {"type": "refusal", "refusal": "No."}), Ending.REFUSED),
    "a flagged prompt": (error(400, "Invalid prompt: your prompt was flagged", code="invalid_prompt"), Ending.REFUSED),
    "a flagged request": (error(400, "This content was flagged as a risk.", code="cyber_policy"), Ending.REFUSED),
    "azure's filter": (error(400, "The response was filtered", code="content_filter"), Ending.REFUSED),
    "deepseek's filter": (error(400, "Content Exists Risk"), Ending.REFUSED),
    "ollama's parser": (BAD_CALL, Ending.MALFORMED),
    "lm studio's parser": (error(500, "Failed to parse tool call: Unexpected end of content."), Ending.MALFORMED),
    "a router's code": (error(400, "Provider returned error", metadata={"error_type": "refusal"}), Ending.REFUSED),
    "a router's quote": (error(400, "Provider returned error", metadata={"raw": str(AT_THE_LIMIT[2])}), Ending.CUT_OFF),
    "groq's parser": (error(400, "Failed to call a function.", code="tool_use_failed"), Ending.MALFORMED),
    "openai at its limit": (AT_THE_LIMIT, Ending.CUT_OFF),
    "mistral at its limit": (chat("model_length"), Ending.CUT_OFF),
}
DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}, {"retryDelay": "1s"}]
THE_ACCOUNTS = {
    "gemini is disabled": gemini("PUP_LIMITED_DISABLED"),
    "gemini's day": error(429, "You exceeded your current quota", Api.GEMINI, details=DAILY),
    "gemini's none": error(429, "Quota exceeded for metric: x, limit: 0, model: y", Api.GEMINI, details=DAILY[1:]),
    "gemini's region": error(400, "User location is not supported for the API use.", Api.GEMINI),
    "claude is disabled": error(400, "This organization has been disabled.", Api.MESSAGES),
    "openai bars a user": error(400, "This user's access to m has been temporarily limited.", code="cyber_policy"),
    "openai flags an account": error(403, "Your account was flagged for high-risk activity.", Api.RESPONSES),
    "openrouter's day": error(429, "Rate limit exceeded: free-models-per-day"),
}


async def turn_from(rig, protocol, caller):
    async with aclosing(ModelClient()) as client:
        return await client.reply(Endpoint(rig.relay.url, caller.token, "m", protocol), None, ["hi"])


def test_every_word_in_the_official_sdks_has_a_class():
    words = [
        *get_args(BetaStopReason),
        *get_args(Choice.model_fields["finish_reason"].annotation),
        *get_args(get_args(IncompleteDetails.model_fields["reason"].annotation)[0]),
        *(reason.value for reason in FinishReason),
    ]
    # These three say of themselves that they give no reason.
    assert {w for w in words if kind_of(w) is EndKind.UNKNOWN} == {"OTHER", "IMAGE_OTHER", "FINISH_REASON_UNSPECIFIED"}


@pytest.mark.parametrize("case", THE_MODELS)
async def test_the_models_own_ending_is_its_turn_and_is_never_drawn_again(case):
    (protocol, status, reply), ending = THE_MODELS[case]
    async with canned(reply, status) as rig:
        turn = await turn_from(rig, protocol, caller := rig.caller())
        assert [call.ending for call in rig.calls()] == [ending]
    flags = {Ending.REFUSED: turn.declined, Ending.MALFORMED: turn.garbled, Ending.CUT_OFF: turn.cut}
    assert [one for one, is_set in flags.items() if is_set] == [ending]
    assert (caller.causes, caller.session.turns, rig.relay.stopped, list(turn.calls)) == ([], 1, None, [])


@pytest.mark.parametrize("stream", [False, True])
async def test_a_program_gets_such_an_error_as_it_came_and_answers_for_not_going_on(stream):
    _, status, reply = BAD_CALL
    async with canned(sse(chunk("so"), reply) if stream else reply, 200 if stream else status) as rig:
        answer = await (caller := rig.caller()).post(*ask(Api.CHAT, stream))
        assert b"error parsing tool call" in answer.body and len(rig.provider.seen) == 1
        assert caller.causes == [Cause.UNUSABLE_REPLY] and Cause.UNUSABLE_REPLY.outcome.scored
        rig.provider.reply, rig.provider.status = completion(USAGE), 200
        await caller.chat()
        assert caller.causes == []


async def test_words_that_the_caller_chose_make_no_refusal():
    async with canned({"error": {"message": "Unknown parameter: 'was flagged'"}}, 400) as rig:
        await (caller := rig.caller()).chat(**{"was flagged": 1})
        assert (caller.causes, rig.calls()[0].ending) == ([Cause.INVALID_REQUEST], None)


async def test_an_error_for_the_relays_own_limit_is_a_cut_that_may_be_billed():
    def script(request):
        return Reply() if request.number != 3 else rejected(AT_THE_LIMIT[2]["error"]["message"])

    async with rigged(script, cap="1") as rig:
        caller = rig.caller()
        assert [(await caller.chat()).status for _ in range(4)] == [200] * 4
        cut, whole = rig.calls()[3:]
    assert cut.was_cut and cut.settled.source is Source.UNSETTLED and not whole.ending and not caller.causes


async def test_the_reference_agent_goes_on_after_a_call_that_its_server_could_not_parse():
    unparsed = rejected(BAD_CALL[2]["error"]["message"], 500)
    async with talking(in_turn(unparsed, bash("true"), Reply("Done."))) as talk:
        assert (await talk.act(), talk.caller.causes) == ("Done.", [])
        assert "could not be read" in talk.requests[1][-1].text


@pytest.mark.parametrize("case", THE_ACCOUNTS)
async def test_the_accounts_fault_stops_the_run_at_once(case):
    protocol, status, reply = THE_ACCOUNTS[case]
    async with canned(reply, status, max_wait=600) as rig:
        await (caller := rig.caller()).post(*ask(protocol))
    assert (rig.relay.stopped.cause, caller.causes, len(rig.provider.seen)) == (Cause.ACCOUNT, [Cause.ACCOUNT], 1)


@pytest.mark.parametrize(
    ("case", "sent"),
    [
        *((one, 1) for one in (gemini("OTHER"), claude("brand_new"), response("cancelled"), chat("brand_new", ""))),
        *((one, 3) for one in (claude("server_timeout"), chat("abort"), error(400, "The model has crashed."))),
        (error(400, "Something new is wrong with the request."), 1),
    ],
)
async def test_an_unknown_ending_is_unscored_and_only_a_passing_fault_is_tried_again(case, sent):
    protocol, status, reply = case
    async with canned(reply, status, retries=2) as rig:
        with pytest.raises(ModelError):
            await turn_from(rig, protocol, caller := rig.caller())
    assert (caller.causes, len(rig.provider.seen)) == ([Cause.PROVIDER], sent)


async def test_a_small_servers_own_word_after_a_reply_is_taken_and_counted():
    protocol, _, reply = chat("brand_new")
    async with canned(reply) as rig:
        assert (await turn_from(rig, protocol, rig.caller())).text == "ok"
        assert rig.calls()[0].ending is Ending.UNKNOWN


async def test_a_unit_that_ended_for_an_unknown_reason_names_it_and_is_redrawn_on_resume(tmp_path):
    provider = Canned(chat("brand_new", "")[2])
    async with RawTestServer(provider.handle) as server:
        where = {"model": "m", "base_url": str(server.make_url("/v1")), "out": tmp_path / "run"}
        run = await api.run(api.Recipe(benchmark=str(table(tmp_path, 1)), **where))
        assert run.result.score is None and "brand_new" in run.result.causes[Cause.PROVIDER].example
        provider.reply = chat("stop", "0")[2]
        score = (await api.resume(run.folder)).result.score
    assert (score.pass_rate, score.redrawn) == (1, 1)


async def test_the_summary_a_regrade_and_compare_count_refusals_and_cut_replies(tmp_path):
    def script(request):
        odd = (rejected("Content Exists Risk"), Reply("I think", output_tokens=99))
        return odd[asked(request) % 2] if request.number < 4 and asked(request) < 3 else right(request)

    async with ScriptedProvider(script) as provider:
        run = await api.run(recipe(tmp_path, provider, max_tokens=20))
        other = await api.run(recipe(tmp_path, provider, max_tokens=20, out=tmp_path / "other"))
    again = await api.regrade(run.folder, out=tmp_path / "again")
    assert outcomes(run.result) == {"passed": 1, "failed": 3}
    assert run.result.endings == again.result.endings == {Ending.REFUSED: 2, Ending.CUT_OFF: 1}
    shown = " ".join((await evenhand("show", run.folder)).out.split())
    assert "2 refused by the model" in shown and "1 cut off at an output limit" in shown
    compared = " ".join((await evenhand("compare", run.folder, other.folder)).out.split())
    assert "Refusals 2 -" in compared and "Replies cut off 1 -" in compared


@pytest.mark.parametrize(
    "case",
    [
        gemini("MISSING_THOUGHT_SIGNATURE"),
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        error(400, 'Invalid JSON payload received. Unknown name "store": Cannot find'),
    ],
)
async def test_an_agent_that_does_not_suit_the_model_stops_the_run_and_scores_no_miss(case):
    protocol, status, reply = case
    async with canned(reply, status) as rig:
        await (caller := rig.caller()).post(*ask(protocol, store=False))
    assert [rig.relay.stopped.cause] == caller.causes == [Cause.SETTING_REJECTED]


async def test_a_routers_error_after_a_reply_that_reached_its_limit_is_that_cut():
    last = chunk("", error={"code": 400, "message": "Token limit reached"}, usage=USAGE)
    async with canned(sse(chunk("so far"), chunk("", "length"), last, b"[DONE]")) as rig:
        turn = await turn_from(rig, Api.CHAT, caller := rig.caller())
        assert [call.ending for call in rig.calls()] == [Ending.CUT_OFF]
    assert (turn.text, turn.cut, caller.causes) == ("so far", True, [])


@pytest.mark.parametrize(("limit", "ending"), [(2, Ending.CUT_OFF), (3, None)])
async def test_a_response_that_fills_its_limit_is_counted_as_cut_though_called_complete(limit, ending):
    protocol, _, reply = response("completed", None, {"type": "output_text", "text": "So"})
    async with canned(reply, pins={"max_tokens": limit}) as rig:
        assert (await turn_from(rig, protocol, rig.caller())).cut == bool(ending)
        assert rig.calls()[0].ending is ending


OLLAMA = {"canned/m": ContextGuard(ServerWindow(8192, ServerKind.OLLAMA), Api.CHAT)}


@pytest.mark.parametrize("known", [{"row": {"name": "ollama"}}, {"guards": OLLAMA}])
async def test_ollama_is_asked_without_a_stream_so_that_its_parsers_error_shows(known):
    async def script(request):
        await asyncio.sleep(0.7)
        return Reply(fault="cut") if request.stream else rejected(BAD_CALL[2]["error"]["message"], 500)

    async with rigged(script, silence=0.5, **{"row": {"name": "canned"}} | known) as rig:
        assert (await turn_from(rig, Api.CHAT, rig.caller())).garbled
    assert [request.stream for request in rig.provider.requests] == [False]


async def test_a_programs_stream_that_ollama_ends_without_a_word_is_not_drawn_again_unasked():
    async with canned(sse(chunk("So"), chunk("", model="")), guards=OLLAMA) as rig:
        with pytest.raises(aiohttp.ClientPayloadError):
            await (caller := rig.caller()).chat(stream=True)
        assert [call.ending for call in rig.calls()] == [Ending.UNKNOWN]
    assert caller.causes == [Cause.PROVIDER] and Cause.PROVIDER not in caller.session.reruns
