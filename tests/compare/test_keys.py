import re
import typing

import pytest
from pydantic import BaseModel

from evenhand import InputError, KeyMismatchError, Role
from evenhand.comparison.key_fields import flag_or_name
from evenhand.comparison.keys import pooled, require_comparable
from evenhand.records.key import DETAILS, Key
from tests.compare.made import KEY, changed

OTHER_MODEL = {"models__agent__0__name": "other"}
NO_MODEL = {"agent__name": "solution", "agent__prompts": {}, "agent__apis": [], "sampler": {}, "context_window": None}
IMPORT = changed(unknown=["benchmark", "oracle", "models", "budgets"], benchmark="?", oracle="?", models={}, budgets={})


def leaves(value, path=(), annotation=None):
    """Each field under a record, however deep, with another value for it."""
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            # test_what_the_key_holds.py has these.
            if path or name not in (*DETAILS, "runner"):
                yield from leaves(getattr(value, name), (*path, name), field.annotation)
    elif isinstance(value, dict):
        assert value, f"give KEY an entry in {path}"
        for name, part in value.items():
            yield from leaves(part, (*path, str(name)))
    elif isinstance(value, tuple) and value and isinstance(value[0], BaseModel):
        yield from leaves(value[0], (*path, "0"))
    elif isinstance(value, tuple):
        yield path, ["messages"]
    elif isinstance(value, bool):
        yield path, not value
    elif path[-1] == "window":
        yield path, 7
    elif value is None or isinstance(value, str):
        choices = [choice for part in typing.get_args(annotation) for choice in typing.get_args(part)]
        yield path, next((choice for choice in choices if choice != value), "7")
    else:
        yield path, str(value + 1) if path[-1] == "usd" else value + 1


FIELDS = {"__".join(path): other for path, other in leaves(KEY) if path != ("unknown",)}


def factors(*keys, **options):
    return {field.factor for field in require_comparable(keys, **options)}


def refusal(*keys, **options):
    with pytest.raises(KeyMismatchError) as caught:
        require_comparable(keys, **options)
    return str(caught.value)


@pytest.mark.parametrize("field", FIELDS)
def test_a_mismatch_in_any_field_is_refused_by_name(field):
    name = flag_or_name(field.replace("__0__", ".").replace("__", "."))
    assert not {*name} & {*"._"}
    other = changed(**{field: FIELDS[field]})
    with pytest.raises(KeyMismatchError, match=rf"\n  {re.escape(name)}: .+ for first; .+ for second"):
        pooled([KEY, other], ["first", "second"])
    # One factor may differ, so another uses that up.
    if field.startswith(("agent__", "models__agent__")):
        other = changed(other, **OTHER_MODEL if field.startswith("agent__") else {"agent__version": "2"})
    value = FIELDS[field][0] if isinstance(FIELDS[field], list) else FIELDS[field]
    assert re.search(rf"\n  {re.escape(name)}: .+ for A; {value} for B", refusal(KEY, other))


@pytest.mark.parametrize("field", FIELDS)
def test_vary_opens_a_field_only_by_its_own_name_and_never_the_benchmark_or_a_budget(field):
    other = changed(**{field: FIELDS[field]})
    if field.startswith(("benchmark", "oracle", "problems", "budgets")):
        refusal(KEY, other, vary=["model", "agent", "prompt"])
        with pytest.raises(InputError, match="cannot take"):
            require_comparable([KEY, other], vary=[field.partition("__")[0]])
    elif field.startswith(("agent__", "models__agent__")):
        prompt = field in ("agent__prompts__system", "agent__prompts__template")
        assert factors(KEY, other) == {"prompt" if prompt else "agent" if field.startswith("agent") else "model"}
    else:
        advised = re.search(
            r"--vary (\w+)", refusal(KEY, other, vary=["model,agent,prompt"], allow_budget_mismatch=True)
        )
        assert factors(KEY, other, vary=[advised[1]]) == {advised[1]}


