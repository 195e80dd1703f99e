"""The builder's fields: one for each of a recipe's options, and a few of a launch's own."""

from typing import Literal

from evenhand.benchmarks import BENCHMARKS, FORMS
from evenhand.options.recipe import OPTIONS, DeclaredOption, taken_by
from evenhand.records.base import Record

Kind = Literal["text", "many", "pairs", "choice", "switch", "toml", "rates"]
STEPS = ("Benchmark", "Agent", "Models", "Limits", "Review")


class Field(Record):
    name: str
    step: str
    group: str
    """Empty for those that are always in view."""
    label: str
    hint: str
    kind: Kind
    choices: tuple[str, ...]
    default: str


_KINDS: dict[object, Kind] = {tuple: "many", dict: "pairs", bool: "switch", Literal: "choice"}
_SPECIAL: dict[str, tuple[Kind, str]] = {
    "benchmark": (
        "many",
        f"A built-in one ({', '.join(BENCHMARKS)}), a table of questions or of SWE-bench instances, "
        f"a folder of tasks on the server (such as evenhand mine writes), {FORMS}, or module:object. "
        "Each one is a job of its own.",
    ),
    "price": ("rates", "For the API: the agent's model's, as IN,OUT. The builder gives each model its own."),
    "prices": ("rates", "USD per million tokens, for each model. Leave one empty to use the price shown."),
}
"""The options that the builder takes in another way than the command line does."""


def _of_option(declared: DeclaredOption) -> Field:
    option, kind = declared.option, _KINDS.get(declared.shape, "text")
    hint = f"{option.help} A line for each." if kind == "pairs" else option.help
    if option.arms == "repeat":
        kind, hint = "many", f"{hint} Add another to compare."
    kind, hint = _SPECIAL.get(declared.name, (kind, hint))
    return Field(
        name=declared.name,
        step=declared.group.form_step,
        group="" if option.in_view else declared.group.heading,
        label=option.label,
        hint=hint,
        kind=kind,
        choices=declared.choices,
        default=declared.shown_default,
    )


def _of_launch(name: str, label: str, kind: Kind, default: str = "", hint: str = "") -> Field:
    group = "Experiments and the queue"
    return Field(name=name, step="Limits", group=group, label=label, hint=hint, kind=kind, choices=(), default=default)


_ALL = [
    # The server chooses a run's folder.
    *(_of_option(declared) for name, declared in OPTIONS.items() if name != "out"),
    _of_launch(
        "separately",
        "Separate jobs",
        "switch",
        "off",
        "A job for each model, agent or value, in place of one experiment.",
    ),
    _of_launch("priority", "Priority", "text", "0", "The highest starts first."),
    _of_launch("vary", "What else may differ between arms", "many"),
    _of_launch("allow_budget_mismatch", "Allow budget mismatch", "switch", "off"),
    _of_launch("arms", "Arms", "toml", hint="[[arms]] tables in TOML, to compare any other option."),
]
FIELDS = {field.name: field for field in sorted(_ALL, key=lambda field: (STEPS.index(field.step), bool(field.group)))}
RESUME_FIELDS = [FIELDS[name] for name in taken_by("resume") if name != "max_usd"]
"""What the resume form offers beside the spending cap."""
