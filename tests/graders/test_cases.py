import pytest

from evenhand.graders import mathematics
from evenhand.graders.answers import Expected, grade_reply
from evenhand.records.check import Status
from tests.graders.cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.answer[:20])
async def test_a_reply_gets_the_verdict_that_a_reader_gives(case):
    expected = Expected(case.answer, case.question, case.options)
    replies = (*case.right, *case.wrong)
    found = {reply: await grade_reply("default", reply, expected, cut=case.cut) for reply in replies}
    assert [reply for reply in replies if found[reply].status is Status.PASS] == list(case.right)


@pytest.mark.parametrize(
    ("grader", "reply", "cut", "miss"),
    [
        ("default", "Answer: Cusco", False, None),
        ("default", "Lima is big.\nAnswer: Cusco", False, None),
        ("default", "Lima or Cusco", False, "holds_answer"),
        ("exact", "It is Lima.", False, "holds_answer"),
        ("default", "<think>Lima", False, "no_answer"),
        ("default", "Let me think of Lima and", True, "cut_off"),
        ("contains", "Let me think of Lima and", True, "cut_off"),
    ],
)
async def test_a_miss_says_when_the_form_of_the_reply_may_be_its_cause(grader, reply, cut, miss):
    finding = await grade_reply(grader, reply, Expected("Lima", "Capital of Peru?"), cut=cut)
    assert (finding.status, finding.miss) == (Status.FAIL, miss)


async def test_the_grader_math_takes_for_a_formula_what_could_be_text():
    verdicts = [(await grade_reply(grader, r"\boxed{yx}", Expected("xy"))).status for grader in ("default", "math")]
    assert verdicts == [Status.FAIL, Status.PASS]


async def test_a_formula_that_takes_too_long_fails_and_the_next_is_compared(monkeypatch):
    expected = Expected(r"\sqrt{8}")
    with monkeypatch.context() as patched:
        patched.setattr(mathematics, "SECONDS", 0.3)
        finding = await grade_reply("default", r"\boxed{9^{9^{9^9}} + x!!!}", expected)
    assert finding.status is Status.FAIL and "took more than" in finding.detail
    assert (await grade_reply("default", r"\boxed{2\sqrt2}", expected)).status is Status.PASS
