import json

import pytest

from evenhand.benchmarks.tables.loading import load
from evenhand.inputs.recipes import make_recipe
from evenhand.records.benchmark import Grading
from evenhand.records.check import Status
from evenhand.records.errors import InputError
from evenhand.records.problem import Snapshot


@pytest.fixture
def table(tmp_path):
    def make(text, **options):
        (tmp_path / "quiz.csv").write_text(text, encoding="utf-8")
        return load(make_recipe({"benchmark": str(tmp_path / "quiz.csv"), **options}))

    return make


async def passes(benchmark, reply, index=0):
    [finding] = await benchmark.grade(benchmark.problems[index], Snapshot(answer=reply), Grading())
    return finding.status is Status.PASS


def test_synonyms_ids_and_fields(table):
    benchmark = table("Prompt,Expected Answer,Sub-Topic\nOne?,secret,x\nTwo?,2,y\n")
    assert (benchmark.info.name, benchmark.info.oracle) == ("quiz", "default/3")
    assert [(p.id, p.instruction, p.solution) for p in benchmark.problems] == [
        ("1", "One?", "secret"),
        ("2", "Two?", "2"),
    ]
    assert benchmark.problems[0].fields == {"question": "One?", "id": "1"}
    assert benchmark.problems[0].tags == {"prompt": "One?", "sub_topic": "x"}


@pytest.mark.parametrize(("date", "noted"), [("11/09/1989", True), ("11/20/1989", False), ("9/09/1989", False)])
def test_a_date_that_could_be_two_is_noted(table, date, noted):
    notes = table(f"question,answer\nWhen?,{date}\n").info.notes
    assert any("YYYY-MM-DD" in note for note in notes) == noted


def test_columns_by_name(table):
    [problem] = table("Nr,Frage,question,B\n7.0,Eins?,x,1\n", columns="question=frage,answer=B,id=Nr").problems
    assert (problem.id, problem.instruction, problem.solution) == ("7", "Eins?", "1")


def test_the_format_does_not_change_the_hash(table):
    forms = [
        "id,question,answer\n1,Q,2.5\n",
        "Answer;ID;Question\n2.5;1;Q",
        '{"id": 1, "question": "Q", "answer": 2.5}',
    ]
    assert len({table(text).problems[0].hash for text in forms}) == 1


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("question,answer\nQ,1.234\n", "1.2340", "1234"),
        ('question,answer\nQ,"1,234"\n', "1234", "1.234"),
        ("question;answer\nQ;1,234\nR;2,5\n", "1.234", "1234"),
        ("question;answer\nQ;1.234\nR;2,5\n", "1234", "1.2340"),
        ("question;answer\nQ;1.234\nR;2.5\n", "1.2340", "1234"),
        ('{"question": "Q", "answer": 1.234}\n{"question": "R", "answer": "2,5"}', "1.2340", "1234"),
    ],
)
async def test_decimal_marks(table, text, right, wrong):
    benchmark = table(text)
    assert await passes(benchmark, right)
    assert await passes(benchmark, benchmark.problems[0].solution)
    assert not await passes(benchmark, wrong)


@pytest.mark.parametrize(
    "text",
    [
        "question,A,B,C,answer\nQ,red,blue,,b\n",
        "question,Option 2,Option 1,answer\nQ,blue,red,Blue\n",
        "question,choices,answer\nQ,A) red|B) blue,B) blue\n",
        "question,options,answer\nQ,\"['red', 'blue']\",2\n",
        'question,options,answer\nQ,"red\nblue",(B)\n',
        '{"question": "Q", "choices": ["red", "blue"], "answer": 1}\n{"question": "R", "choices": [5, 6], "answer": 0}',
        '{"question": "Q", "choices": {"text": ["red", "blue"], "label": ["A", "B"]}, "answerKey": "B"}',
        '{"question": "Q", "options": {"B": "blue", "A": "red"}, "answer": "B"}',
    ],
)
async def test_multiple_choice(table, text):
    benchmark = table(text)
    assert benchmark.problems[0].instruction.startswith("Q\n\nA. red\nB. blue\n\n")
    assert (benchmark.problems[0].solution, benchmark.info.oracle) == ("B", "choice/2")
    assert [await passes(benchmark, reply) for reply in ("Answer: B", "blue", "A", "A, B")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "text",
    [
        '{"question": "Q", "answer": ["Mumbai", "Bombay"]}',
        '{"question": "Q", "answers": {"text": ["Mumbai", "Bombay"], "answer_start": [0, 9]}}',
        'question,answer\nQ,"[""Mumbai"", ""Bombay""]"',
        "question;answer\nQ;['Mumbai', 'Bombay']",
        "question,answer\nQ,Mumbai|Bombay",
    ],
)
async def test_a_cell_may_list_several_accepted_answers(table, text):
    benchmark = table(text)
    replies = (benchmark.problems[0].solution, "It is Bombay.", "Mumbai, or Bombay", "Pune", "Mumbai or Pune")
    assert [await passes(benchmark, reply) for reply in replies] == [True, True, True, False, False]


