"""The relay, on a box's loopback. The tunnel runs in a container that shares only the box's network."""

from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from evenhand.records.box import DEFAULT_IMAGE
from evenhand.records.errors import SandboxError
from evenhand.sandbox import tunnel
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.engine import CHUNK
from evenhand.sandbox.docker.images import Images
from evenhand.sandbox.docker.leftovers import LABEL
from evenhand.sandbox.docker.single import BARE, NOBODY


class Tunnel:
    def __init__(self, images: Images, relay_url: str) -> None:
        self._images, self._relay_url = images, relay_url
        self._stack, self._port = AsyncExitStack(), 0

    async def open(self, main: Container) -> str:
        """Start the tunnel to the relay, and return its URL.

        On the Python of the box's image, and else of the default one. Opened again, it keeps its address.
        """
        await self.aclose()
        if main.image not in self._images.without_python:
            with suppress(SandboxError):
                return await self._on(main.image, main)
        url = await self._on(await self._images.fetch(DEFAULT_IMAGE), main)
        self._images.without_python.add(main.image)
        return url

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _on(self, image: str, main: Container) -> str:
        program, *arguments = tunnel.command(port=self._port)
        async with AsyncExitStack() as stack:
            starting = main.engine.started(
                *("run", "--rm", "--interactive", f"--label={LABEL}={main.box}", *BARE, f"--user={NOBODY}"),
                *(f"--network=container:{main.name}", "--memory=256m", "--workdir=/", f"--entrypoint={program}"),
                *(image, *arguments),
                stdin=None,
            )
            client = await stack.enter_async_context(starting)
            assert client.stdin and client.stdout and client.stderr
            try:
                url = await stack.enter_async_context(tunnel.over_stream(client.stdout, client.stdin, self._relay_url))
            except SandboxError as error:
                said = b"" if isinstance(error.__cause__, TimeoutError) else await client.stderr.read(CHUNK)
                raise SandboxError(f"{error} {said.decode(errors='replace').strip()}") from error
            self._stack, self._port = stack.pop_all(), urlsplit(url).port or 0
        return url
