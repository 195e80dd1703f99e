"""Having a model write a mined task's statement as an issue, which gives the needed names and not the fix."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import tomli_w

from evenhand.benchmarks.repos.folders import read_task
from evenhand.benchmarks.repos.task import MODEL_WRITTEN, RepoTask, instruction_for
from evenhand.client import asking
from evenhand.client.client import ModelError, UnreadableReplyError
from evenhand.inputs.toml import TomlFile
from evenhand.ledger.ledger import Ledger
from evenhand.ledger.totals import RunTotals
from evenhand.mining.miner import COMMIT_MESSAGE
from evenhand.options.recipe import Recipe
from evenhand.providers.protocol_choice import GENERATING, choose_protocol
from evenhand.providers.registry import Registry
from evenhand.records.base import storable
from evenhand.records.call import Endpoint, Role
from evenhand.records.errors import InputError
from evenhand.records.key import Budgets
from evenhand.relay.server import Relay
from evenhand.runner.connection import LocalConnection
from evenhand.runner.planning.models import USUAL_CAP, Model, find_route, price_of
from evenhand.runner.planning.windows import ask_servers, rules_for, with_windows
from evenhand.store.folder import replacing, writing

CALLS = ".statements"
"""The folder that holds the writer's calls, and so what it has spent."""
SYSTEM = (
    "You write the issue that a commit resolved. A programmer who has the repository as it was before the commit, and "
    "nothing else, must be able to make the commit's tests pass from your issue."
)
REQUEST = """\
Write the issue: a title, then what is wrong or missing, and how it should behave.
- Give exactly each new name, signature, message and output format that the tests rely on.
- Say what must happen, and never how. Quote no line of the fix, and do not say which lines to change.
- Do not mention the commit or its tests.

Put the issue between <issue> and </issue>."""
REVIEWER = "You check that an issue which was written for a programming test does not give its answer away."
REVIEW = """\
Does the issue tell how to make the fix? It may say what must happen, and give the names, signatures, messages and
formats that the tests rely on. It may not say, in code or in words, which lines to change or what to change them to,
or give the fix's steps or method where the tests would accept another.

If it tells, put the issue's sentence that does so between <tells> and </tells>. If not, reply <tells>no</tells>."""
REWRITE = "The earlier issue told how to make the fix, in the sentence that is quoted. Say only what must happen."
_DRAFTS = 3
_SHOWN, _REPLY_TOKENS, _LONG_LINE = 24_000, 4096, 25
_DEFINITION = re.compile(r"(async |export |public |private |static )*(def|class|function|interface|type|import|from)\b")
_LINE_END = re.compile(r"(?:[;:,]| \{)?(?: # .*|(?<=[;{,]) // .*)?$")
_SHORT_STATEMENT = re.compile(r"(return|if|elif|while) .*( [-+*/%<>=!&|]+ \S|\w\(\w)")
_DEFINED = re.compile(r"(?m)^([-+ ])[ \t]*(?:\w+ ){0,3}(?:def|class|function) (\w+)")


@dataclass(frozen=True)
class Written:
    written: int
    left: dict[str, str]
    """The tasks that keep their commit's message, and why."""
    spent: Decimal
    """In all, for this folder."""


def writer_of(settings: Recipe) -> Model:
    """Refuses a model that could not be used, before anything is mined."""
    name = settings.model or ""
    with Registry.open() as registry:
        route = find_route(settings, registry, name, Role.JUDGE)
    model = Model(
        Role.JUDGE, route, price_of(settings, route, Role.AGENT), choose_protocol(route, GENERATING, who="writer"), name
    )
    if model.scripted:
        raise InputError("A scripted model cannot write statements. Without --model, each is its commit's message.")
    if model.price is None:
        raise InputError(
            f"Statements are written under a spending cap, and {route.name} has no price. Give --price IN,OUT, in USD "
            "per million tokens; 0,0 says that it is free."
        )
    return model


