"""Recipes from TOML and from flags, and back to TOML."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from evenhand.inputs.folders import SUFFIXES
from evenhand.inputs.rows import plain_name
from evenhand.inputs.toml import BACKSLASH_HINT, TomlFile
from evenhand.options.inspect_tasks import anchored_task, is_inspect_task
from evenhand.options.recipe import OPTIONS, Recipe
from evenhand.records.errors import InputError, suggest
from evenhand.records.price import PriceOverride
from evenhand.records.words import reason_of

IN_PROCESS = "evenhand_function_"
"""Starts the name that `evaluate` gives a function of the calling process."""
_PATHS = [name for name, field in Recipe.model_fields.items() if field.annotation == Path | None]
_TABLE_SUFFIXES = {*SUFFIXES, ".txt", ".gz"}


class RecipeFile(TomlFile):
    def options(self, table: Mapping[str, Any], *within: str | int) -> dict[str, Any]:
        """Check and return the options that one of the file's tables sets."""
        if self.path.name == "task.toml" and self.path.expanduser().with_name("tests").is_dir():
            raise InputError(f"{self.path} is a task's settings, not a recipe. Give its folder, {self.path.parent}.")
        if not self.table:
            raise InputError(f'{self.path} sets no option. A recipe starts with a line such as benchmark = "gsm8k".')
        values: dict[str, Any] = {}
        spelt: dict[str, str] = {}
        for key, value in table.items():
            name = plain_name(key).lstrip("_")
            if name not in Recipe.model_fields:
                flat = " Options stand at the top of the file, under no [heading]." if isinstance(value, dict) else ""
                known = (*Recipe.model_fields, "arms", "vary")
                raise self.refuse(f"unknown key '{key}'.{suggest(name, known)}{flat}", *within, key)
            if name in values:
                raise self.refuse(f"'{key}' sets the same option as '{spelt[name]}'. Remove one.", *within, key)
            code = name in ("extra_body", "agent_body") or (name == "agent" and str(value).startswith("command:"))
            if isinstance(value, str) and not code and re.search(r"[\x00-\x1f]", value.strip(" ")):
                raise self.refuse(f"{key} holds a control character: {value!r}. {BACKSLASH_HINT}", *within, key)
            values[name], spelt[name] = value, key
        try:
            recipe = Recipe.model_validate({"benchmark": "given later"} | values)
        except ValidationError as invalid:
            error = _cause(invalid)
            name = str(error["loc"][0])
            raise self.refuse(_explain(error, name), *within, spelt[name], *error["loc"][1:]) from None
        return _anchored({name: getattr(recipe, name) for name in values}, self.path.expanduser().parent)


def read_recipe(path: Path) -> dict[str, Any]:
    """Return the options that the file sets. Flags may add the rest, the benchmark included."""
    file = RecipeFile(path)
    return file.options(file.table)


def make_recipe(values: Mapping[str, Any]) -> Recipe:
    """Build a recipe from options by name, given as text or as typed values. None means not given."""
    try:
        return Recipe.model_validate({name: value for name, value in values.items() if value is not None})
    except ValidationError as invalid:
        error = _cause(invalid)
        raise InputError(_explain(error, _flag(str(error["loc"][0])))) from None


def recipe_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(recipe.model_dump(mode="json", exclude_defaults=True))


def is_service(agent: str) -> bool:
    return agent.lower().startswith(("http://", "https://"))


def is_agent_file(agent: str) -> bool:
    """Return whether `--agent` is a path: of an agent.toml, of its folder, or FILE.py:function."""
    return not (re.match(r"(command|replay):", agent) or is_service(agent)) and (
        "/" in agent or agent.lower().endswith(".toml") or ".py:" in agent or agent == "."
    )


def _cause(invalid: ValidationError) -> ErrorDetails:
    """Choose the error to report. A misspelt option comes first, since it is why another is missing."""
    return min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")


def _flag(name: str) -> str:
    return OPTIONS[name].flag if name in OPTIONS and name != "benchmark" else name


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
    reason = reason_of(error)
    if last == "[key]":
        if given in OPTIONS:
            reason = f"'{given}' is an option, not a column. In a recipe, move it above the first [heading]"
        return f"{option}: {reason}."
    # Extra fields may hold a key.
    if isinstance(given, dict | list) or last == "extra_body":
        return f"{name}: {reason}."
    shown = repr(given) if isinstance(given, str) else str(given)
    return f"{name} cannot be {shown[:200]}: {reason}."


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Resolve relative paths against the recipe's folder, so that it means the same wherever it is run."""

    def beside(path: str | Path) -> Path:
        return folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)

    values |= {name: beside(values[name]) for name in _PATHS if values.get(name)}
    if (agent := values.get("agent") or "").startswith("replay:") and agent != "replay:":
        values["agent"] = f"replay:{beside(agent.removeprefix('replay:'))}"
    elif is_agent_file(agent):
        values["agent"] = str(beside(agent))
    if values.get("grader"):
        values["grader"] = grader_from(folder, values["grader"])
    if is_inspect_task(benchmark := values.get("benchmark", "")):
        values["benchmark"] = anchored_task(benchmark, folder)
    elif _names_a_file(benchmark, folder):
        values["benchmark"] = str(beside(benchmark))
    return values


def grader_from(folder: Path, grader: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
    """Name each grader whose module is a file in this folder by its path, so that it is found from any other."""

    def anchored(name: str) -> str:
        where, _, function = name.rpartition(":")
        file = folder / os.path.expanduser(where if where.endswith(".py") else f"{where}.py")  # noqa: PTH111
        return f"{file.absolute()}:{function}" if where and os.path.isfile(file) else name  # noqa: PTH113

    return tuple(map(anchored, grader)) if isinstance(grader, tuple) else grader and anchored(grader)


def _names_a_file(benchmark: str, folder: Path) -> bool:
    # A bare word stays a name, even beside a folder of that name, which often holds that benchmark's data.
    exists = os.path.isfile(folder / benchmark)  # noqa: PTH113 (Path.is_file raises for an overlong name)
    if ":" in benchmark:
        return exists
    return benchmark == "." or "/" in benchmark or Path(benchmark).suffix.lower() in _TABLE_SUFFIXES or exists
