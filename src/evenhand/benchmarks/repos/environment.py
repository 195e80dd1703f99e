"""Building a repository's environment once, and opening sandboxes that have it and a task's code."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

from evenhand.benchmarks.repos.inside.rules import NODE_RUNNERS, PYTHON_RUNNERS, WORKDIR
from evenhand.benchmarks.repos.inside.tidy import dependency_folders
from evenhand.benchmarks.repos.task import INSIDE, Code, RepoTask, Setup
from evenhand.records.box import Access, Box, Environment, Host, Mount
from evenhand.records.errors import InputError, SandboxError
from evenhand.records.sandbox import Limits, Ran
from evenhand.sandbox.layout import HOME
from evenhand.sandbox.view import PATH
from evenhand.store import builds
from evenhand.store.home import cache as cache_folder
from evenhand.store.home import home as data_folder

FORMAT = 1
"""The version of the layout of a build."""
STEP_SECONDS = 900
VENV = "/opt/venv"
_ADDED_TO_PATH = f"{VENV}/bin:{WORKDIR}/node_modules/.bin"
_CONDA_PATH = "/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:" + PATH.partition(":")[2]
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
_PUBLIC_SETTINGS = (
    *("alternatives", "ld.so.cache", "os-release", "passwd", "group", "hosts", "resolv.conf", "nsswitch.conf"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "java*", "maven/m2.conf", "maven/logging"),
)
_USER_SETTINGS = (".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".npmrc", ".netrc", ".m2/settings.xml")
_REMOVE_SOURCES = f"cd {WORKDIR} && if [ -d .git ]; then git ls-files -z | xargs -0r rm -rf --; fi"
# pytest rewrites its plugins' modules, and where they are read-only would do so again at each start.
_WARM_UP = "(cd / && python -m pytest -c /dev/null --noconftest -p no:cacheprovider --markers) >/dev/null 2>&1 || :"


@dataclass(frozen=True)
class Built:
    environment: Environment
    online: Environment
    """The same, for tests that need the network."""
    mounts: Sequence[Mount]
    digest: str


def wanted(setup: Setup, name: str) -> Environment:
    """What a sandbox is chosen by. Without an image, bubblewrap comes first."""
    return Environment(name=name, image=setup.image, portable=not setup.image)


class Environments:
    """The environments of some tasks, in one sandbox."""

    def __init__(self, host: Host, hidden: Sequence[Path] = ()) -> None:
        if not host.isolated:
            raise InputError(f"Repository tasks run at {WORKDIR}, and so need --sandbox bubblewrap or docker.")
        # A build in the cache could not be mounted from within a hidden folder.
        self.hidden = tuple(path for path in hidden if not cache_folder().resolve().is_relative_to(path))
        self.host, self.toolchain = host, dict[str, str]()
        self.built: dict[Setup, Built] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="evenhand-repos-")
        self._pack = lru_cache(maxsize=4)(_read_pack)

    def close(self) -> None:
        self._scratch.cleanup()

    async def build(self, setup: Setup) -> Built:
        if setup not in self.built:
            self.toolchain = await self.host.preflight()
            environment, mounts, digest = await (self._image if self.host.images else self._on_host)(setup)
            self.built[setup] = Built(environment, replace(environment, network=True), mounts, digest)
        return self.built[setup]

    @asynccontextmanager
    async def open(self, task: RepoTask, access: Access | None = None, *, online: bool = False) -> AsyncIterator[Box]:
        """Open a sandbox whose work folder is a repository with the task's commit and nothing later."""
        built, access = self.built[task.setup], access or Access(hidden=self.hidden)
        pack = b"" if task.setup.published else await asyncio.to_thread(self._pack, task.code)
        environment = built.online if online else built.environment
        async with self.host.open(environment, replace(access, mounts=(*access.mounts, *built.mounts))) as box:
            ran = await step(box, "adopt" if task.setup.published else "checkout", task.code.commit, stdin=pack)
            if ran.failed:
                raise SandboxError(f"The code of {task.id} could not be laid out in {WORKDIR}. {last_words(ran)}")
            yield box

    async def _image(self, setup: Setup) -> tuple[Environment, Sequence[Mount], str]:
        environment = Environment(
            name=setup.image or "the repository",
            workdir=WORKDIR,
            env={"PYTHONHASHSEED": "0", "LANG": "C.UTF-8"},
            memory_mb=8192,
            build_seconds=builds.COMMAND_SECONDS,
        )
        if setup.published:
            env = {**environment.env, "PATH": _CONDA_PATH} if setup.runner in PYTHON_RUNNERS else environment.env
            environment = replace(environment, image=setup.image, env=env)
        else:
            context = Path(tempfile.mkdtemp(dir=self._scratch.name))
            await asyncio.to_thread(write_context, setup, context)
            environment = replace(environment, context=context)
        return environment, (), await self.host.prepare(environment)

    async def _on_host(self, setup: Setup) -> tuple[Environment, Sequence[Mount], str]:
        env = {"PATH": f"{_ADDED_TO_PATH}:{HOME}/.local/bin:{PATH}"}
        environment = Environment(name="the repository", workdir=WORKDIR, env=env)
        if not setup.line:
            return environment, (), ""
        ask = "import os, sys; print(os.path.realpath(sys.executable), sys.base_prefix, sys.version, sep='\\n')"
        ran = await self.host.run(["python3", "-c", ask], Limits(seconds=60, memory_mb=512, processes=8, disk_mb=8))
        python = ran.stdout.decode().splitlines()
        assert setup.code
        inputs = [FORMAT, "repository", setup.line, setup.code.commit, _wants_python(setup), python]
        notice = f"Setting up the repository with `{setup.line}`."
        folder, digest = await asyncio.to_thread(builds.built, inputs, lambda at: _set_up(setup, python, at), notice)
        mounts = [Mount(folder / host, inside) for host, inside in json.loads((folder / "mounts.json").read_text())]
        return replace(environment, context=folder / "work"), mounts, digest


