"""Reading JSON and tool calls from a reply, and comparing them."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

NO_JSON = object()
"""What `json_in` returns for a reply that gives no one JSON value. None is JSON's null."""
_FENCED = re.compile(r"(?ms)^[ \t]*```[\w-]*[ \t]*\n(.*?)^[ \t]*```")
_ARGUMENTS = ("arguments", "args", "input", "parameters")


class Call(NamedTuple):
    name: str
    arguments: Any


def parsed(text: str) -> Any:
    """The JSON value that the whole text is, or NO_JSON. An object that repeats a key is not one value."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return found

    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        return json.loads(text, object_pairs_hook=once_each, parse_constant=int)
    except (ValueError, RecursionError):
        return NO_JSON


def json_in(reply: str) -> Any:
    """The one JSON value that a reply gives: as all of it, in code fences, or amid prose."""
    if (whole := parsed(reply)) is not NO_JSON:
        return whole
    fenced = _FENCED.findall(reply) if reply.count("```") <= 100 else []
    if values := [value for value in map(parsed, fenced) if value is not NO_JSON]:
        return values[0] if all(same(value, values[0]) for value in values) else NO_JSON
    start = re.search(r"[\[{]", reply)
    return parsed(reply[start.start() : reply.rfind("]" if start[0] == "[" else "}") + 1]) if start else NO_JSON


def same(given: Any, expected: Any, padded: bool = False) -> bool:
    """Equality as JSON has it: keys in any order, 1 and 1.0 alike, and true not 1.

    With `padded`, a field that is expected to be null may also be left out.
    """
    if isinstance(expected, dict):
        alike = isinstance(given, dict) and (
            given.keys() <= expected.keys() if padded else given.keys() == expected.keys()
        )
        return alike and all(same(given.get(name), part, padded) for name, part in expected.items())
    if isinstance(expected, list):
        alike = isinstance(given, list) and len(given) == len(expected)
        return alike and all(same(one, part, padded) for one, part in zip(given, expected, strict=True))
    return isinstance(given, bool) == isinstance(expected, bool) and bool(given == expected)


@lru_cache(maxsize=256)
def validator(schema: str) -> Any:
    """Make a validator from a JSON Schema's text. Raises ValueError if that is none."""
    from jsonschema import SchemaError, validators
    from referencing import Registry

    if not isinstance(value := parsed(schema), dict):
        raise ValueError("it is not a JSON object")
    kind = validators.validator_for(value, default=validators.Draft202012Validator)
    try:
        kind.check_schema(value)
    except SchemaError as error:
        raise ValueError(f"at {error.json_path}, {error.message[:200]}") from None
    # With a registry of its own, it fetches no schema that a $ref names.
    return kind(value, registry=Registry())


def flaw_in(value: Any, schema: str) -> str | None:
    """Say why a value is not valid under a schema."""
    try:
        error = next(validator(schema).iter_errors(value), None)
    except RecursionError:
        return "it is nested too deep"
    return error and f"at {error.json_path}, {error.message[:200]}"


def calls_in(value: Any) -> list[Call] | None:
    """Read one tool call or a list of them, as any provider writes them. None if the value is something else."""
    if isinstance(value, dict) and "tool_calls" in value:
        value = value["tool_calls"] or []
    calls = []
    for one in value if isinstance(value, list) else [value]:
        if isinstance(one, dict):
            one = next((one[name] for name in ("function", "functionCall") if isinstance(one.get(name), dict)), one)
        if not isinstance(one, dict) or not isinstance(one.get("name"), str):
            return None
        field = next((name for name in _ARGUMENTS if name in one), None)
        if field is None and one.keys() - {"name", "id", "type"}:
            return None
        arguments = one[field] if field else {}
        arguments = parsed(arguments or "{}") if isinstance(arguments, str) else arguments
        calls.append(Call(one["name"], without_nulls(arguments)))
    return calls


def without_nulls(value: Any, depth: int = 100) -> Any:
    """Drop the fields that are null. Parquet gives each object the fields of all the others in that way."""
    if isinstance(value, dict) and depth:
        return {name: without_nulls(part, depth - 1) for name, part in value.items() if part is not None}
    return [without_nulls(part, depth - 1) for part in value] if isinstance(value, list) and depth else value


def unmatched(given: Sequence[Call], expected: Sequence[Call]) -> tuple[list[Call], list[Call]]:
    """Pair equal calls, in any order. Returns those that are left over on each side."""
    extra, missing = list(given), []
    for call in expected:
        equal = (at for at, one in enumerate(extra) if one.name == call.name and same(one.arguments, call.arguments))
        if (at := next(equal, None)) is None:
            missing.append(call)
        else:
            del extra[at]
    return extra, missing
