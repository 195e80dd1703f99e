"""Importing a table with a row for each trial."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from evenhand.exchange.cells import Cells
from evenhand.exchange.csv_file import COLUMNS
from evenhand.exchange.imported import (
    DIGITS,
    MAX_ATTEMPTS,
    UNKNOWN,
    AgentAndModel,
    ImportedResults,
    choose,
    graded,
    some,
)
from evenhand.inputs.rows import Column, Row, Table, WantedColumns, plain_name
from evenhand.inputs.tables import read_table
from evenhand.records.agent import AgentInfo
from evenhand.records.check import Check, CheckResult, Status
from evenhand.records.corrections import Correction
from evenhand.records.errors import InputError, suggest
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.problem import Problem
from evenhand.records.reasons import Reason
from evenhand.records.unit import Claim, Tokens, Try, unit_id
from evenhand.results.corrections import work_of

_WITH_OUTCOME = ("cause", "weighted_score", "undecided", "redrawn", "detail", "reason", "correction")
"""What Evenhand's own export adds. Without its outcomes, columns of these names may mean anything."""
NAMES = {
    "task_id": (
        *("task_id", "taskid", "task", "task_name", "problem_id", "problem", "instance_id", "question_id"),
        *("sample_id", "case_id", "id"),
    ),
    "trial": (
        *("trial", "attempt", "trial_id", "trial_index", "trial_number", "trial_no", "trial_#", "trial_name"),
        *("attempt_id", "attempt_number", "run", "run_id", "epoch", "repeat", "repetition", "rep", "rollout", "seed"),
    ),
    "reward": (
        *("reward", "rewards", "score", "passed", "pass", "success", "correct", "is_correct", "resolved", "solved"),
        "result",
    ),
    "agent": ("agent", "agent_name"),
    "model": ("model", "model_name", "model_id", "llm"),
    "cost": ("cost_usd", "cost", "cost_(usd)", "cost_($)", "total_cost", "total_cost_usd", "usd"),
    "input_tokens": ("input_tokens", "prompt_tokens", "n_input_tokens", "tokens_in"),
    "output_tokens": ("output_tokens", "completion_tokens", "n_output_tokens", "tokens_out"),
    "seconds": ("seconds", "duration_s", "duration_sec", "duration_seconds"),
    "group": ("sampling_group",),
    **{name: (name,) for name in ("scripted", "failed_in", "outcome", *_WITH_OUTCOME)},
}
MAX_TAG = 200
REWARD = "reward"
_LEFT_OUT = "none"
_SUMMARIES = {"total", "totals", "grand_total", "sum", "mean", "average", "avg", "overall"}
_REASONS = {one.value: one for one in Reason if one is not Reason.UNSCORED}
_OUTCOMES, _CAUSES = {one.value: one for one in Outcome}, {one.value.casefold(): one for one in Cause}


def read(
    path: Path, asked: AgentAndModel, columns: Mapping[str, str], sheet: str | None, k: int | None
) -> ImportedResults:
    table = read_table(path, _wanted(columns), sheet=sheet)
    cells, notes = Cells(table), list(table.notes)
    if "outcome" in table.roles and "outcome" not in columns and not _has_outcomes(cells):
        del table.roles["outcome"]
        notes.append(f"{table.source}: the column 'outcome' does not hold Evenhand's outcomes, and was left out.")
    for role in () if "outcome" in table.roles else _WITH_OUTCOME:
        table.roles.pop(role, None)
    if guessed := [f"'{name}' as {r}" for r in ("task_id", "trial", REWARD) if (name := table.roles.get(r, r)) != r]:
        notes.append(f"{table.source}: read {', '.join(guessed)}.")
    ids = cells.names("task_id")
    if "trial" not in table.roles and plain_name(ids[-1]) in _SUMMARIES and ids.count(ids[-1]) == 1:
        raise table.error(
            table.rows[-1], f"'{ids[-1]}' looks like a total. Remove the row, or if it is a task, move it up."
        )
    sides = list(map(AgentAndModel, _whose(cells, "agent"), _whose(cells, "model")))
    side = choose(dict.fromkeys(sides), asked, table.source)
    own = [at for at, whose in enumerate(sides) if whose == side]
    rows, tasks = [table.rows[at] for at in own], [ids[at] for at in own]
    trials = cells.names("trial") if "trial" in table.roles else None
    attempts, most = _attempts(table, rows, tasks, trials and [trials[at] for at in own], notes)
    if k is not None and k < most:
        raise InputError(f"-k is {k}, but {table.source} has {most} trials of a task. No trial is ever dropped.")

    agent, model = side.agent or asked.agent, side.model or asked.model
    checks, by_task = (Check(id=REWARD),), dict[str, list[Row]]()
    for task, row in zip(ids, table.rows, strict=True):
        by_task.setdefault(task, []).append(row)
    return ImportedResults(
        name=Path(path.name.removesuffix(".gz")).stem,
        # Every task of the table is planned, so that a side cannot gain by lacking one.
        problems=[
            Problem(
                id=task,
                instruction="",
                solution="",
                checks=checks,
                tags=_tags(table, some),
                group=cells.text(some[0], "group"),
            )
            for task, some in by_task.items()
        ],
        k=k or most,
        tries=zip(tasks, attempts, (_as_graded(cells, row) for row in rows), strict=True),
        agent=AgentInfo(name=agent, version=UNKNOWN) if agent else None,
        model=model,
        scripted=(model or "").startswith("scripted/") or any(cells.share(row, "scripted") for row in rows),
        notes=notes,
        failed_in=next((Path(name) for row in rows if (name := cells.text(row, "failed_in"))), None),
        corrections=list(_corrections(cells, rows, map(unit_id, tasks, attempts))),
    )