def _read_pack(code: Code) -> bytes:
    try:
        return code.pack()
    except (OSError, InputError) as error:
        raise SandboxError(f"The code at {code.commit[:12]} cannot be read: {error}") from error


@cache
def _script() -> str:
    return (INSIDE / "repo.sh").read_text()


async def step(box: Box, *arguments: str, stdin: bytes = b"") -> Ran:
    """Run one of repo.sh's steps."""
    return await box.exec(["bash", "-c", _script(), "repo.sh", *arguments], stdin=stdin, seconds=STEP_SECONDS, cwd="/")


def last_words(ran: Ran, most: int = 1200) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", ran.printed).strip()[-most:] or f"It {ran.ending}."


# Under Docker


def write_context(setup: Setup, folder: Path) -> None:
    """Write what Docker builds the shared image from."""
    usual = "node:22" if setup.runner in NODE_RUNNERS else "maven:3" if setup.runner == "maven" else "python:3.12"
    lines = [
        f"FROM {setup.image or usual}",
        "USER root",
        "RUN (command -v git && command -v python3) || (apt-get update && apt-get install -y git python3)",
        f"ENV PATH={_ADDED_TO_PATH}:$PATH PYTHONHASHSEED=0",
        f"WORKDIR {WORKDIR}",
        "COPY setup /tmp/setup",
    ]
    (folder / "setup").mkdir()
    for name in ("repo.sh", "tidy.py"):
        shutil.copyfile(INSIDE / name, folder / "setup" / name)
    script = ["set -e"]
    if setup.line and setup.code:
        (folder / "setup/setup.pack").write_bytes(setup.code.pack())
        (folder / "setup/line.sh").write_text(f"{setup.line}\n")
        script += [f"bash /tmp/setup/repo.sh checkout {setup.code.commit} </tmp/setup/setup.pack"]
        script += ["bash -e /tmp/setup/line.sh"]
    script += [_REMOVE_SOURCES, "python3 /tmp/setup/tidy.py", "rm -rf /tmp/setup /var/tmp/evenhand"]
    (folder / "setup/run.sh").write_text("\n".join([*script, ""]))
    (folder / "Dockerfile").write_text("\n".join([*lines, "RUN bash /tmp/setup/run.sh", ""]))


# Under bubblewrap


def _wants_python(setup: Setup) -> bool:
    return setup.runner not in (*NODE_RUNNERS, "maven")


