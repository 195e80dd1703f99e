"""Loading a user's table of questions and answers as a benchmark."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from evenhand.benchmarks.tables import answers as table_answers
from evenhand.benchmarks.tables import choices as table_choices
from evenhand.benchmarks.tables import columns
from evenhand.benchmarks.tables.attachments import Attachments
from evenhand.benchmarks.tables.graded import graders_of, with_graders
from evenhand.benchmarks.tables.open_questions import JudgedQuestions, SimilarityQuestions, read_rubric, standard_of
from evenhand.benchmarks.tables.questions import Questions, reference_of
from evenhand.graders import patterns, similarity, structured
from evenhand.graders.answers import GRADERS, VERSION, Expected, version_of
from evenhand.graders.choices import listed
from evenhand.graders.replies import spoken
from evenhand.inputs.compact import CompactList
from evenhand.inputs.folders import FILE_COLUMN
from evenhand.inputs.rows import NestedCell, Row, Table, WantedColumns, trimmed
from evenhand.inputs.tables import read_table
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.check import Check
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

CHOICE_REQUEST = 'End your reply with a line of the form "Answer: LETTER".'
SEVERAL_REQUEST = 'One or more options may be right. End your reply with a line of the form "Answer: LETTERS".'
ANSWER_REQUEST = 'End your reply with "Answer:" and then your final answer.'
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{4,})")
_AS_IT_IS = "as it is"
"""How answers are read where no grader has a way of its own."""
_WORKED = ("solution", "cot_content", "rationale", "explanation", "reasoning")


def load(recipe: Recipe) -> Benchmark:
    path = Path(recipe.benchmark)
    name = path.resolve().name if path.expanduser().is_dir() else Path(path.name.removesuffix(".gz")).stem
    return from_table(read_table(path, wanted_by(recipe), sheet=recipe.sheet), recipe, name)


def wanted_by(recipe: Recipe) -> WantedColumns:
    """The columns to look for, given the recipe's graders and its `--columns`."""
    return columns.wanted(recipe.columns, _graders(recipe))


def from_table(table: Table, recipe: Recipe, name: str) -> Benchmark:
    """Make a benchmark of a table that was read with `wanted_by`."""
    graders, attachments = _graders(recipe), Attachments(table, recipe.columns)
    notes = [*table.notes, *attachments.notes()]
    questions = CompactList(attachments.question(row) or text_of(table, row, "question") for row in table.rows)
    if not recipe.grader and graders == ("default",) and attachments.tools_column and _expects_calls(table):
        graders, recipe = ("tool-call",), recipe.model_copy(update={"grader": "tool-call"})
        notes.append(f"{table.source} has tools and expected calls, so it is graded with --grader tool-call.")
    rows = _Rows(table, ids_of(table), questions, attachments, graders)
    if graders == ("judge",):
        shared = read_rubric(recipe.rubric)
        problems = _judged(rows, shared, notes)
        info = BenchmarkInfo(name=name, oracle=f"judge/{VERSION}/{digest(shared)}", notes=tuple(notes))
        return JudgedQuestions(info, problems, shared)
    # The first grader that has a way of reading answers reads them for all.
    reading = next((one for one in graders if one in (*GRADERS, "f1") or graders == ("similarity",)), _AS_IT_IS)
    if reading in ("regex", "similarity"):
        answers = [text_of(table, row, "answer") for row in table.rows]
    else:
        answers = [_answer(table, row, required=reading != _AS_IT_IS) for row in table.rows]
    may_choose = reading in ("f1", _AS_IT_IS) or (reading == "default" and recipe.graders != ("default",))
    if may_choose and all(answers) and _is_multiple_choice(table, answers):
        reading = "choice"
        if not recipe.grader:
            notes.append(
                f"{table.source} has options, so it is graded as multiple choice. --grader default overrides that."
            )
    problems = rows.problems(reading, _expected(rows, reading, answers, notes))
    info = BenchmarkInfo(name=name, oracle=f"{reading}/{version_of(reading)}", notes=tuple(notes))
    if reading == "similarity":
        return _similar(recipe, table, info, problems)
    if reading not in GRADERS:
        info, reading = info.model_copy(update={"oracle": f"default/{version_of('default')}"}), "default"
    return with_graders(Questions(info, problems, reading), recipe)


def _graders(recipe: Recipe) -> tuple[str, ...]:
    judged = bool(recipe.judge_model or recipe.rubric)
    if judged and recipe.embedding_model and not recipe.grader:
        raise InputError(
            "This names a judge and an embedding model. Choose with --grader judge or --grader similarity."
        )
    return graders_of(recipe) or ("judge" if judged else "similarity" if recipe.embedding_model else "default",)


