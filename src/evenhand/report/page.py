"""The HTML report: one file, with no script. Its styles, plots and sections are parts that other pages can use."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evenhand.comparison.key_fields import unknown_in_words
from evenhand.records import words
from evenhand.records.comparison import Comparison
from evenhand.records.key import Key
from evenhand.records.outcome import Outcome
from evenhand.records.text import printable
from evenhand.report import overview
from evenhand.report.comparison import comparison_view
from evenhand.report.run import ballots, run_view
from evenhand.steps.tables import shown_plans

MAX_BARS, MAX_POINTS, MAX_ENTRIES = 21, 50, 12
OUTCOME_NAMES = {outcome: outcome.replace("_", " ").capitalize() for outcome in Outcome}


def write(found: overview.Overview) -> Iterator[str]:
    return _page("report.html", found=found, view=run_view(found.result))


def write_comparison(found: Comparison) -> Iterator[str]:
    return _page("comparison.html", found=found, view=comparison_view(found))


def _page(template: str, **values: object) -> Iterator[str]:
    style = styles()
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment().get_template(template).generate(values, style=Markup(style), style_hash=allowed)


def styles() -> str:
    return (files(__package__) / "templates" / "style.css").read_text(encoding="utf-8")


@cache
def environment() -> Environment:
    """The templates, whose macros draw a view, an `Overview` or a `Block`. The web app uses them too."""
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    filters = (words.usd, words.percent, words.duration, words.counted, words.span, overview.clipped)
    pages.filters["unknown_in_words"] = unknown_in_words
    pages.filters |= {word.__name__: word for word in filters} | {"number": "{:,}".format, "at": _at}
    helpers = (ballots, shown_plans, bars, points, key_rows)
    pages.globals |= {helper.__name__: helper for helper in helpers}
    pages.globals |= {"SCRIPTED": words.SCRIPTED, "OUTCOME_NAMES": OUTCOME_NAMES}
    return pages


def _shown(value: Any) -> Any:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(overview.clipped(value, overview.LONG)) if plain else value


def _at(share: float) -> str:
    """Write a position in a plot as a percentage, so that the plot fits any width and its text keeps its size."""
    return f"{100 * share:.2f}%"


def bars(counts: list[int]) -> list[tuple[str, int]]:
    """Return a histogram's labels and heights. No passes and all passes each have a bar of their own."""
    k = len(counts) - 1
    step = max(-(-(k - 1) // (MAX_BARS // 2 - 2)), 1) if k >= MAX_BARS else 1
    ranges = [(0, 0), *((low, min(low + step, k) - 1) for low in range(1, k, step)), (k, k)]
    return [(f"{low}–{high}" if high > low else str(low), sum(counts[low : high + 1])) for low, high in ranges]


def points(rates: dict[str, float]) -> list[tuple[int, float]]:
    """Choose the points of a pass@j curve that are drawn."""
    k = len(rates)
    return [(j, rates[str(j)]) for j in sorted({*range(1, min(k, 10)), *range(1, k, -(-k // MAX_POINTS)), k})]


def key_rows(key: Key) -> Iterator[tuple[str, list[str]]]:
    """Yield each known field of the comparison key that has a value, with a line for each of its values."""
    for name, value in key.model_dump(mode="json", exclude={"unknown", *key.unknown}).items():
        if not (lines := list(_leaves("", value))):
            continue
        more = [f"and {len(lines) - MAX_ENTRIES:,} more, in result.json"] if len(lines) > MAX_ENTRIES else []
        yield name.replace("_", " ").capitalize(), [words.short_hashes(line) for line in lines[:MAX_ENTRIES]] + more


def _leaves(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves(f"{path} {name}".lstrip(), part)
    elif isinstance(value, list) and any(isinstance(part, dict) for part in value):
        for part in value:
            yield from _leaves(path, part)
    elif value is not None and value is not False and value not in ([], ""):
        yield f"{path}{': ' if path else ''}{', '.join(map(str, value)) if isinstance(value, list) else value}"
