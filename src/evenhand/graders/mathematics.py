"""Whether two formulas are equal, by math-verify.

It runs in a process of its own, which starts at the first need. SymPy takes a second to import, and a reply such as
9^{9^{9^9}} can be stopped only by ending the process that works on it.
"""

import asyncio
import atexit
import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from evenhand.graders.formulas import as_latex
from evenhand.records.errors import SandboxError

SECONDS = 5.0
"""Of CPU time for one comparison, so that a busy machine changes no verdict."""
_WORKER = Path(__file__).with_name("mathematics_worker.py")
_SPELLING = re.compile(r"\s|\\(?:left|right|displaystyle|[!,;])|(?<=\\)[dt](?=frac)")


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._end)

    def equal(self, expected: str, given: str) -> bool:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._end()
                self._process = _start()
            process = self._process
            assert process.stdin and process.stdout and process.stderr
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps([expected, given, SECONDS]).encode() + b"\n")
                process.stdin.flush()
            if line := process.stdout.readline():
                return line == b"1\n"
            if process.wait() == -signal.SIGPROF:
                raise TimeoutError(f"Comparing the formulas took more than {SECONDS:g} s.")
            why = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise SandboxError(f"The process that compares mathematics ended with {process.returncode}. {why}")

    def _end(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()


def _start() -> subprocess.Popen[bytes]:
    # It works on a model's text, so it gets none of the user's variables. Its own session keeps Ctrl-C from it.
    env = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "0"}
    env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    pipe = subprocess.PIPE
    command = [sys.executable, "-P", str(_WORKER)]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)


_worker = _Worker()


async def equal(expected: str, given: str) -> bool:
    """Decide whether two formulas are equal as mathematics.

    Raises TimeoutError if the formulas take too long, and SandboxError if the machine failed.
    """
    expected, given = as_latex(expected), as_latex(given)
    if _SPELLING.sub("", expected) == _SPELLING.sub("", given):
        return True
    # math-verify drops a numeral's base.
    if len({base for text in (expected, given) for base in re.findall(r"\d_\{?(\d+)", text)}) > 1:
        return False
    return await asyncio.to_thread(_worker.equal, expected, given)
