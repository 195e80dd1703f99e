"""Tables as they are published: their formats, and what a row gives the model beside its question."""

import base64
import json
import sqlite3
import tomllib
from contextlib import closing
from decimal import Decimal

import pytest
import tomli_w
from arro3.core import Array, DataType, Table, struct_array
from arro3.io import write_ipc, write_ipc_stream, write_parquet

import evenhand
from evenhand import Grading, InputError, KeyMismatchError, Recipe, Snapshot
from evenhand.benchmarks.tables.loading import load
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.records.provider import Api
from tests import runs
from tests.agents.test_reference import run_on
from tests.real_parts import public_data
from tests.relay.canned import GENERATING

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01" + bytes(300_000)
ENCODED = base64.b64encode(PNG).decode()


def problems(path, **options):
    return list(load(Recipe(benchmark=str(path), **options)).problems)


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize("name", ["math-500.arrow", "math-500.jsonl", "aime-2024.jsonl", "mmlu-pro-400.parquet"])
async def test_the_published_tables_run_as_they_are(tmp_path, name):
    path = public_data(f"tables/{name}")
    run = await evenhand.run(Recipe(benchmark=str(path), agent="solution:boxed", sample=20, out=tmp_path))
    assert run.result.score.pass_rate == 1
    assert len(problems(path)) == {"math": 500, "aime": 30, "mmlu": 400}[name[:4]]


def test_arrow_and_parquet_give_the_problems_that_json_lines_give():
    arrow, lines = (problems(public_data(f"tables/math-500.{kind}")) for kind in ("arrow", "jsonl"))
    assert [one.hash for one in arrow] == [one.hash for one in lines]
    asked = {(one.instruction, one.solution) for one in problems(public_data("replies/mmlu-pro.jsonl"))}
    assert {(one.instruction, one.solution) for one in problems(public_data("tables/mmlu-pro-400.parquet"))} <= asked


@pytest.mark.parametrize("write", [write_parquet, write_ipc, write_ipc_stream])
def test_a_columnar_file_keeps_its_types_and_is_refused_if_cut_short(tmp_path, write):
    content = Array([PNG, PNG], DataType.binary())
    image = struct_array([content], fields=[content.field.with_name("bytes")])
    columns = {
        "Question": Array(["One?", "Two?"], DataType.string()),
        "answer": Array([0.1, 1.234], DataType.float32()),
        "hard": Array([True, None], DataType.bool()),
        "image": image,
    }
    write(Table.from_pydict(columns), path := tmp_path / "table")
    one, two = problems(path)
    assert (one.solution, two.solution, one.tags["hard"], one.group == two.group != "") == (
        "0.1",
        "1.234",
        "true",
        True,
    )
    assert two.inputs == {"Question": "Two?", "hard": None, "image": f"data:image/png;base64,{ENCODED}"}
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="Cannot read"):
        problems(path)


def test_text_stored_as_bytes_and_a_nested_float_are_read_as_they_were_written(tmp_path):
    share = Array([0.1], DataType.float32())
    answer = struct_array([share], fields=[share.field.with_name("share")])
    columns = {"question": Array(["Café?".encode()], DataType.binary()), "answer": answer}
    write_parquet(Table.from_pydict(columns), path := tmp_path / "table.parquet")
    assert [(one.instruction, one.solution) for one in problems(path, grader="json")] == [("Café?", '{"share": 0.1}')]


async def test_the_nulls_that_parquet_pads_an_object_with_are_not_expected(tmp_path):
    fields = {"city": Array(["Rome", None], DataType.string()), "year": Array([None, 1990], DataType.int64())}
    answer = struct_array(list(fields.values()), fields=[one.field.with_name(name) for name, one in fields.items()])
    columns = {"question": Array(["Where?", "When?"], DataType.string()), "answer": answer}
    write_parquet(Table.from_pydict(columns), tmp_path / "table.parquet")
    written(tmp_path, {"table.jsonl": [{"question": "Where?", "answer": {"city": "Rome", "year": None}}]})
    replies = [{"city": "Rome", "year": None}, {"city": "Rome"}, {"city": "Rome", "year": 0}, {"year": None}]
    for kind, passing in (("parquet", replies[:2]), ("jsonl", replies[:1])):
        table = load(Recipe(benchmark=str(tmp_path / f"table.{kind}"), grader="json"))
        for reply in replies:
            (found,) = await table.grade(table.problems[0], Snapshot(answer=json.dumps(reply)), Grading())
            assert (found.status == "PASS") == (reply in passing), (kind, reply)


