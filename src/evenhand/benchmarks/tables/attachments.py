"""What a row gives the model beside its question: a context, earlier messages, images and tools. Also its group."""

import base64
import binascii
import hashlib
import json
import mimetypes
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evenhand.benchmarks.tables.choices import literal
from evenhand.benchmarks.tables.columns import OFF
from evenhand.graders import structured
from evenhand.inputs.rows import NestedCell, Row, Table, trimmed, typed
from evenhand.inputs.text import read_bytes
from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.records.problem import ChatMessage, Image
from evenhand.statistics.groups import joined

MAX_IMAGE = 20 * 2**20
_IMAGE_TYPES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_BARE_BASE64 = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/=\s]{30}")
_WHO = {"role", "from"}
_SPEAKERS = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_SPEAKERS |= {"assistant": "assistant", "model": "assistant", "gpt": "assistant", "ai": "assistant"}


def parts_of(cell: str) -> Any:
    """The list or the object in a cell, also where a CSV file holds it as text. None if it holds neither."""
    if isinstance(cell, NestedCell):
        return typed(cell)
    if not re.match(r"\s*[\[{]", cell):
        return None
    return literal(cell.strip()) if (found := structured.parsed(cell)) is structured.NO_JSON else found


class Attachments:
    """Reads them from a table's rows. `chosen` is `--columns`."""

    def __init__(self, table: Table, chosen: Mapping[str, str]) -> None:
        self._table, self._chosen = table, {role: name.lower() for role, name in chosen.items()}
        self._files: dict[Path, tuple[str, str]] = {}
        numbered = [name for name in table.columns if re.fullmatch(r"image_\d+", name) and "image" not in chosen]
        self.image_columns = [*filter(None, [table.roles.get("image")]), *numbered]
        # A column of that name may as well list tools in words.
        offers = "tools" in chosen or any(re.match(r"\s*(?:\[\s*)?\{", cell) for cell in self._column("tools"))
        self.tools_column = table.roles.get("tools", "") if offers else ""

    def _column(self, role: str) -> Iterator[str]:
        column = self._table.roles.get(role)
        return (row.cells.get(column, "") for row in self._table.rows) if column else iter(())

    def notes(self) -> Iterator[str]:
        roles = self._table.roles
        shown = {"context": roles.get("context"), "image": ", ".join(self.image_columns), "tools": self.tools_column}
        for role, column in shown.items():
            if column and role not in self._chosen:
                yield f"The column '{column}' is sent with each question. --columns {role}={OFF} leaves it out."

    def of(self, row: Row) -> dict[str, Any]:
        """The fields of the row's `Problem`."""
        found: dict[str, Any] = {}
        _, history, urls = self._chat(row) or ("", (), [])
        images = [self._image(row, url, "") for url in urls]
        for column in self.image_columns:
            images += [self._image(row, source, column) for source in _image_sources(row.cells.get(column, ""))]
        if column := self._table.roles.get("context", ""):
            found |= {"context": _context(row.cells.get(column, "")), "context_column": column}
        if self.tools_column:
            found["tools"] = tuple(self._tools(row))
        return found | ({"history": history, "images": tuple(images)} if history or images else {})

    @cached_property
    def groups(self) -> Sequence[str]:
        """Each row's group. Rows that share a value of the column `group`, a context or an image are in one."""
        roles, rows = self._table.roles, self._table.rows
        if self._chosen.get("group") == OFF or not (self.image_columns or roles.keys() & {"group", "context"}):
            return [""] * len(rows)
        shared = []
        for row in rows:
            named = trimmed(row.cells.get(roles.get("group", ""), ""))
            context = " ".join(_context(row.cells.get(roles.get("context", ""), "")).split())
            images = [source for column in self.image_columns for source in _image_sources(row.cells.get(column, ""))]
            names = [named if len(named) <= 80 else f"group {digest(named)[:12]}"]
            names += [context and f"context {digest(context)[:12]}", f"image {digest(images)[:12]}" if images else ""]
            shared.append([name for name in names if name])
        # A passage that every row has would join all the groups that the table names.
        everywhere = set(shared[0]).intersection(*shared) if len({*map(tuple, shared)}) > 1 else set()
        return [str(name or "") for name in joined([[n for n in names if n not in everywhere] for names in shared])]

    def question(self, row: Row) -> str | None:
        """The last message, if the row's question is a list of chat messages."""
        return chat[0] if (chat := self._chat(row)) else None

    def _chat(self, row: Row) -> tuple[str, tuple[ChatMessage, ...], list[Any]] | None:
        if "[" not in (cell := row.cells.get(self._table.roles["question"], "")):
            return None
        as_text = self._chosen.get("messages") != OFF and re.match(r"""\s*\[\s*\{\s*["']""", cell)
        parts = parts_of(cell) if isinstance(cell, NestedCell) or as_text else None
        if not (parts and isinstance(parts, list) and all(isinstance(p, dict) and p.keys() & _WHO for p in parts)):
            return None
        messages, urls = [], []
        for part in parts:
            who = _SPEAKERS.get(str(part.get("role", part.get("from"))).strip().lower())
            if who is None or part.get("tool_calls"):
                raise self._table.error(row, "a message must be the text of the system, the user or the assistant.")
            text, urls_in_it = self._content(row, part.get("content", part.get("value")))
            if urls_in_it and part is not parts[-1]:
                raise self._table.error(row, "only the last message may hold images.")
            urls += urls_in_it
            messages.append(ChatMessage.model_validate({"role": who, "text": text}))
        *history, last = messages
        if last.role != "user" or not last.text:
            raise self._table.error(
                row, "the last message must be the user's question. Give the answer its own column."
            )
        return last.text, tuple(message for message in history if message.text), urls

    def _content(self, row: Row, content: Any) -> tuple[str, list[Any]]:
        texts, urls = [], []
        for part in content if isinstance(content, list) else [content or ""]:
            if isinstance(part, dict) and (url := part.get("image_url") or part.get("image")):
                urls.append(url.get("url") if isinstance(url, dict) else url)
            elif isinstance(text := part.get("text") if isinstance(part, dict) else part, str):
                texts.append(text)
            # A chat template's mark for where an image of the row goes.
            elif not (isinstance(part, dict) and part.get("type") == "image" and self.image_columns):
                raise self._table.error(row, "a message holds something that is neither text nor an image.")
        return trimmed("\n".join(texts)), urls

    def _image(self, row: Row, source: Any, column: str) -> Image:
        source = source.strip() if isinstance(source, str) else ""
        try:
            if re.match("https?://", source):
                kind = mimetypes.guess_type(urlsplit(source).path)[0] or "image/jpeg"
                return Image(media_type=kind, source=source, hash=digest(source), column=column)
            if source.startswith("data:") or _BARE_BASE64.match(source):
                encoded = "".join(source.rpartition(",")[2].split())
                kind, hashed = _identified(base64.b64decode(encoded, validate=True))
                return Image(media_type=kind, source=f"data:{kind};base64,{encoded}", hash=hashed, column=column)
            beside = Path(row.file or self._table.source.partition(", sheet '")[0]).expanduser().absolute().parent
            path = beside / Path(source.replace("\\", "/")).expanduser()
            if path not in self._files:
                self._files[path] = _identified(read_bytes(path, MAX_IMAGE))
            return Image(media_type=self._files[path][0], source=str(path), hash=self._files[path][1], column=column)
        except (InputError, ValueError, RuntimeError, binascii.Error) as error:
            raise self._table.error(
                row,
                f"cannot use the image {source[:80]!r}. {str(error).rstrip('.')}. Give a path from the table's folder, "
                f"a URL or the image's bytes. If the column holds no images, give --columns image={OFF}.",
            ) from None

    def _tools(self, row: Row) -> Iterator[dict[str, Any]]:
        if not trimmed(cell := row.cells.get(self.tools_column, "")):
            return
        parts = parts_of(cell)
        for tool in parts if isinstance(parts, list) else [parts]:
            tool = tool["function"] if isinstance(tool, dict) and isinstance(tool.get("function"), dict) else tool
            if not isinstance(tool, dict) or not re.fullmatch(r"[\w-]{1,64}", str(tool.get("name") or ""), re.ASCII):
                raise self._table.error(
                    row,
                    'give the tools as a list such as [{"name": "search", "description": "", "parameters": {}}]. '
                    f"A name has up to 64 letters, digits, _ and -. If they are no tools, give --columns tools={OFF}.",
                )
            schema = tool.get("parameters") or tool.get("input_schema") or {"type": "object", "properties": {}}
            try:
                schema = structured.validator(
                    schema if isinstance(schema, str) else json.dumps(structured.without_nulls(schema))
                ).schema
            except (ValueError, TypeError) as error:
                raise self._table.error(
                    row, f"the parameters of '{tool['name']}' are no JSON Schema: {error}."
                ) from None
            yield {"name": str(tool["name"]), "description": str(tool.get("description") or ""), "parameters": schema}


