"""A judge's agreement with labels. These are model-labelled, and the judges are scripted."""

import json
from decimal import Decimal

import pytest

import evenhand
from evenhand import InputError
from evenhand.providers.scripted import ScriptedProvider
from tests import runs
from tests.judges.panel import by_name, judged_by, quiz, sound

# To the sound judge: 4 true passes, 2 false passes, 1 false fail, and 3 true fails of which one is empty.
ROWS = [("Lima", "pass")] * 4 + [("Not Lima", "FAIL")] * 2 + [("The City of Kings", "yes")] + [("Quito", "0")] * 2
LABELS = "question,reference,answer,label\n" + "".join(
    f"Peru's capital?,Lima,{a},{b}\n" for a, b in [*ROWS, ("", "no")]
)


async def test_the_command_counts_each_judge_and_the_panel(tmp_path):
    async with ScriptedProvider(by_name) as provider:
        judges = (
            part for name in ("sound", "kind", "harsh") for part in ("--judge-model", name, "--prices", f"{name}=2,10")
        )
        ended = await runs.evenhand(
            *("agreement", quiz(tmp_path, LABELS), *judges, "--base-url", provider.url),
            *("--fail-under", "0.8", "--out", tmp_path / "run"),
        )
    assert ended.status == 5 and "Passed, but labelled fail: 5, 6" in ended.out
    assert "The panel 70.0% 39.7% to 89.2% 0.40 2 of 5 1 of 5" in " ".join(ended.out.split())
    found = await evenhand.agreement(tmp_path / "run")
    assert [(one.judge, one.rate, one.kappa, len(one.false_passes)) for one in found.judges] == [
        ("custom/harsh", 0.5, 0, 0),
        ("custom/kind", 0.6, 0.2, 4),
        ("custom/sound", 0.7, 0.4, 2),
    ]
    assert (found.max_usd, found.spent_usd) == (1, provider.bill)
    for one in found.judges:
        assert one.cost_usd == sum(usd for request, usd in provider.bills if f"custom/{request.model}" == one.judge)


async def test_no_rate_is_given_while_a_verdict_is_missing(tmp_path):
    labels = quiz(tmp_path, LABELS)
    async with ScriptedProvider(by_name) as provider:
        found = await evenhand.agreement(labels, **judged_by(provider, "sound", "vague", limit=2, out=tmp_path / "a"))
    assert (found.status, found.panel.rate, found.panel.kappa, found.panel.bounds) == ("partial", None, None, (0, 1))
    assert [(one.rate, one.no_verdict, one.unreadable_replies) for one in found.judges] == [(1, 0, 0), (None, 2, 6)]

    async with ScriptedProvider(lambda request: sound(request, output_tokens=500)) as provider:
        capped = await evenhand.agreement(labels, **judged_by(provider, "j", max_usd="0.02", out=tmp_path / "b"))
        assert capped.panel.rate is None and 0 < provider.bill <= Decimal("0.02")
        await evenhand.resume(capped.folder, max_usd="1")
    assert (await evenhand.agreement(capped.folder)).panel.rate == 0.7


async def test_answer_is_the_reference_beside_a_response_and_a_label_must_be_plain(tmp_path):
    rows = [{"prompt": "Capital?", "answer": "Lima", "response": "Quito", "correct": label} for label in (False, 0.5)]
    path, options = tmp_path / "labels.json", {"judge_model": "scripted/good", "out": tmp_path / "run"}
    path.write_text(json.dumps(rows))
    with pytest.raises(InputError, match=r"the label '0\.5' is not pass or fail"):
        await evenhand.agreement(path, **options)
    path.write_text(json.dumps(rows[:1]))
    found = await evenhand.agreement(path, **options)
    assert (found.panel.true_fails, found.panel.kappa, found.scripted) == (1, None, True)


async def test_answers_to_one_question_count_as_one_in_the_interval(tmp_path):
    rows = (f"Capital {n % 4}?,Lima,{'Lima' if n % 2 else 'Quito'},pass\n" for n in range(20))
    labels = quiz(tmp_path, "question,reference,answer,label\n" + "".join(rows))
    async with ScriptedProvider(sound) as provider:
        found = await evenhand.agreement(labels, **judged_by(provider, "j", out=tmp_path / "run"))
    # Clopper-Pearson for 2 of 4. Twenty rows apart would give 30% to 70%.
    assert found.panel.interval == pytest.approx((0.0676, 0.9324), abs=1e-4)