def test_one_factor_is_free_and_any_more_must_be_named():
    three = changed(**OTHER_MODEL, agent__version="2", agent__prompts__system="x")
    assert "--vary agent --vary prompt" in refusal(KEY, three)
    refusal(KEY, three, vary=["model"])
    assert factors(KEY, three, vary=["Agent", "system-prompt"]) == {"model", "agent", "prompt"}
    refusal(KEY, changed(**OTHER_MODEL), changed(agent__version="2"))


def test_the_context_window_follows_only_from_another_model():
    assert factors(KEY, changed(**OTHER_MODEL, context_window=9)) == {"model"}
    assert "context_window" in refusal(KEY, changed(context_window=9), vary=["model"])
    assert "context_window" in refusal(KEY, changed(context_window=9), changed(**OTHER_MODEL))


def test_what_follows_from_an_agent_that_needs_no_model_or_no_sandbox():
    graders = {role: [{"name": f"{role}-model"}] for role in (Role.JUDGE, Role.BENCHMARK)}
    assert factors(KEY, changed(**NO_MODEL, models=graders)) == {"agent"}
    assert "Judge's model: " in refusal(KEY, changed(**NO_MODEL, models={}))
    bare = {"sandbox": None, "toolchain": {}, "images": {}}
    assert factors(KEY, changed(agent__name="x", **bare)) == {"agent"}
    assert factors(KEY, changed(agent__name="x", images={})) == {"agent"}
    assert "sandbox" in refusal(KEY, changed(**bare))
    for more in ({"sandbox": "docker"}, {"images__*": "j"}, {"sampler__temperature": 1}):
        refusal(KEY, changed(agent__name="x", **more))


def test_side_models_belong_to_the_agent_and_a_toolchain_to_its_sandbox():
    models = [{"name": "agent-model"}, {"name": "small"}]
    assert factors(KEY, changed(agent__side_models=["small"], models__agent=models)) == {"agent"}
    docker = changed(sandbox="docker", toolchain={"docker": "1"}, images={"*": "j"})
    assert factors(KEY, docker, vary=["sandbox"]) == {"sandbox"}


def test_budgets_are_numbers_and_their_option_opens_nothing_else():
    assert factors(KEY, changed(budgets__usd="0.500", budgets__seconds=60.0)) == set()
    assert factors(KEY, changed(budgets__usd=None), allow_budget_mismatch=True) == {"budgets"}
    assert "cap_mode" in refusal(KEY, changed(budgets__usd=None, cap_mode="average"), allow_budget_mismatch=True)


def test_a_model_that_never_replied_disagrees_with_no_served_name():
    silent = changed(models__agent__0__served=[])
    assert pooled([silent, KEY], "ab") == KEY
    with pytest.raises(KeyMismatchError):
        pooled([silent, KEY, changed(models__agent__0__served=["v2"])], "abc")


def test_common_looks_only_at_the_problems_compared_and_still_at_the_oracle():
    ours, theirs = changed(images={"0": "i", "1": "i"}), changed(benchmark="c", images={"0": "i", "1": "j"})
    assert factors(ours, theirs, common={"0"}) == {"common"}
    assert "The image of 1: " in refusal(ours, theirs, common={"0", "1"})
    assert "The image of all problems: " in refusal(KEY, changed(images={"*": "j"}), common={"0"})
    assert "The way of grading: " in refusal(KEY, changed(benchmark="c", oracle="q"), common={"0"})
    assert "--common" in refusal(KEY, changed(benchmark="c"))
    assert "--common" not in refusal(KEY, changed(benchmark="c", oracle="q"))


