"""Builds a task, and finds out all that Evenhand must know of it before money is spent."""

import ast
import difflib
import hashlib
import inspect
import json
import random
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module, metadata
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy
from inspect_ai._eval.loader import create_file_tasks, resolve_task_sandbox
from inspect_ai._eval.registry import task_create
from inspect_ai._eval.task.util import task_run_dir
from inspect_ai._util.config import parse_cli_args
from inspect_ai._util.decorator import parse_decorators
from inspect_ai._util.entrypoints import entry_point_load_errors
from inspect_ai._util.module import load_module
from inspect_ai._util.path import chdir_python
from inspect_ai._util.registry import is_registry_object, registry_find, registry_info, registry_lookup, registry_params
from inspect_ai.scorer._scorer import scorer_metrics, unique_scorer_name
from inspect_ai.solver._chain import unroll
from pydantic import BaseModel

from . import models, serving
from .models import Json
from .reading import Reach, is_local, written_keys

_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")
_SPREADS = ("stderr", "bootstrap_stderr", "std", "var", "ci", "ci_wilson")
_LONGEST_PATH, _LONGEST_TAG = 1024, 200
_UNFIT = re.compile(r"(ModuleNotFound|Import|Prerequisite|OpenAI)Error")


class RefusedError(Exception):
    """The task cannot be run rightly. The message is for the user."""


