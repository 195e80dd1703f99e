"""Ways to make a history smaller. Each works on whole rounds, so no call is parted from its result."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import orjson

from evenhand.agents.reference.budget import TokenEstimator
from evenhand.protocols.common.dialect import Dialect
from evenhand.protocols.common.fields import Json
from evenhand.protocols.common.turns import Message, ToolRequest, Turn

T = TypeVar("T")
Round = list[Message]
"""A turn of the model, and all that it was told before its next."""

MASK = re.compile(r"\[\d+ characters removed to save room\]")
LEFT_OUT = "\n[the middle is left out]\n"
TOO_LONG = "Your last turn was too long to keep. In short: "
# Characters: a text up to the first stays whole, and a longer command keeps its first line up to the second.
SHORT, HINT = 200, 80


def rounds_in(history: Sequence[Message]) -> list[Round]:
    rounds: list[Round] = []
    for message in history:
        if isinstance(message, Turn) or not rounds:
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def clipped(text: str, most: int) -> str:
    """Cut out the middle of a text, to leave about `most` characters."""
    half = most // 2
    return text if len(text) <= most + len(LEFT_OUT) else f"{text[:half]}{LEFT_OUT}{text[len(text) - half :]}"


def largest_fitting(make: Callable[[int], T], fits: Callable[[T], bool], most: int, least: int = 0) -> T | None:
    """Return `make(size)` for about the largest size from `least` to `most` that fits, or None."""
    while not fits(made := make(most)):
        if most <= least:
            return None
        most = max(most * 3 // 4, least)
    return made


def masked(round: Round, dialect: Dialect) -> Round:
    """Replace a round's long results and long arguments, such as the files that it wrote, with a mark."""
    return [
        [result._replace(text=_mask(result.text)) for result in message] if isinstance(message, list) else message
        for message in _without_files(round, dialect)
    ]


def shrunk_to_fit(round: Round, room: int, estimator: TokenEstimator) -> Round:
    """Shrink the latest round to `room` tokens. Its results are cut last, since the model has yet to read them."""

    def fits(made: Round) -> bool:
        return estimator.latest(made) <= room

    if fits(round):
        return round
    lean = _without_files(round, estimator.dialect)
    if made := largest_fitting(lambda most: [_clip(message, most) for message in lean], fits, 4 * room, HINT):
        return made
    # Signed reasoning cannot be edited, so the round is told in words.
    told = orjson.dumps(outline(round, SHORT)).decode()
    return largest_fitting(lambda most: list[Message]([TOO_LONG + clipped(told, most)]), fits, 2 * room) or [TOO_LONG]


def newest(rounds: Sequence[Round], room: int, estimator: TokenEstimator) -> list[Round]:
    """Return as many of the last rounds as fit."""
    start = len(rounds)
    while start and (room := room - estimator.tokens(rounds[start - 1])) >= 0:
        start -= 1
    return list(rounds[start:])


def outline(round: Round, most: int) -> Json:
    """A round as plain data, each text within `most` characters."""
    told: Json = {}
    for message in round:
        if isinstance(message, Turn):
            told["said"] = clipped(message.text, most)
        elif isinstance(message, str):
            told["was_told"] = clipped(message, most)
        elif isinstance(message, list):
            told["calls"] = [
                {
                    "tool": call.name[:HINT],
                    "arguments": clipped(orjson.dumps(call.arguments).decode(), most),
                    "result": clipped(text, most),
                }
                for call, text, _ in message
            ]
    return told


def _without_files(round: Round, dialect: Dialect) -> Round:
    return [
        dialect.with_arguments(message, list(map(_lean, message.calls))) if isinstance(message, Turn) else message
        for message in round
    ]


def _lean(call: ToolRequest) -> Json | None:
    return call.arguments and {name: _mask_argument(name, value) for name, value in call.arguments.items()}


def _mask_argument(name: str, value: Any) -> Any:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    if len(text) <= SHORT:
        return value
    return text[:HINT].partition("\n")[0] + "\n" + _mask(text) if name == "command" else _mask(text)


def _mask(text: str) -> str:
    return text if len(text) <= SHORT else f"[{len(text)} characters removed to save room]"


def _clip(message: Message, most: int) -> Message:
    if isinstance(message, list):
        return [result._replace(text=clipped(result.text, most)) for result in message]
    return clipped(message, most) if isinstance(message, str) else message
