"""The samples of lm-evaluation-harness. A document has a row for each filter, and those are not attempts."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from evenhand.exchange.harbor_files import Count
from evenhand.exchange.imported import DIGITS, UNKNOWN, ImportedResults, check_plan
from evenhand.exchange.logs import common
from evenhand.exchange.logs.common import Asked, LogRecord
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest, storable
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem
from evenhand.records.reasons import Reason
from evenhand.records.unit import Try
from evenhand.records.words import some

_TOOL = "lm-eval"
_DATE = r"\d{4}-\d\d-\d\dT[\d.-]*\d"
SAMPLES, RESULTS = re.compile(rf"samples_(.+)_({_DATE})\.jsonl(?:\.gz)?"), re.compile(rf".*_({_DATE})\.json")
_QUESTIONS = ("question", "problem", "prompt", "query", "input", "sentence", "ctx", "goal", "text")
_PROMPT_SETTINGS = ("doc_to_text", "description", "num_fewshot", "generation_kwargs", "repeats")


class Row(LogRecord):
    model_config = ConfigDict(extra="allow")

    doc_id: Count
    doc: Any = None
    target: Any = None
    resps: list[Any] = Field(default_factory=list)
    filtered_resps: Any
    filter: str = "none"
    metrics: list[str] | None = None

    @property
    def values(self) -> dict[str, Any]:
        """Its metrics, by the names that lm-eval's results give them."""
        own = self.model_extra or {}
        names = self.metrics or [name for name in own if name != "arguments" and not name.endswith("_hash")]
        return {f"{name},{self.filter}": own.get(name) for name in names}


class Summary(LogRecord):
    results: dict[str, dict[str, Any]] = Field(default_factory=dict)
    configs: dict[str, dict[str, Any]] = Field(default_factory=dict)
    group_subtasks: dict[str, list[str]] = Field(default_factory=dict)
    higher_is_better: dict[str, dict[str, bool | None]] = Field(default_factory=dict)
    n_samples: dict[str, dict[str, Count]] = Field(default_factory=dict, alias="n-samples")
    model_name: str | None = None
    system_instruction_sha: str | None = None

    def tasks_of(self, name: str) -> list[str]:
        """A group's tasks, through any groups within it. A task is its own."""
        names = [name]
        for one in names:
            names += [inner for inner in self.group_subtasks.get(one, ()) if inner not in names]
        return sorted(one for one in names if not self.group_subtasks.get(one))


class Document:
    """One problem, with the rows of all its filters."""

    def __init__(self, row: Row) -> None:
        doc = row.doc if isinstance(row.doc, dict) else {}
        written = json.dumps(row.doc, ensure_ascii=False, sort_keys=True)
        self.question = next((doc[name] for name in _QUESTIONS if isinstance(doc.get(name), str)), written)
        self.content = digest(storable(f"{written} {row.target}"))
        self.target = str(row.target)
        first = row.resps[0] if len(row.resps) == 1 else None
        self.reply = first[0] if isinstance(first, list) and len(first) == 1 and isinstance(first[0], str) else None
        self.values: dict[str, Any] = {}
        self.filtered: dict[str, str] = {}


def read(path: Path, asked: Asked) -> ImportedResults:
    """Import lm-eval's results. `path` is one task's samples, or the results beside them."""
    asked.refuse("lm-eval's samples", "better")
    summary, name, files = _find(path, asked.task)
    tasks = {task: _documents(file) if file else {} for task, file in files.items()}
    names = dict.fromkeys(value for docs in tasks.values() for doc in docs.values() for value in doc.values)
    scorer = _scorer(asked.scorer or asked.reward, list(names), path)
    if any(summary.higher_is_better.get(task, {}).get(scorer.rpartition(",")[0]) is False for task in tasks):
        raise InputError(f"Lower is better for {scorer}, so it cannot decide a pass. --scorer takes {some(names, 20)}.")
    problems: list[Problem] = []
    tries, notes = [], list(_notes(summary, name, scorer, list(names)))
    for task, docs in tasks.items():
        for number in _planned(task, docs, summary, notes):
            label, doc = f"{task}/{number}" if len(tasks) > 1 else str(number), docs.get(number)
            content = digest([doc.content, scorer, asked.min_score]) if doc else None
            tags = {"task": task} if len(tasks) > 1 else {}
            problems.append(common.problem(label, doc.question if doc else "", content=content, tags=tags))
            if doc and scorer in doc.values:
                tries.append((problems[-1].id, 0, _try(doc, scorer, asked.min_score, f"{path}, document {label}")))
        check_plan(str(path), len(problems), 1)
    settings = [[summary.configs.get(task, {}).get(setting) for setting in _PROMPT_SETTINGS] for task in tasks]
    # A function stands as its source, or as its address in memory.
    prompt = digest(
        re.sub(" at 0x[0-9a-f]+", "", json.dumps([settings, summary.system_instruction_sha], sort_keys=True))
    )
    agent = AgentInfo(name=asked.side.agent or _TOOL, version=UNKNOWN, prompts={"settings": prompt})
    return ImportedResults(
        name=storable(name),
        problems=problems,
        k=asked.attempts(1, path),
        tries=common.with_whole_metrics(tries),
        agent=agent if summary.configs or asked.side.agent else None,
        model=asked.model(summary.model_name, path),
        scripted=(summary.model_name or "").startswith("scripted/"),
        hashed=all(problem.reference for problem in problems),
        notes=list(map(storable, notes)),
        by=("task",) if len(tasks) > 1 else (),
    )


