"""Errors named by what failed. Each message is written for the user and is shown without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.records.varied import VariedField


class EvenhandError(Exception):
    exit_status = 1


class InputError(EvenhandError):
    """Something the user gave cannot be used. Nothing has been spent."""

    exit_status = 2
    option: str | None = None
    """The recipe's option that it is about, where that is known."""


class KeyMismatchError(EvenhandError):
    """Results that are not alike would have been mixed."""

    exit_status = 4

    def __init__(self, message: str, fields: "Sequence[VariedField]" = ()) -> None:
        super().__init__(message)
        self.fields = fields
        """Those of the key that a comparison was refused for."""


class SandboxError(EvenhandError):
    """The sandbox itself failed, as opposed to the code inside it."""


class OutageError(SandboxError):
    """The machine under the sandbox failed: its disk is full, or its engine is gone. No agent is suspected of that."""


class AgentCrashError(EvenhandError):
    """The agent's own code failed, as opposed to Evenhand's."""


class ServiceUnavailableError(EvenhandError):
    """An agent's service could not be reached, or would not take the request, so it made no attempt."""


class SetupError(EvenhandError):
    """The agent is set up wrongly, which says nothing of how good it is."""

    exit_status = 3


class StoreError(EvenhandError):
    """Evidence could not be written."""


class LostSnapshotError(StoreError):
    """A snapshot is missing or damaged."""


class DamageError(InputError):
    """A run's database is missing, garbled, or older than the run."""


def outage_in(error: BaseException | None) -> str | None:
    """Describe the machine's fault that this error is, or was raised from. Return None if there is none."""
    while error:
        if isinstance(error, OutageError):
            return str(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
        error = error.__cause__
    return None


@contextmanager
def about(option: str) -> Iterator[None]:
    """Attribute an InputError in this block to an option, unless the error already names one."""
    try:
        yield
    except InputError as error:
        error.option = error.option or option
        raise


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests a spelling for a misspelt name, or an empty string."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
