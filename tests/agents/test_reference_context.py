"""The reference agent's compaction, judged by the requests that the relay recorded."""

import random
from dataclasses import replace
from itertools import count, pairwise

import orjson
import pytest

import evenhand
from evenhand.agents.reference.context import SUMMARISE, SUMMARY, ContextWindow
from evenhand.agents.reference.shortening import LEFT_OUT, MASK, TOO_LONG
from evenhand.agents.reference.tools import TOOLS
from evenhand.client.client import PromptTooLongError
from evenhand.client.conversation import ModelConversation
from evenhand.protocols import DIALECTS, PROTOCOLS
from evenhand.protocols.common.turns import ToolResult
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.providers.scripted.billing import produce
from evenhand.providers.scripted.protocol import SIGNATURE
from evenhand.providers.scripted.protocols import anthropic, gemini, openai
from evenhand.records.call import Endpoint
from evenhand.records.outcome import Cause
from evenhand.records.provider import Api
from tests import runs
from tests.agents.talks import PREFIX, TASK, assert_paired, bash, in_turn, talking
from tests.relay.canned import GENERATING
from tests.sandboxes import opened
from tests.sizes import sized

STRATEGIES = ["tool_result_mask", "structured_eviction"]
ASKS_SUMMARY = SUMMARISE[:40]
SERVERS = {server.api: server for server in (openai.Chat(), openai.Responses(), anthropic.Messages(), gemini.Gemini())}


def forbids_tools(request):
    return PROTOCOLS[request.api].transcript.forbids_tools(request.body)


