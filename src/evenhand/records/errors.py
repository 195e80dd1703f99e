"""Errors named by what failed. Each message is written for the user and is shown without a traceback."""

import difflib
from collections.abc import Iterable


class EvenhandError(Exception):
    exit_status = 1


class InputError(EvenhandError):
    """Something the user gave cannot be used. Nothing has been spent."""

    exit_status = 2


class KeyMismatchError(EvenhandError):
    """Results that are not alike would have been mixed."""

    exit_status = 4


class SandboxError(EvenhandError):
    """The sandbox itself failed, as opposed to the code inside it."""


class AgentCrashError(EvenhandError):
    """The agent's own code failed, as opposed to Evenhand's."""


class StoreError(EvenhandError):
    """Evidence could not be written."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt name, or nothing."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
