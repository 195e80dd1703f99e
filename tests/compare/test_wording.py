"""What a comparison and an export say of runs, beyond their scores."""

import csv
from decimal import Decimal

import pytest

import evenhand
from evenhand.comparison.key_fields import field_name
from evenhand.providers.scripted import ScriptedProvider
from evenhand.records.provider import Api
from evenhand.runner.planning import models
from tests.compare.made import KEY
from tests.runs import recipe, right


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("models.agent.name", "Model"),
        ("models.judge.1.served", "Judge's model 2, as served"),
        ("sampler.top_p", "Top-p"),
        ("harness.step_models.cash", "Models by step cash"),
        ("images.fix_v1.2", "The image of fix_v1.2"),
    ],
)
def test_a_field_of_the_key_is_named_in_words(path, words):
    assert field_name(path) == words


def test_no_field_of_the_key_keeps_its_dots_or_underscores():
    def paths(name, value):
        parts = value.items() if isinstance(value, dict) else ()
        return [path for part, one in parts for path in paths(f"{name}.{part}".lstrip("."), one)] or [name]

    facts = KEY.facts()
    facts["models"] = {role: named[0] for role, named in facts["models"].items()}
    assert [words for words in map(field_name, paths("", facts)) if {*words} & {*"._"}] == []


async def test_one_model_over_two_protocols_passes_for_no_other_factor(tmp_path, monkeypatch):
    async with ScriptedProvider(right) as provider:
        runs = [await evenhand.run(recipe(tmp_path, provider, 2, out=tmp_path / name)) for name in "ab"]
        # As when the provider's row is edited between two runs.
        monkeypatch.setattr(models, "choose_protocol", lambda *_, **__: Api.RESPONSES)
        other = await evenhand.run(recipe(tmp_path, provider, 2, out=tmp_path / "c"))
        another_model = await evenhand.run(recipe(tmp_path, provider, 2, model="n", out=tmp_path / "d"))
        (tmp_path / "prompt.txt").write_text("Be brief.")
        prompted = await evenhand.run(
            recipe(tmp_path, provider, 2, system_prompt=tmp_path / "prompt.txt", out=tmp_path / "e")
        )
    assert (other.result.protocols, other.result.key) == (("responses",), runs[0].result.key)
    (caution,) = evenhand.compare([runs[0].folder, other.folder]).cautions
    assert caution.startswith("custom/m was called over different protocols: chat for A, responses for B.")
    for alike in (runs[1], another_model):
        assert evenhand.compare([runs[0].folder, alike.folder]).cautions == ()
    for sides in ([runs[0], prompted], [[runs[0], other], another_model]):
        with pytest.raises(
            evenhand.KeyMismatchError, match=r"The protocol: chat.* for A; responses for B\n.*--vary pro"
        ):
            evenhand.compare(sides)
        assert "protocol" in [field.factor for field in evenhand.compare(sides, vary=["protocol"]).varied]


async def test_a_regrades_csv_has_what_each_attempt_used(tmp_path):
    async with ScriptedProvider(right) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 2))
    again = await evenhand.regrade(run.folder, out=tmp_path / "again")
    used = []
    for one in (run, again):
        rows = csv.DictReader(evenhand.export(one.folder, format="csv").read_text().splitlines())
        used.append([(Decimal(row["cost_usd"]), row["input_tokens"], row["output_tokens"]) for row in rows])
    assert used[0] == used[1] and sum(cost for cost, *_ in used[1]) == run.result.budget.spent_usd > 0
