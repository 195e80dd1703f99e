"""A table's answer cells: those that list several answers, and numbers whose marks depend on the country."""

import re
from collections.abc import Sequence

from evenhand.benchmarks.tables.choices import literal
from evenhand.graders.answers import Expected
from evenhand.graders.numbers import decimal_mark, parse_number, reads_either_way
from evenhand.inputs.compact import CompactList
from evenhand.inputs.rows import NestedCell, Number, Row, Table, trimmed

_BARRED = re.compile(r"\w(?:[\w .'’-]*[\w.])?(?:\|\w(?:[\w .'’-]*[\w.])?)+")
_TWO_NUMBERS = re.compile(r"-?[1-9]\d?,[1-9]\d?")
_EITHER_DATE = re.compile(r"0?([1-9]|1[0-2])[/-](?!0?\1[/-])(?:0?[1-9]|1[0-2])[/-]\d{4}")
_ASKS_FOR_SEVERAL = re.compile(r"(?is)\b(?:roots|zeros|solutions|values|commas?)\b|\bsolve\b.*[\^²]")


def accepted_in(table: Table, row: Row, cell: str, *, literally: bool = False) -> tuple[str, ...]:
    """The answers that a cell lists, if it lists any. With `literally`, text is never taken apart."""
    if isinstance(cell, NestedCell):
        parts = cell.parts
        if isinstance(parts, dict):
            # As SQuAD and TriviaQA have it.
            parts = parts.get("text") or parts.get("aliases") or []
        if not (isinstance(parts, list) and all(isinstance(p, str) for p in parts) and any(map(trimmed, parts))):
            raise table.error(row, 'the answer must be one text or number, or a list of them, such as ["one", "two"].')
        return tuple(dict.fromkeys(p if isinstance(p, Number) else trimmed(p) for p in parts if trimmed(p)))
    if literally:
        return ()
    if "|" in cell and len(cell) > 3 and _BARRED.fullmatch(cell):
        return tuple(cell.split("|"))
    # Without quotes, [1, 2] is an interval or a vector.
    written = literal(cell) if re.match(r"\[\s*[\"']", cell) else None
    if isinstance(written, list) and all(isinstance(part, str) for part in written):
        return tuple(dict.fromkeys(filter(None, map(trimmed, written))))
    return ()


def as_written(table: Table, cells: Sequence[str], grader: str) -> Sequence[Expected]:
    """Read the answers for a grader that does not parse numbers."""
    rows = zip(table.rows, cells, strict=True)
    return CompactList(
        expecting(cell, accepted_in(table, row, cell, literally=grader == "exact")) for row, cell in rows
    )


def expecting(cell: str, accepted: tuple[str, ...]) -> Expected:
    return Expected(
        str(accepted[0]) if len(accepted) == 1 and isinstance(cell, NestedCell) else str(cell), accepted=accepted
    )


def with_numbers(
    table: Table, questions: Sequence[str], cells: Sequence[str], notes: list[str], *, all_numbers: bool
) -> Sequence[Expected]:
    """Read the answers. `1.234` and `1,234` are read the English way, unless the file shows signs of the other."""
    semicolons = table.separator == ";"
    pairs = set() if semicolons or all_numbers else _pairs(questions, cells)
    texts = [cell for at, cell in enumerate(cells) if not isinstance(cell, Number) and at not in pairs]
    marks = set(map(decimal_mark, texts)) - {None}
    comma = semicolons and marks == {","}
    settled = comma or marks == {"."} or not (semicolons or marks)
    if "," in marks:
        example = next(cell for cell in texts if decimal_mark(cell) == ",")
        notes.append(f"{table.source}: answers such as {example} were read as numbers with a decimal comma.")
    if date := next(filter(_EITHER_DATE.fullmatch, texts), None):
        notes.append(
            f"{table.source}: the date {date} may have its day or its month first, so a reply must write it just so. "
            "Write dates as YYYY-MM-DD."
        )
    expected = CompactList[Expected]()
    for at, (row, cell) in enumerate(zip(table.rows, cells, strict=True)):
        own = expecting(cell, accepted_in(table, row, cell))
        if all_numbers and not all(map(parse_number, own.answers)):
            raise table.error(row, f"the answer '{cell[:80]}' is not a number. Mend it, or choose another --grader.")
        either_way = not isinstance(cell, Number) and reads_either_way(cell)
        if either_way and not settled:
            whole, decimal = re.sub(r"[.,]", "", cell), re.sub(r"[.,](\d+)", r".\g<1>0", cell)
            why = "semicolons" if semicolons else "decimal commas"
            raise table.error(
                row,
                f"the answer '{cell}' is ambiguous in a file with {why}. Write {whole} or {decimal}, "
                "or save the table as .xlsx, or use --grader exact.",
            )
        expected.append(own._replace(decimal_comma=comma and either_way, listed=at in pairs))
    return expected


def _pairs(questions: Sequence[str], cells: Sequence[str]) -> set[int]:
    """The rows whose `-2,1` is two numbers: the question asks for several, or the table is written in LaTeX."""
    maybe = [at for at, cell in enumerate(cells) if _TWO_NUMBERS.fullmatch(cell)]
    latex = bool(maybe) and any(re.search(r"\\(?:frac|sqrt|pi)\b", cell) for cell in cells)
    return {at for at in maybe if latex or _ASKS_FOR_SEVERAL.search(questions[at])}