def _context(cell: str) -> str:
    """A context as the model is shown it. A list of passages has a paragraph for each."""
    parts = parts_of(cell) if re.match(r"""\s*\[\s*["'\]]""", cell) else None
    if isinstance(parts, list) and all(isinstance(part, str) for part in parts):
        return "\n\n".join(filter(None, map(trimmed, parts)))
    return trimmed(cell)


def _image_sources(cell: str) -> list[Any]:
    """Each image of a cell. Hugging Face stores one as an object with `bytes` or a `path`."""
    parts = parts_of(cell) if isinstance(cell, NestedCell) or re.match(r"""\s*\[\s*["'\]]""", cell) else None
    each = parts if isinstance(parts, list) else [parts or trimmed(cell)]
    return [
        next(filter(None, map(one.get, ("bytes", "path", "url", "src"))), one) if isinstance(one, dict) else one
        for one in each
        if one
    ]


def _identified(content: bytes) -> tuple[str, str]:
    """An image's media type and hash."""
    if len(content) > MAX_IMAGE:
        raise ValueError(f"It is larger than the limit of {MAX_IMAGE // 2**20} MiB")
    if not (kind := next((kind for kind, start in _IMAGE_TYPES.items() if re.match(start, content)), None)):
        raise ValueError("It is not a PNG, JPEG, GIF or WebP image")
    return kind, hashlib.sha256(content).hexdigest()
