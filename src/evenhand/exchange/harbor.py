"""A Harbor job's folder: what it planned, and what became of each trial."""

import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evenhand.exchange import harbor_trials
from evenhand.exchange.harbor_files import (
    CutShortError,
    HarborAgent,
    HarborTask,
    JobConfig,
    JobResult,
    Lock,
    PlannedTrial,
    Trial,
    load,
)
from evenhand.exchange.imported import UNKNOWN, AgentAndModel, ImportedResults, check_plan, choose, some
from evenhand.inputs.text import read_text
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.check import Check
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.problem import Problem
from evenhand.records.unit import Try
from evenhand.records.words import counted
from evenhand.results.scores import weighted

CONFIG, LOCK, RESULT = FILES = "config.json", "lock.json", "result.json"
_UNFINISHED = Try(number=0, cause=Cause.INTERRUPTED, detail="Harbor began this trial, and wrote no whole result.")


@dataclass
class _TaskTrials:
    """All that the job holds of one task."""

    task: HarborTask
    name: str
    steps: list[str] = field(default_factory=list)
    """As far as any agent came."""
    last_only: bool = False
    planned: int = 0
    finished: list[Trial] = field(default_factory=list)
    begun: int = 0


def read(job: Path, asked: AgentAndModel, reward_name: str | None, k: int | None) -> ImportedResults:
    finished, begun = _trials(job)
    config, summary, lock = load(job / CONFIG, JobConfig), load(job / RESULT, JobResult), load(job / LOCK, Lock)
    notes: list[str] = []
    plan = lock.trials if lock and lock.trials else _from_config(job, config) if config else []
    listed = config.agents if config and not (lock and lock.trials) else []
    agents = [*listed, *(one.agent for one in (*plan, *(trial.config for trial in finished), *begun))]
    sides = _sides(agents)
    side = choose(sides, asked, str(job))
    agent = sides[side]
    entries = _entries(plan, finished, begun, agent.identity)

    problems_planned = 0
    if config and listed:
        each = config.n_attempts * sum(one.identity == agent.identity for one in listed)
        for entry in entries:
            entry.planned = max(entry.planned, each)
        problems_planned = summary.n_total_trials // (config.n_attempts * len(listed)) if summary else 0
    if not (lock and lock.trials) and not summary and (config is None or config.datasets):
        notes.append(f"{job} does not say which tasks were planned, so only those with a trial are counted.")
    most = max((entry.planned or len(entry.finished) + entry.begun for entry in entries), default=1)
    if k is not None and k < most:
        raise InputError(f"-k is {k}, but {job} has {most} trials of a task. No trial is ever dropped.")
    check_plan(str(job), max(problems_planned, len(entries)), most)
    # Without a lock, a data set's tasks are known by their number alone until they begin.
    entries += [
        _TaskTrials(HarborTask(), f"(task {at + 1}, never begun)") for at in range(len(entries), problems_planned)
    ]

    if not entries:
        raise InputError(f"{job} has no trial, and names no task that was planned. There is nothing to import.")
    unread: list[str] = []
    problems = [_problem(job, entry, unread) for entry in entries]
    if unread:
        notes.append(f"With no task.toml at hand for {some(unread, 5)}, only steps that some trial reached count.")
    tries = [
        (problem.id, attempt, tried)
        for entry, problem in zip(entries, problems, strict=True)
        for attempt, tried in enumerate(_tries(job, entry, [check.id for check in problem.checks], reward_name))
    ]
    own = [trial for entry in entries for trial in entry.finished]
    versions = sorted({trial.agent_info.version for trial in own} - {UNKNOWN})
    settings = agent.model_dump(include={"kwargs", "skills", "mcp_servers"}, exclude_defaults=True)
    start, end = (summary.started_at, summary.finished_at) if summary else (None, None)
    return ImportedResults(
        name=some(sorted({entry.task.source or "" for entry in entries} - {""}), 3) or job.resolve().name,
        problems=problems,
        k=k or most,
        tries=tries,
        agent=AgentInfo(
            name=agent.label,
            version=", ".join(versions) or UNKNOWN,
            prompts={"settings": digest(repr(sorted(settings.items())))} if settings else {},
        ),
        model=side.model or asked.model,
        hashed=all(problem.reference for problem in problems),
        started=start.isoformat(timespec="seconds") if start else None,
        seconds=max((end - start).total_seconds(), 0) if start and end and len(sides) == 1 else 0,
        notes=[*notes, *_cautions(own, versions, [tried for *_, tried in tries])],
    )


