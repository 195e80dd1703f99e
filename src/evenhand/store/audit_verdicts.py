"""What audits on this machine have found, by benchmark hash.

A task may be sound in one sandbox and not in another, so a verdict holds only for the conditions that it was made in.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from evenhand.records.base import Record, digest
from evenhand.records.call import Role
from evenhand.records.key import Key
from evenhand.records.result import Audited
from evenhand.store.folder import write_record
from evenhand.store.home import home


class _Verdict(Record):
    format: Literal[1] = 1
    ok: bool
    sandbox: str | None
    """None if grading needs none. It then holds wherever the agent works."""
    labels: dict[str, tuple[str, ...]]
    problems: tuple[str, ...] | None
    """None for all of them."""
    made: float
    graders: tuple[str, ...] = ()
    """The models that graded. One judge's soundness says nothing of another's."""


def record(key: Key, problems: Collection[str] | None, *, ok: bool) -> None:
    """Store a verdict, in place of any earlier one on the same problems in the same conditions."""
    chosen = None if problems is None else tuple(problems)
    graders = _graders(key)
    found = _Verdict(ok=ok, sandbox=key.sandbox, labels=key.labels, problems=chosen, made=time.time(), graders=graders)
    path = _folder(key) / f"{digest([key.sandbox, key.labels, key.problems, *graders])[:16]}.json"
    write_record(path, found)


def verdict(key: Key, problems: Collection[str]) -> Audited:
    """Return the latest verdict that holds for a run of these problems."""
    for found in sorted(_verdicts(key), key=lambda found: -found.made):
        shared = set(problems).intersection(problems if found.problems is None else found.problems)
        if (found.ok and shared != set(problems)) or found.graders not in ((), _graders(key)):
            continue
        if found.sandbox in (None, key.sandbox) and all(found.labels.get(p) == key.labels.get(p) for p in shared):
            return "passed" if found.ok else "failed"
    return "none"


def _graders(key: Key) -> tuple[str, ...]:
    # A reviewer has the judge's role too, but comes after the panel and is told something else.
    judges = key.models.get(Role.JUDGE, ())
    panel = (f"{judge.name} {judge.prompt}" for judge in judges if judge.prompt == judges[0].prompt)
    return (*panel, *(model.name for model in key.models.get(Role.BENCHMARK, ())))


def _verdicts(key: Key) -> Iterator[_Verdict]:
    for path in _folder(key).glob("*.json"):
        # One that is damaged, or of a later format, vouches for nothing and must not stop a run.
        with suppress(OSError, ValidationError):
            yield _Verdict.model_validate_json(path.read_bytes())


def _folder(key: Key) -> Path:
    return home() / "audits" / key.benchmark
