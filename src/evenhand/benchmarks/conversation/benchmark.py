"""A conversational benchmark. It grades a conversation by replaying its tool calls on a fresh copy of the state."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from evenhand.benchmarks.conversation.episode import Episode, cut_off
from evenhand.benchmarks.conversation.live import open_dialogue
from evenhand.benchmarks.conversation.state import differences, state_hash
from evenhand.benchmarks.conversation.task import Task, solution_of, was_said
from evenhand.benchmarks.conversation.tools import SECONDS, HangError, Tool, ToolCrashError, call_with_timeout
from evenhand.benchmarks.conversation.user import PROMPT_HASH
from evenhand.graders.judging import ask_judges
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.call import Endpoint, Role
from evenhand.records.check import Check, Finding, Status
from evenhand.records.dialogue import Dialogue, DialogueSession, MessageMove, ToolMove, Transcript, transcript_of
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem, Snapshot

if TYPE_CHECKING:
    from evenhand.providers.scripted import Script
    from evenhand.providers.scripted.attempts import AttemptNumbers

ORACLE = "conversation/1"
STATE, FACTS, RUBRIC = "state", "facts", "rubric"
MOST_MOVES, MOST_SECONDS = 1000, 3600
_SHOWN = 3
_QUESTION = (
    "The answer is the transcript of an agent's conversation with a user. Judge the agent's part alone. "
    "This was its instruction:\n\n{policy}"
)


class Conversations:
    def __init__(
        self,
        name: str,
        *,
        policy: str,
        tasks: Sequence[Task],
        state: Any = None,
        tools: Sequence[Callable[..., Any]] = (),
        ends_on: Sequence[Callable[..., Any]] = (),
        max_moves: int = 30,
        tool_seconds: float = SECONDS,
        notes: Sequence[str] = (),
    ) -> None:
        """`policy` is the agent's instruction. A call of a tool in `ends_on` ends the conversation."""
        if not policy.strip():
            raise InputError(f"The policy of {name} is empty. It is all that the agent is told.")
        if not 1 <= max_moves <= MOST_MOVES:
            raise InputError(f"max_moves must be from 1 to {MOST_MOVES:,}.")
        if not 0 < tool_seconds <= MOST_SECONDS:
            raise InputError(f"tool_seconds must be more than 0, and at most {MOST_SECONDS:,}.")
        self._seconds = tool_seconds
        made = [Tool(function, tool_seconds) for function in dict.fromkeys([*tools, *ends_on])]
        self.tools = {tool.name: tool for tool in made}
        if len(self.tools) < len(made):
            raise InputError(f"Two of the tools of {name} have the same name.")
        self.offered = [tool.offered for tool in made]
        self.tasks = {str(task.id): task for task in tasks}
        self._state, self._ending, self._max_moves = state, sorted(tool.__name__ for tool in ends_on), max_moves
        checks = [check for task in tasks for check in task.checks.values()]
        functions = [getattr(one, "func", one) for one in (*tools, *ends_on, *checks)]
        self.modules = {getattr(function, "__module__", None) or "" for function in functions}
        """The modules that define its tools and checks. A user's modules are hashed into the comparison key."""
        self.info = BenchmarkInfo(
            name=name,
            oracle=f"{ORACLE}/{self._hash()}",
            roles=(Role.USER,),
            prompts={Role.USER: PROMPT_HASH},
            idle_passes=tuple(str(task.id) for task in tasks if task.idle_passes),
            notes=tuple(notes),
        )
        self.problems = [self._problem(task, policy) for task in tasks]

    def episode(self, transcript: Transcript | None = None) -> Episode:
        """Start an episode on a fresh copy of the state, and replay the transcript if there is one."""
        episode = Episode(self._state, self.tools, self._ending, self._max_moves)
        if transcript:
            episode.play(transcript)
        return episode

    def setting(self, task: Task) -> str:
        """Hash all that shapes a task's conversation: the brief, the tools and the limits."""
        return digest([task.brief, [list(tool) for tool in self.offered], self._ending, self._max_moves])

    def open_dialogue(
        self, problem: Problem, user: Endpoint, session: DialogueSession
    ) -> AbstractAsyncContextManager[Dialogue]:
        task = self.tasks[problem.id]
        return open_dialogue(self.episode(), self.offered, task.brief, self.setting(task), user, session)

    def scripted_model(self, otherwise: "Script", own: "AttemptNumbers") -> "Script":
        """The script by which the built-in scripted models play both the agent and the user."""
        from evenhand.benchmarks.conversation.scripted import DialogueScript

        return DialogueScript(self.tasks, otherwise, own)

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> Iterable[Finding]:
        task = self.tasks[problem.id]
        # Only a control leaves plain words.
        said = (MessageMove(say=snapshot.answer),) if snapshot.answer else ()
        given = transcript_of(snapshot.answer) or Transcript(moves=said)
        try:
            # In a thread, so that a slow tool holds up no other unit.
            episode, wanted = await asyncio.to_thread(lambda: (self.episode(given), self.episode(solution_of(task))))
        except ToolCrashError as error:
            return _undecided(problem, str(error))
        if stale := self._why_outdated(task, given, episode):
            return _undecided(problem, stale)
        if episode.cut_off:
            return [_finding(check.id, cut_off(episode)) for check in problem.checks]
        findings = await asyncio.to_thread(lambda: list(self._findings(task, episode, wanted.state)))
        if rubric := task.rubric_text:
            question, answer = _QUESTION.format(policy=problem.instruction), episode.transcript.script
            findings.append(await ask_judges(grading, RUBRIC, question=question, answer=answer, rubric=rubric))
        return findings

    def outdated(self, problem: Problem, snapshot: Snapshot) -> str | None:
        """Why a stored conversation could not be held in the same way today, or None if it could."""
        if not (given := transcript_of(snapshot.answer)):
            return None
        try:
            return self._why_outdated(self.tasks[problem.id], given, self.episode(given))
        except ToolCrashError as error:
            return str(error)

    def _why_outdated(self, task: Task, given: Transcript, episode: Episode) -> str | None:
        if given.setting not in (None, self.setting(task)):
            return "The brief, the tools or max_moves have changed since this conversation was held. Start a new run."
        if tool := _changed_tool(given, episode):
            return (
                f"The tool {tool} does not return what it returned to the agent. "
                "It has changed, or it depends on chance, the clock or something outside the state."
            )
        return None

    def _findings(self, task: Task, episode: Episode, wanted: Any) -> Iterator[Finding]:
        transcript = episode.transcript
        if task.same_state:
            yield _finding(STATE, " ".join(islice(differences(episode.state, wanted), _SHOWN)))
        if task.facts:
            unsaid = [repr(fact) for fact in task.facts if not was_said(fact, transcript.said)]
            yield _finding(FACTS, f"The agent did not say {', '.join(unsaid)}." if unsaid else "")
        for name, check in task.checks.items():
            try:
                held = call_with_timeout(self._seconds, partial(check, episode.state, transcript))
                yield _finding(name, "" if held is True else f"The check returned {held!r:.200}, not True.")
            except AssertionError as error:
                yield _finding(name, str(error) or "An assertion failed.")
            except HangError as error:
                yield Finding(check=name, status=Status.FAIL, detail=f"The check {error}.", doubtful=True)

    def _problem(self, task: Task, policy: str) -> Problem:
        try:
            _validate(task)
            solution = solution_of(task)
            self._try_checks(task, self._play_solution(solution))
            names = [*([STATE] if task.same_state else []), *([FACTS] if task.facts else []), *task.checks]
            checks = [Check(id=name) for name in names]
            if task.rubric:
                checks.append(Check(id=RUBRIC, judged=True))
            if not checks:
                raise InputError("nothing is checked. Give facts, checks or a rubric, or leave same_state on.")
            if len({check.id for check in checks}) < len(checks):
                raise InputError(f"call its checks something other than {STATE}, {FACTS} and {RUBRIC}.")
        except (InputError, ToolCrashError) as error:
            raise InputError(f"Task '{task.id}' of {self.info.name}: {error}") from error
        return Problem(
            id=str(task.id),
            instruction=policy,
            solution=solution.model_dump_json(exclude_defaults=True),
            checks=tuple(checks),
            reference={"brief": task.brief, "facts": list(task.facts), "rubric": task.rubric_text or None},
        )

    def _play_solution(self, solution: Transcript) -> Episode:
        """Replay a task's solution, and raise InputError unless it works and does the same twice."""
        if unknown := next((made.tool for made in solution.calls if made.tool not in self.tools), None):
            raise InputError(f"its solution calls '{unknown}', which is not in `tools`.{suggest(unknown, self.tools)}")
        episode = self.episode(solution)
        if refused := next((made for made in episode.transcript.calls if made.failed), None):
            raise InputError(f"its solution's call of {refused.tool} is refused. {refused.result}")
        if episode.cut_off or len(episode.moves) < len(solution.moves):
            raise InputError("its solution does not end within max_moves, or goes on after a tool in ends_on.")
        again = self.episode(solution)
        if differs := _changed_tool(episode.transcript, again) or next(differences(again.state, episode.state), None):
            raise InputError(
                f"its solution does not do the same twice ({differs}). "
                "Keep chance and the clock out of the tools, and all that they change in the state."
            )
        return episode

    def _try_checks(self, task: Task, solved: Episode) -> None:
        """Raise InputError if a check returns no bool. Whether the solution passes it is left to the audit."""
        for name, check in task.checks.items():
            held: object = False
            with suppress(Exception):
                held = call_with_timeout(self._seconds, partial(check, solved.state, solved.transcript))
            if not isinstance(held, bool):
                raise InputError(f"its check '{name}' returns {held!r:.80}, so it cannot pass. Return True or False.")

    def _hash(self) -> str:
        """Hash all that decides a verdict and is in no problem. The code of `modules` is hashed apart."""
        try:
            state = state_hash(self._state)
        except TypeError as error:
            raise InputError(f"The state must be plain data, such as dicts, lists and dataclasses: {error}.") from error
        return digest([state, [list(tool) for tool in self.offered], self._ending, self._max_moves])


