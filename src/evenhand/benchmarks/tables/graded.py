"""`--grader` on any benchmark of answers: its problems, graded by one function or several."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from evenhand.benchmarks.grading import CRASHED
from evenhand.benchmarks.tables.open_questions import judge, read_rubric
from evenhand.benchmarks.tables.questions import Questions, expected_of
from evenhand.graders import built_in, functions, similarity, structured
from evenhand.graders.answers import version_of
from evenhand.graders.built_in import BUILT_IN, text_of
from evenhand.graders.functions import Grader, GraderError, GraderRow, without_folder
from evenhand.graders.replies import spoken
from evenhand.inputs.compact import CompactList
from evenhand.inputs.text import read_text
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark, BenchmarkInfo, Grading
from evenhand.records.call import Role
from evenhand.records.check import Check, Finding, Status
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.stage import Staged

BY_MODEL = ("judge", "similarity")
GRADER_NAMES = (*BUILT_IN, *BY_MODEL)
"""All that --grader takes, beside module:function."""
MAX_SCHEMA = 2**24
_SCHEMA_WORDS = {"type", "properties", "required", "items", "enum", "const", "$ref", "anyOf", "allOf", "oneOf"}


@dataclass(frozen=True)
class GradedAnswers:
    info: BenchmarkInfo
    problems: Sequence[Problem]
    base: Benchmark
    graders: Mapping[str, Grader | str]
    """By the name that its metric has. A text names one that needs more than the reply and the row."""
    modules: tuple[str, ...]
    pass_mark: float | None
    rubric: str
    schema: str
    least_similarity: float

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        own: Any = {"default": self._as_the_benchmark_does, "judge": self._judge, "similarity": self._similarity}
        grades = []
        for name, grader in self.graders.items():
            function = partial(own[grader], problem, snapshot, grading) if isinstance(grader, str) else grader
            # Copies, since a grader may change what it is given.
            reply = spoken(snapshot.answer) if snapshot.value is None else deepcopy(snapshot.value)
            try:
                grades.append(await functions.call(name, function, reply, self._row(problem, snapshot)))
            except GraderError as error:
                return [Finding(check="answer", status=Status.INFRA, detail=f"{CRASHED} {error}")]
        return [functions.combined(grades, self.pass_mark)]

    def _row(self, problem: Problem, snapshot: Snapshot) -> GraderRow:
        expected = expected_of(problem)
        by_role: dict[str, Any] = {"id": problem.id, "question": expected.question}
        by_role |= {"answer": expected.answer} if expected.answer else {}
        by_role |= {role: problem.row[column] for role, column in problem.roles.items() if column in problem.row}
        cells = deepcopy(problem.row) or {**problem.tags, **problem.fields, **by_role}
        schema = self.schema or _schema_of(problem)
        return GraderRow(cells, deepcopy(by_role), expected, cut=snapshot.cut, schema=schema)

    @cached_property
    def _originals(self) -> dict[str, Problem]:
        return {problem.id: problem for problem in self.base.problems}

    async def _as_the_benchmark_does(self, problem: Problem, snapshot: Snapshot, grading: Grading, *_: Any) -> Finding:
        problem = problem if isinstance(self.base, Questions) else self._originals[problem.id]
        found = list(await self.base.grade(problem, snapshot, grading))
        for check in (check.id for check in problem.checks if check.required):
            silent = [Finding(check=check, status=Status.FAIL, detail="The check reported nothing.")]
            for one in [one for one in found if one.check == check] or silent:
                if one.status is not Status.PASS:
                    return one
        return next(one for one in found if one.status is Status.PASS)

    async def _judge(self, problem: Problem, snapshot: Snapshot, grading: Grading, _: Any, row: GraderRow) -> Finding:
        reference = " or ".join(row.expected.accepted) or row.expected.answer
        return await judge(grading, problem, snapshot.answer, reference, self.rubric)

    async def _similarity(self, problem: Problem, _: Snapshot, grading: Grading, reply: Any, row: GraderRow) -> Finding:
        texts = {"answer": text_of(reply), "reference": (*row.expected.accepted, row.expected.answer)[0]}
        return await similarity.compare_embeddings(grading, "answer", **texts, least=self.least_similarity)


def graders_of(recipe: Recipe) -> tuple[str, ...]:
    """The graders that the recipe names. Refuses one that is unknown."""
    for name in recipe.graders:
        if ":" not in name and name not in GRADER_NAMES:
            known = ", ".join(GRADER_NAMES)
            raise InputError(f"Unknown grader '{name}'.{suggest(name, GRADER_NAMES)} Give {known} or module:function.")
    return recipe.graders


def takes_graders(benchmark: Benchmark) -> bool:
    """Whether what it grades is a reply, and not files, code or a conversation."""
    return not (isinstance(benchmark, Staged) or benchmark.info.limits or Role.USER in benchmark.info.roles)


def with_graders(benchmark: Benchmark, recipe: Recipe) -> Benchmark:
    """Give a benchmark the recipe's graders in place of its own, which `default` then stands for."""
    info = benchmark.info
    if isinstance(benchmark, GradedAnswers) or not recipe.grader or not takes_graders(benchmark):
        return benchmark
    if (names := graders_of(recipe)) in (("default",), (info.oracle.partition("/")[0],)):
        return benchmark
    own = [name for name in names if ":" in name]
    short = [name.rpartition(":")[2] for name in names]
    graders = {
        metric if short.count(metric) == 1 else without_folder(name): _grader(name)
        for name, metric in zip(names, short, strict=True)
    }
    if "similarity" in names and not recipe.embedding_model:
        raise InputError("The grader similarity needs --embedding-model, such as openai/text-embedding-3-small.")
    rubric = read_rubric(recipe.rubric) if "judge" in names else ""
    schema = _read_schema(recipe.json_schema) if recipe.json_schema and "json-schema" in names else ""
    least = recipe.min_similarity or similarity.LEAST
    for problem in benchmark.problems:
        _require_gradable(problem, names, bool(rubric), bool(schema))
    # A function may call any of the built-in graders.
    versions = [info.oracle if name == "default" else version_of("default" if ":" in name else name) for name in names]
    settings = digest([versions, recipe.pass_mark, rubric, schema, least])[:16]
    oracle = f"{'+'.join(map(without_folder, names))}/{built_in.VERSION}/{settings}"
    keeps_own = "default" in names
    models = (*(info.models if keeps_own else ()), *filter(None, [recipe.embedding_model] * ("similarity" in names)))
    changes = {"oracle": oracle, "models": models} | ({} if keeps_own else {"roles": (), "idle_passes": ()})

    def regraded(problem: Problem) -> Problem:
        judged = "judge" in names or (keeps_own and any(check.judged for check in problem.checks))
        return problem.model_copy(update={"checks": (Check(id="answer", judged=judged),), "row_is_graded": bool(own)})

    modules = (*map(functions.module_of, own), type(benchmark).__module__, *getattr(benchmark, "modules", ()))
    problems, info = CompactList(map(regraded, benchmark.problems)), info.model_copy(update=changes)
    return GradedAnswers(info, problems, benchmark, graders, modules, recipe.pass_mark, rubric, schema, least)


