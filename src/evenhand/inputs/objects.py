"""JSON and JSON Lines as tables. The content decides which, since people use either name for either."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from evenhand.inputs.compact import CompactList
from evenhand.inputs.rows import Constant, NestedCell, Number, Row, Table, WantedColumns, check_size, plain_name
from evenhand.records.errors import InputError

MAX_DEPTH = 100
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_BETWEEN_MEMBERS = re.compile(r"[\s,:]*")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class Value(NamedTuple):
    line: int
    start: int
    value: Any


def values(text: str, source: str, decoder: json.JSONDecoder, inside: Value | None = None) -> Iterator[Value]:
    """Yield each JSON value in the text, or each member of a list or object in it (an object's keys among them)."""
    between = _BETWEEN_MEMBERS if inside else _BETWEEN_VALUES
    line, counted, end = (inside.line, inside.start, inside.start + 1) if inside else (1, 0, 0)
    while (gap := between.match(text, end)) and (start := gap.end()) < len(text):
        if inside and text[start] in "]}":
            return
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            begun = f", in the value that starts on line {line}" if error.lineno != line else ""
            raise InputError(
                f"{source}, line {error.lineno}, column {error.colno}: not valid JSON{begun}. "
                f"{error.msg.removesuffix(' at')}, near {text[max(error.pos - 20, 0) : error.pos + 20]!r}."
            ) from None
        except RecursionError:
            raise InputError(f"{source}, line {line}: nested deeper than the limit of {MAX_DEPTH} levels.") from None
        except ValueError as error:
            raise InputError(f"{source}, line {line}: {error}.") from None
        yield Value(line, start, value)


class _Object(dict[str, Any]):
    """A JSON object that remembers a repeated key, which a plain dict would silently overwrite."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__()
        self.repeated: str | None = None
        for key, value in pairs:
            if key in self:
                self.repeated = key
            self[key] = value


# Numbers keep their digits as written. NaN is how data frames write an empty cell.
_AS_WRITTEN = json.JSONDecoder(
    object_pairs_hook=_Object,
    parse_int=Number,
    parse_float=Number,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def read_objects(text: str, source: str, wanted: WantedColumns) -> Table:
    rows = CompactList[Row]()
    columns: dict[str, str] = {}
    name_of = lru_cache(maxsize=None)(plain_name)
    for line, _, value in _records(text, source, wanted):
        where = f"{source}, line {line}"
        if not isinstance(value, _Object):
            raise InputError(f'{where}: a row must be an object with named columns, like {{"name": "value"}}.')
        cells: dict[str, str] = {}
        for key, part in value.items():
            if (name := name_of(key)) in cells or key == value.repeated:
                raise InputError(f"{where}: duplicate column '{name}'. Rename or remove one of the two.")
            cells[name] = cell_of(part, where)
            columns.setdefault(name, key.strip())
            if _HALF_CHARACTER.search(cells[name]) or _HALF_CHARACTER.search(name):
                raise InputError(f"{where}: {name!a} holds half of a \\u surrogate pair, which is not text.")
        if any(cell.strip() for cell in cells.values()):
            rows.append(Row(line, cells))
            check_size(len(rows), len(columns), source)
    if not rows:
        raise InputError(f"{source} has no rows.")
    return Table(source, tuple(columns), wanted.roles(columns, f"{source}, line {rows[0].line}"), rows, spelt=columns)


def _records(text: str, source: str, wanted: WantedColumns) -> Iterator[Value]:
    found = values(text, source, _AS_WRITTEN)
    for top in found:
        if isinstance(top.value, list):
            yield from values(text, source, _AS_WRITTEN, top)
        elif isinstance(top.value, dict) and any(isinstance(part, list | dict) for part in top.value.values()):
            yield from _unwrapped(top, text, source, wanted)
        else:
            yield top


def _unwrapped(top: Value, text: str, source: str, wanted: WantedColumns) -> Iterable[Value]:
    """The rows of `{"data": [rows]}` or of `{"column": [cells]}`; any other object is itself a row."""
    parts = list(top.value.values())
    if not wanted.missing(top.value):
        by_index = [dict(enumerate(part)) if isinstance(part, list) else part for part in parts]
        if top.value.repeated or not all(isinstance(p, dict) and p.keys() == by_index[0].keys() for p in by_index):
            return [top]
        columns = list(zip(top.value, by_index, strict=True))
        return (top._replace(value=_Object([(name, cells[at]) for name, cells in columns])) for at in by_index[0])
    lists = [
        member
        for member in values(text, source, _AS_WRITTEN, top)
        if isinstance(member.value, list)
        and any(isinstance(row, dict) and not wanted.missing(row) for row in member.value)
    ]
    if len(lists) > 1:
        raise InputError(f"{source}, line {lists[1].line}: this is a second list of rows. Keep one list in a file.")
    return values(text, source, _AS_WRITTEN, lists[0]) if lists else [top]


def cell_of(value: Any, where: str) -> str:
    """Make a cell of a JSON value whose numbers are `Number`."""
    if value is None:
        return Constant()
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return Constant(json.dumps(value))
    nested = NestedCell(_written(value, where, 1))
    nested.parts = value
    return nested


def _written(value: Any, where: str, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, list):
        return f"[{', '.join(_written(part, where, depth + 1) for part in value)}]"
    if isinstance(value, dict):
        pairs = (f"{_written(key, where, depth)}: {_written(part, where, depth + 1)}" for key, part in value.items())
        return f"{{{', '.join(pairs)}}}"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)
