"""The system prompt and the prompt template: parts of the agent, not of the benchmark."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from evenhand.graders.answers import result_of
from evenhand.graders.choices import is_option_column
from evenhand.inputs.rows import plain_name
from evenhand.inputs.text import read_text
from evenhand.protocols.common.dialect import Dialect
from evenhand.protocols.common.turns import Message, Picture, ToolSpec, UserTurn
from evenhand.records.base import digest
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem

MAX_BYTES = 16 * 2**20
_BRACES = re.compile(
    r"\{\{(?P<double>[^{}\n]{1,200})\}\}|(?P<latex>\\[a-zA-Z]{2,}(?:\{[^{}\n]*\})+)|\{(?P<single>[^{}\n]{1,200})\}"
)
_NAME = re.compile(r"[^\W\d]\w*")


class _Slot(NamedTuple):
    name: str


@dataclass(frozen=True)
class Prompts:
    system: str | None
    hashes: dict[str, str]
    _parts: tuple[str | _Slot, ...] = ()
    _places_options: bool = False
    columns: tuple[str, ...] = ()
    """The tags and fields that the template shows, beyond those that a table's instruction and id stand for."""
    _adds_context: bool = False
    """No template places the context, so it comes before the question."""
    _examples: str = ""
    _sends_history: bool = False

    @classmethod
    def load(
        cls,
        system_prompt: Path | None,
        template: Path | None,
        problems: Sequence[Problem],
        *,
        asks: bool = False,
        examples: Sequence[Problem] = (),
        sends_history: bool = False,
    ) -> Self:
        """Read the prompts' files. With `asks`, a problem's request for a final line is added to its instruction.

        An agent that `sends_history` as turns of their own is not given a problem's earlier messages as text.
        """
        prompts = replace(cls._from_files(system_prompt, template, problems, asks), _sends_history=sends_history)
        if contexts := {problem.context_column for problem in problems if problem.context}:
            placed = not {"context", *contexts}.isdisjoint(p.name for p in prompts._parts if isinstance(p, _Slot))
            hashes = prompts.hashes | ({} if placed else {"context": digest("before the question")})
            columns = tuple(sorted({*prompts.columns, *contexts}))
            prompts = replace(prompts, hashes=hashes, columns=columns, _adds_context=not placed)
        if not examples:
            return prompts
        shown = [f"Example {n}:\n{prompts._asked(one)}\n\n{_worked(one)}" for n, one in enumerate(examples, 1)]
        text = "\n\n".join([*shown, "Now answer this in the same way:\n"])
        return replace(prompts, hashes=prompts.hashes | {"shots": digest(text)}, _examples=text)

    @classmethod
    def _from_files(
        cls, system_prompt: Path | None, template: Path | None, problems: Sequence[Problem], asks: bool
    ) -> Self:
        system = _read(system_prompt) if system_prompt else None
        hashes = {"system": digest(system)} if system else {}
        requests = sorted({problem.request for problem in problems} - {""}) if asks else []
        asking = {"request": digest(requests)} if requests else {}
        if template is None:
            return cls(system, hashes | asking)
        text = _read(template)
        fields = {"question", *(name for problem in problems for name in problem.fields)}
        tags = {name for problem in problems for name in problem.tags} - fields
        context = {"context" for problem in problems if problem.context_column}
        parts = _parse(text, template, {"instruction", *fields, *tags, *context})
        slots = {part.name for part in parts if isinstance(part, _Slot)}
        hashes |= {"template": digest(text)} | (asking if "instruction" in slots - tags else {})
        own = {name for problem in problems if not problem.tags for name in problem.fields}
        return cls(system, hashes, parts, any(map(is_option_column, slots)), tuple(sorted(slots & (tags | own))))

    def user(self, problem: Problem) -> str:
        """Return the user message for a problem."""
        asked = self._examples + self._asked(problem, asks="request" in self.hashes)
        if self._sends_history or not problem.history:
            return asked
        return "\n\n".join([*(f"{message.role}: {message.text}" for message in problem.history), f"user: {asked}"])

    def call(self, problem: Problem, user: str, dialect: Dialect) -> tuple[str | None, list[Message], list[ToolSpec]]:
        """Return the system prompt, the turns and the tools of one call that asks a problem in the words `user`."""
        if not (problem.history or problem.images or problem.tools):
            return self.system, [user], []
        system = [self.system, *(message.text for message in problem.history if message.role == "system")]
        said = (message for message in problem.history if message.role != "system")
        turns: list[Message] = [one.text if one.role == "user" else dialect.model_turn(one.text) for one in said]
        pictures = [Picture(image.media_type, image.url()) for image in problem.images]
        tools: list[Any] = list(problem.tools)
        turns.append(UserTurn(user, pictures) if pictures else user)
        return "\n\n".join(filter(None, system)) or None, turns, [ToolSpec(**tool) for tool in tools]

    def _asked(self, problem: Problem, *, asks: bool = False) -> str:
        question = self._filled(problem, asks=asks and bool(problem.request))
        return f"{problem.context}\n\n{question}" if self._adds_context and problem.context else question

    def _filled(self, problem: Problem, *, asks: bool) -> str:
        instruction = f"{problem.instruction}\n\n{problem.request}" if asks else problem.instruction
        if not self._parts:
            return instruction
        values = {"question": problem.instruction, "instruction": instruction} | problem.tags | problem.fields
        if problem.context_column not in ("", "context"):
            values["context"] = problem.context
        # A question whose options were never shown could only be guessed at.
        if "choices" in problem.fields and not self._places_options:
            values["question"] = problem.instruction
        return "".join(values.get(part.name, "") if isinstance(part, _Slot) else part for part in self._parts)


