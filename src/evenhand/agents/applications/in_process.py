"""A function that was handed to `evenhand.evaluate`. It is called in this process, with all that its notebook holds."""

import asyncio
import hashlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from evenhand.agents.applications import child
from evenhand.agents.applications.rows import Columns, answer_in, question_of
from evenhand.agents.applications.setup_faults import SetupFaults
from evenhand.agents.prompts import Prompts
from evenhand.inputs.recipes import IN_PROCESS
from evenhand.options.recipe import Recipe
from evenhand.protocols import sdk_environment
from evenhand.providers.protocol_choice import GENERATING
from evenhand.records.agent import Agent, AgentInfo, SetupFault, Work
from evenhand.records.base import digest
from evenhand.records.errors import AgentCrashError, InputError, SetupError
from evenhand.records.problem import Problem
from evenhand.records.unit import Try

_MAX_DEPTH = 20
_NO_CAP = (
    "The function runs in this process, with your rights. Model calls that do not pass Evenhand's relay are not "
    "counted, and no cap bounds them."
)
_HOW_TO_RELAY = "Make the client inside the function: OpenAI(base_url=task.base_url, api_key=task.api_key)."
_FIXES = {
    "module": "Install it for this Python, as with %pip install.",
    "variable": "Set it in os.environ.",
    "network": "Check that this machine reaches that address.",
}
_variables: ContextVar[Mapping[str, str]] = ContextVar("variables")


def register(function: Callable[..., Any]) -> str:
    """Give a function a `module:object` name, which is the same wherever its code and its constants are."""
    name = getattr(function, "__name__", type(function).__name__)
    name = name if name.isidentifier() else "function"
    hashed = hashlib.sha256()
    for part in _parts(function, set(), 0):
        hashed.update(part.encode(errors="replace") + b"\0")
    module = f"{IN_PROCESS}{hashed.hexdigest()[:12]}"
    setattr(sys.modules.setdefault(module, ModuleType(module)), name, function)
    return f"{module}:{name}"


