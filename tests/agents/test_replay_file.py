import pytest

from evenhand.agents.replay import read_answers
from evenhand.inputs.tables import read_json_lines
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem
from tests.real_parts import public_data


def problems(*ids):
    return [Problem(id=name, instruction="Q", solution="A") for name in ids]


def read(folder, text):
    (folder / "answers").write_text(text)
    return read_answers(folder / "answers", problems("0", "1"))


@pytest.mark.parametrize(
    "text",
    [
        'Task ID,Completion\n0,"    a, b\n"\n1,\n0,    c\n',
        'id, answer\n0, "    a, b\n"\n1, \n0,     c\n',
        'id, answer\n0,"    a, b\n"\n1,\n0,    c\n',
        'id;problem_id;answer;response\n7;0.0;x;"    a, b\n"\n8;1.0;x;\n9;0.0;x;    c\n',
        '{"row": 0, "solution": "    a, b\\n"}\n{"row": 1, "solution": null}\n{"row": 0, "solution": "    c"}',
    ],
)
def test_whitespace_empty_answers_and_attempts(tmp_path, text):
    assert read(tmp_path, text) == {"0": ["    a, b\n", "    c"], "1": [""]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,answer\n1,a\n2,b\n", "line 3: the benchmark has no problem '2'. Its ids run from '0' to '1'"),
        ("id,answer,output\n1,a,b\n", "both 'answer' and 'output'"),
        ("id,text\n1,a\n", "no column 'completion'"),
        ('{"id": 0, "answer": "a"}\n{"id": 1}', "line 2: 'answer' is missing"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_published_humaneval_completions():
    path = public_data("humaneval/gpt-4-completions.jsonl")
    answers = read_answers(path, problems(*(f"HumanEval/{number}" for number in range(164))))
    assert answers == {row["task_id"]: [row["completion"]] for _, row in read_json_lines(path)}
