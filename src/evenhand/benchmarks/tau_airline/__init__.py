"""tau-bench's airline tasks (Sierra, MIT licence): its tasks, database and policy, with tools of our own.

Source: 50 tasks of sierra-research/tau-bench, 9 MB. Offline, give --data a folder with wiki.md, flights.json,
reservations.json, users.json and gpt-4o-airline.json. Sierra now calls these tasks outdated, and has corrected more of
them in tau2-bench. In January 2025 it reworded 37 of the briefs: tau-airline-original has the earlier wording.
Grading: the database must end as the reference actions leave it, within 30 moves. In tasks 2, 8, 9 and 44 the agent
must also say certain numbers. Doing nothing passes 19 tasks, and reciting small numbers passes task 44.
Published scores: Sierra's harness differs in these ways, so say which you ran.

- The tools' descriptions, their errors and the customer's prompt are in our words. The policy is word for word.
- Arguments are checked against their types, and negative bags or payments are refused.
- A fact must be a whole number: 2024 does not say 4.
- All the tool calls in a reply are made, and each is a move.
- A fault of the provider or the simulated customer leaves the unit unscored.
- A booking takes no seat, and a refund is not put back on a gift card. The published record does not show these.

The tools keep the original's oddities. A change of cabin alters prices but not the field `cabin`, a next-day connection
shows the first day's seats, and the policy's rules are not enforced. Of 1,164 recorded tool calls, ours give the same
result for 971 and an error in other words for 73. The other 120 differ in one field's name, as the source's data does.
"""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from evenhand.benchmarks.conversation.benchmark import Conversations
from evenhand.benchmarks.conversation.state import Table
from evenhand.benchmarks.conversation.task import Task, call
from evenhand.benchmarks.datasets import Dataset, fetch
from evenhand.benchmarks.tau_airline import booking, looking
from evenhand.benchmarks.tau_airline.database import Database
from evenhand.inputs.text import read_text
from evenhand.options.recipe import Recipe
from evenhand.records.errors import InputError

NAME = "tau-airline"
ORIGINAL = f"{NAME}-original"
"""With the briefs as they were when the source recorded its conversations."""
_SOURCE = "https://raw.githubusercontent.com/sierra-research/tau-bench/59a200c6d575d595120f1cb70fea53cef0632f6b"
_AIRLINE = "tau_bench/envs/airline"
FILES = {
    Path(path).stem: Dataset(NAME, f"{_SOURCE}/{path}", sha256, Path(path).name, alone=False)
    for path, sha256 in {
        f"{_AIRLINE}/wiki.md": "56c335801c16e26b54f600f9db99eb04d31db477e86eb160341d5c66b796c5c8",
        f"{_AIRLINE}/data/flights.json": "444d7565c68434a3e3fb72efd717f9f9cd5c56dce227f6f56e078f1cb0ed233a",
        f"{_AIRLINE}/data/reservations.json": "1cf0bbc58ad984be9de7c24dba6dd27393f94cdbd482d8524f6a54db1f561a8c",
        f"{_AIRLINE}/data/users.json": "bd264e2a31e0fa35cdfef8987e70a0dd3776828b582fe90e7a44823a12eb4cea",
        # The only place where the source has its tasks as data, and not as Python.
        "historical_trajectories/gpt-4o-airline.json": (
            "e9e6c0297660c537f83d4fd9c476ce7a9a86ecd2784874b7bfc13be598e37bfa"
        ),
    }.items()
}
IDLE_PASSES = (12, 13, 15, 17, 18, 21, 24, 29, 35, 36, 37, 38, 39, 40, 41, 42, 47, 48, 49)
"""Their reference actions change nothing, and they ask for no fact."""
MAX_MOVES = 30
VERSION = 1
"""Of its tools. Raise it when one behaves otherwise."""


class _Action(BaseModel):
    name: str
    kwargs: dict[str, Any]


class _Task(BaseModel):
    instruction: str
    actions: list[_Action]
    outputs: list[str]


class _Info(BaseModel):
    task: _Task


class _Trial(BaseModel):
    task_id: int
    info: _Info


def load(recipe: Recipe) -> Conversations:
    data = recipe.data and recipe.data.expanduser()
    if data and data.is_file():
        raise InputError(f"--data: give the folder that holds {', '.join(one.filename for one in FILES.values())}.")
    fetched = {name: fetch(dataset, data) for name, dataset in FILES.items()}
    paths = {name: path for name, (path, _) in fetched.items()}
    tables = {
        name: Table(_read(paths[name], dict[str, dict[str, Any]])) for name in ("flights", "reservations", "users")
    }
    tasks = {trial.task_id: trial.info.task for trial in _read(paths["gpt-4o-airline"], list[_Trial])}
    benchmark = Conversations(
        NAME,
        policy=read_text(paths["wiki"]),
        state=Database(**tables),
        tools=[*looking.TOOLS, *booking.TOOLS],
        ends_on=[looking.transfer_to_human_agents],
        max_moves=MAX_MOVES,
        tasks=[
            Task(
                str(number),
                task.instruction if recipe.benchmark.lower() == ORIGINAL else corrected(task.instruction),
                [call(action.name, **action.kwargs) for action in task.actions],
                facts=task.outputs,
                idle_passes=number in IDLE_PASSES,
            )
            for number, task in sorted(tasks.items())
        ],
        notes=[note for _, notes in fetched.values() for note in notes],
    )
    benchmark.info = benchmark.info.model_copy(update={"oracle": f"{NAME} {VERSION}, {benchmark.info.oracle}"})
    return benchmark


def corrected(brief: str) -> str:
    """As the source has had it since commit fc90b45. "You are mia_li_3668" reads as a name, and not as an id."""
    return re.sub(r"^You (are +)?(?='?[a-z]+_[a-z]+_\d+)", "Your user id is ", brief)


def _read(path: Path, shape: Any) -> Any:
    try:
        return TypeAdapter(shape).validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise InputError(f"{path} is not in the form of tau-bench's file{place}: {first['msg']}.") from None
