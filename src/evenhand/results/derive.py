"""Deriving a run's units and result from its evidence."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache

from evenhand.ledger.shares import own_cap
from evenhand.ledger.totals import RunTotals, Totals
from evenhand.protocols import conversation_protocol
from evenhand.records.base import ZERO
from evenhand.records.call import PROBE_UNIT, Call, Ending, Refused, Role, Source
from evenhand.records.check import Check, CheckResult, Miss, Status
from evenhand.records.corrections import CorrectionSummary
from evenhand.records.key import Key
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.reasons import Reason
from evenhand.records.result import CauseCount, Result, Spending
from evenhand.records.shard import ShardSummary, size, split
from evenhand.records.unit import Claim, Try, UnitResult, unit_id
from evenhand.results import corrections
from evenhand.results.checks import JudgedTotals, VerifierNotes, unit_labels
from evenhand.results.reasons import ReasonTotals, reason_of
from evenhand.results.scores import Scoresheet
from evenhand.results.sections import Sections, unit_fields
from evenhand.results.slices import slices
from evenhand.store.evidence import Evidence, StoredProblem
from evenhand.store.manifest import RunManifest

ENOUGH_ATTEMPTS = 5
TOO_FEW = "Too few attempts"
METRICS_AS_GRADED = "The metrics are as graded: a correction changes a unit's verdict, and none of its metrics."
LONG_CALL = 10
"""The seconds after which a call that is lost says something of its reply's length."""
MANY_MISSES = 0.1
"""The share of the failing replies from which their form is worth a note."""
_UNMATCHED = "may be right in other words, so the score may be too low. Read some, or use --judge-model"
_MISSES: dict[Miss, str] = {
    "holds_answer": "hold the expected answer, but were not read as giving it. If they are right, the grader does not "
    "suit this table: ask for the answer alone, or use --judge-model",
    "no_answer": "give no answer that can be read: they are empty, offer several, or are not of the expected kind",
    "cut_off": "were cut off before a final answer: the score says as much about the output limit as about the model",
}


def units(
    evidence: Evidence, k: int, key: Key, only: str | None = None, keep: Callable[[str], bool] | None = None
) -> Iterator[tuple[UnitResult, list[Call]]]:
    """Yield every planned unit with its calls, whatever became of it.

    `only` keeps to one problem. `keep` is given each unit's id, and a unit that it turns down is not read.
    """
    regraded = (manifest := evidence.manifest()) is not None and manifest.origin == "regrade"
    owns = split(manifest.recipe.shard if manifest else None, (problem for problem, _ in evidence.problems()), k)
    begun = evidence.begun()
    for stored in evidence.described(only):
        problem = stored.id
        for attempt in (attempt for attempt in range(k) if owns(problem, attempt)):
            unit = unit_id(problem, attempt)
            if keep and not keep(unit):
                continue
            tries = evidence.tries(unit) if begun else []
            calls = list(evidence.calls(unit)) if tries else []
            found = _unit(stored, attempt, key, tries, calls, evidence)
            if tries and (added := unit_fields(tries[-1], None if regraded else calls)):
                found = found.model_copy(update=added)
            if tries and (correction := evidence.corrections.get(unit)):
                found = corrections.corrected(found, tries[-1], correction)
            yield _as_claimed(found, tries) if key.unknown else found, calls