@dataclass(frozen=True)
class _Rows:
    """A table's rows, with all that is known of them before their answers are read."""

    table: Table
    ids: Sequence[str]
    questions: Sequence[str]
    attachments: Attachments
    graders: Sequence[str]

    def problems(self, reading: str, expected: Sequence[Expected]) -> Sequence[Problem]:
        # One request for all rows, so that it does not give away how many options are right.
        request = SEVERAL_REQUEST if any(own.options and len(own.answer) > 1 for own in expected) else CHOICE_REQUEST
        rows = zip(self.table.rows, self.ids, self.questions, self.attachments.groups, expected, strict=True)
        return CompactList(self._problem(reading, request, *parts) for parts in rows)

    def _problem(
        self, reading: str, request: str, row: Row, name: str, question: str, group: str, expected: Expected
    ) -> Problem:
        table, attached = self.table, self.attachments.of(row)
        hidden = [table.roles[role] for role in ("answer", "example", "rubric") if role in table.roles]
        untagged = {*hidden, *self.attachments.image_columns, self.attachments.tools_column}
        tags = {column: cell.strip() for column, cell in row.cells.items() if column not in untagged}
        fields, instruction = {"question": str(question), "id": name}, str(question)
        if self.attachments.question(row):
            tags[table.roles["question"]] = instruction
        if expected.options:
            fields["choices"] = tags[table.roles.get("choices", "choices")] = listed(expected.options)
            instruction = f"{question}\n\n{fields['choices']}\n\n{request}"
        solution = _example(table, row, expected) if reading == "regex" else (*expected.accepted, expected.answer)[0]
        if reading in GRADERS and spoken(solution) != solution.replace("\r\n", "\n").strip():
            raise table.error(row, "the answer holds a <think> tag or a chat token, which is cut from replies.")
        if reading == _AS_IT_IS:
            solution = self._cell(row, "example") or (expected.answer if self._takes_json else solution)
        # A number is found in a reply as it stands, and options come with a request of their own.
        asks = (
            reading in ("default", "math", "choice", "f1")
            and not expected.options
            and (reading == "f1" or expected.kind(expected.answers[0]) != "number")
        )
        return Problem(
            id=name,
            instruction=instruction,
            solution=str(solution),
            fields=fields,
            tags=tags,
            request=ANSWER_REQUEST if asks else "",
            reference=reference_of(expected) | self._standards(row, attached.get("context", "")),
            row=table.values(row),
            hidden=tuple(table.spelt.get(column, column) for column in hidden),
            roles=self._roles,
            worked=next((tags[column] for column in _WORKED if tags.get(column)), ""),
            group=group,
            **_under_own_names(table, attached),
        )

    @cached_property
    def _roles(self) -> dict[str, str]:
        return {role: self.table.spelt.get(column, column) for role, column in self.table.roles.items()}

    @property
    def _takes_json(self) -> bool:
        return "json" in self.graders or "tool-call" in self.graders

    def _cell(self, row: Row, role: str) -> str:
        return trimmed(row.cells.get(self.table.roles.get(role, ""), ""))

    def _standards(self, row: Row, context: str) -> dict[str, Any]:
        """What graders read of a row beside its answer."""
        found: dict[str, Any] = {"schema": self._cell(row, "schema")}
        if "judge" in self.graders:
            found |= {"context": context, "rubric": standard_of(self.table, row, "", "any").get("rubric")}
        return {name: value for name, value in found.items() if value}


def _under_own_names(table: Table, attached: dict[str, Any]) -> dict[str, Any]:
    """Name each image's column as the row does."""
    images = (one.model_copy(update={"column": table.spelt.get(one.column, "")}) for one in attached.get("images", ()))
    return attached | {"images": tuple(images)} if "images" in attached else attached


def _expected(rows: _Rows, reading: str, answers: Sequence[str], notes: list[str]) -> Sequence[Expected]:
    table = rows.table
    expected: Sequence[Expected]
    if reading == "choice":
        expected = _choices(table, answers, notes)
    elif reading in ("default", "numeric", "math"):
        expected = table_answers.with_numbers(table, rows.questions, answers, notes, all_numbers=reading == "numeric")
    elif reading in ("regex", "similarity"):
        expected = CompactList(Expected(str(answer)) for answer in answers)
    elif reading == _AS_IT_IS:
        return CompactList(_as_it_is(table, *one) for one in zip(table.rows, answers, strict=True))
    else:
        expected = table_answers.as_written(table, answers, reading)
    if listing := next((own.answer for own in expected if len(own.accepted) > 1), None):
        notes.append(f"{table.source}: where a cell lists answers, such as {listing[:60]}, any one of them is right.")
    return expected


def _as_it_is(table: Table, row: Row, answer: str) -> Expected:
    """Keep any answer whole. If it is a list of texts, a built-in grader that a function calls accepts each."""
    with suppress(InputError):
        return Expected(str(answer), accepted=table_answers.accepted_in(table, row, answer))
    return Expected(
        str(answer), padded=table.counts == "record" and isinstance(answer, NestedCell) and "null" in answer
    )


def _expects_calls(table: Table) -> bool:
    answers = (row.cells.get(table.roles["answer"], "") for row in table.rows)
    return any(structured.calls_in(structured.parsed(answer)) for answer in answers)


