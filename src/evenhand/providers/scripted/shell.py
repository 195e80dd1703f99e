"""The shell commands with which a built-in model hands in a solution."""

import base64
import gzip
import hashlib
import io
import json
import shlex
import tarfile
from pathlib import Path

from evenhand.providers.scripted.script import FREE_TEXT, Json, Request, ToolCall
from evenhand.records.agent import ANSWER_FILE

_SHELLS = {"bash": "command", "Bash": "command", "exec_command": "cmd"}
# To its newer models, Codex offers the shell only inside a tool that runs JavaScript.
_CODE = "exec"
# A solution expects to lie in /solution, which a user other than root may be unable to make.
_MAKE = 'd="${EVENHAND_ROOT:-}/solution"; mkdir -p "$d" 2>/dev/null && test -w "$d" || d=$(mktemp -d)\n'
_RUN = 'chmod +x "$d/solve.sh"; DEBIAN_FRONTEND=noninteractive bash -c \'"$0"\' "$d/solve.sh"; find "$d" -delete'


def shell_of(request: Request) -> str | None:
    code = _CODE if request.tools.get(_CODE) == FREE_TEXT else None
    return next((name for name in _SHELLS if name in request.tools), code)


def call(request: Request, shell: str, command: str) -> ToolCall:
    if shell == _CODE:
        given = json.dumps({"cmd": command, "yield_time_ms": 30_000})
        return ToolCall(shell, f"text((await tools.exec_command({given})).output);")
    arguments: Json = {_SHELLS[shell]: command}
    # Codex comes back after ten seconds unless it is told to wait.
    if "yield_time_ms" in request.tools[shell].get("properties", ()):
        arguments["yield_time_ms"] = 30_000
    return ToolCall(shell, arguments)


def writing_answer(answer: str) -> str:
    return with_input(f"cat > {ANSWER_FILE}", answer)


def parts_of(solution: Path) -> list[str]:
    """Return a command for each file, if solve.sh only lays the text files of sources/ over the work folder."""
    sources, commands = solution / "sources", []
    for path in sorted(path for path in sources.rglob("*") if path.is_file()):
        text, name = path.read_bytes().decode(errors="replace"), path.relative_to(sources)
        if "\0" in text or "\ufffd" in text or path.stat().st_mode & 0o100:
            return [running(solution)]
        commands.append(with_input(f"mkdir -p {shlex.quote(str(name.parent))}; cat > {shlex.quote(str(name))}", text))
    return commands or [running(solution)]


def running(solution: Path) -> str:
    """Return the command that runs a solution.

    It carries solve.sh as text if that is alone, and else the packed folder.
    """
    script = (solution / "solve.sh").read_bytes()
    text = script.decode(errors="replace")
    if len(list(solution.iterdir())) == 1 and text.encode() == script and "\0" not in text:
        return _MAKE + with_input('cat > "$d/solve.sh"', text) + _RUN
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path in sorted(solution.iterdir()):
            tar.add(path, path.name, filter=_anonymous)
    encoded = base64.encodebytes(gzip.compress(packed.getvalue(), mtime=0)).decode()
    return _MAKE + with_input('{ base64 -d | tar -xzmo -C "$d"; }', encoded) + _RUN


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    # TarInfo.replace came with Python 3.11.4, and Debian 12 has 3.11.2.
    member.mtime, member.uid, member.gid, member.uname, member.gname = 1, 0, 0, "", ""
    return member


def with_input(command: str, text: str) -> str:
    """Return the command with the text as its standard input."""
    end = f"END_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return "\n".join([f"{command} <<'{end}'", text.removesuffix("\n"), end, ""])
