"""`evenhand match`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenhand.cli import options
from evenhand.cli.options import given, option
from evenhand.cli.terminal import printable

if TYPE_CHECKING:
    from evenhand.steps.matching import MatchResult
    from evenhand.steps.matchings import StepMatch


def match(
    sides: Annotated[
        list[str], typer.Argument(metavar="A B...", help="The sides, as `compare` takes them.", show_default=False)
    ],
    model: Annotated[str, option("PROVIDER/ID", "The matcher. scripted/perfect is a free stand-in.")],
    *,
    again: Annotated[bool, typer.Option("--again", help="Ask anew, though this model has matched them.")] = False,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Have a model align the steps of runs with different plans."""
    import asyncio
    import shlex

    from evenhand.cli.blocks import print_rows
    from evenhand.steps import matching

    found = asyncio.run(matching.match(sides, model=model, again=again, **given(flags)))
    if json:
        print(found.matching.model_dump_json(indent=2))
        return
    typer.secho(printable(f"\nThis matching is {found.matching.label}."), bold=True)
    for title, rows in _alignments(found):
        print(printable(f"\n{title}"))
        print_rows(rows)
    print()
    print_rows(_record(found))
    vary = " --vary plan_source" if len(found.plan_sources) > 1 else ""
    print(printable(f"\nTo compare them step by step: evenhand compare {shlex.join(sides)}{vary}"))


def _alignments(found: "MatchResult") -> Iterator[tuple[str, list[tuple[str, str]]]]:
    for problem, followed in found.followed.items():
        alignment = found.matching.problems[problem]
        for plan in (plan for plan in alignment.groups if plan in followed):
            rows = [("" if n else "Matched", _group(group)) for n, group in enumerate(alignment.groups[plan])]
            left = alignment.unmatched([alignment.anchor, plan])
            alone = "; ".join(f"{', '.join(steps)} of plan {of[:6]}" for of, steps in left.items() if steps)
            plans = " = ".join(_whose(one, followed.get(one, {})) for one in (alignment.anchor, plan))
            yield f"{problem}: {plans}", [*rows, ("Unmatched", alone or "none")]


def _whose(plan: str, units: Mapping[int, int]) -> str:
    from evenhand.records.words import counted, letter

    sides = ", ".join(f"{counted(count, 'unit')} of {letter(side)}" for side, count in units.items())
    return f"plan {plan[:6]} ({sides or 'of another run'})"


def _group(group: "StepMatch") -> str:
    return f"{' + '.join(group.anchor)} = {' + '.join(group.steps)}" + (f" ({group.reason})" if group.reason else "")


def _record(found: "MatchResult") -> Iterator[tuple[str, str]]:
    from evenhand.records.words import counted, usd

    matching = found.matching
    unsettled = f", and {usd(matching.unsettled_usd)} unsettled" if matching.unsettled_usd else ""
    cost = f"{usd(matching.spent_usd)} in {counted(matching.calls, 'call')}{unsettled}"
    yield "Spent", cost if found.new else f"nothing now, and {cost} when it was made (--again asks anew)"
    if matching.reused:
        yield "Reused", f"{counted(matching.reused, 'plan')} that this model had aligned before"
    yield "Folder", str(found.folder)
