"""One run or an experiment's arms, from a TOML file, from repeated flags, or from both."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evenhand.inputs.recipes import RecipeFile, is_agent_file, make_recipe
from evenhand.inputs.rows import plain_name
from evenhand.records.errors import InputError
from evenhand.records.experiment import ATTEMPTS, MAX_ARMS, SHARED, Experiment
from evenhand.records.harness import Harness

FACTORS = ("model", "agent", "system_prompt")
# In a file, a list of values for one of these makes it a factor too.
SETTINGS = ("context_window", *(name for name in Harness.model_fields if name != "step_models"))
OF_A_MODEL = ("price", "base_url", "api_key_env")
Options = dict[str, Any]
_OWN = {"arm": "arms", "arms": "arms", "vary": "vary", "allow_budget_mismatch": "allow_budget_mismatch"}
_PLURALS = {f"{factor}s": factor for factor in FACTORS}


def make_experiment(file: Path | RecipeFile | None, flags: Mapping[str, Any]) -> Experiment:
    """Flags win over the file. A plain recipe comes out as a single arm.

    Each of FACTORS may be a list. So may a flag in OF_A_MODEL, with one value for all models or one for each.
    """
    file = RecipeFile(file) if isinstance(file, Path) else file
    base, listed, arms, own = _read(file) if file else ({}, {}, [], {})
    each: dict[str, list[Any]] = {}
    for name, value in flags.items():
        if name in _OWN:
            own[name] = value
        elif name in FACTORS and isinstance(value, list):
            listed[name] = value
        elif name in OF_A_MODEL and isinstance(value, list):
            each[name] = value
        else:
            base[name] = value
            listed.pop(name, None)
    for name in flags.keys() - _OWN:
        if file and any(name in arm for _, arm in arms):
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} would replace what the arms of {file.path} set for themselves.")
    choices = {name: [{name: value} for value in values] for name, values in listed.items()}
    models = choices.setdefault("model", [{}])
    if len({*each.get("base_url", ())}) > 1 == len(each.get("api_key_env", ())):
        raise InputError(
            "One --api-key-env would send its key to every --base-url. Give one for each --model, "
            "or write an experiment's file with an [[arms]] table for each server."
        )
    for name, values in each.items():
        if len(values) not in (1, len(models)):
            raise InputError(
                f"--{name.replace('_', '-')} is given {len(values)} times. Give it once, or once for each --model."
            )
        for model, value in zip(models, itertools.cycle(values)):
            model[name] = value
    combinations = [{k: v for part in parts for k, v in part.items()} for parts in _product(choices.values())]
    named = [(name, base | some | arm) for name, arm in arms or [(None, {})] for some in combinations]
    if len(named) > MAX_ARMS:
        raise InputError(f"That makes {len(named)} arms, and an experiment may have {MAX_ARMS}.")
    defaults = {"k": ATTEMPTS} if len(named) > 1 else {}
    recipes = [make_recipe(defaults | options) for _, options in named]
    declared = [part.strip() for given in own.get("vary", ()) for part in given.split(",")]
    return Experiment(
        arms=dict(zip(_names(named), recipes, strict=True)),
        vary=tuple(dict.fromkeys([*declared, *(name for name in listed if name in SETTINGS)])),
        allow_budget_mismatch=own.get("allow_budget_mismatch", False),
    )


def read_options(file: RecipeFile) -> Options:
    """All that the file sets, checked and in one spelling, as the JSON values of another such file."""
    base, listed, arms, own = _read(file)
    tables = [({"name": name} if name else {}) | arm for name, arm in arms]
    found: Options = to_jsonable_python(base | listed | own | ({"arms": tables} if arms else {}), exclude_none=True)
    return found


def _product(lists: Iterable[Sequence[Any]]) -> Iterable[tuple[Any, ...]]:
    return itertools.islice(itertools.product(*lists), MAX_ARMS * MAX_ARMS)


def _read(file: RecipeFile) -> tuple[Options, dict[str, list[Any]], list[tuple[str | None, Options]], Options]:
    """The shared options, the factors given as lists, the arms, and the experiment's own settings."""
    plain: Options = {}
    listed: dict[str, list[Any]] = {}
    arms: list[tuple[str | None, Options]] = []
    own: Options = {}
    for key, value in file.table.items():
        name = _OWN.get(plain_name(key)) or _PLURALS.get(plain_name(key)) or plain_name(key)
        if name in listed or name in own:
            raise file.refuse(f"'{key}' is set twice. Remove one.", key)
        if name == "arms":
            own[name], arms = True, _arms(file, key, value)
        elif name == "vary":
            own[name] = value if isinstance(value, list) else [value]
            if not all(isinstance(one, str) for one in own[name]):
                raise file.refuse(f'{key} takes names, such as ["model", "temperature"].', key)
        elif name == "allow_budget_mismatch":
            if not isinstance(value, bool):
                raise file.refuse(f"{key} is true or false.", key)
            own[name] = value
        elif name in (*FACTORS, *SETTINGS) and isinstance(value, list):
            if not value or any(plain_name(other) == name for other in file.table if other != key):
                raise file.refuse(f"give {name} once, with at least one value.", key)
            listed[name] = [file.options({name: one}, key)[name] for one in value]
        else:
            plain[key] = value
    if clash := next((name for name in listed for _, arm in arms if name in arm), None):
        raise file.refuse(f"{clash} is a list here, and an arm sets it too. Keep one of the two.", clash)
    return file.options(plain), listed, arms, own


