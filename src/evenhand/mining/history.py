"""The commits of a repository that might make tasks, each split into its tests and its fix."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from evenhand.benchmarks.repos import patches
from evenhand.benchmarks.repos.copies import NOT_CODE
from evenhand.benchmarks.repos.git import Repository
from evenhand.benchmarks.repos.inside import rules
from evenhand.records.errors import InputError

MAX_FILES, MAX_CHANGE = 500, 8 * 2**20
_TRAILER = re.compile(r"(?im)^(?:[\w-]+-by|change-id|git-svn-id): .*\n?")
_SUFFIXES = {
    **dict.fromkeys(rules.PYTHON_RUNNERS, r"\.py"),
    **dict.fromkeys(rules.NODE_RUNNERS, r"\.[cm]?[jt]sx?"),
    "maven": r"\.(java|kt|scala|groovy)",
}
_DATA = re.compile(r"\.(json|ya?ml|toml|txt|csv|xml|html|md|snap|png|jpe?g|ini|cfg)$")
_HELPER = re.compile(r"(^|/)(__init__\.py$|(_*fixtures?_*|__mocks__|support|helpers?|testdata|resources)/)")


class DroppedError(Exception):
    """A commit makes no task. The reason is one of few, so that they can be counted."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: datetime
    """When it was first written, which a rebase does not change."""
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Change:
    """A commit's two halves. The tests' configuration goes with the tests."""

    tests: bytes
    fix: bytes
    test_files: Sequence[str]


def read_history(repository: Repository, since: str | None, until: str) -> list[Commit]:
    """The commits after `since`, which is a revision or a date, newest first."""
    known = repository.commits(filter(None, (since, until)))
    if until not in known:
        raise InputError(f"{repository.path} has no {'commits' if until == 'HEAD' else f'commit {until!r}'}.")
    after, revisions = None, [known[until]]
    if since in known:
        revisions.append(f"^{known[since]}")
    elif since:
        after = _date(since)
    listing = repository.git("rev-list", "--date-order", "--format=%x00%at %ct %H %P%n%B%x00", *revisions, "--")
    commits = []
    for entry in listing.decode(errors="replace").split("\0")[1::2]:
        head, _, message = entry.partition("\n")
        written, committed, name, *parents = head.split()
        date = datetime.fromtimestamp(min(int(written), int(committed)), UTC)
        if not after or date >= after:
            commits.append(Commit(name, tuple(parents), date, _TRAILER.sub("", message).strip()))
    return commits


def _date(given: str) -> datetime:
    try:
        date = datetime.fromisoformat(given)
    except ValueError:
        raise InputError(f"--since: {given!r} is neither a commit here nor a date such as 2026-06-30.") from None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def split_commit(repository: Repository, commit: Commit, runner: str) -> Change:
    """Divide a commit into its fix and its tests.

    Raises DroppedError for a commit that cannot make a task, whatever its tests do.
    """
    if len(commit.parents) != 1:
        raise DroppedError("it is a merge" if commit.parents else "it has no parent")
    diff = ("diff-tree", "-r", "--no-renames", commit.parents[0], commit.id)
    names = os.fsdecode(repository.git(*diff, "--name-only", "-z")).split("\0")[:-1]
    folders = _test_folders(names, runner)
    tests = {name for name in names if rules.is_test(name) or name.startswith(folders)}
    configuration = set(filter(rules.is_configuration, names))
    if not tests - configuration:
        raise DroppedError("it changes no test")
    if all(name in tests or name in configuration or NOT_CODE.search(name) for name in names):
        raise DroppedError("it changes no code")
    if not commit.message:
        raise DroppedError("it has no message")
    if not all(name.isprintable() for name in names):
        raise DroppedError("a file's name is not text")
    patch = repository.git(*diff, "-p", "--binary") if len(names) <= MAX_FILES else b""
    if not patch or len(patch) > MAX_CHANGE:
        raise DroppedError("it is too large", f"The limits are {MAX_FILES} files and {MAX_CHANGE // 2**20} MiB.")
    parts = patches.split(patch)
    if not (files := _test_files([one.new for one in parts if one.new and one.new in tests - configuration], runner)):
        raise DroppedError("it changes no test file that can be run")
    theirs = tests | configuration
    halves = (b"".join(one.text for one in parts if (one.path in theirs) == side) for side in (True, False))
    return Change(next(halves), next(halves), files)


def _test_folders(names: Sequence[str], runner: str) -> tuple[str, ...]:
    """The likes of `lib/test/`. In Python one may hold code, unless the commit has a test by name there."""
    python = runner in rules.PYTHON_RUNNERS
    folders = (rules.test_folder(name) for name in names if not python or rules.is_named_as_test(name))
    return tuple({folder for folder in folders if folder and not folder.endswith("testing/")})


def _test_files(changed: Sequence[str], runner: str) -> list[str]:
    changed = [*dict.fromkeys(changed)]
    suffix = re.compile(_SUFFIXES.get(runner, ".*"))
    code = [name for name in changed if suffix.fullmatch(posixpath.splitext(name)[1]) and not _DATA.search(name)]
    return [name for name in code if rules.is_named_as_test(name)] or [
        name for name in code if not _HELPER.search(name)
    ]
