"""Checking comparison keys. Pooled runs must agree wholly, and compared runs in all but the declared factors."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from evenhand.comparison.key_fields import flag_or_name, unknown_in_words
from evenhand.options.harness import with_rescue
from evenhand.options.recipe import OPTIONS, SAMPLERS, in_key
from evenhand.records.call import Role
from evenhand.records.errors import InputError, KeyMismatchError, suggest
from evenhand.records.key import DETAILS, Key, is_one_sided
from evenhand.records.varied import VariedField
from evenhand.records.words import letter, short_hashes

FACTORS = ("model", "agent", "prompt")
LISTED, UNKNOWN = 6, "unknown"
PROTOCOL = "protocol"
"""A factor that shows in a run's calls, and not in its key."""

_Path = tuple[str, ...]
_ROLES = {str(role): f"{role}_model" for role in (Role.USER, Role.JUDGE, Role.BENCHMARK)}
_SETTINGS = in_key("harness")
_SYNONYMS = {
    "system_prompt": "prompt",
    "prompt_template": "prompt",
    "shots": "prompt",
    "serving_provider": "model",
    "models": "model",
    "protocols": "protocol",
}
_COMMON = "--common compares the problems that are the same on every side."
_BUDGETS = "More budget may pass for skill. --allow-budget-mismatch compares them all the same, and says so."
_RESCUE = (
    "These are totals, with what rescues may add. Give the side with no rescue as much by --max-turns, --timeout, "
    "--max-calls-per-unit and --max-tokens-per-unit."
)
_ORACLE = "They were graded differently. `evenhand regrade` grades a run again, in the way that is current."
_EARLIER = "An earlier Evenhand made {0}. To grade it as today, in place: evenhand resume {0}"
_ANSWER_LINE = 'Not all ask for a final "Answer:" line. With --no-answer-line, a new run asks for none.'
_NEVER_VARIED = {"benchmark": _COMMON, "problems": _COMMON, "oracle": _ORACLE, "budgets": _BUDGETS}
_BUDGET_OPTIONS = ("budget", *in_key("budgets"))


def total_budgets(key: Key) -> dict[str, Any]:
    """Return all that a unit may use, with what a rescue adds. Any new kind of extra budget must be added here."""
    totals = key.budgets.model_dump(mode="json")
    if isinstance(share := key.harness.get("rescue_share"), float | int):
        # Its money, and its time where no --timeout is given, are set aside from the unit's own.
        totals |= {name: with_rescue(amount, share) for name, amount in totals.items() if amount and name != "usd"}
    return totals


def sole_setting(keys: Sequence[Key]) -> tuple[str, ...]:
    """Return the setting for long tasks in which the keys differ, if only that and the budgets differ."""
    factors = set().union(*_factors(keys, [_facts(key, None) for key in keys]).values()) - {"budgets"}
    return tuple(factors) if len(factors) == 1 and factors <= {*_SETTINGS} else ()


def for_comparing(keys: Sequence[Key]) -> Sequence[Key]:
    """Mark an import's benchmark hash as unknown beside a run, since it can only be compared with other imports'."""
    if all(key.unknown for key in keys):
        return keys
    return [key.model_copy(update={"unknown": ("benchmark", *key.unknown)}) if key.unknown else key for key in keys]


def unknown_fields(keys: Sequence[Key]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for key in for_comparing(keys) for name in key.unknown))


def pooled(keys: Sequence[Key], names: Sequence[str], refused: str = "These runs cannot be pooled as one side") -> Key:
    """Return the one key that these runs share, or raise KeyMismatchError. No option loosens this."""
    facts = [_facts(key, None) | {("unknown",): sorted(key.unknown)} for key in keys]
    differing = {path: None for a, b in combinations(facts, 2) for path in _differing(a, b)}
    if differing:
        lines = list(_lines(differing, facts, names))
        if any(key.grader for key in keys):
            earlier = (name for key, name in zip(keys, names, strict=True) if not (key.grader or key.unknown))
            lines += [_EARLIER.format(shlex.quote(name)) for name in earlier]
        raise KeyMismatchError("\n".join([f"{refused}, because their comparison keys differ:", *lines]))
    return max(keys, key=lambda key: sum(bool(model.served) for named in key.models.values() for model in named))