def _set_up(setup: Setup, python: Sequence[str], build: Path) -> str:
    """Run the line with the network, at the paths that a task's sandbox has, and keep what it installs."""
    assert setup.line
    assert setup.code
    work, home, venv, scratch = (build / name for name in ("work", "home", "venv", "scratch"))
    for folder in (work, home, venv, scratch, build / "kept"):
        folder.mkdir()
    (scratch / "setup.pack").write_bytes(setup.code.pack())
    for name in ("repo.sh", "tidy.py"):
        shutil.copyfile(INSIDE / name, scratch / name)
    (scratch / "line.sh").write_text(f"{setup.line}\n")
    script = [
        f"bash /var/tmp/repo.sh checkout {setup.code.commit} </var/tmp/setup.pack",
        # Debian's Python comes without pip unless python3-venv is installed, and not every line needs it.
        *([f'"$0" -m venv {VENV} || "$0" -m venv --without-pip {VENV}'] if _wants_python(setup) else []),
        "bash -e /var/tmp/line.sh",
        *([_WARM_UP] if setup.runner == "pytest" else []),
        _REMOVE_SOURCES,
        '"$0" -I -S /var/tmp/tidy.py',
    ]
    settings = [name for name in _USER_SETTINGS if setup.trusted and (Path.home() / name).is_file()]
    command = [
        *(shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--share-net", "--cap-drop", "ALL"),
        *("--uid", "1000", "--gid", "1000", "--die-with-parent", "--new-session"),
        *_view(python, trusted=setup.trusted),
        *("--bind", work, WORKDIR, "--bind", home, HOME, "--bind", venv, VENV, "--bind", scratch, "/var/tmp"),
        *(part for name in settings for part in ("--ro-bind", Path.home() / name, f"{HOME}/{name}")),
        *("--chdir", WORKDIR, "--", "bash", "-ec", "\n".join(script), python[0]),
    ]
    try:
        builds.run(command, build, _variables(trusted=setup.trusted))
    except InputError as error:
        log = str(error).rpartition(f"{python[0]}` ")[2]
        hint = "" if setup.trusted else "\nIf it needs this machine's files or logins, give the line with --setup."
        raise InputError(f"The set-up `{setup.line}` {log}{hint}") from None
    for name in settings:
        if (home / name).resolve().is_relative_to(home):
            (home / name).unlink(missing_ok=True)
    shutil.rmtree(scratch)
    mounts = [("venv", VENV)]
    mounts += [(f"home/{path.name}", f"{HOME}/{path.name}") for path in sorted(home.iterdir()) if _has_files(path)]
    for number, folder in enumerate(list(dependency_folders(work))):
        mounts.append((f"kept/{number}", f"{WORKDIR}/{folder.relative_to(work)}"))
        folder.rename(build / "kept" / str(number))
    (build / "mounts.json").write_text(json.dumps(mounts))
    return builds.installed_hash(build)


def _has_files(path: Path) -> bool:
    return not path.is_symlink() and (path.is_file() or any(files for _, _, files in os.walk(path)))


def _view(python: Sequence[str], *, trusted: bool) -> Iterator[str | Path]:
    """What the set-up sees of this machine."""
    if trusted:
        own = ("proc", "dev", "sys", "tmp", WORKDIR[1:])
        tops = [top for top in Path("/").iterdir() if top.name not in own]
        # These three hold a folder of the build's own, so they are put together anew.
        shown = [one for top in tops for one in (top.glob("*") if top.name in ("opt", "home", "var") else [top])]
        shown = [path for path in shown if str(path) not in (VENV, HOME, "/var/tmp")]
    else:
        shown = [Path("/", name) for name in _SYSTEM]
        shown += [path for name in _PUBLIC_SETTINGS for path in Path("/etc").glob(name)]
        if not Path(python[0]).is_relative_to("/usr"):
            shown += [Path(python[0]), *(Path(python[1], name) for name in ("lib", "lib64", "include"))]
    yield from ("--bind", "/tmp", "/tmp") if trusted else ("--tmpfs", "/tmp")
    for path in shown:
        if path.is_symlink() and not path.is_relative_to("/etc"):
            yield from ("--symlink", path.readlink(), path)
        elif os.access(path, os.R_OK):
            yield from ("--ro-bind", path, path)
    # Evenhand's providers and its server's token are none of the set-up's business.
    for path in (data_folder().resolve() / name for name in ("providers.sqlite", "token")):
        if trusted and path.is_file():
            yield from ("--ro-bind", os.devnull, path)
    yield from ("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev")


def _variables(*, trusted: bool) -> dict[str, str]:
    given = builds.variables()
    path = f"{_ADDED_TO_PATH}:{PATH}" + (f":{given.get('PATH', '')}" if trusted else "")
    if not trusted:
        public = re.compile(r".*_(PROXY|INDEX_URL|REGISTRY|CERT|CERT_FILE|CA_BUNDLE|CA_CERTS)", re.IGNORECASE)
        given = {name: value for name, value in given.items() if public.fullmatch(name) and "@" not in value}
    given = {name: value for name, value in given.items() if not name.startswith(("XDG_", "TMPDIR"))}
    own = {"PATH": path, "HOME": HOME, "LANG": "C.UTF-8", "VIRTUAL_ENV": VENV, "MAVEN_OPTS": f"-Duser.home={HOME}"}
    return given | own
