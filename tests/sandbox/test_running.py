"""What holds in both sandboxes."""

import asyncio
import tempfile

import pytest

from evenhand.records.errors import InputError
from evenhand.records.sandbox import Limits
from evenhand.sandbox.supervisor import MAX_OUTPUT
from tests.sandboxes import BOTH, eventually, nap, opened, sleepers

LIMITS = Limits(seconds=30, memory_mb=128, processes=8, disk_mb=4)


@pytest.fixture(params=BOTH)
async def sandbox(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    async with opened(request.param) as sandbox:
        yield sandbox
    assert not list(tmp_path.iterdir())


async def python(sandbox, code, **limits):
    return await sandbox.run(["python3", "-S", "-c", code], LIMITS.model_copy(update=limits))


def daemon(argument):
    """Forks twice, leaves its session, and keeps the output open. Its parent goes on once it runs."""
    return f"""
import os
ready, running = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.execvp("sleep", ["sleep", "{argument}"])
    os._exit(0)
os.close(running)
os.read(ready, 1)
print("started", flush=True)
"""


async def test_files_input_output_and_status(sandbox):
    files = {"a b": b"one ", "deep/er/c": b"\xfftwo ", "--flag": b""}
    script = 'cat "a b" deep/er/c ./--flag -; echo oops > /dev/stderr; exit 7'
    ran = await sandbox.run(["sh", "-c", script], LIMITS, files=files, stdin=b"three")
    assert (ran.exit_status, ran.stdout, ran.stderr, ran.exceeded) == (7, b"one \xfftwo three", b"oops\n", None)


async def test_arguments_stay_text(sandbox):
    assert (await sandbox.run(["echo", "$HOME; `id` *"], LIMITS)).stdout == b"$HOME; `id` *\n"


async def test_large_input_read_or_not(sandbox):
    assert int((await sandbox.run(["wc", "-c"], LIMITS, stdin=bytes(3_000_000))).stdout) == 3_000_000
    assert (await sandbox.run(["true"], LIMITS, stdin=bytes(3_000_000))).exit_status == 0


@pytest.mark.parametrize("name", ["../out", "/etc/out", "a/../../out", "", "a\0b"])
async def test_a_file_outside_the_folder_is_refused(sandbox, name):
    with pytest.raises(InputError, match="inside its work folder"):
        await sandbox.run(["true"], LIMITS, files={name: b""})


async def test_each_command_gets_a_fresh_folder(sandbox):
    assert (await sandbox.run(["sh", "-c", "mkdir -p a/b && touch a/b/c && chmod 0 a/b a"], LIMITS)).exit_status == 0
    assert (await sandbox.run(["ls", "-A"], LIMITS)).stdout == b""


async def test_the_environment_is_cleared_and_marked(sandbox, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-planted")
    seen = (await sandbox.run(["env"], LIMITS)).stdout
    assert b"sk-planted" not in seen
    assert b"EVENHAND_SANDBOX=" in seen


async def test_preflight_names_the_python_that_runs(sandbox):
    ran = await python(sandbox, "import platform; print(platform.python_version(), end='')")
    assert (await sandbox.preflight())["python"] == ran.stdout.decode()


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", 1),
        ("kill -9 $$", 137),
        ("kill -9 0", 137),
        ("exec no-such-program", 127),
    ],
)
async def test_a_command_cannot_pass_its_failure_off_as_the_sandboxs(sandbox, script, status):
    assert (await sandbox.run(["sh", "-c", script], LIMITS)).exit_status == status


async def test_time(sandbox):
    argument = nap()
    ran = await python(sandbox, daemon(argument) + "while True: pass", seconds=1.5)
    assert (ran.exceeded, ran.stdout) == ("time", b"started\n")
    assert not sleepers(argument)


async def test_memory_of_one_process(sandbox):
    assert (await python(sandbox, "b'x' * 50_000_000")).exit_status == 0
    ran = await python(sandbox, "import time; hog = b'x' * 200_000_000; time.sleep(20)")
    assert b"MemoryError" in ran.stderr or ran.exceeded == "memory"


async def test_memory_of_all_processes(sandbox):
    ran = await python(sandbox, "import os, time; os.fork(); os.fork(); hog = b'x' * 50_000_000; time.sleep(20)")
    assert ran.exceeded == "memory"


async def test_processes(sandbox):
    argument = nap()
    code = f"""
import subprocess, time
for count in range(1, 30):
    subprocess.Popen(["sleep", "{argument}"])
    print(count, flush=True)
time.sleep(20)
"""
    ran = await python(sandbox, code)
    if sandbox.isolated:
        assert ran.stdout.split()[-1] == b"7"
        assert b"BlockingIOError" in ran.stderr
    else:
        assert ran.exceeded == "processes"
    assert not sleepers(argument)


async def test_disk(sandbox):
    code = "import pathlib, time\nfor n in range(12): pathlib.Path(str(n)).write_bytes(bytes(2**20))\ntime.sleep(20)"
    ran = await python(sandbox, code)
    assert b"No space left" in ran.stderr if sandbox.isolated else ran.exceeded == "disk"


async def test_endless_output(sandbox):
    ran = await sandbox.run(["yes"], LIMITS)
    assert (ran.exceeded, len(ran.stdout)) == ("disk", MAX_OUTPUT)


async def test_a_daemon_neither_holds_the_command_up_nor_outlives_it(sandbox):
    argument = nap()
    ran = await python(sandbox, daemon(argument))
    assert (ran.exit_status, ran.exceeded, ran.stdout) == (0, None, b"started\n")
    assert not sleepers(argument)


async def test_a_child_that_drops_its_mark_is_ended(sandbox):
    argument = nap()
    ran = await python(sandbox, f"import subprocess; subprocess.Popen(['sleep', '{argument}'], env={{}})")
    assert ran.exit_status == 0
    assert not sleepers(argument)


async def test_cancelling_ends_that_command_and_no_other(sandbox):
    arguments = nap(), nap()
    tasks = [asyncio.create_task(python(sandbox, daemon(a) + "import time; time.sleep(20)")) for a in arguments]
    assert await asyncio.to_thread(eventually, lambda: all(map(sleepers, arguments)))
    for task, argument in zip(tasks, arguments, strict=True):
        assert sleepers(argument)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not sleepers(argument)
