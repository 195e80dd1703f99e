"""What is said of a comparison. The terminal, Markdown, HTML and the web pages all draw a `ComparisonView`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import fmean
from typing import Self

from evenhand.comparison.key_fields import field_name
from evenhand.comparison.keys import written
from evenhand.comparison.verdicts import PROVISIONAL, SCRIPTED_SIDES, gap, interval, rate
from evenhand.records.call import Ending
from evenhand.records.comparison import CheckRates, Comparison, Difference, Gate, Side
from evenhand.records.layout import Block, Row, short_time, short_usd
from evenhand.records.review import Reviews
from evenhand.records.words import SCRIPTED, UNDETECTABLE, counted, p_value, percent, points, short_hashes, some, span
from evenhand.report.scores import compared_by_column, compared_metrics, more, winner
from evenhand.results.derive import ENOUGH_ATTEMPTS, TOO_FEW
from evenhand.statistics.intervals import more_attempts_help
from evenhand.steps.tables import comparison_tables, steps_alone_rows

LISTED, CHECKS, TABLE_ROWS, SIDES_IN_A_TABLE = 8, 10, 40, 6
_ENDINGS = {
    Ending.CUT_OFF: "Replies cut off",
    Ending.REFUSED: "Refusals",
    Ending.MALFORMED: "Malformed replies",
    Ending.UNKNOWN: "Unknown endings",
}


@dataclass(frozen=True)
class ComparisonView:
    comparison: Comparison
    cautions: list[str]
    """What a reader must know before the verdict."""
    verdict: str
    stopping: str
    """Where and why an experiment that may stop early did so. Empty for any other."""
    rate_label: str
    why: str
    """The largest reason for the gap. Empty if there is no gap."""
    gate: Gate | None
    blocks: list[Block]
    scripted: str
    """A warning if any side's model is scripted, and otherwise empty."""
    notes: list[str]

    def reworded(self, words: Callable[[str], str]) -> Self:
        """Pass the advice through `words`, so that the web app can name its own fields in place of flags."""
        return replace(self, cautions=[*map(words, self.cautions)], notes=[*map(words, self.notes)])


def comparison_view(comparison: Comparison, *, brief: bool = False) -> ComparisonView:
    """Decide what is said of a comparison. `brief` lists fewer checks and problems, for a terminal."""
    scripted = next((note for note in comparison.notes if SCRIPTED_SIDES in note), "")
    notes = [note for note in comparison.notes if note != scripted]
    # The verdict's own sentence gives the number of units.
    provisional = f"{PROVISIONAL} the remaining units may change this result."
    return ComparisonView(
        comparison=comparison,
        cautions=[provisional if said.startswith(PROVISIONAL) else said for said in comparison.cautions],
        verdict=comparison.summary,
        stopping=comparison.stopping.summary if comparison.stopping else "",
        rate_label=_rate_label(comparison),
        why=comparison.gap.summary if comparison.gap else "",
        gate=comparison.gate,
        blocks=_blocks(comparison, brief=brief),
        scripted=SCRIPTED if all(side.scripted for side in comparison.sides) else scripted,
        notes=[note for note in notes if not note.startswith(TOO_FEW) or _needs_attempts(comparison)],
    )


def _rate_label(comparison: Comparison) -> str:
    return "Rate in the sample" if comparison.stopped_early else "Pass rate"


def _needs_attempts(comparison: Comparison) -> bool:
    """Say whether something is left to decide, and more attempts would narrow the interval of a side with few."""
    undecided = any(pair.verdict == "cannot_tell" for pair in comparison.pairs)
    if not undecided and not (comparison.gate and comparison.gate.status == "too_little_evidence"):
        return False
    for number, side in enumerate(comparison.sides):
        if (k := side.attempts[0]) < ENOUGH_ATTEMPTS and not side.key.agent.control:
            counts = [(problem.passes[number], problem.attempts[number]) for problem in comparison.problems]
            rate = fmean(passes / n for passes, n in counts)
            both_pass = fmean(passes * (passes - 1) / (n * (n - 1)) for passes, n in counts) if k > 1 else None
            if more_attempts_help(len(counts), k, ENOUGH_ATTEMPTS, rate, both_pass):
                return True
    return False


