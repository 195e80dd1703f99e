"""promptfoo's results, as JSON or JSON Lines. Each pair of a prompt and a provider is imported apart."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import Field

from evenhand.exchange.harbor_files import Count, Moment
from evenhand.exchange.imported import MAX_ATTEMPTS, UNKNOWN, AgentAndModel, ImportedResults, check_plan, choose
from evenhand.exchange.logs import common
from evenhand.exchange.logs.common import Asked, LogRecord
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest, storable
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause
from evenhand.records.problem import Problem
from evenhand.records.unit import Claim, Tokens, Try
from evenhand.records.words import counted
from evenhand.results.reasons import reason_by_ending

_TOOL, _ERROR = "promptfoo", 2


class Provider(LogRecord):
    id: str
    label: str | None = None


class Prompt(LogRecord):
    label: str = ""


class Verdict(LogRecord):
    passed: bool = Field(default=False, alias="pass")
    reason: str | None = None
    metadata: dict[str, Any] | None = None
    componentResults: list["Verdict"] | None = None

    @property
    def broke(self) -> bool:
        return bool((self.metadata or {}).get("graderError"))


class Usage(LogRecord):
    prompt: Count | None = None
    completion: Count | None = None


class Response(LogRecord):
    output: Any = None
    cached: bool | None = None
    finishReason: Any = None
    tokenUsage: Usage | None = None


class Row(LogRecord):
    testIdx: Count
    promptIdx: Count
    promptId: str | None = None
    prompt: Prompt = Field(default_factory=Prompt)
    provider: Provider
    testCase: dict[str, Any] = Field(default_factory=dict)
    vars: dict[str, Any] | None = None
    success: bool
    score: float | None = None
    namedScores: dict[str, Any] | None = None
    failureReason: int | None = None
    error: str | None = None
    gradingResult: Verdict | None = None
    response: Response | None = None
    cost: Decimal | None = Field(default=None, ge=0, lt=10**15)
    latencyMs: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    @property
    def inputs(self) -> dict[str, Any]:
        """Its variables, without those that promptfoo adds as it runs."""
        given = self.testCase.get("vars") if self.vars is None else self.vars
        listed = given.items() if isinstance(given, dict) else ()
        return {name: value for name, value in listed if not name.startswith("_") and name != "sessionId"}

    @property
    def test(self) -> str:
        """The same in each repeat of a test."""
        asked = [self.inputs, *(self.testCase.get(name) for name in ("description", "assert", "threshold"))]
        return digest(json.dumps(asked, sort_keys=True))


class Options(LogRecord):
    repeat: int | None = Field(default=None, ge=0, le=MAX_ATTEMPTS)


class Config(LogRecord):
    description: str | None = None
    tests: Any = None


class Results(LogRecord):
    timestamp: Moment | None = None
    results: list[Row]


class Output(LogRecord):
    results: Results
    config: Config = Field(default_factory=Config)
    runtimeOptions: Options | None = None


def read(path: Path, asked: Asked) -> ImportedResults:
    asked.refuse("promptfoo's results, whose assertions decide", "scorer", "min_score", "task", "better")
    found = list(common.objects_in(path))
    whole = {"results": {"results": found}} if "testIdx" in found[0] else common.only(found, path)
    output = common.checked(Output, whole if isinstance(whole["results"], dict) else {"results": whole}, path, _TOOL)
    if not (rows := sorted(output.results.results, key=lambda row: (row.testIdx, row.promptIdx))):
        raise InputError(f"{path} holds no result.")
    side, own = _chosen(rows, asked.side, path)
    repeats: defaultdict[str, dict[int, Row]] = defaultdict(dict)
    for row in rows:
        repeats[row.test].setdefault(row.testIdx, row)
    sizes = [len(alike) for alike in repeats.values()]
    k = (output.runtimeOptions and output.runtimeOptions.repeat) or _usual(sizes)
    # A test that is listed twice is two problems.
    problems: list[Problem] = []
    places: dict[tuple[str, int], tuple[str, int]] = {}
    for test, alike in repeats.items():
        for at, (index, row) in enumerate(alike.items()):
            if at % k == 0:
                problems.append(_problem(str(len(problems) + 1), row))
            places[test, index] = problems[-1].id, at % k
    tries = {places[row.test, row.testIdx]: _try(row) for row in own}
    if len(tries) < len(own):
        raise InputError(f"{path} holds the same test twice for one prompt and provider. Import each run's file apart.")
    listed = output.config.tests
    planned = max(math.ceil((rows[-1].testIdx + 1) / k), len(listed) if isinstance(listed, list) else 0)
    check_plan(str(path), planned, k)
    problems += common.never_begun(len(problems), planned)
    prompt = digest(own[0].promptId or storable(own[0].prompt.label))
    name = asked.side.agent if asked.side.agent and not side.agent else _TOOL
    started = output.results.timestamp
    return ImportedResults(
        name=storable(output.config.description or Path(path.name.removesuffix(".gz")).stem),
        problems=problems,
        k=asked.attempts(k, path),
        tries=common.with_whole_metrics([(*place, tried) for place, tried in tries.items()]),
        agent=AgentInfo(name=name, version=UNKNOWN, prompts={"template": prompt}),
        model=side.model,
        scripted="scripted/" in own[0].provider.id,
        hashed=all(problem.reference for problem in problems),
        started=started.isoformat(timespec="seconds") if started else None,
        notes=_notes(own, planned > len(places) / k),
    )


def _usual(sizes: Sequence[int]) -> int:
    """The repeats of a file that does not state them: how often most tests occur."""
    return max(Counter(sizes).items(), key=lambda pair: (pair[1], pair[0]))[0]


def _chosen(rows: Sequence[Row], asked: AgentAndModel, path: Path) -> tuple[AgentAndModel, list[Row]]:
    """Pick one column of promptfoo's table. Where there are several prompts, each is an agent called prompt-N."""
    columns: defaultdict[int, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.promptIdx):
        columns[row.promptIdx].append(row)
    labels = dict.fromkeys(own[0].prompt.label for own in columns.values())
    prompts = {label: f"prompt-{at + 1}" if len(labels) > 1 else None for at, label in enumerate(labels)}
    sides: dict[AgentAndModel, list[Row]] = {}
    namesakes: Counter[tuple[str | None, str]] = Counter()
    for own in columns.values():
        # A single test may name a provider of its own.
        model = storable(Counter(row.provider.label or row.provider.id for row in own).most_common(1)[0][0])
        namesakes[names := (prompts[own[0].prompt.label], model)] += 1
        sides[AgentAndModel(names[0], f"{model}#{namesakes[names]}" if namesakes[names] > 1 else model)] = own
    try:
        side = choose(sides, asked, str(path))
    except InputError as error:
        legend = [f"\n{name} is {label[:80]!r}" for label, name in prompts.items() if name]
        raise InputError(str(error) + "".join(legend[:20])) from None
    return side, sides[side]


