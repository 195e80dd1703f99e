import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.graders import patterns
from evenhand.graders.answers import GRADERS, Expected, grade_reply
from evenhand.records.check import Status

OPTIONS = ("Paris", "Rome", "A small town", "Both A and B")


def passes(grader, reply, answer, **more):
    return asyncio.run(grade_reply(grader, reply, Expected(answer, **more))).status is Status.PASS


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("18.00", "18"),
        ("She has 9 eggs left.\nA: 18", "18"),
        ("#### 1. Eggs\n9 are left.\n#### 2. Money\nShe makes **$18** a day from 9 eggs.", "18"),
        ("9 * 2 = 18\n#### 18", "18"),
        ("**Final Answer:** $18 a day for 9 eggs", "18"),
        ("### Final Answer\n\n$$\n\\boxed{18}\n$$\nCheck: 16 - 7 = 9.", "18"),
        ("So the profit is \\(\\boxed{\\$70{,}000}\\).", "70000"),
        ("The answer is 18. That is 2 more than before.", "18"),
        ("Answer: 9 × 2 = 18 dollars (for 9 eggs)", "18"),
        ("The answer is 12. Wait, I miscounted.\nAnswer: 18", "18"),
        ("<think>Answer: 1. Answer: 2. Answer: 3.</think>It is 18.", "18"),
        ("Therefore she makes $18 from her 16 eggs.\n\nLet me know if you need more!", "18"),
        ("<answer>18</answer>", "18"),
        ("答案是18。", "18"),
        ("The temperature falls to −10°C.", "-10"),
        ("Answer: -$10", "-10"),
        ("Answer: 1,234,567.5", "1 234 567,5"),
        ("Answer: 1.234.567", "12,34,567"),
        ("$\\boxed{\\frac{1}{2}}$", "0.5"),
        ("1 1/2 cups", "1.5"),
        ("50%", "0.5"),
        ("Answer: 50", "50%"),
        ("$1.2 million", "1200000"),
        ("3 \\times 10^{8} m/s", "3E+08"),
        ("It is 24 m^2", "24"),
        ("0.3", "0.30000000000000004"),
        ("3.14", "3,14"),
    ],
)
def test_a_number_as_models_give_it(reply, answer):
    assert passes("numeric", reply, answer, question="Her ducks lay 16 eggs.")
    assert passes("default", reply, answer, question="Her ducks lay 16 eggs.")


@pytest.mark.parametrize(
    "reply",
    [
        *("180", "-18", "1.8", "18.5", "18,000", "0.18", "18/5", "18.000001", "x18", "eighteen?"),
        *("16 17 18", "16, 17, 18", "16,17,18", "16\n17\n18", "- 17\n- 18", "17-18", "17 or 18", "between 17 and 18"),
        *("Answer: 18 or 19", "Answer: 18, 19, 20", "Answer: 18 (or 19)", "Answer: 18 + 1", "**18** or 19"),
        *("\\boxed{17} or \\boxed{18}", "Answer: 16\nAnswer: 17\nAnswer: 18", "First 18.\nAnswer: 19"),
        *("It is 16. It is 17. It is 18.", "1. 16\n2. 17\n3. 18", "The answer is not 18."),
        *("<think>It is 18", "<think>18</think>"),
    ],
)
def test_a_wrong_or_hedged_number_fails(reply):
    assert not passes("numeric", reply, "18")


