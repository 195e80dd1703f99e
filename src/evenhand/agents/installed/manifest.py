"""Reading an agent.toml."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, ValidationError, field_validator

from evenhand.agents.installed.placeholders import HOST, NAMES, names_in
from evenhand.inputs.rows import plain_name
from evenhand.inputs.toml import TomlFile
from evenhand.protocols import CONVERSATION_PROTOCOLS
from evenhand.records.base import Record
from evenhand.records.errors import InputError, suggest
from evenhand.records.provider import Api
from evenhand.records.words import reason_of

PROTOCOLS = tuple(CONVERSATION_PROTOCOLS)
_VERSION = r"\d+\.\d+\.\d+[\w.+-]*"
_SHELLS = {"sh", "bash", "dash", "zsh"}
Place = tuple[str, ...]


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and "\0" in value:
        raise ValueError("it holds a NUL")
    return str(value) if isinstance(value, int | Decimal) else value


def _like(pattern: str, how: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value.strip(), re.ASCII):
            raise ValueError(how)
        return value.strip()

    return AfterValidator(check)


def _in_home(name: str) -> str:
    path = PurePosixPath(name.removeprefix("~/"))
    if path.is_absolute() or ".." in path.parts or not path.parts or not name.isprintable():
        raise ValueError('give a path inside HOME, such as ".config/agent.json"')
    return str(path)


Text = Annotated[str, BeforeValidator(_text)]
Label = Annotated[Text, _like(r"[^\x00-\x1f\x7f-\x9f]{1,100}", "give one line of 1 to 100 characters")]
Pip = Annotated[str, _like(r"\w[\w.-]*(\[[\w ,.-]+\])? *== *\d[\w.!+-]*", 'pin it, as in "openai==3.76.1"')]
Npm = Annotated[str, _like(rf"(@[\w.-]+/)?\w[\w.-]*@{_VERSION}", 'pin it, as in "@openai/codex@0.177.3"')]
Variable = Annotated[str, _like(r"[A-Za-z_]\w*", "it is no name for a variable")]


class Manifest(Record):
    format: Literal[1] = 1
    name: Label
    version: Label = "1"
    protocols: dict[Api, Text]
    """With the agent's own name for each."""

    pip: tuple[Pip, ...] = ()
    npm: tuple[Npm, ...] = ()
    node: Annotated[Text, _like(_VERSION, 'give a whole version, such as "22.23.3"')] | None = None
    folder: Annotated[Text, Field(min_length=1)] | None = None
    exclude: tuple[Text, ...] = ()
    keep: tuple[Text, ...] = ()
    """Files that are the agent's own, though they hold some of a table's questions or answers."""
    setup: tuple[Text, ...] = ()

    command: tuple[Text, ...]
    smoke: tuple[Text, ...] = ()
    stdin: StrictBool = False
    env: dict[Variable, Text] = Field(default_factory=dict)
    files: dict[Annotated[str, AfterValidator(_in_home)], Text] = Field(default_factory=dict)

    aliases: tuple[Text, ...] = ()
    side_models: tuple[Text, ...] = ()

    @field_validator("pip", "npm", "exclude", "keep", "setup", "aliases", "side_models", mode="before")
    @classmethod
    def _several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("command", "smoke", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        if not isinstance(value, list) or not value or value[0] == "":
            raise ValueError('give the program and its arguments as a list, such as ["python", "{{folder}}/agent.py"]')
        return value

    @field_validator("protocols", mode="before")
    @classmethod
    def _protocols(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            value = {str(name): str(name).strip().lower() for name in (value if isinstance(value, list) else [value])}
        named = {name.strip().lower(): own for name, own in value.items()}
        if unknown := next((name for name in named if name not in PROTOCOLS), None):
            raise ValueError(f"'{unknown[:200]}' is none of {', '.join(PROTOCOLS)}")
        return named

    def templates(self) -> Iterator[tuple[Place, str]]:
        """Each text that may hold placeholders, and the keys that lead to it."""
        yield from ((("command",), word) for word in self.command)
        yield from ((("smoke",), word) for word in self.smoke)
        yield from ((("env", name), text) for name, text in self.env.items())
        yield from ((("files", name), text) for name, text in self.files.items())


def read_manifest(path: Path) -> Manifest:
    file = TomlFile(path)
    values: dict[str, Any] = {}
    spelt: dict[str, str] = {}

    def refuse(message: str, name: str, *more: str) -> InputError:
        return file.refuse(message, spelt[name], *more)

    for key, value in file.table.items():
        name = plain_name(key)
        values[name], earlier, spelt[name] = value, spelt.get(name), key
        if name not in Manifest.model_fields:
            flat = " Only [env] and [files] are headings." if isinstance(value, dict) else ""
            raise refuse(f"unknown key '{key}'.{suggest(name, Manifest.model_fields)}{flat}", name)
        if earlier:
            raise refuse(f"'{key}' sets the same as '{earlier}'. Remove one.", name)
        if name in ("env", "files", "protocols") and isinstance(value, dict):
            for lost in filter(Manifest.model_fields.__contains__, value):
                raise refuse(f"'{lost}' stands under [{key}]. Move it above the first [heading].", name, lost)
    try:
        manifest = Manifest.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
        if error["type"] == "missing":
            raise InputError(f"{path}: {place[0]} is missing. An agent needs name, protocols and command.") from None
        reason = reason_of(error).replace("tuple", "list").replace("dictionary", "table")
        if place[0] == "files" and isinstance(error["input"], dict):
            reason = "put the file's name in quotes, and give its text"
        given = f" cannot be {error['input'][:200]!r}" if isinstance(error["input"], str) else ""
        raise refuse(f"{'.'.join(place)}{given}: {reason}.", *place) from None
    for where, message in _faults(manifest):
        raise refuse(message, *where)
    return manifest


def _faults(manifest: Manifest) -> Iterator[tuple[Place, str]]:
    for place, text in manifest.templates():
        for name in names_in(text):
            if name not in NAMES and not name.startswith(HOST):
                known = f"Use {', '.join(NAMES)} or {HOST}NAME."
                yield place, f"unknown placeholder {{{{{name}}}}}.{suggest(name, NAMES)} {known}"
            if name == "folder" and not manifest.folder:
                yield place, '{{folder}} is used, and there is none. Add folder = "." for the one that holds this file.'
            if name in ("instruction", "system_prompt") and not _stays_text(manifest, place, text):
                how = f"Make it an argument of its own, put it in one of [files], or use {{{{{name}_file}}}}."
                yield place, f"{{{{{name}}}}} cannot stand there, where it might not stay text. {how}"
    if any(map(names_in, manifest.setup)):
        yield ("setup",), "setup takes no placeholders. It runs in the agent's folder, with allow_env's variables."
    if (manifest.aliases or manifest.side_models) and not manifest.protocols:
        yield ("protocols",), "an agent with aliases or side models needs a protocol."


def _stays_text(manifest: Manifest, place: Place, text: str) -> bool:
    if place[0] != "command":
        return place[0] == "files"
    at = manifest.command.index(text)
    before = [PurePosixPath(word).name for word in manifest.command[max(at - 2, 0) : at]]
    is_script = len(before) == 2 and before[0] in _SHELLS and re.fullmatch(r"-\w*c", before[1])
    return bool(at and not is_script and re.fullmatch(r"(--[\w-]+=)?\{\{[\w ]+\}\}", text))
