"""What is said of a run, and in which words. The terminal, Markdown, HTML and the web pages all draw a `RunView`."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, Self

from evenhand.benchmarks.grading import CRASHED
from evenhand.records.base import ZERO, plain
from evenhand.records.call import Ending, Role, Source
from evenhand.records.check import CheckResult
from evenhand.records.corrections import CorrectionSummary
from evenhand.records.key import ModelKey
from evenhand.records.layout import Block, Fact, short_usd
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.price import distinct_quotes
from evenhand.records.result import JudgedSummary, Result, Score
from evenhand.records.words import SCRIPTED, counted, duration, outcomes, percent, span, usd
from evenhand.report.scores import by_column, metric_rows
from evenhand.results.derive import ENOUGH_ATTEMPTS, TOO_FEW
from evenhand.reviews.section import review_rows
from evenhand.shards import summary as shards
from evenhand.statistics.intervals import more_attempts_help
from evenhand.steps.tables import run_tables, step_alone_rows
from evenhand.store.experiments import experiment_of

LISTED, MAX_NOTES = 5, 30
ENDINGS = {
    Ending.CUT_OFF: "cut off at an output limit",
    Ending.REFUSED: "refused by the model or its filter",
    Ending.MALFORMED: "malformed, such as a tool call that could not be read",
    Ending.UNKNOWN: "ended for a reason that Evenhand does not know",
}
_SOURCES = {Source.REPORTED: "reported by the provider", Source.COMPUTED: "computed from usage and prices"}
_AUDITS = {
    "passed": "this version of the benchmark passed",
    "failed": "FAILED, so the grading may pass wrong work or fail right work (run evenhand audit to see where)",
    "none": "none for this version of the benchmark (run evenhand audit to test its grading)",
}


class Figure(NamedTuple):
    """A value that a page shows large, with a note under it."""

    label: str
    value: str
    note: str = ""
    form: str = "{} ({})"
    """How the value and the note are joined on one line."""

    @property
    def fact(self) -> Fact:
        return self.label, self.form.format(self.value, self.note) if self.note else self.value


class CauseRow(NamedTuple):
    units: str
    example: str
    """This may be a model's text. It is empty where the row "Stopped" says the same."""


@dataclass(frozen=True)
class RunView:
    result: Result
    title: str
    by: list[Fact]
    """The agent and the model, where they are known."""
    headline: Figure
    """The pass rate with its interval. Without a score, the bounds."""
    why_no_score: str
    weighted: Figure | None
    """None without a score, and where it equals the pass rate."""
    qualifiers: list[Fact]
    """What a reader needs beside the score: the gate, the baseline, judges, reviews, and why the run stopped."""
    repeats: list[int]
    """The numbers of attempts j for which pass@j and pass^j are given."""
    size: Figure
    time: Figure | None
    causes: dict[Cause, CauseRow]
    cost: Figure
    spending: list[Fact]
    """What each role used, the prices and the caps."""
    conditions: list[Fact]
    by_column: list[Block]
    steps: list[Block]
    scripted: str
    """A warning if the model is scripted, and otherwise empty."""
    notes: list[str]

    def score_rows(self) -> Iterator[Fact]:
        """The rows from the headline to the units, for a format that is a plain list."""
        if self.why_no_score:
            yield "No score", self.why_no_score
        yield self.headline.fact
        if self.weighted:
            yield self.weighted.fact
        if self.repeats and (score := self.result.score):
            yield "Any of j", ", ".join(f"pass@{j} {percent(score.pass_at_k[str(j)])}" for j in self.repeats)
            yield "All of j", ", ".join(f"pass^{j} {percent(score.pass_hat_k[str(j)])}" for j in self.repeats)
        yield from self.qualifiers
        part = "its part of " if self.result.only_a_part else ""
        took = f", in {self.time.value}" if self.time else ""
        yield "Units", f"{outcomes(self.result.outcomes)} ({part}{problems_and_attempts(self.result)}{took})"

    @property
    def tables(self) -> list[Block]:
        return [*self.by_column, *self.steps]

    def closing_rows(self) -> list[Fact]:
        """The rows that follow the causes in such a list."""
        return [self.cost.fact, *self.spending, *self.conditions]

    def reworded(self, words: Callable[[str], str]) -> Self:
        """Pass the advice through `words`, so that the web app can name its own fields in place of flags."""
        return replace(
            self,
            qualifiers=[(label, words(text) if label == "Stopped" else text) for label, text in self.qualifiers],
            cost=self.cost._replace(note=words(self.cost.note)),
            spending=[(words(label), words(text)) for label, text in self.spending],
            notes=[words(note) for note in self.notes],
        )


