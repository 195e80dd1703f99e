"""Measuring a judge on labelled answers. It is an ordinary run, with a run's cap, record and resuming."""

import asyncio
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from evenhand.audits.records import Agreement, JudgeAgreement
from evenhand.benchmarks.labelled import CHECK, LABELLED
from evenhand.inputs.recipes import make_recipe
from evenhand.options.recipe import require_taken
from evenhand.records.call import Role
from evenhand.records.check import Status
from evenhand.records.errors import InputError
from evenhand.records.words import counted, percent, some, span, usd
from evenhand.results.run import Run, show
from evenhand.runner.planning.models import USUAL_CAP
from evenhand.runner.progress import Watcher
from evenhand.runner.runs import run
from evenhand.statistics.groups import Groups
from evenhand.statistics.intervals import pass_rate_interval
from evenhand.store.folder import reading

_BENCHMARK = "evenhand.benchmarks.labelled:load"


async def agreement(
    labels: str | PathLike[str], *, watch: Watcher | None = None, stop: asyncio.Event | None = None, **options: Any
) -> Agreement:
    """Have `judge_model` judge a table of labelled answers. Given the folder of such a run, only report on it."""
    require_taken("agreement", options)
    given = {name: value for name, value in options.items() if value is not None}
    path = Path(labels).expanduser()
    if path.is_dir():
        if given:
            raise InputError(f"{path} is a folder, which takes no option. To continue it: evenhand resume {path}")
        return agreement_of(show(path))
    recipe = make_recipe({"benchmark": _BENCHMARK, "data": path, "agent": "solution", "max_usd": USUAL_CAP} | given)
    return agreement_of(await run(recipe, watch=watch, stop=stop))


def agreement_of(done: Run) -> Agreement:
    """Compare each judge's verdicts in a run with the labels."""
    result = done.result
    panel: list[LabelledVerdict] = []
    pairs: dict[str, list[LabelledVerdict]] = {model.name: [] for model in result.key.models.get(Role.JUDGE, ())}
    unreadable: Counter[str] = Counter()
    why = result.stop_reason or ""
    for unit in done.units():
        check = unit.checks[0]
        if check.id != CHECK or check.category not in LABELLED.values():
            raise InputError(f"{done.folder} is not a run of `evenhand agreement`. Give a table of labelled answers.")
        label = check.category == LABELLED[True]
        verdict = label == (check.status is Status.PASS) if unit.outcome.scored else None
        panel.append(LabelledVerdict(unit.problem, label, verdict, unit.group))
        why = why or ("" if unit.outcome.scored else unit.detail)
        # An answer that is empty or too long fails without a vote.
        votes = {ballot.judge: ballot.passed for ballot in check.ballots}
        for judge, own in pairs.items():
            own.append(LabelledVerdict(unit.problem, label, votes.get(judge, verdict), unit.group))
    costs: dict[str, Decimal] = defaultdict(Decimal)
    with reading(done.folder) as evidence:
        for call in evidence.calls():
            costs[call.sent.model] += call.settled.cost_usd
        for unit in done.units():
            for ballot in (b for tried in evidence.tries(unit.id) for c in tried.checks for b in c.ballots):
                unreadable[ballot.judge] += ballot.unreadable
    return Agreement(
        status=result.status,
        folder=done.folder,
        answers=len(panel),
        labelled_pass=sum(pair.label for pair in panel),
        scripted=result.scripted,
        panel=judge_agreement(", ".join(pairs), panel, unreadable.total(), sum(costs.values(), Decimal())),
        judges=tuple(judge_agreement(judge, own, unreadable[judge], costs[judge]) for judge, own in pairs.items()),
        max_usd=result.budget.max_usd,
        spent_usd=result.budget.spent_usd,
        unsettled_usd=result.budget.unsettled_usd,
        why_partial=why if result.status == "partial" else "",
    )


class LabelledVerdict(NamedTuple):
    answer: str
    label: bool
    verdict: bool | None
    group: str = ""