def _problem(name: str, row: Row) -> Problem:
    question = "\n".join(f"{key}: {value}" for key, value in sorted(row.inputs.items()))
    metadata = row.testCase.get("metadata")
    tags = (metadata if isinstance(metadata, dict) else {}) | {"description": row.testCase.get("description")}
    return common.problem(name, question, content=row.test, tags=tags)


def _try(row: Row) -> Try:
    response, graded = row.response or Response(), row.gradingResult
    used, tokens = response.tokenUsage, None
    if used and used.prompt is not None and used.completion is not None and not response.cached:
        tokens = Tokens(input=used.prompt, output=used.completion)
    # promptfoo writes 0 for a model whose price it lacks.
    seconds = None if row.latencyMs is None or response.cached else row.latencyMs / 1000
    claim = Claim(cost_usd=row.cost or None, tokens=tokens, seconds=seconds)
    if row.failureReason == _ERROR or (row.error and not graded):
        cause = Cause.PROVIDER if response.output is None else Cause.CHECK
        return common.unscored(cause, f"promptfoo logged an error: {row.error}", claim)
    if not graded or graded.reason == "No assertions":
        return common.unscored(Cause.CHECK, "This test has no assertion, so nothing was graded.", claim)
    failed = [part for part in graded.componentResults or () if not part.passed]
    broken = [part for part in failed if part.broke]
    if not row.success and broken and (len(broken) == len(failed) or row.testCase.get("threshold") is not None):
        return common.unscored(Cause.CHECK, f"promptfoo's grader failed: {broken[0].reason}", claim)
    metrics = common.numbers({**(row.namedScores or {}), "score": row.score})
    reply = response.output if isinstance(response.output, str | None) else json.dumps(response.output)
    credit = metrics["score"] if 0 < metrics.get("score", 0) < 1 else 0
    finding = common.verdict(row.success, graded.reason or "An assertion failed.", credit)
    return common.judged(finding, reply, metrics, claim, reason_by_ending(response.finishReason))


def _notes(rows: Sequence[Row], short: bool) -> list[str]:
    notes = [f"promptfoo reported {sum(row.success for row in rows):,} of {len(rows):,} as passed."]
    if short:
        notes.append("Some tests have no result. The file does not say whether they were filtered out or cut off.")
    if cached := sum(bool(row.response and row.response.cached) for row in rows):
        notes.append(f"{counted(cached, 'result')} came from promptfoo's cache, and may be another run's replies too.")
    return notes
