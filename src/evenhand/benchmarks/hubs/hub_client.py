"""Listing and downloading a Hugging Face data set's files. Only huggingface_hub sees the user's token."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from evenhand.records.base import Record, digest
from evenhand.records.errors import InputError
from evenhand.store import home

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_FORM = "Write hf://datasets/ORG/NAME[@REV][/PATH], such as hf://datasets/openai/gsm8k."
_ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[\w.-]+|[\w.%+-]+))?(?:/(?P<path>[^\x00-\x1f]*))?"
)
_SIGN_IN = "Set HF_TOKEN to your access token, or run `hf auth login`."
_SILENT_SECONDS = 30


class Address(NamedTuple):
    repository: str
    revision: str
    path: str
    """A file, a folder or a pattern. Empty for the whole data set."""

    def __str__(self) -> str:
        return f"hf://datasets/{self.repository}@{self.revision}/{self.path}".removesuffix("/")


class Listing(Record):
    """A data set at one commit."""

    commit: str
    sizes: dict[str, int]
    """Of each file, by its path."""
    configs: Any = None
    """The subsets and splits that its card declares."""


class UnreachableError(InputError):
    """The Hub gave no answer, as opposed to refusing."""


def parse(given: str) -> Address:
    if not (found := _ADDRESS.fullmatch(given)):
        raise InputError(f"That is not the address of a Hugging Face data set. {_FORM}")
    return Address(found["repository"], unquote(found["revision"] or "main"), (found["path"] or "").strip("/"))


def cache() -> Path:
    return home.cache() / "huggingface"


def last_listing(address: Address) -> Listing | None:
    """What the Hub last said of this revision."""
    with suppress(OSError, ValueError):
        return Listing.model_validate_json(_listing_file(address).read_bytes())
    return None


def listing(address: Address) -> Listing:
    """A commit is asked for once. A branch or a tag is asked for each time, and is as last seen without a network."""
    known = last_listing(address)
    if known and known.commit == address.revision:
        return known
    try:
        with _hub(address) as hub:
            info = hub.dataset_info(
                address.repository, revision=address.revision, files_metadata=True, timeout=_SILENT_SECONDS
            )
    except UnreachableError:
        if known:
            return known
        raise
    if not re.fullmatch("[0-9a-f]{40}", info.sha or ""):
        raise InputError(f"The Hub named no commit of {address.repository}. Is HF_ENDPOINT right?")
    found = Listing(
        commit=str(info.sha),
        sizes={file.rfilename: file.size or 0 for file in info.siblings or ()},
        configs=info.card_data.get("configs") if info.card_data else None,
    )
    for revision in (found.commit, address.revision):
        path = _listing_file(address._replace(revision=revision))
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
            draft.write(found.model_dump_json())
        Path(draft.name).replace(path)
    return found


def download(address: Address, to: Path) -> None:
    """Download one file. Nothing appears at `to` until it is whole."""
    print(f"Downloading {address}", file=sys.stderr, flush=True)
    to.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=to.parent) as scratch, _hub(address) as hub:
        found = hub.hf_hub_download(
            address.repository, address.path, repo_type="dataset", revision=address.revision, local_dir=scratch
        )
        Path(found).replace(to)


def _listing_file(address: Address) -> Path:
    return cache() / "listings" / f"{digest([address.repository, address.revision])}.json"


@contextmanager
def _hub(address: Address) -> Iterator["HfApi"]:
    """The client, with its errors in our words. None of its own text is passed on, since a header may be in it."""
    from huggingface_hub import HfApi, constants, errors

    constants.HF_HUB_DISABLE_TELEMETRY = True
    name = address.repository
    try:
        yield HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None, library_name="evenhand")
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms at https://huggingface.co/datasets/{name}. {_SIGN_IN}"
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(f"The Hub has no data set {name}, or it is private. For a private one: {_SIGN_IN}") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name} has no branch, tag or commit '{address.revision}'.") from None
    except errors.HFValidationError:
        raise InputError(f"'{name}' cannot be a data set's name. {_FORM}") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403):
            raise InputError(f"The Hub refused your token for {name}, with status {status}. {_SIGN_IN}") from None
        kind = InputError if status < 429 else UnreachableError
        raise kind(f"The Hub answered with status {status} for {address}.") from None
    except Exception as error:
        # Its HTTP library, and so the classes of these errors, changes with its version.
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from error
        raise UnreachableError(
            f"Cannot get {name} from the Hugging Face Hub: {type(error).__name__}. "
            "Check the network, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE."
        ) from None
