"""What happens to a command when Evenhand is killed or interrupted."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from evenhand.sandbox.trees import alive
from tests.sandboxes import BOTH, eventually, nap, opened, sleepers

PARENT = """
import asyncio, signal, sys
from evenhand.records.sandbox import Limits
from evenhand.sandbox.choose import choose

async def main():
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    sandbox = await choose(sys.argv[1], trusted=False)
    limits = Limits(seconds=60, memory_mb=256, processes=16, disk_mb=4)
    ran = await sandbox.run(["sh", "-c", sys.argv[2]], limits, files={"file": b"x"})
    print(ran.exit_status, ran.stdout.decode().strip())
    await sandbox.aclose()

asyncio.run(main())
"""


@pytest.fixture(params=BOTH)
async def name(request):
    async with opened(request.param):
        return request.param


@contextmanager
def parent(name, script, temp):
    command, env = [sys.executable, "-c", PARENT, name, script], os.environ | {"TMPDIR": str(temp)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_kill_9_leaves_no_process_and_no_folder(name, tmp_path):
    argument = nap()
    daemon = f"""(python3 -c 'import os; os.setsid(); os.execvp("sleep", ["sleep", "{argument}"])' &)"""
    script = f"{daemon}; (env -i sleep {argument} &); mkdir locked; chmod 0 locked; exec env -i sleep {argument}"
    with parent(name, script, tmp_path) as process:
        assert eventually(lambda: len(sleepers(argument)) == 3)
        assert bool(list(tmp_path.iterdir())) == (name == "local")
        started = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
    assert eventually(lambda: not sleepers(argument) and not any(map(alive, started)))
    assert not list(tmp_path.iterdir())


def test_ctrl_c_does_not_reach_the_command(name, tmp_path):
    argument = nap()
    with parent(name, f"sleep {argument}; echo survived", tmp_path) as process:
        (sleeper,) = eventually(lambda: sleepers(argument))
        started = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        os.kill(sleeper, signal.SIGTERM)
        assert process.stdout.read() == "0 survived\n"
    assert not any(map(alive, started))