def _grader(name: str) -> Grader | str:
    return name if name in ("default", *BY_MODEL) else BUILT_IN.get(name) or functions.load_function(name)


def _read_schema(path: Path) -> str:
    try:
        structured.validator(schema := read_text(path, MAX_SCHEMA).strip())
    except ValueError as error:
        raise InputError(f"{path} is not a JSON Schema: {error}.") from None
    return schema


def _schema_of(problem: Problem) -> str:
    own = problem.reference if isinstance(problem.reference, dict) else {}
    return str(own.get("schema") or own.get("answer") or "")


def _require_gradable(problem: Problem, names: Sequence[str], has_rubric: bool, has_schema: bool) -> None:
    """Refuse an expected answer that one of the graders could never be met by."""
    answer, why = expected_of(problem).answer, ""
    own = problem.reference if isinstance(problem.reference, dict) else {}
    needing = [name for name in names if ":" not in name and name not in ("default", "json-schema", "judge")]
    if not answer and (needing or ("judge" in names and not (has_rubric or own.get("rubric")))):
        why = f"it has no answer, which the grader {(*needing, 'judge')[0]} needs"
    elif "json" in names and structured.parsed(answer) is structured.NO_JSON:
        why = f"the grader json needs an answer that is JSON, and {answer[:80]!r} is not"
    elif "tool-call" in names:
        calls, offered = structured.calls_in(structured.parsed(answer)), {tool["name"] for tool in problem.tools}
        if calls is None or not all(isinstance(call.arguments, dict) for call in calls):
            why = 'the grader tool-call needs an answer such as [{"name": "search", "arguments": {"query": "x"}}]'
        elif unknown := [call.name for call in calls if offered and call.name not in offered]:
            why = f"its answer calls {unknown[0]!r:.80}, which is not among its tools"
    if "json-schema" in names and not has_schema:
        try:
            if not structured.validator(_schema_of(problem)).schema.keys() & _SCHEMA_WORDS:
                raise ValueError("it would accept anything")
        except ValueError as error:
            why = f"its schema is no JSON Schema: {error}. Give a column 'schema', or --json-schema FILE"
    if why:
        raise InputError(f"Problem '{problem.id}': {why}.")
