"""The recipe, which is all that is needed to start a run, and the list of its options.

To add an option, declare it in one of this package's groups, and read it where it has its effect.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from evenhand.options.agent import AgentOptions, ApplicationOptions
from evenhand.options.benchmark import ProblemOptions, TableOptions
from evenhand.options.declaration import Arms, Command, Duty, Need, Option, OptionGroup
from evenhand.options.harness import Harness
from evenhand.options.inspect_tasks import InspectOptions
from evenhand.options.limits import BudgetOptions, ProviderOptions, RunOptions
from evenhand.options.models import ModelOptions, SamplingOptions
from evenhand.options.repository import RepositoryOptions
from evenhand.records.call import Role
from evenhand.records.errors import InputError


# pydantic takes the fields of the last base first, and that is the order in which options are listed.
class Recipe(
    Harness,
    ProviderOptions,
    RunOptions,
    BudgetOptions,
    SamplingOptions,
    ApplicationOptions,
    AgentOptions,
    ModelOptions,
    InspectOptions,
    RepositoryOptions,
    TableOptions,
    ProblemOptions,
):
    """A value for each option. Flags, TOML and the web form all make this object."""


class DeclaredOption(NamedTuple):
    """An option, with what follows from the field that it annotates."""

    name: str
    option: Option
    group: type[OptionGroup]
    default: Any
    shape: Any
    """`bool`, `tuple` or `dict`, or else its own type."""
    choices: tuple[str, ...]

    @property
    def flag(self) -> str:
        return self.option.flag or f"--{self.name.replace('_', '-')}"

    @property
    def shown_default(self) -> str:
        """The default as the help shows it. Empty if there is none."""
        if self.shape is bool:
            return "on" if self.default else "off"
        return str(self.default) if isinstance(self.default, str | int | float) else ""

    def arguments(self, value: Any) -> list[str]:
        """Write a value as the words of a command line. A switch at its default has none."""
        if isinstance(value, bool):
            return [] if value == self.default else [self.flag if value else f"--no-{self.flag[2:]}"]
        if isinstance(value, dict):
            pairs = [f"{key}={one}" for key, one in value.items()]
            value = ",".join(pairs) if self.option.once else pairs
        values = value if isinstance(value, list | tuple) else [value]
        return [word for one in values for word in (self.flag, str(one))]


def _declared(name: str) -> DeclaredOption:
    field = Recipe.model_fields[name]
    (option,) = (one for one in field.metadata if isinstance(one, Option))
    group = next(one for one in reversed(Recipe.__mro__) if issubclass(one, OptionGroup) and name in one.model_fields)
    kinds: list[Any] = [get_origin(one) for one in get_args(field.annotation)]
    shape = tuple if tuple in kinds else get_origin(field.annotation) or field.annotation
    choices = get_args(field.annotation) if shape is Literal else ()
    return DeclaredOption(name, option, group, field.get_default(call_default_factory=True), shape, choices)


OPTIONS = {name: _declared(name) for name in Recipe.model_fields}
TAKE_ALL = ("run", "experiment", "forecast")


def taken_by(command: str) -> tuple[str, ...]:
    """The names of the options that a command takes, on the command line and in Python."""
    if command in TAKE_ALL:
        return tuple(name for name in OPTIONS if name != "benchmark")
    return tuple(name for name, one in OPTIONS.items() if command in one.option.commands)


def require_taken(command: Command, given: Iterable[str]) -> None:
    if unknown := sorted({*given} - {*taken_by(command)}):
        raise InputError(f"{command} does not take {', '.join(unknown)}: only {', '.join(taken_by(command))}.")


def in_key(part: str) -> tuple[str, ...]:
    """The names of the options that bear on this field of the comparison key."""
    return tuple(name for name, one in OPTIONS.items() if (one.option.key or "").partition(".")[0] == part)


def with_arms(arms: Arms) -> tuple[str, ...]:
    return tuple(name for name, one in OPTIONS.items() if one.option.arms == arms)


def needing(need: Need) -> tuple[str, ...]:
    return tuple(name for name, one in OPTIONS.items() if need in one.option.needs)


def defaults(*names: str) -> dict[str, Any]:
    return {name: OPTIONS[name].default for name in names}


def without_agent(command: Command) -> dict[str, Any]:
    """Return the defaults of the options that direct the agent, for a command that only grades and lacks them."""

    def directs(option: Option) -> bool:
        role = option.models[0] if option.models else None
        return command not in option.commands and (
            option.key in ("agent", "harness") or role in (Role.AGENT, Role.USER)
        )

    return defaults(*(name for name, one in OPTIONS.items() if name != "agent" and directs(one.option)))


def named_models(recipe: Recipe) -> Iterator[tuple[Role, Duty, str, DeclaredOption]]:
    """Yield every model that the recipe names, whether or not a run calls it, with its role, duty and option."""
    for declared in OPTIONS.values():
        if declared.option.models and (value := getattr(recipe, declared.name)):
            # In order of name, so that the same panel has the same comparison key however it is listed.
            names = value.values() if isinstance(value, dict) else [value] if isinstance(value, str) else sorted(value)
            yield from ((*declared.option.models, name, declared) for name in names)


SAMPLERS = in_key("sampler")
"""The settings that the relay pins on the agent's calls, in the order in which it does."""
