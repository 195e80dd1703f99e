"""Choosing problems and protocols, and what goes into the key."""

import pytest

import evenhand
from evenhand import InputError, Problem, Recipe
from evenhand.providers.scripted import ScriptedProvider
from evenhand.runner.planning.plan import planned
from evenhand.runner.planning.selection import select
from tests import runs
from tests.runs import recipe, right

PROBLEMS = [Problem(id=f"set/{n}", instruction="?", solution="") for n in range(30)]


def chosen(**options):
    return [int(problem.id[4:]) for problem in select(PROBLEMS, Recipe(benchmark="b", **options))]


def test_patterns_then_the_sample_then_the_limit():
    assert chosen(include=["set/1*"], exclude=["*[2-9]"]) == [1, 10, 11]
    assert chosen(sample=5, seed=1) == chosen(sample=5, seed=1) != chosen(sample=5, seed=2)
    assert set(chosen(sample=5)) < set(chosen(sample=10))
    assert chosen(sample=5, limit=2) == chosen(sample=5)[:2]


async def test_the_key_holds_what_affects_results_and_nothing_else(tmp_path):
    async def key(**options):
        async with planned(recipe(tmp_path, provider, **options)) as plan:
            return plan.key

    (tmp_path / "template.txt").write_text("Well? {question}")
    async with ScriptedProvider(right) as provider:
        plain = await key()
        assert await key(max_usd=3, concurrency=9, retries=0) == plain
        for options, field in [
            ({"grader": "exact"}, "benchmark"),
            ({"limit": 2}, "problems"),
            ({"prompt_template": tmp_path / "template.txt"}, "agent.prompts"),
            ({"model": "n"}, "models.agent"),
            ({"max_tokens": 9}, "sampler.max_tokens"),
            ({"context_window": 9}, "context_window"),
            ({"max_usd_per_unit": 1}, "budgets.usd"),
            ({"timeout": 9}, "budgets.seconds"),
            ({"cap_mode": "average"}, "cap_mode"),
        ]:
            (name,) = {name for name, _, _ in plain.differences(await key(**options))} - {"oracle"}
            assert name.startswith(field)


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages", "gemini", "embeddings"])
async def test_direct_speaks_its_providers_protocol_or_is_refused_before_the_run(tmp_path, protocol):
    (tmp_path / "system.txt").write_text("Be brief.")
    async with ScriptedProvider(right) as provider:
        url = provider.provider.urls[protocol]
        assert (await runs.evenhand("providers", "add", "mine", "--url", f"{protocol}={url}", "--local")).status == 0
        options = {"model": "mine/m", "base_url": None, "system_prompt": tmp_path / "system.txt", "max_usd": 1}
        if protocol == "embeddings":
            with pytest.raises(InputError, match="has a URL only for embeddings"):
                await evenhand.run(recipe(tmp_path, provider, **options))
            return
        result = (await evenhand.run(recipe(tmp_path, provider, **options))).result
    assert (result.score.pass_rate, result.budget.spent_usd) == (1, provider.bill)
    assert all(request.api == protocol and "Be brief." in str(request.body) for request in provider.requests)
