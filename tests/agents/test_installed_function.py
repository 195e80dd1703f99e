"""`module:object` agents."""

import sys

import pytest

from evenhand import Cause, InputError
from evenhand.providers.scripted import ScriptedProvider
from tests.agents.installed import EVERY, KEY, attempt, load, register, shared_builds  # noqa: F401
from tests.runs import right
from tests.sizes import full_size

ASKS = """
import os, aiohttp

async def solve(task):
    print("thinking", sorted(os.environ.values()))
    messages = [{"role": "system", "content": task.system_prompt}, {"role": "user", "content": task.instruction}]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {task.api_key}"}) as session:
        body = {"model": task.model, "messages": messages}
        reply = await session.post(f"{task.base_url}/chat/completions", json=body)
        return (await reply.json())["choices"][0]["message"]["content"]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("sandbox", EVERY)
@full_size
async def test_a_coroutine_uses_the_users_packages_and_returns_its_answer(tmp_path, monkeypatch, sandbox):
    write(tmp_path, {"asking.py": ASKS, "system.txt": "Be brief."})
    async with ScriptedProvider(right, key=KEY) as provider:
        model = register(provider, monkeypatch)
        _, tried = await attempt(tmp_path, "asking:solve", sandbox, system_prompt="system.txt", **model)
    assert (tried.outcome, tried.snapshot.answer) == ("passed", "0")
    assert provider.requests[0].body["messages"][0]["content"] == "Be brief."
    assert "thinking" in tried.log
    assert KEY not in tried.log
    assert "asking" not in sys.modules


@pytest.mark.parametrize(
    ("code", "cause", "detail"),
    [
        ("def solve(task): raise ValueError('stuck')", Cause.AGENT_CRASH, "ValueError: stuck"),
        ("import absent\ndef solve(task): pass", Cause.SANDBOX, "No module named 'absent'"),
        ("def solve(): pass", Cause.SANDBOX, "callable with one argument"),
    ],
)
async def test_a_crash_is_the_agents_and_a_failure_to_start_is_not(tmp_path, code, cause, detail):
    write(tmp_path, {"mine.py": code})
    _, tried = await attempt(tmp_path, "mine:solve", setup_check=False)
    assert tried.cause is cause
    assert detail in tried.detail


async def test_its_source_is_in_the_key_and_is_not_run_here(tmp_path):
    builds = []
    for answer in (1, 2, 1):
        write(tmp_path, {"kit/__init__.py": "open('ran', 'w')", "kit/mine.py": f"solve = lambda task: {answer}"})
        builds.append((await load("kit.mine:solve")).info.build)
    assert builds[0] == builds[2] != builds[1]
    assert not (tmp_path / "ran").exists()


async def test_an_entry_point_gives_it_a_name(tmp_path, monkeypatch):
    write(
        tmp_path / "site",
        {
            "zero.py": "def solve(task): return 0",
            "zero-1.dist-info/METADATA": "Name: zero\nVersion: 1\n",
            "zero-1.dist-info/entry_points.txt": "[evenhand.agents]\nnaught = zero:solve\n",
        },
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    run, tried = await attempt(tmp_path, "naught")
    assert (tried.outcome, run.result.key.agent.name) == ("passed", "naught")


@pytest.mark.parametrize(
    ("name", "system", "message"),
    [
        ("absent:solve", None, "no Python module absent"),
        ("mine.inner:solve", None, "no Python module mine.inner"),
        ("mine:slove", None, "defines no 'slove'. Did you mean 'solve'"),
        ("broken:solve", None, "not valid Python.*line 1"),
        ("mine:", None, "not module:object"),
        ("mine.py", None, "such as mine.py:solve"),
        ("absent.py:solve", None, "no file absent.py"),
        ("mine:solve", "Be brief.", "--system-prompt would be lost"),
    ],
)
async def test_a_mistake_is_refused_before_the_run(tmp_path, name, system, message):
    write(tmp_path, {"mine.py": "def solve(task): pass", "broken.py": "def solve("})
    with pytest.raises(InputError, match=message):
        await load(name, system)