def run_view(result: Result, *, brief: bool = False) -> RunView:
    """Decide what is said of a run. `brief` leaves out the finer details, for a terminal."""
    known = (("Agent", None if "agent" in result.key.unknown else result.agent), ("Model", result.model))
    by = [(label, name) for label, name in known if name]
    attempts = counted(result.k, "attempt") + (" each" if result.problems > 1 else "")
    return RunView(
        result=result,
        title=f"{result.benchmark}: {', '.join(name for _, name in by)}" if by else result.benchmark,
        by=by,
        headline=_headline(result),
        why_no_score=_why_no_score(result),
        weighted=_weighted(result.score) if result.score else None,
        qualifiers=list(_qualifiers(result)),
        repeats=_repeats(result.k) if result.score else [],
        size=Figure("Problems", f"{result.problems:,}", attempts),
        time=None if "seconds" in result.unknown else Figure("Time", duration(result.seconds)),
        causes={
            cause: CauseRow(f"{seen.units:,} {cause}", "" if cause is result.stop_cause else seen.example)
            for cause, seen in result.causes.items()
        },
        cost=_cost(result),
        spending=list(_spending(result, brief=brief)),
        conditions=list(conditions(result)),
        by_column=list(by_column(result.score, brief=brief)) if result.score else [],
        steps=run_tables(result, brief=brief),
        scripted=SCRIPTED if result.scripted else "",
        notes=notes(result)[:MAX_NOTES],
    )


def problems_and_attempts(result: Result) -> str:
    return f"{counted(result.problems, 'problem')}, {counted(result.k, 'attempt')} each"


def conditions(result: Result) -> Iterator[Fact]:
    """The circumstances of the run, and whether the benchmark's grading has been tested."""
    yield from shards.merged_rows(result)
    for user in result.key.models.get(Role.USER, ()):
        yield "User", f"simulated by {_with_prompts([user.name], [user])}"
    if window := result.key.context_window:
        yield "Window", f"{window:,} tokens"
    if result.origin != "import" and not result.key.grader.startswith("inspect/"):
        yield "Audit", _AUDITS[result.audit]
    if labels := Counter(label for labels in result.key.labels.values() for label in labels):
        yield "Conditions", ", ".join(f"{label} ({counted(count, 'problem')})" for label, count in labels.items())


def notes(result: Result) -> list[str]:
    """The result's notes, each once. The one on too few attempts is kept only where more would matter."""
    return [note for note in dict.fromkeys(result.notes) if not note.startswith(TOO_FEW) or _needs_attempts(result)]


def next_steps(result: Result, folder: Path) -> Iterator[str]:
    """The commands that take a shard or a partial run to a score."""
    whole, merged = shlex.quote(str(experiment_of(folder) or folder)), result.merged
    if result.only_a_part and result.finished:
        yield shards.how_to_merge(result, whole)
    elif not result.finished and result.origin == "run" and result.stop_cause is not Cause.UNKNOWN_MODEL:
        held = Cause.UNSETTLED is result.stop_cause or (merged and merged.held_usd and Cause.UNSETTLED in result.causes)
        more = " --max-usd NEW_TOTAL" if result.budget.stopped or held else ""
        step = f"To finish it: evenhand resume {whole}{more}"
        if Cause.CHECK in result.causes and CRASHED in result.causes[Cause.CHECK].example:
            step = f"To finish it, mend the grader, and then: evenhand resume {whole}{more} --regrade"
        if result.stop_cause is Cause.SETUP:
            step = f"Mend that, and run it again. Or, to score such errors: evenhand resume {whole} --no-setup-check"
        yield "\n".join([step, *shards.other_ways_to_finish(result, whole, new_cap=bool(more))])