def result(
    evidence: Evidence, manifest: RunManifest, each: Callable[[UnitResult], object] = lambda unit: None
) -> Result:
    """Add up a run's units and calls. `each` is called with every unit, so that a caller needs no second pass."""
    recipe, stop = manifest.recipe, manifest.stop
    problems = {problem.id: problem.group for problem in evidence.described()}
    by = slices(recipe.by, ((problem.id, problem.tags) for problem in evidence.described()))
    sheet, totals = Scoresheet(list(problems), recipe.k, problems, by), RunTotals()
    sections, judged = Sections(manifest), JudgedTotals(manifest.key)
    outcomes = dict.fromkeys(Outcome, 0)
    causes: Counter[Cause] = Counter()
    examples: dict[Cause, str] = {}
    over_unit = []
    misses: Counter[Miss] = Counter()
    endings: Counter[Ending] = Counter()
    verifiers, reasons = VerifierNotes(), ReasonTotals()
    source_usd = ZERO if manifest.origin == "regrade" else None
    for unit, calls in units(evidence, recipe.k, manifest.key):
        each(unit)
        for part in (sheet, sections, judged, verifiers, reasons):
            part.add(unit)
        outcomes[unit.outcome] += 1
        if unit.endings:
            endings.update(unit.endings)
        if unit.cause:
            causes[unit.cause] += 1
            examples.setdefault(unit.cause, f"{unit.id}: {unit.detail}")
        if unit.outcome is Outcome.FAILED and unit.reason is not Reason.REFUSED:
            misses.update({check.miss for check in unit.checks if check.miss})
        if unit.cause is Cause.UNIT_CAP:
            over_unit.append(unit.id)
        for call in calls:
            totals.add(call)
        if manifest.key.unknown:
            totals.add_imported(unit)
        if source_usd is not None and unit.tries:
            used = _used_in_source(evidence, unit)
            source_usd = None if used.cost_usd is None or used.unsettled_usd else source_usd + used.cost_usd
    for call in evidence.calls(PROBE_UNIT):
        totals.add(call)
    # A shard keeps the whole run's denominator, so it has only bounds.
    score = None if recipe.shard else sheet.score()
    agents_models = manifest.key.models.get(Role.AGENT)
    return Result(
        status="complete" if score else "partial",
        benchmark=manifest.benchmark,
        agent=manifest.key.agent.name,
        model=agents_models[0].name if agents_models else None,
        scripted=manifest.scripted,
        origin=manifest.origin,
        audit=manifest.audit,
        idle_pass_rate=len(manifest.idle_passes) / len(problems),
        problems=len(problems),
        k=recipe.k,
        planned=size(recipe.shard, sheet.planned),
        outcomes=outcomes,
        causes={cause: CauseCount(units=count, example=examples[cause]) for cause, count in causes.most_common()},
        reasons=reasons.counts(),
        misses=dict(misses),
        endings=dict(endings),
        score=score,
        provisional=sheet.bounds() if recipe.shard else sheet.provisional(),
        corrections=_corrections(evidence, manifest, reasons.corrected),
        failed_in=str(recipe.failed_in) if recipe.failed_in else None,
        shard=ShardSummary.of_run(recipe.shard, outcomes, sheet.planned, recipe.max_usd) if recipe.shard else None,
        merged=manifest.merged,
        judged=judged.judged(recipe.reviewer_model),
        fail_under=recipe.fail_under,
        stop_cause=stop.cause if stop else None,
        stop_reason=stop.detail if stop else None,
        budget=_spending(manifest, totals, over_unit, source_usd),
        prices=manifest.prices,
        tokens=totals.tokens,
        samplers_sent=tuple(totals.samplers),
        protocols=tuple(sorted({found.api for path in totals.paths if (found := conversation_protocol(path))})),
        notes=(
            *manifest.notes,
            *verifiers.notes(),
            *_miss_notes(manifest, misses, reasons.counts(), outcomes[Outcome.FAILED]),
            *([METRICS_AS_GRADED] if reasons.corrected and score and score.metrics else []),
            *_cautions(manifest, totals),
        ),
        started=manifest.started,
        seconds=round(manifest.seconds, 3),
        version=manifest.version,
        key=_as_served(manifest.key, totals),
        unknown=("idle_pass_rate", *(() if manifest.seconds else ("seconds",))) if manifest.key.unknown else (),
        **sections.result_fields(score),
    )


def _corrections(evidence: Evidence, manifest: RunManifest, to: Counter[Outcome]) -> CorrectionSummary | None:
    if not (standing := len(evidence.corrections)):
        return None
    without = result(evidence.without_corrections(), manifest)
    return corrections.summary(standing, to[Outcome.PASSED], to[Outcome.FAILED], without)