def _find(path: Path, task: str | None) -> tuple[Summary, str, dict[str, Path | None]]:
    """Return the run's results if they are at hand, the name of the task or group, and each task's samples."""
    first = next(common.objects_in(path))
    siblings = sorted(path.parent.iterdir())
    if "doc_id" in first:
        if task:
            raise InputError("--task chooses within a folder, and this is the file of one task. Leave it out.")
        named = SAMPLES.fullmatch(path.name)
        beside = next((one for one in siblings if named and one.name.endswith(f"_{named[2]}.json")), None)
        summary = common.checked(Summary, next(common.objects_in(beside), None), beside, _TOOL) if beside else Summary()
        name = named[1] if named else Path(path.name.removesuffix(".gz")).stem
        return summary, name, {name: path}
    summary, dated = common.checked(Summary, first, path, _TOOL), RESULTS.fullmatch(path.name)
    files = {
        found[1]: one for one in siblings if (found := SAMPLES.fullmatch(one.name)) and dated and found[2] == dated[1]
    }
    within = {inner for inners in summary.group_subtasks.values() for inner in inners}
    offered = [one for one in {**summary.results, **summary.group_subtasks} if files.keys() & summary.tasks_of(one)]
    if not offered:
        raise InputError(
            f"{path} holds only totals, and no samples_*.jsonl of its date is beside it. "
            "Run lm-eval with --log_samples."
        )
    if task and task not in offered:
        raise InputError(f"{path} has no samples of '{task}'.{suggest(task, offered)} Give --task {some(offered, 20)}.")
    if len(outer := [task] if task else [one for one in offered if one not in within] or offered) > 1:
        raise InputError(f"{path} has several tasks, which are never mixed. Choose with --task: {some(outer, 20)}.")
    return summary, outer[0], {one: files.get(one) for one in summary.tasks_of(outer[0])}


def _documents(path: Path) -> dict[int, Document]:
    docs: dict[int, Document] = {}
    for at, value in enumerate(common.objects_in(path)):
        row = common.checked(Row, value, f"{path}, row {at + 1},", _TOOL)
        doc = docs.get(row.doc_id) or docs.setdefault(row.doc_id, Document(row))
        if "filter" not in row.model_fields_set and doc.filtered:
            # Before 0.4.6 the rows of each filter follow those of the last, with no name.
            row = row.model_copy(update={"filter": f"filter-{len(doc.filtered) + 1}"})
        if row.filter in doc.filtered:
            raise InputError(
                f"{path}, row {at + 1}: document {row.doc_id} has the filter '{row.filter[:80]}' twice. "
                "Import each run's file apart."
            )
        doc.filtered[row.filter] = str(row.filtered_resps)[:200]
        doc.values |= row.values
    if not docs:
        raise InputError(f"{path} is empty.")
    return docs


def _scorer(asked: str | None, names: list[str], path: Path) -> str:
    """The first METRIC,FILTER that fits, where either half may be left out."""
    if fitting := [name for name in names if asked in (None, name, *name.rpartition(",")[::2])]:
        return fitting[0]
    if not names:
        raise InputError(f"{path} holds no metric. Run lm-eval without --predict_only.")
    raise InputError(f"{path} has no metric or filter '{asked}'. --scorer takes {'; '.join(names[:20])}.")


def _planned(task: str, docs: dict[int, Document], summary: Summary, notes: list[str]) -> list[int]:
    """The numbers of the documents that count."""
    count, end = summary.n_samples.get(task, {}).get("effective"), max(docs, default=0) + 1
    if count is not None and len(docs) >= count:
        return sorted(docs)
    if count and docs and len(docs) == end:
        notes.append(
            f"The samples are only the first {end:,} of the {count:,} documents of {task}. "
            f"The score is of those, as with --limit {end}."
        )
        return sorted(docs)
    check_plan(task, max(count or 0, end), 1)
    return list(range(max(count or 0, end)))


def _try(doc: Document, scorer: str, least: float | None, where: str) -> Try:
    value = doc.values[scorer]
    if not isinstance(value, int | float):
        raise InputError(
            f"{where}: {scorer} is not one number, so it cannot decide a pass. "
            f"--scorer takes {'; '.join(list(doc.values)[:20])}."
        )
    if least is None and not 0 <= (value := round(value, DIGITS)) <= 1:
        raise InputError(f"{where}: {scorer} is {value}, not from 0 to 1. Give the least that passes with --min-score.")
    took = doc.filtered.get(scorer.rpartition(",")[2])
    detail = f"{scorer} is {value}. The target is {doc.target[:200]}; lm-eval took {took}."
    finding = common.verdict(value == 1, detail, value) if least is None else common.verdict(value >= least, detail)
    # Its filters give this word where they find no answer. A choice by likelihood has no reply, and always an answer.
    reason = Reason.NO_ANSWER if "[invalid]" in str(took) else None if doc.reply is not None else Reason.WRONG_ANSWER
    return common.judged(finding, doc.reply, common.numbers(doc.values) if len(doc.values) > 1 else {}, reason=reason)


def _notes(summary: Summary, name: str, scorer: str, names: list[str]) -> Iterator[str]:
    if len(names) > 1:
        yield f"{scorer} decides. --scorer chooses another: {'; '.join([one for one in names if one != scorer][:5])}."
    if isinstance(figure := summary.results.get(name, {}).get(scorer), int | float):
        yield f"lm-eval reported {figure:.4g} for {scorer}."
    if not summary.results:
        yield "No results_*.json of the same date is beside the samples, so nothing says how many were planned."