def test_a_folder_is_one_table_of_its_test_split(tmp_path):
    files = {"test/law_test.csv": "Law?,x,y,B\n", "test/art_test.csv": 'Art?,x,y,A\n"More, art?",x,y,B\n'}
    written(tmp_path, files | {"dev/art_dev.csv": "Dev?,x,y,A\n", "state.json": "{}", "README.md": "Hello"})
    found = problems(tmp_path, columns="question=1,choices=2-3,answer=4,header=no")
    assert [(one.id, one.solution) for one in found] == [
        *[("test/art_test/1", "A"), ("test/art_test/2", "B"), ("test/law_test/1", "B")]
    ]
    assert found[1].instruction.startswith("More, art?\n\nA. x\nB. y") and found[2].tags["file"] == "test/law_test"
    (tmp_path / "test").rename(tmp_path / "train")
    for path in (tmp_path / "train").iterdir():
        path.rename(path.with_name(path.name.replace("test", "train")))
    with pytest.raises(InputError, match="holds the splits dev, train"):
        problems(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What is one?,1\nTwo?,2\n", [("What is one?", "1"), ("Two?", "2")]),
        ("So, say one?\t1\nSo, two?\t2\n", [("So, say one?", "1"), ("So, two?", "2")]),
        ("1+1,2\n", [("1+1", "2")]),
        ("Is it so?,yes\nAnd this?,yes\n", [("Is it so?", "yes"), ("And this?", "yes")]),
        ("Question;Answer\nOne?;1\n", [("One?", "1")]),
        ("2,1\nOne,One?\n", [("One?", "One")]),
        ("0,1\nOne?,1\n", [("One?", "1")]),
        ("Frage,Antwort\nEins?,1\n", "may be a header or a problem"),
        ("Frage?,Antwort\nEins?,1\n", "Add header=yes or header=no"),
        ("1. Frage,2. Antwort\nEins?,1\n", "may be a header"),
        ("问题？,答案\n一加一是几？,2\n", "may be a header"),
        ("Land,2020\nPeru,33\n", "may be a header"),
        ("What was asked?,What is right?\nWhat is it?,None\n", "may be a header"),
        ("Question asked,Answer\nQuestion one,1\n", "may be a header"),
        ("So, one?;1\nSo, two?;2\n", "both ',' and ';'"),
        ("One?,1\nSo, two?,2\n", "line 2: ragged"),
        ("One?\nTwo?\n", "Its columns are 1 to 1"),
    ],
)
def test_columns_by_place(tmp_path, text, expected):
    path = written(tmp_path, {"table.csv": text})
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            problems(path, columns="question=1,answer=2")
    else:
        assert [(one.instruction, one.solution) for one in problems(path, columns="question=1,answer=2")] == expected


def test_the_user_can_say_whether_columns_by_place_have_a_header(tmp_path):
    path = written(tmp_path, {"table.csv": "Frage?,Antwort\nEins?,eins\n"})
    for header, expected in (("yes", ["Eins?"]), ("No", ["Frage?", "Eins?"])):
        assert [one.instruction for one in problems(path, columns=f"question=1,answer=2,header={header}")] == expected
    for columns in ("question=1,answer=2,header=1", "question=Frage?,answer=Antwort,header=no"):
        with pytest.raises(InputError, match="header is yes or no, and goes with places"):
            problems(path, columns=columns)


PICTURES = {
    Api.CHAT: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
    Api.RESPONSES: {"type": "input_image", "image_url": f"data:image/png;base64,{ENCODED}", "detail": "auto"},
    Api.MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
    Api.GEMINI: {"inlineData": {"mimeType": "image/png", "data": ENCODED}},
}


@pytest.mark.parametrize("api", GENERATING)
async def test_messages_an_image_and_tools_reach_the_model_in_its_protocol_under_a_cap(tmp_path, api):
    said = [("system", "Be brief."), ("user", "Hello."), ("assistant", "Hi."), ("user", "Weather here?")]
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    row = {
        "messages": [{"role": role, "content": text} for role, text in said],
        "image": "pictures/a.png",
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": schema}}],
        "answer": [{"name": "weather", "arguments": {"city": "Oslo"}}],
    }
    path = written(tmp_path, {"table.jsonl": [row], "pictures/a.png": ""})
    (tmp_path / "pictures/a.png").write_bytes(PNG)
    reply = Reply("", input_tokens=900, tool_calls=(ToolCall("weather", {"city": "Oslo"}),))
    async with ScriptedProvider(lambda request: reply) as provider:
        # Booked by its bytes, the image would cost $0.80.
        options = {"benchmark": str(path), "agent": "direct", "max_usd": "0.05", "max_tokens": 100}
        run = await run_on(tmp_path, api, provider.provider.urls[api], **options)
    assert run.result.score.pass_rate == 1 and run.result.key.grader.startswith("tool-call/")
    (request,), (call,) = provider.requests, run.calls()
    *earlier, last = next(request.body[name] for name in ("messages", "input", "contents") if name in request.body)
    assert last.get("content", last.get("parts"))[0] == PICTURES[api] and request.prompt == "Weather here?"
    assert [turn["role"] for turn in earlier][-2:] in (["user", "assistant"], ["user", "model"])
    assert "Be brief." in str(request.body) and request.tools == {"weather": schema}
    assert Decimal("0.0096") < call.sent.booked_usd < Decimal("0.03")
    before = problems(path)[0]
    (tmp_path / "pictures/a.png").write_bytes(PNG + b"1")
    assert problems(path)[0].hash != before.hash and problems(path)[0].asked != before.asked


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        ({"image": "gone.png"}, "line 1: cannot use the image 'gone.png'.*image=none"),
        ({"image": "table.jsonl"}, "not a PNG"),
        ({"tools": [{"name": "a"}], "answer": [{"name": "b"}]}, "not among its tools"),
        ({"tools": [{"name": "a.b"}]}, "A name has up to 64"),
        ({"tools": [{"name": "a", "parameters": {"type": "dict"}}]}, "no JSON Schema"),
        ({"question": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]}, "last message"),
    ],
)
def test_what_cannot_be_sent_is_refused(tmp_path, cells, says):
    with pytest.raises(InputError, match=says):
        problems(written(tmp_path, {"table.jsonl": [{"question": "Q", "answer": "1"} | cells]}))


