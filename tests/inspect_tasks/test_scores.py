"""Inspect's scores and messages, read without Inspect."""

import math

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from evenhand.benchmarks.inspect_tasks.scores import (
    ScoreChoiceError,
    conversation_of,
    finding_of,
    metrics_of,
    number_of,
    question_of,
)


def verdict(value, name="s", min_score=None, **more):
    found = finding_of({"s": {"value": value, **more}}, name, check="score", min_score=min_score)
    return str(found.status), found.credit


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["C", 1, 1.0, True, "yes", "True", "1"], ("PASS", 0)),
        (["I", "N", 0, False, "No", "0.0"], ("FAIL", 0)),
        (["P", 0.5, "0.5"], ("FAIL", 0.5)),
        ([math.nan, None, "NOT SCORED", "c", "inf", "", 10**400, {}], ("INFRA", 0)),
    ],
)
def test_a_value_means_what_it_does_to_inspect_and_no_number_is_no_zero(values, expected):
    assert [verdict(value) for value in values] == [expected] * len(values)


def test_a_sample_that_its_scorer_leaves_out_for_the_models_fault_is_a_miss():
    assert verdict(math.nan, reason="refusal") == ("FAIL", 0)
    assert verdict(math.nan, "s.key", reason="grader_failed") == ("INFRA", 0)


def test_another_scale_needs_its_least_score():
    assert [verdict(value, min_score=7)[0] for value in (1, 6.9, 7, 10)] == ["FAIL", "FAIL", "PASS", "PASS"]
    with pytest.raises(ScoreChoiceError, match="is 7, which is not from 0 to 1"):
        verdict(7)


def test_a_dict_is_decided_by_one_key_and_all_its_numbers_are_metrics():
    value = {"safe": "C", "useful": 0.25, "label": "odd"}
    assert (verdict(value, "s.safe"), verdict(value, "s.useful")) == (("PASS", 0), ("FAIL", 0.25))
    assert metrics_of({"s": {"value": value}, "s2": {"value": "I"}}) == {"s.safe": 1, "s.useful": 0.25, "s2": 0}
    for bad, name, words in ((value, "s", "s.safe, s.useful"), ([1], "s", "a list"), ("C", "s.x", "one value")):
        with pytest.raises(ScoreChoiceError, match=words):
            verdict(bad, name)


@seed(1)
@settings(max_examples=100, deadline=None)
@given(st.one_of(st.floats(), st.integers(), st.text("CIPN01.eyes-", max_size=4), st.none()))
def test_only_a_whole_score_passes(value):
    number = number_of(value)
    if number is None or 0 <= number <= 1:
        assert (verdict(value)[0] == "PASS") == (number == 1)


def test_messages_become_a_conversation():
    picture = [{"type": "text", "text": "What is it?"}, {"type": "image", "image": "data:"}]
    call = {"id": "1", "function": "look", "arguments": {"at": "it"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": picture},
        {"role": "assistant", "content": [{"type": "reasoning", "reasoning": "Hm."}], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "", "error": {"message": "Too dark."}},
        {"role": "user", "content": "Guess."},
        {"role": "assistant", "content": "A cat."},
    ]
    assert conversation_of(messages).lines() == [
        ("user", "What is it?\n[image]"),
        ("agent calls", 'look {"at":"it"}'),
        ("tool", "Too dark."),
        ("agent", ""),
        ("user", "Guess."),
        ("agent", "A cat."),
    ]
    assert question_of({"input": messages[1:2], "choices": ["cat", "dog"]}) == "What is it?\n[image]\n\nA) cat\nB) dog"
