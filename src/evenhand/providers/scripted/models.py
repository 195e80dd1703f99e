"""The built-in scripted models, which know a benchmark's solutions and give a set share of them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from evenhand.providers.scripted import opinions, shell
from evenhand.providers.scripted.attempts import AttemptCounter, AttemptNumbers
from evenhand.providers.scripted.script import Reply, Request, tokens_in

# The share of attempts that each gets right.
MODELS = {"perfect": 1.0, "good": 0.8, "weak": 0.4, "wrong": 0.0}
# mini-swe-agent asks for this command, and takes no other ending.
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
GIVING_UP = "The scripted model gives up."


class StepSolution(NamedTuple):
    """The folder with the solution to a task's step."""

    folder: Path | None
    last: bool = True
    """Only a task's last step is left to chance, so that a model's share is one of attempts and not of steps."""


class AnsweringScript:
    """A script that knows the solution to each prompt. The same calls get the same replies, in any order."""

    def __init__(self, solutions: Mapping[str, str | StepSolution], own: AttemptNumbers | None = None) -> None:
        self._solutions = solutions
        self._attempts = AttemptCounter(own)

    def __call__(self, request: Request) -> Reply:
        if request.model not in MODELS:
            return Reply(status=404, error=f"The scripted models are {', '.join(MODELS)}.")
        if opinion := opinions.reply(request, MODELS[request.model]):
            return opinion
        if not (found := self._recognise(request)):
            return Reply("")
        prompt, results = found
        solution = self._solutions[prompt]
        if tool := shell.shell_of(request):
            if not results:
                return Reply("", tool_calls=(shell.call(request, tool, self._command(request, prompt)),))
            if len(results) == 1 and any(SUBMIT in text for source, text in request.heard if source == "user"):
                return Reply("", tool_calls=(shell.call(request, tool, SUBMIT),))
            return Reply(GIVING_UP if GIVING_UP in results[0] else "Done.")
        if not isinstance(solution, str):
            return Reply("This needs a shell tool.")
        if self._succeeds(request, prompt):
            return Reply(solution)
        # Any words might hold what a `contains` or `regex` grader looks for, so a miss thinks and says nothing.
        return Reply("", reasoning=tokens_in(len(solution.encode())))

    def _command(self, request: Request, prompt: str) -> str:
        solution = self._solutions[prompt]
        if isinstance(solution, str):
            return shell.writing_answer(solution if self._succeeds(request, prompt) else "")
        if solution.folder and (self._succeeds(request, prompt) if solution.last else MODELS[request.model]):
            return shell.running(solution.folder)
        return f"ls; echo {GIVING_UP}"

    def _succeeds(self, request: Request, prompt: str) -> bool:
        # An agent's side calls offer no tools, and are counted apart.
        draw = self._attempts.luck(request.model, prompt, apart=bool(request.tools))
        return draw < MODELS[request.model]

    def _recognise(self, request: Request) -> tuple[str, list[str]] | None:
        """Return the latest known prompt in the conversation, and the tools' results since."""
        results: list[str] = []
        for source, text in reversed(request.heard):
            if source == "tool":
                results.insert(0, text)
            elif text in self._solutions:
                return text, results
            else:
                words = " ".join(text.split())
                if prompt := next((prompt for known, prompt in self._longest_first if known in words), None):
                    return prompt, results
        return None

    @cached_property
    def _longest_first(self) -> list[tuple[str, str]]:
        """The prompts evenly spaced, longest first, since an agent may wrap one, and one may hold another."""
        return sorted(((" ".join(prompt.split()), prompt) for prompt in self._solutions), key=lambda one: -len(one[0]))