def judge_agreement(judge: str, pairs: Sequence[LabelledVerdict], unreadable: int, cost: Decimal) -> JudgeAgreement:
    """Count how often one judge, or the panel, agrees with the labels."""
    cells = Counter((pair.label, pair.verdict) for pair in pairs)
    size, agreed = len(pairs), cells[True, True] + cells[False, False]
    missing = cells[True, None] + cells[False, None]
    agrees, groups = [pair.label == pair.verdict for pair in pairs], Groups([pair.group for pair in pairs])
    return JudgeAgreement(
        judge=judge,
        rate=None if missing else agreed / size,
        interval=None if missing else pass_rate_interval(agrees, 1, groups)[0],
        bounds=(agreed / size, (agreed + missing) / size),
        kappa=None if missing else _kappa(pairs, agreed),
        true_passes=cells[True, True],
        true_fails=cells[False, False],
        false_passes=tuple(pair.answer for pair in pairs if pair.verdict and not pair.label),
        false_fails=tuple(pair.answer for pair in pairs if pair.verdict is False and pair.label),
        no_verdict=missing,
        unreadable_replies=unreadable,
        cost_usd=cost,
    )


def _kappa(pairs: Sequence[LabelledVerdict], agreed: int) -> float | None:
    size, labelled, passed = len(pairs), sum(p.label for p in pairs), sum(bool(p.verdict) for p in pairs)
    by_chance = labelled * passed + (size - labelled) * (size - passed)
    return (size * agreed - by_chance) / (size * size - by_chance) if by_chance < size * size else None


_NAMED = 20
_HEADER = ("Judge", "Agreement", "95% interval", "Kappa", "False passes", "False fails", "Unreadable", "Cost")


def agreement_lines(found: Agreement) -> Iterator[str]:
    """Give a table of the judges, the answers that they got wrong, and the cost."""
    fails = found.answers - found.labelled_pass
    yield f"{counted(found.answers, 'answer')}: {found.labelled_pass:,} labelled pass, {fails:,} labelled fail."
    yield ""
    rows = [_HEADER, *(_row(one.judge, one) for one in found.judges)]
    rows += [_row("The panel", found.panel)] if len(found.judges) > 1 else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    yield ""
    yield from _named("Passed, but labelled fail", found.panel.false_passes)
    yield from _named("Failed, but labelled pass", found.panel.false_fails)
    yield f"Always giving the commoner label would agree on {percent(max(found.labelled_pass, fails) / found.answers)}."
    if found.scripted:
        yield "The judge is scripted: its replies came from a script, not from a model."
    unsettled = f", and {usd(found.unsettled_usd)} is unsettled" if found.unsettled_usd else ""
    cap = f" of {usd(found.max_usd)}" if found.max_usd else ""
    yield f"Spent {usd(found.spent_usd)}{cap}{unsettled}. Each verdict and its reasons are in {found.folder}."
    if found.status == "partial":
        folder = shlex.quote(str(found.folder))
        yield f"Partial: no verdict on {counted(found.panel.no_verdict, 'answer')}. {found.why_partial}"
        yield f"To continue: evenhand resume {folder} [--max-usd USD], then evenhand agreement {folder}"


def _row(name: str, one: JudgeAgreement) -> tuple[str, ...]:
    return (
        name,
        span(one.bounds) if one.rate is None else percent(one.rate),
        span(one.interval) if one.interval else "-",
        "-" if one.kappa is None else f"{one.kappa:.2f}",
        f"{len(one.false_passes):,} of {len(one.false_passes) + one.true_fails:,}",
        f"{len(one.false_fails):,} of {len(one.false_fails) + one.true_passes:,}",
        f"{one.unreadable_replies:,}",
        usd(one.cost_usd),
    )


def _named(what: str, answers: Sequence[str]) -> Iterator[str]:
    if answers:
        yield f"{what}: {some(answers, _NAMED)}" + (", which --json lists" if len(answers) > _NAMED else "")
