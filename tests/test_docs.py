"""The manual holds together: its links resolve, no page is lost, and the tutorial does what it shows."""

import csv
import re
import shlex
import shutil
from functools import cache
from pathlib import Path

from evenhand.providers.scripted import Reply
from tests.hosted import hosted
from tests.runs import evenhand

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
QUESTIONS = ROOT / "examples" / "questions.csv"
FLAG = re.compile(r"--?[a-z][a-z-]*")
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


@cache
def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """Each target within the repository, with its anchor."""
    found = (link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def resolves(path, anchor):
    if not (anchor and path.is_file()):
        return path.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_resolves():
    pages = [*ROOT.glob("*.md"), *MANUAL]
    assert [(page, *link) for page in pages for link in links(page) if not resolves(*link)] == []


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {path for path, _ in links(ROOT / "README.md")} == set()


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "Dockerfile", ROOT / "compose.yaml", *(ROOT / "deploy").iterdir()]
    for top in ("src", "examples", "perf"):
        files += [path for path in (ROOT / top).rglob("*") if path.suffix in {".py", ".toml", ".html", ".js"}]
    pattern = re.compile(r"(?<![\w/])(docs/[\w/-]+\.md)(?:#([\w-]+))?")
    named = [(path, *found) for path in files for found in pattern.findall(path.read_text(errors="replace"))]
    assert named
    assert [(path, page) for path, page, anchor in named if not resolves(ROOT / page, anchor)] == []


def test_every_page_opens_with_an_example():
    """A block of code or a table of cases, within ten lines. The tutorial is an example throughout."""
    openings = {page.name: page.read_text().split("\n")[:10] for page in MANUAL}
    without = {name for name, lines in openings.items() if not any(line.startswith(("```", "|")) for line in lines)}
    assert without <= {"tutorial.md", "performance.md"}


def test_every_command_that_the_manual_shows_has_its_flags():
    flags, name = {}, ""
    for line in (ROOT / "docs/reference/options.md").read_text().split("\n"):
        if line.startswith("## "):
            name = "run"
        elif line.startswith("`evenhand "):
            name = line.split()[1].strip("`:")
        if line.startswith(("| `-", "Of a recipe's options")):
            flags.setdefault(name, set()).update(FLAG.findall(line.split(" | ")[0].replace("[no-]", "")))
    for name in ("experiment", "forecast"):
        flags[name] |= flags["run"]
    blocks = (block for page in [ROOT / "README.md", *MANUAL] for _, block in BLOCK.findall(page.read_text()))
    lines = (line for block in blocks for line in re.findall(r"(?m)^evenhand (.*)", block.replace("\\\n", "")))
    given = [(words[0], word) for line in lines for words in [shlex.split(line, comments=True)] for word in words]
    used = [(name, word) for name, word in given if FLAG.fullmatch(word)]
    assert len(used) > 100
    assert [(name, flag) for name, flag in used if flag not in flags[name]] == []


def able(request):
    """Right on each of the tutorial's questions."""
    with QUESTIONS.open() as rows:
        answers = [row["answer"] for row in csv.DictReader(rows) if row["question"] in request.prompt]
    return Reply(answers[0] if answers else "ready")


async def test_the_tutorial_does_what_it_shows(tmp_path, monkeypatch):
    """A `text` block holds lines that the commands above it print. Hosted models are strict scripted ones."""
    (tmp_path / "examples").mkdir()
    shutil.copy(QUESTIONS, tmp_path / "examples")
    blocks = BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text())
    assert [kind for kind, _ in blocks].count("text") > 3
    async with hosted("openai", able, monkeypatch) as provider:
        for kind, block in blocks:
            if kind == "sh":
                printed = ""
                for line in re.findall(r"(?m)^evenhand (.*)", block.replace("\\\n", "")):
                    ended = await evenhand(*shlex.split(line, comments=True), cwd=tmp_path)
                    assert ended.status == 0, line + ended.out + ended.err
                    printed += ended.out
            elif kind == "text":
                lines = (" ".join(line.split()) for line in block.splitlines())
                assert [line for line in lines if line not in " ".join(printed.split())] == [], printed
    assert provider.rejected == []
    assert provider.bills
