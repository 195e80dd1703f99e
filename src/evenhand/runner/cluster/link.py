"""One connection between the coordinator and a worker, on which either can call the other.

Messages are pickles, as Dask's own are, so the other end must have shown its certificate first.
"""

import asyncio
import inspect
import itertools
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from evenhand.records.errors import EvenhandError, OutageError, outage_in

SILENCE = 120.0
"""After so many seconds without a word, the other end counts as lost."""
CHUNK = 2**18
"""Files and streams go in pieces, so that other messages get through between them."""
_BEATS, _HEADER = 12, 8

Handlers = Mapping[str, Callable[..., Any]]


class LinkLostError(EvenhandError):
    """The other end is gone."""


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.lost: str | None = None
        self._numbers = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, asyncio.Future[Any]] = {}

    def tell(self, name: str, *args: object) -> None:
        """Call a handler and go on. It runs before any that is called later. On a lost link, this does nothing."""
        self._send("call", 0, name, args)

    async def ask(self, name: str, *args: object, patience: float = 0) -> Any:
        """Call a handler for its result. Cancelling this cancels that, and waits `patience` seconds for its end."""
        if self.lost:
            raise LinkLostError(self.lost)
        number = next(self._numbers)
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        self._send("call", number, name, args)
        try:
            await asyncio.wait([answer])
        except asyncio.CancelledError:
            self._send("cancel", number)
            if patience:
                await asyncio.wait([answer], timeout=patience)
            raise
        finally:
            del self._asked[number]
        result, error = answer.result()
        if error:
            raise error
        return result

    async def serve(self, handlers: Handlers) -> None:
        """Until the link is lost, and whatever was running for the other end has ended."""
        beating = asyncio.create_task(self._beat())
        try:
            while not self.lost:
                message = await self._receive()
                # What was still on its way when the link was cut counts for nothing.
                if not self.lost:
                    self._take(handlers, *message)
        except TimeoutError:
            self.cut(f"it was silent for {SILENCE:g} s")
        except (OSError, EOFError):
            self.cut("its connection closed")
        except Exception as error:
            self.cut(f"a message from it could not be used: {error!r}")
        finally:
            self.cut("the run has ended")
            running: list[asyncio.Future[Any]] = [beating, *self._answering.values()]
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def cut(self, why: str) -> None:
        self.lost = self.lost or why
        self._writer.transport.abort()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_result((None, LinkLostError(self.lost)))

    def _take(self, handlers: Handlers, kind: str, number: int, *rest: Any) -> None:
        if kind == "answer" and number in self._asked:
            self._asked[number].set_result(rest)
        elif kind == "cancel" and number in self._answering:
            self._answering[number].cancel()
        elif kind == "call" and not number:
            handlers[rest[0]](*rest[1])
        elif kind == "call":
            try:
                result = handlers[rest[0]](*rest[1])
            except Exception as error:
                self._send("answer", number, None, _portable(error))
                return
            if inspect.isawaitable(result):
                self._answering[number] = asyncio.ensure_future(result)
                self._answering[number].add_done_callback(partial(self._answer, number))
            else:
                self._send("answer", number, result, None)

    def _answer(self, number: int, work: asyncio.Future[object]) -> None:
        del self._answering[number]
        if error := asyncio.CancelledError() if work.cancelled() else work.exception():
            self._send("answer", number, None, _portable(error))
        else:
            self._send("answer", number, work.result(), None)

    def _send(self, *message: object) -> None:
        if not self.lost and not self._writer.is_closing():
            data = pickle.dumps(message)
            with suppress(OSError):
                self._writer.write(len(data).to_bytes(_HEADER) + data)

    async def _receive(self) -> Any:
        async with asyncio.timeout(SILENCE):
            size = int.from_bytes(await self._reader.readexactly(_HEADER))
            return pickle.loads(await self._reader.readexactly(size))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(SILENCE / _BEATS)
            self._send("beat", 0)


def _portable(error: BaseException) -> EvenhandError:
    """Any other class may be unknown at the other end, or hold what must not go there."""
    if type(error).__module__ == EvenhandError.__module__ and isinstance(error, EvenhandError):
        return type(error)(str(error))
    if why := outage_in(error):
        return OutageError(why)
    return EvenhandError(f"{type(error).__name__}: {error}")
