"""Real models' replies, and tables as they are published, with no option given."""

import json
from collections import Counter, defaultdict

import pytest

import evenhand
from evenhand.benchmarks.tables.loading import load
from evenhand.records.benchmark import Grading
from evenhand.records.problem import Snapshot
from tests.real_parts import public_data


def rows_of(name):
    return [json.loads(line) for line in public_data(name).read_text(encoding="utf-8").splitlines()]


async def verdicts(path, replies):
    benchmark = load(evenhand.Recipe(benchmark=str(path)))
    pairs = zip(benchmark.problems, replies, strict=True)
    return [(await benchmark.grade(p, Snapshot(answer=reply), Grading()))[0].status == "PASS" for p, reply in pairs]


async def graded(name):
    rows = rows_of(f"replies/{name}.jsonl")
    return rows, await verdicts(public_data(f"replies/{name}.jsonl"), [row["reply"] for row in rows])


@pytest.mark.parametrize(("name", "least"), [("math", 400), ("mmlu-pro", 798), ("triviaqa", 692)])
async def test_the_published_verdicts(name, least):
    rows, ours = await graded(name)
    # Its grader fails eight replies that box the expected time as `4:30 \text{ p.m.}`.
    rows = [row | {"published": True} if row["answer"] == r"\text{4:30 p.m.}" else row for row in rows]
    agreed = Counter((passed, row["published"]) for row, passed in zip(rows, ours, strict=True))
    assert agreed[True, True] + agreed[False, False] >= least
    assert agreed[True, False] < 0.015 * sum(not row["published"] for row in rows)


async def test_each_task_of_bbh_is_within_a_point_of_its_published_score():
    gaps = Counter()
    for row, passed in zip(*await graded("bbh"), strict=True):
        gaps[row["task"]] += passed - row["published"]
    assert len(gaps) == 3 and all(abs(gap) <= 2 for gap in gaps.values())


@pytest.mark.parametrize("name", ["math-500", "aime-2024"])
async def test_boxing_each_answer_passes_and_boxing_the_next_rows_only_where_they_are_equal(name):
    answers = [row["answer"] for row in rows_of(f"tables/{name}.jsonl")]
    path, following = public_data(f"tables/{name}.jsonl"), answers[1:] + answers[:1]
    assert all(await verdicts(path, [f"So it is $\\boxed{{{answer}}}$." for answer in answers]))
    passed = await verdicts(path, [f"So it is $\\boxed{{{answer}}}$." for answer in following])
    bare = [[answer.removeprefix("x=").removesuffix("^\\circ") for answer in some] for some in (answers, following)]
    assert passed == [one == other for one, other in zip(*bare, strict=True)]


async def test_each_reproduced_case_in_a_table_of_its_kind(tmp_path):
    kinds = defaultdict(list)
    for row in rows_of("../cases/grading.jsonl"):
        kinds[row["kind"]].append(row)
    for kind, rows in kinds.items():
        (tmp_path / "table.jsonl").write_text("\n".join(map(json.dumps, rows)))
        found = await verdicts(tmp_path / "table.jsonl", [row["reply"] for row in rows])
        assert found == [row["passes"] for row in rows], kind