def spent(settled: Decimal, by_source: Mapping[Source, Decimal]) -> Figure:
    """The settled cost, and how it is known."""
    known = {how: by_source[source] for source, how in _SOURCES.items() if source in by_source}
    parts = [f"{usd(amount)} {how}" if len(known) > 1 else how for how, amount in known.items()]
    return Figure("Spent", usd(settled), ", ".join(parts))


def unsettled(amount: Decimal) -> Iterator[Fact]:
    if amount:
        yield "Unsettled", f"{usd(amount)}, held for calls that gave no usage and may have been billed"


def unpriced(calls: int) -> Figure:
    return Figure("Cost", "unknown", f"for {counted(calls, 'call')} with no price (give --price IN,OUT)", "{} {}")


def run_cap(result: Result, spent: Decimal, *, reached: bool) -> str:
    """The cap and whether it was reached. If it was passed, by how much and why."""
    budget, share = result.budget, shards.of_whole_cap(result)
    state = "reached" if reached else "not reached"
    if budget.max_usd and spent > budget.max_usd:
        why = "the provider billed more than its limits and prices allow"
        if result.stop_cause is Cause.LIMIT_IGNORED:
            why = "the provider ignored an output limit"
        elif budget.cap_mode == "average":
            why = "calls in flight cost more than the average"
        state = f"passed by {usd(spent - budget.max_usd)}, because {why}"
    return f"${plain(budget.max_usd or ZERO)}{share} ({budget.cap_mode}): {state}"


def check_name(check: CheckResult) -> str:
    marks = ", ".join(filter(None, (check.category, "judged" if check.judged else "")))
    return f"{check.id} ({marks})" if marks else check.id


def ballots(check: CheckResult) -> Iterator[str]:
    """Each judge's verdict on the check, with its reason."""
    for ballot in check.ballots:
        said = {True: "pass", False: "fail", None: "no verdict"}[ballot.passed]
        unread = f" (unreadable replies: {ballot.unreadable})" if ballot.unreadable else ""
        yield f"{ballot.judge}: {said}{unread}. {ballot.reason}".strip()


def _headline(result: Result) -> Figure:
    if score := result.score:
        interval = f"95% interval {span(score.interval)}; {score.interval_method}"
        return Figure("Pass rate", percent(score.pass_rate), interval)
    assert result.provisional
    note = f"where {'the whole run' if result.only_a_part else 'the finished run'}'s pass rate will lie"
    return Figure("Bounds", span(result.provisional.bounds), note)


def _why_no_score(result: Result) -> str:
    why = "its experiment stopped it early" if result.stopped_early else "the run is partial"
    partial = f"{why}, with {result.unscored:,} of {counted(result.planned, 'unit')} unscored"
    return "" if result.score else shards.why_no_score(result) or partial


def _weighted(score: Score) -> Figure | None:
    if score.weighted_score_pct is None:
        why = f"some checks could not be carried out; they allow {span(score.weighted_bounds_pct, 100)}"
        return Figure("Weighted", "withheld", why)
    if math.isclose(score.weighted_score_pct, 100 * score.pass_rate):
        return None
    return Figure("Weighted", percent(score.weighted_score_pct / 100), "with partial credit")


def _repeats(k: int) -> list[int]:
    """Choose the j to show. With one attempt, pass@j and pass^j are the pass rate, so they start from two."""
    return list(range(2, k + 1)) if k <= 6 else [*(j for j in (2, 3, 5, 10, 20, 100) if j < k), k]


