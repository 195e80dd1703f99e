import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand import InputError, Recipe
from evenhand.benchmarks.tasks import load
from evenhand.benchmarks.tasks.git import parse
from tests.tasks.making import outcomes, run, task


def git(folder, *arguments):
    who = ("-c", "user.name=T", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false")
    return subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Add a task")
    return git(folder, "rev-parse", "HEAD").strip()


def ids(address):
    return [problem.id for problem in load(Recipe(benchmark=f"git+{address}")).problems]


@pytest.fixture
def repo(tmp_path):
    task(tmp_path / "repo/set/a")
    git(tmp_path / "repo", "init", "-b", "main")
    return tmp_path / "repo"


async def test_a_repository_is_run_and_its_commit_is_told(repo, monkeypatch):
    first = commit(repo)
    monkeypatch.chdir(repo.parent)
    done = await run(repo, benchmark="git+./repo@main#set")
    assert f"git+{repo}@main#set" in (done.folder / "recipe.toml").read_text()
    assert ids(f"file://{repo}@main#set") == ["a"]
    assert outcomes(done) == {"a": "passed"}
    assert any(first in note for note in done.result.notes)


def test_every_kind_of_revision_is_found_and_a_commit_is_kept(repo):
    first = commit(repo)
    git(repo, "tag", "-a", "v1", "-m", "First")
    git(repo, "branch", "old/one")
    assert ids(f"{repo}@main#set") == ["a"]
    task(repo / "set/b")
    commit(repo)
    for revision in ("v1", "old/one", first, first[:8]):
        assert ids(f"file://{repo}@{revision}#set") == ["a"]
    assert ids(f"{repo}@main#set") == ids(f"{repo}#set/") == ["a", "b"]
    assert ids(f"{repo}#set/b") == ["b"]
    shutil.rmtree(repo)
    assert ids(f"file://{repo}@{first}#set") == ["a"]


def test_what_is_not_there_is_named(repo):
    (repo / "out").symlink_to(task(repo.parent / "private"))
    commit(repo)
    for address, why in {
        f"{repo}@nope": "no branch or tag 'nope'",
        f"{repo}@abcdef12": "no branch, tag or commit",
        f"{repo}#sets": "no folder 'sets'",
        f"{repo}#out": "no folder 'out'",
        f"{repo}": "out is a link",
        f"{repo}-gone": "Cannot fetch",
    }.items():
        with pytest.raises(InputError, match=why):
            ids(address)


@pytest.mark.parametrize(
    "address",
    [
        "",
        "--help",
        "ext::true",
        "ssh://-x/r",
        "/r@--help",
        "/r@a:b",
        "/r@",
        "/r#../x",
        "https://me:secret@example.org/r",
    ],
)
def test_an_address_that_git_could_misread_is_refused(address):
    with pytest.raises(InputError) as raised:
        parse(f"git+{address}")
    assert "secret" not in str(raised.value)


@given(
    st.sampled_from(["https://example.org/o/r.git", "ssh://git@example.org:22/r", "git@example.org:o/r.git", "/a/b"]),
    st.from_regex(r"[a-z0-9]{1,4}([/.@-][a-z0-9]{1,4}){0,2}", fullmatch=True),
    st.sampled_from(["", "tasks", "a/b@c"]),
)
def test_an_address_is_split_as_it_was_written(url, revision, folder):
    assert parse(f"git+{url}@{revision}#{folder}") == (url, revision, folder)
    assert parse(f"git+{url}#{folder}") == (url, "HEAD", folder)
