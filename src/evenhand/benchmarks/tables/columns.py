"""Which of a table's columns plays which role."""

import re
from collections.abc import Collection, Mapping, Sequence

from evenhand.benchmarks.tables.open_questions import RUBRIC_COLUMNS
from evenhand.graders.answers import GRADERS
from evenhand.graders.choices import LIST_COLUMNS
from evenhand.inputs.rows import Column, WantedColumns, plain_name
from evenhand.records.errors import InputError

NAMES = {
    "question": ("question", "questions", "prompt", "input", "problem", "query", "instruction", "question_text", "q"),
    "answer": (
        *("answer", "answers", "expected", "expected_answer", "expected_output", "correct_answer", "final_answer"),
        *("answer_key", "answerkey", "correct", "target", "ground_truth", "gold", "ideal", "reference", "label"),
        *("output", "solution"),
    ),
    "id": ("id", "task_id", "problem_id", "question_id", "qid", "uid"),
    "choices": LIST_COLUMNS,
    "context": ("context", "contexts", "passage"),
    "group": ("group", "group_id"),
    "image": ("image", "images", "image_path", "image_url"),
    "tools": ("tools", "functions"),
    "schema": ("schema", "json_schema"),
    "example": ("example",),
    "rubric": RUBRIC_COLUMNS,
}
OFF = "none"
"""What `--columns` gives a role that no column is to have."""
_SPARE = {"question": ("messages",), "answer": ("expected_calls", "tool_calls")}
_ONLY_FOR = {"example": {"regex", "judge", "json-schema"}, "rubric": {"judge"}, "schema": {"json-schema"}}
_NEED_AN_ANSWER = {*GRADERS, "f1", "json", "tool-call", "similarity"}
_FIRST_WINS = ("context", "group", "image", "tools", "schema")
_PLACES = re.compile(r"(\d{1,4})(?:_(\d{1,4}))?")


def named_columns(chosen: Mapping[str, str], roles: Collection[str]) -> dict[str, str]:
    if stray := [role for role in chosen if role not in roles]:
        raise InputError(f"--columns: this table has no use for '{stray[0]}'. Give any of {', '.join(roles)}.")
    named = {role: plain_name(name) for role, name in chosen.items()}
    # Any column may also say which problems belong together.
    taken = [name for role, name in named.items() if name != OFF and role != "group"]
    if len(set(taken)) < len(taken):
        raise InputError("--columns gives one column two roles. Each needs a column of its own.")
    return named


def wanted(chosen: Mapping[str, str], graders: Sequence[str]) -> WantedColumns:
    """The columns to look for, for these graders. `chosen` is `--columns`."""
    named = named_columns({role: name for role, name in chosen.items() if role != "header"}, (*NAMES, "messages"))
    if (messages := named.pop("messages", OFF)) != OFF and named.setdefault("question", messages) != messages:
        raise InputError("--columns names both a question and messages. The last message is the question: give one.")
    positions = _positions(named)
    has_header = _has_header(chosen.get("header"), by_place=bool(positions))
    required = ("question", "answer") if _NEED_AN_ANSWER.intersection(graders) else ("question",)
    columns = []
    for role, names in NAMES.items():
        if named.get(role) == OFF and role not in required:
            continue
        if role in named:
            columns.append(Column(role, (named[role],)))
        elif role not in _ONLY_FOR or _ONLY_FOR[role].intersection(graders):
            names = (*names, "pattern", "regex") if role == "answer" and "regex" in graders else names
            taken = {name for other, name in named.items() if other != "group"}
            free, spare = (tuple(name for name in some if name not in taken) for some in (names, _SPARE.get(role, ())))
            ranked = len(free) if role in _FIRST_WINS else 1
            columns.append(Column(role, free + spare, role in required, ranked, len(spare)))
    hint = "Say which column is which with --columns question=NAME,answer=NAME, or with places: question=1,answer=2."
    if list(graders) == ["default"]:
        hint += " To grade by a rubric, give --judge-model."
    usual = frozenset(name for names in NAMES.values() for name in names)
    return WantedColumns(tuple(columns), hint, positions, usual | {"a", "b", "c", "d", "e"}, has_header)


def _has_header(said: str | None, *, by_place: bool) -> bool | None:
    if said is None:
        return None
    if said.lower() not in ("yes", "no", "true", "false") or not by_place:
        raise InputError("--columns: header is yes or no, and goes with places, as in question=1,answer=2,header=no.")
    return said.lower() in ("yes", "true")


def _positions(named: dict[str, str]) -> dict[int, str]:
    """The name for each place, if all columns are given by place. `choices=2-5` is taken out, and becomes options."""
    places = {role: _PLACES.fullmatch(name) for role, name in named.items() if name != OFF}
    if "question" not in places or not all(places.values()):
        return {}
    positions = {int(found[1]): found[0] for found in places.values() if found and not found[2]}
    if (span := places.get("choices")) and span[2]:
        del named["choices"]
        options = range(int(span[1]), int(span[2]) + 1)
        if len(options) < 2 or positions.keys() & options:
            raise InputError("--columns: give choices as FIRST-LAST, two or more places that no other role has.")
        positions |= {place: f"option_{number}" for number, place in enumerate(options, 1)}
    return positions
