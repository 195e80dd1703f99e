import csv
import datetime
import gzip
import io
import json
import zipfile
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.inputs.rows import Column, WantedColumns
from evenhand.inputs.tables import read_json_lines, read_table
from evenhand.records.errors import InputError

WANTED = WantedColumns((Column("question", ("question", "prompt", "input")), Column("answer", ("answer",))))
PAIRS = [("One, two?", "3"), ("Café", "yes")]
ONE, TWO = '{"question": "One, two?", "answer": 3}', '{"question": "Café", "answer": "yes"}'


def read(folder, content, name="t.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name, WANTED, **options)


def pairs(table):
    return [(table.filled(row, "question"), table.filled(row, "answer")) for row in table.rows]


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        'question,answer\n"One, two?",3\nCafé,yes',
        "question;answer\r\nOne, two?;3\r\nCafé;yes\r\n",
        "question\tanswer\nOne, two?\t3\nCafé\tyes\n",
        "question|answer\nOne, two?|3\nCafé|yes\n",
        "sep=^\nquestion^answer\nOne, two?^3\nCafé^yes\n",
        'A "title, of sorts\n\n# note; more\n Question ,ANSWER\n"One, two?",3\n,\n\nCafé,yes\n,\n',
        ',question,,answer,\n0,"One, two?",,3,\n1,Café,,yes,\n',
        'n, question, answer\n1, "One, two?", 3\n2, Café, yes\n',
        'question,answer\n"One, two?",3,\nCafé\u200b,\u00a0yes\n',
        '"Notes\n(any)",prompt,answer\n,"One, two?",3\n,Café,yes\n',
        'question,answer\n"One, two?",3\n\ufeffquestion,answer\nCafé,yes\n',
        f"{ONE}\n\n{TWO}\n",
        f"[\n{ONE},\n{TWO}]",
        f'{{"version": 1, "tags": ["a"], "data": [{ONE}, {TWO}]}}',
        '{"Question": ["One, two?", "Café"], "Answer": [3, "yes"]}',
        '{"question": {"0": "One, two?", "1": "Café"}, "answer": {"0": 3, "1": "yes"}}',
    ],
)
def test_forms_that_people_save(tmp_path, text):
    assert pairs(read(tmp_path, text)) == PAIRS
    assert pairs(read(tmp_path, gzip.compress(text.encode("utf-16")), "t.csv.gz")) == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('question,answer\n"a\nb",1\nOne, two?,3\n', "line 4: ragged row, with 3 cells where the header has 2"),
        ("question,answer,topic\na,1\n", "line 2: ragged row"),
        ("question,answer,topic\na,1,\nIs 1,000 big?,yes,\n", "line 3: ragged row"),
        ('question,answer\na,1\n"b,2\nc,3\n', "line 3: a quote is not closed"),
        ('question,answer\n"a,1\n"b",2\n', "line 2: a quote is not closed"),
        ('question\tanswer\n"a\t1\nb\t2\n', "line 2: a quote is not closed"),
        ("question,answer, Answer\na,1,2\n", "line 1: duplicate column 'answer'"),
        ("prompt,input,answer\na,b,1\n", "both 'prompt' and 'input'"),
        ("Title\nquestoin;answer\na;1\n", "line 2: there is no column 'question'.*Did you mean 'questoin'"),
        ("question,answer\na, \n", "line 2: 'answer' is empty"),
        ("question,answer\n", "header but no rows"),
        (" \n", "is empty"),
        (f'{ONE}\n{{"question": "a", "answer": 1, "answer": 2}}', "line 2: duplicate column 'answer'"),
        (f'{ONE}\n{{"question": "a"}}', "line 2: 'answer' is missing"),
        (f'{ONE}\n{{"question": "a", "answer": [1]}}', "line 2: 'answer' is a list"),
        (f'{ONE}\n{{"question": "a", "answer": NaN}}', "line 2: 'answer' is empty"),
        (f'{ONE}\n{{"question": "\\ud83d", "answer": 1}}', "line 2: 'question' holds half"),
        (f'{ONE}\n{{"question": "a", \n{TWO}', "line 3, column 1: not valid JSON, in the value that starts on line 2"),
        (f"[{ONE},\n\n 7]", "line 3: a row must be an object"),
        (f'{{"train": [{ONE}],\n"test": [{TWO}]}}', "line 2: this is a second list"),
        *(('{"question": ' + "[" * depth + "]" * depth + "}", "nested deeper") for depth in (150, 100_000)),
        (b"\xd0\xcf\x11\xe0rest", "old .xls"),
        (b"PK\x03\x04rest", "Cannot read .* as an xlsx"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_refused_by_name_and_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        pairs(read(tmp_path, text))


def test_what_is_left_out_is_noted(tmp_path):
    table = read(tmp_path, "Quiz\nquestion,answer,\na,1,check this\n")
    assert "header is on line 2" in table.notes[0]
    assert "column with no name" in table.notes[1]


def test_plain_tsv_keeps_its_quotes(tmp_path):
    assert pairs(read(tmp_path, 'question\tanswer\n"Cat" in French?\tchat\n')) == [('"Cat" in French?', "chat")]


def test_long_cells(tmp_path):
    assert pairs(read(tmp_path, f"question,answer\n{'x' * 2_000_000},1\n")) == [("x" * 2_000_000, "1")]


def test_json_values_stay_as_written(tmp_path):
    line = '{"question": true, "answer": 1.10, "big": 123456789012345678901234567890, "list": [1.0, "é", null]}'
    [row] = read(tmp_path, line, "t.jsonl").rows
    assert list(row.cells.values()) == ["true", "1.10", "123456789012345678901234567890", '[1.0, "é", null]']


def test_workbook_values_read_as_shown(tmp_path):
    shown = {
        42.0: "42",
        0.1 + 0.2: "0.3",
        1e-7: "0.0000001",
        True: "TRUE",
        "007": "007",
        datetime.datetime(2024, 2, 1): "2024-02-01",
        datetime.time(9, 30): "09:30:00",
        datetime.timedelta(hours=26): "26:00:00",
    }
    rows = [["Quiz"], [], [None, "Question", "Answer"], *([None, "q", value] for value in shown)]
    table = read(tmp_path, workbook(About=[["Read me"]], Quiz=rows), "t.xlsx")
    assert [answer for _, answer in pairs(table)] == list(shown.values())
    assert table.place(table.rows[0]).endswith("sheet 'Quiz', row 4")


def test_sheets(tmp_path):
    sheets = {name: [["question", "answer"], [name, 1]] for name in ("Easy", "Hard")}
    assert pairs(read(tmp_path, workbook(**sheets), sheet="hard")) == [("Hard", "1")]
    hide = lambda book: setattr(book["Hard"], "sheet_state", "hidden")  # noqa: E731
    assert pairs(read(tmp_path, workbook(hide, **sheets))) == [("Easy", "1")]
    with pytest.raises(InputError, match="several sheets: Easy, Hard"):
        read(tmp_path, workbook(**sheets))
    with pytest.raises(InputError, match="no sheet 'Herd'"):
        read(tmp_path, workbook(**sheets), sheet="Herd")


def test_a_merged_cell_fills_its_rows(tmp_path):
    content = workbook(lambda book: book["S"].merge_cells("B2:B3"), S=[["question", "answer"], ["a", "yes"], ["b"]])
    assert pairs(read(tmp_path, content)) == [("a", "yes"), ("b", "yes")]


def test_a_formula_with_no_saved_value_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"row 2: 'answer' is empty.*formula"):
        pairs(read(tmp_path, workbook(S=[["question", "answer"], ["a", "=1+1"]])))


