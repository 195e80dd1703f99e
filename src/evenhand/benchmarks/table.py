"""A user's own table of questions and answers."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from evenhand.benchmarks import table_choices
from evenhand.benchmarks.open_questions import RUBRIC_COLUMNS, Judged, Similar, read_rubric, standard_of
from evenhand.benchmarks.questions import Questions, reference_of
from evenhand.inputs.rows import Column, Number, Row, Table, Wanted, plain_name, trimmed
from evenhand.inputs.tables import read_table
from evenhand.oracle import patterns, similarity
from evenhand.oracle.answers import GRADERS, VERSION, Expected, grade_reply
from evenhand.oracle.numbers import decimal_mark, parse_number, reads_either_way
from evenhand.oracle.options import LIST_COLUMNS, listed
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.check import Check, Status
from evenhand.records.compact import CompactList
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem
from evenhand.records.recipe import Recipe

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
_ONLY_FOR = {"example": ("regex", "judge"), "rubric": ("judge",)}
CHOICE_REQUEST = 'End your reply with a line of the form "Answer: LETTER".'
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{4,})")


def load(recipe: Recipe) -> Benchmark:
    path = Path(recipe.benchmark)
    grader, name = _grader(recipe), Path(path.name.removesuffix(".gz")).stem
    table = read_table(path, _wanted(recipe.columns, grader), sheet=recipe.sheet)
    notes = [*table.notes, *_unused(recipe, grader)]
    ids = ids_of(table)
    questions = CompactList(text_of(table, row, "question") for row in table.rows)
    if grader == "judge":
        shared = read_rubric(recipe.rubric)
        problems = _judged(table, ids, questions, shared, notes)
        return Judged(
            BenchmarkInfo(name=name, oracle=f"judge/1/{digest(shared)}", notes=tuple(notes)), problems, shared
        )
    answers = CompactList(text_of(table, row, "answer") for row in table.rows)
    if recipe.grader is None and grader == "default" and _is_multiple_choice(table, answers):
        grader = "choice"
        notes.append(
            f"{table.source} has options, so it is graded as multiple choice. --grader default overrides that."
        )

    expected: Sequence[Expected]
    if grader == "choice":
        expected = _choices(table, answers, notes)
    elif grader in ("default", "numeric"):
        expected = _numbers(table, answers, notes, all_numbers=grader == "numeric")
    else:
        expected = CompactList(Expected(str(answer)) for answer in answers)
    rows = zip(table.rows, ids, questions, expected, strict=True)
    problems = CompactList(_problem(table, grader, *parts) for parts in rows)
    if grader == "similarity":
        return _similar(recipe, table, BenchmarkInfo(name=name, oracle="similarity/1", notes=tuple(notes)), problems)
    return Questions(BenchmarkInfo(name=name, oracle=f"{grader}/{VERSION}", notes=tuple(notes)), problems, grader)


def _grader(recipe: Recipe) -> str:
    judged = bool(recipe.judge_model or recipe.rubric)
    if judged and recipe.embedding_model and not recipe.grader:
        raise InputError(
            "This names a judge and an embedding model. Choose with --grader judge or --grader similarity."
        )
    grader = (recipe.grader or ("judge" if judged else "similarity" if recipe.embedding_model else "default")).lower()
    if grader not in (known := (*GRADERS, *_BY_MODEL)):
        raise InputError(f"Unknown grader '{grader}'.{suggest(grader, known)} Give one of {', '.join(known)}.")
    return grader


def _unused(recipe: Recipe, grader: str) -> list[str]:
    """Not refused, since a regrade keeps the options of the grader before it."""
    options = {"rubric": "judge", "embedding_model": "similarity", "min_similarity": "similarity"}
    return [
        f"--{option.replace('_', '-')} is not used: it is for the grader {own}."
        for option, own in options.items()
        if getattr(recipe, option) and grader != own
    ]


def _judged(
    table: Table, ids: Sequence[str], questions: Sequence[str], shared: str, notes: list[str]
) -> Sequence[Problem]:
    answers = [optional_text(table, row, "answer") for row in table.rows]
    expected = [Expected(answer) for answer in answers]
    if all(answers) and _is_multiple_choice(table, answers):
        expected = _choices(table, answers, notes)
    problems = CompactList[Problem]()
    for row, name, question, own in zip(table.rows, ids, questions, expected, strict=True):
        reference = f"{own.answer}. {own.options[ord(own.answer) - ord('A')]}" if own.options else own.answer
        parts = {
            "checks": (Check(id="answer", judged=True),),
            "solution": optional_text(table, row, "example") or reference,
            "reference": standard_of(table, row, reference, shared),
        }
        problems.append(_problem(table, "exact", row, name, question, own).model_copy(update=parts))
    return problems


def _similar(recipe: Recipe, table: Table, info: BenchmarkInfo, problems: Sequence[Problem]) -> Similar:
    if not recipe.embedding_model:
        raise InputError("The grader similarity needs --embedding-model, such as openai/text-embedding-3-small.")
    for row, problem in zip(table.rows, problems, strict=True):
        if len(problem.solution) > similarity.MAX_TEXT:
            raise table.error(
                row, f"the answer is longer than the {similarity.MAX_TEXT:,} characters that are embedded."
            )
    least = recipe.min_similarity or similarity.LEAST
    own = {"oracle": f"{info.oracle}/{least}", "models": (recipe.embedding_model,)}
    return Similar(info.model_copy(update=own), problems, least)


def named_columns(chosen: dict[str, str], roles: Collection[str]) -> dict[str, str]:
    if stray := [role for role in chosen if role not in roles]:
        raise InputError(f"--columns: this table has no use for '{stray[0]}'. Give any of {', '.join(roles)}.")
    named = {role: plain_name(name) for role, name in chosen.items()}
    if len(set(named.values())) < len(named):
        raise InputError("--columns gives one column two roles. Each needs a column of its own.")
    return named


def _wanted(chosen: dict[str, str], grader: str) -> Wanted:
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
    return Wanted(tuple(columns), hint + " To grade by a rubric, give --judge-model." * (grader == "default"))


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


def _is_multiple_choice(table: Table, answers: Sequence[str]) -> bool:
    columns = table_choices.option_columns(table)
    # Columns called just `a` and `b` may be a template's values.
    if columns[:1] == ["a"]:
        return any(table_choices.by_letter(answer, tuple(columns)) is not None for answer in answers)
    return bool(columns) or "choices" in table.roles


def _choices(table: Table, answers: Sequence[str], notes: list[str]) -> list[Expected]:
    columns = table_choices.option_columns(table)
    options = [table_choices.options_of(table, row, columns) for row in table.rows]
    letters, reading = table_choices.right_letters(table, answers, options)
    if reading != "letters":
        notes.append(f"{table.source}: the answers were read as {reading}.")
    return [Expected(letter, options=own) for letter, own in zip(letters, options, strict=True)]


def _numbers(table: Table, answers: Sequence[str], notes: list[str], *, all_numbers: bool) -> Sequence[Expected]:
    """`1.234` and `1,234` are read the English way, unless the file shows signs of the other."""
    marks = {decimal_mark(answer) for answer in answers if not isinstance(answer, Number)} - {None}
    semicolons = table.separator == ";"
    comma = semicolons and marks == {","}
    settled = comma or marks == {"."} or not (semicolons or marks)
    if "," in marks:
        example = next(answer for answer in answers if decimal_mark(answer) == ",")
        notes.append(f"{table.source}: answers such as {example} were read as numbers with a decimal comma.")
    expected = CompactList[Expected]()
    for row, answer in zip(table.rows, answers, strict=True):
        if all_numbers and parse_number(answer) is None:
            raise table.error(row, f"the answer '{answer[:80]}' is not a number. Mend it, or choose another --grader.")
        either_way = not isinstance(answer, Number) and reads_either_way(answer)
        if either_way and not settled:
            whole, decimal = re.sub(r"[.,]", "", answer), re.sub(r"[.,](\d+)", r".\g<1>0", answer)
            why = "semicolons" if semicolons else "decimal commas"
            raise table.error(
                row,
                f"the answer '{answer}' is ambiguous in a file with {why}. Write {whole} or {decimal}, "
                "or save the table as .xlsx, or use --grader exact.",
            )
        expected.append(Expected(str(answer), decimal_comma=comma and either_way))
    return expected


def _problem(table: Table, grader: str, row: Row, name: str, question: str, expected: Expected) -> Problem:
    hidden = {table.roles.get(role) for role in ("answer", "example", "rubric")}
    fields = {column: cell.strip() for column, cell in row.cells.items() if column not in hidden}
    fields |= {"question": str(question), "id": name}
    instruction = str(question)
    if expected.options:
        fields["choices"] = fields[table.roles.get("choices", "choices")] = listed(expected.options)
        instruction = f"{question}\n\n{fields['choices']}\n\n{CHOICE_REQUEST}"
    solution = _example(table, row, expected) if grader == "regex" else expected.answer
    if "think>" in solution and grade_reply(grader, solution, expected).status is not Status.PASS:
        raise table.error(row, "the answer holds a <think> tag, which is cut from replies, so none could pass.")
    return Problem(id=name, instruction=instruction, solution=solution, fields=fields, reference=reference_of(expected))


def _example(table: Table, row: Row, expected: Expected) -> str:
    """A reply that matches, which proves that the pattern can be met."""
    try:
        patterns.check(expected.answer)
    except ValueError as error:
        raise table.error(row, f"the answer is not a usable regular expression: {error}.") from None
    given = row.cells.get(table.roles.get("example", ""), "").strip() if "example" in table.roles else ""
    for text in [given] if given else patterns.examples(expected.answer):
        if grade_reply("regex", text, expected).status is Status.PASS:
            return text
    if given:
        raise table.error(row, "the example does not match the row's own pattern.")
    raise table.error(row, "found no text that this pattern matches. Give one in a column called 'example'.")
