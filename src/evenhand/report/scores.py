"""The metrics, and the scores by column, of a run and of a comparison."""

from collections.abc import Iterator

from evenhand.comparison.verdicts import gap, interval
from evenhand.records.comparison import ComparedSlice, Comparison, Difference
from evenhand.records.layout import Block, Fact, Row
from evenhand.records.result import Score
from evenhand.records.words import counted, p_value, percent, span

BRIEF_ROWS, ROWS, METRIC_COLUMNS, SIDE_COLUMNS = 30, 200, 4, 6


def metric_rows(score: Score) -> Iterator[Fact]:
    for number, (name, metric) in enumerate(score.metrics.items()):
        missing = f"; {counted(metric.missing, 'unit')} without it, counted as 0" if metric.missing else ""
        said = f"{name} {percent(metric.mean)} (95% interval {span(metric.interval)}{missing})"
        yield "" if number else "Metrics", said


def by_column(score: Score, *, brief: bool) -> Iterator[Block]:
    metrics, most = list(score.metrics)[:METRIC_COLUMNS], BRIEF_ROWS if brief else ROWS
    for column, values in score.by.items():
        rows: list[Row] = [[column, "Problems", "Pass rate", "95% interval", *metrics]]
        for value, one in list(values.items())[:most]:
            means = (percent(one.metrics[name].mean) for name in metrics)
            rows.append([value, f"{one.problems:,}", percent(one.pass_rate), span(one.interval), *means])
        yield Block(f"By {column}", rows, (0,), more(len(values), most))


def winner(found: Difference, a: str, b: str) -> str:
    return {"a_better": f"{a} is better", "b_better": f"{b} is better", "cannot_tell": "cannot tell"}[found.verdict]


def compared_metrics(comparison: Comparison) -> Iterator[Block]:
    sides = {side.letter: side for side in comparison.sides}
    rows: list[Row] = []
    for pair in comparison.pairs:
        for name, found in pair.metrics.items():
            means = (sides[side].metrics.get(name) for side in (pair.a, pair.b))
            label = name if len(sides) == 2 else f"{name}, {pair.a} - {pair.b}"
            # Metrics are tested like pass rates, but whether more is better is for the reader to know.
            verdict = winner(found, pair.a, pair.b).replace("better", "higher")
            rows.append([label, *(percent(one.mean) if one else "-" for one in means), *_tested(found), verdict])
    if rows:
        heads = ["A", "B"] if len(sides) == 2 else ["First", "Second"]
        lead = f"Intervals and p-values are corrected for {len(rows):,} comparisons." if len(rows) > 1 else ""
        header = ["Metric", *heads, "Points", "Interval", "p-value", "Verdict"]
        yield Block("Metrics", [header, *rows[:ROWS]], (0, 6), more(len(rows), ROWS), lead, _intervals(comparison))


def _intervals(comparison: Comparison) -> list[Row]:
    names = dict.fromkeys(name for side in comparison.sides for name in side.metrics)
    sides = comparison.sides[:SIDE_COLUMNS]
    each = {
        name: [f"{s.letter} {span(s.metrics[name].interval)}" for s in sides if name in s.metrics] for name in names
    }
    return [[name, f"95% intervals: {'; '.join(spans)}"] for name, spans in each.items()]


def compared_by_column(comparison: Comparison, *, brief: bool) -> Iterator[Block]:
    letters, most = [side.letter for side in comparison.sides], BRIEF_ROWS if brief else ROWS
    tests = sum(len(one.pairs) for values in comparison.by.values() for one in values.values())
    lead = f"Intervals, p-values and verdicts are corrected for {counted(tests, 'comparison')}."
    for column, values in comparison.by.items():
        heads = ["Points", "Interval", "p-value", "Verdict"] if len(letters) == 2 else ["Shown to be better"]
        rows: list[Row] = [[column, "Problems", *letters[:SIDE_COLUMNS], *heads]]
        rows += [[value, f"{one.problems:,}", *_of_slice(one)] for value, one in list(values.items())[:most]]
        yield Block(f"By {column}", rows, (0, len(rows[0]) - 1), more(len(values), most), lead)


def _of_slice(found: ComparedSlice) -> list[str]:
    rates = ["-" if rate is None else percent(rate) for rate in found.pass_rates[:SIDE_COLUMNS]]
    if len(found.pairs) == 1:
        return [*rates, *_tested(found.pairs[0]), winner(found.pairs[0], "A", "B")]
    decided = (pair for pair in found.pairs if pair.verdict != "cannot_tell")
    wins = [f"{pair.a} > {pair.b}" if pair.verdict == "a_better" else f"{pair.b} > {pair.a}" for pair in decided]
    return [*rates, ", ".join(wins) or "-"]


def _tested(found: Difference) -> list[str]:
    return [gap(found), interval(found), p_value(found.p_value)]


def more(rows: int, most: int) -> str:
    return f"and {rows - most:,} more in --json" if rows > most else ""
