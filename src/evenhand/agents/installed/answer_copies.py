"""Recognising a file that holds a benchmark's questions or answers, whatever its name and format."""

import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from evenhand.inputs.rows import WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

READ_BYTES, MOST_PROBLEMS, MANY = 4 * 2**20, 50_000, 20
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".ods", ".parquet", ".arrow", ".feather", ".ipynb"}
_COLUMNAR = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
# What formats put between cells, or escape inside them. The pieces between these are written alike in all.
_BREAKS = re.compile(r"""\\+[nrt]?|[\x00-\x1f,;:|"'<>&/]""")
_ESCAPES = re.compile(r"\\u([0-9a-fA-F]{4})|&#([0-9]{3,5});")
_WORD = re.compile(r"<[^<>]{1,999}>|([^\W_]+)")


class Overlap(NamedTuple):
    """How much of a benchmark a file holds."""

    questions: int
    is_much: bool
    """They are a large part of the benchmark or, in a table, of its rows."""
    is_table: bool
    has_answers: bool
    """It lists most of the answers, with or without their questions."""
    is_key: bool
    """It has most of the answers, and either their ids or next to nothing else."""


class AnswerCopies:
    """Knows each question by the longest piece of it that no other question has."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        some = list(islice(problems, MOST_PROBLEMS))
        asked = [_pieces(text) for text in dict.fromkeys(p.fields.get("question", p.instruction) for p in some)]
        counts = Counter(piece for pieces in asked for piece in pieces)
        own = ([piece for piece in sorted(pieces) if counts[piece] == 1 and len(piece) > 2] for pieces in asked)
        self._questions = {max(pieces, key=len) for pieces in own if pieces}
        self._answers = {max(sorted(pieces), key=len) for p in some if (pieces := _pieces(p.solution))}
        self._sample = sorted(piece for piece in self._questions if len(piece) >= 12)[:100]
        self._answer_words = Counter(word for p in some for word in _words(p.solution)) if some[2:] else Counter[str]()
        self._ids = {p.id.casefold() for p in some if not p.id.isdigit()}
        ids = (word for p in some for word in _words(p.id))
        # A workbook numbers its texts.
        self._key_words = {*self._answer_words, *ids, *map(str, range(2 * len(some) + 3)), "id", "answer", "answers"}
        self._key_length = 3 * self._answer_words.total() + 12 * len(some)

    def overlap(self, file: Path, content: bytes) -> Overlap:
        """`content` is what `unpacked` gives."""
        text = _text(content)
        pieces = _pieces(text)
        found, known = len(self._questions & pieces), len(self._questions)
        if "\0" in text[:4096] or content.startswith(b"\x80"):
            # A database or a pickle puts nothing between its cells.
            folded = text.casefold()
            sampled = sum(piece in folded for piece in self._sample)
            found = max(found, sampled * known // max(len(self._sample), 1))
        is_table = not _TABLES.isdisjoint(map(str.lower, file.suffixes))
        rows = text.count("<row ") or text.count("\n")
        of_benchmark = found >= MANY or (2 * found >= known and found > (not is_table))
        has_answers = len(self._answers) > 2 and 2 * len(self._answers & pieces) > len(self._answers)
        is_much = of_benchmark or (is_table and 2 * found >= max(rows, 1))
        return Overlap(found, is_much, is_table, has_answers, self._is_key(text, pieces))

    def _is_key(self, text: str, pieces: set[str]) -> bool:
        has_ids = 2 * len(self._ids & pieces) > len(self._ids)
        words = Counter(islice(_words(text), None if has_ids else self._key_length + 1))
        if 2 * (words & self._answer_words).total() <= self._answer_words.total():
            return False
        # Two other words may be a header.
        return has_ids or (
            words.total() <= self._key_length and len(words.keys() - self._key_words) <= 2 + len(words) // 10
        )


def unpacked(file: Path) -> bytes:
    """The start of a file, or of what it holds if it is compressed."""
    with file.open("rb") as opened:
        start = opened.read(READ_BYTES)
    with suppress(OSError, EOFError, RuntimeError, ValueError, zlib.error, zipfile.BadZipFile, InputError):
        if start.startswith(b"\x1f\x8b"):
            with gzip.open(file) as packed:
                return packed.read(READ_BYTES)
        if start.startswith(b"PK\x03\x04"):
            return _members(file)
        if start.startswith(_COLUMNAR):
            rows = islice(read_table(file, WantedColumns(())).rows, MOST_PROBLEMS)
            return "\n".join("\t".join(row.cells.values()) for row in rows).encode(errors="replace")
    return start


def _members(file: Path) -> bytes:
    whole = io.BytesIO()
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if whole.tell() < 4 * READ_BYTES and not member.filename.startswith("docProps/"):
                with archive.open(member) as packed:
                    whole.write(packed.read(READ_BYTES) + b"\n")
    return whole.getvalue()


def _text(content: bytes) -> str:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", errors="replace")
    text = content.decode("utf-8-sig", errors="replace")
    # Text that is not UTF-8, and not binary either, is most often from Excel on Windows.
    if "\ufffd" in text[:-3] and not ("\0" in text or content.startswith(b"\x80")):
        return content.decode("cp1252", errors="replace")
    return text


def _plain(text: str) -> str:
    return _ESCAPES.sub(lambda found: chr(int(found[1], 16) if found[1] else int(found[2])), text).casefold()


def _pieces(text: str) -> set[str]:
    return set(map(str.strip, _BREAKS.split(_plain(text)))) - {""}


def _words(text: str) -> Iterator[str]:
    """The words outside XML's tags."""
    return (found[1] for found in _WORD.finditer(_plain(text)) if found[1])
