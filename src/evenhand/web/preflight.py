"""Run a review in a process of its own, since it runs the user's code and may build images for minutes."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout, suppress

import orjson
from pydantic import TypeAdapter, ValidationError

from evenhand.records.errors import EvenhandError
from evenhand.records.text import printable
from evenhand.web.child import command
from evenhand.web.errors import BusyError
from evenhand.web.launch import JobSpec
from evenhand.web.review import JobReview, review

AT_ONCE, SECONDS, SECONDS_IN_LINE = 4, 1800, 10
_REVIEWS = TypeAdapter(list[JobReview])


class Preflights:
    """Limits how many reviews run at once."""

    def __init__(self) -> None:
        self._room = asyncio.Semaphore(AT_ONCE)

    async def review(self, specs: Sequence[JobSpec]) -> list[JobReview]:
        try:
            async with asyncio.timeout(SECONDS_IN_LINE):
                await self._room.acquire()
        except TimeoutError:
            raise BusyError(f"{AT_ONCE} reviews are under way already. Try again when one has ended.") from None
        with ExitStack() as stack:
            stack.callback(self._room.release)
            pipe = asyncio.subprocess.PIPE
            child = await asyncio.create_subprocess_exec(*command(__name__), stdin=pipe, stdout=pipe, stderr=pipe)
            try:
                async with asyncio.timeout(SECONDS):
                    out, err = await child.communicate(orjson.dumps([spec.options for spec in specs]))
                return _REVIEWS.validate_json(out.rpartition(b"\n")[2])
            except TimeoutError:
                raise EvenhandError(f"The preflight did not end within {SECONDS // 60} minutes.") from None
            except ValidationError:
                said = printable(err.decode(errors="replace").strip().rpartition("\n")[2][:500])
                raise EvenhandError(f"The preflight crashed: {said}") from None
            finally:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.wait()


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        found = [asyncio.run(review(JobSpec(options))) for options in orjson.loads(sys.stdin.buffer.read())]
    sys.stdout.buffer.write(b"\n" + _REVIEWS.dump_json(found))
