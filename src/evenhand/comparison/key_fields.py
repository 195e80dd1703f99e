"""The fields of the comparison key, and the factors that they come from, as a reader would call them."""

import re
from collections.abc import Iterable

from evenhand.options.recipe import OPTIONS
from evenhand.records.call import Role

_KEY_PARTS = {
    "benchmark": "the problems' text",
    "oracle": "the grading",
    "agent": "the agent",
    "models": "the models",
    **dict.fromkeys(("sampler", "context_window", "harness"), "the settings"),
    **dict.fromkeys(("budgets", "cap_mode"), "the limits"),
    **dict.fromkeys(("sandbox", "sandbox_limits", "images", "labels", "toolchain", "runner"), "the environment"),
}

_FACTORS = {
    "budgets": "the limits per problem",
    "common": "the problems",
    "oracle": "the way of grading",
    "runner": "Evenhand's version",
    "prompt": "prompt",
}
_FIELDS = {
    "benchmark": "the benchmark's content",
    "problems": "the choice of problems",
    "agent.name": "agent",
    "protocols": "the protocol",
    "unknown": "what an import does not say",
    "agent.apis": "the agent's protocols",
    "agent.control": "the agent is a control",
    "agent.prompts.system": "the system prompt's text",
    "agent.prompts.template": "the prompt template's text",
    "agent.prompts.shots": "the worked examples",
    "agent.prompts.answers": "the answers that are replayed",
    "agent.prompts.context": "whether the context is shown",
    "agent.prompts.request": "the request for a final answer",
    "sandbox_limits.memory_mb": "the sandbox's limit on memory (MB)",
    "sandbox_limits.disk_mb": "the sandbox's limit on disk (MB)",
    "budgets.usd": "spending cap per problem (USD)",
    **{f"budgets.{name}": f"{name} per problem" for name in ("calls", "tokens", "turns", "seconds")},
}
_FLAGGED = ("context_window", "cap_mode", "sandbox", "k", "shard")
_PARTS = {
    "agent.prompts": "the agent's {} prompt",
    "agent": "the agent's {}",
    "images": "the image of {}",
    "labels": "the conditions of {}",
    "toolchain": "the version of {}",
    "runner": "the version of Evenhand's {}",
    "columns": "the column {}",
    "sandbox_limits": "the sandbox's limit on {}",
}
"""The fields that have a value for each of several names. Those of a user's choosing are shown as they are."""
_ROLES = {
    Role.AGENT: "model",
    Role.USER: "simulated user's model",
    Role.JUDGE: "judge's model",
    Role.BENCHMARK: "benchmark's own model",
}
_OF_A_MODEL = {
    "name": "{}",
    "served": "{}, as served",
    "serving_provider": "{}, served by",
    "prompt": "{}, its prompt",
    "window": "{}, its context window",
}
_MODEL = re.compile(rf"models\.({'|'.join(_ROLES)})(?:\.(\d+))?\.({'|'.join(_OF_A_MODEL)})")


def factor_name(factor: str) -> str:
    declared = OPTIONS.get(factor)
    return _FACTORS.get(factor) or (declared.option.label.lower() if declared else factor.replace("_", " "))


def field_name(path: str) -> str:
    """Label a field of the comparison key, given its dotted name."""
    words = _FIELDS.get(path) or _model_field(path) or _part(path)
    return words[:1].upper() + words[1:]


def flag_or_name(path: str) -> str:
    """Label a field of the comparison key by the flag that sets it. One that no flag sets alone is named in words."""
    field, _, setting = path.partition(".")
    own = (one for one in OPTIONS.values() if one.option.key == path and field == "budgets")
    declared = OPTIONS.get(setting if field in ("sampler", "harness") else path if path in _FLAGGED else "")
    return one.flag if (one := next(own, declared)) else field_name(path)


def _model_field(path: str) -> str | None:
    if not (found := _MODEL.fullmatch(path)):
        return None
    role, place, fact = found.groups()
    return _OF_A_MODEL[fact].format(_ROLES[Role(role)] + (f" {int(place) + 1}" if place else ""))


def _part(path: str) -> str:
    for field, words in _PARTS.items():
        if path.startswith(f"{field}."):
            name = path.removeprefix(f"{field}.")
            own = field in ("agent", "sandbox_limits")
            return words.format(re.sub("[._]", " ", name) if own else "all problems" if name == "*" else name)
    setting, _, part = path.removeprefix("sampler.").removeprefix("harness.").partition(".")
    return f"{factor_name(setting)} {part}".strip()


def unknown_in_words(fields: Iterable[str]) -> str:
    """The fields of the comparison key that an import lacks, as a reader would call them."""
    return ", ".join(dict.fromkeys(_KEY_PARTS.get(field, field.replace("_", " ")) for field in fields))
