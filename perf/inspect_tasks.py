"""The same two jobs for Inspect AI. It runs in Inspect's environment."""

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, match, scorer
from inspect_ai.solver import generate
from inspect_ai.util import sandbox


@task
def questions(path):
    return Task(dataset=json_dataset(path), solver=generate(), scorer=match(numeric=True))


@scorer(metrics=[accuracy()])
def passes_its_test():
    async def score(state, target):
        ran = await sandbox().exec(["/usr/bin/python3", "-c", f"{state.output.completion}\n{target.text}"], timeout=30)
        return Score(value=CORRECT if ran.success else INCORRECT)

    return score


@task
def programs(path):
    return Task(dataset=json_dataset(path), solver=generate(), scorer=passes_its_test(), sandbox="local")
