"""JUnit XML. A miss is a failure, and an unscored unit is an error, since a skipped test looks green."""

from collections.abc import Iterable, Iterator
from xml.sax.saxutils import escape, quoteattr

from evenhand.analysis.exports.overview import LONG, clipped, unscored
from evenhand.records.check import Status
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.records.text import printable
from evenhand.records.unit import UnitResult


def write(result: Result, units: Iterable[UnitResult]) -> Iterator[str]:
    errors = unscored(result)
    failures = result.planned - errors - result.outcomes[Outcome.PASSED]
    name = f"{result.benchmark}{' (scripted model)' * result.scripted}"
    time = None if "seconds" in result.unknown else f"{result.seconds:.3f}"
    totals = _attributes(name=name, tests=result.planned, failures=failures, errors=errors, time=time)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites{totals}>\n'
    yield f'  <testsuite{totals} skipped="0"{_attributes(timestamp=result.started)}>\n    <properties>\n'
    score, provisional = result.score, result.provisional
    facts = {
        **result.model_dump(include={"status", "origin", "agent", "model"}),
        "scripted": str(result.scripted).lower(),
        "pass_rate": score and score.pass_rate,
        "interval": score and " ".join(map(str, score.interval)),
        "bounds": provisional and " ".join(map(str, provisional.bounds)),
    }
    yield from (f"      <property{_attributes(name=k, value=v)}/>\n" for k, v in facts.items() if v is not None)
    yield "    </properties>\n"
    for unit in units:
        time = None if "seconds" in unit.unknown else f"{unit.seconds:.3f}"
        case = f"    <testcase{_attributes(classname=result.benchmark, name=unit.id, time=time)}"
        yield f"{case}/>\n" if unit.outcome is Outcome.PASSED else f"{case}>{_fault(unit)}</testcase>\n"
    yield "  </testsuite>\n</testsuites>\n"


def _fault(unit: UnitResult) -> str:
    tag = "failure" if unit.outcome.scored else "error"
    what = unit.outcome if unit.outcome.scored else f"unscored ({unit.outcome})"
    message = clipped(f"{what}: {unit.detail}" if unit.detail else what)
    lines = [f"{c.id}: {c.status} {c.detail}".rstrip() for c in unit.checks if c.status is not Status.PASS]
    text = escape(printable(clipped("\n".join(lines if unit.outcome.scored else [unit.detail]), 10 * LONG)))
    return f"<{tag}{_attributes(type=unit.cause or unit.outcome, message=message)}>{text}</{tag}>"


def _attributes(**values: object) -> str:
    return "".join(f" {name}={quoteattr(printable(str(value)))}" for name, value in values.items() if value is not None)