def test_a_stray_far_cell_is_refused(tmp_path):
    content = workbook(lambda book: book["S"].cell(2000, 16384, "x"), S=[["question", "answer"], ["a", 1]])
    with pytest.raises(InputError, match="reaches XFD2000"):
        read(tmp_path, content)


def test_json_lines_keep_their_types_and_lines(tmp_path):
    (tmp_path / "d.jsonl.gz").write_bytes(gzip.compress(b'{"A": 1}\n\n{"b": [2.5]}\n7'))
    lines = read_json_lines(tmp_path / "d.jsonl.gz")
    assert [next(lines), next(lines)] == [(1, {"A": 1}), (3, {"b": [2.5]})]
    with pytest.raises(InputError, match="line 4"):
        next(lines)


CELL = st.text(' ,;\t|"\n\\aé1{}\u2028\x0c', max_size=8)


@given(st.lists(st.tuples(CELL.map("x{}".format), CELL), min_size=1, max_size=4), st.sampled_from([*",;\t|", "json"]))
def test_whatever_is_written_is_read_back(tmp_path_factory, rows, form):
    if form == "json":
        text = "\n".join(json.dumps({"question": q, "answer": a}, ensure_ascii=False) for q, a in rows)
    else:
        csv.writer(file := io.StringIO(), delimiter=form).writerows([("question", "answer"), *rows])
        text = file.getvalue()
    table = read(tmp_path_factory.getbasetemp(), text, keep_spaces=True)
    assert [(row.cells["question"], row.cells["answer"]) for row in table.rows] == rows


PIECES = ["question", "answer", '"question":', '"answer":', "sep=", ONE, *',;\t"\n[]{}:1 \\', "null"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["t.csv", "t.json"]))
def test_any_text_gives_rows_or_a_refusal(tmp_path_factory, text, name):
    with suppress(InputError):
        assert pairs(read(tmp_path_factory.getbasetemp(), text, name))


@given(st.integers(0, 10**6), st.sampled_from([b"", b"<", b'"', b"9", b"Z", b"\xff"]), st.integers(0, 20))
def test_a_damaged_workbook_gives_rows_or_a_refusal(tmp_path_factory, where, insert, cut):
    whole = io.BytesIO(workbook(S=[["question", "answer"], ["a", 1]]))
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(damaged := io.BytesIO(), "w") as target:
        for name in source.namelist():
            part = source.read(name)
            at = where % len(part)
            target.writestr(name, part[:at] + insert + part[at + cut :] if "sheet1" in name else part)
    with suppress(InputError):
        assert pairs(read(tmp_path_factory.getbasetemp(), damaged.getvalue()))
