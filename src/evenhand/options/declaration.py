"""How an option is declared: as a field of a group, annotated with an `Option`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Any, ClassVar, Literal

from pydantic import GetJsonSchemaHandler, ValidationInfo, field_validator

from evenhand.records.base import Record
from evenhand.records.call import Role

Command = Literal["resume", "regrade", "audit", "agreement", "ask", "match", "mine", "relay", "demo"]
"""The commands that take some of the options. `run`, `experiment` and `forecast` take them all."""
Arms = Literal["shared", "repeat", "per_model", "list"]
Duty = Literal["main", "side", "step", "checkpoint", "reviewer"]
"""What a model does in its role. Each judge of a panel is a main one. Any caller in the role may call a side one."""


class Need(Enum):
    """What a run must have for an option to have an effect: what the option is for, and how a run lacks it."""

    DOWNLOAD = "a built-in benchmark that downloads its data", "{benchmark} downloads none"
    HUGGING_FACE = "an hf:// data set", "{benchmark} is not one"
    HARBOR = "a harbor: data set", "{benchmark} is not one"
    TABLE = "a table of questions", "{benchmark} has its own way of grading"
    ANSWERS = "a table of questions or another benchmark of answers", "{benchmark} has its own way of grading"
    SCHEMA = "the grader json-schema", "{benchmark} has another grader"
    NUMBERS = "a grader that gives numbers, such as f1", "{benchmark} has none"
    REQUEST = "a benchmark that asks for such a line", "{benchmark} asks for none"
    TASKS = "tasks in Harbor's format", "{benchmark} is another kind of benchmark"
    INSPECT = "an Inspect AI task", "{benchmark} is another kind of benchmark"
    REPOSITORY = "repository tasks", "{benchmark} is another kind of benchmark"
    LEVELS = "a benchmark with levels", "{benchmark} has no levels"
    USER = "a benchmark with a simulated user", "{benchmark} has none"
    JUDGE = "a benchmark that a judge grades", "no judge grades {benchmark}"
    RUBRIC = "the grader judge", "{benchmark} has another grader"
    SIMILARITY = "the grader similarity", "{benchmark} has another grader"
    SANDBOX = "an agent that works in a sandbox", "the agent {agent} needs none for {benchmark}"
    APPLICATION = "a Python function or an HTTP service", "the agent {agent} is neither"
    FUNCTION = "a Python function in a sandbox", "the agent {agent} is not one"
    SERVICE = "an agent that is an HTTP service", "the agent {agent} is not one"
    CODE = "a run that needs a sandbox", "neither {benchmark} nor the agent {agent} runs code in one"
    PLAN = "the steps of a plan", "this run has no --plan-source"
    LOOP = "the reference agent", "{agent} has a loop of its own, or none"

    def __init__(self, purpose: str, lack: str) -> None:
        self.purpose, self.lack = purpose, lack


@dataclass(frozen=True, eq=False)
class Option:
    """All that there is to say of an option, beside its type and its default."""

    label: str
    """Its name in the web form."""
    metavar: str
    """What stands for its value in the help. Empty for a switch or a choice."""
    help: str
    _: KW_ONLY
    key: str | None
    """The field of the comparison key that it bears on, or None if it has no part in it.

    Three take the value itself, with no more code: `sampler` (which relay/pins.py also puts in the agent's calls),
    `budgets.NAME`, and `harness`, which holds any other setting once it differs from its default.
    """
    always_with: tuple[str, ...] = ()
    """With all of these on, `harness` holds even its default. A new option that had this would change stored keys."""
    commands: tuple[Command, ...] = ()
    help_in: Mapping[Command, str] = field(default_factory=dict)
    """Its help in the commands where it means something more particular."""
    needs: tuple[Need | str, ...] = ()
    """It is refused in a run that lacks one of these. A name is that of another option, which must be on."""
    arms: Arms | None = None
    """Its part in an experiment, beyond being set by an arm.

    `shared`: all arms have the same. `repeat`: each value of the flag, or of a list, makes an arm. `per_model`: the
    flag is given once, or once for each model. `list`: a list in a file makes arms, as it does for all of `harness`.
    """
    models: tuple[Role, Duty] | None = None
    """If its values name models: the role in which they are called, and what they do in it."""
    in_view: bool = False
    """The web form shows it without its group being unfolded."""
    flag: str = ""
    """If not its name with dashes. A switch that has this has no --no- form."""
    once: bool = False
    """One flag gives all its values."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"description": self.help}


class OptionGroup(Record):
    """Options that are listed together."""

    heading: ClassVar[str]
    form_step: ClassVar[str]
    """The step of the web form that shows them: Benchmark, Agent, Models or Limits."""

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any, info: ValidationInfo) -> Any:
        # Python would take true for 1, and an empty path for the current folder.
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("it takes a value, not true or false")
        # Turning 1e999999999 into a whole number would take minutes.
        if isinstance(value, Decimal) and abs(value.adjusted()) > 100:
            raise ValueError("it is out of range")
        if isinstance(value, str) and not (value := value.strip()):
            raise ValueError("give a value, or leave the option out")
        return value
