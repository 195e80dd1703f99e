"""A run's record of the rates that it used."""

from importlib.metadata import version

import pytest
from typer.testing import CliRunner

import evenhand
from evenhand.cli.main import app
from evenhand.options.example_models import SMALL
from evenhand.providers.scripted import ScriptedProvider
from tests.runs import recipe, result_in, right

MODEL = SMALL.replace("openai/", "mine/")


def command(*args):
    return CliRunner().invoke(app, [*map(str, args)], catch_exceptions=False).output


@pytest.fixture
async def run(tmp_path):
    async with ScriptedProvider(right) as provider:
        command("providers", "add", "mine", "--url", f"chat={provider.url}", "--remote", "--price-list", "openai")
        named = {"model": MODEL, "base_url": None, "price": None}
        yield lambda **more: evenhand.run(recipe(tmp_path, provider, 2, **named | more))


async def test_the_recorded_rates_give_the_recorded_cost(run):
    done = await run()
    (quote,), tokens = done.result.prices, done.result.tokens["agent"]
    assert (quote.model, quote.source, quote.version) == (MODEL, "genai-prices", version("genai-prices"))
    usual = quote.rates[0]
    assert done.result.budget.spent_usd * 10**6 == tokens.input * usual.input + tokens.output * usual.output > 0
    assert {(None, 272_000), ("flex", None)} < {(card.tier, card.above_tokens) for card in quote.rates}
    assert result_in(done.folder)["prices"][0]["entry"] == SMALL
    assert f"a million tokens (genai-prices {quote.version})" in command("show", done.folder)


async def test_a_resume_under_other_rates_records_both_and_keeps_its_window(run):
    first = await run(max_usd="0.000001")
    assert first.result.status == "partial"
    assert (await evenhand.resume(first.folder)).result.prices == first.result.prices

    command("prices", "set", MODEL, "--price", "3,7", "--context-window", "9000")
    result = (await evenhand.resume(first.folder, max_usd=5)).result
    old, new = result.prices
    assert (old, new.source, new.rates[0].output) == (*first.result.prices, "stored", 7) and new.since
    assert result.status == "complete" and result.key.context_window == first.result.key.context_window > 9000


async def test_a_run_resumes_when_its_window_is_no_longer_known(run):
    command("prices", "set", "mine/unlisted", "--context-window", "9000")
    first = await run(model="mine/unlisted", price="2,10")
    command("prices", "unset", "mine/unlisted")
    assert (await evenhand.resume(first.folder)).result.key.context_window == 9000


async def test_a_merge_keeps_each_shards_rates(run, tmp_path):
    prices = {"1/3": "1,2", "2/3": "1,2", "3/3": "3,4"}
    shards = [await run(shard=one, price=price, k=2, out=tmp_path / one[0]) for one, price in prices.items()]
    merged = evenhand.merge(shards, tmp_path / "merged").result
    assert [(quote.source, quote.rates[0].output) for quote in merged.prices] == [("recipe", 2), ("recipe", 4)]
