"""A user's own table of questions and answers."""

import re
from collections.abc import Sequence
from pathlib import Path

from evenhand.benchmarks import table_choices
from evenhand.benchmarks.questions import Questions, reference_of
from evenhand.inputs.rows import Column, Number, Row, Table, Wanted, plain_name
from evenhand.inputs.tables import read_table
from evenhand.oracle import patterns
from evenhand.oracle.answers import GRADERS, VERSION, Expected, judge
from evenhand.oracle.numbers import decimal_mark, parse_number, reads_either_way
from evenhand.oracle.options import LIST_COLUMNS, listed
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.check import Status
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
}
CHOICE_REQUEST = 'End your reply with a line of the form "Answer: LETTER".'
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{4,})")


def load(recipe: Recipe) -> Benchmark:
    path = Path(recipe.benchmark)
    grader = (recipe.grader or "default").lower()
    if grader not in GRADERS:
        raise InputError(f"Unknown grader '{grader}'.{suggest(grader, GRADERS)} Give one of {', '.join(GRADERS)}.")
    table = read_table(path, _wanted(recipe.columns, grader), sheet=recipe.sheet)
    notes = list(table.notes)
    ids = _ids(table)
    questions = [_text(table, row, "question") for row in table.rows]
    answers = [_text(table, row, "answer") for row in table.rows]
    if recipe.grader is None and _is_multiple_choice(table, answers):
        grader = "choice"
        notes.append(
            f"{table.source} has options, so it is graded as multiple choice. --grader default overrides that."
        )

    if grader == "choice":
        expected = _choices(table, answers, notes)
    elif grader in ("default", "numeric"):
        expected = _numbers(table, answers, notes, all_numbers=grader == "numeric")
    else:
        expected = [Expected(str(answer)) for answer in answers]
    problems = [_problem(table, grader, *parts) for parts in zip(table.rows, ids, questions, expected, strict=True)]
    name = Path(path.name.removesuffix(".gz")).stem
    return Questions(BenchmarkInfo(name=name, oracle=f"{grader}/{VERSION}", notes=tuple(notes)), problems, grader)


def _wanted(chosen: dict[str, str], grader: str) -> Wanted:
    named = {role: plain_name(name) for role, name in chosen.items()}
    if len(set(named.values())) < len(named):
        raise InputError("--columns gives one column two roles. Each needs a column of its own.")
    columns = []
    for role, names in NAMES.items():
        if role in named:
            columns.append(Column(role, (named[role],)))
        elif role != "example" or grader == "regex":
            names = (*names, "pattern", "regex") if (role, grader) == ("answer", "regex") else names
            free = tuple(name for name in names if name not in named.values())
            columns.append(Column(role, free, required=role in ("question", "answer")))
    return Wanted(tuple(columns), "Say which column is which with --columns question=NAME,answer=NAME[,id=NAME].")


def _ids(table: Table) -> list[str]:
    if "id" not in table.roles:
        return [str(number + 1) for number in range(len(table.rows))]
    ids = table.unique("id")
    # A data frame writes the ids 1, 2 as 1.0, 2.0. Beside 1.1, the id 1.0 is meant.
    return [name[:-2] for name in ids] if all(re.fullmatch(r"\d+\.0", name) for name in ids) else ids


def _text(table: Table, row: Row, role: str) -> str:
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


def _numbers(table: Table, answers: Sequence[str], notes: list[str], *, all_numbers: bool) -> list[Expected]:
    """`1.234` and `1,234` are read the English way, unless the file shows signs of the other."""
    marks = {decimal_mark(answer) for answer in answers if not isinstance(answer, Number)} - {None}
    semicolons = table.separator == ";"
    comma = semicolons and marks == {","}
    settled = comma or marks == {"."} or not (semicolons or marks)
    if "," in marks:
        example = next(answer for answer in answers if decimal_mark(answer) == ",")
        notes.append(f"{table.source}: answers such as {example} were read as numbers with a decimal comma.")
    expected = []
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
    hidden = {table.roles["answer"], table.roles.get("example")}
    fields = {column: cell.strip() for column, cell in row.cells.items() if column not in hidden}
    fields |= {"question": str(question), "id": name}
    instruction = str(question)
    if expected.options:
        fields["choices"] = fields[table.roles.get("choices", "choices")] = listed(expected.options)
        instruction = f"{question}\n\n{fields['choices']}\n\n{CHOICE_REQUEST}"
    solution = _example(table, row, expected) if grader == "regex" else expected.answer
    if "think>" in solution and judge(grader, solution, expected).status is not Status.PASS:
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
        if judge("regex", text, expected).status is Status.PASS:
            return text
    if given:
        raise table.error(row, "the example does not match the row's own pattern.")
    raise table.error(row, "found no text that this pattern matches. Give one in a column called 'example'.")
