"""Graders as functions of a reply and its row: the user's own, the built-in ones, and several at once."""

import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenhand
from evenhand import InputError, KeyMismatchError, Recipe, graders
from evenhand.benchmarks.tables.loading import load
from evenhand.graders import structured
from evenhand.records.benchmark import Grading
from evenhand.records.problem import Snapshot
from evenhand.report.comparison import comparison_view
from evenhand.report.run import run_view
from tests import runs
from tests.real_parts import public_data

CITIES = [
    {"id": n, "Prompt": f"City {n}?", "Expected": "Rio de Janeiro", "weight": n / 10, "topic": "ab"[n % 2]}
    for n in range(6)
]


def credit(reply, row):
    return 0.6


async def both(reply, row):
    return {"passed": graders.contains(reply, row), "short": len(reply) < 16, "weight": np.float32(row["weight"])}


def returned(reply, row):
    if row["returns"] == "raise":
        return row["no such column"]
    if row["returns"] == "exit":
        raise SystemExit(0)
    return next(iter(())) if row["returns"] == "stop" else row["returns"]


def sees(reply, row):
    return (reply, dict(row), row["answer"], row.get("prompt")) == (
        {"answer": 1},
        CITIES[0],
        "Rio de Janeiro",
        "City 0?",
    )


def own(*names):
    return [f"{__name__}:{name}" for name in names]