class Survey:
    def __init__(self, request: Json, main: Any, logs: str) -> None:
        self._file = Path(request["file"]) if request["file"] else None
        self._name = self._find(request["name"])
        self._function = registry_lookup("task", self._name)
        self._package = self._function.__module__.partition(".")[0] if not self._file else "-"
        self._args = self._arguments(request["args"])
        self.task, again = self._build(), self._build()
        self._require_runnable()
        self._folder = task_run_dir(self.task)
        self._modules = self._code()
        self.samples = {str(sample.id): sample for sample in self.task.dataset}
        self._hashes = self._stable_hashes(again)
        self._main, self._again, self._logs = main, again, logs

    def describe(self) -> Json:
        task, first = self.task, self._again.dataset[0]
        solving = Reach([task.setup, task.solver, task.approval], self._package)
        scorers: dict[str, Json] = {}
        uses = solving.uses(scoring=False)
        # A reducer of the task's own may give a score another meaning before any metric sees it.
        reread = {"mean": None} if not all(map(_is_plain, task.epochs_reducer or ())) else {}
        for scorer in task.scorer:
            reach = Reach(scorer, self._package)
            uses |= (judges := reach.uses(scoring=True))
            stock = registry_info(scorer).name.startswith("inspect_ai/")
            scorers[unique_scorer_name(scorer, list(scorers))] = {
                "metrics": [metric | reread for metric in _metrics(scorer_metrics(scorer))],
                "shares": stock or "CORRECT" in reach.names,
                "letters": _gives_letters(reach),
                "judged": bool(judges),
            }
        # A role that the task fills itself has the model that it gave.
        roles = {role: some if isinstance(some, list) else [some] for role, some in (task.model_roles or {}).items()}
        uses = {
            filled
            for use in uses
            for filled in [models.use_of(model, scoring=use.scoring) for model in roles.get(use.role, ())] or [use]
            if filled
        }
        written = {name: written_keys(scorer) for name, scorer in zip(scorers, task.scorer, strict=True)}
        scores = {name: {"value": dict.fromkeys(keys)} for name, keys in written.items() if keys}
        if not (task.sandbox or first.sandbox):
            tried, calls = serving.trial(self._again, self._main, first, self._logs)
            uses |= set(calls)
            scores |= {name: one for name, one in tried["scores"].items() if str(one["value"]) != "nan"}
            if _UNFIT.match(tried["error"] or ""):
                raise RefusedError(f"It fails on its first sample: {tried['error']}")
        # A scorer that is made inside the task's function can read the task's arguments.
        enclosed = any(scorer.__qualname__.count("<locals>") > 1 for scorer in task.scorer)
        sandbox = resolve_task_sandbox(task, None)
        return {
            "name": self._name,
            "inspect": metadata.version("inspect-ai"),
            "samples": len(task.dataset),
            "scorers": scorers,
            "headline": task.headline_metric.model_dump() if task.headline_metric else {},
            "tried": scores,
            "uses": [models.described(use) for use in sorted(uses)],
            "limits": {name: value for name in _LIMITS if (value := getattr(task, name))},
            "epochs": task.epochs or 1,
            "reducers": [_name_of(reducer) for reducer in task.epochs_reducer or ()],
            "max_samples": task.max_samples,
            "sandboxes": sorted({one.type for one in (sandbox, *(s.sandbox for s in task.dataset)) if one}),
            "solver": self._digest(
                [self._name, self._args, unroll(task.setup or []), unroll(task.solver), task.config]
                + [getattr(task, name) for name in _LIMITS]
            ),
            "grading": self._digest([task.version, task.scorer, sandbox, self._args if enclosed else None]),
            "code": self._modules,
        }

    def described_samples(self) -> Iterator[Json]:
        for sample in self.task.dataset:
            plain = (one for one in (sample.metadata or {}).items() if isinstance(one[1], str | int | float))
            texts = sample.input if isinstance(sample.input, str) else [{"content": one.text} for one in sample.input]
            yield {
                "id": str(sample.id),
                "input": texts,
                "choices": sample.choices,
                "target": sample.target if isinstance(sample.target, str) else next(iter(sample.target), ""),
                "tags": {str(name): str(value) for name, value in plain if len(str(value)) <= _LONGEST_TAG},
                "hash": self._hashes[str(sample.id)],
            }

    def _find(self, name: str) -> str:
        """Load the task's module, and return its name in Inspect's registry."""
        if self._file:
            names = [found for found, _ in parse_decorators(self._file, "task")]
            if not names:
                raise RefusedError("The file has no function with @task.")
            if name not in names and (name or len(names) > 1):
                raise RefusedError(f"Name one of its tasks after an @: {', '.join(names)}.")
            with chdir_python(str(self._file.parent)):
                load_module(self._file)
            return name or names[0]
        if registry_lookup("task", name):
            return name
        package, _, task = name.partition("/")
        for point, error in entry_point_load_errors().items():
            if point.name == package:
                raise RefusedError(f"The package {package} cannot be loaded: {type(error).__name__}: {error}")
        try:
            import_module(package)
        except ModuleNotFoundError as error:
            raise RefusedError(f"{error}. Install it: {sys.executable} -m pip install PACKAGE") from None
        if registry_lookup("task", name):
            return name
        known = [registry_info(one).name for one in registry_find(lambda info: info.type == "task")]
        close = difflib.get_close_matches(name, known, n=3, cutoff=0.8)
        raise RefusedError(
            f"{package} has no task '{task}'." + (f" Did you mean {' or '.join(close)}?" if close else "")
        )

    def _arguments(self, given: dict[str, str]) -> Json:
        """Read a text as `inspect eval -T` does. Inspect only warns of a name that the task does not take."""
        args: Json = parse_cli_args([f"{name}={text}" for name, text in given.items()])
        taken = inspect.signature(self._function).parameters
        if (unknown := args.keys() - taken) and all(one.kind is not one.VAR_KEYWORD for one in taken.values()):
            raise RefusedError(f"It has no argument '{min(unknown)}'. It takes {', '.join(taken) or 'none'}.")
        return args

    def _build(self) -> Any:
        """Call the task's function. What it shuffles without a seed comes out the same in every run."""
        seeds, seed = count(1), random.Random.seed

        def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
            seed(self, next(seeds) if a is None else a, version)

        random.seed(0)
        numpy.random.seed(0)
        with patch.object(random.Random, "seed", seeded), patch.object(random, "seed", seeded.__get__(random._inst)):
            if self._file:
                (task,) = create_file_tasks(self._file, [self._name], self._args)
            else:
                task = task_create(self._name, **self._args)
        for number, sample in enumerate(task.dataset, 1):
            sample.id = number if sample.id in (None, "") else sample.id
        return task

    def _require_runnable(self) -> None:
        task = self.task
        if task.sample_source:
            raise RefusedError("It makes its samples as it goes, and a run's problems must be known beforehand.")
        if not task.scorer:
            raise RefusedError("It has no scorer, so no sample would get a verdict.")
        people = [*(policy.approver for policy in task.approval or ()), *unroll(task.solver)]
        if any(_name_of(one) in ("human", "human_cli", "human_agent") for one in people):
            raise RefusedError("It waits for a person to approve or to act, and a run has none.")

    def _stable_hashes(self, again: Any) -> dict[str, str]:
        """Hash each sample, without the metadata that is new each time that the task is built, such as a time."""
        twins, hashes = {str(sample.id): sample for sample in again.dataset}, {}
        for name, sample in self.samples.items():
            ours, theirs = self._plain(sample), self._plain(twins.get(name)) or {}
            data, other = ours.pop("metadata", {}), theirs.pop("metadata", {})
            if ours != theirs:
                raise RefusedError(
                    f"Its sample '{name}' is another each time that the task is built, so a run could be neither "
                    "resumed nor compared. Give the task a seed, and its samples lasting ids."
                )
            hashes[name] = _hash([ours, {key: value for key, value in data.items() if other.get(key) == value}])
        return hashes

    def _code(self) -> str:
        """Hash the user's own modules and the task's folder in a package, without comments and layout."""
        own = self._function.__module__.rpartition(".")[0] or self._package
        source = Path(inspect.getfile(inspect.unwrap(self._function)))
        if self._file:
            loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
            beside = (Path(file) for file in loaded if file and is_local(file))
            files = {source, *(file for file in beside if not _is_installed(file))}
        else:
            files = set(source.parent.rglob("*.py")) if own != self._function.__module__ else {source}
        versions = [metadata.version(name) for name in _distributions(self._package)]
        return _hash([sorted(map(_code_hash, files)), versions])

    def _digest(self, value: object) -> str:
        return _hash(self._plain(value))

    def _plain(self, value: Any) -> Any:
        """Write a value so that it is the same on any machine. A path stands as the content of its file."""
        if isinstance(value, str | Path):
            return _content(str(value), self._folder)
        if value is None or isinstance(value, int | float):
            return repr(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, dict):
            return {str(name): self._plain(one) for name, one in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(one) for one in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        if is_registry_object(value):
            return [registry_info(value).name, self._plain(getattr(value, "__registry_params__", {}))]
        if isinstance(value, BaseModel):
            # A message gets a random id.
            fields = {
                name: one for name, one in value if one is not None and (name != "id" or "role" not in vars(value))
            }
            return self._plain(fields)
        if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
            return self._plain({name: getattr(value, name) for name in value.__dataclass_fields__})
        return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", str(value))


def _distributions(package: str) -> list[str]:
    named = [point.dist.name for point in metadata.entry_points(group="inspect_ai", name=package) if point.dist]
    return named[:1]


def _is_installed(file: Path) -> bool:
    """Whether a file outside site-packages is a package's all the same, by an editable install."""
    return any(file.is_relative_to(folder) for folder in _editable())


@cache
def _editable() -> list[Path]:
    names = ("inspect_ai", *(point.module.partition(".")[0] for point in metadata.entry_points(group="inspect_ai")))
    return [Path(folder) for name in names for folder in getattr(sys.modules.get(name), "__path__", ())]


def _code_hash(file: Path) -> str:
    try:
        return _hash(ast.unparse(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return hashlib.sha256(file.read_bytes()).hexdigest()


def _content(text: str, folder: str) -> str:
    if len(text) > _LONGEST_PATH or "\n" in text or not text.startswith("/"):
        return text
    return _file_hash(text) or text.replace(folder, ".")


@cache
def _file_hash(name: str) -> str | None:
    """The hash of a file that came with the task. A path such as /etc/passwd is only a word of a sample's."""
    path = Path(name)
    if len(path.parts) < 3 or path.parts[1] in ("bin", "dev", "etc", "proc", "run", "sys"):
        return None
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _name_of(one: object) -> str:
    return str(registry_info(one).name).removeprefix("inspect_ai/") if is_registry_object(one) else ""


def _gives_letters(reach: Reach) -> bool:
    """Whether a scorer marks answers as correct or not. A judge that the task has reworded may give C for anything."""
    judges = [registry_params(one) for one in reach.functions if _name_of(one).startswith("model_graded_")]
    if any(given.get("template") or given.get("instructions") for given in judges):
        return False
    spelt = any("C" in one.__code__.co_consts and "I" in one.__code__.co_consts for one in reach.functions)
    return bool(judges or spelt or reach.names & {"CORRECT", "INCORRECT"})


def _is_plain(one: object) -> bool:
    """Whether a metric or a reducer is Inspect's own, and reads scores in Inspect's usual way."""
    stock = one.__module__.startswith("inspect_ai.")
    return stock and {"to_float", "value_to_float"}.isdisjoint(getattr(one, "__registry_params__", ()))


def _metrics(metrics: Any, key: str = "") -> Iterator[Json]:
    """Each metric of a scorer: the key of the value that it reads, its name, and which plain mean it is, if any."""
    if isinstance(metrics, dict):
        for name, some in metrics.items():
            yield from _metrics(some, name)
    elif isinstance(metrics, list):
        for one in metrics:
            yield from _metrics(one, key)
    else:
        name, params = registry_info(metrics).name, registry_params(metrics)
        stock, short = name.startswith("inspect_ai/"), name.rpartition("/")[2]
        inner = re.search(r"\b(accuracy|mean)\b", str(params.get("metric"))) if short == "grouped" else None
        plain = _is_plain(metrics)
        yield {
            "key": key,
            "name": short,
            "mean": (inner[1] if inner else short if short in ("accuracy", "mean") else None) if plain else None,
            "spread": stock and short in _SPREADS,
            "cluster": params.get("cluster") if stock else None,
            "by": params.get("group_key") if stock else None,
        }
