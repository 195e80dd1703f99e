"""CSV and TSV. The separator is whichever one splits some line into the columns that are wanted."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from evenhand.inputs.grid import HEADER_WITHIN, Line, blank, no_header, positional_table, table_of
from evenhand.inputs.rows import Table, WantedColumns
from evenhand.inputs.text import MAX_BYTES
from evenhand.records.errors import InputError

SEPARATORS = ",\t;|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_LINE = re.compile(r".*\n|.+")
_HEADER_LINES = 10
_HEADER_CHARACTERS = 100_000


def read_delimited(text: str, source: str, wanted: WantedColumns, *, keep_spaces: bool) -> Table:
    csv.field_size_limit(MAX_BYTES)
    declared = _DECLARED.match(text)
    separators = declared[1] if declared and declared[1] != '"' else SEPARATORS
    top = list(islice(_lines(text), HEADER_WITHIN))
    if wanted.positions:
        separator = _even_separator(text, int(bool(declared)), separators, source, max(wanted.positions))
        records = _records(text, int(bool(declared)), separator, source, padded=not keep_spaces, quotes=True)
        if found := positional_table(records, wanted, source, separator):
            return found
    tried: list[Line] = []
    for start in range(bool(declared), len(top)):
        splits = {separator: _first_record(top[start : start + _HEADER_LINES], separator) for separator in separators}
        for separator, cells in splits.items():
            if wanted.missing(cells):
                continue
            table = _read_from(text, start, separator, source, wanted, keep_spaces)
            if not all(blank(cells) for _, cells in tried):
                note = f"{source}: the header is on line {start + 1}. What stands above it was left out."
                return replace(table, notes=(note, *table.notes))
            return table
        tried.append((start + 1, max(splits.values(), key=len)))
    raise no_header(tried, wanted, source, "line")


def _even_separator(text: str, start: int, separators: str, source: str, least: int) -> str:
    """With no header to go by, find the separator that splits each of the first rows into enough cells."""
    widths: dict[str, set[int]] = {}
    for separator in separators:
        with suppress(_QuoteError):
            rows = islice(_records(text, start, separator, source, padded=True, quotes=True), HEADER_WITHIN)
            widths[separator] = {len(cells) for _, cells in rows if not blank(cells)} or {0}
    even = [separator for separator, found in widths.items() if len(found) == 1 and min(found) >= max(least, 2)]
    if len(even) > 1 and "\t" not in even:
        raise InputError(
            f"{source} has no header, and both {even[0]!r} and {even[1]!r} could separate its cells. "
            f"Add a header, or a first line such as sep={even[0]}"
        )
    # Where none does, the likeliest gives the most useful error.
    return "\t" if "\t" in even else even[0] if even else max(widths, key=lambda one: min(widths[one]), default=",")


def _lines(text: str) -> Iterator[str]:
    # Not splitlines, which also breaks at form feeds and U+2028.
    return (match[0] for match in _LINE.finditer(text))


def _first_record(lines: Sequence[str], separator: str) -> list[str]:
    clipped = (line[:_HEADER_CHARACTERS] for line in lines)
    return next(csv.reader(clipped, delimiter=separator, skipinitialspace=separator != " "))


def _read_from(text: str, start: int, separator: str, source: str, wanted: WantedColumns, keep_spaces: bool) -> Table:
    padded = f"{separator} " in next(islice(_lines(text), start, None))
    if padded and keep_spaces:
        text, padded = _unpadded(text, start, separator), False
    try:
        return _table(_records(text, start, separator, source, padded, quotes=True), wanted, source, separator)
    except _QuoteError:
        # Plain TSV knows no quoting, and a cell may well begin with a quotation.
        if separator != "\t" or any(line.count('"') % 2 for line in islice(_lines(text), start, None)):
            raise
        return _table(_records(text, start, separator, source, padded, quotes=False), wanted, source, separator)


def _unpadded(text: str, start: int, separator: str) -> str:
    """Remove the space that follows every separator, if one does. Further spaces may be the indentation of code."""
    body = "".join(islice(_lines(text), start, None))
    mark = re.escape(separator)
    token = re.compile(rf'(?:^|(?<={mark})|(?<={mark} ))"(?:[^"]++|"")*+"|{mark}( *)', re.MULTILINE)
    if any(match[1] is not None and len(match[1]) % 2 == 0 for match in token.finditer(body)):
        return text
    return "\n" * start + token.sub(lambda match: match[0][:-1] if match[1] else match[0], body)


def _table(records: Iterator[Line], wanted: WantedColumns, source: str, separator: str) -> Table:
    return table_of(next(records), records, wanted, source, separator)


class _QuoteError(InputError):
    """A quoted cell does not end where a cell can."""


def _records(text: str, start: int, separator: str, source: str, padded: bool, *, quotes: bool) -> Iterator[Line]:
    lines = islice(_lines(text), start, None)
    reader = csv.reader(
        lines, delimiter=separator, strict=True, skipinitialspace=padded, quotechar='"' if quotes else None
    )
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"{source}, line {number}: a quote is not closed, or text follows the closing quote ({error}). "
            'Put quotes around the whole cell, and write a quote inside it as "".'
        ) from None
