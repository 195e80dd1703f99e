"""Render templates as pages, and as the events that keep their regions current."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import orjson
from fastapi import Request
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup
from starlette.concurrency import run_in_threadpool
from starlette.responses import HTMLResponse, Response

from evenhand.comparison.key_fields import factor_name, field_name
from evenhand.records.dialogue import readable, transcript_of
from evenhand.records.layout import short_time
from evenhand.records.text import printable
from evenhand.records.words import short_hashes
from evenhand.report import page as reports
from evenhand.report.run import run_view
from evenhand.report.unit import unit_facts
from evenhand.steps.tables import unit_table
from evenhand.store.seen import id_of
from evenhand.web import events, wording
from evenhand.web.form import RESUME_FIELDS
from evenhand.web.traits import budgets_in_words


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_rendered(request, template, values, {}), status)


async def live_page(request: Request, template: str, look: events.Poll) -> Response:
    """Return the page or, to an EventSource, a stream of its regions as they change."""

    def regions() -> tuple[dict[str, Any], bool]:
        (values, more), found = look(), dict[str, str]()
        _rendered(request, template, values | {"live": more}, found)
        return found, more

    if "text/event-stream" in request.headers.get("accept", ""):
        return await events.stream(request, regions, only_changes=True)
    values, more = await run_in_threadpool(look)
    return await run_in_threadpool(page, request, template, 200, **values, live=more)


def url(path: str, **query: Any) -> str:
    """Add a query to a path, leaving out the empty values."""
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def _rendered(request: Request, template: str, values: dict[str, Any], regions: dict[str, str]) -> str:
    def region(name: str, caller: Callable[[], str]) -> Markup:
        regions[name] = str(inside := caller())
        return Markup('<div data-region="{}">{}</div>').format(name, inside)

    theme = request.cookies.get("evenhand_theme")
    frame = {
        "region": region,
        "live": False,
        "path": request.scope["path"],
        "theme": theme if theme in ("light", "dark") else None,
    }
    return _environment().get_template(template).render(frame | values)


@cache
def _environment() -> Environment:
    """The reports' Jinja environment, with the app's templates added and no limit on a text's length."""
    shared = reports.environment()
    assert shared.loader
    pages = shared.overlay(loader=ChoiceLoader([PackageLoader(__package__), shared.loader]), finalize=_shown)
    pages.auto_reload = False
    pages.filters = shared.filters | {"when": _when, "indented": _indented, "short_time": short_time}
    pages.globals = {**shared.globals, "steps_of": unit_table, "readable": readable, "transcript_of": transcript_of}
    pages.globals |= {"url": url, "id_of": lambda folder: id_of(Path(folder)), "unit_facts": unit_facts}
    pages.globals |= {"ids_of": lambda folders: [id_of(Path(one)) for one in folders], "BOXES": wording.COMPARE_BOXES}
    pages.globals["RESUME_FIELDS"] = RESUME_FIELDS
    pages.globals["view_of"] = lambda result: run_view(result).reworded(wording.for_page)
    words = (wording.for_page, short_hashes, factor_name, field_name, budgets_in_words)
    pages.filters |= {word.__name__: word for word in words}
    return pages


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _when(moment: str | float) -> str:
    """Format a time in the server's zone."""
    when = datetime.fromisoformat(moment) if isinstance(moment, str) else datetime.fromtimestamp(moment)
    return f"{when.astimezone():%Y-%m-%d %H:%M}"


def _indented(body: Any) -> str:
    """Indent JSON for reading. A stream, or any other text, stays as it came."""
    try:
        value = orjson.loads(body) if isinstance(body, str) else body
        return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return str(body)
