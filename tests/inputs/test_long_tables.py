"""A table of more rows than are kept unpacked reads as a short one does."""

import json
import tracemalloc

import pytest

from evenhand import InputError, Recipe
from evenhand.benchmarks.tables import loading
from evenhand.inputs.compact import BLOCK, CompactList
from evenhand.runner.planning.selection import select

ROWS = 2 * BLOCK + 5


@pytest.mark.parametrize("size", [0, BLOCK, BLOCK + 1, ROWS])
def test_a_compact_list_reads_as_a_list(size):
    items = list(range(size))
    compact = CompactList(items)
    assert (len(compact), list(compact), list(reversed(compact))) == (size, items, items[::-1])
    assert compact[BLOCK - 2 : -1 : 2] == items[BLOCK - 2 : -1 : 2]
    with pytest.raises(IndexError):
        compact[size]


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Recipe(benchmark=str(path))


def test_a_long_table_keeps_its_lists_and_numbers_in_little_memory(tmp_path):
    rows = [{"id": f"q{n}", "question": f"Which is {n}?", "choices": [n, n + 0.5], "answer": "A"} for n in range(ROWS)]
    short = loading.load(written(tmp_path / "t.jsonl", rows[:3])).problems
    recipe = written(tmp_path / "t.jsonl", rows)
    tracemalloc.start()
    try:
        problems = loading.load(recipe).problems
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 300 * ROWS
    assert [problem.hash for problem in problems[:3]] == [problem.hash for problem in short]
    chosen = select(problems, recipe.model_copy(update={"exclude": ("q1",), "limit": BLOCK + 2}))
    assert [problem.id for problem in chosen] == [f"q{n}" for n in range(BLOCK + 3) if n != 1]


def test_a_duplicate_id_is_found_far_from_the_first(tmp_path):
    rows = [{"id": n % (ROWS - 1), "question": "?", "answer": 1} for n in range(ROWS)]
    with pytest.raises(InputError, match=f"line {ROWS}: duplicate id '0', first used on line 1"):
        loading.load(written(tmp_path / "t.jsonl", rows))
