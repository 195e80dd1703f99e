"""Inspect AI's logs: a zip with deflate or zstd, whole or as a kill left it, or JSON."""

import copy
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import zstandard
from pydantic import Field

from evenhand.benchmarks.inspect_tasks import scores
from evenhand.exchange.harbor_files import Count, Moment
from evenhand.exchange.imported import MAX_ATTEMPTS, UNKNOWN, ImportedResults, check_plan
from evenhand.exchange.logs import common
from evenhand.exchange.logs.common import Asked, LogRecord
from evenhand.inputs.compact import CompactList
from evenhand.inputs.text import MAX_BYTES
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest, storable
from evenhand.records.errors import InputError, suggest
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.problem import Problem
from evenhand.records.unit import Claim, Tokens, Try
from evenhand.records.words import counted, some
from evenhand.results.reasons import reason_by_ending

_TOOL, _ZSTD, _ATTACHMENT = "Inspect", 93, "attachment://"
_LIMITS = {
    "context": Cause.CONTEXT_WINDOW,
    "time": Cause.AGENT_TIMEOUT,
    "working": Cause.AGENT_TIMEOUT,
    "message": Cause.TURN_BUDGET,
    "turn": Cause.TURN_BUDGET,
    "token": Cause.TOKEN_BUDGET,
    "cost": Cause.UNIT_CAP,
}
_BEARS_ON_NO_RESULT = re.compile("retries|timeout|connections|batch|cache|headers")


class Dataset(LogRecord):
    samples: Count | None = None
    sample_ids: list[str] | None = None


class Scorer(LogRecord):
    name: str
    options: dict[str, Any] | None = None


class Spec(LogRecord):
    task: str
    model: str
    solver: str | None = None
    dataset: Dataset = Field(default_factory=Dataset)
    config: dict[str, Any] = Field(default_factory=dict)
    model_generate_config: dict[str, Any] = Field(default_factory=dict)
    model_roles: dict[str, Any] | None = None
    scorers: list[Scorer] | None = None
    created: Moment | None = None


class Step(LogRecord):
    solver: str
    params: dict[str, Any] = Field(default_factory=dict)


class Plan(LogRecord):
    steps: list[Step] = Field(default_factory=list)
    config: dict[str, Any] = Field(default_factory=dict)


class Reported(LogRecord):
    name: str
    scorer: str | None = None
    metrics: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @property
    def value_name(self) -> str:
        return self.name if self.scorer in (None, self.name) else f"{self.scorer}.{self.name}"


class Results(LogRecord):
    total_samples: Count = 0
    scores: list[Reported] = Field(default_factory=list)
    headline: dict[str, Any] | None = None


class Header(LogRecord):
    status: str = "started"
    eval: Spec
    plan: Plan = Field(default_factory=Plan)
    results: Results | None = None
    stats: dict[str, Any] = Field(default_factory=dict)


class Usage(LogRecord):
    input_tokens: Count = 0
    output_tokens: Count = 0
    input_tokens_cache_read: Count | None = None
    input_tokens_cache_write: Count | None = None
    reasoning_tokens: Count | None = None
    total_cost: Decimal | None = Field(default=None, ge=0, lt=10**15)


class Output(LogRecord):
    choices: list[dict[str, Any]] = Field(default_factory=list)


