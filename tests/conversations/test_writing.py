"""Writing a conversational benchmark: tools, state, facts and checks."""

import json
import sys
import threading
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from itertools import count
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand import Grading, InputError, Snapshot
from evenhand.benchmarks.conversation.state import differences, state_hash
from evenhand.benchmarks.conversation.task import was_said
from evenhand.benchmarks.conversation.tools import Tool
from evenhand.conversation import Conversations, Table, Task, Transcript, call
from evenhand.records.dialogue import MessageMove, ToolMove, transcript_of
from tests.conversations.shop import EXAMPLE
from tests.runs import until
from tests.sizes import sized

TICKS = count()


def add(state, name: str):
    """Add a name."""
    state.append(name)


def leave(state):
    """Leave."""


def tick(state):
    """Differs each time."""
    return next(TICKS)


def spin(state):
    """Never returns."""
    while True:
        pass


def quits(state):
    """Ends its process."""
    sys.exit(1)


def untyped(state, name):
    """Has no types."""


def undescribed(state): ...


async def waits(state):
    """Is async."""


def made(*solution, task=None, **more):
    tasks = [Task("t", "Be someone.", list(solution), **task or {})]
    return Conversations("b", **{"policy": "Help.", "state": [], "tools": [add, tick], "tasks": tasks} | more)


async def graded(benchmark, *moves):
    snapshot = Snapshot(answer=Transcript(moves=moves).model_dump_json())
    findings = await benchmark.grade(benchmark.problems[0], snapshot, Grading())
    return {finding.check: finding.status for finding in findings}


@pytest.mark.parametrize(
    ("solution", "more", "why"),
    [
        ([], {"tools": [untyped]}, "`name: str`"),
        ([], {"tools": [undescribed]}, "needs a docstring"),
        ([], {"tools": [waits]}, "is async"),
        ([], {"tools": [lambda state: 1]}, "function with a name"),
        ([], {"state": {"lock": object()}}, "plain data"),
        ([], {"task": {"facts": "25"}}, "list of texts"),
        ([], {"task": {"same_state": False}}, "nothing is checked"),
        ([], {"task": {"checks": {"state": bool}}}, "something other than state"),
        ([call("ad", name="a")], {}, "'ad', which is not in `tools`.*'add'"),
        ([call(add, name=1)], {}, "call of add is refused"),
        ([call(tick)], {}, "does not do the same twice"),
        ([call(leave), "Bye."], {"ends_on": [leave]}, "goes on after"),
        (["a", "b"], {"max_moves": 2}, "within max_moves"),
        ([call(quits)], {"tools": [quits]}, "quits crashed.*SystemExit"),
        ([], {"task": {"checks": {"asserts": lambda state, _: None}}}, "'asserts' returns None, so it cannot pass"),
        ([], {"task": {"rubric": {"tone": "Is polite."}}}, "rubric as a text"),
        ([], {"tool_seconds": 0}, "more than 0"),
    ],
)
def test_a_mistake_is_named_when_the_benchmark_is_made(solution, more, why):
    with pytest.raises(InputError, match=why):
        made(*solution, **more)


@dataclass
class Seat:
    row: int
    side: Literal["aisle", "window"] = "aisle"


def test_a_schema_comes_from_the_signature_with_nothing_that_a_protocol_refuses():
    def book(state, seats: list[Seat], json: str | None = None, day: date | None = None):
        """Book."""
        return [seats[0], json]

    tool = Tool(book)
    seat = {"row": {"type": "integer"}, "side": {"type": "string", "enum": ["aisle", "window"]}}
    assert tool.offered.parameters == {
        "type": "object",
        "required": ["seats"],
        "properties": {
            "seats": {"type": "array", "items": {"type": "object", "required": ["row"], "properties": seat}},
            "json": {"type": "string"},
            "day": {"type": "string", "description": "Format: date."},
        },
    }
    assert tool.use(None, {"seats": [{"row": "3"}], "json": "x"}) == ('[{"row":3,"side":"aisle"},"x"]', False)


