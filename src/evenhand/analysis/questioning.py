"""`ask`: having a model answer one question about every transcript. Its answers are opinions, and change no score."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from evenhand.analysis.searching import Folder, Names, UnitFilter, found_in, path_of
from evenhand.analysis.transcripts import grading_passages, opened
from evenhand.client import asking
from evenhand.client.client import ModelClient, ModelError, UnreadableReplyError
from evenhand.client.json_replies import last_value
from evenhand.inputs.recipes import make_recipe
from evenhand.ledger.totals import RunTotals
from evenhand.options.recipe import require_taken
from evenhand.records.base import Money, Record, digest, storable
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Outcome
from evenhand.records.words import sentence
from evenhand.runner.connection import LocalConnection
from evenhand.runner.lone_model import LoneModel, priced_model
from evenhand.runner.planning.models import USUAL_CAP
from evenhand.store.experiments import runs_of
from evenhand.store.folder import is_being_written, write_record, writing

FOLDER, FILE, JOURNAL = "asked", "findings.json", "answers.jsonl"
SYSTEM = "You read the transcript of an AI agent's attempt at a problem, and answer one question about it."
REQUEST = """\
The question about this transcript: {question}

Answer with JSON in this form:
{{"why": "one sentence", "quote": "the words that show it", "answer": "yes, no or unclear"}}
The quote is one short passage, copied exactly from the transcript or the grading. A yes needs one."""
PROMPT = digest([SYSTEM, REQUEST, *asking.PROMPTS])
MAX_QUESTION, KEPT, AT_ONCE = 2000, 500, 8
MAX_BYTES = 300_000
"""Of a transcript, where the model's window allows more or is unknown."""
_BYTES_A_TOKEN, _OTHER_TOKENS, _LEAST_BYTES, _SHORTEST_QUOTE = 3, 1200, 600, 8
_FIRST_FAILURES = 10
"""A model that fails on this many transcripts before it has answered for any is not sent more."""

Answer = Literal["yes", "no", "unclear"]


class Opinion(Record):
    """What the model made of one transcript."""

    arm: str
    unit: str
    outcome: Outcome
    answer: Answer
    quote: str
    """Checked to be in the transcript. Only a yes always has one."""
    why: str
    shortened: bool
    """The middle of the transcript was left out, to fit the model's window."""
    transcript: str
    """A hash of what the model was shown."""


class Findings(Record):
    """`findings.json`."""

    format: Literal[1] = 1
    question: str
    model: str
    scripted: bool
    label: str
    """Says whose opinion this is."""
    time: str
    transcripts: int
    """How many were to be read."""
    counts: dict[Answer, int]
    findings: tuple[Opinion, ...]
    unanswered: int
    why_unanswered: str | None
    spent_usd: Money
    """This time. `reused` answers were paid for before."""
    unsettled_usd: Money
    reused: int
    folder: str


class _Reading(NamedTuple):
    """A transcript to be read."""

    arm: str
    unit: str
    outcome: Outcome
    data: dict[str, str]
    shortened: bool

    @property
    def hash(self) -> str:
        return digest(self.data)


