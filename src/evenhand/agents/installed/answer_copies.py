"""Recognising a file that holds a benchmark's questions or answers, whatever its name and format."""

import gzip
import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from evenhand.graders.mentions import SMALL_WORDS, UNSPACED
from evenhand.inputs.rows import WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

READ_BYTES, MOST_PROBLEMS, MANY = 4 * 2**20, 50_000, 20
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".ods", ".parquet", ".arrow", ".feather", ".ipynb"}
_COLUMNAR = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
# Pictures, sound, video and fonts. Searching them, or a compressed PDF, is slow and can find no text.
_MEDIA = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....(?:WEBP|WAVE)|\0...ftyp|ID3[\2-\4]|OggS\0|wOF[F2]\0")
# What formats put between cells, or escape inside them. The pieces between these are written alike in all.
_BREAKS = re.compile(r"""\\+[nrt]?|[\x00-\x1f,;:|"'<>&/]""")
_ESCAPES = re.compile(r"\\u([0-9a-fA-F]{4})|&#([0-9]{3,5});")
_WORD = re.compile(r"<[^<>]{1,999}>|([^\W_]+)")
_TERM = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_ASKS = re.compile(
    r"[?？]|(?:^|(?<=[,;:|\t\"'>])) ?(?:wh(?:at|ich|o|en|ere|y)|how|name|give|list|state|tell|find|compute|calculate) "
    r"[^\n\t?？\"<]{8,300}+(?![?？])",
    re.MULTILINE,
)
_ENDS_A_TEXT = re.compile(r'[\n\t?？。"|>]|[.!] ')
_NEAR, _COMMON, _MOST_ASKED = 200, 50, 20_000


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
    has_rows: bool
    """It has at least one answer beside its id or its question, which may be reworded."""

    @property
    def is_copy(self) -> bool:
        return self.is_much or self.is_key or self.has_rows


class _Rows:
    """Finds an answer beside its question. A document that only states the fact asks nothing, and is no copy."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems = [p for p in problems if p.solution]
        self._by_term: dict[str, list[int]] = defaultdict(list)
        for at, problem in enumerate(self._problems):
            for term in _terms(_question(problem)):
                self._by_term[term].append(at)

    def beside(self, text: str, name: str, problem: Problem) -> bool:
        """Whether the answer stands near this piece of its question, or its id."""
        at, reach = text.find(name), _NEAR + len(_question(problem)) * (name != problem.id.casefold())
        before = text[max(at - reach, 0) : at].rpartition("\n")[2]
        return _has_answer(f"{before} {text[at + len(name) : at + len(name) + reach]}", problem)

    def reworded(self, text: str) -> bool:
        """Whether something is asked with half of a question's words, and its answer follows."""
        for found in islice(_ASKS.finditer(text), _MOST_ASKED):
            is_mark = len(found[0]) == 1
            asked = _ENDS_A_TEXT.split(text[max(found.start() - 400, 0) : found.start()])[-1] if is_mark else found[0]
            terms = _terms(asked)
            telling = (some for term in sorted(terms) if len(some := self._by_term.get(term, ())) <= _COMMON)
            # In a row of a CSV file, the answer is part of what was matched.
            after = text[found.end() if is_mark else found.start() : found.end() + _NEAR]
            for at, _ in Counter(at for some in telling for at in some).most_common(3):
                own = _terms(_question(problem := self._problems[at]))
                shared = len(own & terms)
                if shared > 1 and 2 * shared >= len(own) and 3 * shared >= len(terms) and _has_answer(after, problem):
                    return True
        return False


def _question(problem: Problem) -> str:
    return problem.fields.get("question", problem.instruction)


def _terms(text: str) -> set[str]:
    """The words that carry meaning, cut short so that their endings do not count."""
    words = (word for word in _TERM.findall(text[:2000].casefold()) if word not in SMALL_WORDS)
    return {word.removesuffix("s")[:6] if word.isalpha() else word for word in words}


def _has_answer(text: str, problem: Problem) -> bool:
    answer = _TERM.findall(_plain(problem.solution[:_NEAR]))[:8]
    if len(answer) == 1 and re.fullmatch("[a-z]", answer[0]):
        # An option's letter is also a word, so it counts only as a cell of its own.
        return bool(re.search(rf"""(?m)(?:^|[,;:|\t"'(>]) ?{answer[0]}(?:$|[,;.|\t\r"')<])""", text))
    return bool(answer) and set(answer) <= set(_TERM.findall(text))


class AnswerCopies:
    """Knows each question by the longest piece of it that no other question has."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        some = list(islice(problems, MOST_PROBLEMS))
        by_question = {_question(p): p for p in some}
        asked = [(_pieces(text), p) for text, p in by_question.items()]
        counts = Counter(piece for pieces, _ in asked for piece in pieces)
        own = (([one for one in sorted(pieces) if counts[one] == 1 and len(one) > 2], p) for pieces, p in asked)
        known = {max(pieces, key=len): p for pieces, p in own if pieces}
        self._questions, self._rows = set(known), _Rows(some)
        self._names = {piece: p for piece, p in known.items() if len(piece) >= 12}
        # An id that is a plain word or number may stand in any file.
        self._names |= {p.id.casefold(): p for p in some if not (p.id.isalpha() or p.id.isdigit() or len(p.id) < 3)}
        self._answers = {max(sorted(pieces), key=len) for p in some if (pieces := _pieces(p.solution))}
        self._sample = sorted(piece for piece in self._questions if len(piece) >= 12)[:100]
        self._answer_words = Counter(word for p in some for word in _words(p.solution)) if some[2:] else Counter[str]()
        self._ids = {p.id.casefold() for p in some if not p.id.isdigit()}
        ids = (word for p in some for word in _words(p.id))
        # A workbook numbers its texts.
        self._key_words = {*self._answer_words, *ids, *map(str, range(2 * len(some) + 3)), "id", "answer", "answers"}
        self._key_length = 3 * self._answer_words.total() + 12 * len(some)

    def overlap(self, file: Path, content: bytes) -> Overlap:
        """Measure how much of the questions and answers a file holds. `content` is what `unpacked` gives."""
        if _MEDIA.match(content) or (content.startswith(b"%PDF-") and b"/FlateDecode" in content):
            return Overlap(0, is_much=False, is_table=False, has_answers=False, is_key=False, has_rows=False)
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
        return Overlap(found, is_much, is_table, has_answers, self._is_key(text, pieces), self._has_rows(text, pieces))

    def _has_rows(self, text: str, pieces: set[str]) -> bool:
        plain, named = _plain(text).replace("\\n", "\n"), sorted(pieces & self._names.keys())[:100]
        return any(self._rows.beside(plain, name, self._names[name]) for name in named) or self._rows.reworded(plain)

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