def test_an_import_meets_a_run_only_once_all_that_is_unknown_is_trusted_or_named():
    assert factors(IMPORT, changed(IMPORT, benchmark="anything")) == set()
    assert "run: the problems' text, the grading, the models, the limits\n" in refusal(KEY, IMPORT)
    assert "run: the grading\n" in refusal(KEY, IMPORT, vary=["benchmark,model"], allow_budget_mismatch=True)
    assert factors(KEY, IMPORT, trust_import=True) == set()
    two = changed(agent__name="other", models__agent__0__name="other")
    assert "only one may" in refusal(KEY, IMPORT, two, trust_import=True)
    everything = ["benchmark,oracle,models,budgets"]
    assert factors(KEY, IMPORT, vary=everything) == set()
    for known in ({"oracle": "q"}, {"benchmark": "c"}, {"budgets__turns": 9}):
        assert "unknown for B" in refusal(KEY, IMPORT, changed(**known), vary=everything)
        assert "unknown for B" in refusal(KEY, IMPORT, changed(**known), trust_import=True)
    with pytest.raises(KeyMismatchError, match="What an import does not say"):
        pooled([KEY, IMPORT], "ab")


def test_an_imports_own_hash_of_its_benchmark_counts_only_among_imports():
    hashed = changed(unknown=["runner"], benchmark="theirs")
    assert "content: theirs for A; other for B" in refusal(hashed, changed(hashed, benchmark="other"))
    assert "run: the problems' text, the environment\n" in refusal(KEY, hashed)
    assert factors(KEY, hashed, vary=["benchmark", "runner"]) == set()


def test_a_misspelt_factor_is_bad_input():
    untried = set(Key.model_fields) - {field.partition("__")[0] for field in FIELDS}
    assert untried == {"unknown", "runner", *DETAILS}
    with pytest.raises(InputError, match="Did you mean 'temperature'"):
        require_comparable([KEY, KEY], vary=["temprature"])


def with_settings(key=KEY, /, without=(), **settings):
    return changed(key, harness={name: v for name, v in (key.harness | settings).items() if name not in without})


def test_what_rescues_may_add_is_part_of_the_budgets():
    rescued = with_settings(changed(budgets__calls=4, budgets__turns=4), rescue=True, rescue_share=0.25)
    said = refusal(KEY, rescued, vary=["rescue"])
    assert "--max-tokens-per-unit: 500 for A; 625 for B" in said and "--timeout: 60.0 for A; 75.0 for B" in said
    assert "--max-turns:" not in said and "--max-usd-per-unit:" not in said and "what rescues may add" in said
    matched = changed(budgets__tokens=625, budgets__seconds=75)
    assert factors(matched, rescued, vary=["rescue"]) == {"rescue"}
    assert "--vary rescue" in refusal(matched, rescued)


def test_a_setting_follows_from_another_only_where_that_leaves_it_without_effect():
    whole = with_settings(plan_source="none", without=("step_models", "verify"))
    assert factors(KEY, whole, vary=["plan-source"]) == {"plan_source"}
    own = with_settings(plan_source="agent", verify=False)
    assert "  --verify: " in refusal(KEY, own, vary=["plan_source"])
    assert factors(KEY, own, vary=["harness"]) == {"plan_source", "verify"}
    assert factors(KEY, with_settings(changed(agent__name="pi"), without=["rescue"])) == {"agent"}


def test_a_model_belongs_to_the_setting_that_names_it():
    def stepping(name, **more):
        models = [{"name": "agent-model"}, {"name": name, "window": 9, **more}]
        return with_settings(changed(models__agent=models), step_models={"a": name})

    assert factors(stepping("small"), stepping("large", window=99), vary=["step_models"]) == {"step_models"}
    assert "--vary context_window" in refusal(stepping("small"), stepping("small", window=99))
    assert "--vary step_models" in refusal(stepping("small", served=["v1"]), stepping("small", served=["v2"]))
    judges = [{"name": "judge-model"}, {"name": "critic"}]
    reviewed = with_settings(changed(models__judge=judges), reviewer_model="critic", reviewer_weight=0.5)
    assert factors(KEY, reviewed, vary=["reviewer_model"]) == {"reviewer_model"}
    assert "--vary judge_model" in refusal(KEY, changed(reviewed, models__judge__0__name="x"), vary=["reviewer_model"])