class Sample(LogRecord):
    id: str = Field(min_length=1)
    epoch: int = Field(default=1, ge=1, le=MAX_ATTEMPTS)
    input: str | list[dict[str, Any]] = ""
    choices: list[str] | None = None
    target: str | list[str] = ""
    messages: list[dict[str, Any]] = Field(default_factory=list)
    output: Output | None = None
    scores: dict[str, dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None
    events: list[dict[str, Any]] = Field(default_factory=list)
    attachments: dict[str, str] = Field(default_factory=dict)
    model_usage: dict[str, Usage] = Field(default_factory=dict)
    total_time: float | None = Field(default=None, allow_inf_nan=False)
    error: dict[str, Any] | None = None
    limit: dict[str, Any] | None = None
    invalidation: Any = None


def read(path: Path, asked: Asked) -> ImportedResults:
    asked.refuse("one Inspect log", "task")
    with _opened(path) as (header, samples):
        spec, name = header.eval, asked.scorer or _usual_score(header)
        lower = asked.better == "lower"
        known: dict[str, Problem | None] = dict.fromkeys(spec.dataset.sample_ids or ())
        tries, seen, names, limited = CompactList[tuple[str, int, Try]](), set(), dict[str, None](), 0
        numbers = False
        for sample in samples:
            if (sample.id, sample.epoch) in seen:
                raise InputError(f"{path} holds epoch {sample.epoch} of the sample {sample.id[:80]} twice.")
            seen.add((sample.id, sample.epoch))
            names |= dict.fromkeys([*scores.values_of(sample.scores or {}), *(sample.scores or ())])
            name = name or next(iter(sample.scores or ()), "")
            value = scores.values_of(sample.scores or {}).get(name)
            numbers |= scores.number_of(value) is not None and not scores.is_letter(value)
            try:
                known[sample.id] = known.get(sample.id) or _problem(sample)
                tried = _try(sample, name, asked.min_score, _claim(sample, spec.model), lower=lower)
            except (AttributeError, TypeError, RecursionError):
                raise InputError(f"{path}: the sample {sample.id[:80]} is not as Inspect writes it.") from None
            tries.append((storable(sample.id), sample.epoch - 1, tried))
            limited += bool(sample.limit) and tried.outcome is Outcome.PASSED
    if header.status == "success" and not names and not any(tried.detail for *_, tried in tries if not tried.checks):
        why = "has no scores. Add them with `inspect score`" if seen else "holds no samples. Run it with log_samples on"
        raise InputError(f"{path} {why}.")
    if names and name not in names:
        raise InputError(f"{path} has no score '{name}'.{suggest(name, names)} Give --scorer {some(names, 20)}.")
    points_up = asked.min_score is not None or not (numbers or _is_reworded(spec, name))
    scores.require_direction(spec.task, name, asked.better, points_up=points_up)
    epochs = max([_whole(spec.config.get("epochs")) or 1, *(epoch for _, epoch in seen)])
    planned = len(known) if spec.dataset.sample_ids else _planned(header, epochs)
    check_plan(str(path), planned, epochs)
    grading = digest([name, asked.min_score, _judge(spec, name), *(["lower"] if lower else [])])
    problems = [
        own.model_copy(update={"reference": [own.reference, grading]}) if own else common.problem(sample)
        for sample, own in known.items()
    ]
    if not (problems := problems + common.never_begun(len(problems), planned)):
        raise InputError(f"{path} names no sample. There is nothing to import.")
    return ImportedResults(
        name=storable(spec.task),
        problems=problems,
        k=asked.attempts(epochs, path),
        tries=common.with_whole_metrics(tries),
        agent=_agent(header, asked.side.agent),
        model=asked.model(storable(spec.model), path),
        scripted=bool(re.search("(?:^|/)(?:mockllm|scripted)/", spec.model)),
        hashed=all(problem.reference for problem in problems),
        started=spec.created.isoformat(timespec="seconds") if spec.created else None,
        seconds=_seconds(header),
        notes=list(map(storable, _notes(header, name, names, limited, lower=lower))),
    )


def _is_reworded(spec: Spec, name: str) -> bool:
    """Whether the score is a judge's whose instructions are the task's own, so that its C may stand for anything."""
    given = (one.options or {} for one in spec.scorers or () if one.name == name)
    return any(options.get("template") or options.get("instructions") for options in given)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Header, Iterator[Sample]]]:
    """Yield the header and the samples. Those of a zip are read one at a time."""
    try:
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
        if not zipped:
            whole = common.only(list(common.objects_in(path)), path)
            header = common.checked(Header, whole, path, _TOOL)
            listed = whole.get("samples") if isinstance(whole.get("samples"), list) else ()
            yield (
                header,
                (common.checked(Sample, one, f"{path}, sample {at + 1},", _TOOL) for at, one in enumerate(listed)),
            )
            return
        with zipfile.ZipFile(path) as archive:
            # A sample that was tried again is added under the same name, and the last counts.
            members = {member.filename: member for member in archive.infolist()}
            if not (first := members.get("header.json") or members.get("_journal/start.json")):
                raise InputError(f"{path} is not an Inspect log: it has no header.json.")
            files = (
                member for name, member in members.items() if re.fullmatch(r"(?s)samples/.*_epoch_\d+\.json", name)
            )
            yield (
                common.checked(Header, _member(archive, first), path, _TOOL),
                (common.checked(Sample, _member(archive, one), f"{path}, {one.filename},", _TOOL) for one in files),
            )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, zlib.error, zstandard.ZstdError, EOFError, NotImplementedError) as error:
        raise InputError(f"{path} is damaged, or was not copied whole: {error}.") from error


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    where = f"{archive.filename}, {member.filename},"
    if member.file_size > MAX_BYTES:
        raise InputError(f"{where} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    if member.flag_bits & 1:
        raise InputError(f"{where} has a password.")
    if member.compress_type != _ZSTD:
        raw = archive.read(member)
    else:
        # Before Python 3.14, zipfile has no zstd, but it gives out the bytes of a member that it takes to be stored.
        stored = copy.copy(member)
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
        del stored.CRC
        with archive.open(stored) as packed:
            raw = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(member.file_size + 1)
        if zlib.crc32(raw) != member.CRC:
            raise zipfile.BadZipFile(f"the checksum of {member.filename} is wrong")
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        raise InputError(f"{where} is not JSON that can be read.") from None


def _usual_score(header: Header) -> str:
    """The score that Inspect shows first."""
    results = header.results or Results()
    if (headline := results.headline) and headline.get("score"):
        return Reported(name=str(headline["score"]), scorer=headline.get("scorer")).value_name
    declared = (scorer.name.rpartition("/")[2] for scorer in header.eval.scorers or ())
    return results.scores[0].scorer or results.scores[0].name if results.scores else next(declared, "")


def _planned(header: Header, epochs: int) -> int:
    """Count the samples of a log that is too old to list their ids."""
    if header.results and header.results.total_samples:
        return header.results.total_samples // epochs
    samples, limit = header.eval.dataset.samples or 0, header.eval.config.get("limit")
    if chosen := header.eval.config.get("sample_id"):
        return len(chosen) if isinstance(chosen, list) else 1
    first, end = limit if isinstance(limit, list) and len(limit) == 2 else (0, limit)
    return len(range(samples)[_whole(first) : _whole(end)])


def _whole(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _problem(sample: Sample) -> Problem:
    # Inspect may shuffle a sample's choices anew for each run, which leaves it the same problem.
    choices = dict(zip(map(chr, range(ord("A"), ord("Z") + 1)), sample.choices or (), strict=False))
    targets = [choices.get(one, one) for one in ([sample.target] if isinstance(sample.target, str) else sample.target)]
    listed = "\n".join(f"- {choice}" for choice in sorted(sample.choices or ()))
    question = f"{scores.question_of({'input': _resolved(sample.input, sample)})}\n\n{listed}".strip()
    return common.problem(sample.id, question, content=digest(ascii(sorted(targets))), tags=sample.metadata or {})


def _resolved(value: Any, sample: Sample) -> Any:
    """Put back the long texts that Inspect keeps apart."""
    if isinstance(value, dict):
        return {key: _resolved(part, sample) for key, part in value.items()}
    if isinstance(value, list):
        return [_resolved(part, sample) for part in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        value = sample.attachments.get(value.removeprefix(_ATTACHMENT), value)
    return storable(value) if isinstance(value, str) else value


def _try(sample: Sample, name: str, min_score: float | None, claim: Claim, *, lower: bool) -> Try:
    limit = str((sample.limit or {}).get("type"))
    if sample.error:
        return common.unscored(*_fault(sample), claim)
    if sample.invalidation or limit == "operator":
        done = "marked this sample as invalid" if sample.invalidation else "ended this sample"
        return common.unscored(Cause.INTERRUPTED, f"An operator {done}.", claim)
    if any((one.get("error") or {}).get("type") == "sandbox_unavailable" for one in sample.messages):
        return common.unscored(Cause.SANDBOX, "Inspect found the sandbox gone, and let the sample go on.", claim)
    own = _resolved(sample.scores or {}, sample)
    finding = scores.finding_of(own, name, check=common.CHECK, min_score=min_score, lower=lower)
    metrics = scores.metrics_of(own)
    talk = scores.conversation_of(_resolved(sample.messages, sample))
    reply = talk.model_dump_json() if talk.calls or len(talk.moves) > 1 else "".join(talk.said)
    ended = (
        reason_by_ending(sample.output.choices[0].get("stop_reason"))
        if sample.output and sample.output.choices
        else None
    )
    tried = common.judged(finding, reply, common.numbers(metrics) if metrics.keys() - {name} else {}, claim, ended)
    if tried.outcome is Outcome.FAILED and limit in _LIMITS:
        detail = f"It reached Inspect's {limit} limit. {tried.detail}"
        return tried.model_copy(update={"outcome": Outcome.AGENT_ERROR, "cause": _LIMITS[limit], "detail": detail})
    return tried


def _fault(sample: Sample) -> tuple[Cause | None, str]:
    """Say where a sample's error came from. The log cannot prove that one is the agent's, so none is a miss."""
    message = str((sample.error or {}).get("message", ""))
    calls = [event for event in sample.events if event.get("event") == "model"]
    refused = calls[-1].get("error") if calls else None
    # Inspect's own message quotes the request, with its headers.
    said = f"Inspect logged an error: {_resolved(refused, sample) or message.partition('Request:')[0] or 'none named'}"
    if "CancelledError" in message:
        return Cause.INTERRUPTED, "Inspect was stopped before this sample ended."
    if any(event.get("type") in ("scorer", "scorers") for event in sample.events):
        return Cause.CHECK, said
    return Cause.PROVIDER if refused else None, said


def _claim(sample: Sample, model: str) -> Claim:
    """The tokens are those of the model under test. The cost includes any judge's."""
    tokens = None
    if own := sample.model_usage.get(model):
        read, written = own.input_tokens_cache_read or 0, own.input_tokens_cache_write or 0
        tokens = Tokens(
            input=own.input_tokens + read + written,
            output=own.output_tokens,
            cache_read=read,
            cache_write=written,
            reasoning=own.reasoning_tokens or 0,
        )
    costs = [one.total_cost for one in sample.model_usage.values() if one.total_cost is not None]
    cost = sum(costs, Decimal(0)) if costs and len(costs) == len(sample.model_usage) else None
    return Claim(cost_usd=cost, tokens=tokens, seconds=sample.total_time)


def _agent(header: Header, named: str | None) -> AgentInfo:
    steps, config = header.plan.steps, header.eval.model_generate_config | header.plan.config
    settings = {name: value for name, value in config.items() if not _BEARS_ON_NO_RESULT.search(name)}
    name = named or header.eval.solver or "+".join(step.solver.rpartition("/")[2] for step in steps) or "inspect"
    everything = json.dumps([[step.params for step in steps], settings], sort_keys=True)
    return AgentInfo(name=storable(name), version=UNKNOWN, prompts={"settings": digest(everything)})


def _judge(spec: Spec, name: str) -> str | None:
    """The model that graded, as far as the log says."""
    scorer = next((one for one in spec.scorers or () if one.name.rpartition("/")[2] == name.partition(".")[0]), None)
    role = (spec.model_roles or {}).get("grader")
    chosen = (scorer and (scorer.options or {}).get("model")) or role
    chosen = chosen.get("model") if isinstance(chosen, dict) else chosen
    return storable(str(chosen)) if chosen else spec.model if "model_graded" in name else None


def _seconds(header: Header) -> float:
    try:
        start, end = (datetime.fromisoformat(header.stats[name]) for name in ("started_at", "completed_at"))
        return max((end - start).total_seconds(), 0)
    except (KeyError, ValueError, TypeError):
        return 0


def _notes(header: Header, name: str, names: dict[str, None], limited: int, *, lower: bool) -> Iterator[str]:
    spec = header.eval
    if lower:
        yield f"Lower is better for {name}, so the pass rate rises as Inspect's figure falls."
    if header.status != "success":
        ended = "was killed, or is still running" if header.status == "started" else f"ended as '{header.status}'"
        yield f"Inspect's run {ended}."
    if others := [one for one in names if not f"{name}.".startswith(f"{one}.")]:
        yield f"The score {name} decides. --scorer chooses another: {some(others)}."
    for reported in header.results.scores if header.results else ():
        values = {metric: one.get("value") for metric, one in reported.metrics.items() if metric != "stderr"}
        figures = [f"{metric} {value:.4g}" for metric, value in values.items() if isinstance(value, int | float)]
        if reported.value_name == name and figures:
            yield f"Inspect reported {some(figures)}. It counts partial credit, and leaves out samples with errors."
            break
    if (reducers := spec.config.get("epochs_reducer")) not in (None, ["mean"], []):
        yield f"Inspect combined its epochs by {reducers}. Here each is an attempt."
    if limits := [f"{key} {value}" for key, value in spec.config.items() if key.endswith("_limit") and value]:
        yield f"Each sample had these limits: {', '.join(limits)}."
    if limited:
        yield f"Inspect's verdict stands for {counted(limited, 'sample')} that reached a limit and passed."
    if (judge := _judge(spec, name)) and judge == spec.model:
        yield "The model judged its own answers."
