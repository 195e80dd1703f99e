"""Credentials from a cloud's own library, which may ask the network or run a program for them."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from evenhand.providers.adapter import UnsentError, blanked
from evenhand.records.errors import InputError
from evenhand.records.provider import Provider

T = TypeVar("T")

# Each library renews what it gives some minutes before that expires, so it is good for at least this long.
KEPT_SECONDS = 60.0
PATIENCE = 120
_OF_A_CLOUD = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_")


class CloudLogin(Generic[T]):
    """Keeps one cloud's credentials fresh. `find` imports its library, and returns a function that gives them."""

    def __init__(self, find: Callable[[], Callable[[], T]], how: str, secret_variables: tuple[str, ...]) -> None:
        self._find, self._how, self._secret_variables = find, how, secret_variables
        self._lock = threading.Lock()
        self._settings: dict[str, str] = {}
        self._source: Callable[[], T] | None = None
        self._latest: Future[T] | None = None
        self._asked_at = 0.0

    def require(self, provider: Provider) -> T:
        """Get the credentials before a run, or raise InputError. This blocks."""
        settings = {name: value for name, value in os.environ.items() if name.startswith(_OF_A_CLOUD)}
        with self._lock:
            if settings != self._settings:
                self._settings, self._source, self._latest = settings, None, None
        try:
            return self._ask().result(PATIENCE)
        except Exception as error:
            raise InputError(self._explained(provider, error)) from None

    async def current(self, provider: Provider) -> T:
        """Get the credentials during a run. Calls that need a renewal wait for the same one, off the event loop."""
        asked = self._ask()
        try:
            if asked.done():
                return asked.result()
            async with asyncio.timeout(PATIENCE):
                return await asyncio.wrap_future(asked)
        except Exception as error:
            raise UnsentError(503 if _passing(error) else 401, self._explained(provider, error)) from None

    def _ask(self) -> Future[T]:
        with self._lock:
            latest, now = self._latest, time.time()
            if latest is None or (latest.done() and (latest.exception() or now - self._asked_at >= KEPT_SECONDS)):
                self._latest, self._asked_at = (latest := Future()), now
                # Running, so that a waiter who is cancelled does not cancel it for the others.
                latest.set_running_or_notify_cancel()
                threading.Thread(target=self._renew, args=(latest,), daemon=True).start()
            return latest

    def _renew(self, asked: Future[T]) -> None:
        try:
            self._source = source = self._source or self._find()
            asked.set_result(source())
        except Exception as error:
            if not _passing(error):
                # The user may sign in again, which the old source would not see.
                self._source = None
            asked.set_exception(error)

    def _explained(self, provider: Provider, error: Exception) -> str:
        keyed = (
            f"set {provider.key_env}" if provider.key_env else f"run: evenhand providers edit {provider.name} --ask-key"
        )
        if isinstance(error, ImportError):
            return (
                f"The provider '{provider.name}' has no API key that serves this model. To use the cloud's own "
                f"credentials, run: pip install 'evenhand[{provider.cloud}]'. For an API key, {keyed}"
            )
        secrets = [value for name in self._secret_variables if (value := os.environ.get(name))]
        said = " ".join(blanked(str(error) or type(error).__name__, secrets).split())[:500]
        return f"The provider '{provider.name}' has no working credentials. {self._how}, or {keyed}. The cause: {said}"


def _passing(error: BaseException | None) -> bool:
    """Return whether the token service was unreachable or busy, which says nothing of the credentials."""
    for _ in range(20):
        if error is None:
            break
        if isinstance(error, ConnectionError | TimeoutError | socket.gaierror) or getattr(error, "retryable", False):
            return True
        error = error.__cause__ or error.__context__
    return False
