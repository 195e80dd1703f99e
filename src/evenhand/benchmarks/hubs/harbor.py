"""harbor:NAME[@VERSION]: a data set of Harbor's hub. Harbor itself downloads it, and it is kept under its hash."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from evenhand.benchmarks import tasks
from evenhand.inputs.text import read_bytes
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark
from evenhand.records.errors import InputError
from evenhand.store import home

HARBOR, SECONDS = "harbor==0.26.0", 3600
_SOURCE = re.compile(r"harbor:((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w.:+-]*))?(?:#([0-9a-f]{64}))?")
_QUIET = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "GIT_TERMINAL_PROMPT": "0"}
_PLAIN_OUTPUT = {"NO_COLOR": "1", "COLUMNS": "500", "TERM": "dumb"}


class Source(NamedTuple):
    name: str
    version: str | None
    hash: str | None

    @property
    def asked(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name


def load(recipe: Recipe) -> Benchmark:
    source = parse(recipe.benchmark)
    pin = None if source.hash else _pin_file(source, recipe.harbor_registry)
    try:
        folder = _fetch(source, pin, recipe.harbor_registry)
    except OSError as error:
        raise InputError(f"Cannot keep {source.asked} in {cache()}: {error}. EVENHAND_HOME moves it.") from error
    notes = [f"The tasks are harbor:{source.asked}#{folder.name}."]
    if pin:
        notes[0] += f" That is what came at first use; delete {pin} to ask the hub again."
    if (folder / "metric.py").exists():
        notes.append("The data set has a metric.py of its own, which is not run. Its published scores may use it.")
    return tasks.load_folder(folder, recipe, name=source.name.rpartition("/")[2], notes=notes, hidden=[cache()])


def anchored(recipe: Recipe) -> str:
    source = parse(recipe.benchmark)
    return f"harbor:{source.asked}#{source.hash or _pin_file(source, recipe.harbor_registry).read_text()}"


def parse(given: str) -> Source:
    if not (found := _SOURCE.fullmatch(given)):
        raise InputError(
            f"{given!r} names no data set of Harbor's hub. Write harbor:NAME[@VERSION], such as "
            "harbor:terminal-bench@2.0."
        )
    return Source(*found.groups())


def cache() -> Path:
    return home.cache() / "harbor"


def _pin_file(source: Source, registry: Path | None) -> Path:
    """The file that holds the hash of what this name first brought."""
    listed = hashlib.sha256(read_bytes(registry)).hexdigest() if registry else None
    return cache() / "pins" / digest([source.asked, listed])[:16]


def _fetch(source: Source, pin: Path | None, registry: Path | None) -> Path:
    wanted = source.hash or (pin.read_text() if pin and pin.is_file() else None)
    if wanted and (cache() / wanted).is_dir() and _hash(cache() / wanted) == wanted:
        return cache() / wanted
    (cache() / "pins").mkdir(parents=True, exist_ok=True)
    # Harbor keeps what a folder already holds, even of another version, so it gets an empty one.
    with tempfile.TemporaryDirectory(prefix=".", dir=cache()) as scratch:
        tree = _download(source, registry, Path(scratch))
        found = _hash(tree)
        if wanted and found != wanted:
            way = f"delete {pin}" if pin else "leave out #HASH"
            raise InputError(f"{source.asked} has changed: its hash was {wanted}, and is {found}. To take it, {way}.")
        folder = cache() / found
        if folder.is_dir() and _hash(folder) != found:
            shutil.rmtree(folder)
        # Another process may have put the same files there.
        with suppress(OSError):
            tree.rename(folder)
        if pin:
            Path(scratch, ".pin").write_text(found)
            Path(scratch, ".pin").replace(pin)
    return folder


def _download(source: Source, registry: Path | None, scratch: Path) -> Path:
    if registry and "/" in source.name:
        raise InputError(
            "Harbor asks its hub for a name like ORG/NAME, whatever --harbor-registry says. Leave one out."
        )
    command = [*_harbor(), "dataset", "download", source.asked, "--output-dir", str(scratch)]
    if registry:
        command += ["--registry-path", str(registry.expanduser().absolute())]
    print(f"Downloading {source.asked} with Harbor", file=sys.stderr, flush=True)
    try:
        done = subprocess.run(
            command,
            cwd=scratch,
            env=os.environ | _QUIET | _PLAIN_OUTPUT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=SECONDS,
        )
    except OSError as error:
        raise InputError(f"Cannot run {command[0]}: {error.strerror}. Check EVENHAND_HARBOR.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"Harbor took more than {SECONDS} s. Download the tasks, and give their folder.") from None
    tree = scratch / source.name.rpartition("/")[2]
    if done.returncode or not tree.is_dir():
        output = done.stdout.decode(errors="replace")
        errors = re.findall(r"\w*Error: .*", " ".join(output.split()))
        said = " ".join((errors[-1] if errors else output).split())[-1000:]
        raise InputError(f"Harbor could not download {source.asked}. It said: {said}")
    for path in tree.iterdir():
        if not path.resolve().is_relative_to(tree.resolve()):
            raise InputError(f"{path.name} is a link that leads out of {source.asked}.")
    return tree


def _harbor() -> list[str]:
    """The command. Harbor needs a newer Python than Evenhand and is far larger, so it has its own environment."""
    if own := os.environ.get("EVENHAND_HARBOR"):
        return [str(Path(own).expanduser().absolute()) if os.sep in own else own]
    if not find_spec("uv"):
        raise InputError(
            "A harbor: benchmark is downloaded by Harbor. Run `pip install 'evenhand[harbor]'`, "
            "or set EVENHAND_HARBOR to a harbor command that you have installed."
        )
    return [sys.executable, "-m", "uv", "tool", "run", "--python", ">=3.12", "--from", HARBOR, "harbor"]


def _hash(folder: Path) -> str:
    """The hash of each file's path and content, and of where each link leads."""
    contents = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            contents[name] = f"-> {path.readlink()}"
        elif path.is_file():
            with path.open("rb") as file:
                contents[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(ascii(sorted(contents.items())).encode()).hexdigest()
