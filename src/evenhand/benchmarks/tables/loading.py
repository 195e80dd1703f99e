"""Loading a user's table of questions and answers as a benchmark."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from evenhand.benchmarks.tables import answers as table_answers
from evenhand.benchmarks.tables import choices as table_choices
from evenhand.benchmarks.tables.open_questions import (
    RUBRIC_COLUMNS,
    JudgedQuestions,
    SimilarityQuestions,
    read_rubric,
    standard_of,
)
from evenhand.benchmarks.tables.questions import Questions, reference_of
from evenhand.graders import patterns, similarity
from evenhand.graders.answers import GRADERS, VERSION
from evenhand.graders.choices import LIST_COLUMNS, listed
from evenhand.graders.expected import Expected
from evenhand.graders.replies import spoken
from evenhand.inputs.rows import Column, NestedCell, Row, Table, WantedColumns, plain_name, trimmed
from evenhand.inputs.tables import read_table
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.check import Check
from evenhand.records.compact import CompactList
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem

NAMES = {
    "question": ("question", "questions", "prompt", "input", "problem", "query", "instruction", "question_text", "q"),
    "answer": (
        *("answer", "answers", "expected", "expected_answer", "expected_output", "correct_answer", "final_answer"),
        *("answer_key", "answerkey", "correct", "target", "ground_truth", "gold", "ideal", "reference", "label"),
        *("output", "solution"),
    ),
    "id": ("id", "task_id", "problem_id", "question_id", "qid", "uid"),
    "choices": LIST_COLUMNS,
    "example": ("example",),
    "rubric": RUBRIC_COLUMNS,
}
_BY_MODEL = ("judge", "similarity")
GRADER_NAMES = (*GRADERS, *_BY_MODEL)
"""All that --grader takes."""
_ONLY_FOR = {"example": ("regex", "judge"), "rubric": ("judge",)}
CHOICE_REQUEST = 'End your reply with a line of the form "Answer: LETTER".'
SEVERAL_REQUEST = 'One or more options may be right. End your reply with a line of the form "Answer: LETTERS".'
ANSWER_REQUEST = 'End your reply with "Answer:" and then your final answer.'
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{4,})")


def load(recipe: Recipe) -> Benchmark:
    path = Path(recipe.benchmark)
    name = path.resolve().name if path.expanduser().is_dir() else Path(path.name.removesuffix(".gz")).stem
    return from_table(read_table(path, wanted_by(recipe), sheet=recipe.sheet), recipe, name)


def wanted_by(recipe: Recipe) -> WantedColumns:
    """The columns to look for, given the recipe's graders and its `--columns`."""
    return _wanted(recipe.columns, _grader(recipe))


def from_table(table: Table, recipe: Recipe, name: str) -> Benchmark:
    """Make a benchmark of a table that was read with `wanted_by`."""
    grader = _grader(recipe)
    notes = list(table.notes)
    ids = ids_of(table)
    questions = CompactList(text_of(table, row, "question") for row in table.rows)
    if grader == "judge":
        shared = read_rubric(recipe.rubric)
        problems = _judged(table, ids, questions, shared, notes)
        return JudgedQuestions(
            BenchmarkInfo(name=name, oracle=f"judge/{VERSION}/{digest(shared)}", notes=tuple(notes)), problems, shared
        )
    lists = grader not in ("regex", "similarity")
    answers = [_answer(table, row) if lists else text_of(table, row, "answer") for row in table.rows]
    if recipe.grader is None and grader == "default" and _is_multiple_choice(table, answers):
        grader = "choice"
        notes.append(
            f"{table.source} has options, so it is graded as multiple choice. --grader default overrides that."
        )

    expected: Sequence[Expected]
    if grader == "choice":
        expected = _choices(table, answers, notes)
    elif grader in ("default", "numeric", "math"):
        expected = table_answers.with_numbers(table, questions, answers, notes, all_numbers=grader == "numeric")
    elif lists:
        expected = table_answers.as_written(table, answers, grader)
    else:
        expected = CompactList(Expected(str(answer)) for answer in answers)
    if listing := next((own.answer for own in expected if len(own.accepted) > 1), None):
        notes.append(f"{table.source}: where a cell lists answers, such as {listing[:60]}, any one of them is right.")
    rows = zip(table.rows, ids, questions, expected, strict=True)
    request = _choice_request(expected)
    problems = CompactList(_problem(table, grader, request, *parts) for parts in rows)
    if grader == "similarity":
        return _similar(
            recipe, table, BenchmarkInfo(name=name, oracle=f"similarity/{VERSION}", notes=tuple(notes)), problems
        )
    return Questions(BenchmarkInfo(name=name, oracle=f"{grader}/{VERSION}", notes=tuple(notes)), problems, grader)