async def prompts_of(folder, name, path, **options):
    async with ScriptedProvider(lambda request: Reply("1")) as provider:
        run = await evenhand.run(runs.recipe(folder, provider, benchmark=str(path), out=folder / name, **options))
    return sorted(request.prompt for request in provider.requests), run


async def test_a_context_is_shown_once_and_counts_in_the_comparison_key(tmp_path):
    row = {"question": "Q?", "answer": 1, "context": ["One.", "Two."]}
    path = written(tmp_path, {"table.jsonl": [row], "with": "{question} See {context}", "without": "Say: {question}"})
    sent, first = await prompts_of(tmp_path, "a", path)
    assert sent == ["One.\n\nTwo.\n\nQ?"]
    for name, options, expected in [
        ("b", {"prompt_template": tmp_path / "with"}, 'Q? See ["One.", "Two."]'),
        ("c", {"prompt_template": tmp_path / "without"}, "One.\n\nTwo.\n\nSay: Q?"),
        ("d", {"columns": "context=none"}, "Q?"),
    ]:
        assert (await prompts_of(tmp_path, name, path, **options))[0] == [expected]
    written(tmp_path, {"table.jsonl": [row | {"context": "Three."}]})
    with pytest.raises(KeyMismatchError):
        evenhand.compare([first, (await prompts_of(tmp_path, "e", path))[1]])


async def test_a_run_from_before_contexts_were_sent_goes_on_without_them(tmp_path):
    rows = [{"question": f"Q{n}?", "answer": 1, "context": "Text.", "image": "gone.png"} for n in range(2)]
    path, run = written(tmp_path, {"table.jsonl": rows}), tmp_path / "run"
    async with ScriptedProvider(lambda request: Reply("1")) as provider:
        await evenhand.run(runs.recipe(tmp_path, provider, benchmark=str(path), columns="context=none,image=none"))
        with closing(sqlite3.connect(run / "run.sqlite")) as db, db:
            db.execute("UPDATE manifest SET json = json_set(json, '$.format', 2, '$.recipe.columns', json('{}'))")
        stored = tomllib.loads((run / "recipe.toml").read_text())
        (run / "recipe.toml").write_text(tomli_w.dumps({k: v for k, v in stored.items() if k != "columns"}))
        for _ in range(2):
            assert (await evenhand.resume(run)).result.score.pass_rate == 1
    assert len(provider.requests) == 2


async def test_shots_are_worked_examples_and_never_a_question_of_the_run(tmp_path):
    train = [
        {"question": "Q?", "answer": 1},
        {"question": "R?", "answer": "1 and 1.\n#### 2"},
        {"question": "S?", "answer": 3},
    ]
    path = written(tmp_path, {"test.jsonl": train[:1], "train.jsonl": train})
    sent, two = await prompts_of(tmp_path, "two", path, shots=2, shots_from=tmp_path / "train.jsonl")
    assert sent == [
        "Example 1:\nR?\n\n1 and 1.\nAnswer: 2\n\nExample 2:\nS?\n\n3\n\nNow answer this in the same way:\nQ?"
    ]
    none = (await prompts_of(tmp_path, "none", path))[1]
    assert [field.factor for field in evenhand.compare([two, none]).varied] == ["prompt"]
    for options, says in [
        ({"shots": 3, "shots_from": tmp_path / "train.jsonl"}, "only 2 rows"),
        ({"shots": 1}, "needs"),
    ]:
        with pytest.raises(InputError, match=says):
            await prompts_of(tmp_path, "refused", path, **options)
