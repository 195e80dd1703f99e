"""A Python function as a tool: its schema comes from its signature, and each call is validated and has a time limit.

A tool runs in a thread, on the agent's clock. The time limit cannot interrupt one long operation, such as `9**9**9`.
"""

import ctypes
import inspect
import re
from collections.abc import Callable
from concurrent.futures import Future
from copy import deepcopy
from functools import partial
from threading import Thread
from typing import Any, TypeVar, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from evenhand.benchmarks.conversation.state import as_json
from evenhand.records.dialogue import OfferedTool
from evenhand.records.errors import InputError

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# What all four protocols take. Gemini refuses a schema with any other keyword; calls are checked in full all the same.
_KEYWORDS = {"type", "description", "enum", "required", "minimum", "maximum", "minItems", "maxItems", "pattern"}
_DEEPEST = 16
SECONDS = 10.0
T = TypeVar("T")


class ToolError(Exception):
    """A tool refuses a call. The agent reads the message, and may try again."""


class ToolCrashError(Exception):
    """A tool failed in a way that is the benchmark's fault."""


class Tool:
    def __init__(self, function: Callable[..., Any], seconds: float = SECONDS) -> None:
        self._seconds = seconds
        self.function, self.name = function, getattr(function, "__name__", repr(function))
        if not _NAME.fullmatch(self.name) or not callable(function):
            raise InputError(f"A tool is a function with a name of up to 64 letters, digits and _. {self.name} is not.")
        if inspect.iscoroutinefunction(function):
            raise InputError(f"The tool {self.name} is async. A tool only works on the state, so make it a plain def.")
        if not (description := inspect.getdoc(function)):
            raise InputError(f"The tool {self.name} needs a docstring, which tells the agent what it does.")
        try:
            self._arguments = create_model(
                self.name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **_fields(function)
            )
            schema = self._arguments.model_json_schema()
            parameters = _inlined(schema, schema.get("$defs", {}), 0)
        except (PydanticUserError, NameError, TypeError) as error:
            raise InputError(f"The tool {self.name} cannot be described: {str(error).splitlines()[0]}") from error
        self.offered = OfferedTool(self.name, description, parameters)

    def use(self, state: Any, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Call the tool. Return its result as text, and whether that is an error."""
        try:
            # Copied, or the state could come to share a list with the record.
            checked = self._arguments.model_validate(deepcopy(arguments))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5])
            return f"Error: {'; '.join(faults)}.", True
        given = {str(field.alias): getattr(checked, name) for name, field in self._arguments.model_fields.items()}
        try:
            result = call_with_timeout(self._seconds, partial(self.function, state, **given))
        except HangError as error:
            raise ToolCrashError(f"The tool {self.name} {error}.") from None
        except KeyError as error:
            return f"Error: {error} was not found.", True
        except (ToolError, IndexError, ValueError, ArithmeticError) as error:
            return f"Error: {error}", True
        except Exception as error:
            raise ToolCrashError(f"The tool {self.name} crashed: {type(error).__name__}: {error}") from error
        try:
            return (result if isinstance(result, str) else "Done." if result is None else as_json(result)), False
        except (TypeError, ValueError) as error:
            raise ToolCrashError(f"The tool {self.name} returned what is not plain data: {error}") from error


def _fields(function: Callable[..., Any]) -> dict[str, Any]:
    parameters, hints = (
        list(inspect.signature(function).parameters.values()),
        get_type_hints(function, include_extras=True),
    )
    if not parameters:
        raise TypeError("its first parameter must take the state.")
    fields = {}
    for number, one in enumerate(parameters[1:]):
        if one.name not in hints or one.kind not in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            raise TypeError(f"give each parameter after the state a name and a type, as in `{one.name}: str`.")
        # By alias, since a model keeps names such as `json` and `copy` for itself.
        fields[f"p{number}"] = hints[one.name], Field(... if one.default is one.empty else one.default, alias=one.name)
    return fields


def _inlined(schema: dict[str, Any], named: dict[str, Any], depth: int) -> dict[str, Any]:
    if depth > _DEEPEST:
        raise TypeError(f"its arguments hold themselves, or nest more than {_DEEPEST} levels deep.")
    schema = named.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    options = [_inlined(one, named, depth + 1) for one in schema.get("anyOf", ()) if one.get("type") != "null"]
    kept: dict[str, Any] = options[0] if len(options) == 1 else {"anyOf": options} if options else {}
    kept |= {key: value for key, value in schema.items() if key in _KEYWORDS}
    if "format" in schema:
        kept["description"] = f"{kept.get('description', '')} Format: {schema['format']}.".lstrip()
    if "const" in schema:
        kept["enum"] = [schema["const"]]
    if "items" in schema:
        kept["items"] = _inlined(schema["items"], named, depth + 1)
    if "properties" in schema:
        kept["properties"] = {name: _inlined(one, named, depth + 1) for name, one in schema["properties"].items()}
    return kept


class HangError(Exception):
    """A function ran out of time. It may still be running, and may change what it was given."""


def call_with_timeout(seconds: float, function: Callable[[], T]) -> T:
    """Call one of a benchmark's functions in a thread, and raise HangError if it does not return in time."""
    ended: Future[T] = Future()

    def run() -> None:
        try:
            ended.set_result(function())
        except BaseException as error:
            ended.set_exception(error if isinstance(error, Exception) else RuntimeError(f"it raised {error!r}"))

    # A daemon, so that one that waits for ever cannot keep the process alive.
    thread = Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if ended.done():
        return ended.result()
    # An endless loop would slow every other unit. This ends it at its next line of Python.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    raise HangError(f"did not return within {seconds:g} s, the benchmark's tool_seconds")
