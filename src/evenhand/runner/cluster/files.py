"""Files over a link. The end that wants one pulls it, piece by piece."""

import secrets
from pathlib import Path

from evenhand.records.errors import StoreError
from evenhand.records.unit import Try
from evenhand.runner.cluster.link import CHUNK, Link
from evenhand.store.snapshots import Snapshots


def piece(path: Path, start: int) -> bytes | None:
    """None if there is no such file."""
    try:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(CHUNK)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error


async def pull(link: Link, into: Path, handler: str, *args: object) -> None:
    """The file is there whole, or not at all. One that the other end lacks is missed by whatever needs it."""
    draft = into.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        into.parent.mkdir(exist_ok=True)
        with draft.open("wb") as file:
            while (data := await link.ask(handler, *args, file.tell())) and file.write(data) == CHUNK:
                pass
        if data is not None:
            draft.replace(into)
    except OSError as error:
        raise StoreError(f"Cannot write in {into.parent}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


async def pull_snapshots(link: Link, folder: Path, job: int, tried: Try) -> None:
    """Those that the try names and the folder lacks."""
    for name in tried.archives:
        if not (path := Snapshots(folder).path(name)).exists():
            await pull(link, path, "snapshot", job, name)
