"""Making small benchmarks, and running them as a user does."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from evenhand import Recipe
from evenhand.providers.scripted import Reply
from tests.forks import forked, piped


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def table(folder, rows, padding=None):
    """Question n has the answer n. `padding` lengthens some of the questions."""
    lines = [f"{n},Say {n} {(padding or {}).get(n, '')},{n}\n" for n in range(rows)]
    path = folder / "questions.csv"
    path.write_text("id,question,answer\n" + "".join(lines))
    return path


def asked(request):
    return int(request.prompt.split("Say ")[1].split()[0])


def right(request, **fields):
    return Reply(text=str(asked(request)), **fields)


def settings(folder, provider, rows=4, **more):
    fixed = {"model": "m", "base_url": provider.url, "price": "2,10", "out": folder / "run", "concurrency": 4}
    return {"benchmark": more.pop("benchmark", None) or str(table(folder, rows))} | fixed | more


def recipe(*args, **more):
    return Recipe(**settings(*args, **more))


def flags(*args, **more):
    values = settings(*args, **more)
    benchmark = values.pop("benchmark")
    named = ((f"--{name.replace('_', '-')}" if len(name) > 1 else f"-{name}", value) for name, value in values.items())
    return ["run", benchmark, *(part for name, value in named if value is not None for part in (name, value))]


async def new_python(*args, **options):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE, "stdin": asyncio.subprocess.DEVNULL}
    return await asyncio.create_subprocess_exec(sys.executable, "-m", "evenhand", *map(str, args), **pipes | options)


def _forkable(env, options):
    """Python reads its own variables as it starts."""
    changed = {*(env or os.environ).items()} ^ {*os.environ.items()}
    return sys.platform == "linux" and not options and not any(name.startswith("PYTHON") for name, _ in changed)


async def start(*args, cwd=None, env=None, **options):
    """In a fork, to save its imports. With another option of a process, it is a new Python."""
    if _forkable(env, options):
        return await piped([*map(str, args)], cwd or Path.cwd(), env or os.environ)
    return await new_python(*args, cwd=cwd, env=env, **options)


async def finish(process):
    out, err = await process.communicate()
    return _ended(process.returncode, out, err)


async def evenhand(*args, cwd=None, env=None, **options):
    """Like `start`, and to its end."""
    if _forkable(env, options):
        return _ended(*await forked([*map(str, args)], cwd or Path.cwd(), env or os.environ))
    return await finish(await new_python(*args, cwd=cwd, env=env, **options))


def _ended(status, out, err):
    assert b"Traceback" not in err, err.decode()
    return Ended(status, out.decode(), err.decode())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def units_in(folder):
    return [json.loads(line) for line in (folder / "units.jsonl").read_text().splitlines()]


def outcomes(result):
    counts = result["outcomes"] if isinstance(result, dict) else result.outcomes
    return {str(outcome): count for outcome, count in counts.items() if count}
