"""One run or an experiment's arms, from a TOML file, from repeated flags, or from both."""

import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evenhand.inputs.recipes import RecipeFile, is_agent_file, make_recipe
from evenhand.inputs.rows import plain_name
from evenhand.options.experiment import ATTEMPTS, MAX_ARMS, SHARED, Experiment, require_arms_for
from evenhand.options.recipe import OPTIONS, SAMPLERS, Recipe, in_key, with_arms
from evenhand.records.errors import InputError, about

LISTED = with_arms("repeat")
"""The options that make an arm for each value, however they are given."""
FACTORS = tuple(name for name in LISTED if name not in SAMPLERS)
SETTINGS = (*with_arms("list"), *(name for name in in_key("harness") if OPTIONS[name].shape is not dict))
"""In a file, a list of values for one of these makes it a factor too."""
OF_A_MODEL = with_arms("per_model")
Options = dict[str, Any]
_OWN = {"arm": "arms", "arms": "arms", "vary": "vary", "allow_budget_mismatch": "allow_budget_mismatch"}
_PLURALS = {f"{factor}s": factor for factor in FACTORS}


def make_experiment(file: Path | RecipeFile | None, flags: Mapping[str, Any]) -> Experiment:
    """Build an experiment from a file and from flags, which win. A plain recipe gives a single arm.

    Each of LISTED may be a list. So may a flag in OF_A_MODEL, with one value for each model. One server and one API
    key may serve them all.
    """
    file = RecipeFile(file) if isinstance(file, Path) else file
    base, listed, arms, own = _read(file) if file else ({}, {}, [], {})
    each: dict[str, list[Any]] = {}
    # The file's price was written for the file's model, even where a flag or an arm names another.
    models_of_file = [base.get("model"), *listed.get("model", ())]
    priced = models_of_file if "price" in base and "price" not in flags else []
    # And for the file's server, as were its prices by model.
    moved = {name: [base.get("base_url")] for name in ("price", "prices") if name in base and name not in flags}
    moved = moved if "base_url" in flags else {}
    for name, value in flags.items():
        if name in _OWN:
            own[name] = value
        elif name in LISTED and isinstance(value, list):
            listed[name] = value
        elif name in OF_A_MODEL and isinstance(value, list):
            each[name] = value
        else:
            base[name] = value
            listed.pop(name, None)
    for name in flags.keys() - _OWN:
        if file and any(name in arm for _, arm in arms):
            raise InputError(f"{OPTIONS[name].flag} would replace what the arms of {file.path} set for themselves.")
    choices = {name: [{name: value} for value in values] for name, values in listed.items()}
    models = choices.setdefault("model", [{}])
    if len({*each.get("base_url", ())}) > 1 == len(each.get("api_key_env", ())):
        raise InputError(
            "One --api-key-env would send its API key to every --base-url. Give one for each --model, "
            "or write an experiment's file with an [[arms]] table for each server."
        )
    for name, values in each.items():
        if len(values) not in (1, len(models)):
            how = "once" if name == "price" else "once, or once"
            raise InputError(f"{OPTIONS[name].flag} is given {len(values)} times. Give it {how} for each --model.")
        for model, value in zip(models, itertools.cycle(values)):
            model[name] = value
    combinations = [{k: v for part in parts for k, v in part.items()} for parts in _product(choices.values())]
    named = [(name, base | some | arm) for name, arm in arms or [(None, {})] for some in combinations]
    if len(named) > MAX_ARMS:
        raise InputError(f"That makes {len(named)} arms, and an experiment may have {MAX_ARMS}.")
    defaults = {"k": ATTEMPTS} if len(named) > 1 else {}
    recipes = [make_recipe(defaults | options) for _, options in named]
    for recipe in recipes:
        require_arms_for(recipe, len(recipes))
    if len(each.get("price", ())) == 1 or ("price" in base and "price" not in each):
        own_price = ["price" in arm for _, arm in arms or [(None, {})] for _ in combinations]
        sharing = [recipe for recipe, exempt in zip(recipes, own_price, strict=True) if not exempt]
        if sharing:
            servers = {*moved.get("price", ()), *(one.base_url for one in sharing)}
            require_one_model([*priced, *(one.model for one in sharing)], servers)
    own_prices = ["prices" in arm for _, arm in arms or [(None, {})] for _ in combinations]
    by_name = [one for one, exempt in zip(recipes, own_prices, strict=True) if not (exempt or one.price)]
    for model_name in {one.model for one in by_name if {one.model, f"custom/{one.model}"} & one.prices.keys()}:
        written_for = moved.get("prices", []) if model_name in models_of_file else []
        require_one_model([model_name], {*written_for, *(one.base_url for one in by_name if one.model == model_name)})
    swept = [name for name in SAMPLERS if len(listed.get(name, ())) > 1]
    declared = [part.strip() for given in own.get("vary", ()) for part in given.split(",")]
    return Experiment(
        arms=dict(zip(_names(named, recipes, swept), recipes, strict=True)),
        vary=tuple(dict.fromkeys([*declared, *swept, *(name for name in listed if name in SETTINGS)])),
        allow_budget_mismatch=own.get("allow_budget_mismatch", False),
    )


