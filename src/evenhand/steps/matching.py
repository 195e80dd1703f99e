"""Matching the plans of runs: which plans there are, the matcher's relay and cap, and the stored result."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from os import PathLike
from pathlib import Path

from evenhand.client.asking import UnansweredError
from evenhand.client.client import ModelError, UnreadableReplyError
from evenhand.comparison.sides import Given, StoredRun, find_sides
from evenhand.inputs.recipes import make_recipe
from evenhand.ledger.totals import RunTotals
from evenhand.options.recipe import Recipe, require_taken
from evenhand.records.call import Role
from evenhand.records.errors import EvenhandError, InputError, KeyMismatchError
from evenhand.records.key import Budgets, ModelKey
from evenhand.records.layout import Fact
from evenhand.records.steps import PlanStep
from evenhand.records.unit import unit_id
from evenhand.records.words import counted, letter, usd
from evenhand.runner.lone_model import LoneModel, priced_model
from evenhand.runner.planning.models import USUAL_CAP, Model
from evenhand.steps import matchings
from evenhand.steps.matcher import PROMPT, align, tokens_needed
from evenhand.steps.matchings import Alignment, Matching, StepMatch, plan_hash
from evenhand.store.folder import reading, write_record, writing

Aligned = dict[tuple[str, str], tuple[StepMatch, ...]]
"""By the hashes of the anchor and of the other plan."""


class UnfinishedMatchingError(EvenhandError):
    """The matcher failed, or reached its cap. What it had aligned is stored, and is not paid for again."""

    exit_status = 3


@dataclass(frozen=True)
class MatchResult:
    folder: Path
    """With `matching.json`, and the matcher's calls in `run.sqlite`."""
    matching: Matching
    followed: Mapping[str, Mapping[str, Mapping[int, int]]]
    """By problem and plan: for each side, counted from 0, how many of its units followed that plan."""
    plan_sources: frozenset[str]
    new: bool
    """False if it was stored already, and nothing was spent."""


@dataclass
class _Plans:
    """The plans that were followed at one problem, by hash."""

    steps: dict[str, tuple[PlanStep, ...]] = field(default_factory=dict)
    followed: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    reference: str | None = None

    @property
    def anchor(self) -> str:
        return self.reference or max(self.steps, key=lambda plan: self.followed[plan].total())

    @property
    def pairs(self) -> list[tuple[str, str]]:
        anchor = self.anchor
        return [(anchor, plan) for plan in self.steps if plan != anchor]

    def alignment(self, aligned: Aligned) -> Alignment:
        """Return the alignment of the plans that have been matched so far."""
        groups = {plan: aligned[anchor, plan] for anchor, plan in self.pairs if (anchor, plan) in aligned}
        plans = {plan: self.steps[plan] for plan in (self.anchor, *groups)}
        return Alignment(anchor=self.anchor, plans=plans, groups=groups)


async def match(
    sides: Sequence[Given] | str | PathLike[str],
    *,
    model: str,
    max_usd: Decimal | str | None = None,
    again: bool = False,
    **options: object,
) -> MatchResult:
    """Have `model` align the steps of these sides' plans, and store that in the first run's folder for `compare`.

    `max_usd` is 1 by default. What this model has aligned before is kept, unless `again`. `options` are
    the others of `evenhand match`, such as `base_url`.
    """
    require_taken("match", options)
    settings = make_recipe(
        {"benchmark": "match", "model": model, "max_usd": USUAL_CAP if max_usd is None else max_usd} | options
    )
    runs, _ = find_sides(sides)
    matcher, plans = priced_model(settings, "matcher"), _plans(runs)
    followed = {problem: dict(some.followed) for problem, some in plans.items()}
    sources = frozenset(run.manifest.recipe.plan_source for side in runs for run in side)
    stored = [] if again else matchings.stored(run.folder for side in runs for run in side)
    earlier = [(at, one) for at, one in stored if (one.matcher.name, one.prompt) == (matcher.route.name, PROMPT)]
    # `compare` takes the latest that has these plans, so an older one is stored anew.
    latest = next((found for found in reversed(stored) if matchings.covers(found[1], followed)), None)
    if latest and latest in earlier:
        return MatchResult(*latest, followed, sources, new=False)
    aligned = {
        (alignment.anchor, plan): groups
        for _, one in earlier
        for alignment in one.problems.values()
        for plan, groups in alignment.groups.items()
    }
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    folder = runs[0][0].folder / matchings.FOLDER / name
    return MatchResult(folder, await _make(settings, matcher, plans, aligned, folder), followed, sources, new=True)


