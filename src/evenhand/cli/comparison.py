"""A comparison, in a terminal."""

import textwrap
from collections.abc import Iterable, Sequence

import typer
from rich.cells import cell_len, set_cell_size

from evenhand.analysis.blocks import Row, blocks
from evenhand.cli.terminal import printable
from evenhand.records.comparison import Comparison

WIDTH, LABEL = 100, 14


def print_comparison(comparison: Comparison) -> None:
    print()
    for caution in comparison.cautions:
        _say(caution, bold=True, fg="yellow")
    _say(comparison.summary, bold=True)
    if gate := comparison.gate:
        _say(gate.summary, bold=True, fg="green" if gate.status == "passed" else "red")
    for block in blocks(comparison, brief=True):
        if block.text:
            _table(block.rows, block.text)
        else:
            _rows(block.rows)
        if block.more:
            print(f"  {block.more}")
    if comparison.notes:
        print()
    for note in comparison.notes:
        _say(note)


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


def _table(rows: Sequence[Row], text: Sequence[int]) -> None:
    cells = [[_one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if len(text) == 1:
        # So that the tables with a column for each side line up.
        widths = [max(widths[0], 22), *(max(width, 10) for width in widths[1:])]
    widths[text[0]] -= max(0, min(sum(widths) + 2 * len(widths) - WIDTH, widths[text[0]] - 12))
    print()
    for number, row in enumerate(cells):
        fitted = [_fitted(cell, width, n in text) for n, (cell, width) in enumerate(zip(row, widths, strict=True))]
        typer.secho(f"  {'  '.join(fitted)}".rstrip(), bold=number == 0 or None)


def _fitted(cell: str, width: int, left: bool) -> str:
    if cell_len(cell) > width:
        # The end of a test's or a model's name is what tells it from the others.
        return set_cell_size(f"...{cell[3 - width :]}", width)
    return set_cell_size(cell, width) if left else cell.rjust(width)