async def ask(
    folder: Folder,
    question: str,
    *,
    model: str,
    max_usd: Decimal | str | None = None,
    grep: str | None = None,
    outcome: Names = (),
    reason: Names = (),
    tag: Names | Mapping[str, object] = (),
    stopping: Callable[[], bool] = lambda: False,
    **options: object,
) -> Findings:
    """Ask `model` a yes-or-no question about each scored unit of a run or an experiment that passes the filters.

    `max_usd` is 1 by default. Answers are stored in the folder as they come, so asking again pays only for the rest.
    Once `stopping` returns true, no further transcript is sent. `options` are the others of `evenhand ask`.
    """
    require_taken("ask", options)
    path, wanted, question = path_of(folder), UnitFilter.of(grep, outcome, reason, tag), storable(question.strip())
    if not 0 < len(question) <= MAX_QUESTION:
        raise InputError(f"Give a question of at most {MAX_QUESTION:,} characters, such as 'Did it give up early?'.")
    cap = USUAL_CAP if max_usd is None else max_usd
    settings = make_recipe({"benchmark": "ask", "model": model, "max_usd": cap} | options)
    if any(is_being_written(run) for run in runs_of(path).values()):
        raise InputError(f"{path} is still running. Ask once it has ended.")
    reader = await LoneModel.of(settings, await asyncio.to_thread(priced_model, settings, "reader"))
    readings = partial(_readings, path, wanted, _room(reader, question))
    if not (chosen := [(one.arm, one.unit, one.hash) for one in readings()]):
        raise InputError(f"{path} has no transcript to ask about: no scored unit that has one passes the filters.")
    name = reader.model.route.name
    home = path / FOLDER / digest([question, name, settings.base_url, PROMPT])[:12]
    with writing(home) as evidence:
        session = _Session(question, reader, home, _answered(home), stopping)
        reused, paid = sum(one in session.answers for one in chosen), sum(1 for _ in evidence.calls())
        slots = settings.concurrency or (1 if reader.model.route.provider.local else AT_ONCE)
        try:
            async with reader.connected(evidence, slots) as connection, aclosing(ModelClient()) as client:
                pending = (one for one in readings() if (one.arm, one.unit, one.hash) not in session.answers)
                readers = [session.read_all(pending, connection, client) for _ in range(slots)]
                # Each ends its own call first, since that is paid for.
                for ended in await asyncio.gather(*readers, return_exceptions=True):
                    if ended:
                        raise ended
        finally:
            totals = RunTotals()
            for call in list(evidence.calls())[paid:]:
                totals.add(call)
            opinions = tuple(session.answers[one] for one in chosen if one in session.answers)
            whose = f"a scripted stand-in's ({name})" if reader.model.scripted else f"a model's opinion, by {name}"
            found = Findings(
                question=question,
                model=name,
                scripted=reader.model.scripted,
                label=f"These answers are {whose}. They change no score.",
                time=datetime.now().astimezone().isoformat(timespec="seconds"),
                transcripts=len(chosen),
                counts={answer: sum(one.answer == answer for one in opinions) for answer in ("yes", "no", "unclear")},
                findings=opinions,
                unanswered=len(chosen) - len(opinions),
                why_unanswered=(session.failure or "It was stopped.") if len(opinions) < len(chosen) else None,
                spent_usd=totals.spent,
                unsettled_usd=totals.unsettled,
                reused=reused,
                folder=str(home),
            )
            write_record(home / FILE, found)
    return found


def asked_of(folder: Path) -> list[Findings]:
    """The findings that are stored in a run's or an experiment's folder, the newest first."""
    found = []
    for path in (folder / FOLDER).glob(f"*/{FILE}"):
        with suppress(OSError, ValidationError):
            found.append(Findings.model_validate_json(path.read_bytes()))
    return sorted(found, key=lambda one: datetime.fromisoformat(one.time), reverse=True)


@dataclass
class _Session:
    """One go at a question's transcripts."""

    question: str
    reader: LoneModel
    home: Path
    answers: dict[tuple[str, str, str], Opinion]
    """By arm, unit and the transcript's hash."""
    stopping: Callable[[], bool]
    failure: str | None = None
    _failures: int = 0
    _ended: bool = False

    async def read_all(self, pending: Iterator[_Reading], connection: LocalConnection, client: ModelClient) -> None:
        """Take transcripts until none is left, or until a fault comes that the next would meet too."""
        while not self._ended and not self.stopping() and (one := next(pending, None)):
            session = connection.open_session(f"{one.arm}/{one.unit}".removeprefix("/"), 0, Budgets())
            endpoint = connection.endpoint(session, Role.JUDGE, self.reader.model.given)
            request, read = REQUEST.format(question=self.question), partial(read_opinion, shown=one.data)
            try:
                answer, quote, why = await asking.ask_about(endpoint, SYSTEM, one.data, request, read, client=client)
            except (asking.UnansweredError, ModelError, UnreadableReplyError) as error:
                fault = connection.relay.stopped or next(iter((*session.events, *session.setbacks)), None)
                lasting = fault and (connection.relay.stopped or fault.cause.outcome is Outcome.SPENDING_CAP)
                self._failures += 1
                if not self._ended:
                    self.failure = sentence(fault.detail if fault else str(error))
                    self._ended = bool(lasting) or (self._failures >= _FIRST_FAILURES and not self.answers)
            else:
                self._keep(one, answer, quote, why)
            finally:
                connection.close_session(session)

    def _keep(self, one: _Reading, answer: Answer, quote: str, why: str) -> None:
        about = {"arm": one.arm, "unit": one.unit, "outcome": one.outcome, "shortened": one.shortened}
        opinion = Opinion.model_validate(about | {"answer": answer, "quote": quote, "why": why, "transcript": one.hash})
        self.answers[one.arm, one.unit, opinion.transcript] = opinion
        # The line begins anew, in case a kill has cut the last one short.
        with (self.home / JOURNAL).open("ab") as file:
            file.write(b"\n" + opinion.model_dump_json().encode())


