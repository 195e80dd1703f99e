"""Runs written straight into their evidence, for outcomes that would take long to come by."""

import itertools

from evenhand import Check, Outcome, Problem, Recipe, Role, Status
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.check import CheckResult
from evenhand.records.key import Budgets, Key, ModelKey
from evenhand.records.sandbox import Limits
from evenhand.records.unit import Try, unit_id
from evenhand.runner.unit import classify
from evenhand.store.folder import writing
from evenhand.store.manifest import RunManifest

KEY = Key(
    benchmark="b",
    oracle="o",
    problems="p",
    agent=AgentInfo(name="direct", version="1", prompts={"system": "s", "template": "t", "own": "o"}, apis=("chat",)),
    models={role: (ModelKey(name=f"{role}-model", served=("v1",)),) for role in Role if role is not Role.PROBE},
    sampler={"temperature": 0, "max_tokens": 100, "reasoning_effort": "low"},
    context_window=1000,
    harness={"plan_source": "reference", "step_models": {"a": "stepper"}, "verify": True, "rescue": False},
    budgets=Budgets(usd="0.5", calls=5, tokens=500, turns=5, seconds=60),
    cap_mode="strict",
    sandbox="bubblewrap",
    sandbox_limits=Limits(seconds=5, memory_mb=500, processes=50, disk_mb=50),
    images={"*": "i"},
    labels={"0": ("network",)},
    toolchain={"python": "3.11"},
    runner="unit 1",
)
ANSWER = (Check(id="answer"),)
_runs = itertools.count(1)


def changed(key=KEY, /, **values):
    """`agent__version="2"` changes agent.version. A number in the path is a place in a list."""
    whole = key.model_dump(mode="json")
    for name, value in values.items():
        *parents, last = name.split("__")
        inner = whole
        for part in parents:
            inner = inner[int(part) if isinstance(inner, list) else part]
        inner[last] = value
    return Key.model_validate(whole)


def graded(statuses, checks=ANSWER, events=(), **more):
    results = tuple(CheckResult(**dict(check), status=s) for check, s in zip(checks, statuses, strict=True))
    outcome, cause, detail = classify(events, results)
    return Try(number=0, outcome=outcome, cause=cause, detail=detail, checks=results, events=events, **more)


LETTERS = {
    "P": graded([Status.PASS]),
    "F": graded([Status.FAIL]),
    "R": graded([Status.PASS], redrawn=True),
    "r": graded([Status.FAIL], redrawn=True),
    "?": Try(number=0, outcome=Outcome.INFRASTRUCTURE),
}


def made(folder, rows, key=KEY, checks=ANSWER):
    """A row for each problem, of tries or of LETTERS. A dict names the problems; a string is split at its spaces."""
    rows = rows.split() if isinstance(rows, str) else rows
    rows = rows if isinstance(rows, dict) else {str(n): row for n, row in enumerate(rows)}
    manifest = RunManifest(
        format=2,
        recipe=Recipe(benchmark="made", k=len(next(iter(rows.values())))),
        key=key.model_copy(update={"problems": digest(sorted(rows))}),
        benchmark="made",
        scripted=False,
        version="0",
        started="",
        seconds=next(_runs),
    )
    with writing(folder) as evidence:
        of = checks if isinstance(checks, dict) else dict.fromkeys(rows, checks)
        evidence.plan(manifest, [Problem(id=name, instruction="", solution="", checks=of[name]) for name in rows])
        evidence.put_tries(
            (unit_id(name, attempt), LETTERS[tried] if isinstance(tried, str) else tried)
            for name, row in rows.items()
            for attempt, tried in enumerate(row)
        )
    return folder
