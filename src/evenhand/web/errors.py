"""Errors as the API reports them: an HTTP status, and the builder's step and field at fault."""

import re

from evenhand.records.base import Record
from evenhand.records.errors import EvenhandError, InputError, KeyMismatchError
from evenhand.records.varied import VariedField
from evenhand.web.form import FIELDS
from evenhand.web.wording import for_page


class NotFoundError(EvenhandError):
    """Nothing has that id (404)."""


class ConflictError(EvenhandError):
    """The request cannot be carried out in the present state (409)."""


class BusyError(EvenhandError):
    """The server is busy, and the request can be repeated shortly (429)."""


class Refusal(Record):
    """The body of an error response."""

    detail: str
    step: str | None = None
    field: str | None = None
    """The option at fault, where one is."""
    differences: tuple[VariedField, ...] = ()
    """For a refused comparison, the fields of the key that differ."""


def status_of(error: EvenhandError) -> int:
    statuses = {InputError: 422, NotFoundError: 404, BusyError: 429}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 409)


def refusal(error: EvenhandError, on_mismatch: str | None = None) -> Refusal:
    differences = tuple(error.fields) if isinstance(error, KeyMismatchError) else ()
    option = error.option if isinstance(error, InputError) else on_mismatch if differences else None
    step = FIELDS[option].step if option in FIELDS else None
    return Refusal(detail=for_page(str(error)), field=option, step=step, differences=differences)


def with_field(error: InputError) -> InputError:
    """Point the error at the field whose flag its message names, if that is in the same step of the builder."""
    flags = [flag.replace("-", "_") for flag in re.findall(r"(?<![\w-])--([a-z][a-z-]*)", str(error))]
    named = [flag for flag in flags if flag in FIELDS]
    if error.option in FIELDS:
        named = [flag for flag in named if FIELDS[flag].step == FIELDS[error.option].step]
    if error.option in (None, "benchmark", "agent", "model") and named:
        error.option = named[0]
    return error