def require_comparable(
    keys: Sequence[Key],
    *,
    vary: Iterable[str] = (),
    allow_budget_mismatch: bool = False,
    common: Collection[str] | None = None,
    trust_import: bool = False,
) -> tuple[VariedField, ...]:
    """Return the fields in which the keys differ, or raise KeyMismatchError if one of them may not.

    `common` holds the only problems that are compared.
    """
    keys = for_comparing(keys)
    named, unknown = named_factors(vary, keys), unknown_fields(keys)
    allowed = named | ({"budgets"} if allow_budget_mismatch else set()) | (set() if common is None else {"common"})
    facts = [_facts(key, common) for key in keys]
    factors = _factors(keys, facts)
    allowed |= {*_SETTINGS} if "harness" in named else set()
    allowed |= {_factor(path) for path in factors if path[0] == "sampler" and "sampler" in named}
    # A field that is unknown may be named, which says nothing for two sides that know it and differ.
    allowed -= {*_NEVER_VARIED} - ({"budgets"} if allow_budget_mismatch else set())
    if trust_import and unknown:
        # Beside all that is unknown, one factor more proves nothing less. The runs among them are held as ever.
        runs = [(key, its) for key, its in zip(keys, facts, strict=True) if not key.unknown]
        allowed |= {*FACTORS}.difference(*_factors([key for key, _ in runs], [its for _, its in runs]).values())
    unnamed = [factor for factor in FACTORS if factor not in allowed and any(factor in f for f in factors.values())]
    allowed |= set(unnamed if len(unnamed) == 1 else ())

    lines: list[str] = []
    sides = [letter(side) for side in range(len(keys))]
    refused = {factor for some in factors.values() for factor in some - allowed}
    for factor in (*(f for f in FACTORS if f in refused), *sorted(refused - {*FACTORS})):
        lines += _lines([path for path, some in factors.items() if factor in some], facts, sides)
        if factor == "oracle":
            lines.append(f"    {grading_change(keys, sides)}")
        if factor == "budgets" and any(key.harness.get("rescue") for key in keys):
            lines.append(f"    {_RESCUE}")
        # The benchmark's hash covers its oracle, and --common does not get past another oracle.
        if (advice := _advice(factor, unnamed)) and not (factor == "common" and "oracle" in refused):
            lines.append(f"    {advice}")
    trusted = named | {"models" for name in named if name == "model"} | (allowed & {"budgets"})
    mixed = not trust_import and not all(key.unknown for key in keys)
    unchecked = [name for name in unknown if mixed and name not in trusted]
    lines += _unchecked(unchecked, keys) if unchecked else ()
    varied = tuple(
        VariedField(
            field=".".join(path), factor=min(some - allowed or some), values=tuple(_value(f, path) for f in facts)
        )
        for path, some in factors.items()
    )
    if lines:
        message = "These runs cannot be compared, because their comparison keys differ:\n" + "\n".join(lines)
        untrusted = VariedField(field="unknown", factor="import", values=tuple(list(key.unknown) for key in keys))
        fields = [field for field in varied if field.factor in refused]
        raise KeyMismatchError(message, [*fields, untrusted] if unchecked else fields)
    return varied


def grading_change(keys: Sequence[Key], names: Sequence[str]) -> str:
    """Say in a sentence how the runs were graded differently."""
    if earlier := [name for key, name in zip(keys, names, strict=True) if not key.grader]:
        return f"An earlier Evenhand graded {' and '.join(earlier)}, and kept only a hash of how."
    modules = sorted({name for a, b in combinations(keys, 2) for name, _ in a.modules.items() ^ b.modules.items()})
    if modules:
        return f"The grader's code has changed, in the module{'s' if len(modules) > 1 else ''} {', '.join(modules)}."
    graders = (short_hashes(key.grader) for key in keys)
    return f"The grader has changed: {'; '.join(f'{name}, {one}' for name, one in zip(names, graders, strict=True))}."


def written(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)


