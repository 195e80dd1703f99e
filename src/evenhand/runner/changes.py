"""Works out what has changed since a run began, and whether it can continue as it is, graded again, or not at all."""

import asyncio
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from evenhand.comparison.key_fields import flag_or_name
from evenhand.comparison.keys import grading_change, written
from evenhand.records.call import Role
from evenhand.records.errors import KeyMismatchError
from evenhand.records.key import Key
from evenhand.records.problem import Problem
from evenhand.records.words import counted, short_hashes
from evenhand.runner.planning.keys import without_windows
from evenhand.runner.planning.plan import Plan
from evenhand.store.evidence import Evidence, ProblemHashes
from evenhand.store.experiments import experiment_of
from evenhand.store.folder import RECIPE
from evenhand.store.manifest import RunManifest

_OF_GRADING = ("benchmark", "oracle", "columns", "models.judge", "models.benchmark")

Difference = tuple[str, object, object]


def regrading(
    folder: Path, manifest: RunManifest, stored: Mapping[str, ProblemHashes], plan: Plan, *, allowed: bool
) -> str:
    """Say why the stored answers must be graded again, if so. Raises KeyMismatchError if the run cannot continue.

    A change to Evenhand's own grading is always accepted. One that the user made needs `allowed`.
    """
    old, new, first_format = manifest.key.renamed(plan.renamed), plan.key, manifest.format == 1
    fixed = (("k", manifest.recipe.k, plan.recipe.k), ("shard", manifest.recipe.shard, plan.recipe.shard))
    differences = [*without_windows(old).differences(without_windows(new)), *(one for one in fixed if one[1] != one[2])]
    # The key does not hold all that a user's grader may read, such as a data file.
    asked_for = "--regrade was given" if allowed else ""
    if plan.own_solver and (differences or allowed):
        raise refusal(folder, [*in_words(differences), "Its samples were scored as they ran, and cannot be again."])
    if not differences:
        return asked_for
    problems = [(problem, stored[problem.id]) for problem in plan.scored_problems if problem.id in stored]
    changed = [problem.id for problem, was in problems if plan.renamed.get(was.hash, was.hash) != problem.hash]
    # What a task or a conversation holds is the agent's world, and not only its grader's.
    conversational = Role.USER in plan.benchmark.info.roles
    interactive = plan.staged or conversational
    asked = changed if interactive else [p.id for p, was in problems if _asks_otherwise(p, was, plan, first_format)]
    others = [one for one in differences if not one[0].startswith(_OF_GRADING)]
    given = "What the agent is given, or how it is checked," if interactive else "What the agent is given"
    what = [f"{given} has changed in {_some(asked)}."] if asked else []
    if conversational and not first_format and _unversioned(old) != _unversioned(new):
        what.append("The conversations' state, tools, ends_on or max_moves have changed.")
    if what or others:
        raise refusal(folder, [*what, *in_words(others)])
    judges = [one for one in differences if one[0].startswith("models")]
    if first_format and not judges and (changed or old.oracle != new.oracle):
        return "grading has changed since the Evenhand that began the run"
    reasons = [
        *([grading_change([old, new], ["before", "now"])] if old.oracle != new.oracle else []),
        *([f"What is expected has changed in {_some(changed)}."] if changed else []),
        *in_words(judges),
    ]
    # With no reason, only problems that this run did not choose have changed.
    only_ours = not (changed or judges) and old.modules == new.modules and _unversioned(old) == _unversioned(new)
    if reasons and not (allowed or only_ours):
        command = f"evenhand resume {shlex.quote(str(experiment_of(folder) or folder))} --regrade"
        raise KeyMismatchError(
            "The run cannot be resumed as it is, because its comparison key has changed:"
            + "".join(f"\n  {reason}" for reason in reasons)
            + f"\nThat bears only on grading. To grade its answers again and continue: {command}"
        )
    return "; ".join(reason[0].lower() + reason[1:].rstrip(".") for reason in reasons) or asked_for


async def require_same_conversations(folder: Path, plan: Plan, evidence: Evidence) -> None:
    """Refuse to continue a format 1 run whose conversations have been edited.

    Format 1 hashed a conversation's state together with Evenhand's source, so its key cannot show an edit.

    A stored conversation that plays the same on today's state is as good as one that was held today.
    """
    if not (outdated := getattr(plan.benchmark, "outdated", None)):
        return
    for unit in plan.units():
        for last in evidence.tries(unit.id)[-1:]:
            scored = last.snapshot if last.outcome.scored else None
            if scored and (why := await asyncio.to_thread(outdated, unit.problem, scored)):
                raise refusal(folder, [f"The conversation of {unit.id} would go otherwise now. {why}"])


def window_differences(old: Key, new: Key) -> list[Difference]:
    """Compare the context windows, which are known only once trial calls have confirmed them."""
    graded_alike = without_windows(old).models == without_windows(new).models
    fields = ("context_window", "models") if graded_alike else ("context_window", "models.agent", "models.user")
    return [one for one in old.differences(new) if one[0].startswith(fields)]


def _asks_otherwise(problem: Problem, was: ProblemHashes, plan: Plan, first_format: bool) -> bool:
    if problem.asked != was.instruction:
        return True
    if first_format:
        # It kept no hash of the cells that a template shows, so the whole row must be as it was.
        return bool(plan.key.columns) and was.hash not in problem.hashes_in_format_1
    return problem.shown(was.shown) != was.shown


def _unversioned(key: Key) -> str:
    return re.sub(r"(?<=[/ ])\d+\b", "", key.grader, count=1)


def _some(problems: Sequence[str]) -> str:
    return f"{counted(len(problems), 'problem')}, such as '{problems[0]}'" if problems else ""


def in_words(differences: Sequence[Difference]) -> Iterator[str]:
    for name, was, now in chain.from_iterable(starmap(_by_model, differences)):
        label = flag_or_name(name)
        hashes = all(re.fullmatch(r"[0-9a-f]{64}", str(value)) for value in (was, now))
        yield short_hashes(f"{label} changed." if hashes else f"{label} was {written(was)}, and is now {written(now)}.")
        if name == "context_window" and now is None:
            yield "The model's server reports no context window now. Is it running?"


def _by_model(name: str, was: Any, now: Any) -> Iterator[Difference]:
    """Split a difference in a role's models into one for each of their facts. Any other is left as it is."""
    if not name.startswith("models."):
        yield name, was, now
    elif len(was or ()) != len(now or ()):
        yield f"{name}.name", [one["name"] for one in was or ()], [one["name"] for one in now or ()]
    else:
        for place, (old, new) in enumerate(zip(was, now, strict=True)):
            model = f"{name}.{place}" if place else name
            yield from ((f"{model}.{fact}", old[fact], new[fact]) for fact in old if old[fact] != new[fact])


def refusal(folder: Path, reasons: Sequence[str]) -> KeyMismatchError:
    return KeyMismatchError(
        "The run cannot be resumed, because its comparison key has changed:"
        + "".join(f"\n  {reason}" for reason in reasons)
        + f"\nPut that back as it was, or start a new run: evenhand run {shlex.quote(str(folder / RECIPE))}"
    )
