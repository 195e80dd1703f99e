"""A summary in Markdown, as for a pull request or a CI job's page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from evenhand.records.comparison import Comparison
from evenhand.records.layout import Block, Row
from evenhand.records.text import printable
from evenhand.records.words import counted
from evenhand.report.comparison import ComparisonView, comparison_view
from evenhand.report.overview import LONG, Overview, clipped
from evenhand.report.run import run_view

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#$!]|(?<!pass)@|@(?!\d+ )|^[-+=]|:(?=\S)|(?<=www)\.")
_FIGURE = re.compile(r"[-+]?[\d.]*")
_NUMBERED = re.compile(r"^(\d+)(?=[.)](?: |$))")


def write(found: Overview) -> Iterator[str]:
    return (f"{line}\n" for line in _lines(found))


def _lines(found: Overview) -> Iterator[str]:
    result, view = found.result, run_view(found.result)
    yield f"# {text(view.title)}\n"
    if view.scripted:
        yield f"> {view.scripted}\n"
    (label, said), *rows = view.score_rows()
    yield f"**{label}: {text(said)}**\n"
    yield from _list(rows)
    for count, example in view.causes.values():
        yield f"  - {count}, such as {code(example)}" if example else f"  - {count}"
    yield from _list(view.closing_rows())
    for block in view.tables:
        yield from _block(block)
    yield from _notes(view.notes)

    yield f"\n## Problems lost{'' if result.score else ' so far'}\n"
    yield f"{found.problems_lost:,} of {counted(result.problems, 'problem')} had a miss."
    if found.lost:
        yield ""
    for attempts, (miss, *_) in found.lost:
        why = f"{miss.cause or miss.outcome}{': ' + code(miss.detail) if miss.detail.strip() else ''}"
        yield f"- {code(attempts.problem)}: missed {attempts.misses} of {result.k}; {why}"
    if found.also_lost:
        yield f"- also {', '.join(map(code, found.also_lost))}"
    if rest := found.problems_lost - len(found.lost) - len(found.also_lost):
        yield f"- and {rest:,} more, which the CSV export lists"


def write_comparison(found: Comparison) -> Iterator[str]:
    return (f"{line}\n" for line in _comparison(comparison_view(found)))


def _comparison(view: ComparisonView) -> Iterator[str]:
    yield f"# {text(view.comparison.benchmark)}: comparison\n"
    yield from (f"> {text(caution)}\n" for caution in (*view.cautions, view.scripted) if caution)
    yield f"**{text(view.verdict)}**"
    if view.stopping:
        yield f"\n{text(view.stopping)}"
    if view.why:
        yield f"\n{text(view.why)}"
    if view.gate:
        yield f"\n**{text(view.gate.summary)}**"
    for block in view.blocks:
        yield from _block(block)
    yield from _notes(view.notes)


def _notes(notes: Sequence[str]) -> Iterator[str]:
    if notes:
        yield "\n## Notes\n"
        yield from (f"- {text(note)}" for note in notes)


def _block(block: Block) -> Iterator[str]:
    yield f"\n## {text(block.title)}\n"
    if block.lead:
        yield f"{text(block.lead)}\n"
    if block.text:
        header, *rows = ([cell if _FIGURE.fullmatch(cell) else text(cell) for cell in row] for row in block.rows)
        rule = [":--" if column in block.text else "--:" for column in range(len(header))]
        yield from (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    else:
        yield from _list(block.rows)
    if block.remarks:
        yield ""
        yield from _list(block.remarks)
    if block.more:
        yield f"\n{block.more}"


def _list(rows: Iterable[Row]) -> Iterator[str]:
    for label, said in rows:
        indent = "  " if label[:1] in ("", " ") else ""
        yield f"{indent}- {text(label)}: {text(said)}" if label else f"{indent}- {text(said)}"


def text(words: str) -> str:
    """Escape the words, so that they stay plain text on one line."""
    escaped = _MARKUP.sub(lambda match: f"\\{match[0]}", _one_line(clipped(words, LONG)))
    return _NUMBERED.sub(r"\1\\", escaped)


def code(words: str) -> str:
    """Put text in a code span, where a host makes no link and no mention of what a model wrote."""
    line = _one_line(clipped(words)) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if len(fence) > 1 else f"`{line}`"


def _one_line(words: str) -> str:
    return printable(" ".join(words.split()))
