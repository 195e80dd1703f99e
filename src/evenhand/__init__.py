"""Evenhand benchmarks LLM agents. These names are its Python API; docs/python.md shows their use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenhand.records.audit import Audit
    from evenhand.records.benchmark import Benchmark, BenchmarkInfo, Grading
    from evenhand.records.call import Call, Endpoint, Role
    from evenhand.records.check import Check, Finding, Status
    from evenhand.records.comparison import Comparison
    from evenhand.records.errors import EvenhandError, InputError, KeyMismatchError, SandboxError
    from evenhand.records.outcome import Cause, Outcome
    from evenhand.records.problem import Problem, Snapshot
    from evenhand.records.progress import Progress
    from evenhand.records.recipe import Recipe
    from evenhand.records.result import Result
    from evenhand.records.sandbox import Limits, Sandbox
    from evenhand.records.unit import UnitResult
    from evenhand.runner.audit import audit
    from evenhand.runner.compare import compare
    from evenhand.runner.exporting import export, export_text
    from evenhand.runner.importing import import_results
    from evenhand.runner.reading import Run, show
    from evenhand.runner.runs import resume, run

__all__ = [
    "Audit",
    "Benchmark",
    "BenchmarkInfo",
    "Call",
    "Cause",
    "Check",
    "Comparison",
    "Endpoint",
    "EvenhandError",
    "Finding",
    "Grading",
    "InputError",
    "KeyMismatchError",
    "Limits",
    "Outcome",
    "Problem",
    "Progress",
    "Recipe",
    "Result",
    "Role",
    "Run",
    "Sandbox",
    "SandboxError",
    "Snapshot",
    "Status",
    "UnitResult",
    "audit",
    "compare",
    "export",
    "export_text",
    "import_results",
    "resume",
    "run",
    "show",
]

_RECORDS = (
    "errors",
    "audit",
    "benchmark",
    "call",
    "check",
    "comparison",
    "outcome",
    "problem",
    "progress",
    "recipe",
    "result",
    "sandbox",
    "unit",
)
_HOMES = (*(f"records.{name}" for name in _RECORDS), "runner.reading", "runner.runs", "runner.compare", "runner.audit")
_HOMES += ("runner.importing", "runner.exporting")


def __getattr__(name: str) -> Any:
    # On first use, so that `evenhand --help` imports none of it.
    if name in __all__:
        modules = (import_module(f"evenhand.{home}") for home in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module 'evenhand' has no attribute '{name}'")
