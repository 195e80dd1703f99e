"""One round of chaos: the real command, killed and failed at random, resumed to its end, and held to the bill."""

import asyncio
import json
import random
import re
import shlex
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import psutil

import evenhand
from evenhand.providers.scripted import Reply, ScriptedProvider
from perf.harness import EVENHAND

# Every reply fills its limit, so a booking is close to its bill, and one that was forgotten would show at the cap.
TOKENS = 2000
FAULT_RATE, MOST_SITTINGS, PATIENCE = 0.05, 15, 300
FAULTS = {"429": {"status": 429, "headers": {"retry-after-ms": "50"}}, "500": {"status": 500}, "cut": {"fault": "cut"}}
_OF_REDRAWS = {"redrawn", "pass_rate_redrawn_as_misses"}
AGENT = """\
import json, os, http.client as h
said, url = open(os.environ["EVENHAND_INSTRUCTION_FILE"]).read(), os.environ["OPENAI_BASE_URL"]
for turn in ("first", "last"):
    link = h.HTTPConnection(url.split("/")[2])
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": said + " " + turn}]}
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    link.request("POST", "/v1/chat/completions", json.dumps(body), key)
    events = [json.loads(line[6:]) for line in link.getresponse().read().splitlines() if line.startswith(b"data: {")]
    assert events
open("answer", "w").write("".join(c["delta"].get("content") or "" for e in events for c in e["choices"]))
"""


@dataclass(frozen=True)
class Workload:
    name: str
    arguments: tuple
    units: int
    calls: int
    at_a_time: int


def questions(folder, count=48):
    (folder / "q.csv").write_text("id,question,answer\n" + "".join(f"{n},Say {n} last,{n}\n" for n in range(count)))
    return Workload("questions", (folder / "q.csv",), count, count, 6)


