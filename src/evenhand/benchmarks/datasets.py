"""A built-in benchmark's data: downloaded once and checked by hash, or the user's own copy."""

import hashlib
import shutil
import sys
import tempfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, build_opener

from evenhand.benchmarks.hubs import hub_client
from evenhand.inputs.text import MAX_BYTES
from evenhand.providers.urls import tls_context
from evenhand.records.errors import InputError
from evenhand.store.home import cache

_SILENT_SECONDS = 30


@dataclass(frozen=True)
class Dataset:
    name: str
    url: str
    """https://..., or hf://datasets/ORG/NAME@COMMIT/PATH."""
    sha256: str
    filename: str
    alone: bool = True
    """False for one of several files, which `--data` can only give as a folder."""


def fetch(dataset: Dataset, data: Path | None) -> tuple[Path, tuple[str, ...]]:
    """Return the data set's file, and notes for the user. `data` is the user's own copy, if any."""
    if data is None:
        return _cached(dataset), ()
    try:
        path = _local(dataset, data.expanduser())
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"--data: {path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        found = _sha256(path)
    except OSError as error:
        raise InputError(f"--data: cannot read {data}: {error.strerror}.") from error
    if found == dataset.sha256:
        return path, ()
    return path, (
        f"{path} is not the published {dataset.name} file: its SHA-256 differs. "
        "If its problems differ too, the score cannot be compared with published ones.",
    )


def _local(dataset: Dataset, data: Path) -> Path:
    if data.is_file():
        return data
    if not data.is_dir():
        raise InputError(f"--data: there is no file or folder {data}.")
    for folder in (data, data / dataset.name.lower()):
        for name in (dataset.filename, dataset.filename.removesuffix(".gz")):
            if (folder / name).is_file():
                return folder / name
    how = "Give the file itself." if dataset.alone else f"It needs all the files of {dataset.name}."
    raise InputError(f"--data: the folder {data} does not hold {dataset.filename}. {how}")


def _cached(dataset: Dataset) -> Path:
    """The file in the cache, downloaded first if it is missing or damaged."""
    path = cache() / dataset.name / dataset.filename
    try:
        if not path.is_file() or _sha256(path) != dataset.sha256:
            _download(dataset, path)
    except (OSError, ValueError, HTTPException, InputError) as error:
        what = "it" if dataset.alone else f"a folder of all its files (`evenhand benchmarks {dataset.name}` lists them)"
        raise InputError(
            f"Cannot download {dataset.name} from {dataset.url}. "
            f"Get {dataset.filename} another way, and pass {what} with "
            f"--data PATH. The cause: {error}"
        ) from error
    return path


def _download(dataset: Dataset, path: Path) -> None:
    """Download a data set. Nothing appears at `path` until the whole file has the right hash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        if dataset.url.startswith("hf://"):
            hub_client.download(hub_client.parse(dataset.url), draft)
        else:
            _get(dataset.url, draft)
        if (found := _sha256(draft)) != dataset.sha256:
            raise ValueError(f"its SHA-256 is {found}, and should be {dataset.sha256}.")
        draft.replace(path)


def _get(url: str, path: Path) -> None:
    print(f"Downloading {url}", file=sys.stderr, flush=True)
    opener = build_opener(HTTPSHandler(context=tls_context()))
    try:
        with opener.open(url, timeout=_SILENT_SECONDS) as reply, path.open("wb") as file:
            shutil.copyfileobj(reply, file)
    except HTTPError as error:
        error.close()
        raise


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
