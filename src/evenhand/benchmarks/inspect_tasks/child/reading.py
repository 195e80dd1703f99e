"""Reads a solver's or a scorer's code without running it: which models it may call, and which values it gives."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from inspect_ai.model import Model

from .models import Use, named_in, use_of

_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()
_ITEMS = 200
_UNKNOWN = "a model"


def is_local(file: str | None) -> bool:
    """Whether a source file is the user's own, and not an installed package's."""
    if not file or not (path := Path(file)).is_file() or path.parent == Path(__file__).parent:
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not path.resolve().is_relative_to(_STANDARD)


class Reach:
    """All that can be reached from some objects: through closures and attributes, and the names in the task's code."""

    def __init__(self, roots: object, package: str) -> None:
        self._followed = (f"{package}.", "inspect_ai.scorer.")
        self.functions: list[FunctionType] = []
        self.models: list[Any] = []
        self.names: set[str] = set()
        seen, waiting = {}, [roots]
        while waiting:
            if id(one := waiting.pop()) not in seen:
                seen[id(one)] = one
                waiting += self._parts(one)

    def uses(self, *, scoring: bool) -> set[Use]:
        held = (use_of(model, scoring=scoring) for model in self.models)
        asked = (use for function in self.functions for use in _asked_for(function, scoring=scoring))
        found = {use for use in (*held, *asked) if use}
        # A scorer may ask for the model only to read its name.
        return found if not scoring or self.names & {"generate", "generate_loop"} else set()

    def _is_followed(self, module: str | None, file: str | None = None) -> bool:
        file = file or getattr(sys.modules.get(module or ""), "__file__", None)
        # Inspect names a task's file by its path.
        return f"{module}.".startswith(self._followed) or is_local(file or module)

    def _parts(self, one: Any) -> list[Any]:
        if isinstance(one, Model):
            self.models.append(one)
        elif isinstance(one, FunctionType):
            return self._of_function(one)
        elif isinstance(one, MethodType):
            return [one.__func__, one.__self__]
        elif isinstance(one, partial):
            return [one.func, one.args, one.keywords]
        elif isinstance(one, staticmethod | classmethod):
            return [one.__func__]
        elif type(one) in (dict, list, tuple, set):
            return list(one.values() if isinstance(one, dict) else one)[:_ITEMS]
        elif isinstance(one, type):
            return [*vars(one).values(), *one.__bases__] if self._is_followed(one.__module__) else []
        elif type(one).__module__.startswith(("inspect_ai.solver", "inspect_ai.tool")) or self._is_followed(
            type(one).__module__
        ):
            return [*getattr(one, "__dict__", {}).values(), type(one)]
        return []

    def _of_function(self, function: FunctionType) -> list[Any]:
        parts = [*_enclosed(function).values(), function.__defaults__, function.__kwdefaults__]
        if not self._is_followed(function.__globals__.get("__name__"), function.__code__.co_filename):
            return parts
        names = set(_names(function.__code__))
        self.functions.append(function)
        self.names |= names
        for found in (function.__globals__[name] for name in names if name in function.__globals__):
            if not isinstance(found, ModuleType):
                parts.append(found)
            elif self._is_followed(found.__name__):
                parts += [value for name, value in vars(found).items() if name in names]
        return parts


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _enclosed(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


@cache
def _tree(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes() if Path(file).is_file() else "")


def _calls(function: FunctionType, name: str) -> Iterator[ast.Call]:
    """The calls of that name in a function's source. None if that cannot be read, as for a notebook's."""
    if name not in _names(code := function.__code__):
        return
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        return
    for node in ast.walk(_tree(code.co_filename)):
        inside = isinstance(node, ast.Call) and first <= node.lineno < first + len(lines)
        if inside and isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name:
            yield node


def _argument(call: ast.Call, name: str) -> ast.expr | None:
    return next((one.value for one in call.keywords if one.arg == name), None)


def written_keys(scorer: Any) -> list[str]:
    """The keys of a scorer's value, if it spells out every value that it gives as a dict."""
    values = [_argument(call, "value") for call in _calls(scorer, "Score")] if isinstance(scorer, FunctionType) else []
    keys = [key for value in values for key in (value.keys if isinstance(value, ast.Dict) else [None])]
    names = [str(key.value) for key in keys if isinstance(key, ast.Constant)]
    return list(dict.fromkeys(names)) if len(names) == len(keys) else []


def _asked_for(function: FunctionType, *, scoring: bool) -> Iterator[Use]:
    """Each call of `get_model` in a function, with those of its arguments that can be known."""

    def value(node: ast.expr | None) -> Any:
        if isinstance(node, ast.Name):
            return (function.__globals__ | _enclosed(function)).get(node.id, _UNKNOWN)
        return node and (node.value if isinstance(node, ast.Constant) else _UNKNOWN)

    for call in _calls(function, "get_model"):
        model = value(next(iter(call.args), _argument(call, "model"))) or value(_argument(call, "default"))
        role = value(_argument(call, "role")) or ""
        if role == _UNKNOWN or not isinstance(role, str) or (model == _UNKNOWN and not role):
            yield Use(scoring=scoring)
        elif not isinstance(model, Model) and not str(model).startswith("mockllm/"):
            yield Use(role, named_in(model) if isinstance(model, str) else "", scoring)