def looks_like_a_job(folder: Path) -> bool:
    return folder.is_dir() and (
        any((folder / name).exists() for name in ("job.log", CONFIG, LOCK)) or _holds_trials(folder)
    )


def _trials(job: Path) -> tuple[list[Trial], list[PlannedTrial]]:
    """Read the job's trials: those that have a result, and those that have only begun."""
    try:
        folders = sorted(path.parent for path in {*job.glob(f"*/{CONFIG}"), *job.glob(f"*/{RESULT}")})
    except OSError as error:
        raise InputError(f"Cannot read {job}: {error.strerror}.") from error
    if jobs := [
        str(folder) for folder in dict.fromkeys(folders) if (folder / "job.log").exists() or _holds_trials(folder)
    ]:
        raise InputError(f"{job} holds jobs, and an import takes one: {some(jobs)}.")
    if not folders and (not (job / CONFIG).is_file() or (job / "trial.log").exists() or (job / "verifier").is_dir()):
        raise InputError(
            f"{job} is not a Harbor job: no folder in it holds a trial's {RESULT}. "
            "Give a job, a table, or the log of Inspect, lm-eval, promptfoo or SWE-bench."
        )
    finished: dict[str, Trial] = {}
    begun = []
    for folder in dict.fromkeys(folders):
        trial = None
        with suppress(*([CutShortError] if (folder / CONFIG).is_file() else [])):
            trial = load(folder / RESULT, Trial)
        if trial and finished.setdefault(trial.trial_name, trial) is not trial:
            raise InputError(f"{folder} is a second copy of the trial {trial.trial_name}. Remove one of the two.")
        if not trial and (planned := load(folder / CONFIG, PlannedTrial)):
            begun.append(planned)
    return list(finished.values()), begun


def _holds_trials(folder: Path) -> bool:
    return any(path.with_name(RESULT).is_file() and "__" in path.parent.name for path in folder.glob(f"*/{CONFIG}"))


def _from_config(job: Path, config: JobConfig) -> list[PlannedTrial]:
    check_plan(str(job), len(config.tasks), config.n_attempts)
    return [
        PlannedTrial(task=task, agent=agent) for task in config.tasks for agent in config.agents
    ] * config.n_attempts


def _sides(agents: Sequence[HarborAgent]) -> dict[AgentAndModel, HarborAgent]:
    """Agents that differ only in their settings are told apart as NAME#1, NAME#2."""
    distinct = {agent.identity: agent for agent in agents}.values()
    namesakes = Counter((agent.label, agent.model_name) for agent in distinct)
    seen: Counter[tuple[str, str | None]] = Counter()
    sides = {}
    for agent in distinct:
        names = agent.label, agent.model_name
        seen[names] += 1
        sides[
            AgentAndModel(f"{agent.label}#{seen[names]}" if namesakes[names] > 1 else agent.label, agent.model_name)
        ] = agent
    return sides


