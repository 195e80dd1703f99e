"""Recipes from TOML and from flags, and back to TOML."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evenhand.inputs.rows import plain_name
from evenhand.inputs.text import read_text
from evenhand.records.errors import InputError, suggest
from evenhand.records.price import PriceOverride
from evenhand.records.recipe import Recipe

MAX_BYTES = 2**20
_PATHS = [name for name, field in Recipe.model_fields.items() if field.annotation == Path | None]
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".gz", ".xlsx"}
_LONG_STRING = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'', re.DOTALL)
_BACKSLASH_HINT = "Write a path with / or in single quotes, since \\ inside double quotes starts an escape."


def read_recipe(path: Path) -> dict[str, Any]:
    """The options that the file sets, each one checked. Flags may add the rest, the benchmark included."""
    text = read_text(path, MAX_BYTES)
    values: dict[str, Any] = {}
    spelt: dict[str, str] = {}

    def refuse(message: str, *keys: str | int) -> InputError:
        return InputError(f"{path}, line {_line_of(text, keys)}: {message}")

    for key, value in _parse(text, path).items():
        name = plain_name(key).lstrip("_")
        if name not in Recipe.model_fields:
            flat = " Options stand at the top of the file, under no [heading]." * isinstance(value, dict)
            raise refuse(f"unknown key '{key}'.{suggest(name, Recipe.model_fields)}{flat}", key)
        if name in values:
            raise refuse(f"'{key}' sets the same option as '{spelt[name]}'. Remove one.", key)
        if isinstance(value, str) and re.search(r"[\x00-\x1f]", value.strip(" ")):
            raise refuse(f"{key} holds a control character: {value!r}. {_BACKSLASH_HINT}", key)
        values[name], spelt[name] = value, key
    if not values:
        raise InputError(f'{path} sets no option. A recipe starts with a line such as benchmark = "gsm8k".')
    try:
        recipe = Recipe.model_validate({"benchmark": "given later"} | values)
    except ValidationError as invalid:
        error = _cause(invalid)
        name = str(error["loc"][0])
        raise refuse(_explain(error, name), spelt[name], *error["loc"][1:]) from None
    return _anchored({name: getattr(recipe, name) for name in values}, path.expanduser().parent)


def make_recipe(values: Mapping[str, Any]) -> Recipe:
    """From options by name, as text or as typed values. None means not given."""
    try:
        return Recipe.model_validate({name: value for name, value in values.items() if value is not None})
    except ValidationError as invalid:
        error = _cause(invalid)
        raise InputError(_explain(error, _flag(str(error["loc"][0])))) from None


def recipe_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(recipe.model_dump(mode="json", exclude_defaults=True))


def is_agent_file(agent: str) -> bool:
    """An agent.toml, or its folder."""
    return not re.match(r"(command|replay):", agent) and (
        "/" in agent or agent.lower().endswith(".toml") or agent == "."
    )


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. A recipe needs three levels at most.") from None
    except (ValueError, ArithmeticError) as error:
        at = re.search(r"at line (\d+)", str(error))
        number = int(at[1]) if at else text.rstrip().count("\n") + 1
        line = text.split("\n")[number - 1].strip()
        if odd := re.search(r"[^\S \t]|[\u200b“”‘’]", line):
            what = unicodedata.name(odd[0], "control character").lower()
            raise InputError(f"{path}, line {number}: not valid TOML. Retype the {what} as a plain one.") from None
        hint = 'Write one `key = value` a line, each key once, with text in straight quotes: model = "name".'
        raise InputError(
            f"{path}, line {number}: not valid TOML: {error}. The line reads {line[:200]!r}. "
            + (_BACKSLASH_HINT if "\\" in line else hint)
        ) from None


def _line_of(text: str, keys: tuple[str | int, ...]) -> int:
    """Where a key, or failing that the nearest key above it, is set. tomllib keeps no positions."""
    text = _LONG_STRING.sub(lambda string: "\n" * string[0].count("\n"), text)
    position = 0
    for key in keys:
        pattern = rf"""^(?![ \t]*#)(?:[ \t\[]*|.*[.{{,][ \t]*)["']?{re.escape(str(key))}["']?[ \t]*[=.\]]"""
        if found := re.compile(pattern, re.MULTILINE).search(text, position):
            position = found.start()
    return text.count("\n", 0, position) + 1


def _cause(invalid: ValidationError) -> ErrorDetails:
    """A misspelt key comes first, since it is why another is missing."""
    return min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")


def _flag(name: str) -> str:
    if name in ("benchmark", "prices") or name not in Recipe.model_fields:
        return name
    return "-k" if name == "k" else f"--{name.replace('_', '-')}"


def _explain(error: ErrorDetails, option: str) -> str:
    *outer, last = (str(part) for part in error["loc"])
    name = ".".join([option, *(part for part in error["loc"][1:] if isinstance(part, str))])
    if error["type"] == "missing":
        return f"{name} is missing."
    if error["type"] == "extra_forbidden":
        if outer and last in Recipe.model_fields:
            return f"unknown key '{name}'. Move '{last}' above the first [heading]."
        return f"unknown key '{name}'.{suggest(last, (PriceOverride if outer else Recipe).model_fields)}"
    given = error["input"]
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if last == "[key]":
        return f"{option}: {reason}."
    if isinstance(given, dict | list):
        return f"{name}: {reason}."
    shown = repr(given) if isinstance(given, str) else str(given)
    return f"{name} cannot be {shown[:200]}: {reason}."


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A recipe means the same from whichever folder it is run."""

    def beside(path: str | Path) -> Path:
        return folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)

    values |= {name: beside(values[name]) for name in _PATHS if values.get(name)}
    if (agent := values.get("agent") or "").startswith("replay:") and agent != "replay:":
        values["agent"] = f"replay:{beside(agent.removeprefix('replay:'))}"
    elif is_agent_file(agent):
        values["agent"] = str(beside(agent))
    if _names_a_file(benchmark := values.get("benchmark", ""), folder):
        values["benchmark"] = str(beside(benchmark))
    return values


def _names_a_file(benchmark: str, folder: Path) -> bool:
    # A bare word stays a name, even beside a folder of that name, which often holds that benchmark's data.
    exists = os.path.isfile(folder / benchmark)  # noqa: PTH113 (Path.is_file raises for an overlong name)
    if ":" in benchmark:
        return exists
    return benchmark == "." or "/" in benchmark or Path(benchmark).suffix.lower() in _TABLE_SUFFIXES or exists