def _worked(example: Problem) -> str:
    """The reply that an example shows. It ends as the question asks a reply to end."""
    answer = result_of(example.solution)
    if not (example.request or "choices" in example.fields or example.worked or answer != example.solution):
        return answer
    steps = example.worked or re.sub(r"\s*####.*", "", example.solution if answer != example.solution else "")
    return f"{steps}\nAnswer: {answer}".strip()


def _read(path: Path) -> str:
    # Editors add and drop a last newline, which should not make another agent.
    if (text := read_text(path, MAX_BYTES)).strip():
        return text.rstrip()
    raise InputError(f"{path} is empty. Write the prompt in it, or leave the option out.")


def _parse(text: str, path: Path, known: set[str]) -> tuple[str | _Slot, ...]:
    """Split a template into text and slots. It is parsed once, so that braces in a value are never expanded."""
    by_plain_name = {plain_name(name): name for name in known}
    parts: list[str | _Slot] = []
    end = 0
    for match in _BRACES.finditer(text):
        written = match["double"] or match["single"] or ""
        name = plain_name(written)
        if name in by_plain_name:
            parts += [text[end : match.start()], _Slot(by_plain_name[name])]
            end = match.end()
        elif _NAME.fullmatch(name) and (match["single"] or suggest(name, known)):
            line = text.count("\n", 0, match.start()) + 1
            escape = "" if suggest(name, known) else f" For the text {match[0]} itself, write {{{match[0]}}}."
            raise InputError(
                f"{path}, line {line}: unknown placeholder {match[0]}.{suggest(name, known)} The template may use "
                f"{', '.join(f'{{{name}}}' for name in sorted(known))}, and never the expected answer.{escape}"
            )
    if not parts:
        raise InputError(f"{path} has no placeholder, so every problem would get the same prompt. Add {{question}}.")
    parts.append(text[end:])
    return _unescaped(parts)


def _unescaped(parts: list[str | _Slot]) -> tuple[str | _Slot, ...]:
    literal = " ".join(part for part in parts if isinstance(part, str))
    # A template written for str.format doubles every brace. In any other, `}}` closes two JSON objects.
    all_doubled = not re.search("[{}]", literal.replace("{{", "").replace("}}", ""))

    def single(text: str) -> str:
        if all_doubled:
            return text.replace("{{", "{").replace("}}", "}")
        return re.sub(r"\{(\{[\w -]+\})\}", r"\1", text)

    return tuple(single(part) if isinstance(part, str) else part for part in parts)


def with_pitfalls(prompt: str, pitfalls: str) -> str:
    return f"{prompt}\n\n# Known pitfalls\n\n{pitfalls}" if pitfalls else prompt