@pytest.mark.parametrize("answer", ["A,C", "c, a", "AC", "A and C", ["A", "C"], "red, pink", ["red", "pink"], [0, 2]])
async def test_a_cell_may_name_several_options(table, answer):
    benchmark = table(json.dumps({"question": "Q", "options": ["red", "blue", "pink"], "answer": answer}))
    assert "One or more options may be right" in benchmark.problems[0].instruction
    replies = ("Answer: C, A", "A and C", "Answer: A", "Answer: A or C", "Answer: A, B, C")
    assert [await passes(benchmark, reply) for reply in replies] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ('question,answer\nSolve x^2 + x = 2.,"-2,1"', "x = 1 or x = -2", "-2.1"),
        ('question,answer\nQ,"1,2"\nR,\\pi\nS,"58,500"', "\\boxed{2, 1}", "1.2"),
        ("question;answer\nSolve x^2 = 4.41, below 0.;-2,1", "-2.1", "1, -2"),
        ('question,answer\nHalf of 5?,"2,5"', "2.5", "5, 2"),
        ('question,answer\nQ,"[1, 2]"', "\\boxed{[1,2]}", "1"),
    ],
)
async def test_a_comma_between_numbers(table, text, right, wrong):
    assert [await passes(table(text), reply) for reply in (right, wrong)] == [True, False]


def test_columns_a_and_b_need_not_be_options(table):
    assert table("question,a,b,answer\nThe larger?,1,2,2\n").info.oracle == "default/3"


@pytest.mark.parametrize(
    ("grader", "answer"),
    [
        *(("default", answer) for answer in ("Paris", "1 or 2", "$-5", "1/3", "12:00")),
        *(("numeric", answer) for answer in ("-0.5", "1e3", "€ 5", "5 %", "1 000")),
        ("exact", "a\nb"),
        ("choice", "c"),
        ("contains", "4."),
        *(("regex", p) for p in (r"^\d{3}-[A-F]+$", r"(?i)\b(yes|no)\b", r"(\w)\1[^a-z\d]", ".*", r"^(?!.*sorry)")),
        *(("regex", p) for p in (r"(?=.*cat)(?=.*dog)", r"(?<=is )\d", r"^\s*42\s*$", r"a\s+b\S")),
    ],
)
async def test_the_solution_passes_and_nothing_fails(table, grader, answer):
    benchmark = table(f'question,answer\nQ,"{answer}"\n', grader=grader)
    assert await passes(benchmark, benchmark.problems[0].solution)
    assert not await passes(benchmark, "")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,question,answer\nx,Q,1\n\n x,R,2\n", {}, "line 4: duplicate id 'x', first used on line 2"),
        ("id,question,answer\n,Q,1\n", {}, "line 2: 'id' is empty"),
        ("question;answer\nQ;1.234\n", {}, "line 2: the answer '1.234' is ambiguous.*1234 or 1.2340"),
        ("question;answer\nQ;1,234\nR;2,5\nS;2.5\n", {}, "line 2: the answer '1,234' is ambiguous"),
        ("question\tanswer\nR\t2,5\nQ\t1,234\n", {}, "line 3: the answer '1,234' is ambiguous"),
        ('{"question": "Q", "answer": []}', {}, "line 1: the answer must be one text or number, or a list"),
        ('{"question": "Q", "answer": [["a"]]}', {}, "line 1: the answer must be one text or number, or a list"),
        ("question,answer\nQ,a</think>b\n", {}, "line 2: the answer holds a <think> tag"),
        ("question,answer\nQ,#DIV/0!\n", {}, "line 2: .*spreadsheet's error"),
        ("question,answer\nQ,many\n", {"grader": "numeric"}, "line 2: the answer 'many' is not a number"),
        ("question,answer\nQ,1\n", {"grader": "numerik"}, "Did you mean 'numeric'"),
        ("question,answer\nQ,1\n", {"columns": "answer=Antwort"}, "no column 'antwort'"),
        ("question,answer\nQ,1\n", {"columns": "answer=question,question=question"}, "two roles"),
        ("question,answer\nQ,1\n", {"sheet": "S"}, "--sheet is for"),
        ("question,A,B,answer\nQ,x,y,A\nR,x,y,C\n", {}, "line 3: the answer 'C' does not name one option"),
        ("question,choices,answer\nQ,x|y|z,1\n", {}, "counted from 0 or positions counted from 1"),
        ("question,choices,answer\nQ,['x' 'y' 'z'],A\n", {}, "line 2: give 2 to 26 options"),
        ("question,answer\nQ,(a\n", {"grader": "regex"}, "line 2: .*not a usable regular expression"),
        ("question,answer\nQ,(a{999}){999}\n", {"grader": "regex"}, "counted repeats"),
        ("question,answer\nQ,a^b\n", {"grader": "regex"}, "column called 'example'"),
        ("question,answer,example\nQ,a,b\n", {"grader": "regex"}, "example does not match"),
    ],
)
def test_refusals(table, text, options, message):
    with pytest.raises(InputError, match=message):
        table(text, **options)
