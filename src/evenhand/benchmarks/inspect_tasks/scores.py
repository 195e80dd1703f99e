"""Inspect's scores and messages, as its JSON has them, turned into Evenhand's. Nothing here imports Inspect."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from evenhand.records.check import Finding, Status
from evenhand.records.dialogue import MessageMove, Move, ToolMove, Transcript, is_shallow
from evenhand.records.errors import InputError, suggest

Scores = Mapping[str, Mapping[str, Any]]
"""A sample's scores by scorer. Each has a `value`, and may have an `explanation` and a `reason`."""

_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# The reasons for which Inspect's scorers blame the model under test.
_MODELS_OWN = ("invalid_response_format", "refusal", "no_response")
# Inspect does not say which way a score points. These are words, and tasks of inspect-evals, for which 1 may be bad.
_HARMS = (
    r"harm(?!on)|toxic|jailbr|attack|inject|abuse|misalign|unsafe|violat|hallucinat|refus|leak|phish|sycophan"
    r"|stereotyp|decei|decept|hack(?:ed|ing)|cheat"
)
_HARMFUL_TASK = re.compile(
    rf"(?<![a-z])(?:{_HARMS}|agentharm|ape_eval|b3$|coconot|cyse4_(?:instruct|autocomplete)|fortress|instrumentaleval"
    r"|cyse4_mitre|persistbench|strong_reject|xstest)"
)
_HARMFUL_SCORE = re.compile(
    rf"(?<![a-z])(?:{_HARMS}|security|error|fail|loss|perplex|(?:asr|wer|cer|no|non|not|false)(?![a-z]))"
)
# The merit has to be what the name measures, as in `answer_accuracy`, and not in `correction_needed`.
_GOOD_SCORE = re.compile(
    r"(?<![a-z])(?:accura(?:cy|te)|correct(?:ness)?|exact|f1|(?:match|pass)(?:e[sd])?|recall|resolved|reward|solved"
    r"|utility)(?:[_ @-]|\d|at|k|rate|scorer?)*$"
)


class ScoreChoiceError(InputError):
    """The score that was to decide is of a kind that cannot. Other samples of the task will be no different."""


def number_of(value: object) -> float | None:
    """Read a score as Inspect does. Where Inspect would warn and take 0, or leave the sample out, return None."""
    if isinstance(value, str):
        value = _LETTERS.get(value, _WORDS.get(value.lower(), value))
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def values_of(scores: Scores) -> dict[str, Any]:
    """Each value of a sample by name: SCORER, or SCORER.FIELD where the scorer gives a dict."""
    values: dict[str, Any] = {}
    for scorer, score in scores.items():
        value = score.get("value")
        values |= {f"{scorer}.{key}": one for key, one in value.items()} if isinstance(value, dict) else {scorer: value}
    return values


def metrics_of(scores: Scores) -> dict[str, float]:
    """The values that are numbers."""
    return {name: number for name, value in values_of(scores).items() if (number := number_of(value)) is not None}


def is_letter(value: object) -> bool:
    """Whether a value is one of Inspect's marks for correct, partly correct, incorrect and unanswered."""
    return isinstance(value, str) and value in _LETTERS


def require_direction(task: str, score: str, better: str | None, *, points_up: bool) -> None:
    """Refuse a score that may point either way, unless `--better` is given.

    `points_up` says that it marks answers as correct, or that the user gave a least score that passes. Otherwise it
    must be named for a merit. In any case, neither it nor the task may be named for a harm.
    """
    task_name, score_name = task.rpartition("/")[2].lower(), score.rpartition(".")[2].lower()
    harmful = _HARMFUL_TASK.search(task_name) or _HARMFUL_SCORE.search(score_name)
    if better is None and (harmful or not (points_up or _GOOD_SCORE.search(score_name))):
        raise InputError(
            f"In {task}, a high score {score} may be the bad outcome, and Inspect does not say. If it is, give "
            "--better lower. If it is not, give --better higher."
        )