def _blocks(comparison: Comparison, *, brief: bool) -> list[Block]:
    sides = comparison.sides
    checks, problems = (CHECKS, LISTED) if brief else (TABLE_ROWS, TABLE_ROWS)
    found = [Block("Difference", list(_differences(comparison)))]
    if len(sides) > 2:
        pairs = Block("Pairs", _pairs(comparison), (0, 5), more(len(comparison.pairs), TABLE_ROWS))
        found = [Block("Ranking", _ranking(comparison), (1, 4)), pairs]
    if not comparison.provisional:
        found += [*compared_metrics(comparison), *compared_by_column(comparison, brief=brief)]
    found.append(Block("What was compared", [*_sample(comparison), *_sides(comparison)]))
    found.extend(_split_by_sides(Block("Side by side", _figures(comparison), (0,)), len(sides)))
    found.extend(comparison_tables(comparison.steps, brief=brief))
    # A single check that decides every unit would only repeat the pass rates.
    if not (len(comparison.checks) == 1 and comparison.checks[0].problem is None and not comparison.checks[0].judged):
        found.extend(_split_by_sides(_checks(comparison, checks), len(sides)))
    found.append(Block("Problems", list(_problems(comparison, problems))))
    return [block for block in found if block.rows]


def _split_by_sides(whole: Block, sides: int) -> Iterator[Block]:
    """Split a table that has a column for each side into tables that fit a screen."""
    for start in range(1, sides + 1, SIDES_IN_A_TABLE):
        yield whole._replace(rows=[[row[0], *row[start : start + SIDES_IN_A_TABLE]] for row in whole.rows])


def _differences(comparison: Comparison) -> Iterator[Row]:
    def line(found: Difference) -> str:
        return f"A - B = {gap(found)} points (95% interval {interval(found)}; {p_value(found.p_value)})"

    yield "Pass rate", line(comparison.pairs[0])
    if (weighted := comparison.weighted) and line(weighted) != line(comparison.pairs[0]):
        yield "Weighted", f"{line(weighted)}: {winner(weighted, 'A', 'B')}"
    if comparison.stopped_early and comparison.difference is not None:
        yield "", "Corrected for stopping, so it may differ from the gap between the sample's rates."


def _ranking(comparison: Comparison) -> list[Row]:
    sides = {side.letter: side for side in comparison.sides}
    heads = ["Passed", "Of those compared"] if comparison.provisional else [_rate_label(comparison), "95% interval"]
    rows: list[Row] = [["Rank", "Side", *heads, "Tied with"]]
    for place in comparison.ranking:
        side = sides[place.side]
        counts = [f"{side.passed:,}", f"{side.units:,}"]
        figures = [
            *(counts if comparison.provisional else [rate(side), span(side.interval)]),
            _some(place.tied_with) or "-",
        ]
        rows.append([str(place.rank), f"{side.letter}  {side.name}", *figures])
    return rows


def _pairs(comparison: Comparison) -> list[Row]:
    rows: list[Row] = [["Pair", "Points", "Joint interval", "Corrected", "Won-lost", "Verdict"]]
    for pair in comparison.pairs[:TABLE_ROWS]:
        verdict = winner(pair, pair.a, pair.b) + (" yet" if pair.depends_on_unscored else "")
        if pair.weighted and pair.weighted.verdict != pair.verdict:
            verdict += f" (weighted: {winner(pair.weighted, pair.a, pair.b)})"
        figures = [gap(pair), interval(pair), p_value(pair.p_value), f"{pair.won}-{pair.lost}"]
        rows.append([f"{pair.a} - {pair.b}", *figures, verdict])
    return rows


def _sample(comparison: Comparison) -> Iterator[Row]:
    fewest, most = len(comparison.problems), max(comparison.stopping.problems) if comparison.stopping else 0
    size = f"{fewest:,} to {most:,} problems" if most > fewest else counted(fewest, "problem")
    yield "Sample", f"{size} of {comparison.benchmark}; {comparison.method}"
    yield from steps_alone_rows(comparison)
    if comparison.idle_pass_rate:
        yield "Baseline", f"doing nothing passes {percent(comparison.idle_pass_rate)}"
    if comparison.stopping:
        # The figure below is that of a sample whose size was fixed.
        return
    if (least := comparison.detectable_difference) is None:
        yield "Detectable", UNDETECTABLE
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
            yield "", f"  {field_name(field.field)}: {short_hashes(values)}"
        if len(fields) > LISTED:
            yield "", f"  {more(len(fields), LISTED)}"
    if not (varied or comparison.budget_mismatch or comparison.unknown):
        yield "Differs", "nothing in the comparison key" + (" but its problems" if comparison.varied else "")