def _entries(
    plan: Sequence[PlannedTrial], finished: Sequence[Trial], begun: Sequence[PlannedTrial], agent: str
) -> list[_TaskTrials]:
    """Every task of the job, with the trials of one agent."""
    entries: dict[tuple[str | None, ...], _TaskTrials] = {}

    def entry(of: PlannedTrial) -> _TaskTrials:
        return entries.setdefault(of.task.identity, _TaskTrials(of.task, of.task.label))

    for planned in plan:
        entry(planned).planned += planned.agent.identity == agent
    for planned in begun:
        entry(planned).begun += planned.agent.identity == agent
    for trial in sorted(
        finished, key=lambda one: (one.started_at.timestamp() if one.started_at else 0, one.trial_name)
    ):
        found = entry(trial.config)
        found.name = trial.task_name
        found.last_only |= harbor_trials.counts_last_step_only(trial)
        found.steps = list(dict.fromkeys([*found.steps, *(step.step_name for step in trial.step_results or ())]))
        if trial.config.agent.identity == agent:
            found.finished.append(trial)
    namesakes = defaultdict(list)
    for found in entries.values():
        namesakes[found.name].append(found)
    for name, alike in namesakes.items():
        by_source = len({found.task.source for found in alike} - {None}) == len(alike)
        for found in alike if len(alike) > 1 else ():
            found.name = f"{found.task.source}/{name}" if by_source else " ".join(filter(None, found.task.identity))
    return list(entries.values())


def _problem(job: Path, entry: _TaskTrials, unread: list[str]) -> Problem:
    checksums = {trial.task_checksum for trial in entry.finished}
    if len(checksums) > 1:
        raise InputError(f"{job}: the task {entry.name} changed between its trials, whose checksums differ.")
    steps = entry.steps
    if steps:
        declared, last_only = _declared_steps(job, entry.task)
        if declared[: len(steps)] == steps:
            steps = declared[-1:] if last_only else declared
        else:
            steps = steps[-1:] if entry.last_only else steps
            unread.append(entry.name)
    checks = tuple(Check(id=name) for name in steps or ["reward"])
    return Problem(id=entry.name, instruction="", solution="", checks=checks, reference=next(iter(checksums), None))


def _declared_steps(job: Path, task: HarborTask) -> tuple[list[str], bool]:
    """All its steps, of which a job records only those reached, and whether only the last counts."""
    # A relative path is from where Harbor ran, which usually holds jobs/.
    for root in (job.resolve().parent.parent, Path()) if task.path and not task.git_url else ():
        with suppress(InputError, OSError, ValueError, LookupError, TypeError, RecursionError):
            if (path := root / str(task.path) / "task.toml").is_file():
                toml = tomllib.loads(read_text(path))
                names = dict.fromkeys(str(step["name"]) for step in toml["steps"])
                return list(names), toml.get("multi_step_reward_strategy") == "final"
    return [], False


def _tries(job: Path, entry: _TaskTrials, checks: Sequence[str], reward_name: str | None) -> list[Try]:
    if len(entry.finished) > entry.planned > 0:
        raise InputError(
            f"{job} planned {counted(entry.planned, 'trial')} of {entry.name}, and holds {len(entry.finished)}. "
            "Remove those that belong to another job."
        )
    tries = [harbor_trials.as_try(trial, checks, reward_name) for trial in entry.finished]
    # A trial that was begun, and run again on a resume, may have left its folder.
    return (tries + [_UNFINISHED] * entry.begun)[: entry.planned or None]


def _cautions(trials: Sequence[Trial], versions: Sequence[str], tries: Sequence[Try]) -> Iterator[str]:
    if len(versions) > 1:
        yield f"The agent ran in several versions: {some(versions)}."
    if full := sum(one.outcome is Outcome.AGENT_ERROR and weighted(one.checks)[0] == 1 for one in tries):
        yield f"A miss here, and a pass for Harbor: {counted(full, 'trial')} with full reward after an agent error."
    silent = sum(
        any(
            step.exception_info and step.exception_info.exception_type in harbor_trials.SILENT_VERIFIER
            for step in (trial, *(trial.step_results or ()))
        )
        for trial in trials
    )
    if silent:
        yield f"A miss here, and left out by Harbor: {counted(silent, 'trial')} whose verifier gave no reward."
    if trials:
        config = trials[0].config
        if (factor := config.agent_timeout_multiplier or config.timeout_multiplier) != 1:
            yield f"The agent's time limits were multiplied by {factor:g}."
        if seconds := config.agent.override_timeout_sec:
            yield f"The agent's time limits were replaced by {seconds:g} s."
