"""The options that say which problems are run, and how a table is read and graded."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from evenhand.options.declaration import Need, Option, OptionGroup
from evenhand.options.values import Count, as_columns, as_names, as_text
from evenhand.records.call import Role
from evenhand.records.errors import suggest

COLUMN_ROLES = (
    *("question", "answer", "id", "choices", "context", "group", "image", "messages", "tools", "schema"),
    *("example", "rubric", "response", "label", "reference"),
)


class ProblemOptions(OptionGroup):
    heading, form_step = "Choosing problems", "Benchmark"

    benchmark: Annotated[
        str,
        Field(min_length=1),
        Option(
            "Benchmark",
            "BENCHMARK",
            "A built-in one such as gsm8k, humaneval or starter, a table of questions, "
            "a folder of tasks, hf://datasets/ORG/NAME, harbor:NAME, inspect:FILE.py, inspect:PACKAGE/TASK, "
            "git+URL@REV#folder, or module:object.",
            key="benchmark",
            arms="shared",
            in_view=True,
            commands=("regrade",),
            help_in={"regrade": "Where the benchmark is now, if it has moved."},
        ),
    ]
    sample: Annotated[
        Count | None,
        Option(
            "Random sample",
            "N",
            "Draw this many problems at random.",
            key="problems",
            arms="shared",
            in_view=True,
            commands=("audit", "agreement"),
        ),
    ] = None
    limit: Annotated[
        Count | None,
        Option(
            "First problems only",
            "N",
            "Take this many problems, in order.",
            key="problems",
            arms="shared",
            in_view=True,
            commands=("audit", "agreement"),
        ),
    ] = None
    include: Annotated[
        tuple[str, ...],
        Option(
            "Only these ids",
            "GLOB",
            "Run only the problems whose id matches, such as HumanEval/1*.",
            key="problems",
            arms="shared",
            commands=("audit", "agreement"),
        ),
    ] = ()
    exclude: Annotated[
        tuple[str, ...],
        Option(
            "Not these ids",
            "GLOB",
            "Leave out the problems whose id matches.",
            key="problems",
            arms="shared",
            commands=("audit", "agreement"),
        ),
    ] = ()
    failed_in: Annotated[
        Path | None,
        Option(
            "Only the misses of",
            "RUN",
            "Run only the problems that this run's folder missed. The result is marked as chosen by failure.",
            key="problems",
            arms="shared",
        ),
    ] = None
    levels: Annotated[
        tuple[str, ...],
        Option(
            "Levels",
            "A,B",
            "The levels to run. Those of brokerage are core, durable and stack, by default the first two.",
            key="problems",
            arms="shared",
            commands=("audit",),
            needs=(Need.LEVELS,),
        ),
    ] = ()
    seed: Annotated[
        int,
        Field(ge=-(2**63), lt=2**63),
        Option(
            "Seed",
            "N",
            "The seed of the sample, of an experiment's order, and of the order of gpqa-diamond's options.",
            key="problems",
            arms="shared",
            commands=("audit", "agreement"),
        ),
    ] = 0
    data: Annotated[
        Path | None,
        Option(
            "Local data",
            "PATH",
            "A copy of a built-in benchmark's data, in place of the download.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit"),
            needs=(Need.DOWNLOAD,),
        ),
    ] = None
    split: Annotated[
        str | None,
        Option(
            "Split",
            "NAME",
            "The split of a Hugging Face data set. By default its only one, or else test, or else validation.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit"),
            needs=(Need.HUGGING_FACE,),
        ),
    ] = None
    subset: Annotated[
        str | None,
        Option(
            "Subset",
            "NAME",
            "The subset, or config, of a Hugging Face data set.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit"),
            needs=(Need.HUGGING_FACE,),
        ),
    ] = None
    harbor_registry: Annotated[
        Path | None,
        Option(
            "Harbor registry",
            "FILE",
            "A registry.json in which Harbor looks the data set up, in place of its hub.",
            key="benchmark",
            arms="shared",
            commands=("regrade", "audit"),
            needs=(Need.HARBOR,),
        ),
    ] = None

    by: Annotated[
        tuple[str, ...],
        Option(
            "Scores by column",
            "COLUMN",
            "Also give the score for each value of this column, such as topic.",
            key=None,
            arms="shared",
            commands=("regrade",),
        ),
    ] = ()

    _by = field_validator("by", mode="before")(as_columns)
    _patterns = field_validator("include", "exclude", mode="before")(as_names)
    _names = field_validator("split", "subset", mode="before")(as_text)

    @field_validator("levels", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        given = value if isinstance(value, list | tuple) else [value]
        words = [word for one in given for word in str(one).replace(",", " ").split()]
        if given and not words:
            raise ValueError("give a level, or leave the option out")
        return words


def _role(name: str) -> str:
    if name not in (*COLUMN_ROLES, "header"):
        raise ValueError(f"unknown role '{name}'.{suggest(name, COLUMN_ROLES)} Use {', '.join(COLUMN_ROLES)}")
    return name


class TableOptions(OptionGroup):
    heading, form_step = "A table of questions", "Benchmark"

    grader: Annotated[
        str | tuple[str, ...] | None,
        Option(
            "Grader",
            "NAME",
            "How replies are graded: by a built-in grader such as exact, f1, json or judge, or your own "
            "module:function. By default, the final answer is compared as a number, a formula or text.",
            key="oracle",
            commands=("regrade", "audit"),
            needs=(Need.ANSWERS,),
        ),
    ] = None
    pass_mark: Annotated[
        float | None,
        Field(gt=0, le=1),
        Option(
            "Pass mark",
            "SHARE",
            "The least that a grader's number must be for a pass, such as 0.8. By default, numbers decide only "
            "where no grader gives a verdict, and must then be 1.",
            key="oracle",
            commands=("regrade", "audit"),
            needs=(Need.NUMBERS,),
        ),
    ] = None
    json_schema: Annotated[
        Path | None,
        Option(
            "JSON Schema file",
            "FILE",
            "The schema that every reply must be valid under. By default, each row's own.",
            key="oracle",
            commands=("regrade", "audit"),
            needs=(Need.SCHEMA,),
        ),
    ] = None
    columns: Annotated[
        dict[Annotated[str, AfterValidator(_role)], str],
        Option(
            "Columns",
            "ROLE=NAME,...",
            "Which column is which, such as question=Prompt. The roles are question, answer, id, choices, context, "
            "group, image, tools, schema, example and rubric. Or give places from 1, with header=yes or "
            "header=no. context=none turns a role off.",
            key="benchmark",
            once=True,
            commands=("resume", "regrade", "audit", "agreement"),
            needs=(Need.TABLE,),
            help_in={"agreement": "Which column is which, such as response=Reply,label=Verdict."},
        ),
    ] = Field(default_factory=dict)
    sheet: Annotated[
        str | None,
        Option(
            "Sheet",
            "NAME",
            "The sheet of a workbook to read.",
            key="benchmark",
            commands=("regrade", "audit", "agreement"),
            needs=(Need.TABLE,),
        ),
    ] = None
    shots: Annotated[
        Annotated[int, Field(ge=0, le=1000)] | None,
        Option(
            "Worked examples",
            "N",
            "Put this many worked examples before each question.",
            key="agent",
            arms="list",
            needs=(Need.ANSWERS,),
        ),
    ] = None
    shots_from: Annotated[
        Path | None,
        Option(
            "Table of examples",
            "TABLE",
            "The table whose first rows are the worked examples. A question of the run is never one.",
            key="agent",
            needs=(Need.ANSWERS,),
        ),
    ] = None
    answer_line: Annotated[
        bool,
        Option(
            "Ask for a final Answer line",
            "",
            'The agent direct asks for a final "Answer:" line, where the expected answer is not a number.',
            key="agent",
            needs=(Need.REQUEST,),
        ),
    ] = True
    rubric: Annotated[
        Path | None,
        Option(
            "Rubric file",
            "FILE",
            "The criteria by which the judge grades every answer.",
            key="oracle",
            commands=("regrade", "audit", "agreement"),
            needs=(Need.ANSWERS, Need.RUBRIC),
        ),
    ] = None
    embedding_model: Annotated[
        str | None,
        Option(
            "Embedding model",
            "PROVIDER/ID",
            "Grade by similarity to the expected answer, with this embedding model.",
            key="models",
            models=(Role.BENCHMARK, "main"),
            commands=("regrade", "audit"),
            needs=(Need.ANSWERS, Need.SIMILARITY),
        ),
    ] = None
    min_similarity: Annotated[
        float | None,
        Field(gt=0, le=1),
        Option(
            "Least similarity",
            "COSINE",
            "The least similarity that passes. By default 0.8.",
            key="oracle",
            commands=("regrade", "audit"),
            needs=(Need.ANSWERS, Need.SIMILARITY),
        ),
    ] = None

    _sheet = field_validator("sheet", mode="before")(as_text)

    @property
    def graders(self) -> tuple[str, ...]:
        """All that `grader` names. A built-in one is in lower case."""
        given = (self.grader,) if isinstance(self.grader, str) else self.grader or ()
        return tuple(dict.fromkeys(name if ":" in name else name.lower().replace("_", "-") for name in given))

    @field_validator("grader", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        names = as_columns(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(name, str) and name.strip() for name in names) and value is not None:
            raise ValueError("give a grader's name, or module:function")
        return tuple(names) if len(names) > 1 else next(iter(names), None)

    @field_validator("columns", mode="before")
    @classmethod
    def _pairs(cls, value: Any) -> Any:
        if isinstance(value, str):
            # A comma starts a new pair only before `role=`, so a column's name may hold one.
            pairs = [part.partition("=")[::2] for part in re.split(r",(?=\s*\w+\s*=)", value.rstrip(","))]
        elif isinstance(value, dict):
            pairs = list(value.items())
        elif isinstance(value, list) and value:
            pairs = [str(one).partition("=")[::2] for one in value]
        else:
            pairs = [("", "")]
        columns: dict[str, Any] = {}
        for key, name in pairs:
            role = str(key).strip().lower()
            if not role or not str(name).strip():
                raise ValueError("give question=NAME,answer=NAME, with names from the table's header")
            if role in columns:
                raise ValueError(f"'{role}' is given twice")
            columns[role] = name.strip() if isinstance(name, str) else as_text(name)
        return columns
