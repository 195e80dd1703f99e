"""Whole commands beside Inspect AI's, against one instant provider that answers everything rightly."""

import gzip
import json
import os
import re
import shutil
import statistics
from pathlib import Path

from evenhand import Recipe
from evenhand.benchmarks import humaneval
from evenhand.benchmarks.datasets import fetch
from evenhand.benchmarks.inspect_tasks.process import PYTHON
from perf.harness import EVENHAND, cost, less, own_server, peer, within

QUESTIONS, AT_A_TIME, ROUNDS = 5000, 64, 3


def measure(folder):
    inspect = peer("inspect")
    shutil.copy(Path(__file__).with_name("inspect_tasks.py"), folder)
    ours, theirs = median_of(7, lambda: cost(EVENHAND, "--help").seconds, lambda: cost(inspect, "--help").seconds)
    yield less("`--help`", "s", ours, "Inspect", theirs, by=8)

    sums = {f"What is {n} + {n}?": str(2 * n) for n in range(QUESTIONS)}
    write_lines(folder / "ours.jsonl", [{"question": question, "answer": answer} for question, answer in sums.items()])
    write_lines(
        folder / "questions.jsonl", [{"input": question, "target": answer} for question, answer in sums.items()]
    )
    data, programs = write_programs(folder / "programs.jsonl")
    (folder / "answers.json").write_text(json.dumps(sums | programs))

    def evenhand(*arguments):
        options = ["--model", "m", "--base-url", provider.url, "--price", "2,10", "--concurrency", AT_A_TIME, "--json"]
        ended = cost(EVENHAND, "run", *arguments, *options, cwd=folder)
        assert json.loads(ended.out)["score"]["pass_rate"] == 1, ended.out
        return ended

    def peers(name):
        options = ["--model", "openai-api/local/m", "--max-connections", AT_A_TIME, "--display", "plain"]
        env = {"LOCAL_BASE_URL": provider.url, "LOCAL_API_KEY": "k"}
        task = [f"inspect_tasks.py@{name}", "-T", f"path={folder / name}.jsonl"]
        ended = cost(inspect, "eval", *task, *options, cwd=folder, env=env)
        assert re.search(r"accuracy\s+1\.000", ended.out), ended.out[-2000:]
        return ended

    with own_server("instant", folder / "answers.json") as provider:
        ours, theirs = evenhand("ours.jsonl").cpu, peers("questions").cpu
        yield less(f"CPU for {QUESTIONS:,} questions", "s", ours, "Inspect", theirs, by=10)
        ours, theirs = median_of(
            ROUNDS,
            lambda: evenhand("humaneval", "--data", data, "--sandbox", "bubblewrap").seconds,
            lambda: peers("programs").seconds,
        )
        yield less("Time for HumanEval, isolated", "s", ours, "Inspect, unisolated,", theirs, by=2)
    yield under_evenhand(folder)


def under_evenhand(folder, samples=500):
    """One Inspect task, run by Evenhand and by Inspect alone."""
    inspect, sums = peer("inspect"), {f"What is {n} + {n}?": str(2 * n) for n in range(samples)}
    shutil.copy(Path(__file__).with_name("inspect_tasks.py"), folder)
    write_lines(data := folder / "few.jsonl", [{"input": asked, "target": answer} for asked, answer in sums.items()])
    (folder / "few.json").write_text(json.dumps(sums))
    task = "inspect_tasks.py@questions"
    with own_server("instant", folder / "few.json") as provider:
        env = {"LOCAL_BASE_URL": provider.url, "LOCAL_API_KEY": "k", PYTHON: str(inspect.with_name("python"))}
        options = ["--model", "m", "--base-url", provider.url, "--price", "2,10", "--max-usd", 10, "--json"]
        ours = cost(EVENHAND, "run", f"inspect:{task}", "--task-arg", f"path={data}", *options, cwd=folder, env=env)
        options = ["--model", "openai-api/local/m", "--max-connections", 16, "--display", "plain"]
        theirs = cost(inspect, "eval", task, "-T", f"path={data}", *options, cwd=folder, env=env)
    assert json.loads(ours.out)["score"]["pass_rate"] == 1 and re.search(r"accuracy\s+1\.000", theirs.out)
    return within(
        f"CPU for an Inspect task of {samples} samples", "s", ours.cpu, "Inspect alone", theirs.cpu, factor=1.5
    )


def median_of(rounds, *sides):
    return map(statistics.median, zip(*([side() for side in sides] for _ in range(rounds)), strict=True))


def write_programs(path):
    """HumanEval as Inspect's samples. Returns the data's file, and the right reply to each prompt."""
    local = os.environ.get("EVENHAND_TEST_DATA")
    data, _ = fetch(humaneval.DATASET, Path(local, "humaneval").absolute() if local else None)
    rows = [json.loads(line) for line in gzip.decompress(data.read_bytes()).splitlines()]
    prompts = [problem.instruction for problem in humaneval.load(Recipe(benchmark="humaneval", data=data)).problems]
    pairs = list(zip(prompts, rows, strict=True))
    write_lines(
        path, [{"input": prompt, "target": f"{row['test']}\ncheck({row['entry_point']})"} for prompt, row in pairs]
    )
    return data, {prompt: row["prompt"] + row["canonical_solution"] for prompt, row in pairs}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