def tasks(folder, count=6):
    """Its agent streams two calls in a box, and its snapshot is graded in another."""
    for n in range(count):
        reward = "> ${EVENHAND_ROOT:-}/logs/verifier/reward.txt"
        for name, text in {
            "task.toml": "[metadata.evenhand]\nportable = true\n",
            "instruction.md": f"Say {n}",
            "tests/test.sh": f'#!/bin/bash\nif [ "$(cat answer)" = {n} ]; then echo 1; else echo 0; fi {reward}\n',
        }.items():
            (path := folder / "tasks" / str(n) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    agent = ("--agent", f"command:python3 -S -c {shlex.quote(AGENT)}", "--context-window", 100_000)
    return Workload("tasks", (folder / "tasks", *agent, "--sandbox", "bubblewrap"), count, 2 * count, 3)


class Round:
    def __init__(self, folder, workload, seed=None, clean=None, dask=None):
        """Without a `clean` round to compare with, it has no faults."""
        self.folder, self.workload, self.seed, self.clean, self.dask = folder, workload, seed, clean, dask
        self.struck, self.broken = Counter(), []
        """What befell it, and each promise that did not hold with what showed that."""
        self.cap, self.raised, self.used_of_cap = None, False, None
        self.finished, self._acted = {}, set()
        self._rng = random.Random(seed)
        self._asked, self._whole = Counter(), Counter()
        self._called = asyncio.Event()

    async def play(self):
        rng, began = self._rng, time.monotonic()
        kills = rng.choice((1, 1, 2, 3)) if self.clean else 0
        if self.clean:
            self.cap = round(self.clean.bill * Decimal(rng.uniform(0.4, 0.9) if rng.random() < 0.5 else 10), 4)
        async with ScriptedProvider(self._answer) as self.provider:
            for sitting in range(MOST_SITTINGS):
                status, said = await self._sit(killed=sitting < kills, first=sitting == 0)
                result = self._take_stock()
                if status not in (0, 3, -9) or "Traceback" in said:
                    self.broken.append(("ended", f"exit status {status}: {said[-1500:]}"))
                    break
                if status == 0:
                    break
                if status == 3 and "NEW_TOTAL" in said and not self.raised:
                    self.used_of_cap = self.provider.bill / self.cap
                    self.cap, self.raised = self.clean.bill * 10, True
        self.bill, self.seconds = self.provider.bill, time.monotonic() - began
        self.score = result and result.score and result.score.model_dump(exclude=_OF_REDRAWS)
        self._judge()
        return self

    def _answer(self, request):
        unit, last = re.search(r"Say (\d+)", request.prompt)[1], request.prompt.endswith("last")
        self._asked[unit, last] += 1
        self._called.set()
        if unit in self.finished or unit in self._acted:
            self.broken.append(("twice", f"unit {unit} or its agent had finished, and was called for again"))
        # By the call and not by its turn, so that a seed fails the same calls whatever their order.
        rng = random.Random(f"{self.seed} {unit} {last} {self._asked[unit, last]}")
        kind = dict(enumerate(FAULTS)).get(int(rng.random() / FAULT_RATE)) if self.clean else None
        if kind:
            self.struck["cut stream" if kind == "cut" and request.stream else kind] += 1
        elif last and request.limit >= TOKENS:
            self._whole[unit] += 1
        text = unit if int(unit) % 3 else "wrong"
        return Reply(text, output_tokens=TOKENS, delay=rng.uniform(0.01, 0.1), **FAULTS.get(kind, {}))

    def _command(self):
        cap = ("--max-usd", self.cap) if self.cap else ()
        if self._shown():
            return "resume", self.folder, *(cap if self.raised else ())
        return (
            *("run", *self.workload.arguments, "--model", "m", "--base-url", self.provider.url, "--price", "2,10"),
            *("--max-tokens", TOKENS, "--concurrency", self.workload.at_a_time, "--out", self.folder, *cap),
            *(("--cluster", self.dask.address) if self.dask else ()),
        )

    async def _sit(self, *, killed, first):
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        process = await asyncio.create_subprocess_exec(EVENHAND, *map(str, self._command()), **pipes)
        losing = self.dask and not self.struck["lost worker"]
        plots = [asyncio.create_task(self._kill(process, first))] if killed else []
        plots += [asyncio.create_task(self._lose_a_worker())] if losing else []
        try:
            said, _ = await asyncio.wait_for(process.communicate(), PATIENCE)
        except TimeoutError:
            process.kill()
            return None, "It hung."
        finally:
            for plot in plots:
                plot.cancel()
        self.struck["kill"] += process.returncode == -9
        return process.returncode, said.decode()

    async def _kill(self, process, first):
        """Moments by the clock alone would nearly all fall in Python's start-up, so most follow some event."""
        when, share, pause = self._rng.random(), self._rng.random(), self._rng.uniform(0, 0.12)
        if when < 0.15:
            await asyncio.sleep(share * self.clean.seconds)
        elif when < 0.3:
            while not (self.folder / ("run.sqlite" if first else "run.sqlite-wal")).exists():
                await asyncio.sleep(0.002)
        else:
            await self._calls(min(share * 1.1, 1))
        await asyncio.sleep(pause)
        with suppress(ProcessLookupError):
            process.kill()

    async def _lose_a_worker(self):
        rng = random.Random(f"{self.seed} worker")
        await self._calls(rng.uniform(0, 0.3))
        victim = rng.choice(self.dask.workers)
        if rng.random() < 0.5:
            self.dask.workers.remove(victim)
            victim.kill()
            self.struck["lost worker"] += 1
        else:
            # Evenhand's process there, which the coordinator starts again.
            for process in victim.started()[:1]:
                with suppress(psutil.Error):
                    process.kill()
                    self.struck["lost worker"] += 1

    async def _calls(self, share):
        """Until that share has been made of the calls that are due, and that the cap leaves room for."""
        due = self.workload.calls * (1 - len(self.finished) / self.workload.units)
        affordable = self.workload.calls * (self.cap - self.provider.bill) / self.clean.bill
        until = self._asked.total() + max(share * min(due, float(affordable)), 1)
        while self._asked.total() < until:
            self._called.clear()
            await self._called.wait()

    def _shown(self):
        try:
            return evenhand.show(self.folder)
        except evenhand.DamageError as error:
            self.broken.append(("lost", str(error)))
        except evenhand.InputError:
            return None

    def _take_stock(self):
        announced, run, bill = self.finished | _announced(self.folder), self._shown(), self.provider.bill
        self.finished = {unit.problem: unit.outcome for unit in run.units() if unit.outcome.scored} if run else {}
        self._acted |= {u.problem for u in run.units() if any(t.stands for t in run.tries(u.id))} if run else set()
        if lost := announced.items() - self.finished.items():
            self.broken.append(("lost", f"these had finished: {sorted(lost)}"))
        if self.cap and bill > self.cap:
            self.broken.append(("cap", f"${bill} was billed under a cap of ${self.cap}"))
        spent, unsettled = (run.result.budget.spent_usd, run.result.budget.unsettled_usd) if run else (0, 0)
        if not spent <= bill <= spent + unsettled:
            self.broken.append(("books", f"${bill} was billed, ${spent} spent and ${unsettled} unsettled"))
        return run and run.result

    def _judge(self):
        if not self.score:
            self.broken.append(("ended", "it has no score"))
        elif self.clean and (self.score, self.finished) != (self.clean.score, self.clean.finished):
            self.broken.append(("score", f"{set(self.finished.items()) - set(self.clean.finished.items())}"))
        # Only a unit that was under way at a kill may have had its last reply in vain.
        self.struck["answered again"] = self._whole.total() - len(self._whole)
        if self.struck["answered again"] > self.workload.at_a_time * (self.struck["kill"] + self.struck["lost worker"]):
            self.broken.append(("twice", f"{self.struck['answered again']} last replies were bought again"))
        if self.dask and (run := self._shown()):
            tries = (tried for unit in run.units() for tried in run.tries(unit.id))
            self.struck["lost try"] = sum(tried.cause is evenhand.Cause.WORKER_LOST for tried in tries)


def _announced(folder):
    """The units that the command itself had called finished, in the files that others watch."""
    units = {}
    with suppress(FileNotFoundError):
        units |= {unit["id"]: unit for unit in map(json.loads, (folder / "units.jsonl").read_text().splitlines())}
    with suppress(FileNotFoundError):
        units |= json.loads((folder / "live.json").read_text())["ended"]
    outcomes = {name.partition("#")[0]: evenhand.Outcome(unit["outcome"]) for name, unit in units.items()}
    return {problem: outcome for problem, outcome in outcomes.items() if outcome.scored}
