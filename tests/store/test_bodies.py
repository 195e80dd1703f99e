"""A conversation is stored once, and each of its requests and replies comes back byte for byte."""

import asyncio
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand import InputError, Role
from evenhand.records.call import Sent, Settled, Source
from evenhand.records.errors import StoreError
from evenhand.shards.joining import join
from evenhand.store.evidence import MIGRATIONS, Evidence
from evenhand.store.folder import reading, writing
from evenhand.store.sqlite import connect
from tests.sizes import sized

TURNS = 60
MARK = {"cache_control": {"type": "ephemeral"}}
# Few texts, so that they come again in other places.
PIECES = st.binary(max_size=30) | st.sampled_from([b'"', b'"%s"' % (b"a" * 17), b'"%s' % (b"ab" * 400), b'{"role":"'])
EDITS = st.tuples(st.integers(0, 30), st.integers(0, 3), st.lists(PIECES, max_size=8))
CALLS = st.tuples(st.sampled_from("uv"), st.sampled_from([Role.AGENT, Role.USER]), st.integers(0, 2), st.lists(EDITS))


def put(evidence, unit, request, response=b"", role=Role.AGENT, path="/responses"):
    call = evidence.put_sent(Sent(unit, 0, role, "m", path, 0, request=request))
    evidence.put_settled(call, Settled(Source.COMPUTED, response=response))
    return unit, request, response


def bodies(evidence, unit=None):
    return [(call.sent.unit, call.sent.request, call.settled.response) for call in evidence.calls(unit, bodies=True)]


@given(st.lists(CALLS, min_size=4, max_size=25))
@settings(max_examples=sized(8, 25))
def test_bodies_are_rebuilt_exactly_however_they_were_edited(calls):
    with closing(connect(Path(":memory:"), MIGRATIONS)) as db:
        evidence, sent = Evidence(db), []
        conversations = [[b'"turn %d of conversation %d",' % (n % 7, own) for n in range(20)] for own in range(3)]
        for unit, role, which, edits in calls:
            pieces = conversations[which]
            for at, dropped, added in edits:
                pieces[at : at + dropped] = added
            sent.append(put(evidence, unit, b"".join(pieces), b"".join(pieces[::-2]), role))
        assert bodies(evidence) == sent
        assert bodies(evidence, "u") == [call for call in sent if call[0] == "u"]


def noise(seed, size=2000):
    """It deflates to half, and no further."""
    return f"Every text starts with the same words as every other. {random.Random(seed).randbytes(size // 2).hex()}"


TOOLS = [{"name": f"tool{n}", "description": noise(-n), "parameters": {"type": "object"}} for n in range(1, 6)]


def turns(count, seed=0):
    return [{"role": ("user", "assistant")[n % 2], "content": noise(seed + n)} for n in range(count)]


def tools_last(n):
    yield {"messages": turns(n), "model": "m", "tools": TOOLS}


def limit_first_and_moving_marks(n):
    marked = [
        turn | {"content": [{"type": "text", "text": turn["content"], **(MARK if at in (n - 1, n - 3) else {})}]}
        for at, turn in enumerate(turns(n))
    ]
    yield {"max_tokens": 16384 - n, "messages": marked, "system": [{"text": noise(-9), **MARK}], "tools": TOOLS}


def clock_in_the_system_prompt(n):
    contents = [{"role": "user", "parts": [{"text": turn["content"]}]} for turn in turns(n)]
    yield {"systemInstruction": {"parts": [{"text": f"It is 10:{n}."}]}, "contents": contents, "tools": TOOLS}


def old_results_masked(n):
    masked = [turn | {"content": "[masked]"} if at % 2 and at < n - 9 else turn for at, turn in enumerate(turns(n))]
    yield {"input": masked, "tools": TOOLS}


def compacted(n):
    yield {"messages": turns(n) if n < 40 else [*turns(1), *turns(1, 500), *turns(n)[35:]], "tools": TOOLS}


def with_a_subagent_and_titles(n):
    yield {"tools": TOOLS, "messages": turns(n)}
    yield {"messages": [{"role": "user", "content": f"Give a title to turn {n}."}]}
    yield {"tools": TOOLS, "messages": turns(n % 20 + 1, 1000)}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "shape",
    [
        *(tools_last, limit_first_and_moving_marks, clock_in_the_system_prompt),
        *(old_results_masked, compacted, with_a_subagent_and_titles),
    ],
)
def test_a_long_conversation_is_stored_once(shape, indent):
    requests = [json.dumps(body, indent=indent).encode() for n in range(1, TURNS + 1) for body in shape(n)]
    with closing(connect(Path(":memory:"), MIGRATIONS)) as db:
        evidence = Evidence(db)
        sent = [
            put(evidence, "u", request, json.dumps({"id": "r", "tools": TOOLS}).encode() * 3)
            for request in requests[:1]
        ]
        sent += [put(evidence, "u", request) for request in requests[1:]]
        assert bodies(evidence) == sent
        stored = "SELECT sum(length(request)), sum(length(response)) FROM calls JOIN settlements ON call = id"
        asked, echoed = db.execute(stored).fetchone()
    # Each call that offers tools brings one new text.
    assert asked < 0.8 * len(noise(0)) * sum(b'"tools"' in request for request in requests)
    assert echoed < 1000 + 10 * len(requests)


