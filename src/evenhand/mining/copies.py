"""Finding a task's fix in its environment, as where a dependency brings a later release of the project itself."""

import os
import posixpath
import re
from collections import defaultdict

from evenhand.benchmarks.repos.environment import STEP_SECONDS, Environments
from evenhand.benchmarks.repos.inside.rules import STATE, WORKDIR
from evenhand.benchmarks.repos.task import RepoTask
from evenhand.mining.history import NOT_CODE
from evenhand.records import patches

_LONG_LINE, _SHARE, _MAX_FOUND = 25, 0.75, 2**24
_IMPORT = re.compile(rb"\b(import|require|include)\b")
_SEARCH = f"""
{{
    git -C {WORKDIR} ls-files -z --others | sed -z 's,^,{WORKDIR}/,'
    find /opt ~ /tmp /usr/local/lib /usr/lib/python3* /usr/lib/node_modules -type f -print0
}} | grep -zFf {STATE}/names | xargs -0r grep -IHZFf {STATE}/lines >{STATE}/found
"""


async def copies_of_fix(environments: Environments, task: RepoTask) -> list[str]:
    """The files that are named as the fixed ones are, if they hold most of the long lines that the fix adds."""
    added: dict[bytes, set[bytes]] = defaultdict(set)
    for part in patches.split(task.fix):
        if not NOT_CODE.search(part.path):
            added[os.fsencode(posixpath.basename(part.path))] |= _new_lines(part.text)
    if not (lines := set[bytes]().union(*added.values())):
        return []
    async with environments.open(task) as box:
        names = b"\n".join(b"/" + name for name in added)
        await box.write({f"{STATE}/names": names, f"{STATE}/lines": b"\n".join(lines)})
        await box.exec(["bash", "-c", _SEARCH], seconds=STEP_SECONDS)
        found = await box.read(f"{STATE}/found", _MAX_FOUND) or b""
    held: dict[bytes, set[bytes]] = defaultdict(set)
    for path, _, line in (one.partition(b"\0") for one in found.split(b"\n")):
        if line.strip() in added.get(posixpath.basename(path), ()):
            held[path].add(line.strip())
    fullest = {posixpath.basename(path): path for path in sorted(held, key=lambda path: len(held[path]))}.values()
    is_copy = sum(len(held[path]) for path in fullest) >= _SHARE * sum(map(len, added.values()))
    return sorted(map(os.fsdecode, fullest)) if is_copy else []


def _new_lines(patch: bytes) -> set[bytes]:
    lines = [(line[:1], line[1:].strip()) for line in patch.split(b"\n") if not line.startswith(b"+++")]
    new = {text for mark, text in lines if mark == b"+"} - {text for mark, text in lines if mark != b"+"}
    return {text for text in new if len(text) >= _LONG_LINE and not _IMPORT.search(text)}