def named_factors(vary: Iterable[str], keys: Sequence[Key]) -> set[str]:
    """Read --vary."""
    fields = [name for name in Key.model_fields if name not in (*_NEVER_VARIED, *DETAILS, "models", "unknown")]
    pins = [name for key in keys for name in key.sampler]
    known = dict.fromkeys([*FACTORS, *SAMPLERS, *pins, *_ROLES.values(), *fields, *_SETTINGS, PROTOCOL])
    named = set()
    for given in ",".join([vary] if isinstance(vary, str) else vary).split(","):
        name = given.strip().lower().replace("-", "_").removeprefix("sampler.")
        name = "budgets" if name in _BUDGET_OPTIONS else _SYNONYMS.get(name, name)
        if name in known or name in unknown_fields(keys):
            named.add(name)
        elif name in _NEVER_VARIED:
            raise InputError(f"--vary cannot take {given}. {_NEVER_VARIED[name]}")
        elif name:
            raise InputError(f"Unknown factor '{given}'.{suggest(name, known)} --vary takes {', '.join(known)}.")
    return named


def _factors(keys: Sequence[Key], facts: Sequence[Mapping[_Path, Any]]) -> dict[_Path, set[str]]:
    """Map each field that differs between any two keys to the factors that the difference comes from."""
    factors: dict[_Path, set[str]] = {}
    for (a, ours), (b, theirs) in combinations(zip(keys, facts, strict=True), 2):
        paths = [path for path in _differing(ours, theirs) if path[0] not in (*a.unknown, *b.unknown)]
        own = {_factor(path) for path in paths}
        for path in paths:
            factor = _caused_by(path, a, b, own) or _naming_setting(path, a, b) or _factor(path)
            factors.setdefault(path, set()).add(_enabling_setting(factor, a, b, own))
    return factors


def _facts(key: Key, problems: Collection[str] | None) -> dict[_Path, Any]:
    """Flatten a key into a value for each path."""
    whole = key.facts() | {"budgets": total_budgets(key)}
    del whole["unknown"]
    models = {}
    for role, named in whole["models"].items():
        for place, model in enumerate(named):
            # The serving provider is one setting, which the first model shows.
            models[f"{role}.{place}" if place else role] = model | ({"serving_provider": None} if place else {})
    whole["models"] = models
    if problems is not None:
        for name in ("images", "labels"):
            whole[name] = {problem: of for problem, of in whole[name].items() if problem == "*" or problem in problems}
    return dict(_flat((), whole | dict.fromkeys(key.unknown, UNKNOWN)))


def _value(facts: Mapping[_Path, Any], path: _Path) -> Any:
    return UNKNOWN if facts.get(path[:1]) == UNKNOWN else facts.get(path)


def _flat(path: _Path, value: Any) -> Iterator[tuple[_Path, Any]]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _flat((*path, name), part)
    else:
        yield path, value


def _differing(ours: Mapping[_Path, Any], theirs: Mapping[_Path, Any]) -> Iterator[_Path]:
    for path in {**ours, **theirs}:
        values = ours.get(path), theirs.get(path)
        # A model that never replied has no served name to disagree with.
        silent = path[0] == "models" and path[-1] == "served" and not all(values)
        if values[0] != values[1] and not silent and not is_one_sided(".".join(path), *values):
            yield path


def _factor(path: _Path) -> str:
    match path:
        case ("agent", "prompts", "system" | "template" | "request" | "shots" | "context"):
            return "prompt"
        case ("models", "agent", _):
            return "model"
        case ("models", role, _):
            return _ROLES.get(role.partition(".")[0], "agent")
        case ("sampler" | "harness", setting, *_):
            return setting
        case ("benchmark" | "problems",) | ("columns", _):
            return "common"
    return path[0]


