"""A grader is `function(reply, row)`. This finds one by its name, calls it, and makes one finding of several."""

import asyncio
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from evenhand.graders.answers import Expected
from evenhand.inputs.rows import plain_name
from evenhand.records.base import storable
from evenhand.records.check import Finding, Status
from evenhand.records.errors import InputError

MAX_METRICS = 100
_ROUNDING = 1e-9
_EXPLANATIONS = ("reason", "detail")


class GraderRow(dict[str, Any]):
    """A problem's row. A column is also found by its role, such as `answer`, and in any case or spacing."""

    def __init__(
        self,
        cells: Mapping[str, Any],
        by_role: Mapping[str, Any],
        expected: Expected,
        *,
        cut: bool = False,
        schema: str = "",
    ) -> None:
        super().__init__(cells)
        self._by_role, self.expected, self.schema = by_role, expected, schema
        self.cut = cut
        """The reply ended at an output limit."""

    def __missing__(self, name: str) -> Any:
        if name in self._by_role:
            return self._by_role[name]
        for column, value in self.items():
            if plain_name(column) == plain_name(str(name)):
                return value
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


Grader = Callable[[Any, GraderRow], Any]


class GraderError(Exception):
    """A grader raised, or returned what is no grade."""


@dataclass(frozen=True)
class Grade:
    """What one grader made of a reply."""

    name: str
    verdict: float | None = None
    """What decides. It is 1 for a pass and 0 for a failure, or a number between that `passed` was."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    detail: str = ""
    finding: Finding | None = None


def module_of(name: str) -> str:
    """The module of `module:function`, or of `folder/module.py:function`."""
    where = name.rpartition(":")[0]
    return Path(where).stem if where.endswith(".py") else where


def without_folder(name: str) -> str:
    return f"{module_of(name)}:{name.rpartition(':')[2]}" if ":" in name else name


def load_function(name: str) -> Grader:
    where, _, function = name.rpartition(":")
    file = Path(where).expanduser().absolute() if where.endswith(".py") else None
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        found: Grader = pkgutil.resolve_name(f"{module_of(name)}:{function}")
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load the grader {name}: {type(error).__name__}: {error}") from error
    loaded = getattr(sys.modules[module_of(name)], "__file__", None)
    if file and Path(loaded or "").resolve() != file.resolve():
        raise InputError(f"Cannot load the grader {name}: another module has that name, {loaded}. Rename the file.")
    try:
        inspect.signature(found).bind("reply", {})
    except (TypeError, ValueError):
        raise InputError(f"The grader {name} must be a function of two arguments: (reply, row).") from None
    return found


async def call(name: str, grader: Grader, reply: Any, row: GraderRow) -> Grade:
    """Call a grader. A plain function runs in a thread, so that a slow one holds up no other unit."""

    def guarded() -> Any:
        try:
            return grader(reply, row)
        except StopIteration as error:
            # A future cannot hold this one, and would never end.
            raise RuntimeError("StopIteration") from error

    try:
        result = grader(reply, row) if inspect.iscoroutinefunction(grader) else await asyncio.to_thread(guarded)
        result = await result if inspect.isawaitable(result) else result
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        where = next((frame for frame in frames if frame.name == name), frames[-1])
        place = f"{Path(where.filename).name}, line {where.lineno}"
        raise GraderError(f"{name} raised {type(error).__name__}: {error} ({place}).") from error
    return _read(name, result)


def _read(name: str, result: Any) -> Grade:
    if isinstance(result, Finding):
        verdict = 1 if result.status is Status.PASS else result.credit
        return Grade(name, verdict, result.metrics, result.detail, result)
    if not isinstance(result, Mapping):
        value, decides = _share(name, result)
        return Grade(name, value if decides else None, {name: value})
    said = {key: text for key, text in result.items() if key in _EXPLANATIONS and isinstance(text, str)}
    values = {storable(str(key)): _share(name, one, key)[0] for key, one in result.items() if key not in said}
    if not 0 < len(values) <= MAX_METRICS:
        raise GraderError(f"{name} returned a dict with {len(values):,} values. It must have 1 to {MAX_METRICS}.")
    return Grade(name, values.pop("passed", None), values, " ".join(said.values()))


def _share(name: str, given: Any, key: object = None) -> tuple[float, bool]:
    """Read a bool or a number. Also says whether it is a verdict: true, false, 1 or 0, and not a float."""
    value = given.item() if getattr(given, "ndim", None) == 0 else given
    if isinstance(value, Real | Decimal) and -_ROUNDING <= float(value) <= 1 + _ROUNDING:
        return min(max(float(value), 0), 1), isinstance(value, int)
    under = "" if key is None else f" as {key!r}"
    raise GraderError(
        f"{name} returned {given!r:.100}{under}. A grader returns a bool, a number from 0 to 1, or a dict of those."
    )


def combined(grades: Sequence[Grade], pass_mark: float | None) -> Finding:
    """Make the finding for the check `answer`. Every verdict must be a pass.

    The numbers of a grader that gives no verdict decide too, if there is a `pass_mark` or no grader gives one.
    """
    findings = [grade.finding for grade in grades if grade.finding]
    if undecided := next((one for one in findings if not one.status.decided), None):
        return undecided.model_copy(update={"check": "answer"})
    least, by_numbers = (pass_mark or 1) - _ROUNDING, bool(pass_mark) or all(g.verdict is None for g in grades)
    deciding, failed, metrics = list[float](), list[Grade](), dict[str, float]()
    for grade in grades:
        own = [grade.verdict] if grade.verdict is not None else list(grade.metrics.values()) if by_numbers else []
        deciding += own
        if grade.finding.status is not Status.PASS if grade.finding else any(value < least for value in own):
            failed.append(grade)
        named = {grade.name: grade.verdict} if len(grades) > 1 and grade.verdict is not None else {}
        for name, value in {**named, **grade.metrics}.items():
            metrics[f"{grade.name}.{name}" if name in metrics else name] = value
    missed = [grade.finding for grade in failed if grade.finding]
    return Finding(
        check="answer",
        status=Status.FAIL if failed else Status.PASS,
        detail=" ".join(_told(grade, grade in failed, pass_mark, named=len(grades) > 1) for grade in failed or grades),
        doubtful=bool(failed) and len(missed) == len(failed) and all(one.doubtful for one in missed),
        credit=fmean(deciding) if failed else 0,
        judged=any(one.judged for one in findings),
        ballots=tuple(ballot for one in findings for ballot in one.ballots),
        miss=next((one.miss for one in missed if one.miss), None),
        metrics=metrics,
    )


def _told(grade: Grade, failed: bool, pass_mark: float | None, *, named: bool) -> str:
    if grade.finding:
        return f"{grade.name}: {grade.detail}" if named else grade.detail
    if grade.verdict in (0, 1):
        return f"{grade.name} {'failed' if failed else 'passed'} it. {grade.detail}".strip()
    numbers = {grade.name: grade.verdict} if grade.verdict is not None else grade.metrics
    needed = f", and a pass takes {pass_mark or 1:g}{'' if pass_mark else ' (see --pass-mark)'}" if failed else ""
    return f"{', '.join(f'{name} is {value:.3g}' for name, value in numbers.items())}{needed}. {grade.detail}".strip()