def column_roles(columns: str | Mapping[str, str] | None) -> dict[str, str]:
    """Parse `task_id=A,reward=B`. A role may go by any name that its column may have."""
    if isinstance(columns, str):
        pairs = [part.partition("=")[::2] for part in re.split(r",(?=\s*\w+\s*=)", columns.rstrip(","))]
    else:
        pairs = list((columns or {}).items())
    roles: dict[str, str] = {}
    for word, name in pairs:
        role = next((role for role, names in NAMES.items() if plain_name(word) in names), None)
        if role is None or not name.strip():
            hint = "" if role else suggest(word, NAMES)
            raise InputError(f"--columns takes ROLE=NAME, not '{word}'.{hint} The roles are {', '.join(NAMES)}.")
        if role in roles:
            raise InputError(f"--columns gives '{role}' twice.")
        roles[role] = name.strip()
    return roles


def _tags(table: Table, rows: Sequence[Row]) -> dict[str, str]:
    """For `--by`: the short cells that have no role, and are the same in all of a task's rows."""
    roles = {*table.roles.values(), *COLUMNS}
    own = ((name, cell) for name, cell in rows[0].cells.items() if name not in roles and len(cell) <= MAX_TAG)
    return {name: cell.strip() for name, cell in own if all(row.cells.get(name) == cell for row in rows)}


def _wanted(chosen: Mapping[str, str]) -> WantedColumns:
    needed = ("task_id", REWARD)
    named = {role: plain_name(name) for role, name in chosen.items()}
    taken = [name for name in named.values() if name != _LEFT_OUT]
    if len(set(taken)) < len(taken):
        raise InputError("--columns gives one column two roles. Each needs a column of its own.")
    columns = []
    for role, names in NAMES.items():
        if role not in named:
            columns.append(Column(role, tuple(name for name in names if name not in taken), required=role in needed))
        elif named[role] != _LEFT_OUT or role in needed:
            columns.append(Column(role, (named[role],)))
    return WantedColumns(
        tuple(columns), "Say which column is which with --columns task_id=NAME,trial=NAME,reward=NAME."
    )


def _has_outcomes(cells: Cells) -> bool:
    words = {plain_name(cells.text(row, "outcome")) for row in cells.table.rows} - {""}
    return words <= _OUTCOMES.keys() or bool(words & _OUTCOMES.keys() - {"passed", "failed"})


def _whose(cells: Cells, role: str) -> list[str | None]:
    rows = cells.table.rows
    if not any(cells.text(row, role) for row in rows):
        return [None] * len(rows)
    return [cells.table.filled(row, role) and cells.text(row, role) for row in rows]


def _attempts(
    table: Table, rows: Sequence[Row], tasks: Sequence[str], trials: Sequence[str] | None, notes: list[str]
) -> tuple[list[int], int]:
    """Return each row's attempt, counted from 0, and the number of attempts planned."""
    if trials is None:
        attempts = _in_order(tasks)
        if max(attempts):
            notes.append(f"{table.source} has no column of trials, so a task's rows were read as its attempts.")
        return attempts, max(attempts) + 1

    first: dict[tuple[str, str], Row] = {}
    trials = [str(int(trial)) if re.fullmatch(r"[0-9]{1,18}", trial) else trial for trial in trials]
    for row, task, trial in zip(rows, tasks, trials, strict=True):
        if (other := first.setdefault((task, trial), row)) is not row:
            raise table.error(
                row,
                f"duplicate trial '{trial[:80]}' of task '{task[:80]}', first given on {table.counts} {other.line}. "
                "Remove one. If a column tells whose they are, name it with --columns model=NAME.",
            )
    names = sorted(set(trials), key=lambda name: (len(name), name))
    column = table.roles["trial"]
    if column != "seed" and names[0] in ("0", "1") and all(re.fullmatch(r"[0-9]{1,18}", name) for name in names):
        attempts = [int(trial) - int(names[0]) for trial in trials]
        if max(attempts) >= MAX_ATTEMPTS:
            raise table.error(
                rows[attempts.index(max(attempts))],
                f"trial {names[-1]} is beyond the limit of {MAX_ATTEMPTS:,} attempts. If '{column}' does not count a "
                "task's attempts, leave it out with --columns trial=none.",
            )
        return attempts, max(attempts) + 1
    notes.append(f"{table.source}: '{column}' was read as the names of trials ({some(names, 5)}), not as a count.")
    if len(names) == len(trials):
        attempts = _in_order(tasks)
        return attempts, max(attempts) + 1
    places = {name: place for place, name in enumerate(names)}
    return [places[trial] for trial in trials], len(names)