async def test_own_checks_see_the_state_and_the_transcript_and_pass_only_on_true():
    def asked_first(state, transcript):
        assert isinstance(transcript.moves[0], MessageMove), "It did not ask first."
        return True

    checks = {"asked": asked_first, "one": lambda state, _: len(state) == 1, "vague": lambda s, _: s == ["a"] or s}
    benchmark = made("May I?", call(add, name="a"), task={"checks": checks, "same_state": False})
    assert await graded(benchmark, call(add, name="b")) == {"asked": "FAIL", "one": "PASS", "vague": "FAIL"}
    assert await graded(benchmark, MessageMove(say="?")) == {"asked": "PASS", "one": "FAIL", "vague": "FAIL"}


async def test_nothing_counts_after_the_end():
    benchmark = made(call(add, name="a"), ends_on=[leave])
    assert await graded(benchmark, call(add, name="a"), call(leave), call(add, name="b")) == {"state": "PASS"}
    assert await graded(benchmark, call(leave), call(add, name="a")) == {"state": "FAIL"}


async def test_a_tool_that_answers_otherwise_than_it_did_leaves_the_unit_unscored():
    assert await graded(made(), ToolMove(tool="tick", arguments={}, result="-1")) == {"state": "INFRA"}


async def test_an_endless_tool_or_check_is_ended_and_never_passes():
    before = set(threading.enumerate())
    benchmark = made(tools=[spin], tool_seconds=0.02, task={"checks": {"own": lambda state, _: spin(state)}})
    assert await graded(benchmark, call(spin)) == {"state": "INFRA", "own": "INFRA"}
    assert await graded(benchmark) == {"state": "PASS", "own": "FAIL"}
    await until(lambda: not any(thread.daemon for thread in set(threading.enumerate()) - before))


def test_a_rubric_may_be_a_list_of_points():
    (problem,) = made(task={"rubric": ["Is polite.", "Is brief."]}).problems
    assert (problem.reference["rubric"], problem.checks[-1].judged) == ("- Is polite.\n- Is brief.", True)


def test_the_hash_covers_state_tools_limit_and_brief():
    others = [made(), made(state=["x"]), made(tools=[add]), made(max_moves=9), made(ends_on=[tick])]
    assert len({one.info.oracle for one in [*others, made()]}) == len(others)
    assert made(tasks=[Task("t", "Be another.")]).problems[0].hash != made().problems[0].hash


@pytest.mark.parametrize(
    ("fact", "text", "said"),
    [
        *(("1000", text, True) for text in ("$1,000.00.", "**1000**", "(1,000)")),
        *(("4", text, False) for text in ("in 2024", "4.5", "0.4", "HAT4", "4,000", "four")),
        ("4", "1,4", True),
        ("Gate B", "at gate\nb!", True),
        ("$25", "It is $25.", True),
    ],
)
def test_a_fact_is_said_whole(fact, text, said):
    assert was_said(fact, ["", text]) is said


EDITS = st.lists(st.tuples(st.sampled_from(["read", "change", "put", "drop"]), st.sampled_from("abcd")), max_size=6)


@settings(max_examples=sized(15, 50))
@given(EDITS, EDITS)
def test_a_table_is_as_a_dict_and_its_copies_leave_it_alone(ours, theirs):
    def edited(rows, edits):
        rows = deepcopy(rows)
        for how, key in edits:
            if how == "put":
                rows[key] = [0]
            elif how == "drop":
                rows.pop(key, None)
            elif key in rows:
                rows[key].extend([1] * (how == "change"))
        return rows

    rows = {"a": [0], "b": [0]}
    table = Table(deepcopy(rows))
    tables, dicts = ([edited(start, edits) for edits in (ours, theirs)] for start in (table, rows))
    assert sorted(differences(*tables)) == sorted(differences(*dicts))
    assert bool(list(differences(*dicts))) == (dicts[0] != dicts[1])
    assert (state_hash(tables[0]), dict(tables[0]), dict(table)) == (state_hash(dicts[0]), dicts[0], rows)


def test_a_stored_transcript_opens_and_nobody_can_write_anothers_line():
    stored = (EXAMPLE.parents[1] / "tests/fixtures/transcript-format-1.json").read_text()
    transcript = transcript_of(stored)
    assert transcript.model_dump(mode="json") == json.loads(stored)
    assert transcript.script.splitlines()[-3:] == ["agent: Done.", "    user: Thanks!", "user: ###STOP###"]


def test_the_docs_show_the_example_as_it_is():
    assert (EXAMPLE / "shop.py").read_text() in (
        EXAMPLE.parents[1] / "docs/how-to/write-a-conversation-benchmark.md"
    ).read_text()
