import pytest

from evenhand.agents.replay import read_answers
from evenhand.benchmarks import gsm8k
from evenhand.inputs.tables import read_json_lines
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Grading
from evenhand.records.check import Status
from evenhand.records.errors import InputError
from evenhand.records.problem import Snapshot
from tests.real_parts import public_data
from tests.sizes import full_size


@pytest.fixture
def benchmark():
    return gsm8k.load(Recipe(benchmark="gsm8k", data=public_data("gsm8k/test.jsonl")))


async def verdicts(benchmark, answer, problems=None):
    graded = [await benchmark.grade(p, Snapshot(answer=answer(p)), Grading()) for p in problems or benchmark.problems]
    return [finding.status is Status.PASS for [finding] in graded]


async def test_published_labels_one_for_one(benchmark):
    path = public_data("gsm8k/175b-solutions.jsonl")
    answers = read_answers(path, benchmark.problems)
    published = [row["published_passed"] for _, row in read_json_lines(path)]
    assert await verdicts(benchmark, lambda problem: answers[problem.id][0]) == published
    assert sum(published) == 742


@full_size
async def test_controls(benchmark):
    assert [problem.id for problem in benchmark.problems] == [str(number) for number in range(1319)]
    assert benchmark.info.notes == ()
    assert all(await verdicts(benchmark, lambda problem: problem.solution))
    assert not any(await verdicts(benchmark, lambda problem: ""))
    each_answer = {problem.reference["answer"]: problem for problem in benchmark.problems}.values()
    assert not any(await verdicts(benchmark, lambda problem: " ".join(map(str, range(101))), each_answer))


def test_another_file_is_refused_by_line(tmp_path):
    (tmp_path / "test.jsonl").write_text('{"question": "Q", "answer": "many"}')
    with pytest.raises(InputError, match="line 1: a GSM8K answer ends with"):
        gsm8k.load(Recipe(benchmark="gsm8k", data=tmp_path))
