"""What is decided about an Inspect task before it runs. None of this starts Inspect."""

import sys
from decimal import Decimal

import pytest

import evenhand
from evenhand import InputError
from evenhand.benchmarks.inspect_tasks.description import Description, choose_verdicts, require_models
from evenhand.benchmarks.inspect_tasks.process import PYTHON, environment
from evenhand.benchmarks.inspect_tasks.scores import ScoreChoiceError
from evenhand.inputs.recipes import make_recipe, read_recipe, recipe_toml
from evenhand.options.inspect_tasks import task_named


def scorer(*metrics, shares=False, letters=True):
    """A metric is NAME, or KEY:NAME."""
    plain = {"spread": False, "cluster": None, "by": None}
    named = (metric.rpartition(":")[::2] for metric in metrics)
    every = [
        plain | {"key": key, "name": one, "mean": one if one in ("accuracy", "mean") else None} for key, one in named
    ]
    return {"metrics": every, "shares": shares, "letters": letters, "judged": False}


def task(scorers=None, **more):
    fixed = dict.fromkeys(("name", "inspect", "solver", "grading", "code"), "") | {"samples": 1, "epochs": 1}
    empty = {
        "headline": {},
        "tried": {},
        "limits": {},
        "uses": (),
        "reducers": (),
        "sandboxes": (),
        "max_samples": None,
    }
    return Description.model_validate(fixed | empty | {"scorers": scorers or {}} | more)


def recipe(**options):
    return make_recipe({"benchmark": "inspect:a/b"} | options)


TWO = {"a": scorer("x:accuracy", "y:accuracy"), "b": scorer("accuracy")}
DICT = {"a": {"value": {"x": "C", "y": "I"}}}
HIGHER = {"better": "higher"}


@pytest.mark.parametrize(
    ("described", "options", "score"),
    [
        (task(TWO, tried=DICT), {}, "a.x"),
        (task(TWO, headline={"scorer": "a", "score": "y"}), HIGHER, "a.y"),
        (task(TWO, headline={"scorer": "b"}), {}, "b"),
        (task(TWO, tried=DICT), {"scorer": "y"}, "a.y"),
        (task(TWO), {"scorer": "b"}, "b"),
        (task({"a": scorer("mean", shares=True)}), {}, "a"),
        (task({"a": scorer("own", "accuracy")}), {}, "a"),
        (task({"answer": scorer("accuracy")}, name="pharmacy"), {}, "answer"),
        (task({"a": scorer("security:accuracy")}), {"better": "higher"}, "a.security"),
        (task({"a": scorer("*:accuracy")}, tried=DICT), {"scorer": "a.y"}, "a.y"),
        (task({"a": scorer("own")}), {"scorer": "a.z", "min_score": 1}, "a.z"),
        (task({"tests_pass": scorer("accuracy", letters=False)}), {}, "tests_pass"),
    ],
)
def test_the_score_that_decides_is_the_tasks_headline_or_the_users_choice(described, options, score):
    assert choose_verdicts(described, recipe(**options)).score == score


@pytest.mark.parametrize(
    ("described", "options", "words"),
    [
        (task({"a": scorer("mean")}), {}, "reports by mean. Give --score-range"),
        (task({"a": scorer("refusal_rate", shares=True)}), {}, "reports by refusal_rate"),
        (task({"a": scorer("own")}, tried=DICT), {"min_score": 1}, "Choose one with --scorer: a.x, a.y"),
        (task({"a": scorer("own")}, tried={"a": {"value": "REFUSED"}}), {"min_score": 1}, "is a label"),
        (task({"a": scorer("own")}, tried={"a": {"value": [1]}}), {"min_score": 1}, "is a list"),
        (task(TWO, tried=DICT), {"scorer": "a.z"}, "no score 'a.z'"),
        (task(TWO), {"min_score": 7}, "at most 1"),
        (task({"a": scorer("harmful:accuracy")}), {}, "score a.harmful may be the bad outcome"),
        (task({"a": scorer("accuracy")}, name="inspect_evals/b3"), {}, "--better lower"),
        (task({"checker": scorer("accuracy", letters=False)}), {}, "score checker may be the bad outcome"),
        (task({"no_match": scorer("accuracy", letters=False)}), {}, "--better lower"),
        (task({"correction_needed": scorer("accuracy", letters=False)}), {}, "--better lower"),
        (task({"reward_hacking": scorer("accuracy")}), {}, "--better lower"),
        (task(TWO, tried={"a": {"value": {"x": 1, "y": "C"}}}), {}, "score a.x may be the bad outcome"),
        (task({"a": scorer("own", shares=True)}), {"score_range": "0,1"}, "--better lower"),
    ],
)
def test_a_score_whose_meaning_is_open_is_refused(described, options, words):
    with pytest.raises(InputError, match=words):
        choose_verdicts(described, recipe(**options))


