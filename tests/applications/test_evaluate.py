"""`evenhand.evaluate`, with the caller's own data and functions."""

import asyncio
import os
import signal
import threading

import pandas as pd
import pytest
from openai import OpenAI

import evenhand
from evenhand import InputError, SetupError
from evenhand.agents.applications.in_process import register
from evenhand.providers.scripted import ScriptedProvider
from tests.agents.test_installed_function import here  # noqa: F401
from tests.runs import outcomes, right

ROWS = [{"question": f"Say {n}", "answer": n, "kind": "even" if n % 2 == 0 else "odd"} for n in range(6)]


async def test_a_dataframe_and_functions_work_inside_a_running_loop():
    frame = pd.DataFrame(ROWS).assign(id=list("abcdef"), day=pd.Timestamp("2026-01-02"), size=[1, None] * 3)
    seen = []

    async def agent(task):
        seen.append(task.row)
        return {"answer": task.question[-1] if task.kind == "even" else "<b>no</b>", "contexts": ["a", "b"]}

    def grader(reply, row):
        return {"passed": reply["answer"] == str(row["answer"]), "share": 1 / len(reply["contexts"])}

    run = evenhand.evaluate(frame.set_index("id"), agent=agent, grader=grader, k=2, progress=False)
    assert {"id": "b", "question": "Say 1", "kind": "odd", "day": "2026-01-02", "size": None} in seen
    units = run.to_pandas()
    assert units.groupby("kind")["passed"].mean().to_dict() == {"even": 1, "odd": 0}
    first = units.iloc[0]
    assert (len(units), *first[["id", "question", "reply", "share", "cost_usd"]]) == (12, "a#0", "Say 0", "0", 0.5, 0)
    assert "50.0%" in run._repr_html_()
    assert "50.0%" in repr(run)


async def test_the_sdk_finds_the_relay_and_each_call_is_its_own_units():
    def agent(task):
        with OpenAI() as client:
            reply = client.chat.completions.create(model=task.model, messages=[{"role": "user", "content": f"{task}"}])
        return reply.choices[0].message.content

    async with ScriptedProvider(right) as provider:
        options = {"model": "m", "base_url": provider.url, "price": "2,10", "max_usd": 1}
        run = await asyncio.to_thread(evenhand.evaluate, ROWS, agent, **options)
    assert [(unit.outcome, unit.tokens["agent"].calls) for unit in run.units()] == [("passed", 1)] * 6
    assert "OPENAI_BASE_URL" not in os.environ


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        (lambda task: open("absent.txt"), {}, "absent.txt"),  # noqa: PTH123, SIM115
        (lambda question: question.lower(), {}, "task.question"),
        (lambda task: float(task.question), {}, "ValueError: could not convert string to float: 'Say 0'"),
        (lambda task: task.row["topic"], {}, "KeyError: 'topic'"),
        (lambda task: "0", {"model": "scripted/good"}, "made no call.*task.base_url"),
        (lambda task: 1 / 0 if task.kind == "odd" else float(task.question), {}, "ValueError.*traceback"),
        (lambda task: "", {}, "answer is empty"),
    ],
)
def test_an_error_of_the_set_up_is_raised(agent, options, message):
    with pytest.raises(SetupError, match=message):
        evenhand.evaluate(ROWS, agent, **options)


def test_a_crash_and_a_hang_are_misses_only_if_the_function_ever_answers():
    release = threading.Event()

    def solve(task):
        return "2" if task.question == "Say 2" else 1 / 0 if task.question == "Say 1" else release.wait()

    rows = [{"question": f"Say {n}", "answer": n} for n in range(3)]
    run = evenhand.evaluate(rows, solve, timeout=0.3)
    with pytest.raises(SetupError, match=r"first 2 units all.*--timeout"):
        evenhand.evaluate(rows[:2], solve, timeout=0.3)
    release.set()
    assert [unit.cause for unit in run.units()] == ["AgentTimeoutError", "AgentCrashError", None]


def test_a_pass_shows_that_the_set_up_works_though_the_first_units_crash():
    went_on = threading.Event()

    def solve(task):
        if (n := int(task.question.split()[1])) == 7:
            went_on.set()
        if n == 0:
            went_on.wait()
        return str(n) if n > 4 else 1 / 0

    rows = [{"question": f"Say {n}", "answer": n} for n in range(8)]
    assert outcomes(evenhand.evaluate(rows, solve, concurrency=2).result) == {"agent_error": 5, "passed": 3}


def test_an_interrupted_run_is_returned_and_finished_by_the_same_call():
    interrupted = threading.Event()

    def agent(task):
        if task.question == "Say 1" and not interrupted.is_set():
            interrupted.set()
            threading.Event().wait(0.5)
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(1)
        return task.question[-1]

    options = {"out": "run", "concurrency": 1, "progress": False}
    run = evenhand.evaluate(ROWS, agent, **options)
    assert (run.result.score, outcomes(run.result)["not_run"]) == (None, 4)
    assert run.to_pandas()["passed"].isna().sum() == 4
    with pytest.raises(InputError, match="other data"):
        evenhand.evaluate(ROWS[1:], agent, resume=True, **options)
    assert evenhand.evaluate(ROWS, agent, resume=True, **options).result.score.pass_rate == 1


def test_a_functions_name_follows_its_code_and_what_it_uses():
    def defined(source):
        exec(source, scope := {})
        return register(scope["f"])

    source = "PROMPT = 'a'\ndef g(): return PROMPT\ndef f(task): return g() + '1'"
    assert defined(source) == defined(f"# A comment.\nunused = 1\n{source}")
    assert len({defined(source), defined(source.replace("'a'", "'b'")), defined(source.replace("'1'", "'2'"))}) == 3


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no rows"),
        (["a"], {}, "Row 1 of the data is a str"),
        ({"question": ["a"]}, {}, "list of dicts"),
        (ROWS, {"agent": lambda: 0}, "one argument"),
        (ROWS, {"modle": "m"}, "Did you mean 'model'"),
    ],
)
def test_a_mistake_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        evenhand.evaluate(data, **options)
