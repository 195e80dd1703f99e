"""What is said of an explanation and of findings, in the terminal and on the pages alike."""

from collections.abc import Iterator

from evenhand.analysis.questioning import Findings
from evenhand.records.layout import Block, Fact
from evenhand.records.reasons import Gap
from evenhand.records.words import counted, points, usd

SUSPECT_PASSES = "The agent did something that a cheat would. Read each: a flag changes no score."
SUSPECT_PROBLEMS = "Every attempt of every run gave the same other answer, so the expected one may be wrong."


def gap_table(gap: Gap) -> Block:
    a, b = gap.sides
    rows = [[part.reason, *(f"{count:,}" for count in part.counts), points(part.difference)] for part in gap.parts]
    totals = (f"{sum(part.counts[side] for part in gap.parts):,}" for side in (0, 1))
    head = ["Reason", f"Units of {a}", f"Units of {b}", f"Points, {a} - {b}"]
    lead = gap.summary or f"{a} and {b} pass at the same rate."
    return Block("The gap, by reason", [head, *rows, ["In all", *totals, points(gap.difference)]], (0,), lead=lead)


def findings_rows(found: Findings) -> Iterator[Fact]:
    answers = ", ".join(f"{count:,} {answer}" for answer, count in found.counts.items())
    yield "Answers", f"{answers}, of {counted(found.transcripts, 'transcript')}"
    if found.unanswered:
        yield "Unanswered", f"{counted(found.unanswered, 'transcript')}. {found.why_unanswered} Ask again to continue."
    if shortened := sum(one.shortened for one in found.findings):
        yield "Shortened", f"{counted(shortened, 'transcript')} had the middle left out, to fit the model"
    unsettled = f", and {usd(found.unsettled_usd)} unsettled" if found.unsettled_usd else ""
    reused = f"; {counted(found.reused, 'answer')} had been paid for before" if found.reused else ""
    yield "Spent", f"{usd(found.spent_usd)}{unsettled}{reused}"
