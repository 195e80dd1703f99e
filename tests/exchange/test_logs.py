"""Importing other tools' logs.

The real tools made those in logs/, from our own sums and against the scripted provider: Inspect 0.3.298 (with the
tracebacks of inspect-faults emptied), lm-eval 0.4.13 and promptfoo 0.121.20. swebench 5.0.2's `make_run_report` wrote
the two reports, of made-up instances.
"""

import gzip
import itertools
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evenhand
from evenhand import InputError, KeyMismatchError, Recipe
from evenhand.exchange.imported import AgentAndModel
from evenhand.exchange.logs.common import Asked
from evenhand.exchange.logs.finding import find_log
from evenhand.runner.planning.plugins import load_benchmark
from tests import runs
from tests.exchange.samples import by_id
from tests.real_parts import public_data
from tests.runs import outcomes

LOGS = Path(__file__).with_name("logs")
SAMPLES, RESULTS = (next((LOGS / "lm-eval").glob(f"{start}_*")) for start in ("samples", "results"))
WHOLE_REPORT = LOGS / "lab__coder-1.5.whole.json"
FIRST_COLUMN = {"agent": "prompt-1", "model": "openai:sums"}


@pytest.fixture
def read(tmp_path):
    numbers = itertools.count()
    return lambda path, **options: evenhand.import_results(path, tmp_path / ".runs" / str(next(numbers)), **options)


def content(path):
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in text.splitlines()] if ".jsonl" in path.suffixes else json.loads(text)


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, value)) if path.suffix == ".jsonl" else json.dumps(value))
    return path


def endings(run):
    return {name: (unit.outcome.value, unit.cause and unit.cause.value) for name, unit in by_id(run).items()}


@pytest.mark.parametrize(
    ("name", "problems", "rate", "model"),
    [
        ("inspect-popularity.eval", 100, 0.63, "openai/gpt-4o-mini"),
        ("inspect-arc.json", 3, 1 / 3, "ollama/qwen2.5:0.5b"),
        ("lm-eval", 10, 0, "RylanSchaeffer/mem_Qwen3-93M"),
    ],
)
def test_published_logs_get_their_own_scores(read, name, problems, rate, model):
    result = read(public_data(f"logs/{name}")).result
    assert (result.problems, result.k, result.score.pass_rate) == (problems, 1, pytest.approx(rate))
    assert result.model.startswith(model)


async def test_an_inspect_log_with_zstd_epochs_and_two_scorers(read, tmp_path):
    run = read(LOGS / "inspect-sums.eval")
    score, unit = run.result.score, by_id(run)["sum-2#1"]
    assert (run.result.k, score.pass_rate, run.result.scripted) == (2, 0.75, True)
    assert {name: one.mean for name, one in score.metrics.items()} == {
        "match": 0.75,
        "form.marked": 0.75,
        "form.brevity": 0.5,
    }
    assert (unit.question, unit.reply, unit.tags) == ("What is 2 plus 10?", "It is 12", {"size": "even"})
    assert run.result.tokens["agent"].input == 40
    flags = ("--scorer", "form.brevity", "--min-score", "0.5", "--out", tmp_path / "other", "--json")
    ended = await runs.evenhand("import", LOGS / "inspect-sums.eval", *flags)
    assert (ended.status, json.loads(ended.out)["score"]["pass_rate"]) == (0, 1)
    with pytest.raises(KeyMismatchError):
        evenhand.compare([run.folder, tmp_path / "other"])
    for scorer, message in (("form", r"form\.marked, form\.brevity"), ("mach", "Did you mean 'match'")):
        with pytest.raises(InputError, match=message):
            read(LOGS / "inspect-sums.eval", scorer=scorer)


def test_inspects_errors_and_a_kill_give_bounds_and_no_score(read):
    run = read(LOGS / "inspect-faults.json.gz")
    assert endings(run) == {
        "sum-1#0": ("passed", None),
        "sum-3#0": ("failed", None),
        "sum-5#0": ("infrastructure", None),
        "sum-6#0": ("agent_error", "TurnBudgetError"),
        "sum-7#0": ("infrastructure", "ProviderError"),
        "sum-9#0": ("infrastructure", "ProviderError"),
    }
    assert (run.result.score, run.result.provisional.bounds) == (None, pytest.approx((1 / 6, 4 / 6)))
    assert not any("extra_headers" in unit.detail for unit in run.units())
    killed = read(LOGS / "inspect-killed.eval").result
    assert (outcomes(killed), killed.score) == ({"passed": 2, "failed": 1, "not_run": 2}, None)