def _in_order(tasks: Sequence[str]) -> list[int]:
    seen: Counter[str] = Counter()
    attempts = []
    for task in tasks:
        attempts.append(seen[task])
        seen[task] += 1
    return attempts


def _corrections(cells: Cells, rows: Sequence[Row], units: Iterable[str]) -> Iterator[Correction]:
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    for row, unit in zip(rows, units, strict=True):
        if (reason := cells.text(row, "correction")) and (tried := _try(cells, row)).outcome.scored:
            passed = tried.outcome is Outcome.PASSED
            yield Correction(unit=unit, passed=passed, reason=reason, time=now, work=work_of(tried))


def _as_graded(cells: Cells, row: Row) -> Try:
    """Read a row with the verdict that it had before its correction, if it has one."""
    tried = _try(cells, row)
    if not (cells.text(row, "correction") and tried.outcome.scored):
        return tried
    missed, (main, *others) = tried.outcome is Outcome.PASSED, tried.checks
    detail = "It was graded as a miss." if missed else ""
    check = graded(REWARD, float(not missed), detail).model_copy(update={"weight": main.weight})
    outcome = Outcome.FAILED if missed else Outcome.PASSED
    before = {"outcome": outcome, "cause": None, "reason": None, "detail": detail, "checks": (check, *others)}
    return tried.model_copy(update=before)


def _try(cells: Cells, row: Row) -> Try:
    table, reward = cells.table, cells.share(row, REWARD)
    outcome = _outcome(cells, row, reward)
    cause = _CAUSES.get(cells.text(row, "cause").casefold())
    earned = cells.share(row, "weighted_score")
    if earned is None:
        earned = float(outcome is Outcome.PASSED) if reward is None else reward
    undecided = cells.share(row, "undecided") or 0
    if round(earned + undecided, DIGITS - 1) > 1:
        raise table.error(row, "the weighted score and the undecided share add up to more than 1.")
    said = "No reward" if reward is None else f"Reward {reward:.{DIGITS}g}"
    passed = outcome is Outcome.PASSED
    detail = cells.text(row, "detail") or ("" if passed else f"{said}, on {table.counts} {row.line}.")
    return Try(
        number=0,
        outcome=outcome,
        cause=cause if cause and cause.outcome is outcome else None,
        detail=detail,
        redrawn=bool(cells.share(row, "redrawn")),
        checks=_checks(earned, undecided, detail, passed=passed) if outcome.scored else (),
        claim=_claim(cells, row),
        reason=_REASONS.get(cells.text(row, "reason") or ""),
    )


def _checks(earned: float, undecided: float, detail: str, *, passed: bool) -> tuple[CheckResult, ...]:
    """Make a row's checks. There is one, unless an exported unit had optional or undecided checks too."""
    rest = 1 - earned if passed else undecided
    if not 0 < rest < 1:
        return (CheckResult(id=REWARD, status=Status.INFRA) if undecided else graded(REWARD, earned, detail),)
    main = graded(REWARD, min(round(earned / (1 - rest), DIGITS), 1), detail).model_copy(update={"weight": 1 - rest})
    status = Status.FAIL if passed else Status.INFRA
    return main, CheckResult(id="other checks", status=status, weight=rest, required=False)


def _outcome(cells: Cells, row: Row, reward: float | None) -> Outcome:
    by_reward = Outcome.NOT_RUN if reward is None else Outcome.PASSED if reward == 1 else Outcome.FAILED
    if not (word := cells.text(row, "outcome")):
        return by_reward
    if (stated := _OUTCOMES.get(plain_name(word))) is None:
        raise cells.table.error(row, f"'{word[:80]}' is not an outcome. Give one of {', '.join(_OUTCOMES)}.")
    if {stated, by_reward} == {Outcome.PASSED, Outcome.FAILED}:
        fix = "Only 1 is a pass. Mend the row, or leave the column out with --columns outcome=none"
        raise cells.table.error(row, f"the outcome is {stated}, but the reward is {reward:g}. {fix}.")
    return stated


def _claim(cells: Cells, row: Row) -> Claim:
    read, written = (cells.amount(row, role, whole=True) for role in ("input_tokens", "output_tokens"))
    seconds = cells.amount(row, "seconds")
    return Claim(
        cost_usd=cells.amount(row, "cost"),
        tokens=None if read is None or written is None else Tokens(input=int(read), output=int(written)),
        seconds=None if seconds is None else float(seconds),
    )