def _judged(rows: _Rows, shared: str, notes: list[str]) -> Sequence[Problem]:
    table = rows.table
    answers = [_answer(table, row, required=False) for row in table.rows]
    cells = zip(table.rows, answers, strict=True)
    expected = [
        Expected(" or ".join(table_answers.accepted_in(table, *one, literally=True)) or one[1]) for one in cells
    ]
    if all(answers) and _is_multiple_choice(table, answers):
        expected = _choices(table, answers, notes)
    problems = CompactList[Problem]()
    for row, own, problem in zip(table.rows, expected, rows.problems("judge", expected), strict=True):
        picked = (f"{letter}. {own.options[ord(letter) - ord('A')]}" for letter in own.answer)
        reference = "\n".join(picked) if own.options else str(own.answer)
        context = {"context": problem.context} if problem.context else {}
        parts = {
            "checks": (Check(id="answer", judged=True),),
            "solution": optional_text(table, row, "example") or reference,
            "reference": standard_of(table, row, reference, shared) | context,
        }
        problems.append(problem.model_copy(update=parts))
    return problems


def _similar(recipe: Recipe, table: Table, info: BenchmarkInfo, problems: Sequence[Problem]) -> SimilarityQuestions:
    if not recipe.embedding_model:
        raise InputError("The grader similarity needs --embedding-model, such as openai/text-embedding-3-small.")
    for row, problem in zip(table.rows, problems, strict=True):
        if len(problem.solution) > similarity.MAX_TEXT:
            raise table.error(
                row, f"the answer is longer than the {similarity.MAX_TEXT:,} characters that are embedded."
            )
    least = recipe.min_similarity or similarity.LEAST
    own = {"oracle": f"{info.oracle}/{least}", "models": (recipe.embedding_model,)}
    return SimilarityQuestions(info.model_copy(update=own), problems, least)


def ids_of(table: Table) -> list[str]:
    """Each row's id. In a table of several files, one that would not be unique starts with its file's name."""
    files = [row.cells.get(FILE_COLUMN, "") for row in table.rows] if table.rows[0].file else []
    if "id" not in table.roles:
        if len(set(files)) < 2:
            return [str(number + 1) for number in range(len(table.rows))]
        numbers = {file: count(1) for file in files}
        return [f"{file}/{next(numbers[file])}" for file in files]
    if len(set(files)) > 1 and len(set(own := [str(table.filled(row, "id")) for row in table.rows])) < len(own):
        return [f"{file}/{name}" for file, name in zip(files, own, strict=True)]
    ids = table.unique("id")
    # A data frame writes the ids 1, 2 as 1.0, 2.0. Beside 1.1, the id 1.0 is meant.
    return [name[:-2] for name in ids] if all(re.fullmatch(r"\d+\.0", name) for name in ids) else ids


def optional_text(table: Table, row: Row, role: str) -> str:
    given = role in table.roles and trimmed(row.cells.get(table.roles[role], ""))
    return str(text_of(table, row, role)) if given else ""


def text_of(table: Table, row: Row, role: str) -> str:
    text = table.filled(row, role)
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise table.error(row, f"the {role} is {text}, a spreadsheet's error. Mend the cell, and save again.")
    return text


def _answer(table: Table, row: Row, *, required: bool = True) -> str:
    """Return the answer's cell, which may be a list."""
    cell = row.cells.get(table.roles.get("answer", ""), "") if "answer" in table.roles else ""
    return cell if isinstance(cell, NestedCell) else (text_of if required else optional_text)(table, row, "answer")


def _is_multiple_choice(table: Table, answers: Sequence[str]) -> bool:
    columns = table_choices.option_columns(table)
    # Columns called just `a` and `b` may be a template's values.
    if columns[:1] == ["a"]:
        return any(table_choices.named(table_choices.by_letter, answer, tuple(columns)) for answer in answers)
    return bool(columns) or "choices" in table.roles


def _choices(table: Table, answers: Sequence[str], notes: list[str]) -> list[Expected]:
    columns = table_choices.option_columns(table)
    options = [table_choices.options_of(table, row, columns) for row in table.rows]
    letters, reading = table_choices.right_letters(table, answers, options)
    if reading != "letters":
        notes.append(f"{table.source}: the answers were read as {reading}.")
    return [Expected(letter, options=own) for letter, own in zip(letters, options, strict=True)]


def _example(table: Table, row: Row, expected: Expected) -> str:
    """Return a reply that matches the row's pattern, which proves that the pattern can be met."""
    try:
        patterns.check(expected.answer)
    except ValueError as error:
        raise table.error(row, f"the answer is not a usable regular expression: {error}.") from None
    given = row.cells.get(table.roles.get("example", ""), "").strip() if "example" in table.roles else ""
    for text in [given] if given else patterns.examples(expected.answer):
        with suppress(TimeoutError):
            if text.strip() and patterns.found_in(expected.answer, text.strip()):
                return text
    if given:
        raise table.error(row, "the example does not match the row's own pattern.")
    raise table.error(row, "found no text that this pattern matches. Give one in a column called 'example'.")