def _qualifiers(result: Result) -> Iterator[Fact]:
    score = result.score
    if result.failed_in:
        yield chosen_by_failure(result.failed_in)
    if result.corrections:
        yield "Corrected", _corrected(result.corrections)
    yield from metric_rows(score) if score else ()
    if score and (parts := score.categories_pct.items()):
        yield "Categories", ", ".join(f"{name} {'withheld' if p is None else percent(p / 100)}" for name, p in parts)
    if score and score.redrawn:
        strict = percent(score.pass_rate_redrawn_as_misses)
        yield "Redrawn", f"{counted(score.redrawn, 'unit')} had a second chance; with those as misses, {strict}"
    if result.gate:
        yield "Gate", _gate(result)
    yield from step_alone_rows(result)
    if result.idle_pass_rate:
        yield "Baseline", f"doing nothing passes {percent(result.idle_pass_rate)}"
    if result.reasons:
        yield "Misses", ", ".join(f"{count:,} {reason}" for reason, count in result.reasons.items())
    if result.endings:
        yield "Replies", ", ".join(f"{count:,} {ENDINGS[ending]}" for ending, count in result.endings.items())
    if result.judged:
        yield from _judged(result.judged, result.key.models.get(Role.JUDGE, ()))
    yield from review_rows(result)
    if result.stop_reason:
        yield "Stopped", result.stop_reason


def chosen_by_failure(source: str) -> Fact:
    which = f"only the problems that {Path(source).name} missed"
    return "Selection", f"chosen by failure: {which}, so this is not a score of the benchmark"


def _corrected(found: CorrectionSummary) -> str:
    kinds = {"to passed": found.to_passed, "to failed": found.to_failed, "without effect now": found.without_effect}
    without = f"the bounds are {span(found.bounds_without or (0, 1))}"
    if found.interval_without and found.pass_rate_without is not None:
        without = f"the pass rate is {percent(found.pass_rate_without)} (95% interval {span(found.interval_without)})"
    made = ", ".join(f"{counted(count, 'verdict')} {kind}" for kind, count in kinds.items() if count)
    return f"{made}; without corrections, {without}"


def _gate(result: Result) -> str:
    floor = percent(result.fail_under or 0)
    if result.gate == "undecided":
        return f"undecided: the unscored units could put the pass rate on either side of {floor}"
    said = f"{result.gate}: the pass rate is {'below' if result.gate_failed else 'at least'} {floor}"
    return said if result.score else f"{said}, whichever way the unscored units fall"


def _judged(judged: JudgedSummary, models: tuple[ModelKey, ...]) -> Iterator[Fact]:
    by = _with_prompts(judged.judges, [model for model in models if model.name in judged.judges][: len(judged.judges)])
    weight = percent(judged.weight_pct / 100)
    share = f"{judged.checks:,} of {counted(judged.of_checks, 'check')}, with {weight} of the weight"
    what = "every check" if judged.checks == judged.of_checks else share
    yield "Judged", f"{what}: a model's opinion" + (f", by {by}" if by else "")
    if judged.split:
        yield "", f"the judges disagreed on {counted(judged.split, 'check')}"


def _with_prompts(names: Iterable[str], models: Iterable[ModelKey]) -> str:
    prompts = ", ".join(dict.fromkeys(f"#{model.prompt[:8]}" for model in models if model.prompt))
    return ", ".join(names) + (f" (prompt {prompts})" if prompts else "")


def _needs_attempts(result: Result) -> bool:
    if not (score := result.score):
        return result.problems == 1
    return more_attempts_help(result.problems, result.k, ENOUGH_ATTEMPTS, score.pass_rate, score.pass_hat_k.get("2"))


