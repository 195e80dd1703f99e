"""JUnit XML. A miss is a failure, and an unscored unit is an error, since a skipped test looks green."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from evenhand.records.check import Status
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result, Score
from evenhand.records.review import Reviews
from evenhand.records.text import printable
from evenhand.records.unit import UnitResult
from evenhand.report.overview import LONG, clipped
from evenhand.reviews.section import unit_review_rows
from evenhand.steps.tables import unit_lines


def write(result: Result, units: Iterable[UnitResult]) -> Iterator[str]:
    errors = result.unscored
    failures = result.planned - errors - result.outcomes[Outcome.PASSED]
    name = f"{result.benchmark}{' (scripted model)' if result.scripted else ''}"
    time = None if "seconds" in result.unknown else f"{result.seconds:.3f}"
    totals = _attributes(name=name, tests=result.planned, failures=failures, errors=errors, time=time)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites{totals}>\n'
    yield f'  <testsuite{totals} skipped="0"{_attributes(timestamp=result.started)}>\n    <properties>\n'
    score, provisional, corrected = result.score, result.provisional, result.corrections
    facts = {
        **result.model_dump(include={"status", "origin", "agent", "model"}),
        "scripted": str(result.scripted).lower(),
        "pass_rate": score and score.pass_rate,
        "interval": score and " ".join(map(str, score.interval)),
        "bounds": provisional and " ".join(map(str, provisional.bounds)),
        "weighted_score_pct": score and score.weighted_score_pct,
        **(dict(_further(score)) if score else {}),
        "corrected": corrected and corrected.to_passed + corrected.to_failed,
        "pass_rate_without_corrections": corrected and corrected.pass_rate_without,
        "failed_in": result.failed_in and Path(result.failed_in).name,
        "idle_pass_rate": result.idle_pass_rate or None,
        "shard": result.shard and result.shard.name,
        "step": result.step,
        "context_window": result.key.context_window,
        "judges": result.judged and " ".join(result.judged.judges),
        **_reviews(result.reviews or Reviews()),
    }
    yield from (f"      <property{_attributes(name=k, value=v)}/>\n" for k, v in facts.items() if v is not None)
    yield "    </properties>\n"
    for unit in units:
        time = None if "seconds" in unit.unknown else f"{unit.seconds:.3f}"
        case = f"    <testcase{_attributes(classname=result.benchmark, name=unit.id, time=time)}"
        inside = ("" if unit.outcome is Outcome.PASSED else _fault(unit)) + _output(unit)
        yield f"{case}>{inside}</testcase>\n" if inside else f"{case}/>\n"
    yield "  </testsuite>\n</testsuites>\n"


def _reviews(reviews: Reviews) -> dict[str, object]:
    rated = reviews.reviewer
    return {
        "self_review_brier": reviews.self_review and reviews.self_review.brier,
        "reviewer": rated and rated.model,
        "reviewer_rating_pct": rated and rated.rating_pct,
        "blended_pct": rated and rated.blended_pct,
    }


def _output(unit: UnitResult) -> str:
    """Describe a unit's steps and reviews. They are not test cases, since only the unit passes or fails."""
    lines = [f"Judged: {', '.join(judged)}"] if (judged := [c.id for c in unit.checks if c.judged]) else []
    lines.extend([f"Corrected: {unit.correction.reason}"] if unit.correction else [])
    lines.extend(unit_lines(unit))
    lines.extend(f"{label}: {said}" if label else f"  {said}" for label, said in unit_review_rows(unit))
    text = escape(printable(clipped("\n".join(lines), 10 * LONG)))
    return f"<system-out>{text}</system-out>" if lines else ""


def _fault(unit: UnitResult) -> str:
    tag = "failure" if unit.outcome.scored else "error"
    what = unit.outcome if unit.outcome.scored else f"unscored ({unit.outcome})"
    message = clipped(f"{what}: {unit.detail}" if unit.detail else what)
    missed = (check for check in unit.checks if check.status is not Status.PASS)
    lines = [f"{c.id}{' (judged)' if c.judged else ''}: {c.status} {c.detail}".rstrip() for c in missed]
    text = escape(printable(clipped("\n".join(lines if unit.outcome.scored else [unit.detail]), 10 * LONG)))
    return f"<{tag}{_attributes(type=unit.cause or unit.outcome, message=message)}>{text}</{tag}>"


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(printable(str(value)))}" for name, value in values.items() if value is not None)


def _further(score: Score) -> Iterator[tuple[str, object]]:
    """The metrics, and the scores by column."""
    rates = [(f"metrics.{name}", one.mean, one.interval) for name, one in score.metrics.items()]
    for column, values in score.by.items():
        rates += [(f"by.{column}.{value}", one.pass_rate, one.interval) for value, one in values.items()]
    for name, rate, interval in rates:
        yield from ((name, rate), (f"{name}.interval", " ".join(map(str, interval))))