def _validate(task: Task) -> None:
    if not isinstance(task.brief, str) or not task.brief.strip():
        raise InputError("its brief must be text that says who the user is and what they want.")
    if isinstance(task.facts, str) or not all(isinstance(fact, str) and fact.strip() for fact in task.facts):
        raise InputError('give its facts as a list of texts, as in facts=["25"].')
    points = task.rubric if isinstance(task.rubric, list | tuple) else [task.rubric]
    if task.rubric and not all(isinstance(point, str) and point.strip() for point in points):
        raise InputError("give its rubric as a text, or as a list of points.")
    if not isinstance(task.solution, list | tuple) or not all(isinstance(m, ToolMove | str) for m in task.solution):
        raise InputError('give its solution as a list, as in [call(refund, order="A1"), "It is refunded."].')
    if not isinstance(task.checks, dict) or not all(map(callable, task.checks.values())):
        raise InputError('give its checks by name, as in checks={"polite": function}.')


def _changed_tool(given: Transcript, episode: Episode) -> str | None:
    pairs = zip(given.calls, episode.transcript.calls, strict=False)
    return next((then.tool for then, now in pairs if then.result not in (None, now.result)), None)


def _undecided(problem: Problem, why: str) -> list[Finding]:
    return [Finding(check=check.id, status=Status.INFRA, detail=why) for check in problem.checks]


def _finding(check: str, fault: str) -> Finding:
    return Finding(check=check, status=Status.FAIL if fault else Status.PASS, detail=fault)