def busy(turns, summary="Summary {}.", size=2000):
    """It writes a large file, and makes a large output, in turn."""
    numbers, summaries = count(), count()

    def script(request):
        if request.prompt.startswith(ASKS_SUMMARY):
            return Reply(summary.format(next(summaries)))
        if (n := next(numbers)) >= turns:
            return Reply("0")
        write = ToolCall("write", {"path": f"f{n}", "content": f"line of {n}\n" * (size // 10)})
        return bash(f"seq {n} 9000") if n % 2 else Reply("", thought="Hm.", tool_calls=(write,))

    return script


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_many_turns_of_large_outputs_and_writes_stay_inside_the_window(tmp_path, strategy):
    n = sized(30, 200)
    async with ScriptedProvider(busy(n, size=5000), window=8192) as provider, opened("bubblewrap"):
        settings = {"agent": "reference", "context_window": 8192, "compaction": strategy, "max_turns": 400}
        run = await evenhand.run(runs.recipe(tmp_path, provider, rows=1, **settings))
    (unit,), calls = run.units(), provider.requests
    assert (unit.outcome, provider.overflows) == ("passed", 0), unit.detail
    assert all(call.input_tokens + call.limit <= 8192 and call.limit == 2048 for call in calls)
    assert len({orjson.dumps([call.body["messages"][:2], call.body["tools"]]) for call in calls}) == 1
    turns = [call.body["messages"] for call in calls if not forbids_tools(call)]
    rewritten = sum(after[: len(before)] != before for before, after in pairwise(turns))
    measures = unit.measures
    assert (measures.turns, measures.tool_calls, measures.conversations, measures.failed_calls) == (n + 1, n, 1, 0)
    assert measures.compactions == rewritten and n / 10 < rewritten <= n / 2
    assert measures.side_calls == (rewritten if strategy == "structured_eviction" else 0)
    assert measures.context_growth > 500
    atif = run.trajectory(unit.id)
    made = [step for step in atif["steps"] if step.get("tool_calls")]
    assert len(made) == n and all(step["observation"] and not MASK.search(str(step)) for step in made)


@pytest.mark.parametrize("api", GENERATING)
async def test_old_results_and_old_files_are_masked_and_the_latest_turn_is_whole(api):
    async with talking(busy(12), api, told=8192) as talk:
        await talk.act()
        requests, (_, measures) = talk.requests, talk.trajectory
    after = next(items for items in requests if MASK.search(str(items)))
    write, wrote, _, output = after[2:6]
    assert "f0" in str(write.uses) and MASK.search(str(write.uses)) and "line of 0" not in str(write.uses)
    assert (wrote.text, bool(MASK.search(output.text)), len(output.text) < 100) == ("Wrote f0.", True, True)
    assert not any(MASK.search(str(items[-2:])) for items in requests)
    assert max(len(item.text) for items in requests for item in items) == 3072 + len(LEFT_OUT)
    for items in requests:
        assert_paired(items)
    assert {request.limit for request in talk.provider.requests} == {2048}
    assert api is Api.CHAT or SIGNATURE in str(talk.provider.requests[-1].body)
    assert (measures.turns, measures.conversations, measures.side_calls) == (13, 1, 0) and measures.compactions


@pytest.mark.parametrize("api", GENERATING)
async def test_eviction_is_one_call_that_ends_with_its_instruction(api):
    async with talking(busy(16), api, told=8192, compaction="structured_eviction") as talk:
        await talk.act()
        requests, (atif, measures) = talk.requests, talk.trajectory
    places = [at for at, items in enumerate(requests) if items[-1].text.startswith(ASKS_SUMMARY)]
    assert measures.side_calls == measures.compactions == len(places) == len(atif["subagent_trajectories"]) > 1
    for number, at in enumerate(places):
        before, (*history, last), after = requests[at - 1 : at + 2]
        assert [item.source for item in (*history, last)].count("system") == 1 and last.source == "user"
        assert history == before[: len(history)] and forbids_tools(talk.provider.requests[at])
        assert after[:2] == before[:2] and after[2].text == f"{SUMMARY}Summary {number}."
        assert not {item.answers for item in history if item.answers} & {item.answers for item in after}
        assert_paired(after)


async def test_an_old_long_command_keeps_its_first_line():
    heredoc = bash("cat > notes <<END\n" + "text\n" * 500 + "END")
    async with talking(in_turn(heredoc, *[bash("seq 9000")] * 6, Reply()), told=8192) as talk:
        await talk.act()
        calls = [use.arguments for items in talk.requests for item in items for use in item.uses]
    assert any(r"<<END\n[2521 characters removed" in arguments for arguments in calls)


async def test_without_a_summary_eviction_masks():
    async with talking(busy(12, summary=""), told=8192, compaction="structured_eviction") as talk:
        assert await talk.act() == "0"
        assert MASK.search(str(talk.requests[-1])) and SUMMARY not in str(talk.requests) and not talk.provider.overflows


async def test_with_no_compaction_the_history_only_grows_and_overflows():
    async with talking(busy(200), told=8192, compaction="none") as talk:
        with pytest.raises(PromptTooLongError):
            await talk.act()
        assert all(after[: len(before)] == before for before, after in pairwise(talk.requests))
    assert talk.caller.causes == [Cause.CONTEXT_WINDOW]


@pytest.mark.parametrize(("told", "strategy"), [(None, STRATEGIES[0]), (32_768, STRATEGIES[1])])
async def test_it_recovers_where_the_window_is_unknown_or_smaller_than_it_was_told(told, strategy):
    async with talking(busy(10, size=400), told=told, real=4096, compaction=strategy) as talk:
        assert await talk.act() == "0"
        measures = talk.trajectory.measures
    assert (talk.caller.causes, measures.turns, measures.conversations) == ([], 11, 1)
    assert measures.failed_calls == talk.provider.overflows > 0


async def test_an_instruction_that_cannot_fit_is_sent_once():
    async with talking(busy(1), told=4096, task="word " * 4000) as talk:
        with pytest.raises(PromptTooLongError):
            await talk.act()
    assert len(talk.provider.requests) == 1


async def test_the_protected_turn_is_itself_capped():
    many = Reply("", tool_calls=(ToolCall("bash", {"command": "seq 9000"}),) * 9)
    async with talking(in_turn(many, Reply()), told=4096) as talk:
        await talk.act()
        results = [item.text for item in talk.requests[-1] if item.source == "tool"]
    assert len(results) == 9 and all(text.startswith("1\n") and text.endswith("9000\n") for text in results)
    assert not talk.provider.overflows


async def test_a_pinned_limit_as_large_as_the_window_leaves_room_for_a_history():
    async with talking(in_turn(bash("seq 9000"), Reply()), told=8192) as talk:
        await talk.agent.act(replace(talk.work, endpoint=replace(talk.work.endpoint, pinned_limit=8192)))
        assert len(talk.requests[-1][-1].text) > 2500


async def test_a_large_window_sends_no_limit_and_anthropics_cache_is_marked_where_the_prefix_ends():
    async with talking(in_turn(Reply()), told=200_000) as talk:
        await talk.act()
    assert talk.provider.requests[0].limit is None
    async with talking(in_turn(bash("true"), bash("true"), Reply()), Api.MESSAGES) as talk:
        await talk.act()
    for request in talk.provider.requests:
        shared, own = request.body["messages"][0]["content"]
        assert (shared["text"], shared["text"] + own["text"], "cache_control" in shared) == (PREFIX, TASK, True)
        assert str(request.body).count("cache_control") <= 4


class Improviser:
    """Stands in for the client. Its replies are of any shape and size, and its tokens of any density."""

    def __init__(self, rng, window):
        self.rng, self.window, self.density, self.requests = rng, window, rng.uniform(0.9, 2), []

    def text(self, most):
        piece = self.rng.choice(["word ", "日本", '"\\\n', "\x01"])
        return piece * (int(most * self.rng.random() ** 3) // len(piece.encode()))

    async def reply(self, endpoint, system, history, tools, options):
        dialect, server, rng = DIALECTS[endpoint.api], SERVERS[endpoint.api], self.rng
        body = dialect.body("m", system, history, tools) | dialect.limit(options.limit, "max_tokens")
        request = server.read("", "m", body, {}, len(self.requests))
        tokens = int(request.input_tokens * self.density)
        assert tokens + options.limit <= self.window
        self.requests.append((PROTOCOLS[endpoint.api].transcript.read_request(body), options.text_only))
        calls = 0 if options.text_only else rng.choice([0, 1, 1, 1, 2, 12])
        room = options.limit * 3 // (calls + 2)
        made = tuple(ToolCall("write", {"path": "p", "content": self.text(room)}) for _ in range(calls))
        reply = Reply(self.text(room), tokens, thought=self.text(room), tool_calls=made)
        return dialect.read(server.whole(request, reply, produce(request, reply)), options.number)


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_any_history_fits_with_its_opening_whole_and_its_calls_answered(strategy):
    retold = 0
    for seed in range(12):
        rng = random.Random(seed)
        model = Improviser(rng, window := rng.choice([2048, 4096, 8192]))
        task, endpoint = "task " * rng.randrange(1, window // 10), Endpoint("", "", "m", GENERATING[seed % 4])
        context = ContextWindow(ModelConversation(model, endpoint, "System", TOOLS, [task]), window, strategy)
        for number in range(30):
            turn = await context.turn()
            results = [ToolResult(call, f"<{number}>{model.text(window * 4)}") for call in turn.calls]
            context.conversation.messages.append(results or f"<{number}>")
        turns = [items for items, aside in model.requests if not aside]
        for number, items in enumerate(turns[1:]):
            retold += items[-1].text.startswith(TOO_LONG)
            assert items[-1].text.startswith((f"<{number}>", TOO_LONG)), seed
        for items, _ in model.requests:
            assert [item.text for item in items[:2]] == ["System", task]
            assert_paired(items)
    assert 0 < retold < 12 * 30 / 2


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("strict", "model", "api"),
    [
        ("anthropic", "claude-opus-5-6", Api.MESSAGES),
        ("openrouter", "anthropic/claude-opus-5.6", Api.CHAT),
        ("openai", "gpt-5.6-terra", Api.RESPONSES),
        ("gemini", "gemini-3.8-flash", Api.GEMINI),
        ("deepseek", "deepseek-flash", Api.CHAT),
    ],
)
async def test_each_provider_takes_the_reasoning_that_compaction_and_a_rescue_leave(strict, model, api, strategy):
    async with talking(busy(8), api, told=8192, compaction=strategy, strict=strict, model=model) as talk:
        await talk.act()
        await talk.agent.rescue(talk.work, "A check failed.")
        assert (talk.provider.rejected, talk.caller.causes) == ([], []) and talk.trajectory.measures.compactions
