"""A user's function in a sandbox: the files beside it, its row, what it returns, and errors of its set-up."""

import csv
import gzip
import json
import pickle
import shutil
import zipfile

import openpyxl
import pytest

import evenhand
from evenhand import Cause, InputError, Recipe
from evenhand.agents.installed.neighbours import SPARE_FILES, neighbours
from evenhand.benchmarks.tables.loading import load as load_table
from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.agents.installed import KEY, attempt, load, register, shared_builds  # noqa: F401
from tests.agents.test_installed_function import here, write  # noqa: F401
from tests.real_parts import require_docker
from tests.runs import evenhand as command
from tests.runs import outcomes, result_in, table
from tests.sandboxes import require_sandbox
from tests.sizes import full_size

ROWS = [
    {"Topic": "keys", "question": f'Which code, "exactly", opens the café’s door number {n}?', "answer": f"code{n}"}
    for n in range(6)
]


def save(folder, name="table.csv", rows=ROWS, encoding="utf-8", **format):
    (folder / name).parent.mkdir(exist_ok=True)
    with (folder / name).open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(rows[0]), **format)
        writer.writeheader()
        writer.writerows(rows)
    return str(folder / name)


def survey(folder, **options):
    recipe = Recipe(benchmark=str(folder / "table.csv"), **options)
    return neighbours(folder, folder / "app.py", recipe, load_table(recipe).problems, for_questions=True)


def names(sources):
    return {str(file.relative_to(sources.root)) for file in sources.files}