def _cost(result: Result) -> Figure:
    budget = result.budget
    if result.origin == "import":
        if "spent_usd" in budget.unknown:
            return Figure("Cost", "unknown", "as the imported results give none", "{}, {}")
        if not budget.unpriced_calls:
            return Figure("Cost", usd(budget.spent_usd), "as the imported results give it", "{}, {}")
        note = f"as the imported results give it; unknown for {counted(budget.unpriced_calls, 'unit')}"
        return Figure("Cost", f"at least {usd(budget.spent_usd)}", note, "{}, {}")
    incomplete = bool(budget.unpriced_calls or budget.unsettled_usd)
    if budget.source_usd is not None:
        total = ("at least " if incomplete else "") + usd(budget.source_usd + budget.spent_usd)
        return Figure("Cost", total, f"with {usd(budget.source_usd)} in the earlier run")
    if budget.unpriced_calls and not budget.by_source:
        return unpriced(budget.unpriced_calls)
    figure, more = spent(budget.spent_usd, budget.by_source), ""
    if result.origin == "regrade":
        more = "for the regrade alone"
    elif incomplete:
        more = "the whole cost may be higher"
    elif result.score and budget.spent_usd and (passes := result.outcomes[Outcome.PASSED]) > 1:
        more = f"{short_usd(budget.spent_usd / passes)} a pass"
    return figure._replace(note="; ".join(filter(None, (figure.note, more))))


def _spending(result: Result, *, brief: bool) -> Iterator[Fact]:
    budget = result.budget
    if result.origin == "import":
        yield from (("Tokens", f"{used.input:,} in, {used.output:,} out") for used in result.tokens.values())
        return
    for role, used in result.tokens.items():
        own = budget.by_role.get(role)
        # One role's cost is the total, which has been said.
        cost = "" if own is None or (len(result.tokens) == 1 and budget.source_usd is None) else f"{usd(own)}, "
        cached = f" ({used.cache_read:,} cached)" if used.cache_read else ""
        reasoning = f" ({used.reasoning:,} reasoning)" if used.reasoning else ""
        tokens = f"{used.input:,} tokens in{cached}, {used.output:,} out{reasoning}"
        yield f"  {role}", f"{cost}{counted(used.calls, 'call')}, {tokens}"
    yield from unsettled(budget.by_source.get(Source.UNSETTLED, ZERO))
    if budget.unpriced_calls and (budget.by_source or budget.source_usd is not None):
        yield unpriced(budget.unpriced_calls).fact
    yield from prices([result], brief=brief)
    if budget.overrun_usd and budget.cap_mode == "strict" and (budget.max_usd or budget.unit_max_usd):
        yield "Overrun", f"{usd(budget.overrun_usd)} was billed beyond what was booked"
    if budget.max_usd:
        yield shards.cap_label(result), run_cap(result, budget.spent_usd, reached=budget.stopped)
    if budget.unit_max_usd:
        over = budget.over_unit
        which = f" ({', '.join(over[:LISTED])}{', ...' if len(over) > LISTED else ''})" if over else ""
        reached = f"{counted(len(over), 'unit')} reached it{which}"
        yield "Unit cap", f"${plain(budget.unit_max_usd)} ({budget.cap_mode}): {reached}"
    if budget.lowered_calls and not brief:
        yield "Lowered", f"{counted(budget.lowered_calls, 'call')} had a lower output limit, to keep within a cap"


def prices(results: Sequence[Result], *, brief: bool) -> Iterator[Fact]:
    """The rates that the costs were computed from. Those of the cache are given if it was used."""
    used = [tokens for result in results for tokens in result.tokens.values()]
    quotes = [quote for result in results for quote in result.prices]
    # One run keeps its own list, in which a price may return after a change.
    for quote in distinct_quotes(quotes) if len(results) > 1 else quotes:
        if brief and quote.source == "scripted":
            continue
        usual, *others = quote.rates
        yield "Price", quote.summary
        if any(tokens.cache_read or tokens.cache_write for tokens in used):
            yield "", f"cache: ${plain(usual.cache_read)} to read, ${plain(usual.cache_write)} to write"
        for card in () if brief else others:
            yield "", f"{card.condition}: ${plain(card.input)} in, ${plain(card.output)} out"