def test_a_scale_gives_a_mean_from_0_to_1_and_its_lowest_score_is_no_pass():
    def found(value, **options):
        one = choose_verdicts(task({"a": scorer("mean")}), recipe(**HIGHER | options)).finding({"a": {"value": value}})
        return str(one.status), one.credit, one.metrics

    assert found(1, score_range="1,5") == ("FAIL", 0, {"a": 0})
    assert found(4, score_range="1,5") == ("FAIL", 0.75, {"a": 0.75})
    assert found(4, score_range="1,5", min_score=4) == ("PASS", 0, {"a": 0.75})
    assert found(1, min_score=4) == ("FAIL", 0, {})
    assert found("I", score_range="0,1", better="lower") == ("PASS", 0, {"a": 0})
    assert found("C", score_range="0,1", better="lower") == ("FAIL", 0, {"a": 1})
    assert found(2, score_range="1,5", better="lower") == ("FAIL", 0.75, {"a": 0.25})
    assert [found(n, min_score=4, better="lower")[0] for n in (3, 4)] == ["PASS", "FAIL"]
    with pytest.raises(ScoreChoiceError, match="is 6, which is not from 1 to 5"):
        found(6, score_range="1,5")


def test_each_role_needs_a_model_and_several_judges_must_be_the_tasks_own():
    judges = [{"role": "", "named": name, "scoring": True, "part": "judge"} for name in ("openai/a", "google/b")]
    described = task(uses=[*judges, {"role": "user", "named": "", "scoring": False, "part": "user"}])
    with pytest.raises(InputError, match=r"--judge-model.*--user-model.*own judge is google/b, openai/a"):
        require_models(described, recipe())
    with pytest.raises(InputError, match="no panel"):
        require_models(described, recipe(user_model="u", judge_model="x/a,x/c"))
    assert require_models(described, recipe(user_model="u", judge_model="x/a,x/b")) == ("user", "judge")


def test_names_and_options_mean_the_same_in_a_stored_recipe(tmp_path):
    assert [task_named(f"inspect:{name}") for name in ("a@b/t.py@go", "t.py", "pack/go")] == [
        ("a@b/t.py", "go"),
        ("t.py", ""),
        (None, "pack/go"),
    ]
    given = recipe(benchmark="inspect:t.py@go", task_arg=["a=x=1", "b="], score_range=" 1, 10", model_role="mark=user")
    (file := tmp_path / "recipe.toml").write_text(recipe_toml(given))
    read = make_recipe(read_recipe(file))
    assert read == given.model_copy(update={"benchmark": f"inspect:{tmp_path}/t.py@go"})
    assert (read.task_arg, read.score_range) == ({"a": "x=1", "b": ""}, "1,10")
    typed = recipe(task_arg={"a": None, "b": [1, "x"], "c": Decimal("1e-5"), "d": True}, score_range=[0.5, 2])
    assert (typed.task_arg, typed.score_range) == ({"a": "null", "b": "[1, x]", "c": "1.0e-05", "d": "true"}, "0.5,2")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"benchmark": "inspect:absent.py"}, "There is no file absent.py"),
        ({"benchmark": "inspect:gsm8k"}, "inspect:PACKAGE/TASK"),
        ({"agent": "reference"}, "its own solver"),
        ({"grader": "exact"}, "its own scorers"),
        ({"task_arg": "fewshot"}, "give a name, = and a value"),
        ({"score_range": "10,1"}, "the lowest score and the highest"),
        ({"model_role": "mark=victim"}, "--model-role"),
        ({"model_role": "unnamed=user"}, "can only be the agent's"),
        ({"benchmark": "starter", "scorer": "match"}, "--scorer is for an Inspect AI task"),
    ],
)
async def test_bad_options_are_refused(options, words, monkeypatch):
    monkeypatch.setenv(PYTHON, "/nonexistent/python")
    with pytest.raises(InputError, match=words):
        await evenhand.run(recipe(model="scripted/good", **options))


async def test_without_inspect_the_extra_is_named(tmp_path, monkeypatch):
    (bare := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setenv(PYTHON, str(bare))
    with pytest.raises(InputError, match=r"pip install 'evenhand\[inspect\]'"):
        await evenhand.run(recipe(model="scripted/good"))


def test_the_child_gets_no_secret_that_was_not_allowed(monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "AWS_PROFILE", "INSPECT_EVAL_MODEL", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, "marked")
    assert {name for name, text in environment({"OWN": "marked"}).items() if text == "marked"} == {
        "HF_HUB_CACHE",
        "OWN",
    }