async def write_statements(
    out: Path, names: Sequence[str], settings: Recipe, model: Model, watch: Callable[[str], None]
) -> Written:
    """Rewrite the statements that are still commit messages. The cap covers all calls ever made for the folder."""
    tasks = [task for name in names if (task := read_task(out / name)).tags.get("statement") == COMMIT_MESSAGE]
    windows = await ask_servers(settings, [model]) if tasks else {}
    (model,) = with_windows(settings, [model], windows)
    # A token has at least three bytes of code, and the prompt has two patches and the reply beside them.
    room = min(_SHOWN, model.context_window * 2 // 3) if model.context_window else _SHOWN
    ledger, totals = Ledger(settings.max_usd or USUAL_CAP, "strict", 1), RunTotals()
    left: dict[str, str] = {}
    with writing(out / CALLS) as evidence:
        for call in evidence.calls():
            ledger.restore(call)
        async with Relay(ledger, evidence, rules_for(settings, [model], windows)) as relay:
            connection = LocalConnection(relay, Path(), [model], (), ())
            for number, task in enumerate(tasks):
                session = relay.open(task.id, 0, Budgets())
                try:
                    statement = await _ask(connection.endpoint(session, Role.JUDGE, model.given), task, room)
                except asking.UnansweredError as error:
                    left[task.id] = str(error)
                except (ModelError, UnreadableReplyError) as error:
                    why = relay.stopped or next(iter((*session.events, *session.setbacks)), None)
                    left |= dict.fromkeys((one.id for one in tasks[number:]), why.detail if why else str(error))
                    break
                else:
                    _save(out / task.id, instruction_for(statement, task.tests.line), model.route.name)
                    watch(task.id)
        for call in evidence.calls():
            totals.add(call)
    return Written(len(tasks) - len(left), left, totals.spent + totals.unsettled)


async def _ask(endpoint: Endpoint, task: RepoTask, room: int) -> str:
    fix, tests = (patch.decode(errors="replace") for patch in (task.fix, task.test_patch))
    texts = {
        "commit-message": task.instruction.rpartition("\n\n---\n")[0] or task.instruction,
        "fix": fix,
        "tests": tests,
        "tests-that-must-come-to-pass": "\n".join(task.tests.fail_to_pass[:50]),
    }
    data = {
        name: text if len(text) <= room else f"{text[:room]}\n[The rest is left out.]" for name, text in texts.items()
    }
    read, request = partial(read_statement, fix=fix, tests=tests), REQUEST
    for _ in range(_DRAFTS):
        issue = await asking.ask_about(endpoint, SYSTEM, data, request, read, limit=_REPLY_TOKENS)
        # No rule finds a fix that is told in words, so a call that has not seen the writing reads the issue.
        shown = {"fix": data["fix"], "tests": data["tests"], "issue": issue}
        if not (told := await asking.ask_about(endpoint, REVIEWER, shown, REVIEW, _read_review, limit=_REPLY_TOKENS)):
            return issue
        data["sentence-that-told-the-fix"], request = told, f"{REWRITE}\n\n{REQUEST}"
    raise asking.UnansweredError(f"Each of {_DRAFTS} drafts told how to make the fix. The last: {told!r}")


def _read_review(reply: str) -> str:
    """The sentence that tells the fix, which is empty if there is none."""
    found = re.findall(r"(?s)<tells>((?:(?!<tells>).)*?)</tells>", reply)
    if not found:
        raise ValueError("It holds no <tells> and </tells>.")
    told = storable(found[-1].strip())
    return "" if told.lower().rstrip(".") in ("", "no", "none") else told[:500]


def read_statement(reply: str, fix: str, tests: str) -> str:
    """Read the issue that a model wrote for a commit.

    Raises ValueError, with a sentence for the model, at an issue that leaks the fix or lacks a needed name.
    """
    _, opened, rest = reply.rpartition("<issue>")
    issue = storable((rest.partition("</issue>")[0] if opened else reply.rpartition("</think>")[2]).strip())
    if not issue:
        raise ValueError("It holds no issue.")
    flat, tested = " ".join(issue.split()), " ".join(tests.split())
    if any(code in flat and code not in tested for code in _new_code(fix)):
        raise ValueError("It quotes a line of the fix. Say what must happen, and not how.")
    defined = _DEFINED.findall(fix)
    new = {name for mark, name in defined if mark == "+"} - {name for mark, name in defined if mark != "+"}
    added = "\n".join(line for line in tests.split("\n") if line.startswith("+"))
    used = {*re.findall(r"\w+", re.sub(r"""#.*|"[^"\n]*"|'[^'\n]*'""", "", added))}
    if missing := sorted(name for name in new & used if not name.startswith("__") and name not in issue)[:20]:
        raise ValueError(f"It does not give these new names, which the tests use: {', '.join(missing)}.")
    return issue


def _new_code(fix: str) -> Iterator[str]:
    """The lines that a fix adds, and the values that they return or assign. Signatures may be quoted."""
    lines = [(line[:1], " ".join(line[1:].split())) for line in fix.split("\n") if not line.startswith("+++")]
    known = "\n".join(text for mark, text in lines if mark != "+" or _DEFINITION.match(text))
    for mark, text in lines:
        if mark != "+" or _DEFINITION.match(text) or text.startswith(("#", "//", "*")):
            continue
        line = _LINE_END.sub("", text)
        value = re.sub(r"^(return|[\w. ]+ =) ", "", line)
        quotable = [one for one in (line, value) if len(one) >= _LONG_LINE and re.search(r"[=(\[]", one)]
        quotable += [line] if _SHORT_STATEMENT.match(line) else []
        yield from (one for one in quotable if one not in known)


def _save(folder: Path, instruction: str, model: str) -> None:
    table = TomlFile(folder / "task.toml").table
    table["metadata"] |= {"statement": MODEL_WRITTEN, "statement_model": model}
    for name, text in (("instruction.md", instruction), ("task.toml", tomli_w.dumps(table))):
        with replacing(folder / name) as file:
            file.write(text.encode())