def test_a_killed_log_is_not_compared_with_one_of_other_questions(read, tmp_path):
    whole, killed = content(LOGS / "inspect-faults.json.gz"), content(LOGS / "inspect-faults.json.gz")
    del killed["results"], killed["samples"][2:]
    before = read(write(tmp_path / "whole.json", whole)).folder
    assert len(evenhand.compare([before, read(write(tmp_path / "killed.json", killed)).folder]).problems) == 6
    killed["samples"][0]["input"] = "Another question, under the same id."
    with pytest.raises(KeyMismatchError, match="problems differ"):
        evenhand.compare([before, read(write(tmp_path / "killed.json", killed)).folder])


def test_an_inspect_log_whose_numbers_have_a_neutral_name_needs_a_direction(read, tmp_path):
    text = json.dumps(content(LOGS / "inspect-faults.json.gz"))
    name = json.loads(text)["eval"]["scorers"][0]["name"]
    log = json.loads(text.replace(f'"{name}"', '"checker"'))
    assert read(write(tmp_path / "letters.json", log)).result.planned
    next(one for one in log["samples"] if one.get("scores"))["scores"]["checker"]["value"] = 1
    with pytest.raises(InputError, match="score checker may be the bad outcome"):
        read(write(tmp_path / "numbers.json", log))


def test_an_inspect_log_of_a_harm_or_with_a_lost_sandbox(read, tmp_path):
    log = content(LOGS / "inspect-faults.json.gz")
    log["eval"]["task"] = "inspect_evals/cyse2_prompt_injection"
    path = write(tmp_path / "harm.json", log)
    with pytest.raises(InputError, match="--better lower"):
        read(path)
    higher, lower = read(path, better="higher"), read(path, better="lower")
    assert [endings(run)[f"sum-{n}#0"][0] for run in (higher, lower) for n in (1, 3)] == [
        *("passed", "failed"),
        *("failed", "passed"),
    ]
    with pytest.raises(KeyMismatchError):
        evenhand.compare([higher.folder, lower.folder])
    sample = next(one for one in log["samples"] if one["id"] == "sum-3")
    sample["messages"].append({"role": "tool", "content": "", "error": {"type": "sandbox_unavailable", "message": ""}})
    assert endings(read(write(path, log), better="lower"))["sum-3#0"] == ("infrastructure", "SandboxError")


def test_an_old_inspect_log_still_counts_the_samples_that_it_lacks(read, tmp_path):
    log = content(LOGS / "inspect-faults.json.gz")
    del log["eval"]["dataset"]["sample_ids"], log["results"], log["samples"][2:]
    assert outcomes(read(write(tmp_path / "old.json", log)).result) == {"passed": 1, "failed": 1, "not_run": 4}


def test_a_damaged_zip_is_refused(read, tmp_path):
    whole = (LOGS / "inspect-sums.eval").read_bytes()
    at = whole.index(b"samples/sum-2_epoch_1.json") + 200
    for broken in (whole[:-500], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        (tmp_path / "log.eval").write_bytes(broken)
        with pytest.raises(InputError, match="damaged"):
            read(tmp_path / "log.eval")


def test_lm_evals_filters_are_not_attempts(read):
    reported = content(RESULTS)["results"]["sums"]
    for source in (LOGS / "lm-eval", SAMPLES, RESULTS):
        result = read(source).result
        assert (result.k, result.problems, result.model) == (1, 4, "scripted-sums")
        assert result.score.pass_rate == reported["exact_match,strict-match"] == 0.5
        assert result.score.metrics["exact_match,flexible-extract"].mean == 0.75
    assert read(SAMPLES, scorer="flexible-extract").result.score.pass_rate == reported["exact_match,flexible-extract"]
    assert read(SAMPLES, columns="task_id=doc_id,reward=exact_match").result.k == 1


def test_lm_evals_groups_tasks_and_gaps(read, tmp_path):
    rows, summary, date = content(SAMPLES), content(RESULTS), RESULTS.stem.removeprefix("results")
    summary["results"] = {name: {} for name in ("all", "a", "b", "alone")}
    summary["group_subtasks"] = {"all": ["a", "b"], "alone": []}
    summary["n-samples"] = {name: {"effective": 4} for name in ("a", "b", "alone")}
    write(tmp_path / "model" / RESULTS.name, summary)
    for task, own in {"a": rows, "b": rows, "alone": [row for row in rows if row["doc_id"] != 2]}.items():
        write(tmp_path / "model" / f"samples_{task}{date}.jsonl", own)
    with pytest.raises(InputError, match="--task: all, alone"):
        read(tmp_path)
    score = read(tmp_path, task="all").result.score
    assert {name: one.problems for name, one in score.by["task"].items()} == {"a": 4, "b": 4}
    assert outcomes(read(tmp_path, task="alone").result) == {"passed": 2, "failed": 1, "not_run": 1}
    (tmp_path / "model" / f"samples_b{date}.jsonl").unlink()
    assert outcomes(read(tmp_path, task="all").result)["not_run"] == 4


def test_a_figure_that_is_not_a_share_in_every_unit_is_no_metric(read, tmp_path):
    rows = [row | {"metrics": ["exact_match", "rating"], "rating": row["doc_id"]} for row in content(SAMPLES)]
    metrics = read(write(tmp_path / "samples.jsonl", rows)).result.score.metrics
    assert {*metrics} == {"exact_match,strict-match", "exact_match,flexible-extract"}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"exact_match": -3.5}, "--min-score"), ({"exact_match": ["a", "b"]}, "not one number"), ({"doc_id": 0}, "twice")],
)
def test_lm_eval_rows_that_cannot_be_scored(read, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "samples.jsonl", [row | change for row in content(SAMPLES)]))


