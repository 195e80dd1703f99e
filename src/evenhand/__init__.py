"""Evenhand benchmarks LLM agents. These names are its Python API; docs/reference/python.md shows their use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evenhand.analysis.explaining import Explanation, explain
    from evenhand.analysis.overriding import override
    from evenhand.analysis.questioning import Findings, ask
    from evenhand.analysis.searching import search
    from evenhand.analysis.side_by_side import attempt, grid
    from evenhand.audits.agreement import agreement
    from evenhand.audits.audit import audit
    from evenhand.audits.records import Agreement, Audit
    from evenhand.comparison.compare import compare
    from evenhand.exchange.exporting import export, export_text
    from evenhand.exchange.importing import import_results
    from evenhand.forecasts.pilot import forecast
    from evenhand.forecasts.records import Forecast
    from evenhand.graders.judging import ask_judges
    from evenhand.graders.similarity import compare_embeddings
    from evenhand.notebook.evaluation import evaluate
    from evenhand.options.experiment import Experiment
    from evenhand.options.recipe import Recipe
    from evenhand.records.benchmark import Benchmark, BenchmarkInfo, Grading
    from evenhand.records.call import Call, Endpoint, Role
    from evenhand.records.check import Check, Finding, Status
    from evenhand.records.comparison import Comparison
    from evenhand.records.errors import (
        DamageError,
        EvenhandError,
        InputError,
        KeyMismatchError,
        SandboxError,
        SetupError,
    )
    from evenhand.records.outcome import Cause, Outcome
    from evenhand.records.problem import Problem, Snapshot
    from evenhand.records.reasons import Reason
    from evenhand.records.result import Result
    from evenhand.records.review import Requirement
    from evenhand.records.sandbox import Limits, Sandbox
    from evenhand.records.unit import UnitResult
    from evenhand.results.repairing import repair
    from evenhand.results.run import Run, show
    from evenhand.runner.experiments import ExperimentRun, experiment, resume_experiment, show_experiment
    from evenhand.runner.progress import Progress
    from evenhand.runner.regrade import regrade, regrade_experiment
    from evenhand.runner.runs import resume, run
    from evenhand.shards.merging import merge, merge_experiment
    from evenhand.steps.matching import match
    from evenhand.steps.matchings import Matching
    from evenhand.web.history import history, list_runs

__all__ = [
    "Agreement",
    "Audit",
    "Benchmark",
    "BenchmarkInfo",
    "Call",
    "Cause",
    "Check",
    "Comparison",
    "DamageError",
    "Endpoint",
    "EvenhandError",
    "Experiment",
    "ExperimentRun",
    "Explanation",
    "Finding",
    "Findings",
    "Forecast",
    "Grading",
    "InputError",
    "KeyMismatchError",
    "Limits",
    "Matching",
    "Outcome",
    "Problem",
    "Progress",
    "Reason",
    "Recipe",
    "Requirement",
    "Result",
    "Role",
    "Run",
    "Sandbox",
    "SandboxError",
    "SetupError",
    "Snapshot",
    "Status",
    "UnitResult",
    "agreement",
    "ask",
    "ask_judges",
    "attempt",
    "audit",
    "compare",
    "compare_embeddings",
    "evaluate",
    "experiment",
    "explain",
    "export",
    "export_text",
    "forecast",
    "grid",
    "history",
    "import_results",
    "list_runs",
    "match",
    "merge",
    "merge_experiment",
    "override",
    "regrade",
    "regrade_experiment",
    "repair",
    "resume",
    "resume_experiment",
    "run",
    "search",
    "show",
    "show_experiment",
]

# The lightest first, since a name is looked for in each in turn.
_HOMES = {
    "records": "errors benchmark call check comparison outcome problem result sandbox unit review reasons",
    "options": "recipe experiment",
    "graders": "judging similarity",
    "results": "run repairing",
    "comparison": "compare",
    "runner": "progress runs regrade experiments",
    "forecasts": "records pilot",
    "audits": "records audit agreement",
    "exchange": "importing exporting",
    "steps": "matching",
    "shards": "merging",
    "notebook": "evaluation",
    "analysis": "searching explaining side_by_side overriding questioning",
    "web": "history",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `evenhand --help` imports none of it.
    if name in __all__:
        modules = (import_module(f"evenhand.{where}.{home}") for where in _HOMES for home in _HOMES[where].split())
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module 'evenhand' has no attribute '{name}'")