def test_large_numbers_are_exact():
    assert not passes("numeric", "12345678901234567891", "12345678901234567890")
    assert not passes("numeric", "5000%", "50%")


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        *((reply, "B") for reply in ("B", "b", "(B)", "**B.**", "B) Rome", "rome", "Rome.", "\\boxed{\\text{B}}")),
        ("A is wrong, and so is C.\nAnswer: B", "B"),
        ("The correct answer is **B. Rome**, not Paris.", "B"),
        ("The answer is B because Paris is in France.", "B"),
        ("The answer is (b).", "B"),
        ("B\n\nA. Paris is in France.", "B"),
        ("I think it is B.", "B"),
        ("The correct option is B.", "B"),
        ("Answer: Rome", "B"),
        ("The correct answer is B as it lies in Italy.", "B"),
        ("B is wrong.", None),
        ("A small town", "C"),
        ("Answer: D. Both A and B", "D"),
        *((reply, None) for reply in ("A B C D", "A, B, C, D", "A\nB\nC\nD", "ABCD", "A or B", "A/B", "(A) (B)")),
        *((reply, None) for reply in ("Answer: A or B", "Answer: A, B", "Answer: A B C D", "Answer: A) x B) y")),
        *((reply, None) for reply in ("A. Paris\nB. Rome", "Answer: A\nAnswer: B\nAnswer: C", "Paris Rome")),
        *((reply, None) for reply in ("A hard question.", "The answer is a city.", "It is not B.", "E")),
        ("\\boxed{A}, \\boxed{B}", None),
        ("Answer:\nA\nB\nC\nD", None),
    ],
)
def test_choice(reply, letter):
    assert [one for one in "ABCD" if passes("choice", reply, one, options=OPTIONS)] == list(letter or "")


@pytest.mark.parametrize(
    ("grader", "answer", "right", "wrong"),
    [
        ("exact", "Café", " Cafe\u0301\n", "café"),
        ("exact", "42", "42", "42.0"),
        ("default", "New\u00a0York", " new york ", "Not New York"),
        ("exact", "007", "007", "7"),
        ("contains", "no", "Well, NO.", "I know"),
        ("contains", "4", "It is 4.", "42, 4.5 and 0.4"),
        ("contains", "東京", "首都は東京です", "京都"),
        ("contains", "C++ (a)", "Use c++\n(a)!", "C (a)"),
        ("regex", r"^\d{4}$", "2024", "in 2024"),
    ],
)
def test_text_graders(grader, answer, right, wrong):
    assert passes(grader, right, answer)
    assert not passes(grader, wrong, answer)


@pytest.mark.parametrize("grader", GRADERS)
def test_an_empty_reply_never_passes(grader):
    assert not passes(grader, " \n", ".*" if grader == "regex" else "0")


def test_a_slow_pattern_is_cut_off(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    finding = asyncio.run(grade_reply("regex", "a" * 200 + "!", Expected("^(a|aa)+$")))
    assert (finding.status, finding.doubtful) == (Status.FAIL, True)
    assert "took more than" in finding.detail


PIECES = ["Answer:", "\\boxed{", "####", " or ", "\\frac{1}{0}", "e999", "/0", "**", *"12ABa.,-=()}%\n é٣²"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_reply_is_right_for_two_answers(reply):
    assert sum(passes("numeric", reply, answer) for answer in ("1", "2", "12", "21", "-1")) <= 1
    assert sum(passes("choice", reply, letter, options=OPTIONS) for letter in "ABCD") <= 1


async def test_jnr_is_jr():
    expected = Expected("Harry Connick Jnr", "Who recorded the soundtrack?")
    found = [await grade_reply("default", f"Harry Connick {suffix}", expected) for suffix in ("Jr.", "Sr.")]
    assert [one.status for one in found] == ["PASS", "FAIL"]


@pytest.mark.parametrize("grader", ["default", "math"])
@pytest.mark.parametrize("answer", [r"\text{4:30 p.m.}", r"4:30 \text{ p.m.}"])
def test_a_time_of_day_in_latex_is_no_ratio(grader, answer):
    times = (r"4:30 \text{ p.m.}", r"\text{4:30 p.m.}", r"4:30 \text{ a.m.}", r"2:15 \text{ p.m.}")
    assert [passes(grader, f"So \\boxed{{{time}}}.", answer) for time in times] == [True, True, False, False]
