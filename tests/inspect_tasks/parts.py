"""Finding Inspect, and the models that the tests' tasks talk to."""

import os
from pathlib import Path

import evenhand
from evenhand.benchmarks.inspect_tasks.process import PYTHON
from evenhand.inputs.recipes import make_recipe
from tests.real_parts import require, wait_for

TASKS = Path(__file__).with_name("tasks.py")


def use_inspect(monkeypatch, variable="EVENHAND_TEST_INSPECT"):
    python = os.environ.get(variable)
    require(python, f"no Inspect: set {variable} to the Python of an environment that has it (docs/development.md)")
    wait_for("inspect")
    monkeypatch.setenv(PYTHON, python)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    return python


def options(task, folder, provider, **more):
    prices = dict.fromkeys(("m", "other", "user", "judge"), "2,10")
    benchmark = f"inspect:{task}" if "/" in task else f"inspect:{TASKS}@{task}"
    return {"benchmark": benchmark, "model": "m", "base_url": provider.url, "prices": prices, "out": folder} | more


async def run(task, folder, provider, **more):
    return await evenhand.run(make_recipe(options(task, folder, provider, **{"max_usd": 5} | more)))


def outcomes_of(finished):
    return {unit.id: str(unit.cause or unit.outcome) for unit in finished.units()}
