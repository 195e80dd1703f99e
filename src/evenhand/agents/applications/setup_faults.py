"""Telling an error of an agent's set-up from a miss of its own, and naming the fix.

This reads what the agent printed, so it decides no unit. It can only withhold the score of a run in which the first
units all show such an error. An agent that gives no answer at all shows one, whatever it printed.
"""

import re
from collections.abc import Mapping
from contextlib import suppress

import orjson

from evenhand.agents.applications.child import NO_FOLDER, NO_RETURN, NO_TOKEN
from evenhand.agents.applications.rows import NO_FIELD
from evenhand.options.recipe import Recipe
from evenhand.records.agent import ANSWER_FILE, SetupFault
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.problem import Problem
from evenhand.records.unit import Try
from evenhand.records.words import sentence, some

NO_START = "The agent could not"
# In order, since a library wraps one error in another.
_SIGNS = {
    "module": r"ModuleNotFoundError|ImportError|No module named|Cannot find module|command not found|shared object",
    "task": r"'Task'|\"Task\"|\bTask (?:found|is not JSON)|(?:not|given|got|type) Task\b|The task has no",
    "reply": NO_FIELD,
    "token": NO_TOKEN,
    "route": "The relay does not pass this route",
    "key": r"(?i:api.?key)[^\n]*(?:must be set|not set|missing|environment variable)|Missing credentials"
    r"|(?:Set|set) the \S*API_KEY|Could not resolve authentication"
    r"|'None/|KeyError: '(?:(?:OPENAI|ANTHROPIC|GEMINI)_\w+|EVENHAND_MODEL)'",
    "variable": r"KeyError: '[A-Z][A-Z0-9_]{2,}'|(?i:environment variable)|validation errors? for Settings",
    "network": r"name resolution|Name or service not known|nodename nor servname|getaddrinfo|Could not resolve host"
    r"|Network is unreachable|Connection refused|Connect(?:ion)?Error|Connection error|(?:Cannot|Could not) connect to",
    "file": r"FileNotFoundError|No such file|unable to open database|no such table|Read-only file system"
    r"|PermissionError|NotADirectoryError|(?:[Dd]irectory|[Ff]ile|[Pp]ath) [^\n]*(?:does not exist|not found)",
    "thread": r"created in a thread|attached to a different loop|bound to a different event loop",
}
_FIXES = {
    "module": "Install it where the agent runs.",
    "task": "The function's argument is a task: task.question is the question's text, and task.row has the columns.",
    "reply": "Say where the answer is with --agent-reply, such as --agent-reply choices.0.message.content.",
    "token": "Make the model's client anew in each call, and give it no API key of your own.",
    "route": "Call only a model's own routes, or run the agent as an HTTP service.",
    "key": "Give --model PROVIDER/ID. The SDKs then find the relay and a token in the environment.",
    "variable": "The agent gets none of your variables, and no .env file. Export it, and give --allow-env NAME.",
    "network": "A sandbox reaches only the relay, which --model gives it. For anything else, give --sandbox local, "
    "which does not isolate the agent, or run the agent as an HTTP service.",
    "file": "The agent sees only its sandbox's files.",
    "thread": "The function is called in several threads. Open that connection inside it.",
    "model": "Ask for the run's model, $EVENHAND_MODEL, or list the other under side_models in an agent.toml.",
    "start": "",
}
_TURNS_OF_WORK = 3
"""An agent that crashes in a task after this many turns was set up well, and what it left may have earned credit."""
_SEE_LOG = "Its output, with any traceback, is in each unit's log."
_FOR_APPLICATIONS = {"model": "Ask for the run's model, task.model, or allow the other with --side-model PROVIDER/ID."}


