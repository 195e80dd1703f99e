"""The report that SWE-bench's harness writes on a run, MODEL.RUN_ID.json."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from evenhand.exchange.harbor_files import Count
from evenhand.exchange.imported import UNKNOWN, ImportedResults, check_plan
from evenhand.exchange.logs import common
from evenhand.exchange.logs.common import Asked, LogRecord
from evenhand.records.agent import AgentInfo
from evenhand.records.base import storable
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause
from evenhand.records.reasons import Reason
from evenhand.records.unit import Try
from evenhand.records.words import counted, some

_EMPTY, _SLOW = "The patch is empty.", "The tests did not end in time."
_PATCH_FAULTS = {b">>>>> Patch Apply Failed": "The patch did not apply.", b"Test timed out after ": _SLOW}
_LOGS, _LOG_TAIL = "logs/run_evaluation", 2**20
_TOOL = "SWE-bench"
Ids = list[Annotated[str, Field(min_length=1)]]


class RunReport(LogRecord):
    total_instances: Count
    resolved_ids: Ids
    unresolved_ids: Ids = Field(default_factory=list)
    empty_patch_ids: Ids = Field(default_factory=list)
    error_ids: Ids = Field(default_factory=list)
    incomplete_ids: Ids = Field(default_factory=list)
    infra_failure_ids: Ids = Field(default_factory=list)
    failure_reasons: dict[str, str] = Field(default_factory=dict)


def read(path: Path, asked: Asked) -> ImportedResults:
    asked.refuse("a SWE-bench report", "scorer", "min_score", "task", "better")
    report = common.checked(RunReport, common.only(list(common.objects_in(path)), path), path, _TOOL)
    tries, notes = _of_run(report, path)
    planned, model = report.total_instances, path.stem.rpartition(".")[0].replace("__", "/")
    check_plan(str(path), planned, 1)
    problems = [
        common.problem(name, tags={"repo": name.rpartition("-")[0].replace("__", "/")}) for name in sorted(tries)
    ]
    if not (problems := problems + common.never_begun(len(problems), planned)):
        raise InputError(f"{path} names no instance. There is nothing to import.")
    return ImportedResults(
        name="swe-bench",
        problems=problems,
        k=asked.attempts(1, path),
        tries=[(storable(name), 0, tried) for name, tried in tries.items() if tried],
        agent=AgentInfo(name=asked.side.agent, version=UNKNOWN) if asked.side.agent else None,
        # The file's name is all that says it, and a run's id may hold a dot too.
        model=asked.side.model or storable(model) or None,
        notes=notes,
    )


def _of_run(report: RunReport, path: Path) -> tuple[dict[str, Try | None], list[str]]:
    lists = (
        (report.resolved_ids, common.judged(common.verdict(True, ""))),
        (report.unresolved_ids, _missed("A listed test did not pass.")),
        (report.empty_patch_ids, _missed(_EMPTY)),
        (report.error_ids, common.unscored(Cause.CHECK, "The harness wrote no report, and nothing says why.")),
        (report.incomplete_ids, None),
    )
    tries: dict[str, Try | None] = {}
    for names, tried in lists:
        for name in names:
            if tries.setdefault(name, tried) is not tried:
                raise InputError(f"{path} lists {name[:80]} under two outcomes.")
    if len(tries) > report.total_instances:
        raise InputError(
            f"{path} lists {len(tries):,} instances, and its total_instances is {report.total_instances:,}."
        )
    faults = {*report.infra_failure_ids} & {*report.unresolved_ids, *report.error_ids}
    for name in faults:
        tries[name] = common.unscored(
            Cause.SANDBOX, f"The harness blames its environment: {report.failure_reasons.get(name)}."
        )
    logs, unexplained = _logs_of(path), []
    for name in sorted({*report.error_ids} - faults):
        if why := _SLOW if report.failure_reasons.get(name) == "tests_timed_out" else _patch_fault(logs.get(name)):
            tries[name] = _missed(why)
        else:
            unexplained.append(name)
    notes = [f"SWE-bench reported {len(report.resolved_ids):,} of {report.total_instances:,} as resolved."]
    if unexplained:
        way = (
            "Their logs do not blame the patch. Run the harness on them again."
            if logs
            else f"To tell a bad patch from a fault of Docker, keep the harness's {_LOGS} beside the report."
        )
        notes.append(f"Unscored: {counted(len(unexplained), 'instance')} with an error ({some(unexplained)}). {way}")
    return tries, list(map(storable, notes))


def _logs_of(report: Path) -> dict[str, Path]:
    """Each instance's log. The harness puts them under its working folder, and the report there or in --report_dir."""
    for folder in report.absolute().parents[:2]:
        for run in (folder / _LOGS).glob("*/*"):
            if report.name.removesuffix(".gz") == f"{run.name}.{run.parent.name}.json":
                return {log.parent.name: log for log in run.glob("*/run_instance.log")}
    return {}


def _patch_fault(log: Path | None) -> str | None:
    """What the harness's log blames on the patch. Its error comes last."""
    if log is None:
        return None
    try:
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - _LOG_TAIL, 0))
            text = file.read()
    except OSError as error:
        raise InputError(f"Cannot read {log}: {error.strerror}.") from error
    return next((why for sign, why in _PATCH_FAULTS.items() if sign in text), None)


def _missed(detail: str) -> Try:
    reason = Reason.NO_ANSWER if detail == _EMPTY else Reason.FAILED_TESTS
    return common.judged(common.verdict(False, detail), reason=reason)