def _caused_by(path: _Path, a: Key, b: Key, differing: Collection[str]) -> str | None:
    """Return the factor among those `differing` that a difference in this field follows from, if there is one."""
    field, factor = path[0], _factor(path)
    # What an import leaves empty may only be unknown.
    if "agent" in differing and not (a.unknown or b.unknown):
        one_calls_no_model = (Role.AGENT in a.models) != (Role.AGENT in b.models)
        if one_calls_no_model and (factor in ("model", "prompt", "user_model", "context_window") or field == "sampler"):
            return "agent"
        if path == ("agent", "prompts", "request"):
            return "agent"
        if (a.sandbox is None) != (b.sandbox is None) and field in ("sandbox", "toolchain", "images"):
            return "agent"
        if path == ("images", "*") and ("*" in a.images) != ("*" in b.images):
            return "agent"
    if "model" in differing and field == "context_window":
        return "model"
    if "sandbox" in differing and field in ("toolchain", "images"):
        return "sandbox"
    return None


def _naming_setting(path: _Path, a: Key, b: Key) -> str | None:
    """Return the setting for long tasks that names this model, if the field is of such a model."""
    if path[0] != "models":
        return None
    role, _, number = path[1].partition(".")
    place = int(number or 0)
    there = [(key, named) for key in (a, b) if place < len(named := key.models.get(Role(role), ()))]
    if role == Role.JUDGE and all(key.harness.get("reviewer_model") and place == len(of) - 1 for key, of in there):
        return "reviewer_model"
    if role != Role.AGENT or not place:
        return None
    names = [named[place].name for _, named in there]
    if path[-1] == "window" and names[:1] == names[1:]:
        return "context_window"
    settings = [name for name in _SETTINGS if (models := OPTIONS[name].option.models) and models[0] is Role.AGENT]
    # One model more in a setting moves those after it, so a setting that differs comes first.
    changed = (name for name in settings if (a.harness.get(name) or None) != (b.harness.get(name) or None))
    holding = (name for name in settings if names[0] in _models_in(a.harness.get(name)))
    return next(changed, None) or next(holding, None)


def _models_in(setting: Any) -> Collection[Any]:
    return setting.values() if isinstance(setting, dict) else [setting]


def _enabling_setting(factor: str, a: Key, b: Key, differing: Collection[str]) -> str:
    """Trace a setting that only one key has back to the setting that switches it on."""
    if factor in OPTIONS and (factor in a.harness) != (factor in b.harness):
        for name in OPTIONS[factor].option.always_with:
            if name in differing:
                return _enabling_setting(name, a, b, differing)
    return factor


def _advice(factor: str, unnamed: Sequence[str]) -> str | None:
    if factor in unnamed:
        flags = " ".join(f"--vary {name}" for name in unnamed[1:])
        more = f"The {' and the '.join(unnamed)} differ, and only one may unless you name the rest: {flags}"
        return more if factor == unnamed[-1] else None
    if factor == "runner":
        return "A part of Evenhand has changed between them. Run the older again, or accept that with --vary runner"
    return (_NEVER_VARIED | {"common": _COMMON}).get(factor, f"If that is meant, give --vary {factor}")


def _lines(paths: Iterable[_Path], facts: Sequence[Mapping[_Path, Any]], names: Sequence[str]) -> Iterator[str]:
    """List each side's value of the fields. Images and labels can differ for every problem, so those are cut short."""
    seen: Counter[str] = Counter()
    for path in paths:
        seen[path[0]] += 1
        if seen[path[0]] <= LISTED or path[0] not in ("images", "labels"):
            values = (f"{written(_value(known, path))} for {name}" for known, name in zip(facts, names, strict=True))
            yield f"  {flag_or_name('.'.join(path))}: {short_hashes('; '.join(values))}"
        if path == ("agent", "prompts", "request") and not all(path in known for known in facts):
            yield f"    {_ANSWER_LINE}"
    for field, words in (("images", "images"), ("labels", "conditions")):
        if seen[field] > LISTED:
            yield f"  And the {words} of {seen[field] - LISTED:,} more problems"


def _unchecked(fields: Sequence[str], keys: Sequence[Key]) -> Iterator[str]:
    imports = ", ".join(letter(side) for side, key in enumerate(keys) if key.unknown)
    yield f"  Unknown for the import ({imports}), so not shown to be as in the run: {unknown_in_words(fields)}"
    yield "    To take them on trust, give --trust-import"