class SetupFaults:
    """Finds the errors of one agent's set-up. `fixes` replace the usual advice for some kinds."""

    def __init__(self, recipe: Recipe | None = None, fixes: Mapping[str, str] = {}, *, staged: bool = False) -> None:
        """Give the recipe for a user's application, whose replies are then looked at too.

        `staged` says that the agent is graded on what it does, in a task or a conversation, and not on its answer.
        """
        self._recipe, self._staged = recipe, staged
        self._fixes = _FIXES | (_FOR_APPLICATIONS if recipe else {}) | dict(fixes)

    def find(self, problem: Problem, tried: Try) -> SetupFault | None:
        if tried.cause is Cause.FORBIDDEN_MODEL:
            return SetupFault(tried.detail, self._fixes["model"])
        if tried.cause is Cause.INVALID_REQUEST and "has no URL for" in tried.detail:
            return SetupFault(tried.detail, "Use a protocol that the provider has: see `evenhand providers`.")
        if tried.cause is Cause.SANDBOX and tried.detail.startswith(NO_START):
            return self._signed(tried.detail) or SetupFault(tried.detail, self._fixes["start"])
        if tried.cause is Cause.SANDBOX_LIMIT and self._recipe and tried.snapshot and not self._staged:
            return SetupFault(tried.detail, "Run an application of that size as an HTTP service.")
        if tried.cause is Cause.SETUP:
            return SetupFault(tried.detail, "")
        if tried.cause in (Cause.AGENT_CRASH, Cause.INVALID_REQUEST):
            if self._staged and tried.measures and tried.measures.turns >= _TURNS_OF_WORK:
                return None
            return self.named(tried) or SetupFault(sentence(tried.detail), _SEE_LOG)
        return None if self._staged else self._in_answer(problem, tried)

    def named(self, tried: Try) -> SetupFault | None:
        """The error behind a crash, if it is one whose fix is known."""
        return self._signed(tried.detail) or self._without_folder(tried)

    def _in_answer(self, problem: Problem, tried: Try) -> SetupFault | None:
        # One that spent its time on calls to a model has run out of budget, which is a result.
        if tried.cause is Cause.AGENT_TIMEOUT and not tried.measures:
            return SetupFault(sentence(tried.detail), "See what it waits for, or give a longer --timeout.")
        if tried.outcome is not Outcome.FAILED or not tried.snapshot:
            return None
        answer, found = tried.snapshot.answer, None
        if self._recipe:
            found = self._without_folder(tried) or self._in_reply(self._recipe, problem, answer, tried.log)
        # A model may give nothing but empty replies, and an application that hands them on is sound.
        if found or answer.strip() or (self._recipe and tried.measures):
            return found
        how = "Have it return its answer." if self._recipe else f"Have it print its answer, or write {ANSWER_FILE}."
        return SetupFault("The agent's answer is empty.", how)

    def _signed(self, text: str, evidence: str | None = None) -> SetupFault | None:
        for kind, sign in _SIGNS.items():
            if found := re.search(sign, text, re.MULTILINE):
                start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - 400)
                return SetupFault(sentence(text[start:].partition("\n")[0][:700].strip()), self._fixes[kind], evidence)
        return None

    def _without_folder(self, tried: Try) -> SetupFault | None:
        """Searching a folder that is not there raises nothing, and finds nothing."""
        found = re.search(rf"(?m)^{NO_FOLDER}.*", tried.log)
        return SetupFault(found[0], self._fixes["file"]) if found else None

    def _in_reply(self, recipe: Recipe, problem: Problem, answer: str, log: str) -> SetupFault | None:
        """Applications often catch their errors, and then reply with the error or with one apology to everything."""
        if not answer and NO_RETURN in log:
            return SetupFault(NO_RETURN, "Have it return its answer: what it prints is only its log.")
        if (fields := _fields(answer)) and _graded_as_text(recipe, problem):
            said = f"The agent returned an object with the fields {some(fields)}, and none called answer."
            return SetupFault(said, "Name the one to grade with --agent-reply FIELD, or give --agent-reply . for all.")
        if len(answer) < 500 and re.search("(?i)err|exception|fail", answer) and (found := self._signed(answer, "")):
            return found
        return self._signed(log, answer)


def _fields(answer: str) -> list[str]:
    with suppress(orjson.JSONDecodeError):
        if isinstance(found := orjson.loads(answer), dict) and "answer" not in found:
            return list(found)
    return []


def _graded_as_text(recipe: Recipe, problem: Problem) -> bool:
    """Whether nothing says that a whole object is what should be graded."""
    own_grader = re.search("(?i):|json|tool|judge", str(recipe.grader)) or recipe.judge_model
    return not (recipe.agent_reply or own_grader or problem.solution.lstrip().startswith(("{", "[")))
