"""The fields that a user adds to each of the agent's calls, kept as the text of one JSON object."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import orjson

MAX_BYTES, MAX_DEPTH = 65_536, 32
SHORTEST_KEY = 12
HOLDS_A_KEY = (
    "it seems to hold an API key or a password, and these fields are stored with the run and shown in its reports. "
    "Give the key to the provider: evenhand providers edit NAME --ask-key"
)
_EXAMPLE = """give a JSON object, such as '{"top_k": 20}', or in a recipe a table"""
_KEY = re.compile(
    r"""(?i:api[_-]?key|authorization|secret|secret[_-]?(access[_-]?)?key|password|credentials?|\bkey|\btoken
        |(access|auth|api|bearer|session|hf)[_-]?token)["']?\s*[:=]\s*["'][^"']{8}
    |\b(sk-|gsk_|xai-|hf_|AIza|AKIA|ya29\.)[\w-]{16}
    |\bBearer\s[\w.~+/-]{12}
    |://[^/\s:@"]{1,200}:[^/\s@"]{1,200}@""",
    re.VERBOSE,
)
# By name, without case or underscores, since Gemini takes both spellings.
_KEPT = {
    "chooses the model. Use --model": "model models route fallbacks preset apibase baseurl",
    "is the output limit. Use --max-tokens": (
        "maxtokens maxcompletiontokens maxoutputtokens maxnewtokens maxtokenstosample npredict numpredict"
    ),
    "asks for more replies than an agent reads. Use -k": "n bestof ncmpl candidatecount",
    "is part of the agent's conversation": (
        "messages input contents prompt suffix system systeminstruction instructions documents tools functions "
        "toolchoice functioncall toolconfig previousresponseid conversation thread resumption cachedcontent "
        "continuationtoken"
    ),
    "lets the provider cut the conversation without a word": (
        "truncation truncate truncateprompttokens transforms contextmanagement compaction numctx"
    ),
    "changes how the reply and its usage arrive": "stream streamoptions background usage",
}
_REASONS = {name: reason for reason, names in _KEPT.items() for name in names.split()}
# The objects whose fields a provider reads as it does those at the top.
_HOLDERS = ("generationconfig", "options", "extrabody", "google")


def extra_body_text(given: Any) -> str:
    """Normalise JSON text or a table. Raises ValueError, with a message that repeats none of its values."""
    fields = _parsed(given) if isinstance(given, str) else given
    if not isinstance(fields, Mapping):
        raise ValueError(_EXAMPLE)
    # Deeper down the order stays, since that of a schema's properties is the order of the reply.
    ordered = dict(sorted(_plain(fields, MAX_DEPTH).items()))
    try:
        text = orjson.dumps(ordered).decode()
    except orjson.JSONEncodeError as error:
        raise ValueError(f"it cannot be sent as JSON: {error}") from None
    _require_small_and_no_key(text)
    if refused := next(_not_the_users(ordered), None):
        raise ValueError(refused)
    return text


def holds_key(text: str, known: Iterable[str | None] = ()) -> bool:
    """Whether it holds what looks like a key, one of the `known` keys, or one from the environment."""
    secrets = (value for name, value in os.environ.items() if re.search("(KEY|TOKEN|SECRET|PASSWORD)$", name))
    return bool(_KEY.search(text)) or any(
        key and len(key) >= SHORTEST_KEY and key in text for key in (*known, *secrets)
    )


def folded(name: str) -> str:
    return name.replace("_", "").lower()


def _require_small_and_no_key(text: str) -> None:
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise ValueError(f"it may have {MAX_BYTES:,} bytes")
    if _KEY.search(text):
        raise ValueError(HOLDS_A_KEY)


def _parsed(text: str) -> Any:
    _require_small_and_no_key(text)
    try:
        return json.loads(text, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg}, at character {error.pos + 1}): {_EXAMPLE}") from None
    except RecursionError:
        raise ValueError(f"it may nest {MAX_DEPTH} levels deep") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [name for name, times in Counter(name for name, _ in pairs).items() if times > 1]:
        raise ValueError(f"{twice[0]!r:.80} is given twice")
    return dict(pairs)


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, Mapping | list | tuple):
        if not depth:
            raise ValueError(f"it may nest {MAX_DEPTH} levels deep")
        if isinstance(value, Mapping):
            return {str(name): _plain(part, depth - 1) for name, part in value.items()}
        return [_plain(part, depth - 1) for part in value]
    if isinstance(value, Decimal | float):
        if not Decimal(float(value)).is_finite():
            raise ValueError("JSON has only finite numbers")
        return float(value)
    if value is None or isinstance(value, str | int):
        return value
    raise ValueError(f"JSON has no {type(value).__name__}. Put it in quotes")


def _not_the_users(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if reason := _REASONS.get(folded(name)):
            yield f"'{name}' {reason}"
        elif folded(name) in _HOLDERS:
            # Anything else would replace the object, and the output limit in it.
            yield from _not_the_users(value) if isinstance(value, dict) else [f"'{name}' takes an object"]
        elif name == "plugins" and "context-compression" in str(value):
            yield f"the plugin context-compression {_REASONS['transforms']}"
