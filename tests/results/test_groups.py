"""Groups of problems as the sampling unit, and scores by column."""

import csv
import io
import itertools
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenhand
from evenhand import InputError, Recipe
from evenhand.statistics import either_way, significance
from evenhand.statistics.groups import Groups, joined
from evenhand.statistics.intervals import pass_rate_interval
from tests import runs
from tests.real_parts import public_data


async def run(folder, name, rows, passes, **options):
    (folder / "table.jsonl").write_text("\n".join(json.dumps({"question": "Q?", "answer": 1} | row) for row in rows))
    replies = (json.dumps({"task_id": n + 1, "completion": str(int(passes(n)))}) for n in range(len(rows)))
    (folder / f"{name}.jsonl").write_text("\n".join(replies))
    given = {"benchmark": str(folder / "table.jsonl"), "agent": f"replay:{folder / name}.jsonl", "out": folder / name}
    return await evenhand.run(Recipe(**given | options))


async def test_ten_passages_of_twenty_questions_count_as_ten(tmp_path):
    rows = [{"context" if n < 120 else "group": f"Passage {n // 20}"} for n in range(200)]
    a, b = [await run(tmp_path, name, rows, lambda n, most=most: n < most) for name, most in (("a", 100), ("b", 60))]
    assert [round(100 * end) for end in a.result.score.interval] == [24, 76] and a.result.score.groups == 10
    found, expected = evenhand.compare([a, b]), significance.paired([1, 1] + [0] * 8)
    assert (*found.interval, found.p_value) == pytest.approx(expected[1:]) and found.verdict == "cannot_tell"
    assert found.sides[0].interval == a.result.score.interval and found.detectable_difference > 0.3
    imported = evenhand.import_results(evenhand.export(a.folder, "csv"), tmp_path / "imported", agent=None)
    assert imported.result.score.interval == a.result.score.interval
    # A side that knows no groups takes the other's.
    alone = await run(tmp_path, "alone", rows, lambda n: n < 100, columns="group=none")
    assert [round(100 * end) for end in alone.result.score.interval] == [43, 57]
    assert evenhand.compare([alone, b]).interval == found.interval


def test_groups_join_through_each_other_and_a_lone_group_is_taken_apart():
    one, two, three, alone, other = joined([["a"], ["b"], ["b", "a"], [], ["c"]])
    assert one == two == three != other and alone is None
    assert pass_rate_interval([1, 0] * 9, 1, Groups(["all"] * 18))[0] == pass_rate_interval([1, 0] * 9, 1)[0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("abcdef"), st.sampled_from([(-1, -1), (0, 0), (1, 1), (0, 1), (-1, 0)])),
        min_size=2,
        max_size=7,
    )
)
def test_a_test_over_groups_holds_whichever_way_open_units_fall(problems):
    groups, (lowest, highest) = (
        Groups([group for group, _ in problems]),
        np.array([ends for _, ends in problems], float).T,
    )
    found = either_way.over_groups(lowest, highest, 0.05, groups)
    for way in map(np.array, itertools.product(*({low, high} for low, high in zip(lowest, highest, strict=True)))):
        own = either_way.over_groups(way, way, 0.05, groups)
        assert own.difference == pytest.approx(way.mean())
        assert found.low <= own.low + 1e-9 and own.high <= found.high + 1e-9 and own.p_value <= found.p_value + 1e-9


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 30)), min_size=2, max_size=25))
def test_with_groups_a_failure_raises_neither_end(sizes):
    groups = Groups([str(group) for group, (size, _) in enumerate(sizes) for _ in range(size)])
    passes = [int(at < passed) for size, passed in sizes for at in range(size)]
    if 1 in passes:
        before, at = pass_rate_interval(passes, 1, groups)[0], passes.index(1)
        after = pass_rate_interval([*passes[:at], 0, *passes[at + 1 :]], 1, groups)[0]
        assert after[0] <= before[0] + 1e-12 and after[1] <= before[1] + 1e-12


async def test_by_in_show_export_and_compare_corrected_for_the_number_of_values(tmp_path):
    rows = [{"Level": ["level 10", "level 2", ""][n % 3]} for n in range(30)]
    a, b = await run(tmp_path, "a", rows, lambda n: n % 3 < 2), await run(tmp_path, "b", rows, lambda n: n % 3 == 1)
    assert a.result.score.by == {} and runs.units_in(a.folder)[1]["tags"] == {"level": "level 2"}
    by = evenhand.show(b.folder, by="Level").result.score.by["Level"]
    assert [(value, one.pass_rate, one.problems) for value, one in by.items()] == [
        *[("level 2", 1, 10), ("level 10", 0, 10), ("(empty)", 0, 10)]
    ]
    first = next(csv.DictReader(io.StringIO("".join(evenhand.export_text(b.folder, "csv", by="level")))))
    assert (first["value"], first["mean"], float(first["low"])) == ("level 2", "1", by["level 2"].interval[0])
    for command in (["show", b.folder], ["compare", a.folder, b.folder], ["export", b.folder, "--format", "markdown"]):
        printed = (await runs.evenhand(*command, "--by", "level")).out
        assert re.search(r"level 2[ |]+10[ |]+100.0%", printed), printed
    (gap,) = evenhand.compare([a, b], by="level").by["level"]["level 10"].pairs
    alone = significance.paired([1] * 10, 0.05 / 3)
    assert (gap.verdict, gap.p_value, gap.interval[0]) == (
        "a_better",
        *map(pytest.approx, (3 * alone.p_value, alone.low)),
    )
    with pytest.raises(InputError, match="Did you mean 'level'"):
        await run(tmp_path, "refused", rows, bool, by="levle")
    assert not (tmp_path / "refused").exists()


async def test_mmlu_pro_by_category_equals_a_count_made_with_pandas(tmp_path):
    import pandas as pd

    path = public_data("replies/mmlu-pro.jsonl")
    frame = pd.read_json(path, lines=True)
    frame[["id", "reply"]].set_axis(["task_id", "completion"], axis=1).to_json(tmp_path / "r.jsonl", orient="records")
    given = {"benchmark": str(path), "agent": f"replay:{tmp_path / 'r.jsonl'}", "by": "category"}
    await evenhand.run(Recipe(**given, out=tmp_path / "run"))
    passed = {unit["problem"]: unit["outcome"] == "passed" for unit in runs.units_in(tmp_path / "run")}
    counts = frame.assign(ours=frame["id"].map(passed)).groupby("category")
    by = runs.result_in(tmp_path / "run")["score"]["by"]["category"]
    found = {value: (round(one["pass_rate"] * one["problems"]), one["problems"]) for value, one in by.items()}
    assert found == {value: (some["ours"].sum(), len(some)) for value, some in counts} and len(found) > 5
    assert sum(abs(found[value][0] - some["published"].sum()) for value, some in counts) <= 1