@pytest.mark.parametrize("code", ["open('docs/a.txt')", "[*Path().rglob('*')]"])
async def test_no_copy_of_the_table_no_run_and_no_secret_is_given(tmp_path, monkeypatch, code):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    own = {"app.py": f"import helper\n{code}", "helper.py": "", "docs/a.txt": "Door 1 opens with code1.", "README": ""}
    write(tmp_path, own | {".env": "A=1", "docs/.env.local": "", "prod.env": "", "settings.ini": f"key = {KEY}"})
    path = save(tmp_path)
    shutil.copy(path, tmp_path / "docs/same.txt")
    (tmp_path / "link").symlink_to(path)
    save(tmp_path, "docs/part.csv", ROWS[:2])
    save(tmp_path, "excel.csv", encoding="cp1252", delimiter=";")
    save(tmp_path, "unicode.bak", ROWS[::-1], encoding="utf-16", delimiter="\t")
    write(tmp_path, {"rows.json": json.dumps(ROWS, indent=1), "script.py": f"data = {ROWS}"})
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, ROWS)).encode()))
    (tmp_path / "rows.pkl").write_bytes(pickle.dumps(ROWS))
    with zipfile.ZipFile(tmp_path / "backup.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "table.csv")
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(list(row.values()))
    book.save(tmp_path / "book.xlsx")
    run = await evenhand.run(Recipe(benchmark=path, agent="nothing", out=tmp_path / "docs/earlier"))
    (tmp_path / "units").symlink_to(run.folder / "units.jsonl")
    for suffix in ("csv", "xml", "html", "md"):
        evenhand.export(run.folder, out=tmp_path / f"exported.{suffix}")
    assert names(survey(tmp_path).given) == set(own)


def test_the_key_holds_the_files_that_the_code_names_and_no_others(tmp_path):
    save(tmp_path)
    code = "import helper, kit.part\nopen('config.yaml'), Path('docs').glob('*.txt'), glob('*.md')"
    counted = {"app.py": code, "helper.py": "import deep", "deep.py": "", "src/kit/part.py": "", "docs/a.txt": ""}
    counted |= {"config.yaml": "index: .store/faiss", ".store/faiss": "", "guide.md": ""}
    write(tmp_path, counted | {"out.txt": "", "tests/test_app.py": "", "other.py": "", ".hidden/file": ""})
    found = survey(tmp_path)
    assert names(found.counted) == set(counted)
    assert names(found.given) == {*counted, "out.txt", "tests/test_app.py", "other.py"}


def test_a_large_folder_that_it_does_not_name_is_left_out_and_not_refused(tmp_path):
    save(tmp_path)
    write(tmp_path, {"app.py": ""} | {f"photos/{n}": "" for n in range(SPARE_FILES + 1)})
    found = survey(tmp_path)
    assert (names(found.given), "photos" in found.notes[0]) == ({"app.py"}, True)


def test_a_document_that_holds_the_questions_is_the_users_to_decide(tmp_path):
    save(tmp_path)
    faq = [f"Q: {row['question']}\nA: {row['answer']}\n" for row in ROWS]
    write(tmp_path, {"app.py": "open('docs')", "docs/faq.md": "".join(faq), "docs/one.md": faq[0]})
    with pytest.raises(InputError, match=r"in docs/faq\.md.*docs/one\.md.*--agent-files 'docs'"):
        survey(tmp_path)
    assert names(survey(tmp_path, agent_files="docs").counted) == {"app.py", "docs/faq.md", "docs/one.md"}
    assert names(survey(tmp_path, agent_files=["!faq.md", "docs/one.md"]).counted) == {"app.py", "docs/one.md"}
    with pytest.raises(InputError, match="never gets the table itself"):
        survey(tmp_path, agent_files=["docs", "table.csv"])


@pytest.mark.parametrize("answers", [[f"code{n}" for n in range(6)], ["yes", "no"] * 3, ["4", "17", "5.5"] * 2])
def test_a_file_of_only_the_answers_is_not_given(tmp_path, answers):
    rows = [row | {"id": f"q-{n}", "answer": answer} for n, (row, answer) in enumerate(zip(ROWS, answers, strict=True))]
    save(tmp_path, rows=rows)
    own = {"app.py": "[*Path().rglob('*')]", "guide.txt": f"Doors of the east wing open with {' or '.join(answers)}."}
    write(
        tmp_path, own | {"gold.txt": "\n".join(answers), "gold.json": json.dumps({r["id"]: r["answer"] for r in rows})}
    )
    save(tmp_path, "key.csv", [{"key": r["id"], "gold": r["answer"], "by": "Ann de Wit, in May"} for r in rows])
    book = openpyxl.Workbook()
    for number, answer in enumerate(answers, 1):
        book.active.append([number, answer])
    book.save(tmp_path / "book.xlsx")
    assert names(survey(tmp_path).given) == set(own)
    write(tmp_path, {"app.py": "open('key.csv')"})
    with pytest.raises(InputError, match=r"answers of the table in key\.csv"):
        survey(tmp_path)
    assert names(survey(tmp_path, agent_files="key.csv").counted) == {"app.py", "key.csv"}


def test_a_reworded_or_partial_copy_is_not_given_and_a_document_that_states_the_facts_is(tmp_path):
    asked = {
        "How many working days does standard delivery take?": "4",
        "From which town's warehouse are parcels sent?": "Tilburg",
        "Translate 'the bicycle is red' into Dutch.": "de fiets is rood",
    } | {f"What does part {n} weigh?": f"{n}7 g" for n in range(30)}
    save(tmp_path, rows=[{"id": f"q-{n}", "question": q, "answer": a} for n, (q, a) in enumerate(asked.items())])
    own = {
        "app.py": "",
        "facts.txt": "Standard delivery takes 4 working days. Parcels are sent from the warehouse in Tilburg.",
        "other.md": "How many days does express delivery take? 1. Where is the workshop? In Tilburg.",
        "parts.csv": "part,weight\n" + "".join(f"part {n},{n}7 g\n" for n in range(0, 30, 3)),
    }
    copies = {
        "draft.md": "## Standard delivery takes how many days?\n\nUsually 4.",
        "old.csv": "prompt,gold\nName the town whose warehouse sends the parcels,Tilburg\n" + "Other,one\n" * 9,
        "one.json": json.dumps({"input": "Translate 'the bicycle is red' into Dutch.", "output": "De fiets is rood"}),
        "few.yaml": "q-1: Tilburg\nnote: checked by Ann in May",
    }
    write(tmp_path, own | copies)
    assert names(survey(tmp_path).given) == set(own)
    # One that reads its whole folder may need such a document, and would score less without it.
    write(tmp_path, {"app.py": "[*Path().rglob('*')]"})
    with pytest.raises(InputError, match=r"table in draft\.md"):
        survey(tmp_path)
    chosen = ["draft.md", "!old.csv", "!one.json", "!few.yaml"]
    assert names(survey(tmp_path, agent_files=chosen).given) == {*own, "draft.md"}


async def test_a_change_to_a_document_makes_another_agent(tmp_path):
    builds = []
    for files in ({"app.py": "solve = lambda task: open('a.txt')", "a.txt": "1"}, {"notes": ""}, {"a.txt": "2"}):
        write(tmp_path, files)
        builds.append((await load("app:solve")).info.build)
    assert builds[0] == builds[1] != builds[2]


APP = """
import glob, os, pathlib, helper
SIDE_MODELS = ["lab/embedder"]

def solve(task):
    pathlib.Path(__file__).with_name("cache").write_text("")
    helper.post(task, "embeddings", model="embedder", input="door")
    contexts = [open(name).read() for name in glob.glob("docs/*.txt")]
    seen = {"row": task.row, "topic": task["topic"], "variable": os.environ["SHOP"], "table": os.path.exists(TABLE)}
    return {"answer": contexts[0], "contexts": contexts, "files": sorted(os.listdir()), **seen}
"""
HELPER = """
import json, urllib.request
def post(task, path, **body):
    headers = {"Authorization": f"Bearer {task.api_key}"}
    urllib.request.urlopen(urllib.request.Request(f"{task.base_url}/{path}", json.dumps(body).encode(), headers))
"""


@pytest.mark.parametrize("sandbox", ["bubblewrap", pytest.param("docker", marks=full_size), "local"])
async def test_it_reads_its_files_and_row_calls_a_further_model_and_returns_an_object(tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("SHOP", "bikes")
    row = ROWS[0] | {"Worked Solution": "It is code0.", "target_language": "nl"}
    path = save(tmp_path, "app/table.csv", [row])
    write(tmp_path / "app", {"rag.py": f"TABLE = {path!r}{APP}", "helper.py": HELPER, "docs/a.txt": "code0"})
    async with ScriptedProvider(lambda request: Reply(), key=KEY) as provider:
        model = register(provider, monkeypatch)
        run, tried = await attempt(tmp_path, "app/rag.py:solve", sandbox, path, allow_env="SHOP", **model)
    assert (tried.outcome, tried.snapshot.answer) == ("passed", "code0"), tried.log
    assert tried.snapshot.value == {
        "answer": "code0",
        "contexts": ["code0"],
        "files": ["cache", "docs", "helper.py", "rag.py"],
        "row": {"Topic": "keys", "question": row["question"], "target_language": "nl"},
        "topic": "keys",
        "variable": "bikes",
        "table": sandbox == "local",
    }
    assert [call.sent.model for call in run.calls()] == ["lab/embedder"]
    assert {"topic", "target_language"} <= run.result.key.columns.keys()
    assert not (tmp_path / "app/cache").exists()


FAULTS = {
    "file": ("open('/srv/index')", "No such file or directory: '/srv/index'", "The function gets a copy of"),
    "module": ("__import__('faiss_')", "No module named 'faiss_'", "Install it beside Evenhand"),
    "network": ("socket.create_connection(('127.0.0.1', PORT))", "Connection refused", "--sandbox local"),
    "model": ("helper.post(task, 'embeddings', model='other', input='')", "'other' is not one", "--side-model"),
    "variable": ("os.environ['DATABASE_URL']", "KeyError: 'DATABASE_URL'", "--allow-env"),
    "folder": ("str(glob.glob('../docs/*.txt'))", "searched a folder", "relative path"),
    "text": ("'Q: ' + task", "TypeError", "task.question"),
    "column": ("task['answer']", "The task has no 'answer'", "task.row"),
    "none": ("print(0)", "returned None", "Have it return"),
    "object": ("{'text': 'a'}", "the fields text", "--agent-reply"),
    "uncaught": ("1 / 0", "ZeroDivisionError", "traceback"),
    "caught": ("caught()", "No such file", "relative path"),
}
FAULTY = """
import glob, os, socket, traceback, helper
def caught():
    try:
        open("index")
    except OSError:
        traceback.print_exc()
        return "Sorry."
def solve(task):
    return eval(task.row["code"])
"""


@full_size
async def test_each_kind_of_error_of_the_set_up_is_named_with_its_fix(tmp_path, monkeypatch):
    await require_sandbox("bubblewrap")
    write(tmp_path, {"app.py": FAULTY, "helper.py": HELPER})
    async with ScriptedProvider(lambda request: Reply(), key=KEY) as provider:
        port = provider.url.split(":")[2].partition("/")[0]
        codes = {name: code.replace("PORT", port) for name, (code, *_) in FAULTS.items()}
        codes |= {"wrong": "'No such answer.'"}
        path = save(tmp_path, rows=[ROWS[0] | {"id": name, "code": code} for name, code in codes.items()])
        recipe = Recipe(benchmark=path, agent="app:solve", setup_check=False, **register(provider, monkeypatch))
        run = await evenhand.run(recipe)
    agent = await load("app:solve")
    found = {p.id: agent.setup_fault(p, run.tries(f"{p.id}#0")[-1]) for p in load_table(recipe).problems}
    assert found["wrong"] is None
    for name, (_, error, fix) in FAULTS.items():
        assert found[name] and error in found[name].error and fix in found[name].fix, (name, found[name])


async def test_even_one_unit_that_lacks_a_file_has_no_score(tmp_path):
    write(tmp_path, {"app.py": "solve = lambda task: open('questions.csv').read()"})
    run, tried = await attempt(tmp_path, "app:solve")
    assert (run.result.score, run.result.stop_cause, tried.outcome) == (None, Cause.SETUP, "infrastructure")
    assert "'questions.csv'. The function gets a copy of" in run.result.stop_reason


async def test_the_run_stops_early_with_a_status_and_can_be_scored_all_the_same(tmp_path):
    await require_sandbox("bubblewrap")
    arguments = ("run", table(tmp_path, 8), "--agent", "command:cat /srv/index", "--concurrency", 1, "--out", "run")
    ended = await command(*arguments, cwd=tmp_path)
    assert (ended.status, outcomes(result_in(tmp_path / "run"))) == (3, {"infrastructure": 5, "not_run": 3})
    assert "/srv/index: No such file" in ended.out
    ended = await command("resume", "run", "--no-setup-check", cwd=tmp_path)
    assert (ended.status, outcomes(result_in(tmp_path / "run"))) == (0, {"agent_error": 8})


async def test_quick_errors_stop_nothing_while_a_first_unit_is_answered(tmp_path):
    await require_sandbox("bubblewrap")
    line = "command:if grep -q 'Say 4' $EVENHAND_INSTRUCTION_FILE; then sleep 1; echo 4; else cat /srv/index; fi"
    run = await evenhand.run(Recipe(benchmark=str(table(tmp_path, 7)), agent=line, out=tmp_path / "run"))
    assert outcomes(run.result) == {"passed": 1, "agent_error": 6}


@full_size
async def test_without_bubblewrap_it_uses_docker_or_is_refused(tmp_path, monkeypatch):
    require_docker()
    write(tmp_path, {"app.py": "solve = lambda task: open('a.txt').read()", "a.txt": "0", "bin/bwrap": "#!/bin/false"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    recipe = Recipe(benchmark=str(table(tmp_path, 1)), agent="app:solve")
    result = (await evenhand.run(recipe)).result
    assert (result.key.sandbox, result.score.pass_rate) == ("docker", 1)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    with pytest.raises(InputError, match="--sandbox local"):
        await evenhand.run(recipe)
