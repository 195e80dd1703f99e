"""A benchmark with requirements. An answer names the checks that it passes: `a b`, or `a?` for one left undecided."""

import json
import re

from evenhand import BenchmarkInfo, Check, Finding, Problem, Recipe, Requirement, Status
from evenhand.providers.scripted import Reply

CHECKS = (Check(id="hidden-a"), Check(id="hidden-b"), Check(id="hidden-c", weight=2))


class Letters:
    info = BenchmarkInfo(name="letters", oracle="letters 1")
    problems = tuple(Problem(id=str(n), instruction=f"Task {n}.", solution="a b c", checks=CHECKS) for n in range(2))

    def requirements(self, problem):
        return [
            Requirement(id="first", text="It has the first two letters.", checks=("hidden-a", "hidden-b")),
            Requirement(id="last", text="It has the third.", checks=("hidden-c",)),
        ]

    async def grade(self, problem, snapshot, grading):
        said = {word[0]: Status.INFRA if "?" in word else Status.PASS for word in snapshot.answer.split()}
        return [Finding(check=c.id, status=said.get(c.id[-1], Status.FAIL), detail="The oracle says.") for c in CHECKS]


class Misnamed(Letters):
    def requirements(self, problem):
        return [Requirement(id="first", text="It has a letter.", checks=("hiden-a",))]


benchmark, misnamed = Letters(), Misnamed()


def recipe(folder, provider, **more):
    fixed = {"benchmark": "tests.reviews.letters:benchmark", "agent": "direct", "model": "m", "base_url": provider.url}
    return Recipe(**fixed | {"price": "2,10", "prices": {"r": "1,5"}, "out": folder / "run", "retries": 0} | more)


def is_self_review(request):
    return request.heard[0].text.startswith("# Self-review")


def task_of(request):
    return int(re.search(r"Task (\d)", request.prompt)[1])


def believing(**probabilities):
    return Reply(f"I have looked.\n```json\n{json.dumps({'probabilities': probabilities})}\n```")


def rating(request, value):
    return Reply(f"It is as it is.\n{request.prompt.rpartition(': N')[0].splitlines()[-1]}: {value}")
