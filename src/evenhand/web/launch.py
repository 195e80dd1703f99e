"""Turn the builder's values into jobs, and write each job as a command and as TOML."""

import itertools
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ConfigDict, Field

from evenhand.agents.applications.service import variables_named
from evenhand.inputs.experiments import FACTORS, LISTED, make_experiment, read_options, require_one_model
from evenhand.inputs.recipes import RecipeFile, is_service
from evenhand.inputs.rows import plain_name
from evenhand.ledger.shares import shares
from evenhand.options.experiment import Experiment
from evenhand.options.extra_body import HOLDS_A_KEY, holds_key
from evenhand.options.recipe import OPTIONS, SAMPLERS
from evenhand.providers.keys import checked_variable
from evenhand.providers.urls import checked_url
from evenhand.records.base import plain
from evenhand.records.errors import InputError, about
from evenhand.records.price import PriceOverride
from evenhand.web.form import FIELDS

MAX_JOBS, MAX_PRIORITY = 32, 1000
AGENT_VARIABLES = "AGENT_"
Options = dict[str, Any]
_VARIES = {"system_prompt": "prompt"}


def _described(schema: dict[str, Any]) -> None:
    fields = {name: {"description": f"{field.label}. {field.hint}".strip()} for name, field in FIELDS.items()}
    schema["properties"] = fields | schema["properties"]
    schema["examples"] = [{"benchmark": "warmup", "model": ["scripted/good", "scripted/weak"], "max_usd": "1"}]


class Launch(BaseModel):
    """A recipe, by its TOML keys. `benchmark`, `model`, `agent`, `system_prompt` and samplers may be lists."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_described)

    separately: bool = False
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)


class FormRecipe(RecipeFile):
    """A recipe from the builder, whose errors name a field where a file's name a line."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(Path.cwd() / "recipe.toml", "")
        self.table = dict(options)

    def refuse(self, message: str, *keys: str | int) -> InputError:
        return _field_error(plain_name(str(keys[0])), message)


@dataclass(frozen=True)
class JobSpec:
    """The options of one job of a launch."""

    options: Options

    def design(self, out: Path | None = None) -> Experiment:
        return make_experiment(FormRecipe(self.options), {"out": out} if out else {})

    @property
    def name(self) -> str:
        who = [one for name in ("agent", "model") for one in _listed(self.options.get(name))]
        prompts = [Path(one).name for one in _listed(self.options.get("system_prompt"))]
        pins = [
            f"{name} {', '.join(map(str, _listed(self.options[name])))}" for name in SAMPLERS if name in self.options
        ]
        parts = [Path(self.options["benchmark"]).name, ", ".join(who), ", ".join(prompts), *pins]
        return " · ".join(filter(None, parts))[:200]

    @property
    def toml(self) -> str:
        return tomli_w.dumps(self.options)

    @property
    def command(self) -> str:
        """The same job as a command. Arms and some rates have no flags, and then it runs the TOML as a file."""
        options = _as_typed(self.options)
        rates = [options.get("price"), *options.get("prices", {}).values()]
        if (
            options.pop("allow_budget_mismatch", False)
            or "arms" in options
            or any(isinstance(one, dict) for one in rates)
        ):
            return "evenhand run recipe.toml"
        words = ["evenhand", "run", options.pop("benchmark")]
        return shlex.join([*words, *(word for name, value in options.items() for word in _flags(name, value))])


def job_specs(launch: Launch) -> list[JobSpec]:
    """Split a launch into jobs. They share the spending cap, and each has the whole cap per unit."""
    given = {name: value for name, value in (launch.model_extra or {}).items() if value not in (None, "", [])}
    if not (benchmarks := _listed(given.pop("benchmark", None))):
        raise _field_error("benchmark", "Choose a benchmark.")
    if len(benchmarks) > MAX_JOBS:
        raise _field_error("benchmark", f"A launch may make at most {MAX_JOBS} jobs.")
    every = [_checked(given | {"benchmark": benchmark}) for benchmark in benchmarks]
    if launch.separately:
        every = list(itertools.islice((one for options in every for one in _separate_jobs(options)), MAX_JOBS + 1))
    if len(every) > MAX_JOBS:
        raise _field_error("separately", f"A launch may make at most {MAX_JOBS} jobs.")
    if cap := every[0].get("max_usd"):
        with about("max_usd"):
            parts = shares(Decimal(cap), len(every))
        every = [options | {"max_usd": plain(part)} for options, part in zip(every, parts, strict=True)]
    made = [JobSpec(_with_factors(options)) for options in every]
    with about("model"):
        for spec in made:
            spec.design()
    return made


