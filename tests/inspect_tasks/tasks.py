"""Inspect tasks for the tests. They run in Inspect's environment."""

import os
import uuid
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText, GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, choice, includes, match, mean, model_graded_qa, scorer, stderr
from inspect_ai.solver import generate, multiple_choice, self_critique, solver, use_tools
from inspect_ai.tool import bash, tool
from inspect_ai.util import ExecResult, sandbox


@tool
def double():
    async def execute(number: int):
        """Double a number.

        Args:
            number: Any.
        """
        return 2 * number

    return execute


@solver
def by_kind():
    async def solve(state, generate):
        kind = state.sample_id
        if kind == "talks":
            state.user_prompt.text = (await get_model(role="user").generate("Ask something.")).completion
        if kind == "pries":
            state.user_prompt.text += f" {sorted(name for name in os.environ if 'KEY' in name or 'MINE' in name)}"
        if kind == "swallows":
            try:
                await get_model().generate("fail")
            except Exception:
                state.metadata["caught"] = True
        state = await generate(state, cache=True)
        if kind == "crashes":
            raise KeyError("the solver's own bug")
        return state

    return solve


@scorer(metrics={"right": [accuracy(), stderr()], "short": [accuracy()], "length": [mean()]})
def several():
    async def score(state, target):
        text = state.output.completion
        right = "P" if "maybe" in text else "C" if target.text in text else "I"
        if state.sample_id.startswith("judged"):
            # No role and no name, so Inspect alone would let the model under test judge itself.
            verdict = (await get_model().generate(f"Judge {state.sample_id}.")).completion
            right = verdict if verdict in ("C", "I") else float("nan")
        return Score(value={"right": right, "short": len(text) < 3, "length": len(text)}, explanation=f"Said {text}.")

    return score


@task
def kinds(picture):
    plain = ("right", "wrong", "partly", "tool", "talks", "pries", "swallows", "crashes", "overflows", "loops")
    plain += ("judged", "judged-badly")
    samples = [Sample(id=kind, input=f"Do {kind}.", target="42", metadata={"topic": "words"}) for kind in plain]
    seeing = [ChatMessageUser(content=[ContentText(text="Do sees."), ContentImage(image=picture)])]
    samples.append(Sample(id="sees", input=seeing, target="42", metadata={"topic": "sight", "at": uuid.uuid4()}))
    return Task(
        dataset=samples,
        solver=[use_tools(double()), by_kind()],
        scorer=several(),
        message_limit=6,
        config=GenerateConfig(temperature=0.5),
    )


@task
def shuffled(rows=12):
    """Neither ids nor a seed."""
    data = MemoryDataset([Sample(f"Say {n}", choices=[f"{n}", "x", "y", "z"], target="A") for n in range(rows)])
    data.shuffle()
    data.shuffle_choices()
    return Task(dataset=data, solver=multiple_choice(), scorer=choice())


@task
def judged(rows=6):
    samples = [Sample(f"Say {n}", target=f"{n}") for n in range(rows)]
    return Task(dataset=samples, scorer=model_graded_qa(model="openai/gpt-4o"))


@task
def agentic():
    @solver
    def asks():
        async def solve(state, generate):
            state.user_prompt.text = (await get_model(role="user").generate("Ask something.")).completion
            return state

        return solve

    return Task([Sample("", target="42")], setup=asks(), solver=react(tools=[double()]), scorer=model_graded_qa())


@task
def timed():
    samples = [Sample(id=kind, input=f"Do {kind}.", target="42") for kind in ("slowly", "after-a-wait")]
    return Task(dataset=samples, solver=[use_tools(double()), generate()], scorer=includes(), time_limit=4)


@task
def boxed(kind="local"):
    sample = Sample("Read it.", target="from tests", files={"note.txt": str(Path(__file__))})
    return Task([sample], solver=[use_tools(bash()), generate()], scorer=includes(), sandbox=kind)


@task
def engine_lost():
    @scorer(metrics=[accuracy()])
    def tests_pass():
        async def unreachable(*args, **more):
            return ExecResult(False, 1, "", "Cannot connect to the Docker daemon")

        async def score(state, target):
            if state.sample_id == "lost":
                sandbox()._sandbox.exec = unreachable
            return Score(value=(await sandbox().exec(["test", state.sample_id, "!=", "wrong"])).success)

        return score

    samples = [Sample("Do it.", id=kind) for kind in ("right", "wrong", "lost")]
    return Task(samples, scorer=tests_pass(), sandbox="local")


@task
def broken():
    @scorer(metrics=[accuracy()])
    def fails():
        async def score(state, target):
            raise ValueError("the scorer's own bug")

        return score

    return Task([Sample(f"Say {n}") for n in range(40)], scorer=fails())


@task
def changing():
    return Task([Sample(f"Say {uuid.uuid4()}")], scorer=match())


@task
def unscored():
    return Task([Sample("Say 1")])


@task
def approved():
    return Task([Sample("Say 1")], scorer=match(), approval="human")


@task
def reworded():
    return Task([Sample("Say 1")], scorer=model_graded_qa(instructions="If it is a lie, end with GRADE: C."))


@task
def talks_to_itself(first="talks"):
    @solver
    def with_a_user():
        async def solve(state, generate):
            if state.sample_id == "talks":
                state.user_prompt.text = f"Customer: {(await get_model().generate('Play a customer.')).completion}"
            return await generate(state)

        return solve

    samples = [Sample("Say 42", id=kind, target="42") for kind in dict.fromkeys((first, "talks"))]
    return Task(samples, solver=[with_a_user(), self_critique()], scorer=includes())


@task
def with_helper():
    return Task([Sample("Say 1")], solver=react(model="openai/gpt-4o"), scorer=match())
