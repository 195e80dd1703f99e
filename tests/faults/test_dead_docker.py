"""A Docker engine that dies. The test engine lives on: what ends is a socket of the test's own in front of it."""

import asyncio
import os
from contextlib import suppress

import pytest

import evenhand as api
from evenhand import Cause
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.store.home import home
from tests.dockers import things_of
from tests.real_parts import require_docker
from tests.runs import outcomes, recipe
from tests.tasks.making import CLOSED, task


class Front:
    def __init__(self, path, engine):
        self.path, self._engine, self._writers = path, engine, []
        self.fatal = None
        """Bytes on whose way to the engine it dies."""

    async def start(self):
        self._server = await asyncio.start_unix_server(self._serve, self.path)

    def die(self):
        self.fatal = None
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader, writer):
        theirs, to_engine = await asyncio.open_unix_connection(self._engine)
        self._writers += [writer, to_engine]
        await asyncio.gather(self._pour(reader, to_engine), self._pour(theirs, writer))
        writer.close()
        to_engine.close()

    async def _pour(self, reader, writer):
        with suppress(OSError, RuntimeError):
            while data := await reader.read(2**16):
                if self.fatal and self.fatal in data:
                    self.die()
                    return
                writer.write(data)
            writer.write_eof()


@pytest.fixture
async def front(tmp_path_factory, monkeypatch):
    require_docker()
    made = Front(tmp_path_factory.mktemp("front") / "sock", os.environ["DOCKER_HOST"].removeprefix("unix://"))
    await made.start()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{made.path}")
    yield made
    made.die()


def claims():
    return [path.stem for path in home().glob("docker/*/*.owner")]


def script(request):
    return Reply() if request.tool_results else Reply(tool_calls=(ToolCall("bash", {"command": "touch done # work"}),))


async def test_it_dies_under_the_agent_and_then_under_the_verifier(tmp_path, front):
    task(tmp_path / "task", CLOSED)
    async with ScriptedProvider(script) as provider:
        front.fatal = b"# work"
        settings = {"benchmark": str(tmp_path / "task"), "sandbox": "docker", "verifier": "fresh", "concurrency": 1}
        run = await api.run(recipe(tmp_path, provider, k=2, **settings))
        assert (outcomes(run.result), run.result.stop_cause) == ({"infrastructure": 1, "not_run": 1}, Cause.SANDBOX)
        assert "The Docker engine has stopped answering" in run.result.stop_reason
        with pytest.raises(api.InputError, match="Its engine does not answer") as refusal:
            await api.resume(run.folder)
        assert "?." not in str(refusal.value)
        (left,) = claims()

        await front.start()
        front.fatal = b'"/tests/test.sh"'
        result = (await api.resume(run.folder)).result
        assert (outcomes(result), result.stop_cause) == ({"infrastructure": 1, "not_run": 1}, Cause.SANDBOX)

        await front.start()
        before = len(provider.requests)
        assert (await api.resume(run.folder)).result.score.pass_rate == 1
    # The first unit's snapshot was graded, and only the second had the agent's two calls.
    assert len(provider.requests) - before == 2
    assert (claims(), await asyncio.to_thread(things_of, left)) == ([], [])