def require_no_key(options: Mapping[str, Any]) -> None:
    """Refuse an API key that was pasted into the wrong field, so that it is neither stored nor shown again."""
    for name, check in (("api_key_env", checked_variable), ("base_url", checked_url)):
        if value := options.get(name):
            with about(name):
                check(str(value), FIELDS[name].label)
    for agent in map(str, _listed(options.get("agent"))):
        if is_service(agent):
            variables_named(agent, ())
    variables_named(None, [*map(str, _listed(options.get("agent_header")))])
    if holds_key(str(options.get("agent_body") or "")):
        raise _field_error("agent_body", "This seems to hold an API key, which would be recorded. Use a header.")
    if any(holds_key(str(one)) for one in _listed(options.get("extra_body"))):
        raise _field_error("extra_body", f"{FIELDS['extra_body'].label}: {HOLDS_A_KEY}.")


def _checked(given: Options) -> Options:
    if isinstance(given.get("arms"), str):
        with about("arms"):
            tables = RecipeFile(Path("Arms"), given["arms"]).table
        if tables.keys() != {"arms"}:
            raise _field_error("arms", "Give [[arms]] tables here, and nothing else.")
        given = given | tables
    options = read_options(FormRecipe({"benchmark": given["benchmark"]} | given))
    if "out" in options:
        raise _field_error("out", "The server chooses a run's folder. Leave out `out`.")
    for table in (options, *options.get("arms", ())):
        require_no_key(table)
        _require_agents_own_variables(table)
    return options | {name: _listed(options[name])[0] for name in LISTED if len(_listed(options.get(name))) == 1}


def _require_agents_own_variables(options: Options) -> None:
    """A recipe that someone was sent must not post the server's own secrets to an address of its choice."""
    named = [("agent", variables_named(one, ())) for one in _listed(options.get("agent")) if is_service(one)]
    for field, names in (*named, ("agent_header", variables_named(None, options.get("agent_header", ())))):
        if others := sorted(name for name in names if not name.startswith(AGENT_VARIABLES)):
            raise _field_error(
                field,
                f"The server sends a service only those of its variables whose names start with {AGENT_VARIABLES}, "
                f"such as {AGENT_VARIABLES}TOKEN, and not {others[0]}.",
            )


def _separate_jobs(options: Options) -> Iterator[Options]:
    if "arms" in options:
        raise _field_error("separately", "Arms are one experiment, and cannot be separate jobs.")
    if "price" in options:
        require_one_model(_listed(options.get("model")))
    names = [name for name in LISTED if name in options]
    for values in itertools.product(*(_listed(options[name]) for name in names)):
        yield options | dict(zip(names, values, strict=True))


def _with_factors(options: Options) -> Options:
    """Let each listed factor differ between arms: whoever lists both models and agents means both to."""
    listed = [_VARIES.get(name, name) for name in FACTORS if isinstance(options.get(name), list)]
    return options | {"vary": list(dict.fromkeys([*options.get("vary", ()), *listed[1:]]))} if listed[1:] else options


def _flags(name: str, value: Any) -> list[str]:
    if name in OPTIONS:
        return OPTIONS[name].arguments(value)
    return [word for one in _listed(value) for word in (f"--{name}", str(one))]


def _price(rates: Mapping[str, str]) -> str | None:
    """Write the rates as --price takes them, or return None if it cannot."""
    places = ("input", "output", "cache_read", "cache_write", "cache_write_1h")[: len(rates)]
    return ",".join(rates[name] for name in places) if set(places) == set(rates) else None


def as_form(values: Options) -> Options:
    """Convert a recipe's values for the builder, with each price under its model and each rate by name."""
    given = dict(values)
    prices = given.pop("prices", None)
    prices = dict(prices) if isinstance(prices, dict) else {}
    if price := given.pop("price", None):
        models = [str(one) for one in _listed(given.get("model")) if not str(one).startswith("scripted/")]
        if len(models) > 1 or (not models and "arms" in given):
            raise _field_error("prices", "This has one price, and does not say which model's it is. Give it by model.")
        prices |= dict.fromkeys(models, price)
    for model, rates in prices.items():
        parts = map(str.strip, str(rates).split(","))
        prices[model] = rates if isinstance(rates, dict) else dict(zip(PriceOverride.model_fields, parts, strict=False))
    if isinstance(given.get("arms"), list):
        given["arms"] = tomli_w.dumps({"arms": given["arms"]})
    return given | ({"prices": prices} if prices else {})


def _as_typed(options: Options) -> Options:
    """Return the options with each price as a user writes it after a flag."""
    typed = dict(options)
    if "price" in options:
        typed["price"] = _price(options["price"]) or options["price"]
    if "prices" in options:
        typed["prices"] = {model: _price(rates) or rates for model, rates in options["prices"].items()}
    return typed


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _field_error(option: str, message: str) -> InputError:
    error = InputError(message)
    error.option = option
    return error
