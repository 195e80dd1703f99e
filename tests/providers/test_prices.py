"""Evenhand's cached rates against genai-prices' own calculator, and the user's overrides."""

import pickle
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from evenhand.providers.prices import MILLION, ListedPrice, find_price
from evenhand.providers.seeds import SEEDS
from evenhand.records.call import Usage
from evenhand.records.price import CacheWrites, PriceOverride
from evenhand.records.provider import Provider, Route

ROWS = {row["name"]: Provider(**row) for row in SEEDS}
TUESDAY = datetime(2026, 12, 22, 12, tzinfo=UTC)
TIERS = [None, "default", "standard", "flex", "priority", "fast", "ultrafast", "batch"]


def price_of(name, override=None):
    provider, _, model = name.partition("/")
    return find_price(Route(ROWS[provider], model), override and PriceOverride.model_validate(override))


def ours(price, usage, when=TUESDAY):
    return price.rates(usage.input, usage.tier, when.timestamp()).cost(usage)


def their_terms(model, usage, when):
    counts = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_1h_tokens": usage.cache_write_long,
        "web_searches": usage.searches,
        **{f"{kind}_tokens": count for kind, count in usage.media.items()},
    }
    field = "processing" if usage.tier == "batch" else "speed" if model.startswith("claude") else "service_tier"
    terms = {"genai_request_timestamp": when, "price_context": {field: usage.tier} if usage.tier else None}
    return genai_prices.Usage(**{name: count for name, count in counts.items() if count}), terms


def theirs(name, usage, when=TUESDAY):
    provider, _, model = name.partition("/")
    counts, terms = their_terms(model, usage, when)
    return genai_prices.calc_price(counts, model, provider_id=ROWS[provider].price_list, **terms).total_price


@pytest.mark.parametrize("name", [row.price_list for row in ROWS.values() if row.price_list])
def test_every_listed_model_costs_what_the_lists_own_calculator_says(name):
    provider = next(listed for listed in get_snapshot().providers if listed.id == name)
    compared = 0
    for entry in provider.models:
        listed, price = entry.get_prices(TUESDAY), ListedPrice(name, entry)
        # Rates by the hour, the page or the letter are not Evenhand's to compute.
        if listed.input_mtok is None:
            continue
        for tier in TIERS if entry.price_variants else [None]:
            for size in (1000, 300_000):
                writes = 200 if listed.cache_write_mtok else 0
                usage = Usage(size, 700 if listed.output_mtok else 0, 300, writes, tier=tier)
                counts, terms = their_terms(entry.id, usage, TUESDAY)
                expected = entry.calc_price(counts, provider, **terms).total_price
                assert ours(price, usage) == expected, (entry.id, usage)
                compared += 1
    assert compared >= 16


@pytest.mark.parametrize(
    ("name", "usage"),
    [
        ("anthropic/claude-sonnet-4-5", Usage(5000, 900, 1000, 2000, cache_write_long=500, reasoning=400, searches=3)),
        ("openai/gpt-5.4", Usage(5000, 900, 1000, reasoning=800, searches=2)),
        ("gemini/gemini-2.5-flash", Usage(5000, 900, reasoning=800, media={"input_audio": 3000})),
        ("gemini/gemini-embedding-2", Usage(5000, media={"input_image": 1000, "input_video": 2000})),
        ("openai/text-embedding-3-small", Usage(5000)),
        ("openrouter/openai/gpt-4o-mini", Usage(5000, 900, 1000)),
    ],
)
def test_cache_reasoning_searches_and_media(name, usage):
    assert ours(price_of(name), usage) == theirs(name, usage) > 0


