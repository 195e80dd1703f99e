"""A comparison, in a terminal."""

from evenhand.analysis.blocks import blocks
from evenhand.cli.blocks import print_block, say
from evenhand.records.comparison import Comparison


def print_comparison(comparison: Comparison) -> None:
    print()
    for caution in comparison.cautions:
        say(caution, bold=True, fg="yellow")
    say(comparison.summary, bold=True)
    if gate := comparison.gate:
        say(gate.summary, bold=True, fg="green" if gate.status == "passed" else "red")
    for block in blocks(comparison, brief=True):
        print_block(block)
    if comparison.notes:
        print()
    for note in comparison.notes:
        say(note)