def _arms(file: RecipeFile, key: str, value: Any) -> list[tuple[str | None, Options]]:
    unnamed = [(None, one) for one in value] if isinstance(value, list) else []
    pairs = list(value.items()) if isinstance(value, dict) else unnamed
    if not pairs or not all(isinstance(table, dict) for _, table in pairs):
        raise file.refuse(f"give each arm a heading, [[{key}]] or [{key}.NAME], with its options below.", key)
    arms = []
    for index, (name, table) in enumerate(pairs):
        within = (key, index if name is None else name)
        label = next((one for one in table if plain_name(one) == "name"), None)
        options = file.options({one: given for one, given in table.items() if one != label}, *within)
        if shared := next((one for one in table if plain_name(one) in SHARED), None):
            raise file.refuse(f"{shared} is the same for all arms. Move it above the first [heading].", *within, shared)
        arms.append((str(table[label]) if label else name, options))
    return arms


def _names(arms: Sequence[tuple[str | None, Options]]) -> list[str]:
    """An arm without a name is called by what sets it apart. Each is a folder's name, also where case is ignored."""
    keys = dict.fromkeys(key for _, options in arms for key in options)
    differing = [key for key in keys if any(options.get(key) != arms[0][1].get(key) for _, options in arms)]
    factors = [key for key in differing if key in FACTORS]
    if len({tuple(str(options.get(key)) for key in factors) for _, options in arms}) == len(arms):
        differing = factors
    names: list[str] = []
    for given, options in arms:
        wanted = given or "-".join(_short(key, options.get(key)) for key in differing)
        name = base = re.sub(r"[^\w.+]+", "-", unicodedata.normalize("NFC", wanted))[:60].strip("-.") or "arm"
        for number in itertools.count(2):
            if name.casefold() not in map(str.casefold, names) and not name.endswith(".json"):
                break
            name = f"{base}-{number}"
        names.append(name)
    return names


def _short(key: str, value: Any) -> str:
    if key == "agent" and value and is_agent_file(value):
        path = Path(value).absolute()
        return path.parent.name if path.name == "agent.toml" else path.stem
    if value is not None and key in ("system_prompt", "prompt_template"):
        return Path(value).stem
    if isinstance(value, bool):
        return key if value else f"no-{key}"
    if isinstance(value, Path):
        return f"{key}-{value.stem}"
    return str(value) if key in FACTORS and value else f"{key}-{'default' if value is None else value}"
