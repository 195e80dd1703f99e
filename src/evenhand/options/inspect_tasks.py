"""The options of an Inspect AI task, and how one is named."""

import json
import math
import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from evenhand.options.declaration import Need, Option, OptionGroup

PREFIX = "inspect:"
UNNAMED = "unnamed"
"""What `--model-role` calls the model that a solver asks for with no role and no name."""


def is_inspect_task(benchmark: str) -> bool:
    return benchmark.startswith(PREFIX)


def task_named(benchmark: str) -> tuple[str | None, str]:
    """Split `inspect:FILE.py[@TASK]` or `inspect:PACKAGE/TASK` into its file, if it has one, and the task's name."""
    name = benchmark.removeprefix(PREFIX).strip()
    found = re.fullmatch(r"(.*\.py)(?:@([^/]*))?", name, re.DOTALL)
    return (found[1], found[2] or "") if found else (None, name)


def anchored_task(benchmark: str, folder: Path = Path()) -> str:
    """The same task, with its file's whole path."""
    file, task = task_named(benchmark)
    if file is None:
        return benchmark
    path = folder / os.path.expanduser(file)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    return f"{PREFIX}{path.absolute()}{f'@{task}' if task else ''}"


def _as_yaml(value: object) -> str:
    """Write a typed value of a recipe's as the text that Inspect's -T reads back."""
    import yaml

    plain = json.loads(json.dumps(value, default=lambda one: float(one) if isinstance(one, Decimal) else str(one)))
    return yaml.safe_dump(plain, default_flow_style=True, width=math.inf).removesuffix("...\n").strip()


class InspectOptions(OptionGroup):
    heading, form_step = "An Inspect AI task", "Benchmark"

    task_arg: Annotated[
        dict[str, str],
        Option(
            "Task arguments",
            "NAME=VALUE",
            "An argument of the task's function, as Inspect's -T takes it.",
            key="agent",
            needs=(Need.INSPECT,),
        ),
    ] = Field(default_factory=dict)
    scorer: Annotated[
        str | None,
        Option(
            "Deciding score",
            "NAME",
            "The score that decides whether a sample passes: SCORER, or SCORER.FIELD. By default, the task's headline.",
            key="oracle",
            needs=(Need.INSPECT,),
        ),
    ] = None
    score_range: Annotated[
        str | None,
        Option(
            "Range of the score",
            "LOW,HIGH",
            "The scale of the deciding score, where the task does not say. Its mean is reported from 0 to 1.",
            key="oracle",
            needs=(Need.INSPECT,),
        ),
    ] = None
    min_score: Annotated[
        float | None,
        Field(allow_inf_nan=False),
        Option(
            "Least score that passes",
            "N",
            "The least score with which a sample passes. By default, only the highest does.",
            key="oracle",
            needs=(Need.INSPECT,),
        ),
    ] = None
    better: Annotated[
        Literal["higher", "lower"] | None,
        Option(
            "Which way is better",
            "higher|lower",
            "With lower, as for a score of harm, a sample passes with the lowest score, or below --min-score.",
            key="oracle",
            commands=("resume",),
            needs=(Need.INSPECT,),
        ),
    ] = None
    model_role: Annotated[
        dict[str, Literal["agent", "user", "judge"]],
        Option(
            "Roles of its models",
            "NAME=ROLE",
            "Whether a role or a model that the solver names is played by the agent, the user or the judge.",
            key="oracle",
            commands=("resume",),
            needs=(Need.INSPECT,),
        ),
    ] = Field(default_factory=dict)

    @field_validator("task_arg", "model_role", mode="before")
    @classmethod
    def _task_arguments(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: one if isinstance(one, str) else _as_yaml(one) for name, one in value.items()}
        if not isinstance(value, str | list | tuple):
            return value
        pairs: dict[str, str] = {}
        for one in [value] if isinstance(value, str) else value:
            name, equals, text = (part.strip() for part in str(one).partition("="))
            if not (name and equals):
                raise ValueError("give a name, = and a value")
            if name in pairs:
                raise ValueError(f"'{name}' is given twice")
            pairs[name] = text
        return pairs

    @field_validator("model_role")
    @classmethod
    def _unnamed_is_the_agent(cls, roles: dict[str, str]) -> dict[str, str]:
        if roles.get(UNNAMED, "agent") != "agent":
            raise ValueError("a call with no role can only be the agent's. Have the task ask for get_model(role=...)")
        return roles

    @field_validator("score_range", mode="before")
    @classmethod
    def _low_and_high(cls, value: Any) -> Any:
        if value is None:
            return None
        try:
            low, high = map(float, value.split(",") if isinstance(value, str) else value)
        except (TypeError, ValueError):
            low = high = 0
        if not (low < high and math.isfinite(high - low)):
            raise ValueError("give the lowest score and the highest, such as 1,10")
        return ",".join(str(end).removesuffix(".0") for end in (low, high))
