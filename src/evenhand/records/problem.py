"""One thing to solve, and what an agent leaves of its attempt."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from evenhand.records.base import Record, digest
from evenhand.records.check import Check


class Image(Record):
    """An image that a question comes with."""

    media_type: str
    source: str
    """A data URL, a web address, or the absolute path of a file."""
    hash: str
    """Of its content, or of its web address."""
    column: str = ""

    @property
    def path(self) -> Path | None:
        return None if self.source.startswith(("data:", "http://", "https://")) else Path(self.source)

    def url(self) -> str:
        """A data URL, or its web address."""
        if self.path is None:
            return self.source
        return f"data:{self.media_type};base64,{base64.b64encode(self.path.read_bytes()).decode()}"


class ChatMessage(Record):
    role: Literal["system", "user", "assistant"]
    text: str


class Problem(Record):
    id: str = Field(min_length=1)
    instruction: str
    solution: str
    """An answer that passes every check."""
    checks: tuple[Check, ...] = (Check(id="answer"),)
    fields: dict[str, str] = Field(default_factory=dict)
    """What a prompt template may use. Never the answer."""
    reference: JsonValue = None
    """What the oracle needs and the agent must not see."""
    tags: dict[str, str] = Field(default_factory=dict)
    """A table's other columns. One counts only in a run whose template shows it to the agent."""
    request: str = ""
    """How a reply should end, for the agent `direct` to ask. It counts with that agent."""
    identity: JsonValue = None
    """Counts in place of `reference`, where that covers more than bears on a result."""
    row: dict[str, JsonValue] = Field(default_factory=dict)
    """Its whole row, under the table's own column names."""
    hidden: tuple[str, ...] = ()
    """The columns of `row` that an agent must not see."""
    roles: dict[str, str] = Field(default_factory=dict)
    """The column of `row` that is its `question`, its `answer` and so on."""
    worked: str = ""
    """How its answer is reached, for use as an example."""
    row_is_graded: bool = False
    """A grader is given the row, so all of the row counts."""
    group: str = ""
    """Problems of one group are one sampling unit."""
    context: str = ""
    """Text that the prompt shows before the question. It counts as the tag `context_column` would in a template."""
    context_column: str = ""
    history: tuple[ChatMessage, ...] = ()
    """The messages that come before the instruction."""
    images: tuple[Image, ...] = ()
    tools: tuple[dict[str, JsonValue], ...] = ()
    """Those that the model is offered, each with a `name`, a `description` and `parameters`."""

    @property
    def inputs(self) -> dict[str, JsonValue]:
        """The row as an agent may have it: without its answer, and with its images as URLs."""
        if not self.row:
            return {"id": self.id, "question": self.instruction, **self.tags, **self.fields}
        shown = {name: value for name, value in self.row.items() if name not in self.hidden}
        for column in {image.column for image in self.images} & shown.keys():
            urls: list[JsonValue] = [image.url() for image in self.images if image.column == column]
            shown[column] = urls if isinstance(shown[column], list) or len(urls) > 1 else urls[0]
        return shown

    @property
    def reported_tags(self) -> dict[str, str]:
        """The tags, without those that only repeat its id, its question or its options."""
        repeated = (self.fields.get("question"), self.fields.get("choices"))
        tags = ((name, value) for name, value in self.tags.items() if value not in repeated)
        return {name: value for name, value in tags if not (value == self.id and name.endswith("id"))}

    @property
    def asked(self) -> str:
        """The hash of the instruction, with the messages, images and tools that go with it."""
        attached = self._attached()
        return digest([self.instruction, attached] if attached else self.instruction)

    @property
    def hash(self) -> str:
        """The hash of what the agent is shown and what the grader reads."""
        return digest(self._counted() | ({"reference": self.identity} if self.identity else {}))

    @property
    def hashes_in_format_1(self) -> set[str]:
        """The hashes that format 1 may have given it. Those covered tags, and a table's answer cell as written."""
        whole = self._counted() | {"fields": self.tags | self.fields}
        if not (self.tags and isinstance(self.reference, dict) and "answer" in self.reference):
            return {digest(whole)}
        plain = {name: value for name, value in self.reference.items() if name not in ("accepted", "listed")}
        return {digest(whole), digest(whole | {"reference": plain, "solution": plain["answer"]})}

    def shown(self, columns: Iterable[str]) -> dict[str, str]:
        """The hash of each of these tags or fields."""
        return {column: digest(self.cell(column))[:16] for column in columns}

    def cell(self, column: str) -> str:
        return self.fields.get(column, self.tags.get(column, ""))

    def _counted(self) -> dict[str, Any]:
        row = {"row": self.row or self.tags} if self.row_is_graded else {}
        return self.model_dump(exclude=_UNCOUNTED) | self._attached() | row

    def _attached(self) -> dict[str, Any]:
        if not (self.history or self.images or self.tools):
            return {}
        history = [[message.role, message.text] for message in self.history]
        return {"history": history, "images": [image.hash for image in self.images], "tools": self.tools}

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not any(check.required for check in self.checks):
            raise ValueError("a problem needs a required check, or doing nothing would pass it")
        if len({check.id for check in self.checks}) < len(self.checks):
            raise ValueError("two checks have the same id")
        return self


# A field that a subclass adds counts too.
_UNCOUNTED = set(Problem.model_fields) - {"id", "instruction", "solution", "checks", "fields", "reference"}


class Snapshot(Record):
    """All that the oracle sees of an attempt."""

    answer: str = ""
    value: JsonValue = None
    """The object that the agent returned, if it returned more than text."""
    cut: bool = False
    """The answer is a reply that ended at an output limit."""
    archives: tuple[str, ...] = ()
    """For each step reached in a box, the name of a tar in the run's snapshots/ folder."""