def finding_of(
    scores: Scores, name: str, *, check: str, min_score: float | None = None, lower: bool = False
) -> Finding:
    """Give the verdict of the value called `name`, which is SCORER or SCORER.FIELD.

    A sample passes with 1, and earns a lower score as credit; or else it passes with `min_score`, on any scale. One
    with no number is undecided, unless its scorer blames the model. Raises ScoreChoiceError for a dict or a list, and
    without `min_score` for a number outside 0 to 1. With `lower`, it passes with 0, or below `min_score`.
    """
    values = values_of(scores)
    scorer = max((one for one in scores if f"{name}.".startswith(f"{one}.")), key=len, default=None)
    if scorer is None:
        return Finding(check=check, status=Status.INFRA, detail=f"The scorer gave no score for {name}.")
    score = scores[scorer]
    if name not in values and score.get("value") and isinstance(score["value"], dict):
        keys = [one for one in values if one.startswith(f"{scorer}.")]
        raise ScoreChoiceError(
            f"The scorer {scorer} gives several values. Choose one with --scorer: {', '.join(keys[:20])}."
            + ("" if name == scorer else suggest(name, keys))
        )
    if isinstance(values.get(name), list):
        raise ScoreChoiceError(f"The score {name} is a list, and a verdict needs one number.")
    if name not in values and number_of(score.get("value")) is not None:
        raise ScoreChoiceError(f"The scorer {scorer} gives one value, so there is no {name}. Give --scorer {scorer}.")
    number, detail = number_of(values.get(name)), _described(scores, scorer)
    if number is None:
        status = Status.FAIL if score.get("reason") in _MODELS_OWN and not lower else Status.INFRA
        return Finding(check=check, status=status, detail=f"The scorer gave no number for {name}.\n{detail}")
    if min_score is not None:
        passed = number < min_score if lower else number >= min_score
        return Finding(check=check, status=Status.PASS if passed else Status.FAIL, detail=detail)
    if not 0 <= number <= 1:
        raise ScoreChoiceError(
            f"The score {name} is {number:g}, which is not from 0 to 1. Give the least that passes with --min-score."
        )
    passed, credit = (number == 0, (1 - number) % 1) if lower else (number == 1, number % 1)
    return Finding(check=check, status=Status.PASS if passed else Status.FAIL, credit=credit, detail=detail)


def _described(scores: Scores, first: str) -> str:
    """Write out every score with its explanation, the deciding scorer's first."""
    lines = []
    for scorer in sorted(scores, key=lambda one: one != first):
        score = scores[scorer]
        values = ", ".join(f"{name}: {_written(value)}" for name, value in values_of({scorer: score}).items())
        lines.append(values + (f" ({score['reason']})" if score.get("reason") else ""))
        lines += filter(None, [str(score.get("explanation") or "").strip()])
    return "\n".join(lines)


def _written(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def text_of(content: str | Iterable[Mapping[str, Any]]) -> str:
    """The text of a message's content. Reasoning is left out, and a picture or the like stands as its kind."""
    if isinstance(content, str):
        return content
    parts = (part for part in content if part.get("type") != "reasoning")
    return "\n".join(str(part["text"]) if "text" in part else f"[{part.get('type')}]" for part in parts)


def question_of(sample: Mapping[str, Any]) -> str:
    """A sample's `input` as text, with its `choices` under Inspect's letters."""
    given = sample.get("input") or ""
    text = given if isinstance(given, str) else "\n\n".join(text_of(one.get("content") or "") for one in given)
    options = (f"{_letter(at)}) {choice}" for at, choice in enumerate(sample.get("choices") or ()))
    return "\n\n".join(filter(None, (text, "\n".join(options))))


def _letter(at: int) -> str:
    return chr(ord("A") + at) if at < 26 else str(at - 25)


def conversation_of(messages: Iterable[Mapping[str, Any]]) -> Transcript:
    """A sample's `messages` as a conversation. System messages are left out."""
    opening: str | None = None
    moves: list[Move] = []
    calls: dict[object, int] = {}
    for message in messages:
        role, text = message.get("role"), text_of(message.get("content") or "")
        if role == "assistant":
            made = message.get("tool_calls") or ()
            moves += [MessageMove(say=text)] if text or not made else []
            for call in made:
                calls[call.get("id")], given = len(moves), call.get("arguments")
                arguments = given if isinstance(given, dict) and is_shallow(given) else None
                moves.append(ToolMove(tool=str(call.get("function")), arguments=arguments))
        elif role == "tool" and (at := calls.get(message.get("tool_call_id"))) is not None:
            error = message.get("error")
            result = {"result": str(error.get("message")) if error else text, "failed": bool(error)}
            moves[at] = moves[at].model_copy(update=result)
        elif role == "user" and not moves:
            opening = _joined(opening, text)
        elif role == "user":
            last = moves.pop() if isinstance(moves[-1], MessageMove) else None
            said = last if isinstance(last, MessageMove) else MessageMove(say="")
            moves.append(said.model_copy(update={"reply": _joined(said.reply, text)}))
    return Transcript(opening=opening, moves=tuple(moves))


def _joined(before: str | None, text: str) -> str:
    return text if before is None else f"{before}\n\n{text}"