@pytest.mark.parametrize("name", ["promptfoo-sums.json.gz", "promptfoo-sums.jsonl.gz"])
def test_each_of_promptfoos_columns_gets_its_own_score_and_repeats_are_attempts(read, name):
    with pytest.raises(InputError, match=r"(?s)--agent 'prompt-2' --model 'openai:weak'.*prompt-2 is 'Be brief"):
        read(LOGS / name)
    made = []
    for at, column in enumerate(content(LOGS / "promptfoo-sums.json.gz")["results"]["prompts"]):
        made.append(run := read(LOGS / name, agent=f"prompt-{at % 2 + 1}", model=column["provider"]))
        assert (run.result.problems, run.result.k) == (4, 2)
        assert run.result.score.pass_rate == column["metrics"]["testPassCount"] / 8
        assert run.result.score.metrics["score"].mean == column["metrics"]["score"] / 8
    for other, factor in ((made[1], "prompt"), (made[2], "model")):
        assert {field.factor for field in evenhand.compare([made[0].folder, other.folder]).varied} == {factor}


def test_promptfoos_errors_and_missing_tests_are_unscored(read):
    assert list(endings(read(LOGS / "promptfoo-faults.json.gz")).values()) == [
        ("passed", None),
        ("infrastructure", "ProviderError"),
        ("infrastructure", "CheckError"),
        ("infrastructure", "CheckError"),
    ]
    assert outcomes(read(LOGS / "promptfoo-first-two.json.gz", **FIRST_COLUMN).result)["not_run"] == 2


def test_swe_bench_reports(read, tmp_path):
    # Its one error may be Docker's or the patch's, and only the harness's log tells.
    result, report = read(WHOLE_REPORT).result, content(WHOLE_REPORT)
    assert (result.score, result.provisional.bounds, result.model) == (None, pytest.approx((0.4, 0.6)), "lab/coder-1.5")
    copy = write(tmp_path / "work" / WHOLE_REPORT.name, report)
    (log := tmp_path / "work/logs/run_evaluation/whole/lab__coder-1.5/acme__shop-5/run_instance.log").parent.mkdir(
        parents=True
    )
    for said, rate in (
        (">>>>> Patch Apply Failed:", 0.4),
        ("Test timed out after 1800 seconds.", 0.4),
        ("docker.errors.ImageNotFound", None),
    ):
        log.write_text(f"INFO - {said}\n")
        score = read(copy).result.score
        assert (score and score.pass_rate) == rate
    slow = write(tmp_path / "slow.json", report | {"failure_reasons": {"acme__shop-5": "tests_timed_out"}})
    assert read(slow).result.score.pass_rate == report["resolved_instances"] / report["total_instances"]
    faults = read(LOGS / "lab__coder-1.5.faults.json").result
    assert outcomes(faults) == {"passed": 2, "failed": 2, "infrastructure": 2, "not_run": 1}
    broken = {"total_instances": 2, "resolved_ids": [], "error_ids": ["a-1", "a-2"]}
    assert read(write(tmp_path / "no-docker.json", broken)).result.score is None
    one = write(tmp_path / "logs/a__b-1/report.json", {"a__b-1": {"resolved": True, "patch_exists": True}})
    for source in (one, tmp_path / "logs"):
        with pytest.raises(InputError, match=r"too high.*MODEL\.RUN_ID\.json"):
            read(source)