def table(folder, rows):
    (folder / "table.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "table.jsonl")


async def run(folder, replies, name="run", rows=CITIES, **options):
    lines = (json.dumps({"task_id": n, "completion": reply}) for n, reply in enumerate(replies))
    (folder / f"{name}.jsonl").write_text("\n".join(lines))
    given = {"benchmark": table(folder, rows), "agent": f"replay:{folder / name}.jsonl", "out": folder / name}
    return await evenhand.run(Recipe(**given | options))


async def finding(folder, row, reply, *, cut=False, value=None, **options):
    benchmark = load(Recipe(benchmark=table(folder, [row]), **options))
    (found,) = await benchmark.grade(benchmark.problems[0], Snapshot(answer=reply, cut=cut, value=value), Grading())
    return found


async def test_a_credit_is_shown_with_its_interval_and_passes_from_the_pass_mark(tmp_path):
    result = (await run(tmp_path, ["x"] * 6, grader=own("credit"))).result
    low, high = result.score.metrics["credit"].interval
    assert (result.score.pass_rate, result.score.metrics["credit"].mean) == (0, pytest.approx(0.6)) and low < 0.6 < high
    assert dict(run_view(result).score_rows())["Metrics"].startswith("credit 60.0% (95% interval")
    again = await evenhand.regrade(tmp_path / "run", pass_mark=0.6, out=tmp_path / "again")
    assert again.result.score.pass_rate == 1 and again.result.key.oracle != result.key.oracle


async def test_a_metric_is_shown_also_when_it_equals_the_pass_rate(tmp_path):
    result = (await run(tmp_path, ["x"] * 6, grader=own("credit"))).result
    score = result.score.model_copy(update={"pass_rate": result.score.metrics["credit"].mean})
    assert dict(run_view(result.model_copy(update={"score": score})).score_rows())["Metrics"].startswith("credit 60")


async def test_several_graders_in_the_score_the_exports_and_a_comparison(tmp_path):
    options = {"grader": ["default", "f1", *own("both")], "by": "Topic"}
    a = await run(tmp_path, ["Rio de Janeiro", "It is Rio de Janeiro"] * 3, "a", **options)
    b = await run(tmp_path, ["Rio"] * 6, "b", **options)
    means = {name: round(metric.mean, 6) for name, metric in a.result.score.metrics.items()}
    assert means == {"default": 1, "f1": 0.875, "both": 1, "short": 0.5, "weight": 0.25}
    assert (a.result.score.pass_rate, b.result.score.pass_rate) == (1, 0)
    assert [one.metrics["f1"].mean for one in a.result.score.by["Topic"].values()] == [1, 0.75]

    second = list(csv.DictReader(io.StringIO("".join(evenhand.export_text(a.folder, "csv")))))[1]
    cells = [second[name] for name in ("question", "reply", "f1", "topic", "tag_weight")]
    assert cells == ["City 1?", "It is Rio de Janeiro", "0.75", "b", "0.1"]
    suite = ElementTree.fromstring("".join(evenhand.export_text(a.folder, "junit")))
    facts = {one.get("name"): one.get("value") for one in suite.iter("property")}
    assert (facts["metrics.f1"], facts["by.Topic.b"]) == ("0.875", "1.0")
    for kind in ("markdown", "html"):
        assert (
            "f1 87.5% (95% interval" in (text := "".join(evenhand.export_text(a.folder, kind))) and "By Topic" in text
        )

    found = evenhand.compare([a, b])
    assert found.pairs[0].metrics["f1"].difference == 0.375 and found.sides[1].metrics["f1"].mean == 0.5
    # `default` differs as the pass rate does, and is one of five metrics.
    assert found.pairs[0].metrics["default"].p_value == pytest.approx(5 * found.p_value)
    blocks = {block.title: block for block in comparison_view(found).blocks}
    assert blocks["Metrics"].rows[2][:4] == ["f1", "87.5%", "50.0%", "+37.5"] and len(blocks["By Topic"].rows) == 3


@pytest.mark.parametrize(
    ("returns", "status", "earned"),
    [
        *[(value, "PASS", 0) for value in (True, 1, 1.0, {"passed": True, "f": 0}, {"f": 1, "g": True})],
        *[
            (False, "FAIL", 0),
            (0.25, "FAIL", 0.25),
            ({"passed": False, "f": 1}, "FAIL", 0),
            ({"f": 1, "g": 0}, "FAIL", 0.5),
        ],
        *[(value, "INFRA", 0) for value in (None, "yes", 60, -0.1, [True], {}, {"passed": "no"}, {"f": 2})],
        *[(value, "INFRA", 0) for value in ("raise", "exit", "stop")],
    ],
)
async def test_what_a_function_may_return(tmp_path, returns, status, earned):
    found = await finding(tmp_path, {"question": "Q", "returns": returns}, "x", grader=own("returned"))
    assert (found.status, found.credit) == (status, earned)


async def test_a_function_gets_the_returned_object_and_the_row_as_the_file_has_it(tmp_path):
    assert (await finding(tmp_path, CITIES[0], "1", value={"answer": 1}, grader=own("sees"))).status == "PASS"


async def test_a_grader_that_raises_gives_no_score_and_once_mended_the_run_is_finished_from_any_folder(tmp_path):
    (tmp_path / "mine.py").write_text("def grade(reply, row):\n    return reply == row['anwser']\n")
    flags = ["run", runs.table(tmp_path, 3), "--agent", "solution", "--grader", "mine:grade", "--out", "run"]
    ended = await runs.evenhand(*flags, cwd=tmp_path)
    assert ended.status == 3 and runs.result_in(tmp_path / "run")["score"] is None
    assert "grade raised KeyError: 'anwser' (mine.py, line 2)" in ended.out and "--regrade" in ended.out
    (tmp_path / "mine.py").write_text("def grade(reply, row):\n    return reply == row['answer']  \n")
    assert (await runs.evenhand("resume", tmp_path / "run", "--regrade")).status == 0
    assert runs.result_in(tmp_path / "run")["score"]["pass_rate"] == 1


async def test_a_column_that_only_a_function_reads_counts_in_the_comparison_key(tmp_path):
    a = await run(tmp_path, ["x"] * 6, "a", grader=own("both"))
    b = await run(tmp_path, ["x"] * 6, "b", [row | {"weight": 1} for row in CITIES], grader=own("both"))
    with pytest.raises(KeyMismatchError):
        evenhand.compare([a, b])


async def test_graders_fit_a_built_in_benchmark(tmp_path):
    given = {"benchmark": "gsm8k", "data": public_data("gsm8k/test.jsonl"), "agent": "solution", "limit": 5}
    score = (await evenhand.run(Recipe(**given, grader=["default", "exact"], out=tmp_path))).result.score
    # A worked solution ends in the number, and is not the number alone.
    assert (score.pass_rate, score.metrics["default"].mean, score.metrics["exact"].mean) == (0, 1, 0)


@pytest.mark.parametrize(
    ("grader", "answer", "says"),
    [
        ("no_such_module:grade", "a", "Cannot load the grader no_such_module:grade"),
        (f"{__name__}:CITIES", "a", "function of two arguments"),
        ("json:loads", "a", "function of two arguments"),
        ("json", "Paris", "needs an answer that is JSON"),
        ("tool-call", {"search": {"query": "x"}}, "needs an answer such as"),
        ("json-schema", {"name": "Ada"}, "would accept anything"),
        ("json-schema", {"type": "dict"}, "no JSON Schema"),
        ("f1", "", "is empty"),
    ],
)
def test_a_grader_that_cannot_work_is_refused(tmp_path, grader, answer, says):
    with pytest.raises(InputError, match=says):
        load(Recipe(benchmark=table(tmp_path, [{"question": "Q", "answer": answer}]), grader=grader))


CALL, OTHER = {"name": "weather", "arguments": {"city": "Oslo", "days": 2}}, {"name": "time", "arguments": {}}
AS_OPENAI = {"tool_calls": [{"type": "function", "function": CALL | {"arguments": '{"days": 2.0, "city": "Oslo"}'}}]}


@pytest.mark.parametrize(
    ("grader", "answer", "right", "wrong"),
    [
        (
            "json",
            {"a": [1, True], "b": None},
            ['{"b": null, "a": [1.0, true]}', 'Here:\n```json\n{"a": [1, true], "b": null}\n```\nSee [1].'],
            ['{"a": [1, 1], "b": null}', '{"a": [1, true]}', '{"a": 0, "a": [1, true], "b": null}', "{'a': [1, True]}"],
        ),
        ("json", ["a", "b"], ['It is ["a", "b"].'], ['["b", "a"]', "a", '["a", "b"] or ["c"]', '{"x": ["a", "b"]']),
        ("json-schema", {"type": "object", "required": ["n"]}, ['{"n": 1}'], ['{"m": 1}', "[]", "", '{"n": NaN}']),
        (
            "tool-call",
            [CALL],
            [json.dumps(CALL | {"arguments": CALL["arguments"] | {"unit": None}}), json.dumps(AS_OPENAI)],
            [json.dumps([CALL, CALL]), json.dumps([CALL, OTHER]), json.dumps(CALL | {"arguments": None}), "weather"],
        ),
        ("tool-call", [CALL, OTHER], [json.dumps([OTHER, CALL])], [json.dumps([CALL])]),
        ("tool-call", [], ["No tool can do that."], [json.dumps(OTHER), ""]),
    ],
)
async def test_json_and_tool_calls(tmp_path, grader, answer, right, wrong):
    row = {"question": "Q", "answer": answer}
    found = [(await finding(tmp_path, row, reply, grader=grader)).status == "PASS" for reply in (*right, *wrong)]
    assert found == [True] * len(right) + [False] * len(wrong)
    exported = getattr(graders, {"json": "json_equal"}.get(grader, grader.replace("-", "_")))
    assert [exported(reply, row) for reply in (*right, *wrong)] == found


def test_f1_is_squads():
    assert graders.f1("The Eiffel Tower, in Paris!", {"answer": ["Louvre", "eiffel tower"]}) == pytest.approx(2 / 3)
    assert graders.f1("<think>Lima</think>Let me see.\nAnswer: Quito", {"answer": "Quito"}) == 1
    assert [graders.f1(reply, {"answer": "A"}) for reply in ("a", "", "the")] == [1, 0, 0]


SCALARS = st.none() | st.booleans() | st.integers() | st.text("ab[]{}`", max_size=4)
VALUES = st.recursive(SCALARS, lambda part: st.lists(part) | st.dictionaries(st.text("ab"), part), max_leaves=6)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(VALUES, VALUES)
def test_json_is_equal_just_when_it_is_written_alike(one, other):
    read = structured.json_in(f"Sure.\n```json\n{json.dumps(one, indent=1)}\n```")
    assert structured.same(read, one)
    assert structured.same(read, other) == (json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True))
