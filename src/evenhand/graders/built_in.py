"""The built-in graders that need no model, as functions of a reply and its row."""

import asyncio
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from evenhand.graders import answers, structured
from evenhand.graders.answers import Expected
from evenhand.graders.final import find_final
from evenhand.graders.functions import GraderRow
from evenhand.graders.mentions import UNSPACED
from evenhand.graders.replies import spoken
from evenhand.graders.structured import NO_JSON
from evenhand.records.check import Finding, Miss, Status

VERSION = 1
"""Of these graders, and of how several are combined. Part of the key."""
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def text_of(reply: Any) -> str:
    """A reply as text. Of an object, that is its `answer` if it has one."""
    reply = reply["answer"] if isinstance(reply, Mapping) and "answer" in reply else reply
    return reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)


async def _by_rule(grader: str, reply: Any, row: GraderRow) -> Finding:
    return await answers.grade_reply(grader, text_of(reply), row.expected, cut=row.cut)


async def _f1(reply: Any, row: GraderRow) -> float:
    said = spoken(text_of(reply))
    declared = find_final(said, row.expected.question, cut=row.cut).declared
    given = _tokens(declared[0].text if declared else "" if row.cut else said)
    wanted = map(_tokens, row.expected.answers)
    return max(2 * (given & own).total() / (given.total() + own.total()) if given else 0.0 for own in wanted)


def _tokens(text: str) -> Counter[str]:
    """Count words as SQuAD does: without case, punctuation or articles. An answer that is only those stays whole."""
    text = unicodedata.normalize("NFC", text.lower())
    bare = "".join(c for c in text if not (unicodedata.category(c)[0] == "P" or c in "$+<=>^`|~"))
    return Counter(_TOKEN.findall(re.sub(r"\b(?:a|an|the)\b", " ", bare)) or bare.split() or text.split())


def _values(reply: Any, row: GraderRow) -> list[Any]:
    """The JSON that a reply gives. An object is offered whole, and so is its `answer`."""
    said = spoken(text_of(reply))
    found = structured.parsed(said) if row.cut else structured.json_in(said)
    return [value for value in (NO_JSON if isinstance(reply, str) else reply, found) if value is not NO_JSON]


def _found(flaw: str | None, fine: str, miss: Miss | None = None) -> Finding:
    return Finding(check="answer", status=Status.FAIL if flaw else Status.PASS, detail=flaw or fine, miss=miss)


def _no_json(row: GraderRow) -> Finding:
    return _found("The reply gives no single JSON value.", "", "cut_off" if row.cut else "no_answer")


async def _json_equal(reply: Any, row: GraderRow) -> Finding:
    if (expected := structured.parsed(row.expected.answer)) is NO_JSON:
        raise ValueError("the expected answer is not JSON")
    if not (values := _values(reply, row)):
        return _no_json(row)
    detail = f"Expected {row.expected.answer:.200}, and the reply gives {spoken(text_of(reply)):.200}"
    equal = any(structured.same(value, expected, row.expected.padded) for value in values)
    return _found(None if equal else detail, "The JSON is equal.")


async def _json_schema(reply: Any, row: GraderRow) -> Finding:
    if not (values := _values(reply, row)):
        return _no_json(row)
    flaws = [await asyncio.to_thread(structured.flaw_in, value, row.schema) for value in values]
    return _found(f"The JSON is not valid: {flaws[0]}." if all(flaws) else None, "The JSON is valid.")


async def _tool_call(reply: Any, row: GraderRow) -> Finding:
    if (expected := structured.calls_in(structured.parsed(row.expected.answer))) is None:
        raise ValueError("the expected answer is not a list of tool calls")
    given = next(filter(None, map(structured.calls_in, _values(reply, row))), [])
    if not given and (row.cut or not spoken(text_of(reply))):
        return _found("The reply holds no call and no answer.", "", "cut_off" if row.cut else "no_answer")
    extra, missing = structured.unmatched(given, expected)
    flaws = [
        f"{what} {', '.join(map(_written, calls[:3]))}."
        for what, calls in (("It did not call", missing), ("It called", extra))
        if calls
    ]
    return _found(" ".join(flaws), "The calls are as expected.")


def _written(call: structured.Call) -> str:
    arguments = json.dumps(call.arguments, ensure_ascii=False) if isinstance(call.arguments, dict) else "?"
    return f"{call.name:.80}({arguments:.200})"


BUILT_IN: dict[str, Callable[[Any, GraderRow], Coroutine[Any, Any, Any]]] = {
    **{name: partial(_by_rule, name) for name in answers.GRADERS},
    "f1": _f1,
    "json": _json_equal,
    "json-schema": _json_schema,
    "tool-call": _tool_call,
}
"""By the name that `--grader` takes. To add a grader, add it here."""


def _exported(name: str) -> Callable[[Any, Mapping[str, Any]], Any]:
    def grader(reply: Any, row: Mapping[str, Any]) -> Any:
        # In a thread of its own, so that it can be called from a function that is async and from one that is not.
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(asyncio.run, BUILT_IN[name](reply, _as_row(row, name))).result()
        return result.status is Status.PASS if isinstance(result, Finding) else result

    grader.__name__ = grader.__qualname__ = name.replace("-", "_")
    grader.__doc__ = f"Grade a reply as `--grader {name}` does. The row is a grader's own, or a dict with an `answer`."
    return grader


def _as_row(row: Mapping[str, Any], grader: str) -> GraderRow:
    if isinstance(row, GraderRow):
        return row
    answer = row["schema" if grader == "json-schema" and "schema" in row else "answer"]
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    accepted = tuple(map(str, answer)) if isinstance(answer, list | tuple) else ()
    expected = Expected(text, str(row.get("question", "")), tuple(row.get("choices", ())), accepted=accepted)
    return GraderRow(row, {}, expected, schema=text)


default, numeric, math, choice = map(_exported, ("default", "numeric", "math", "choice"))
exact, contains, regex, f1 = map(_exported, ("exact", "contains", "regex", "f1"))
json_equal, json_schema, tool_call = map(_exported, ("json", "json-schema", "tool-call"))
