"""A comparison, for a reader."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

import typer
from rich.cells import cell_len, set_cell_size

from evenhand.analysis.alike import written
from evenhand.analysis.verdicts import interval, p_value, points
from evenhand.analysis.wording import counted, duration, percent, usd
from evenhand.cli.terminal import printable
from evenhand.records.comparison import CheckRates, Comparison, Difference, Side

WIDTH, LABEL = 100, 14
LISTED, TABLE_ROWS, SIDES_ABREAST = 8, 40, 6
Row = Sequence[str]


def print_comparison(comparison: Comparison) -> None:
    print()
    for caution in comparison.cautions:
        _say(caution, bold=True, fg="yellow")
    _say(comparison.summary, bold=True)
    if gate := comparison.gate:
        _say(gate.summary, bold=True, fg="green" if gate.status == "passed" else "red")
    sides = comparison.sides
    if len(sides) == 2:
        _rows(_differences(comparison))
    else:
        _table(_ranking(comparison), text=(1, 4))
        _table(_pairs(comparison), text=(0, 5))
    _rows([*_sample(comparison), *_sides(comparison)])
    for start in range(0, len(sides), SIDES_ABREAST):
        some = slice(start, start + SIDES_ABREAST)
        _table([[row[0], *row[1:][some]] for row in _figures(sides)])
        _table([[row[0], *row[1:][some]] for row in _checks(comparison)])
    _rows(_problems(comparison))
    if comparison.notes:
        print()
    for note in comparison.notes:
        _say(note)


def _differences(comparison: Comparison) -> Iterator[Row]:
    def line(found: Difference) -> str:
        return f"A - B = {points(found.difference)} points (95% interval {interval(found)}; {p_value(found.p_value)})"

    yield "Pass rate", line(comparison.pairs[0])
    if weighted := comparison.weighted:
        same = line(weighted) == line(comparison.pairs[0])
        yield "Weighted", "the same" if same else f"{line(weighted)}: {_winner(weighted, 'A', 'B')}"


def _winner(found: Difference, a: str, b: str) -> str:
    return {"a_better": f"{a} is better", "b_better": f"{b} is better", "cannot_tell": "cannot tell"}[found.verdict]


def _ranking(comparison: Comparison) -> list[Row]:
    sides = {side.letter: side for side in comparison.sides}
    rows: list[Row] = [["Rank", "Side", "Pass rate", "95% interval", "Tied with"]]
    for place in comparison.ranking:
        side = sides[place.side]
        rate, ends = percent(side.pass_rate), " to ".join(map(percent, side.interval))
        rows.append([str(place.rank), f"{side.letter}  {side.name}", rate, ends, _some(place.tied_with) or "-"])
    return rows


def _pairs(comparison: Comparison) -> list[Row]:
    rows: list[Row] = [["Pair", "Points", "Joint interval", "Corrected", "Won-lost", "Verdict"]]
    for pair in comparison.pairs[:TABLE_ROWS]:
        verdict = _winner(pair, pair.a, pair.b)
        if pair.weighted and pair.weighted.verdict != pair.verdict:
            verdict += f" (weighted: {_winner(pair.weighted, pair.a, pair.b)})"
        figures = [points(pair.difference), interval(pair), p_value(pair.p_value), f"{pair.won}-{pair.lost}"]
        rows.append([f"{pair.a} - {pair.b}", *figures, verdict])
    return rows + _more(len(comparison.pairs))


def _sample(comparison: Comparison) -> Iterator[Row]:
    yield "Sample", f"{counted(len(comparison.problems), 'problem')} of {comparison.benchmark}; {comparison.method}"
    if (least := comparison.detectable_difference) is None:
        yield "Detectable", "nothing: this sample is too small to show even the widest difference"
    else:
        yield "Detectable", f"about {points(least, '')} points: a smaller true difference is missed over 1 time in 5"


def _sides(comparison: Comparison) -> Iterator[Row]:
    for side in comparison.sides:
        yield side.letter, ", ".join(side.runs)
    varied = [field for field in comparison.varied if field.factor not in ("budgets", "common")]
    for factor in dict.fromkeys(field.factor for field in varied):
        fields = [field for field in varied if field.factor == factor]
        label = "Differs" if fields[0] is varied[0] else ""
        yield label, f"the {factor.replace('_', ' ')}"
        for field in fields[:LISTED]:
            each = zip(comparison.sides, field.values, strict=True)
            values = "; ".join(f"{side.letter} {written(value)}" for side, value in each)
            yield "", f"  {field.field}: {re.sub(r'([0-9a-f]{12})[0-9a-f]{52}', lambda whole: whole[1], values)}"
        if len(fields) > LISTED:
            yield "", f"  and {len(fields) - LISTED:,} more fields, which --json lists"
    if not (varied or comparison.budget_mismatch or comparison.unknown):
        yield "Differs", "nothing in the key" + " but its problems" * bool(comparison.varied)


def _figures(sides: Sequence[Side]) -> list[Row]:
    def column(side: Side) -> dict[str, str]:
        usage, (fewest, most), weighted = side.usage, side.attempts, side.weighted_score_pct

        def each(total: int | None) -> str:
            return "unknown" if total is None else f"{total / side.units:,.0f}"

        return {
            "": side.letter,
            "Pass rate": percent(side.pass_rate),
            "  95% interval from": percent(side.interval[0]),
            "  to": percent(side.interval[1]),
            "Weighted score": "withheld" if weighted is None else percent(weighted / 100),
            "Passed": f"{side.passed:,}/{side.units:,}",
            "Attempts a problem": str(most) if fewest == most else f"{fewest} to {most}",
            "Redrawn": f"{side.redrawn:,}" if side.redrawn else "",
            "Cost": _usd(usage.cost_usd),
            "  unsettled, besides": _usd(usage.unsettled_usd) if usage.unsettled_usd else "",
            "  an attempt": _usd(usage.cost_per_attempt_usd),
            "  a pass": _usd(usage.cost_per_pass_usd) if side.passed else "no pass",
            "Tokens in, an attempt": each(usage.input_tokens),
            "Tokens out, an attempt": each(usage.output_tokens),
            "Time, an attempt": "unknown" if usage.seconds is None else _time(usage.seconds / side.units),
        }

    columns = [column(side) for side in sides]
    return [[name, *(c[name] or "-" for c in columns)] for name in columns[0] if any(c[name] for c in columns)]


def _usd(amount: Decimal | None) -> str:
    return "unknown" if amount is None else usd(round(amount, 2) if amount >= 10 else Decimal(f"{amount:.4g}"))


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else duration(seconds)


def _checks(comparison: Comparison) -> list[Row]:
    def spread(check: CheckRates) -> float:
        rates = [rate for rate in check.pass_rates if rate is not None] or [0]
        return max(rates) - min(rates)

    checks = comparison.checks
    cut = len(checks) > TABLE_ROWS
    rows: list[Row] = [["Checks that differ most" if cut else "Check", *(side.letter for side in comparison.sides)]]
    for check in sorted(checks, key=spread, reverse=True)[:TABLE_ROWS] if cut else checks:
        rows.append([check.id, *("-" if rate is None else percent(rate) for rate in check.pass_rates)])
    return rows + _more(len(checks))


def _problems(comparison: Comparison) -> Iterator[Row]:
    rates = {problem.id: problem for problem in comparison.problems}

    def told(name: str) -> str:
        (a, b), (of_a, of_b) = rates[name].passes, rates[name].attempts
        return name if of_a == of_b == 1 else f"{name} ({a}/{of_a} to {b}/{of_b})".replace(" ", "\N{NO-BREAK SPACE}")

    if len(comparison.sides) == 2:
        for label, names in (("A won", comparison.won), ("A lost", comparison.lost)):
            yield label, counted(len(names), "problem") + f": {_some([told(name) for name in names])}" * bool(names)
        yield "Level", counted(len(rates) - len(comparison.won) - len(comparison.lost), "problem")
    left_out = comparison.left_out
    for names, why in ((left_out.changed, "that changed"), (left_out.missing, "not on every side")):
        if names:
            yield "Left out", f"{counted(len(names), 'problem')} {why}: {_some(names, TABLE_ROWS)}"


def _some(names: Sequence[str], most: int = LISTED) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more in --json" * (len(names) > most)


def _more(rows: int) -> list[Row]:
    return [[f"and {rows - TABLE_ROWS:,} more in --json"]] * (rows > TABLE_ROWS)


def _one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()).replace("\t", " "))


def _wrapped(text: str, width: int) -> list[str]:
    lines = textwrap.wrap(_one_line(text), width, break_on_hyphens=False, break_long_words=False)
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _say(text: str, *, bold: bool | None = None, fg: str | None = None) -> None:
    typer.secho("\n".join(_wrapped(text, WIDTH)), bold=bold, fg=fg)


def _rows(rows: Iterable[Row]) -> None:
    for number, (label, text) in enumerate(rows):
        lines = f"\n{' ' * LABEL}".join(_wrapped(text, WIDTH - LABEL))
        typer.echo("\n" * (number == 0) + typer.style(f"  {label}".ljust(LABEL), bold=True) + lines)


def _table(rows: Sequence[Row], text: Sequence[int] = (0,)) -> None:
    """The first row is the header. The columns in `text` are set left, and the figures right."""
    cells = [[_one_line(cell) for cell in row] for row in rows]
    whole = [row for row in cells if len(row) == len(cells[0])]
    widths = [max(map(cell_len, column)) for column in zip(*whole, strict=True)]
    if len(text) == 1:
        # So that the tables with a column for each side line up.
        widths = [max(widths[0], 22), *(max(width, 10) for width in widths[1:])]
    widths[text[0]] -= max(0, min(sum(widths) + 2 * len(widths) - WIDTH, widths[text[0]] - 12))
    print()
    for number, row in enumerate(cells):
        fitted = [_fitted(cell, width, n in text) for n, (cell, width) in enumerate(zip(row, widths, strict=False))]
        typer.secho(f"  {'  '.join(fitted if len(row) == len(widths) else row)}".rstrip(), bold=number == 0 or None)


def _fitted(cell: str, width: int, left: bool) -> str:
    if cell_len(cell) > width:
        # The end of a test's or a model's name is what tells it from the others.
        return set_cell_size(f"...{cell[3 - width :]}", width)
    return set_cell_size(cell, width) if left else cell.rjust(width)
