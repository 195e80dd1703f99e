import pytest

from evenhand.agents.prompts import Prompts
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

PROBLEM = Problem(
    id="1", instruction="Q. Be brief.", solution="4", fields={"question": "Q.", "sub_topic": "{question}\\1"}
)


def load(folder, template, problem=PROBLEM):
    (folder / "t.txt").write_text(template)
    return Prompts.load(None, folder / "t.txt", [problem])


def test_no_files():
    prompts = Prompts.load(None, None, [PROBLEM])
    assert (prompts.system, prompts.hashes, prompts.user(PROBLEM)) == (None, {}, "Q. Be brief.")


def test_the_hash_follows_the_text_not_the_way_of_saving(tmp_path):
    def system(content):
        (tmp_path / "s.txt").write_bytes(content)
        return Prompts.load(tmp_path / "s.txt", None, [PROBLEM])

    assert system(b"a\n{b}").system == "a\n{b}"
    assert system(b"a\n{b}").hashes == system("a\r\n{b}\r\n".encode("utf-16")).hashes != system(b"other").hashes
    assert load(tmp_path, "{question}").hashes != load(tmp_path, "{question}!").hashes


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("{Sub Topic}: {question} {instruction}\n", "{question}\\1: Q. Q. Be brief."),
        ("{{ question }}", "Q."),
        ('{question} {"a": {"b": 1}} {}', 'Q. {"a": {"b": 1}} {}'),
        ('{"q": "{question}"}', '{"q": "Q."}'),
        ("{question} \\boxed{} \\boxed{answer} \\frac{a}{b}", "Q. \\boxed{} \\boxed{answer} \\frac{a}{b}"),
        ('{question} {{"a": 1}} \\boxed{{}}', 'Q. {"a": 1} \\boxed{}'),
        ("{question} {{answer}} {}", "Q. {answer} {}"),
        ("{question} {question.__class__} {0}", "Q. {question.__class__} {0}"),
    ],
)
def test_filling(tmp_path, template, prompt):
    assert load(tmp_path, template).user(PROBLEM) == prompt


def test_options_are_shown_once(tmp_path):
    fields = {"question": "Q", "a": "x", "b": "y", "choices": "A. x\nB. y"}
    problem = Problem(id="1", instruction="Q\nA. x\nB. y", solution="A", fields=fields)
    for template in ("{question}", "{question}\n{choices}", "{question}\nA. {A}\nB. {B}"):
        assert load(tmp_path, template, problem).user(problem) == "Q\nA. x\nB. y"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n\n{questoin}", "line 3: unknown placeholder {questoin}. Did you mean 'question'"),
        ("{question} {answer}", "never the expected answer"),
        ("{question} {{sub_topik}}", "unknown placeholder {{sub_topik}}. Did you mean 'sub_topic'"),
        ("Solve it.", "no placeholder"),
        ("\n", "is empty"),
    ],
)
def test_refusals(tmp_path, template, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, template)
