"""The {{names}} in an agent's command, variables and files."""

import json
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

NAMES = (
    *("instruction", "instruction_file", "system_prompt", "system_prompt_file"),
    *("model", "protocol", "base_url", "relay_url", "api_key", "home", "workdir", "folder", "bin"),
    *("provider", "max_tokens", "context_window", "reply_tokens"),
)
HOST = "env."
# With spaces, only our own names count, so that a file may hold another program's templates.
_PLACEHOLDER = re.compile(rf"\{{\{{(?:([\w.-]+)| *({'|'.join(NAMES)}|env\.\w+) *)\}}\}}")
_QUOTING = (".json", ".toml", ".yaml", ".yml")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def names_in(text: str) -> list[str]:
    return [tight or spaced for tight, spaced in _PLACEHOLDER.findall(text)]


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders in one pass, so that braces in a value are left alone."""
    return _PLACEHOLDER.sub(lambda found: values[found[1] or found[2]], text)


def fill_file(file: str, text: str, values: Mapping[str, str]) -> str:
    quoting = PurePosixPath(file).suffix.lower() in _QUOTING
    return fill(text, {name: _escaped(values[name]) for name in names_in(text)} if quoting else values)


def _escaped(value: str) -> str:
    """The inside of a string in double quotes, as JSON, TOML and YAML all read it."""
    return _UNPRINTABLE.sub(lambda odd: f"\\u{ord(odd[0]):04x}", json.dumps(value, ensure_ascii=False)[1:-1])