def _figures(comparison: Comparison) -> list[Row]:
    sides, provisional, label = comparison.sides, comparison.provisional, _rate_label(comparison)
    sampled = (
        dict(zip((side.letter for side in sides), comparison.stopping.problems, strict=True))
        if comparison.stopping
        else {}
    )

    def column(side: Side) -> dict[str, str]:
        usage, (fewest, most), weighted = side.usage, side.attempts, side.weighted_score_pct
        scored = side.units - side.unscored

        def each(total: int | None) -> str:
            return "unknown" if total is None or not scored else f"{total / scored:,.0f}"

        return {
            "": side.letter,
            "Problems": f"{sampled[side.letter]:,}" if sampled else "",
            label: "withheld" if side.pass_rate is None else percent(side.pass_rate),
            "  at least": percent(side.bounds[0]) if side.bounds else "",
            "  at most": percent(side.bounds[1]) if side.bounds else "",
            "  95% interval from": percent(side.interval[0]),
            "  to": percent(side.interval[1]),
            "Weighted score": "withheld" if weighted is None else percent(weighted / 100),
            **_reviews(side.reviews),
            "Passed": f"{side.passed:,}/{side.units:,}",
            "Unscored": f"{side.unscored:,}" if side.unscored else "",
            "Attempts a problem": str(most) if fewest == most else f"{fewest} to {most}",
            "Redrawn": f"{side.redrawn:,}" if side.redrawn else "",
            **{name: f"{side.endings[one]:,}" if one in side.endings else "" for one, name in _ENDINGS.items()},
            "Cost": short_usd(usage.cost_usd),
            "  unsettled, besides": short_usd(usage.unsettled_usd) if usage.unsettled_usd else "",
            "  an attempt": short_usd(usage.cost_per_attempt_usd),
            "  a pass": short_usd(usage.cost_per_pass_usd) if side.passed else "no pass",
            "Tokens in, an attempt": each(usage.input_tokens),
            "Tokens out, an attempt": each(usage.output_tokens),
            "Time, an attempt": "unknown"
            if usage.seconds is None or not scored
            else short_time(usage.seconds / scored),
        }

    columns = [column(side) for side in sides]
    # The units that were finished first give a side no score.
    left_out = [label, "  95% interval from", "  to", "Weighted score"] if provisional else []
    if all(column["Weighted score"] == column[label] for column in columns):
        left_out.append("Weighted score")
    names = [name for name in columns[0] if name not in left_out and any(c[name] for c in columns)]
    return [[name, *(c[name] or "-" for c in columns)] for name in names]


def _reviews(reviews: Reviews | None) -> dict[str, str]:
    def share(pct: float | None) -> str:
        return "withheld" if pct is None else percent(pct / 100)

    own, rated = (reviews.self_review, reviews.reviewer) if reviews else (None, None)
    return {
        "Self-review's Brier score": "" if not own else "withheld" if own.brier is None else f"{own.brier:.3f}",
        "Reviewer's rating": share(rated.rating_pct) if rated else "",
        "  blended with the score": share(rated.blended_pct) if rated and rated.weight else "",
    }


def _checks(comparison: Comparison, most: int) -> Block:
    def spread(check: CheckRates) -> float:
        ends = [*((share, share) for share in check.pass_rates if share is not None), *filter(None, check.bounds)]
        return round(max(low for low, _ in ends) - min(high for _, high in ends), 12) if ends else 0

    def cells(check: CheckRates) -> Iterator[str]:
        for share, bounds in zip_longest(check.pass_rates, check.bounds):
            yield span(bounds) if bounds else "-" if share is None else percent(share)

    checks = comparison.checks
    cut = len(checks) > most
    rows: list[Row] = [["Checks that differ most" if cut else "Check", *(side.letter for side in comparison.sides)]]
    for check in sorted(checks, key=spread, reverse=True)[:most] if cut else checks:
        name = check.id if check.problem is None else f"{check.problem}: {check.id}"
        rows.append([name + (" (judged)" if check.judged else ""), *cells(check)])
    return Block("Checks", rows, (0,), more(len(checks), most))


def _problems(comparison: Comparison, most: int) -> Iterator[Row]:
    rates = {problem.id: problem for problem in comparison.problems}

    def told(name: str) -> str:
        (a, b), (of_a, of_b) = rates[name].passes, rates[name].attempts
        unscored = f", {sum(rates[name].unscored)} unscored" if rates[name].unscored else ""
        counts = f"{name} ({a}/{of_a} to {b}/{of_b}{unscored})"
        return name if of_a == of_b == 1 else counts.replace(" ", "\N{NO-BREAK SPACE}")

    if len(comparison.sides) == 2:
        for label, names in (("A won", comparison.won), ("A lost", comparison.lost)):
            which = _some([told(name) for name in names], most)
            yield label, counted(len(names), "problem") + (f": {which}" if names else "")
        led = {*comparison.won, *comparison.lost}
        unsettled = [name for name, problem in rates.items() if problem.unscored and name not in led]
        yield "Level", counted(len(rates) - len(led) - len(unsettled), "problem")
        if unsettled:
            yield "Open", f"{counted(len(unsettled), 'problem')} with an unscored unit: {_some(unsettled, most)}"
    left_out = comparison.left_out
    for names, why in ((left_out.changed, "that changed"), (left_out.missing, "not on every side")):
        if names:
            yield "Left out", f"{counted(len(names), 'problem')} {why}: {_some(names, TABLE_ROWS)}"


def _some(names: Sequence[str], most: int = LISTED) -> str:
    return some(names, most) + (" in --json" if len(names) > most else "")