def _grader(recipe: Recipe) -> str:
    judged = bool(recipe.judge_model or recipe.rubric)
    if judged and recipe.embedding_model and not recipe.grader:
        raise InputError(
            "This names a judge and an embedding model. Choose with --grader judge or --grader similarity."
        )
    grader = (recipe.grader or ("judge" if judged else "similarity" if recipe.embedding_model else "default")).lower()
    if grader not in GRADER_NAMES:
        known = ", ".join(GRADER_NAMES)
        raise InputError(f"Unknown grader '{grader}'.{suggest(grader, GRADER_NAMES)} Give one of {known}.")
    return grader


def _judged(
    table: Table, ids: Sequence[str], questions: Sequence[str], shared: str, notes: list[str]
) -> Sequence[Problem]:
    answers = [_answer(table, row, required=False) for row in table.rows]
    rows = zip(table.rows, answers, strict=True)
    expected = [Expected(" or ".join(table_answers.accepted_in(table, *row, literally=True)) or row[1]) for row in rows]
    if all(answers) and _is_multiple_choice(table, answers):
        expected = _choices(table, answers, notes)
    problems, request = CompactList[Problem](), _choice_request(expected)
    for row, name, question, own in zip(table.rows, ids, questions, expected, strict=True):
        picked = (f"{letter}. {own.options[ord(letter) - ord('A')]}" for letter in own.answer)
        reference = "\n".join(picked) if own.options else str(own.answer)
        parts = {
            "checks": (Check(id="answer", judged=True),),
            "solution": optional_text(table, row, "example") or reference,
            "reference": standard_of(table, row, reference, shared),
        }
        problems.append(_problem(table, "judge", request, row, name, question, own).model_copy(update=parts))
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


def named_columns(chosen: dict[str, str], roles: Collection[str]) -> dict[str, str]:
    if stray := [role for role in chosen if role not in roles]:
        raise InputError(f"--columns: this table has no use for '{stray[0]}'. Give any of {', '.join(roles)}.")
    named = {role: plain_name(name) for role, name in chosen.items()}
    if len(set(named.values())) < len(named):
        raise InputError("--columns gives one column two roles. Each needs a column of its own.")
    return named


def _wanted(chosen: dict[str, str], grader: str) -> WantedColumns:
    named, columns = named_columns(chosen, NAMES), []
    required = ("question",) if grader == "judge" else ("question", "answer")
    for role, names in NAMES.items():
        if role in named:
            columns.append(Column(role, (named[role],)))
        elif grader in _ONLY_FOR.get(role, (grader,)):
            names = (*names, "pattern", "regex") if (role, grader) == ("answer", "regex") else names
            free = tuple(name for name in names if name not in named.values())
            columns.append(Column(role, free, required=role in required))
    hint = "Say which column is which with --columns question=NAME,answer=NAME[,id=NAME]."
    if grader == "default":
        hint += " To grade by a rubric, give --judge-model."
    return WantedColumns(tuple(columns), hint)


def ids_of(table: Table) -> list[str]:
    if "id" not in table.roles:
        return [str(number + 1) for number in range(len(table.rows))]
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


def _choice_request(expected: Sequence[Expected]) -> str:
    """Choose one request for all rows, so that it does not give away how many options are right."""
    return SEVERAL_REQUEST if any(own.options and len(own.answer) > 1 for own in expected) else CHOICE_REQUEST


def _problem(
    table: Table, grader: str, request: str, row: Row, name: str, question: str, expected: Expected
) -> Problem:
    hidden = [table.roles[role] for role in ("answer", "example", "rubric") if role in table.roles]
    tags = {column: cell.strip() for column, cell in row.cells.items() if column not in hidden}
    fields, instruction = {"question": str(question), "id": name}, str(question)
    if expected.options:
        fields["choices"] = tags[table.roles.get("choices", "choices")] = listed(expected.options)
        instruction = f"{question}\n\n{fields['choices']}\n\n{request}"
    solution = _example(table, row, expected) if grader == "regex" else (*expected.accepted, expected.answer)[0]
    if grader not in _BY_MODEL and spoken(solution) != solution.replace("\r\n", "\n").strip():
        raise table.error(row, "the answer holds a <think> tag or a chat token, which is cut from replies.")
    # A number is found in a reply as it stands, and options come with a request of their own.
    asks = (
        grader in ("default", "math", "choice")
        and not expected.options
        and expected.kind(expected.answers[0]) != "number"
    )
    return Problem(
        id=name,
        instruction=instruction,
        solution=str(solution),
        fields=fields,
        tags=tags,
        request=ANSWER_REQUEST if asks else "",
        reference=reference_of(expected),
        row=table.values(row),
        hidden=tuple(table.spelt.get(column, column) for column in hidden),
    )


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
