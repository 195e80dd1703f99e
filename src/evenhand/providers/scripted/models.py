"""The built-in scripted models, which know a benchmark's solutions and give a set share of them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping

from evenhand.providers.scripted.script import Reply, Request, tokens_in

# The share of attempts that each gets right.
MODELS = {"perfect": 1.0, "good": 0.8, "weak": 0.4, "wrong": 0.0}


def answering(solutions: Mapping[str, str]) -> Callable[[Request], Reply]:
    """A script that knows the solution to each prompt. The same calls get the same replies, in any order."""
    asked: Counter[bytes] = Counter()

    def script(request: Request) -> Reply:
        if request.model not in MODELS:
            return Reply(status=404, error=f"The scripted models are {', '.join(MODELS)}.")
        question = hashlib.sha256(f"{request.model}\0{request.prompt}".encode()).digest()
        draw = int.from_bytes(hashlib.sha256(b"%b%d" % (question, asked[question])).digest()[:4]) / 2**32
        asked[question] += 1
        solution = solutions.get(request.prompt, "")
        if draw < MODELS[request.model]:
            return Reply(solution)
        # Any words might hold what a `contains` or `regex` grader looks for, so a miss thinks and says nothing.
        return Reply("", reasoning=tokens_in(len(solution.encode())))

    return script
