"""The flags, the comparison key and the reference page follow the options' declarations."""

import re
from pathlib import Path

from typer.testing import CliRunner

from evenhand import Recipe
from evenhand.cli import reference
from evenhand.cli.main import app
from evenhand.cli.recipe_options import COMMON
from evenhand.options.recipe import OPTIONS
from evenhand.records.key import Key
from evenhand.runner.planning.plan import planned
from tests.runs import table


def test_the_reference_page_is_current_and_says_which_key_it_means():
    page = reference.page()
    written = Path(__file__).parents[2] / "docs" / "reference" / "options.md"
    assert written.read_text(encoding="utf-8") == page, "Run `make docs`."
    assert not re.findall(r"(?i).{0,30}(?<![-{_])(?<!API )(?<!API\n)(?<!comparison )\bkeys?\b", page)


def test_the_help_of_run_has_the_common_options_first_and_the_rest_in_groups():
    _, _, *sections = re.split(r"(?m)^(\w[\w ]*):\n", CliRunner().invoke(app, ["run", "-h"]).output)[1:]
    listed = {
        heading: re.findall(r"(?m)^  (?:-h, )?(-[\w-]+)", rows)
        for heading, rows in zip(sections[::2], sections[1::2], strict=True)
    }
    assert sections[0] == "Common options"
    assert listed["Common options"] == [*(OPTIONS[name].flag for name in COMMON), "--json", "--help"]
    for name in OPTIONS.keys() - {*COMMON, "benchmark"}:
        assert OPTIONS[name].flag in listed[OPTIONS[name].group.heading]


async def test_an_option_changes_the_field_of_the_key_that_it_declares(tmp_path):
    """Of those that a table can show. The settings for long tasks are in tests/context/test_factors.py."""
    (prompt := tmp_path / "prompt.txt").write_text("Be brief. {question}")
    changes = {
        **dict.fromkeys(("sample", "limit", "k", "concurrency", "retries", "max_wait", "rpm", "tpm", "max_usd"), 2),
        **dict.fromkeys(("max_turns", "max_calls_per_unit", "max_tokens_per_unit", "max_usd_per_unit", "timeout"), 9),
        **dict.fromkeys(("max_tokens", "context_window", "call_timeout"), 4000),
        **dict.fromkeys(("temperature", "top_p", "fail_under"), 0.5),
        **dict.fromkeys(("system_prompt", "prompt_template"), prompt),
        **dict.fromkeys(("include", "exclude"), "1"),
        **dict.fromkeys(("allow_model_change", "self_review"), True),
        "model": "scripted/weak",
        "grader": "exact",
        "cap_mode": "average",
        "price": "1,2",
        "shard": "1/2",
        "out": tmp_path / "run",
    }
    plain = {"benchmark": str(table(tmp_path, 4)), "model": "scripted/good"}

    async def key(**options):
        async with planned(Recipe(**plain | options)) as plan:
            return plan.key

    usual = await key()
    for name, value in changes.items():
        changed = [field for field, _, _ in usual.differences(await key(**{name: value}))]
        declared = OPTIONS[name].option.key
        assert any(field.startswith(declared) for field in changed) if declared else not changed, (name, changed)
    assert {one.option.key.partition(".")[0] for one in OPTIONS.values() if one.option.key} <= {*Key.model_fields}


def test_the_json_schema_describes_every_option():
    described = Recipe.model_json_schema()["properties"]
    assert {name: described[name]["description"] for name in OPTIONS} == {n: o.option.help for n, o in OPTIONS.items()}


def test_no_group_hides_a_validator_of_another_by_giving_its_own_the_same_name():
    for group in {declared.group for declared in OPTIONS.values()}:
        for name, own in group.__pydantic_decorators__.field_validators.items():
            assert Recipe.__pydantic_decorators__.field_validators[name].info.fields == own.info.fields, name
