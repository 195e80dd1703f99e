"""Graders of a reply: by rule (answers.py, structured.py), by judges (judging.py) and by embeddings (similarity.py).

A grader is a function of a reply and its row (functions.py). The built-in ones are exported here for use in your own.
The rules for short answers work in two steps: find the reply's final answer, then compare it by the answer's kind.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenhand.graders.built_in import (
        choice,
        contains,
        default,
        exact,
        f1,
        json_equal,
        json_schema,
        math,
        numeric,
        regex,
        tool_call,
    )

__all__ = [
    "choice",
    "contains",
    "default",
    "exact",
    "f1",
    "json_equal",
    "json_schema",
    "math",
    "numeric",
    "regex",
    "tool_call",
]


def __getattr__(name: str) -> Any:
    # On first use, so that a module of this package can be imported without the rest.
    if name in __all__:
        return getattr(import_module("evenhand.graders.built_in"), name)
    raise AttributeError(f"module 'evenhand.graders' has no attribute '{name}'")
