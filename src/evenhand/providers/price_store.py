"""The files under EVENHAND_HOME/prices: what the user stored, and what `evenhand prices update` fetched."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from filelock import FileLock
from pydantic import Field, ValidationError

from evenhand.inputs.text import read_text
from evenhand.records.base import Record
from evenhand.records.errors import InputError, StoreError
from evenhand.records.price import PriceOverride
from evenhand.records.provider import Route
from evenhand.store.folder import write_record
from evenhand.store.home import home

LARGEST_FILE = 32 * 2**20
MOST_TOKENS = 100_000_000
Tokens = Annotated[int, Field(ge=1, le=MOST_TOKENS)]


class StoredFile(Record):
    """A JSON file under EVENHAND_HOME/prices."""

    NAME: ClassVar[str]
    REMEDY: ClassVar[str] = "Run: evenhand prices reset"
    format: Literal[1] = 1

    @classmethod
    def path(cls) -> Path:
        return home() / "prices" / cls.NAME

    @classmethod
    def read(cls) -> Self:
        """Read the file. It is parsed again only when it has changed, so a server follows an update at no cost."""
        path = cls.path()
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        found: Self = _parsed(cls, path, (status.st_ino, status.st_mtime_ns, status.st_size))
        return found

    def write(self) -> None:
        write_record(self.path(), self)


@lru_cache(8)
def _parsed(kind: type[StoredFile], path: Path, state: tuple[int, ...]) -> Any:
    try:
        return kind.model_validate_json(read_text(path, LARGEST_FILE))
    except ValidationError as error:
        faults = error.errors(include_input=False)
        if any(fault["loc"] == ("format",) for fault in faults):
            raise InputError(f"{path} was written by a newer Evenhand. Upgrade this one.") from None
        where = ".".join(map(str, faults[0]["loc"]))
        raise InputError(f"{path} is damaged ({where or 'JSON'}: {faults[0]['msg']}). {kind.REMEDY}") from None


@contextmanager
def locked() -> Iterator[None]:
    """Hold the folder's lock, for reading a file and writing it back."""
    folder = home() / "prices"
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        with FileLock(folder / ".lock", timeout=30):
            yield
    except OSError as error:
        raise StoreError(f"Cannot write in {folder}: {error.strerror or error}.") from error


class ModelFacts(Record):
    """A model's price and limits, as far as they are stored."""

    price: PriceOverride | None = None
    context_window: Tokens | None = None
    max_output: Tokens | None = None
    date: str | None = None
    """When it was stored."""


class ModelFactsFile(StoredFile):
    """A file of facts about models."""

    providers: dict[str, dict[str, ModelFacts]] = Field(default_factory=dict)
    """By the provider's name in the registry, then by `model_id`."""

    def of(self, route: Route) -> ModelFacts:
        return self.providers.get(route.provider.name, {}).get(model_id(route.model)) or ModelFacts()

    def replacing(self, provider: str, models: dict[str, ModelFacts]) -> Self:
        providers = {name: its for name, its in (self.providers | {provider: models}).items() if its}
        return self.model_copy(update={"providers": providers})


class OwnModels(ModelFactsFile):
    """What the user has stored with `evenhand prices set`."""

    NAME = "own.json"
    REMEDY = "Mend it, or delete it and store your prices again."


class ReportedModels(ModelFactsFile):
    """The limits in the providers' own lists of models."""

    NAME = "limits.json"


class UpdatedList(StoredFile):
    """A copy of genai-prices' data."""

    NAME = "list.json"
    date: str = ""
    sha256: str = ""
    """Of the data as it came."""
    installed: str = ""
    """The version of genai-prices that was installed then."""
    providers: list[dict[str, Any]] = Field(default_factory=list)

    def __hash__(self) -> int:
        return hash(self.sha256)


def model_id(model: str) -> str:
    return model.removeprefix("models/")


def forget_provider(name: str) -> None:
    """Delete what is stored for a provider, since one that is added later under its name may have other prices."""
    for kind in (OwnModels, ReportedModels):
        if name in kind.read().providers:
            with locked():
                kind.read().replacing(name, {}).write()
