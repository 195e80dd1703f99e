"""Making flags of a recipe's options, for the commands that take them, and showing them in groups."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from evenhand.cli.options import Text, Texts

if TYPE_CHECKING:
    from evenhand.options.recipe import DeclaredOption

COMMON = (
    *("model", "agent", "system_prompt", "temperature", "base_url", "grader"),
    *("sample", "limit", "k", "max_usd", "out"),
)
"""The options that a long help starts with, before a command's own."""
_LONGEST_PLAIN_HELP = 15


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        params = self.get_params(ctx)
        if len(params) <= _LONGEST_PLAIN_HELP:
            return super().format_options(ctx, formatter)
        sections: dict[str, list[Any]] = {"Arguments": [], "Common options": []}
        for param in sorted(params, key=lambda one: COMMON.index(one.name) if one.name in COMMON else len(COMMON)):
            group = None if param.name in COMMON else getattr(param, "rich_help_panel", None)
            heading = "Arguments" if param.param_type_name == "argument" else group or "Common options"
            sections.setdefault(heading, []).append(param.get_help_record(ctx))
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
        return None


def add_command(app: typer.Typer, function: Callable[..., None]) -> None:
    """If the function has `**flags`, the command takes the options that are declared for it, and passes them there."""
    if not inspect.getfullargspec(function).varkw:
        app.command()(function)
        return

    class Deferred(GroupedCommand):
        """A command that gets its flags on first use. The declarations import pydantic, and `--help` must not."""

        def get_params(self, ctx: Any) -> list[Any]:
            if not self.params:
                whole = _with_flags(function)
                self.params, self.callback = whole.params, whole.callback
            return super().get_params(ctx)

    app.command(function.__name__, cls=Deferred, help=inspect.getdoc(function))(lambda: None)


def _with_flags(function: Callable[..., None]) -> Any:
    from evenhand.options.recipe import OPTIONS, taken_by

    command = function.__name__
    own = {name: one for name, one in inspect.signature(function).parameters.items() if one.kind is not one.VAR_KEYWORD}
    declared = [_parameter(OPTIONS[name], command) for name in taken_by(command) if name not in own]
    parameters = sorted([*declared, *own.values()], key=lambda one: one.kind)
    extended: Any = update_wrapper(partial(function), function)
    extended.__signature__ = inspect.Signature(parameters)
    extended.__annotations__ = {one.name: one.annotation for one in parameters}
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    alone.command()(extended)
    return typer.main.get_command(alone)


def _parameter(declared: "DeclaredOption", command: str) -> inspect.Parameter:
    """Values stay text: the recipe validates them, as it does a file's."""
    option, flag = declared.option, declared.flag
    kind: Any = Texts if _repetition(declared, command) else Text
    if declared.shape is bool:
        kind, flag = bool | None, option.flag or f"{flag}/--no-{flag[2:]}"
    made = typer.Option(
        flag,
        metavar=option.metavar or "|".join(declared.choices),
        help=help_of(declared, command),
        show_default=False,
        rich_help_panel=declared.group.heading,
    )
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, made]
    )


def help_of(declared: "DeclaredOption", command: str) -> str:
    helps: dict[Any, str] = dict(declared.option.help_in)
    text = helps.get(command, declared.option.help)
    # Without a flag, a stored run keeps what it had.
    told = "By default" in text or command in ("resume", "regrade") or declared.default is False
    default = "" if told or not declared.shown_default else f"By default {declared.shown_default}."
    return " ".join(filter(None, [text, default, _repetition(declared, command)]))


def _repetition(declared: "DeclaredOption", command: str) -> str:
    """What the help says of giving the flag several times. Empty if that is refused."""
    from evenhand.options.recipe import TAKE_ALL

    if declared.shape in (tuple, dict) and not declared.option.once:
        return "May be repeated."
    said = {"repeat": "Repeat to compare.", "per_model": "With several models, give it for each."}
    return said.get(declared.option.arms or "", "") if command in TAKE_ALL else ""