def with_source_usage(evidence: Evidence, unit: UnitResult) -> UnitResult:
    """Give a regrade's unit the cost, tokens and time of the attempt that it graded."""
    used = _used_in_source(evidence, unit)
    if used.seconds is None:
        # Earlier releases carried none of these over.
        return unit.model_copy(update={"unknown": ("cost_usd", "tokens", "seconds")})
    whole = {
        "cost_usd": unit.cost_usd + (used.cost_usd or ZERO),
        "unsettled_usd": unit.unsettled_usd + used.unsettled_usd,
        "unpriced_calls": unit.unpriced_calls + (used.cost_usd is None),
        "tokens": unit.tokens | ({Role.AGENT: used.tokens} if used.tokens else {}),
        "seconds": round(used.seconds, 3),
    }
    return unit.model_copy(update=whole)


def _used_in_source(evidence: Evidence, unit: UnitResult) -> Claim:
    return next((tried.claim for tried in evidence.tries(unit.id) if tried.claim), Claim())


def _unit(
    problem: StoredProblem, attempt: int, key: Key, tries: list[Try], calls: list[Call], evidence: Evidence
) -> UnitResult:
    last = _with_all_checks(tries[-1], problem.checks) if tries else _not_run(problem.checks)
    totals, endings = Totals(), dict(last.endings)
    for call in calls:
        totals.add(call)
        if call.sent.role is Role.AGENT and (ending := call.ending):
            endings[ending] = endings.get(ending, 0) + 1
    return UnitResult(
        id=unit_id(problem.id, attempt),
        problem=problem.id,
        attempt=attempt,
        redrawn=last.redrawn or _was_redrawn(last, calls),
        outcome=last.outcome,
        cause=last.cause,
        reason=reason_of(last, calls, key, evidence, problem.question),
        detail=last.detail,
        question=problem.question,
        reply=last.snapshot.answer if last.snapshot else "",
        tags=problem.tags,
        group=problem.group,
        # An agent that broke down earns none, or a metric that an empty reply meets would reward a crash.
        metrics={
            name: 0 if last.outcome is Outcome.AGENT_ERROR else value
            for check in last.checks
            for name, value in check.metrics.items()
        },
        cost_usd=totals.spent,
        unsettled_usd=totals.unsettled,
        unpriced_calls=totals.unpriced,
        tokens=totals.tokens,
        endings=endings,
        tries=len(tries),
        seconds=round(last.seconds, 3),
        labels=unit_labels(key.labels.get(problem.id, ()), last.checks),
        measures=last.measures,
        checks=last.checks,
        self_review=last.self_review,
        rating=last.rating,
    )


def _was_redrawn(last: Try, calls: Sequence[Call]) -> bool:
    """Say whether a reply of this unit was thrown away and drawn again."""
    if any(call.was_cut or _outlasted(call, calls[at + 1 :]) for at, call in enumerate(calls) if _is_lost(call)):
        return True
    if last.carried is not None or not last.outcome.scored:
        return False
    # In format 1 every try began afresh, but for one that only graded again, and made no calls for the agent.
    own = [call for call in calls if call.sent.role is Role.AGENT]
    return any(call.settled.replied and call.sent.try_number < own[-1].sent.try_number for call in own)


def _is_lost(call: Call) -> bool:
    end = call.settled
    broke = end.source is not Source.UNBILLED and bool(end.fault or not end.usage)
    return call.was_cut or (broke and end.seconds >= LONG_CALL)


def _outlasted(lost: Call, later: Sequence[Call]) -> bool:
    """Say whether a lost call was replaced by a much quicker one. Time-outs favour short replies in that way."""
    if lost.settled.replied and not lost.settled.fault:
        return False
    whole = (call for call in later if call.settled.replied and not call.settled.fault)
    instead = next((call for call in whole if call.sent.role is lost.sent.role), None)
    return instead is not None and instead.settled.seconds < lost.settled.seconds / 2


@lru_cache(maxsize=16)
def _not_run(planned: tuple[Check, ...]) -> Try:
    return _with_all_checks(Try(number=0, outcome=Outcome.NOT_RUN, cause=None, detail=""), planned)