def conversation_in(folder, unit):
    with writing(folder) as evidence:
        return [put(evidence, unit, json.dumps(body).encode(), b"ok") for n in range(5) for body in tools_last(n)]


def test_joined_conversations_still_follow_their_own_requests(tmp_path):
    sent = []
    for unit in "ab":
        sent += conversation_in(tmp_path / unit, unit)
        join(tmp_path / unit, tmp_path / "both")
    with reading(tmp_path / "both") as evidence:
        assert bodies(evidence) == sent


@pytest.mark.parametrize(
    "damage", ["DELETE FROM calls WHERE id = 2", "UPDATE calls SET request = substr(request, 1, 40) WHERE id = 3"]
)
def test_a_request_that_cannot_be_rebuilt_is_not_guessed(tmp_path, damage):
    sent = conversation_in(tmp_path, "u")
    with closing(sqlite3.connect(tmp_path / "run.sqlite", isolation_level=None)) as db:
        db.execute(damage)
    with pytest.raises(InputError, match="a call's body"), reading(tmp_path) as evidence:
        assert next(evidence.calls(bodies=True)).sent.request == sent[0][1]
        bodies(evidence)


def test_a_short_record_is_what_was_written_or_nothing(tmp_path):
    with writing(tmp_path) as evidence:
        first = evidence.put_sent(Sent("u", 0, Role.AGENT, "m", "/", 0, request=b"first"))
        put(evidence, "u", b"second", b"sooner")
        assert evidence.short_record("u") is None
        evidence.put_settled(first, Settled(Source.COMPUTED, response=b"later"))
        assert evidence.short_record("u") == list(evidence.calls("u", bodies=True))
        put(evidence, "u", b"long" * 20_000)
        assert evidence.short_record("u") is None


async def test_calls_that_are_queued_together_are_committed_together_and_fail_alone(tmp_path):
    def sent(request, limit=None):
        return Sent("u", 0, Role.AGENT, "m", "/", 0, limit_asked=limit, request=request)

    with writing(tmp_path) as evidence:
        statements = []
        evidence._db.set_trace_callback(statements.append)
        assert await asyncio.gather(*(evidence.queue_sent(sent(text)) for text in (b"a", b"b"))) == [1, 2]
        assert [statement.split()[0] for statement in statements] == ["BEGIN", "INSERT", "INSERT", "COMMIT"]

        given_up = evidence.queue_settled(1, Settled(Source.COMPUTED, response=b"A"))
        given_up.cancel()
        queued = [evidence.queue_sent(one) for one in (sent(b"c"), sent(b"too large", 2**70), sent(b"d"))]
        first, failure, last = await asyncio.gather(*queued, return_exceptions=True)
        assert (first, type(failure), last) == (3, OverflowError, 4)
        stored = [(call.sent.request, call.settled.response) for call in evidence.calls(bodies=True)]
    assert stored == [(b"a", b"A"), (b"b", b""), (b"c", b""), (b"d", b"")]


async def test_what_is_queued_can_be_written_without_waiting(tmp_path):
    with writing(tmp_path) as evidence:
        queued = evidence.queue_sent(Sent("u", 0, Role.AGENT, "m", "/", 0))
        assert [*evidence.calls()] == []
        evidence.flush()
        assert len([*evidence.calls()]) == 1
    assert await queued == 1


async def test_on_a_full_disk_each_queued_call_is_either_on_record_or_refused(tmp_path):
    requests = (b"a", random.Random(0).randbytes(200_000), b"b")
    with writing(tmp_path) as evidence:
        failures = []
        evidence.on_failure = failures.append
        evidence._db.execute("PRAGMA max_page_count = 1")
        queued = [evidence.queue_sent(Sent("u", 0, Role.AGENT, "m", "/", 0, request=one)) for one in requests]
        first, failure, last = await asyncio.gather(*queued, return_exceptions=True)
        assert (first, type(failure), last) == (1, StoreError, 2)
        assert "full" in failures[0]
        assert [call.sent.request for call in evidence.calls(bodies=True)] == [b"a", b"b"]
