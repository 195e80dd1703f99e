"""The one place where a user's file becomes text."""

import gzip
import json
import zlib
from pathlib import Path

from evenhand.records.errors import InputError

MAX_BYTES = 256 * 2**20


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The file's text, with `\\n` for every kind of line end."""
    return decode(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """The file's content, unpacked if its name ends in `.gz`."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path.expanduser(), "rb") as file:
            raw = file.read(limit + 1)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give a file.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}.") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(raw) > limit:
        raise InputError(f"{path} is larger than the limit of {limit / 2**20:g} MiB.")
    return raw


def decode(raw: bytes, path: Path) -> str:
    # UTF-8, -16 and -32 can be told apart for certain. Older encodings cannot, and a guess would change questions.
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not {error.encoding.upper()} text. "
            'Save the file with the encoding UTF-8 (in Excel, as "CSV UTF-8" or as .xlsx).'
        ) from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds NUL bytes. Save it as plain text in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
