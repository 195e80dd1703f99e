"""Building and fetching images. From then on, each is known by its digest alone."""

import asyncio
import hashlib
import re
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from evenhand.records.box import DEFAULT_IMAGE, Environment
from evenhand.records.errors import SandboxError
from evenhand.sandbox.docker import compose
from evenhand.sandbox.docker.compose import MAIN, Config
from evenhand.sandbox.docker.engine import COPY_SECONDS, Engine, complaint
from evenhand.sandbox.docker.tools import Tools
from evenhand.sandbox.layout import DEFAULT_WORKDIR

_LOG_LINES, _LOG_BYTES = 20, 4000
_SMALL_FILES, _SMALL_BYTES = 20, 2**16
_DIGEST = ("image", "inspect", "--format", "{{.Id}}", "--")

Built = Mapping[tuple[str, int, str], str]
"""Digests, by what is the same on every machine: whose environment it is, which of theirs, and the service."""


@dataclass(frozen=True)
class PreparedImages:
    digests: dict[str, str]
    """By service."""
    workdir: str | None
    config: Config | None = None
    """Compose's, if there is any."""
    tools: dict[Hashable, Tools] = field(default_factory=dict)
    """What has been learnt of its images' programs."""

    def __str__(self) -> str:
        named = " ".join(f"{service}={digest}" for service, digest in sorted(self.digests.items()))
        return named if len(self.digests) > 1 else self.digests[MAIN]


class Images:
    def __init__(self, engine: Engine, folder: Path, buildkit: bool) -> None:
        self._engine, self._folder = engine, folder
        self.without_python: set[str] = set()
        self.built: dict[tuple[str, int, str], str] = {}
        self.borrowed: Built = {}
        """Another machine's, which are used in place of a build."""
        self._environments: Counter[str] = Counter()
        self._tools: dict[Hashable, Tools] = {}
        self._once: dict[Hashable, asyncio.Task[Any]] = {}
        # Side by side, the classic builder gives equal steps different digests, and a later run finds only one of them.
        self._building = asyncio.Semaphore(4 if buildkit else 1)

    async def prepare(self, environment: Environment) -> PreparedImages:
        prepared: PreparedImages = await self._shared(environment, lambda: self._prepare(environment))
        return prepared

    def knows(self, environment: Environment) -> bool:
        return environment in self._once

    async def fetch(self, name: str, seconds: float = COPY_SECONDS, platform: str | None = None) -> str:
        return str(await self._shared((name, platform), lambda: self._fetch(name, seconds, platform)))

    async def aclose(self) -> None:
        for task in self._once.values():
            task.cancel()
        await asyncio.gather(*self._once.values(), return_exceptions=True)

    async def _shared(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        if key not in self._once:
            self._once[key] = asyncio.create_task(make())
        return await asyncio.shield(self._once[key])

    async def _prepare(self, environment: Environment) -> PreparedImages:
        config, workdir = None, environment.workdir
        self._environments[environment.name] += 1
        whose = environment.name, self._environments[environment.name]
        if compose.has(environment, compose.FILE):
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                config = await compose.resolve(self._engine, environment, Path(scratch))
            services = compose.plain(config["services"])
        elif environment.image:
            services = {MAIN: {"image": environment.image}}
        elif environment.context and compose.has(environment, "Dockerfile"):
            services = {MAIN: {"build": {"context": str(environment.context.resolve())}}}
        else:
            services, workdir = {MAIN: {"image": DEFAULT_IMAGE}}, workdir or DEFAULT_WORKDIR
        digests = {
            name: self.borrowed.get((*whose, name)) or await self._image(one, environment.build_seconds)
            for name, one in services.items()
        }
        self.built |= {(*whose, name): digests[name] for name, one in services.items() if one.get("build")}
        return PreparedImages(digests, workdir, config, self._tools)

    async def _image(self, service: Config, seconds: float) -> str:
        build, platform = service.get("build"), service.get("platform")
        if not build:
            return await self.fetch(service["image"], seconds, platform)
        context = await asyncio.to_thread(_content, Path(build["context"]))
        key = orjson.dumps([build | {"context": context}, platform], option=orjson.OPT_SORT_KEYS)
        tag = f"evenhand-task:{hashlib.sha256(key).hexdigest()[:24]}"
        return str(await self._shared(key, lambda: self._build(build, platform, tag, seconds)))

    async def _fetch(self, name: str, seconds: float, platform: str | None) -> str:
        if not (here := await self._engine.attempt(*_DIGEST, name)).exit_status:
            return here.stdout.decode().strip()
        options = [f"--platform={platform}"] if platform else []
        ran = await self._engine.attempt("pull", "--quiet", *options, "--", name, seconds=seconds)
        if ran.exit_status:
            raise SandboxError(f"The image {name} is not here, and cannot be pulled: {complaint(ran)}.")
        return await self._engine.call(*_DIGEST, name)

    async def _build(self, build: Config, platform: str | None, tag: str, seconds: float) -> str:
        inline = build.get("dockerfile_inline", "")
        options = {
            "file": "-" if inline else Path(build["context"], build.get("dockerfile", "Dockerfile")),
            "target": build.get("target"),
            "platform": platform,
        }
        arguments = [f"--build-arg={k}={v}" for k, v in build.get("args", {}).items() if v is not None]
        async with self._building:
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                ran = await self._engine.attempt(
                    *("build", "--force-rm", f"--tag={tag}", f"--iidfile={scratch}/digest", *arguments),
                    *(f"--{name}={value}" for name, value in options.items() if value),
                    build["context"],
                    stdin=inline.encode(),
                    seconds=seconds,
                )
                if ran.exit_status:
                    log = b"\n".join(_end(output) for output in (ran.stdout, ran.stderr)).decode(errors="replace")
                    raise SandboxError(f"Its image did not build. The log ends:\n{log.strip()}\n")
                digest = Path(scratch, "digest").read_text().strip()
        return await self._runnable(digest, tag)

    async def _runnable(self, digest: str, tag: str) -> str:
        """Return a digest by which the engine can run a built image.

        With containerd's image store, buildx before 0.36 names a digest that the engine does not know.

        The tag comes second, since another run may have moved it.
        """
        known = await self._engine.attempt(*_DIGEST, digest)
        return await self._engine.call(*_DIGEST, tag) if known.exit_status else digest


def _content(context: Path) -> str:
    """A hash of a small, flat folder, so that tasks with one Dockerfile share a build. Of another, its path."""
    with suppress(OSError):
        found = {path: path.lstat() for path in islice(context.iterdir(), _SMALL_FILES + 1)}
        plain = all(stat.S_ISREG(one.st_mode) and one.st_size <= _SMALL_BYTES for one in found.values())
        if plain and len(found) <= _SMALL_FILES:
            files = sorted((path.name, one.st_mode, path.read_bytes()) for path, one in found.items())
            return hashlib.sha256(repr(files).encode(errors="backslashreplace")).hexdigest()
    return str(context)


def _end(log: bytes) -> bytes:
    # The classic builder opens with a notice about itself.
    own = log.partition(b"\n\n")[2] if log.startswith(b"DEPRECATED") else log
    return b"\n".join(re.sub(rb"\x1b\[\d*m", b"", own[-_LOG_BYTES:]).splitlines()[-_LOG_LINES:])