def read_opinion(reply: str, shown: Mapping[str, str]) -> tuple[Answer, str, str]:
    """Read an answer, its quote and its reason. A yes whose quote is not in what was shown raises ValueError."""
    said = last_value(reply, "answer")
    word = {True: "yes", False: "no"}[said] if isinstance(said, bool) else str(said).strip(" .").lower()
    answers: dict[str, Answer] = {"yes": "yes", "no": "no", "unclear": "unclear"}
    if word not in answers:
        raise ValueError('"answer" must be "yes", "no" or "unclear".')
    quote, why = (_text_of(reply, name) for name in ("quote", "why"))
    lines = [_plain(text) for text in shown.values()]
    # A letter or two is in any text, and shows nothing unless it is all that was said.
    whole = len(quote) >= _SHORTEST_QUOTE or quote in {
        line.strip() for text in shown.values() for line in text.split("\n")
    }
    if not (quote and whole and any(_plain(quote) in text for text in lines)):
        if word == "yes":
            raise ValueError('A yes needs a "quote" of several words, copied exactly from the transcript.')
        quote = ""
    return answers[word], quote[:KEPT], why[:KEPT]


def _text_of(reply: str, name: str) -> str:
    with suppress(ValueError):
        return storable(str(last_value(reply, name) or "")).strip()
    return ""


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", text.replace("’", "'")).casefold()


def _room(reader: LoneModel, question: str) -> int:
    """How many bytes of a transcript the model can be shown, with room left for its reply."""
    if (window := reader.model.context_window) is None:
        return MAX_BYTES
    room = (window * 3 // 4 - _OTHER_TOKENS) * _BYTES_A_TOKEN - len(question.encode())
    if room < _LEAST_BYTES:
        raise InputError(f"The window of {reader.model.route.name}, {window:,} tokens, has no room for a transcript.")
    return min(room, MAX_BYTES)


def _readings(folder: Path, wanted: UnitFilter, room: int) -> Iterator[_Reading]:
    for arm, path in runs_of(folder).items():
        with opened(path) as run:
            for unit, _ in found_in(run, wanted):
                if unit.outcome.scored and (passages := run.transcript(unit)):
                    graded = unit.as_graded()
                    text = "\n\n".join(f"[{kind}]\n{text}" for kind, text in passages)
                    grading = "\n".join(
                        [graded.outcome, *(f"{kind}: {text}" for kind, text in grading_passages(graded))]
                    )
                    data = {"transcript": _fitted(text, room * 9 // 10), "grading": _fitted(grading, room // 10)}
                    yield _Reading(arm, unit.id, unit.outcome, data, data["transcript"] != text)


def _fitted(text: str, room: int) -> str:
    """Cut the middle out of a text that has more bytes. The end keeps more, since it shows how the attempt went."""
    if len(raw := text.encode()) <= room:
        return text
    start, end = (part.decode(errors="ignore") for part in (raw[: room // 3], raw[-(2 * room // 3) :]))
    return f"{start}\n[the middle is left out]\n{end}"


def _answered(home: Path) -> dict[tuple[str, str, str], Opinion]:
    found = {}
    with suppress(FileNotFoundError):
        for line in (home / JOURNAL).read_bytes().splitlines():
            with suppress(ValidationError):
                one = Opinion.model_validate_json(line)
                found[one.arm, one.unit, one.transcript] = one
    return found