def require_one_model(models: Iterable[str | None], servers: Collection[str | None] = ()) -> None:
    """Refuse one price for several models. A scripted one costs nothing, and may stand in for any."""
    names = [name for name in dict.fromkeys(models) if name and not name.lower().startswith("scripted/")]
    if len(names) > 1 or (names and len(servers) > 1):
        whom = " and ".join(names[:2]) if len(names) > 1 else f"{names[0]} on {len(servers)} servers"
        with about("price"):
            raise InputError(
                f"One price would hold for {whom}, and the costlier could be billed past the cap. "
                "Give --price once for "
                "each --model, in the same order, or give each model's by name: --prices MODEL=IN,OUT. In a file or "
                "the builder, use the prices by model, or a price in each arm."
            )


def read_options(file: RecipeFile) -> Options:
    """Return all that the file sets, checked and normalised, as JSON values."""
    base, listed, arms, own = _read(file)
    tables = [({"name": name} if name else {}) | arm for name, arm in arms]
    found: Options = to_jsonable_python(base | listed | own | ({"arms": tables} if arms else {}), exclude_none=True)
    return found


def _product(lists: Iterable[Sequence[Any]]) -> Iterable[tuple[Any, ...]]:
    return itertools.islice(itertools.product(*lists), MAX_ARMS * MAX_ARMS)


def _read(file: RecipeFile) -> tuple[Options, dict[str, list[Any]], list[tuple[str | None, Options]], Options]:
    """Return the shared options, the factors given as lists, the arms, and the experiment's own settings."""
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
        elif name in (*LISTED, *SETTINGS) and isinstance(value, list):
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


def _names(arms: Sequence[tuple[str | None, Options]], recipes: Sequence[Recipe], swept: Sequence[str]) -> list[str]:
    """Name each unnamed arm by what sets it apart, and append its values of the `swept` settings.

    Each name is a folder's, also where case is ignored.
    """
    keys = dict.fromkeys(key for _, options in arms for key in options if key not in swept)
    differing = [key for key in keys if any(options.get(key) != arms[0][1].get(key) for _, options in arms)]
    factors = [key for key in differing if key in FACTORS]
    if len({tuple(str(options.get(key)) for key in (*factors, *swept)) for _, options in arms}) == len(arms):
        differing = factors
    names: list[str] = []
    for (given, options), recipe in zip(arms, recipes, strict=True):
        wanted = given or "-".join(_short(key, options.get(key)) for key in differing)
        values = "-".join(_short(key, getattr(recipe, key)) for key in swept).encode("ascii", "ignore").decode()
        name = base = "-".join(filter(None, [_slug(wanted), _slug(values)])) or "arm"
        for number in itertools.count(2):
            if name.casefold() not in map(str.casefold, names) and not name.endswith(".json"):
                break
            name = f"{base}-{number}"
        names.append(name)
    return names


def _slug(words: str) -> str:
    return re.sub(r"[^\w.+]+", "-", unicodedata.normalize("NFC", words))[:60].strip("-.")


def _fields(fields: Mapping[str, Any]) -> Iterator[str]:
    """Yield a part of an arm's name for each innermost field. A minus sign would be lost among the dashes."""
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _fields({name: value["type"]} if value.keys() == {"type"} else value)
        else:
            yield f"{name}-{re.sub('^-', 'minus', json.dumps(value))}"


def _short(key: str, value: Any) -> str:
    if key == "extra_body" and isinstance(value, str):
        return "-".join(_fields(json.loads(value))) or "no-extra_body"
    if key == "agent" and value and is_agent_file(value):
        path = Path(value.replace(".py:", "-")).absolute()
        return path.parent.name if path.name == "agent.toml" else path.stem
    if value is not None and key in ("system_prompt", "prompt_template"):
        return Path(value).stem
    if isinstance(value, bool):
        return key if value else f"no-{key}"
    if isinstance(value, Path):
        return f"{key}-{value.stem}"
    return str(value) if key in FACTORS and value else f"{key}-{'default' if value is None else value}"
