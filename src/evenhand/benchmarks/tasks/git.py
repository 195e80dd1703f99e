"""git+URL@REV#folder: a repository's files at one commit, fetched once and kept."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evenhand.records.errors import InputError
from evenhand.store import home

SECONDS = 1800
_FORM = "Write git+URL@REV#folder, such as git+https://example.org/tasks.git@v1#coding. @REV and #folder are optional."
# The revision starts at the first @ after the host, since a user's name has one too and a branch may have slashes.
_SOURCE = re.compile(r"git\+(?P<url>(?:\w+://[^/]*|[^/:]+:)?[^@]*)(?:@(?P<revision>.*))?", re.DOTALL)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.autocrlf=false", "core.eol=lf", "credential.interactive=false")


class Source(NamedTuple):
    url: str
    revision: str
    folder: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.folder).name or re.split("[/:]", self.url.rstrip("/"))[-1].removesuffix(".git")


def parse(given: str) -> Source:
    address, _, folder = given.partition("#")
    found = _SOURCE.fullmatch(address)
    if re.match(r"git\+(https?://[^/]*@|\w+://[^/@]*:[^/]*@)", address, re.IGNORECASE):
        raise InputError("The git URL holds a login, which the run's recipe would keep. Use a git credential helper.")
    if not found or re.search(r"^$|^-|://-|^\w+::|[\x00-\x1f]", found["url"]):
        raise InputError(f"{given!r} names no git repository. {_FORM}")
    revision = "HEAD" if found["revision"] is None else found["revision"]
    if not re.fullmatch(r"\w[\w./+@-]*", revision) or ".." in revision:
        raise InputError(f"{revision!r} is not a branch, a tag or a commit. {_FORM}")
    folder = folder.removeprefix("subdirectory=").strip("/")
    if ".." in PurePosixPath(folder).parts or "\0" in folder:
        raise InputError(f"{folder!r} is not a folder within the repository. {_FORM}")
    url = found["url"]
    return Source(url if re.match("[^/]+:", url) else os.path.abspath(os.path.expanduser(url)), revision, folder)  # noqa: PTH100, PTH111


def anchored(given: str) -> str:
    """The same source, with a repository on this machine named by its whole path."""
    url, revision, folder = parse(given)
    # A path with such a character could not be read back.
    if re.search("^[^/]|[@#]", url):
        return given
    return f"git+{url}@{revision}" + (f"#{folder}" if folder else "")


def cache() -> Path:
    return home.cache() / "git"


def fetch(source: Source) -> tuple[Path, str]:
    """The folder, and the commit. A whole commit id that is in the cache needs no network."""
    try:
        commit = _known(source) or _download(source)
    except OSError as error:
        raise InputError(f"Cannot keep {source.url} in {cache()}: {error}. EVENHAND_HOME moves the cache.") from error
    tree = (cache() / commit).resolve()
    folder = tree / source.folder
    if not folder.is_dir() or not folder.resolve().is_relative_to(tree):
        there = ", ".join(sorted(path.name for path in tree.iterdir() if path.is_dir())[:20]) or "none"
        raise InputError(f"{source.url} has no folder '{source.folder}' at {source.revision}. Its folders: {there}.")
    for path in folder.iterdir():
        if path.is_dir() and not path.resolve().is_relative_to(tree):
            raise InputError(f"{path.relative_to(tree)} is a link that leads out of {source.url}.")
    if (modules := tree / ".gitmodules").is_file():
        for path in re.findall(r"(?m)^\s*path\s*=\s*(.+?)\s*$", modules.read_text(errors="replace")):
            if (tree / path).is_relative_to(folder):
                raise InputError(f"{path} is a git submodule. Clone with --recurse-submodules, and give that folder.")
    return folder, commit


def _known(source: Source) -> str | None:
    """The commit, if it is in the cache."""
    commit = source.revision.lower()
    if not _COMMIT.fullmatch(commit):
        names = [f"{kind}{source.revision}" for kind in ("", "refs/tags/", "refs/heads/")]
        names = [name + peeled for name in names for peeled in ("^{}", "")]
        listed = _git(source, None, "ls-remote", "--", source.url, *names)
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in listed.splitlines())}
        commit = next((commits[name] for name in names if name in commits), "")
        if not commit and not re.fullmatch("[0-9a-fA-F]{4,}", source.revision):
            raise InputError(f"{source.url} has no branch or tag '{source.revision}'.")
    return commit if _COMMIT.fullmatch(commit) and (cache() / commit).is_dir() else None


def _download(source: Source) -> str:
    cache().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=cache()) as scratch:
        tree = Path(scratch, "tree")
        _git(source, None, "init", "--quiet", "--template=", str(tree))
        _git(source, tree, "remote", "add", "--", "origin", source.url)
        try:
            _git(source, tree, "fetch", "--quiet", "--depth=1", "--", "origin", source.revision)
            revision = "FETCH_HEAD"
        except InputError:
            # A shortened commit id cannot be asked for, and not every server gives a single commit.
            _git(source, tree, "fetch", "--quiet", "--tags", "origin")
            revision = source.revision if re.fullmatch("[0-9a-fA-F]+", source.revision) else f"origin/{source.revision}"
        try:
            commit = _git(source, tree, "rev-parse", "--verify", f"{revision}^{{commit}}").strip()
        except InputError:
            raise InputError(f"{source.url} has no branch, tag or commit '{source.revision}'.") from None
        _git(source, tree, "checkout", "--quiet", "--detach", commit)
        # Its history may hold solutions.
        shutil.rmtree(tree / ".git")
        try:
            tree.rename(cache() / commit)
        except OSError:
            if not (cache() / commit).is_dir():
                raise
    return commit


def _git(source: Source, folder: Path | None, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never"}
    env |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    command = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
    try:
        # In a session of its own it has no terminal, on which ssh would ask for a password.
        done = subprocess.run(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise InputError("A git+ benchmark needs git. Install it, or give a folder of tasks.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"Fetching {source.url} took more than {SECONDS} s. Clone it, and give that folder.") from None
    if done.returncode:
        raise InputError(f"Cannot fetch {source.url}: {done.stderr.decode(errors='replace').strip()[-1000:]}")
    return done.stdout.decode(errors="replace")
