"""The reports of SWE-bench's harness: a run's MODEL.RUN_ID.json, or instances' report.json."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from evenhand.exchange.harbor_files import Count
from evenhand.exchange.imported import UNKNOWN, ImportedResults, check_plan
from evenhand.exchange.logs import common
from evenhand.exchange.logs.common import Asked, LogRecord
from evenhand.records.agent import AgentInfo
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause
from evenhand.records.reasons import Reason
from evenhand.records.text import storable
from evenhand.records.unit import Try
from evenhand.records.words import counted, some

_EMPTY = "The patch is empty."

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


class InstanceReport(LogRecord):
    resolved: bool
    patch_exists: bool
    patch_successfully_applied: bool = True
    infra_failure: bool = False
    tests_status: dict[str, dict[str, list[str]]] = Field(default_factory=dict)


class InstanceReports(LogRecord):
    reports: dict[Annotated[str, Field(min_length=1)], InstanceReport]


def read(path: Path, asked: Asked) -> ImportedResults:
    asked.refuse("a SWE-bench report", "scorer", "min_score", "task")
    found, tries, planned, model = list(common.objects_in(path)), dict[str, Try | None](), 0, None
    if "resolved_ids" in found[0]:
        report = common.checked(RunReport, common.only(found, path), path, _TOOL)
        tries, notes = _of_run(report, path)
        planned, model = report.total_instances, path.stem.rpartition(".")[0].replace("__", "/")
    else:
        notes = [f"Only the instances in {path.name} count. The harness's MODEL.RUN_ID.json has all of a run's."]
        for one in found:
            for name, own in common.checked(InstanceReports, {"reports": one}, path, _TOOL).reports.items():
                if name in tries:
                    raise InputError(f"{path} reports on {name[:80]} twice. Import each run's reports apart.")
                tries[name] = _of_instance(own)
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
        model=asked.side.model or storable(model or "") or None,
        notes=notes,
    )


def _of_run(report: RunReport, path: Path) -> tuple[dict[str, Try | None], list[str]]:
    silent = "The harness wrote no report: the patch did not apply, or the tests did not end."
    graded = bool(report.resolved_ids or report.unresolved_ids)
    lists = (
        (report.resolved_ids, common.judged(common.verdict(True, ""))),
        (report.unresolved_ids, _missed("A listed test did not pass.")),
        (report.empty_patch_ids, _missed(_EMPTY)),
        # A check that reports nothing has failed, unless there is no sign that the harness worked at all.
        (
            report.error_ids,
            _missed(silent) if graded else common.unscored(Cause.CHECK, "The harness graded no instance."),
        ),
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
    notes = [f"SWE-bench reported {len(report.resolved_ids):,} of {report.total_instances:,} as resolved."]
    if graded and (errors := sorted({*report.error_ids} - faults)):
        notes.append(
            f"A miss here, as for SWE-bench: {counted(len(errors), 'instance')} with an error ({some(errors)}). "
            "If Docker was at fault, run the harness on those again."
        )
    return tries, list(map(storable, notes))


def _of_instance(report: InstanceReport) -> Try:
    if report.infra_failure and not report.resolved:
        return common.unscored(Cause.SANDBOX, "The harness blames its environment.")
    listed = (report.tests_status.get(kind, {}) for kind in ("FAIL_TO_PASS", "PASS_TO_PASS"))
    failed = [test for statuses in listed for test in statuses.get("failure", ())]
    detail = f"These tests did not pass: {some(failed)}." if failed else "A listed test did not pass."
    if not report.patch_successfully_applied:
        detail = "The patch did not apply, or no test ran." if report.patch_exists else _EMPTY
    return common.judged(common.verdict(True, "")) if report.resolved else _missed(detail)


def _missed(detail: str) -> Try:
    reason = Reason.NO_ANSWER if detail == _EMPTY else Reason.FAILED_TESTS
    return common.judged(common.verdict(False, detail), reason=reason)
