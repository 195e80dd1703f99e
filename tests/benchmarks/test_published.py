"""The built-in benchmarks of published questions."""

import csv
import json
from collections import Counter

import pytest

import evenhand
from evenhand import Recipe
from evenhand.benchmarks import BENCHMARKS, datasets_of
from evenhand.benchmarks.hubs.hub_client import parse
from evenhand.records.benchmark import Grading
from evenhand.records.check import Status
from evenhand.records.problem import Snapshot
from evenhand.runner.planning.plugins import load_benchmark
from tests import runs
from tests.real_parts import public_data

NAMES = ("math-500", "aime-2024", "aime-2025", "mmlu-pro", "gpqa-diamond")


def load(name, data, **options):
    return load_benchmark(Recipe(benchmark=name, data=data, **options))[0]


async def passes(benchmark, problem, reply):
    (finding,) = await benchmark.grade(problem, Snapshot(answer=reply), Grading())
    return finding.status is Status.PASS


async def test_the_list_has_every_benchmark_and_each_says_what_it_is():
    listed = await runs.evenhand("benchmarks")
    assert [line.split()[0] for line in listed.out.splitlines()[: len(BENCHMARKS)]] == list(BENCHMARKS)
    described = {one["name"]: one for one in json.loads((await runs.evenhand("benchmarks", "--json")).out)}
    assert all(one["description"] for one in described.values())
    for name in NAMES:
        assert all(f"\n{part}: " in described[name]["description"] for part in ("Source", "Licence", "Prompt"))
        (dataset,) = datasets_of(name)
        assert (len(parse(dataset.url).revision), len(dataset.sha256)) == (40, 64)
    assert "Did you mean 'mmlu-pro'" in (await runs.evenhand("benchmarks", "mmlu_pro")).err


async def test_mmlu_pro_gives_published_replies_their_verdicts_by_category(tmp_path):
    rows = [json.loads(line) for line in public_data("replies/mmlu-pro.jsonl").read_text().splitlines()]
    differing = []
    for at, model in enumerate(dict.fromkeys(row["model"] for row in rows)):
        own = {str(row["question_id"]): row for row in rows if row["model"] == model}
        replies = tmp_path / f"{at}.jsonl"
        replies.write_text("\n".join(map(json.dumps, own.values())))
        # The second model was graded when the data set had other answers to two questions. Its rows hold those.
        data = replies if at else public_data("tables/mmlu-pro-400.parquet")
        recipe = Recipe(
            benchmark="mmlu-pro", data=data, agent=f"replay:{replies}", include=list(own), out=tmp_path / str(at)
        )
        run = await evenhand.run(recipe)
        passed = {unit.problem: unit.outcome == "passed" for unit in run.units()}
        differing += [row for name, row in own.items() if passed[name] != row["published"]]
        counts = Counter(row["category"] for name, row in own.items() if passed[name])
        by = run.result.score.by["category"]
        assert {name: round(one.pass_rate * one.problems) for name, one in by.items()} == counts
    # This reply repeats itself until it is cut off, and its published pass is a lucky guess of the harness.
    assert (len(rows), [row["id"] for row in differing]) == (799, ["Meta-Llama-3_1-70B-Instruct/8073"])


@pytest.mark.parametrize(
    ("name", "file", "size"), [("math-500", "math-500.arrow", 500), ("aime-2024", "aime-2024.jsonl", 30)]
)
async def test_a_boxed_answer_passes_and_another_number_fails(name, file, size):
    benchmark = load(name, public_data(f"tables/{file}"))
    assert len(benchmark.problems) == size
    for problem in benchmark.problems[:30]:
        assert problem.instruction.endswith(r"within \boxed{}.")
        answer = str(int(problem.solution)) if name == "aime-2024" else problem.solution
        assert await passes(benchmark, problem, rf"So it is $\boxed{{{answer}}}$."), problem.solution
        assert not await passes(benchmark, problem, r"So it is $\boxed{98765}$.")


async def test_gpqas_options_are_shuffled_by_the_seed_and_nothing_gives_the_answer_away(tmp_path):
    wrong = [f"Incorrect Answer {n}" for n in (1, 2, 3)]
    with (tmp_path / "gpqa_diamond.csv").open("w", newline="") as file:
        header = ["Pre-Revision Question", "Question", "Correct Answer", *wrong, "Explanation", "Record ID"]
        lines = [["", f"Is {{x}} {n}?\n", "right\n", "a", "b", "b", "secret", f"r{n}", "Physics"] for n in range(200)]
        csv.writer(file).writerows([[*header, "High-level domain"], *lines])
    first, again, other = (load("gpqa-diamond", tmp_path, seed=seed) for seed in (0, 0, 1))
    assert first.problems == again.problems != other.problems
    assert min(Counter(problem.solution for problem in first.problems)[letter] for letter in "ABCD") > 30
    for problem in first.problems[:20]:
        assert f"\n{problem.solution}) right" in problem.instruction
        assert problem.tags == {"high_level_domain": "Physics"}
        assert "secret" not in json.dumps(problem.inputs)
        assert [letter for letter in "ABCD" if await passes(first, problem, f"Answer: {letter}")] == [problem.solution]
