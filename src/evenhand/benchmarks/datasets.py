"""A built-in benchmark's data: downloaded once and checked by hash, or the user's own copy."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from evenhand.inputs.text import MAX_BYTES
from evenhand.records.errors import InputError
from evenhand.store.home import cache


@dataclass(frozen=True)
class Dataset:
    name: str
    url: str
    sha256: str
    filename: str
    alone: bool = True
    """False for one of several files, which `--data` can only give as a folder."""


def fetch(dataset: Dataset, data: Path | None) -> tuple[Path, tuple[str, ...]]:
    """The file, and what the user should know about it."""
    if data is None:
        return _download(dataset), ()
    try:
        path = _local(dataset, data.expanduser())
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"--data: {path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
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


def _download(dataset: Dataset) -> Path:
    import pooch

    try:
        return Path(pooch.retrieve(dataset.url, f"sha256:{dataset.sha256}", dataset.filename, cache() / dataset.name))
    except (OSError, ValueError) as error:
        what = "it" if dataset.alone else f"a folder of all its files (docs/{dataset.name}.md lists them)"
        raise InputError(
            f"Cannot download {dataset.name} from {dataset.url}. "
            f"Get {dataset.filename} another way, and pass {what} with "
            f"--data PATH. The cause: {error}"
        ) from error
