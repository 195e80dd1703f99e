"""Builds each step's prompt: a prefix that all steps share, then a part of its own that is cut to fit the window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from evenhand.agents.prompts import with_pitfalls
from evenhand.options.harness import Harness
from evenhand.records.outcome import Cause
from evenhand.records.steps import StepRecord, StepStatus
from evenhand.steps.plans import INTEGRATION, PLANNING, STEP_HEADING

BYTES_A_TOKEN = 4
ASSUMED_WINDOW, LARGEST_WINDOW = 32_768, 131_072
_CUT = " [...]"
FRAME = 700
"""The most that a StepPrompt's own headings and sentences take, in bytes."""
_RULES = (
    "The work is divided into steps, and each is a fresh conversation in the same work folder. Do only your step, "
    "which is given below, and keep what earlier steps built working. Only files carry over, and no process."
)
_VERIFIED = "After each step the harness runs the build and your tests itself. That sets its status, not your word."
_HANDOFF = "Your last message is the handoff note for the steps that need yours: say briefly what is where, and why."
_LESSONS = "When you learn something that would spare later steps a mistake, add it as one line to {file}."
_LIMITS = {
    Cause.AGENT_TIMEOUT: "ran out of time",
    Cause.CONTEXT_WINDOW: "overflowed the context",
    Cause.TURN_BUDGET: "ran out of turns",
}


@dataclass(frozen=True)
class PromptBudget:
    """The most bytes that each part of a step's prompt may take."""

    goal: int
    trail: int
    note: int
    notes: int
    lessons: int
    files: int
    verification: int
    report: int

    @classmethod
    def of(cls, window: int | None, harness: Harness) -> Self:
        size = min(window or ASSUMED_WINDOW, LARGEST_WINDOW) * BYTES_A_TOKEN
        note, notes = ((tokens or 0) * BYTES_A_TOKEN for tokens in (harness.note_tokens, harness.notes_tokens))
        notes = notes or max(size // 16, note)
        return cls(
            goal=size // 32,
            trail=size // 24,
            note=note or min(size // 32, notes),
            notes=notes if harness.handoff else 0,
            lessons=size // 32 if harness.lessons else 0,
            files=size // 64,
            verification=size // 32,
            report=size // 12,
        )

    @property
    def total(self) -> int:
        return self.goal + self.trail + self.notes + self.lessons + self.files + self.verification


def size_of(text: str) -> int:
    return len(text.encode())


def start_of(text: str, most: int) -> str:
    """Cut a text to its first `most` bytes."""
    if size_of(text) <= most:
        return text
    return text.encode()[: most - len(_CUT)].decode(errors="ignore") + _CUT if most >= len(_CUT) else ""


def ends_of(text: str, most: int) -> str:
    """Cut the middle out of a text, since a tool's verdict comes first and its reasons last."""
    if size_of(text) <= most:
        return text
    start = start_of(text, most // 3)
    return start + text.encode()[size_of(text) - (most - size_of(start)) :].decode(errors="ignore")


def all_within(texts: Sequence[str], total: int) -> list[str]:
    """Cut texts to `total` bytes in all. The longest are cut first, so that none crowds another out."""
    fitted = list(texts)
    for place, at in enumerate(sorted(range(len(texts)), key=lambda at: size_of(texts[at]))):
        fitted[at] = start_of(texts[at], total // (len(texts) - place))
        total -= size_of(fitted[at])
    return fitted


def shared_prefix(task: str, harness: Harness, pitfalls: str, lessons_file: str) -> str:
    """Write what every step is told, byte for byte, so that a provider can cache it."""
    lessons = _LESSONS.format(file=lessons_file)
    optional = ((_VERIFIED, harness.verify), (_HANDOFF, harness.handoff), (lessons, harness.lessons))
    rules = [_RULES, *(rule for rule, applies in optional if applies)]
    return with_pitfalls(f"{task}\n\n# How the work goes\n\n{' '.join(rules)}", pitfalls) + "\n\n"


@dataclass(frozen=True)
class StepPrompt:
    """A step's own part of the prompt, which follows the shared prefix."""

    budget: PromptBudget
    steps: Sequence[StepRecord]
    """The whole plan, as it stands."""
    at: int
    lessons: str
    files: Sequence[str]
    turns: int | None

    def __str__(self) -> str:
        return "\n\n".join(f"{heading}\n\n{text}" for heading, text in self._sections() if text)

    def _sections(self) -> Iterator[tuple[str, str]]:
        budget, step = self.budget, self.steps[self.at]
        yield f"{STEP_HEADING}{step.id}", start_of(step.goal, budget.goal)
        yield "## Where the work stands", "\n".join(all_within([*self._trail()], budget.trail - len(self.steps)))
        if self.at and (last := self.steps[self.at - 1]).status is StepStatus.UNFINISHED:
            yield f"## What the harness found after {last.id}", ends_of(last.verification, budget.verification)
        yield "## Handoff notes", self._notes()
        yield "## Lessons from earlier steps", self.lessons
        yield "## Files", start_of(" ".join(self.files), budget.files)
        yield "## When to stop", self._stop()

    def _trail(self) -> Iterator[str]:
        for at, step in enumerate(self.steps):
            if at < self.at:
                how = f", {cut}" if (cut := _cut_short(step)) and not step.rescued else ""
                yield f"- {step.id} ({step.status}{how}): {step.goal}"
            else:
                yield f"- {step.id} (yours)" if at == self.at else f"- {step.id} (later): {step.goal}"

    def _notes(self) -> str:
        noted = [
            step for step in self.steps if step.id in self.steps[self.at].needs and step.note and self.budget.notes
        ]
        notes = [f"From {step.id}: {start_of(step.note, self.budget.note)}" for step in noted]
        return "\n\n".join(all_within(notes, max(self.budget.notes - 2 * len(notes), 0)))

    def _stop(self) -> str:
        if self.steps[self.at].id == INTEGRATION:
            when = "Stop once you have tried the parts together, mended what you found, and seen your tests pass."
        else:
            when = "Stop once this step's goal is met, and the build and your tests pass. The rest is for later steps."
        return f"{when} You have at most {self.turns} turns." if self.turns else when


def planning_prompt(budget: PromptBudget, file: str, most: int, turns: int | None, rejected: str) -> str:
    return (
        f"{STEP_HEADING}{PLANNING}\n\n"
        f"Divide the work into steps, at most {most}, each small enough for one short conversation. Each must leave "
        f"the build and the tests passing. The harness adds a last step, `{INTEGRATION}`. Build nothing now: changes "
        f"to the work folder are discarded. Give the plan as JSON, in your last message or in {file}:\n\n"
        '[{"id": "first", "goal": "...", "needs": []}, {"id": "second", "goal": "...", "needs": ["first"]}]\n\n'
        f"A goal may have {budget.goal // BYTES_A_TOKEN} tokens. `needs` names the steps that it builds on."
        + (f" You have at most {turns} turns." if turns else "")
        + (f"\n\nYour last plan was rejected. {start_of(rejected, budget.verification)}" if rejected else "")
    )


def rescue_report(budget: PromptBudget, step: StepRecord, turns: int | None) -> str:
    why = f"You {cut}" if (cut := _cut_short(step)) else "The step is unfinished"
    found = f"\n\nThe harness found:\n{ends_of(step.verification, budget.report)}" if step.verification else ""
    return f"{why}.{f' You have at most {turns} more turns.' if turns else ''}{found}"


def _cut_short(step: StepRecord) -> str:
    if step.ended:
        return _LIMITS.get(step.ended, "ran out of budget")
    return "went round in circles" if step.stopped else ""