async def _make(settings: Recipe, matcher: Model, plans: dict[str, _Plans], aligned: Aligned, folder: Path) -> Matching:
    wanted = {pair: problem for problem, some in plans.items() for pair in some.pairs}
    missing = {pair: problem for pair, problem in wanted.items() if pair not in aligned}
    lone = await LoneModel.of(settings, matcher)
    matcher = lone.model
    for pair, problem in missing.items():
        needed = tokens_needed(*(plans[problem].steps[plan] for plan in pair))
        if needed > (matcher.context_window or needed):
            raise InputError(
                f"Two plans for '{problem}' need about {needed:,} tokens, and the window of {matcher.route.name} is "
                f"{matcher.context_window:,}. Name a matcher with a larger one."
            )
    failure, totals = None, RunTotals()
    with writing(folder) as evidence:
        try:
            async with lone.connected(evidence) as board:
                for pair, problem in missing.items():
                    session = board.relay.open(problem, 0, Budgets())
                    endpoint = board.endpoint(session, Role.JUDGE, matcher.given)
                    try:
                        aligned[pair] = await align(endpoint, *(plans[problem].steps[plan] for plan in pair))
                    except (UnansweredError, ModelError, UnreadableReplyError) as error:
                        why = board.relay.stopped or next(iter((*session.events, *session.setbacks)), None)
                        failure = why.detail if why else str(error)
                        break
        finally:
            for call in evidence.calls():
                totals.add(call)
            made = {problem: some.alignment(aligned) for problem, some in plans.items()}
            matching = _matching(matcher, totals, made, len(wanted) - len(missing))
            write_record(folder / matchings.FILE, matching)
    if failure:
        done = sum(pair in aligned for pair in wanted)
        raise UnfinishedMatchingError(
            f"The matching is not finished: {done:,} of {counted(len(wanted), 'plan')} aligned, for "
            f"{usd(totals.spent + totals.unsettled)}. {failure}\nIts calls are in {folder}. Match again to continue."
        )
    return matching


def _matching(matcher: Model, totals: RunTotals, problems: dict[str, Alignment], reused: int) -> Matching:
    name = matcher.route.name
    return Matching(
        matcher=ModelKey(name=name, served=tuple(sorted(totals.served[Role.JUDGE, name]))),
        scripted=matcher.scripted,
        prompt=PROMPT,
        made=datetime.now(UTC).isoformat(timespec="microseconds"),
        calls=sum(tokens.calls for tokens in totals.tokens.values()),
        spent_usd=totals.spent,
        unsettled_usd=totals.unsettled,
        reused=reused,
        problems=problems,
    )


def _plans(sides: Sequence[Sequence[StoredRun]]) -> dict[str, _Plans]:
    """Collect the plans of the problems that are the same on every side, and have more than one plan."""
    runs = [run for side in sides for run in side]
    common = [p for p, hashed in runs[0].hashes.items() if all(run.hashes.get(p) == hashed for run in runs)]
    if not common:
        raise KeyMismatchError("No problem is the same in all of these runs, so their plans are for different tasks.")
    plans: dict[str, _Plans] = defaultdict(_Plans)
    for number, side in enumerate(sides):
        for run in side:
            if not (found := _followed(run, common)):
                raise InputError(
                    f"{run.folder} has no scored unit that followed a whole plan. "
                    "A run has plans with --plan-source reference or agent, and no --step."
                )
            for problem, steps in found:
                some, plan = plans[problem], plan_hash(steps)
                some.steps[plan] = steps
                some.followed[plan][number] += 1
                if run.manifest.recipe.plan_source == "reference":
                    some.reference = plan
    if not (differing := {problem: some for problem, some in plans.items() if len(some.steps) > 1}):
        raise InputError("These runs followed the same plans, so `evenhand compare` needs no matching for them.")
    return differing


def _followed(run: StoredRun, problems: Sequence[str]) -> list[tuple[str, tuple[PlanStep, ...]]]:
    recipe = run.manifest.recipe
    with reading(run.folder) as evidence:
        return [
            (problem, tuple(PlanStep(id=step.id, goal=step.goal, needs=step.needs) for step in tried.steps))
            for problem in problems
            for attempt in range(recipe.k)
            for tried in evidence.tries(unit_id(problem, attempt))[-1:]
            if tried.steps and tried.outcome.scored and not recipe.step
        ]


def alignment_rows(found: MatchResult) -> Iterator[tuple[str, list[Fact]]]:
    """Give a title and rows for each plan that was aligned with its anchor."""
    for problem, followed in found.followed.items():
        alignment = found.matching.problems[problem]
        for plan in (plan for plan in alignment.groups if plan in followed):
            rows = [("" if n else "Matched", _group(group)) for n, group in enumerate(alignment.groups[plan])]
            left = alignment.unmatched([alignment.anchor, plan])
            alone = "; ".join(f"{', '.join(steps)} of plan {of[:6]}" for of, steps in left.items() if steps)
            plans = " = ".join(_whose(one, followed.get(one, {})) for one in (alignment.anchor, plan))
            yield f"{problem}: {plans}", [*rows, ("Unmatched", alone or "none")]


def _whose(plan: str, units: Mapping[int, int]) -> str:
    sides = ", ".join(f"{counted(count, 'unit')} of {letter(side)}" for side, count in units.items())
    return f"plan {plan[:6]} ({sides or 'of another run'})"


def _group(group: StepMatch) -> str:
    return f"{' + '.join(group.anchor)} = {' + '.join(group.steps)}" + (f" ({group.reason})" if group.reason else "")


def cost_rows(found: MatchResult) -> Iterator[Fact]:
    matching = found.matching
    unsettled = f", and {usd(matching.unsettled_usd)} unsettled" if matching.unsettled_usd else ""
    cost = f"{usd(matching.spent_usd)} in {counted(matching.calls, 'call')}{unsettled}"
    yield "Spent", cost if found.new else f"nothing now, and {cost} when it was made (--again asks anew)"
    if matching.reused:
        yield "Reused", f"{counted(matching.reused, 'plan')} that this model had aligned before"
    yield "Folder", str(found.folder)
