"""Asking a model which steps of two plans do the same work."""

from collections.abc import Sequence

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError

from evenhand.client import asking
from evenhand.client.json_replies import last_value
from evenhand.records.base import digest, storable
from evenhand.records.call import Endpoint
from evenhand.records.steps import PlanStep
from evenhand.steps.matchings import StepMatch, check_groups

SYSTEM = (
    "Two plans, A and B, divide one task into steps. You find the steps that do the same work, by their goals and not "
    "by their ids or their order."
)
REQUEST = """\
Put the steps into groups. A group has one or more steps of A and one or more of B, which together do the same work. \
Make each group as small as it can be. No step is in two groups. Leave out a step whose work the other plan lacks.

Answer with JSON in this form, with the steps' own ids:
{"groups": [{"a": ["id", ...], "b": ["id", ...], "reason": "a few words"}, ...]}"""
PROMPT = digest([SYSTEM, REQUEST, *asking.PROMPTS])
_OWN_WORDS, _BYTES_A_TOKEN, _REPLY_A_STEP, _KEPT_REASON = 1200, 3, 30, 300

Steps = Sequence[PlanStep]


class _MatcherGroup(BaseModel, coerce_numbers_to_str=True, defer_build=True):
    a: list[str]
    b: list[str]
    reason: str = ""


def tokens_needed(anchor: Steps, steps: Steps) -> int:
    size = _OWN_WORDS + sum(len(text.encode()) for text in _data(anchor, steps).values())
    return size // _BYTES_A_TOKEN + _REPLY_A_STEP * (len(anchor) + len(steps))


async def align(endpoint: Endpoint, anchor: Steps, steps: Steps) -> tuple[StepMatch, ...]:
    """Ask the matcher which steps do the same work. It sees the plans alone: no score, and not whose they are."""
    data = _data(anchor, steps)
    return await asking.ask_about(endpoint, SYSTEM, data, REQUEST, lambda reply: read_groups(reply, anchor, steps))


def read_groups(reply: str, anchor: Steps, steps: Steps) -> tuple[StepMatch, ...]:
    try:
        said = TypeAdapter(list[_MatcherGroup]).validate_python(last_value(reply, "groups"))
    except ValidationError:
        raise ValueError('"groups" must be a list of objects, each with the lists "a" and "b".') from None
    # A group with one side empty is a way of saying that its steps have no match.
    groups = tuple(
        StepMatch(anchor=tuple(one.a), steps=tuple(one.b), reason=storable(one.reason[:_KEPT_REASON]))
        for one in said
        if one.a and one.b
    )
    try:
        check_groups(groups, anchor, steps)
    except ValueError as error:
        raise ValueError(f"The groups are not valid: {error}.") from None
    return groups


def _data(anchor: Steps, steps: Steps) -> dict[str, str]:
    return {
        name: orjson.dumps([step.model_dump(include={"id", "goal", "needs"}) for step in plan]).decode()
        for name, plan in (("plan-A", anchor), ("plan-B", steps))
    }