@pytest.mark.parametrize(("name", "edge"), [("openai/gpt-5.4", 272_000), ("gemini/gemini-3.1-pro-preview", 200_000)])
def test_a_long_prompt_reprices_the_whole_call(name, edge):
    usages = [Usage(size, 1000, cache_read=edge // 2) for size in range(edge - 2, edge + 3)]
    costs = [ours(price_of(name), usage) for usage in usages]
    assert costs == [theirs(name, usage) for usage in usages]
    assert costs[-1] > costs[0] * Decimal("1.5")


def test_the_tier_that_served_the_call_sets_its_price():
    flex, default, priority = (
        ours(price_of("openai/gpt-5.4"), Usage(1000, 1000, tier=tier)) for tier in ("flex", "default", "priority")
    )
    assert flex < default < priority


def test_deepseek_has_peak_hours_on_weekdays_only():
    name, usage = "deepseek/deepseek-v4-pro", Usage(1000, 1000)
    peak, saturday = TUESDAY.replace(hour=2), TUESDAY.replace(day=26, hour=2)
    assert ours(price_of(name), usage, peak) == theirs(name, usage, peak) == 2 * theirs(name, usage)
    assert ours(price_of(name), usage, saturday) == theirs(name, usage)


def test_what_the_list_lacks():
    sonnet, gpt = price_of("anthropic/claude-sonnet-4-5"), price_of("openai/gpt-5.6")
    assert ours(sonnet, Usage(1000, 100, us_only=True)) == ours(sonnet, Usage(1000, 100)) * Decimal("1.1")
    assert ours(gpt, Usage(1000, cache_write=1000, cache_write_long=1000)) == 2 * ours(gpt, Usage(1000))


@given(
    st.sampled_from(
        [
            "openai/gpt-5.4",
            "openai/gpt-5.6",
            "anthropic/claude-opus-5",
            "gemini/gemini-3.1-pro-preview",
            "deepseek/deepseek-v4-pro",
        ]
    ),
    st.lists(st.integers(0, 120_000), min_size=5, max_size=5),
    st.sampled_from(TIERS),
    st.integers(0, 7 * 86400),
    st.integers(0, 1800),
)
def test_the_dearest_rates_bound_whatever_is_billed(name, counts, asked, start, seconds):
    fresh, reads, short, long, output = counts
    price, when, size = price_of(name), TUESDAY.timestamp() + start, fresh + reads + short + long
    possible = price.possible(size + 1000, asked, when)
    bound = size * max(rates.highest_input(CacheWrites.LONG, False) for rates in possible)
    bound += output * max(rates.highest_output() for rates in possible)
    unasked = ["priority", "fast"] if asked is None and name.startswith("openai") else []
    for served in (None, "default", asked, *unasked):
        usage = Usage(size, output, reads, short + long, long, tier=served)
        assert price.rates(size, served, when + seconds).cost(usage) <= bound / MILLION


@pytest.mark.parametrize(
    "name", ["openai/no-such-model", "openrouter/openrouter/auto", "ollama/gpt-4o", "openai/whisper-1"]
)
def test_a_model_with_no_token_price_has_none_rather_than_zero(name):
    assert price_of(name) is None


def test_a_row_with_no_price_list_is_priced_by_its_url():
    row = Provider(name="mine", urls=ROWS["openai"].urls)
    assert ours(find_price(Route(row, "gpt-4o-mini")), Usage(1000)) == theirs("openai/gpt-4o-mini", Usage(1000))


@pytest.mark.parametrize(
    ("override", "usd"),
    [
        ("2,10", "20.5"),
        ("2,10,0.2", "18.7"),
        ("2,10,0,0,0", "12"),
        ("$2, $10, 0.2, 3, 5", "20.2"),
        ({"input": 2, "output": 10, "cache_write_1h": 2}, "18.5"),
        ("0,0", "0"),
    ],
)
def test_an_override_replaces_the_list_and_its_tiers(override, usd):
    # A million tokens each of fresh input, output, reads, short writes and long writes.
    usage = Usage(4 * MILLION, MILLION, MILLION, 2 * MILLION, MILLION, tier="priority")
    assert ours(price_of("openai/gpt-5.4", override), usage) == Decimal(usd)


def test_an_override_keeps_the_listed_window():
    assert price_of("openai/gpt-4o-mini", "1,1").window == 128_000
    assert price_of("ollama/qwen3", "1,1").window is None


def listed(price_list, model, **row):
    price = find_price(Route(Provider(name="p", urls=ROWS["openai"].urls, price_list=price_list, **row), model))
    return price and price.rates(0, None, TUESDAY.timestamp())


@pytest.mark.parametrize(
    ("price_list", "old", "new"),
    [
        ("google", "gemini-3.8-flash", "gemini-3.8-flash-ultra"),
        ("anthropic", "claude-opus-4-1", "claude-opus-4-10"),
        ("anthropic", "claude-sonnet-4-6", "claude-sonnet-4-6-5"),
        ("anthropic", "claude-haiku-4-5", "claude-haiku-4-5-pro-20270101"),
        ("deepseek", "deepseek-v4-pro", "deepseek-v4-pro-max"),
        ("aws", "us.openai.gpt-6-sol", "us.openai.gpt-6-sol-pro"),
    ],
)
def test_a_new_model_does_not_get_the_price_of_one_whose_name_it_starts_with(price_list, old, new):
    assert listed(price_list, old) and not listed(price_list, new)


@pytest.mark.parametrize(
    ("price_list", "plain", "release"),
    [
        ("anthropic", "claude-haiku-4-5", "claude-haiku-4-5-20251001"),
        ("google", "claude-opus-4-5", "claude-opus-4-5@20251101"),
        ("google", "gemini-3.8-flash", "models/gemini-3.8-flash-preview-09-2026"),
        ("aws", "us.anthropic.claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6-v1:0"),
        ("aws", "us.anthropic.claude-opus-5", "arn:aws:bedrock:x:1:inference-profile/us.anthropic.claude-opus-5"),
    ],
)
def test_a_release_of_a_model_has_its_price(price_list, plain, release):
    assert listed(price_list, release) == listed(price_list, plain) is not None


def test_azure_has_openais_prices_and_a_region_of_vertex_a_tenth_more():
    assert listed("azure", "gpt-6-luna") == listed("openai", "gpt-6-luna") is not None
    for model, factor in (("claude-opus-5-6", "1.1"), ("gemini-3.8-flash", "1.1"), ("gemini-3-flash-preview", "1")):
        everywhere, regional = (listed("google", model, cloud="vertex", region=at) for at in ("global", "us-east5"))
        assert regional.output == everywhere.output * Decimal(factor)


def test_a_listed_price_can_be_sent_to_a_clusters_worker():
    price, usage = price_of("openai/gpt-5.4"), Usage(300_000, 1000)
    assert ours(price, usage) == ours(pickle.loads(pickle.dumps(price)), usage)
