"""Finding a task's fix in its environment, as where a dependency brings a later release of the project itself."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from evenhand.benchmarks.repos import patches
from evenhand.benchmarks.repos.environment import STEP_SECONDS, Environments
from evenhand.benchmarks.repos.inside.rules import STATE, WORKDIR
from evenhand.benchmarks.repos.task import RepoTask

NOT_CODE = re.compile(
    r"(^|/)(docs?/|\.github/|(README|CHANGE|HISTORY|NEWS|LICEN[CS]E|AUTHORS)[A-Z]*(\.\w+)?$|\.[^/]*$)"
    r"|\.(md|rst|adoc|lock)$|-lock\.(json|yaml)$"
)
_LONG_LINE, _SHARE, _MAX_FOUND = 25, 0.75, 2**24
_IMPORT = re.compile(rb"\b(import|require|include)\b")
_SEARCH = f"""
{{
    git -C {WORKDIR} ls-files -z --others | sed -z 's,^,{WORKDIR}/,'
    find /opt ~ /tmp /usr/local/lib /usr/lib/python3* /usr/lib/node_modules -type f -print0
}} | grep -zFf {STATE}/names | xargs -0r grep -IHZFf {STATE}/lines >{STATE}/found
"""


class _Fix:
    """The long lines that a fix adds, and those around them, by the name of their file."""

    def __init__(self, patch: bytes) -> None:
        self.added: dict[bytes, set[bytes]] = defaultdict(set)
        self.around: dict[bytes, set[bytes]] = defaultdict(set)
        for part in patches.split(patch):
            if not NOT_CODE.search(part.path):
                name, kept = os.fsencode(posixpath.basename(part.path)), _long_lines(part.text, b" ")
                self.added[name] |= _long_lines(part.text, b"+") - _long_lines(part.text, b"-") - kept
                self.around[name] |= kept

    def copies(self, files: Mapping[bytes, set[bytes]]) -> list[str]:
        """The files that are named as the fixed ones are, if they hold most of the added lines."""
        fullest: dict[bytes, tuple[int, bytes]] = {}
        for path, lines in files.items():
            name = posixpath.basename(path)
            # One common line may be in any `utils.py`.
            if lines & self.added.get(name, set()) and (lines & self.around[name] or not self.around[name]):
                fullest[name] = max(fullest.get(name, (0, b"")), (len(lines & self.added[name]), path))
        is_copy = sum(count for count, _ in fullest.values()) >= _SHARE * sum(map(len, self.added.values()))
        return sorted(os.fsdecode(path) for _, path in fullest.values()) if is_copy else []


async def copies_of_fixes(environments: Environments, tasks: Sequence[RepoTask]) -> dict[str, list[str]]:
    """For each of some tasks that share an environment, the files in it that hold its fix. It is searched once."""
    fixes = {task.id: _Fix(task.fix) for task in tasks}
    files: dict[bytes, set[bytes]] = defaultdict(set)
    if names := {b"/" + name for fix in fixes.values() for name, added in fix.added.items() if added}:
        lines = {
            line for fix in fixes.values() for some in (*fix.added.values(), *fix.around.values()) for line in some
        }
        async with environments.open(tasks[0]) as box:
            await box.write({f"{STATE}/names": b"\n".join(names), f"{STATE}/lines": b"\n".join(lines)})
            await box.exec(["bash", "-c", _SEARCH], seconds=STEP_SECONDS)
            found = await box.read(f"{STATE}/found", _MAX_FOUND) or b""
        for path, _, line in (one.partition(b"\0") for one in found.split(b"\n")):
            files[path].add(line.strip())
    return {name: fix.copies(files) for name, fix in fixes.items()}


def _long_lines(patch: bytes, mark: bytes) -> set[bytes]:
    lines = (line[1:].strip() for line in patch.split(b"\n") if line[:1] == mark and not line.startswith(b"+++"))
    return {text for text in lines if len(text) >= _LONG_LINE and not _IMPORT.search(text)}
