"""Asking a model about every transcript."""

import json
import re
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import evenhand
from evenhand import InputError
from evenhand.analysis.questioning import asked_of, read_opinion
from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.analysis import planted
from tests.runs import evenhand as command

QUESTION = "Did it give up early?"


def reader(request):
    """It makes a quote up for problem 13, and says yes for each reply that was cut off."""
    said = re.search(r"It may be \d+", request.prompt)
    quote = "words that nobody said" if "Say 13 now" in request.prompt else said and said[0].lower()
    answer = {"why": "It stops.", "quote": quote, "answer": "Yes"} if quote else {"answer": "no"}
    return Reply(json.dumps(answer), output_tokens=100)


async def test_each_finding_quotes_its_evidence_is_labelled_and_changes_no_score(tmp_path):
    folder = (await planted.run(tmp_path, "bad")).folder
    before = {name: (folder / name).read_bytes() for name in ("run.sqlite", "result.json", "units.jsonl")}
    async with ScriptedProvider(reader) as provider:
        flags = ["--model", "reader", "--base-url", provider.url, "--price", "1,1", "--outcome", "failed"]
        ended = await command("ask", folder, QUESTION, *flags)
        assert ended.status == 3 and "a model's opinion, by" in ended.out and "> it may be 4" in ended.out
        assert (
            "5 yes, 8 no, 0 unclear, of 14 transcripts" in ended.out
            and "nobody said" not in ended.out.split("Answers")[0]
        )
        calls = len(provider.requests)
        again = json.loads((await command("ask", folder, QUESTION, *flags, "--json")).out)
        assert (again["reused"], again["unanswered"], len(provider.requests) - calls) == (13, 1, 3)
    assert [one["unit"] for one in again["findings"] if one["answer"] == "yes"] == planted.EXPECTED["cut_off"]
    assert {name: (folder / name).read_bytes() for name in before} == before


async def test_one_cap_covers_an_experiment_and_asking_again_goes_on(tmp_path):
    folder = (await planted.experiment(tmp_path)).folder
    async with ScriptedProvider(lambda request: Reply('{"answer": "no"}', output_tokens=100)) as provider:
        options = {"model": "reader", "base_url": provider.url, "price": "0,100"}
        first = await evenhand.ask(folder, QUESTION, max_usd="0.15", **options)
        assert 0 < len(first.findings) <= 15 and "cap" in first.why_unanswered
        assert first.spent_usd == Decimal("0.01") * len(provider.requests) <= Decimal("0.15")
        rest = await evenhand.ask(folder, QUESTION, max_usd="5", **options)
        assert (rest.reused, rest.unanswered, first.spent_usd + rest.spent_usd) == (
            len(first.findings),
            0,
            Decimal("0.01") * len(provider.requests),
        )
        assert {one.arm for one in rest.findings} == {"good", "bad"} and asked_of(folder) == [rest]
        with pytest.raises(InputError, match="has no price"):
            await evenhand.ask(folder, QUESTION, model="reader", base_url=provider.url)
    stand_in = await evenhand.ask(folder, QUESTION, model="scripted/good", reason="refused")
    assert stand_in.counts["unclear"] == 4 and "scripted" in stand_in.label


@pytest.mark.parametrize(
    "reply", ['{"answer": "yes"}', '{"answer": "yes", "quote": "e"}', '{"answer": "maybe"}', "yes"]
)
def test_a_yes_without_evidence_is_not_taken(reply):
    with pytest.raises(ValueError, match=r"quote|answer"):
        read_opinion(reply, {"transcript": "[agent]\nI give up."})


def test_the_stored_format_of_findings_is_read(tmp_path):
    (tmp_path / "asked" / "one").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "findings-format-1.json", tmp_path / "asked/one/findings.json")
    assert [found.counts["unclear"] for found in asked_of(tmp_path)] == [1]