def _parts(value: Any, seen: set[int], depth: int) -> Iterator[str]:
    """Describe a value, with the user's own code and the plain data that it uses. A library's object is its class."""
    if isinstance(value, str | bytes | int | float | complex | Path | None):
        yield repr(value)
        return
    if id(value) in seen or depth > _MAX_DEPTH:
        return
    seen.add(id(value))
    inner: list[Any] = []
    if isinstance(value, CodeType):
        inner = [value.co_code, *value.co_names, *value.co_consts]
    elif isinstance(value, FunctionType) and _is_users(value.__code__.co_filename):
        names = list(_names(value.__code__))
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        modules = [one for one in used if isinstance(one, ModuleType) and _is_users(getattr(one, "__file__", None))]
        used += [vars(module)[name] for module in modules for name in names if name in vars(module)]
        inner = [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            *map(_content, value.__closure__ or ()),
            *used,
        ]
    elif isinstance(value, partial):
        inner = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        inner = [value.__func__, value.__self__]
    elif isinstance(value, dict):
        inner = [*value, *value.values()]
    elif isinstance(value, list | tuple):
        inner = list(value)
    elif isinstance(value, set | frozenset):
        inner = sorted("".join(_parts(one, set(), depth + 1)) for one in value)
    elif isinstance(value, ModuleType | FunctionType | type):
        inner = [value.__name__, getattr(value, "__wrapped__", None) if isinstance(value, FunctionType) else None]
        inner += _own_methods(value) if isinstance(value, type) else []
    elif methods := _own_methods(type(value)):
        inner = [*methods, getattr(value, "__dict__", None)]
    elif type(value).__name__ == "Pattern":
        inner = [value.pattern, value.flags]
    yield f"{type(value).__name__} {len(inner)}"
    for one in inner:
        yield from _parts(one, seen, depth + 1)


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _own_methods(kind: type) -> list[FunctionType]:
    methods = (one for one in vars(kind).values() if isinstance(one, FunctionType))
    return [one for one in methods if _is_users(one.__code__.co_filename)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _is_users(file: str | None) -> bool:
    libraries = (str(Path(os.__file__).parent), str(Path(__file__).parents[2]), "<frozen")
    return bool(file and not file.startswith(libraries) and "-packages" not in file)


class _Environment(type(os.environ)):  # type: ignore[misc]
    """Shows each call of a function its own unit's token, so that `OpenAI()` finds the relay as in a sandbox."""

    def __getitem__(self, name: str) -> Any:
        own = _variables.get({})
        return own[name] if name in own else super().__getitem__(name)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all coroutines, which may share a client. On the relay's own, one that blocks would stop it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class InProcessFunction(Agent):
    application = "in-process"
    concurrency = 4

    def __init__(self, where: str, recipe: Recipe, prompts: Prompts, problems: Sequence[Problem]) -> None:
        module, _, name = where.partition(":")
        self._function: Any = getattr(sys.modules.get(module), name, None)
        if self._function is None:
            raise InputError(
                f"The agent {name} is a function of the Python session that began this run, and only that can call "
                "it. There, call evenhand.evaluate as before, with out=FOLDER and resume=True."
            )
        if why := child.why_not_callable(self._function):
            raise InputError(f"The agent {name} {why}")
        if prompts.system and not any("system_prompt" in part for part in _parts(self._function, set(), 0)):
            raise InputError(f"{name} never reads its task's system_prompt, so that prompt would be lost.")
        self._recipe, self._system, self._columns = recipe, prompts.system, Columns.of(problems)
        self._faults = SetupFaults(recipe, _FIXES | {"file": f"A relative path counts from {Path.cwd()}."})
        self.info = AgentInfo(
            name=name,
            version="1",
            prompts=prompts.hashes,
            build=digest([module, recipe.agent_reply]),
            apis=GENERATING if recipe.model else (),
            side_models=recipe.side_model,
        )
        self.columns = self._columns.given
        how = _HOW_TO_RELAY if recipe.model else "To cap them, give model= and max_usd=."
        self.notes = [f"{_NO_CAP} {how}", *self._columns.notes()]
        if recipe.model:
            os.environ.__class__ = _Environment

    async def act(self, work: Work) -> str:
        problem, relay = work.unit.problem, work.endpoint
        variables = {"EVENHAND_MODEL": relay.model, **sdk_environment(relay.url, relay.token)} if relay else {}
        task = child.Task(
            question_of(problem),
            self._columns.row(problem),
            work.step.instruction,
            self._system,
            relay.api.value if relay else None,
            variables,
        )
        done: Future[Any] = Future()
        done.set_running_or_notify_cancel()
        waiting: list[Future[Any]] = []

        def finish(coroutine: Any) -> Any:
            waiting.append(asyncio.run_coroutine_threadsafe(coroutine, _loop()))
            return waiting[-1].result()

        def call() -> None:
            _variables.set(variables)
            try:
                done.set_result(child.as_json(child.called(self._function, task, finish)))
            except BaseException as error:
                done.set_result(error)

        # A thread cannot be ended, so one that runs out of time is left behind, and must not hold up the exit.
        _loop()
        threading.Thread(target=call, daemon=True).start()
        try:
            returned = await asyncio.wrap_future(done)
        finally:
            for one in waiting:
                one.cancel()
        if isinstance(returned, BaseException):
            work.log("".join(traceback.format_exception(returned)))
            said = f"The agent raised {child.summary(returned)}"
            # A client that it kept from an earlier unit fails every later one.
            raise SetupError(f"{said} {_HOW_TO_RELAY}") if child.NO_TOKEN in said else AgentCrashError(said)
        if returned is None:
            work.log(child.NO_RETURN)
        return answer_in(returned, self._recipe.agent_reply, work)

    def setup_fault(self, problem: Problem, tried: Try) -> SetupFault | None:
        if fault := self._faults.find(problem, tried):
            return fault
        # A client that was made beforehand spends with the user's own key, on a model that the result does not name.
        if self._recipe.model and tried.outcome.scored and not tried.measures:
            said = f"The function made no call to {self._recipe.model} through the relay, so no cap bounds it."
            return SetupFault(said, f"{_HOW_TO_RELAY} Or leave the model out.")
        return None
