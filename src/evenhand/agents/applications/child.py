"""Runs inside the box, and calls a Python function that is the agent. It imports nothing of Evenhand's."""

import asyncio
import dataclasses
import inspect
import json
import os
import pkgutil
import re
import shutil
import site
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

AS_JSON = "\x1e"
"""Starts the output if that is an object, and not text."""
MAX_OBJECT = 1_000_000
NO_FOLDER = "The function searched a folder that its sandbox does not have:"
NO_RETURN = "The function returned None."
NO_TOKEN = "no token of Evenhand's relay"
_LARGEST_COPY = 32 * 2**20


class Conversation:
    """The agent's side of a conversational benchmark. The harness holds the state and the record."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self.over = False
        self.tools: list[dict[str, Any]] = []

    def begin(self) -> str:
        """The user's first message. It fills `tools`."""
        reply = self._send(None)
        self.tools = reply["tools"]
        return str(reply["user"])

    def say(self, text: str) -> str:
        return str(self._send({"say": text})["user"])

    def call(self, tool: str, arguments: dict[str, Any] | None = None) -> str:
        return str(self._send({"tool": tool, "arguments": {} if arguments is None else arguments})["result"])

    def _send(self, move: dict[str, Any] | None) -> Any:
        body = json.dumps(move).encode() if move else None
        request = Request(self._url, body, {"Authorization": f"Bearer {self._token}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        self.over = reply["over"]
        return reply


class Task:
    """What the function is called with. A column of the row is `task.row["topic"]`, or `task["topic"]` for short."""

    def __init__(
        self,
        question: str,
        row: dict[str, Any],
        instruction: str,
        system_prompt: str | None,
        protocol: str | None,
        variables: Mapping[str, str],
    ) -> None:
        self.question, self.row, self.instruction, self.system_prompt = question, row, instruction, system_prompt
        self.model, self.protocol = variables.get("EVENHAND_MODEL"), protocol
        self.base_url, self.relay_url = variables.get("OPENAI_BASE_URL"), variables.get("ANTHROPIC_BASE_URL")
        self.api_key = variables.get("OPENAI_API_KEY")
        self.workdir = Path.cwd()
        url = variables.get("EVENHAND_CONVERSATION_URL")
        self.conversation = Conversation(url, variables["OPENAI_API_KEY"]) if url else None

    def __getitem__(self, column: str) -> Any:
        known = {"question": self.question} | {_plain(name): cell for name, cell in self.row.items()} | self.row
        for name in (column, _plain(column)):
            if name in known:
                return known[name]
        raise KeyError(f"The task has no {column!r}. Its row has {', '.join(self.row)}")

    def __getattr__(self, column: str) -> Any:
        if column.startswith("_") or "row" not in vars(self):
            raise AttributeError(column)
        try:
            return self[column]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __contains__(self, column: str) -> bool:
        return self.get(column, self) is not self

    def __iter__(self) -> Iterator[str]:
        return iter(self.row)

    def __str__(self) -> str:
        """The instruction, so that a function which takes its argument for text still asks the question."""
        return self.instruction

    def get(self, column: str, default: Any = None) -> Any:
        try:
            return self[column]
        except KeyError:
            return default


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def why_not_callable(function: Any) -> str | None:
    try:
        if inspect.isclass(function):
            raise TypeError("it is a class")
        inspect.signature(function).bind(None)
    except (TypeError, ValueError) as error:
        return f"must be callable with one argument, the task: {error}"
    return None


def called(function: Callable[[Task], Any], task: Task, finish: Callable[[Any], Any]) -> Any:
    """Call the function, and wait for all of its answer. `finish` runs a coroutine."""

    async def gathered(stream: Any) -> list[Any]:
        return [part async for part in stream]

    returned = function(task)
    if inspect.iscoroutine(returned):
        returned = finish(returned)
    if inspect.isasyncgen(returned) or inspect.isgenerator(returned):
        parts: list[Any] = finish(gathered(returned)) if inspect.isasyncgen(returned) else list(returned)
        return "".join(parts) if all(isinstance(part, str) for part in parts) else parts
    return returned


def as_json(returned: Any) -> Any:
    """Return text, None, or a list or dict that JSON can hold."""
    value = _plain_data(returned, 0)
    return value if isinstance(value, dict | list | None) else str(value)


def _plain_data(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, bool | None) or (isinstance(value, int | float) and abs(value) < 2**63):
        return value
    if depth > 50:
        raise ValueError("what the function returned nests more than 50 levels deep")
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        return _plain_data(value.tolist(), depth + 1)
    elif dataclasses.is_dataclass(value) and type(value).__str__ is object.__str__:
        value = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.name[0] != "_"}
    if isinstance(value, Mapping):
        return {_plain_data(str(name), 0): _plain_data(part, depth + 1) for name, part in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain_data(part, depth + 1) for part in value]
    return _plain_data(str(value), 0)


def summary(error: BaseException) -> str:
    """One line for an error and its first cause, which a library's own error often hides."""
    chain = [error]
    while len(chain) < 20 and (
        cause := chain[-1].__cause__
        or next(iter(getattr(chain[-1], "exceptions", ())), None)
        or (None if chain[-1].__suppress_context__ else chain[-1].__context__)
    ):
        chain.append(cause)
    ends = (" ".join(f"{type(one).__name__}: {one}".split()) for one in (error, *chain[1:][-1:]))
    return ", from ".join(text[:300] if at == 0 else text[:180] for at, text in enumerate(ends))


def _copy(file: str, copy: str) -> None:
    (os.symlink if Path(file).stat().st_size > _LARGEST_COPY else shutil.copy)(file, copy)


def _note_missing_folder(event: str, arguments: tuple[Any, ...]) -> None:
    """A search in a folder that is not there finds nothing, and the function would go on to answer without it."""
    if event in ("glob.glob/2", "os.walk", "pathlib.Path.glob", "pathlib.Path.rglob"):
        parts = [arguments[2] or ".", arguments[0]] if event == "glob.glob/2" else arguments[: 1 + (event != "os.walk")]
        path = os.path.join(*map(str, parts), "*" * (event == "os.walk"))  # noqa: PTH118 (Path drops a last slash)
        folder = Path(re.split(r"[*?\[]", path)[0] + "x").parent
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").partition(".")[0] in ("glob", "os", "pathlib"):
            caller = caller.f_back
        # A library looks in many places that need not exist.
        if "-packages" not in (file := caller.f_code.co_filename) and sys.prefix not in file and not folder.exists():
            print(NO_FOLDER, f"{folder}.", file=sys.stderr)


def main(mode: str, where: str, protocol: str, system_prompt: str, row: str, source: str, *packages: str) -> None:
    # What the agent prints is its log. Only what it returns is its last words.
    last_words = os.fdopen(os.dup(1), "w", errors="replace")
    os.dup2(2, 1)
    given = json.loads(Path(row).read_bytes())
    instruction = Path(os.environ["EVENHAND_INSTRUCTION_FILE"]).read_bytes().decode()
    system = Path(system_prompt).read_bytes().decode() or None
    task = Task(given["question"], given["row"], instruction, system, protocol or None, os.environ)
    if given["own_folder"]:
        # An application opens its files from the current folder, and may write beside them.
        source = shutil.copytree(source, tempfile.mkdtemp(), copy_function=_copy, dirs_exist_ok=True)
        os.chdir(source)
    before = set(Path.cwd().iterdir())
    for folder in packages:
        site.addsitedir(folder)
    sys.path[:0] = [source, f"{source}/src"]
    # As for a script, which imports what lies beside it by name.
    sys.path.append(str(Path(source, *where.partition(":")[0].split(".")[:-1])))
    sys.addaudithook(_note_missing_folder)
    try:
        function = pkgutil.resolve_name(where)
        if mode == "check":
            sys.exit((why := why_not_callable(function)) and f"{where} {why}")
        returned = as_json(called(function, task, asyncio.run))
    except Exception as error:
        # The check has no token. A module that calls a model as it is imported will have one in the run.
        if mode == "check" and NO_TOKEN in "".join(traceback.format_exception(error)):
            return
        traceback.print_exc()
        sys.exit(summary(error))
    finally:
        for made in set(Path(source).iterdir()) - before if given["own_folder"] else ():
            shutil.move(made, task.workdir / made.name)
    if returned is None:
        print(NO_RETURN, file=sys.stderr)
    elif not isinstance(returned, str) or returned.startswith(AS_JSON):
        returned = AS_JSON + json.dumps(returned, ensure_ascii=False)
        if len(returned.encode()) > MAX_OBJECT:
            sys.exit(f"The function returned an object of over {MAX_OBJECT:,} bytes")
    with last_words:
        print(returned or "", file=last_words)


if __name__ == "__main__":
    main(*sys.argv[1:])