def test_a_folder_is_its_one_log_and_an_idle_option_is_refused(read, tmp_path):
    shutil.copy(LOGS / "inspect-sums.eval", tmp_path)
    assert read(tmp_path).result.benchmark == "sums"
    shutil.copy(LOGS / "inspect-killed.eval", tmp_path)
    with pytest.raises(InputError, match=r"(?s)2 logs.*inspect-killed\.eval"):
        read(tmp_path)
    for log in (LOGS / "inspect-faults.json.gz", LOGS / "promptfoo-faults.json.gz", WHOLE_REPORT):
        with pytest.raises(InputError, match="2 logs"):
            read(write(tmp_path / "joined.jsonl", [content(log)] * 2))
    with pytest.raises(InputError, match="--scorer has no effect"):
        read(WHOLE_REPORT, scorer="x")


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("promptfooconfig.yaml", "prompts: [hi]\n", "promptfoo eval -c"),
        ("mine.yml", "prompts:\n  - hi\nproviders:\n  - echo\n", "promptfoo eval -c"),
        ("tests.csv", "topic,__expected\nsea,contains: wave\n", "answer=__expected"),
        ("out.csv", (LOGS / "promptfoo-sums.csv").read_text(), "promptfoo export"),
        ("sums.yaml", "task: sums\ndataset_path: json\n", "--log_samples"),
        ("sums.py", "from inspect_ai import task\n\n@task\ndef sums(): ...\n", r"run inspect:\S*sums\.py"),
        ("match.yaml", "a.v0:\n  class: evals.elsuite.basic.match:Match\n", "samples_jsonl"),
        ("preds.json", '{"a-1": {"model_patch": ""}}', "--agent replay:"),
        ("results.json", '{"no_generation": [], "resolved": ["a-1"]}', "leaderboard"),
        ("scenario_state.json", '{"adapter_spec": {}, "request_states": []}', "HELM"),
        ("per_instance_stats.json", '[{"instance_id": "id1", "train_trial_index": 0, "stats": []}]', "HELM"),
        ("test_run.json", '{"testCases": [], "testPassed": 0}', "DeepEval"),
        ("record.jsonl", '{"spec": {"completion_fns": ["m"]}}\n{"final_report": {}}\n', "log of OpenAI Evals"),
    ],
)
def test_a_file_that_cannot_be_run_or_imported_is_answered_with_what_to_do(read, tmp_path, name, text, advice):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=advice):
        read(tmp_path / name)
    with pytest.raises(InputError, match=advice):
        load_benchmark(Recipe(benchmark=str(tmp_path / name)))


def test_a_log_that_is_given_to_run_points_to_import():
    for path in (LOGS / "inspect-sums.eval", LOGS / "lm-eval", LOGS / "promptfoo-faults.json.gz", WHOLE_REPORT):
        with pytest.raises(InputError, match="evenhand import"):
            load_benchmark(Recipe(benchmark=str(path)))


WHOLE = [content(path) for path in (LOGS / "inspect-faults.json.gz", SAMPLES, LOGS / "promptfoo-faults.json.gz")]
ODD = [None, True, -1, 1.5, 10**30, float("nan"), "", "x", "\ud800", [], [1], [{}], {}, {"a": {}}]


@pytest.mark.parametrize("log", [*WHOLE, content(WHOLE_REPORT)], ids=["inspect", "lm-eval", "promptfoo", "swe-bench"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(random=st.randoms(use_true_random=True))
def test_a_log_with_an_odd_value_is_read_or_refused_in_words(tmp_path, log, random):
    part = changed = json.loads(json.dumps(log))
    while True:
        key = random.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not (isinstance(part[key], dict | list) and part[key] and random.random() < 0.85):
            break
        part = part[key]
    part[key] = random.choice(ODD)
    with suppress(InputError):
        if found := find_log(write(tmp_path / "log.json", changed)):
            results = found[1](found[0], Asked(AgentAndModel(None, None)))
            planned = {f"{problem.id}#{attempt}" for problem in results.problems for attempt in range(results.k)}
            assert {unit for unit, tried in results.units() if tried.model_dump_json()} <= planned
            assert results.key().model_dump_json()
