"""Running installed agents as a user does."""

import json
import os
from pathlib import Path

import pytest
import tomli_w

import evenhand
from evenhand import Recipe
from evenhand.agents.installed import load_installed
from evenhand.agents.prompts import Prompts
from evenhand.providers.registry import Registry
from evenhand.records.provider import Provider
from tests.real_parts import require_docker
from tests.runs import table
from tests.sandboxes import require_sandbox

ISOLATED = ["bubblewrap", "docker"]
EVERY = [*ISOLATED, "local"]
KEY = "sk-provider-0123456789"


@pytest.fixture(autouse=True)
def shared_builds(private_home, tmp_path_factory):
    """Each test has a home of its own, and would build every agent again."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "builds"
    cache.mkdir(exist_ok=True)
    Path(os.environ["EVENHAND_HOME"], "cache").symlink_to(cache)


def register(scripted, monkeypatch, *protocols):
    """As the provider `lab`, with a key."""
    urls = {api: url for api, url in scripted.provider.urls.items() if api in protocols or not protocols}
    monkeypatch.setenv("LAB_API_KEY", KEY)
    with Registry.open() as registry:
        registry.add(Provider(name="lab", urls=urls, key_env="LAB_API_KEY"))
    return {"model": "lab/m", "price": "2,10"}


def agent_toml(folder, sources=None, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (sources or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    fixed = {"name": "mine", "protocols": []} | ({"folder": "."} if sources else {})
    (folder / "agent.toml").write_text(tomli_w.dumps(fixed | keys))
    return str(folder / "agent.toml")


def question(folder, text):
    (path := folder / "question.json").write_text(json.dumps([{"question": text, "answer": "0"}]))
    return str(path)


def task(folder, dockerfile="FROM python:3.12-slim\nWORKDIR /app\n", settings=""):
    """Passed by writing `done` to out.txt."""
    files = {
        "task.toml": settings,
        "instruction.md": "Write done to out.txt.\n",
        "environment/Dockerfile": dockerfile,
        "tests/test.sh": '#!/bin/bash\n[ "$(cat /app/out.txt)" = done ]; echo $((1 - $?)) >/logs/verifier/reward.txt\n',
        "solution/solve.sh": "#!/bin/bash\necho done > /app/out.txt\n",
    }
    for name, text in files.items():
        (folder / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "task" / name).write_text(text)
    return str(folder / "task")


async def attempt(folder, agent, sandbox="bubblewrap", benchmark=None, **more):
    """A run of one unit, by default on a question whose answer is 0, and that unit's try."""
    if sandbox == "docker":
        require_docker()
    else:
        await require_sandbox(sandbox)
    out = folder / f"run-{len(list(folder.glob('run-*')))}"
    benchmark = benchmark or str(table(folder, 1))
    run = await evenhand.run(Recipe(benchmark=benchmark, agent=agent, sandbox=sandbox, out=out, **more))
    [unit] = run.units()
    return run, run.tries(unit.id)[-1]


async def load(agent, system=None, problems=(), **more):
    recipe = Recipe(**{"benchmark": "starter"} | more)
    if loaded := await load_installed(agent, recipe, Prompts(system, {}), problems):
        await loaded.build_for(None)
    return loaded