def _with_all_checks(tried: Try, planned: Sequence[Check]) -> Try:
    """Add the planned checks that the try has no record of. In a scored unit, those have failed."""
    recorded = {check.id for check in tried.checks}
    if not (missing := [check for check in planned if check.id not in recorded]):
        return tried
    status, detail = (Status.FAIL, "It has no record.") if tried.outcome.scored else (Status.SKIPPED, "Not graded.")
    checks = (*tried.checks, *(CheckResult(**dict(check), status=status, detail=detail) for check in missing))
    if tried.outcome is Outcome.PASSED and any(check.required for check in missing):
        tried = tried.model_copy(update={"outcome": Outcome.FAILED, "detail": "A required check has no record."})
    return tried.model_copy(update={"checks": checks})


def _as_claimed(unit: UnitResult, tries: list[Try]) -> UnitResult:
    """Give an imported unit the cost, tokens and time that its source reports."""
    claim = (tries and tries[-1].claim) or Claim()
    used = {
        "cost_usd": claim.cost_usd or ZERO,
        "unpriced_calls": int(claim.cost_usd is None),
        "tokens": {Role.AGENT: claim.tokens} if claim.tokens else {},
        "seconds": claim.seconds or 0.0,
        "unknown": tuple(name for name in ("cost_usd", "seconds") if getattr(claim, name) is None),
    }
    return unit.model_copy(update=used)


def _spending(manifest: RunManifest, totals: RunTotals, over_unit: list[str], source_usd: Decimal | None) -> Spending:
    recipe, stop = manifest.recipe, manifest.stop
    return Spending(
        max_usd=own_cap(recipe),
        unit_max_usd=recipe.max_usd_per_unit,
        cap_mode=manifest.key.cap_mode,
        spent_usd=totals.spent,
        unsettled_usd=totals.unsettled + manifest.held_usd,
        over_unit=tuple(over_unit),
        stopped=stop is not None and stop.cause is Cause.RUN_CAP,
        shards_stopped=len(manifest.merged.out_of_money) if manifest.merged else 0,
        by_role=dict(totals.by_role),
        by_source=dict(totals.by_source),
        unpriced_calls=totals.unpriced,
        overrun_usd=totals.overrun,
        lowered_calls=totals.lowered,
        refusals={kind: totals.refusals[kind] for kind in Refused},
        source_usd=source_usd,
        unknown=("spent_usd",) if manifest.key.unknown and not totals.by_source else (),
    )


def _as_served(key: Key, totals: RunTotals) -> Key:
    """Add to the comparison key the names under which the provider served each model."""
    models = {
        role: tuple(
            model.model_copy(update={"served": tuple(sorted({*model.served, *totals.served[role, model.name]}))})
            for model in named
        )
        for role, named in key.models.items()
    }
    return key.model_copy(update={"models": models})


def _miss_notes(manifest: RunManifest, misses: Counter[Miss], reasons: dict[Reason, int], failed: int) -> Iterator[str]:
    many, counts = max(MANY_MISSES * failed, 2), [(_MISSES[miss], count) for miss, count in misses.most_common()]
    # The note on replies that hold the answer gives the same advice.
    if misses["holds_answer"] < many:
        counts.append((_UNMATCHED, reasons.get(Reason.UNMATCHED_ANSWER, 0)))
    for what, count in counts:
        if count >= many and not manifest.key.agent.control:
            yield f"{count:,} of the {failed:,} failing replies {what}."


def _cautions(manifest: RunManifest, totals: RunTotals) -> Iterator[str]:
    k = manifest.recipe.k
    if k < ENOUGH_ATTEMPTS and not manifest.key.agent.control:
        more = f"it takes {ENOUGH_ATTEMPTS}" if manifest.key.unknown else f"use -k {ENOUGH_ATTEMPTS}"
        yield f"{TOO_FEW} (k = {k}) to tell a steady agent from a lucky one: {more} or more."
    for (_, model), names in totals.served.items():
        if len(names) > 1:
            yield f"{model} was served under several names, which may be different models: {', '.join(sorted(names))}."
