"""Packing the files that a recipe names, and no others, for the workers."""

import mmap
import os
import re
import site
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from evenhand.agents.installed import agent_file
from evenhand.agents.installed.function import Function, find_module
from evenhand.agents.installed.manifest import read_manifest
from evenhand.agents.installed.packaged import sources_of
from evenhand.agents.installed.sources import Sources
from evenhand.benchmarks import datasets_of
from evenhand.benchmarks.datasets import fetch
from evenhand.benchmarks.hubs import huggingface
from evenhand.benchmarks.repos import is_mined, task_folders
from evenhand.benchmarks.tasks.benchmark import Tasks
from evenhand.benchmarks.tasks.files import READ
from evenhand.benchmarks.tasks.task import Task
from evenhand.cluster import certificates
from evenhand.cluster.arms import MODULES, api_keys
from evenhand.inputs.folders import tables_in
from evenhand.records.errors import InputError
from evenhand.runner.planning.modules import file_of
from evenhand.runner.planning.plan import Plan
from evenhand.runner.planning.plugins import is_file
from evenhand.store.folder import DATABASE

MAX_BYTES = 16 * 2**30


class Packer:
    """Packs each arm's files into an archive, without those that an earlier arm's archive holds."""

    def __init__(self) -> None:
        self._packed: set[Path] = set()
        self._size = 0

    def pack(self, plan: Plan, archive: IO[bytes]) -> dict[str, tuple[str, Path]]:
        """Pack the plan's files, and return where each option's file will be on a worker."""
        try:
            with tarfile.open(fileobj=archive, mode="w") as self._tar:
                moved = self._benchmark(plan) | self._agent(plan)
                for name, value in plan.recipe:
                    if isinstance(value, Path) and name not in (*moved, "failed_in"):
                        moved[name] = "", self._copy(value, _needed(plan, name, value))
                if plan.recipe.repo:
                    # git wants this folder, also where it is empty.
                    self._add(_folder(_mirrored(_git_folder(plan.recipe.repo) / "refs")))
                self._modules(plan)
            archive.flush()
        except OSError as error:
            raise InputError(f"Cannot pack {error.filename or 'files'} for the workers: {error.strerror}.") from error
        for key in api_keys(plan):
            _refuse_secret(archive, key, "a provider's API key, and would go to the workers. Take the key out.")
        _refuse_secret(archive, certificates.private_line(), "the cluster's certificate. Move it away.")
        return moved

    def _benchmark(self, plan: Plan) -> dict[str, tuple[str, Path]]:
        name, data = plan.recipe.benchmark, plan.recipe.data
        if (datasets := datasets_of(name)) and not (data and data.is_file()):
            for path, _ in (fetch(dataset, data) for dataset in datasets):
                self._file(path, Path("data", path.name))
            return {"data": ("", Path("data"))}
        # A worker has no token for a hub, and may have no way to one.
        if name.startswith("hf://"):
            name = str(huggingface.fetch(plan.recipe)[0])
        if not (is_file(name) or name.startswith(("git+", "harbor:"))):
            return {}
        if is_mined(Path(name)):
            files = (file for folder in task_folders(Path(name)) for file in folder.rglob("*") if file.is_file())
            return {"benchmark": ("", self._copy(Path(name), files))}
        if not isinstance(plan.benchmark, Tasks):
            tables = tables_in(Path(name)) if Path(name).is_dir() else [Path(name)]
            images = {image.path for problem in plan.benchmark.problems for image in problem.images}
            return {"benchmark": ("", self._copy(Path(name), [*tables, *filter(None, images)]))}
        tasks = plan.benchmark.tasks
        # A task is called after its folder, unless its task.toml has a name.
        places = [Path("tasks", task.folder.name if task.config.task else task.name) for task in tasks]
        if len(tasks) == 1 and tasks[0].config.task:
            places = [Path("tasks", "task")]
        for task, place in zip(tasks, places, strict=True):
            self._task(task, place)
        return {"benchmark": ("", places[0] if len(tasks) == 1 else Path("tasks"))}

    def _task(self, task: Task, place: Path) -> None:
        root = task.files.root
        waiting = [root / name for name in READ]
        while waiting:
            path = waiting.pop()
            own = place / path.relative_to(root)
            if own in self._packed or not os.path.lexists(path):
                continue
            member = self._tar.gettarinfo(path, str(own))
            if path.is_symlink():
                if path.exists() and path.resolve().is_relative_to(root):
                    waiting.append(path.resolve())
                    member.linkname = os.path.relpath(path.resolve(), path.parent)
                self._add(member)
            elif path.is_dir():
                self._add(member)
                waiting.extend(path.iterdir())
            elif path.is_file():
                self._file(path, own)

    def _agent(self, plan: Plan) -> dict[str, tuple[str, Path]]:
        name = plan.recipe.agent or ""
        if name.startswith("replay:"):
            path = Path(name.removeprefix("replay:"))
            return {"agent": ("replay:", self._copy(path, [path]))}
        if isinstance(program := getattr(plan.agent, "program", plan.agent), Function):
            return self._function(name, program.files.given)
        if name.startswith("command:") or not (toml := agent_file(name)):
            return {}
        manifest, place = read_manifest(toml), self._copy(toml, [toml])
        if sources := sources_of(toml, manifest, plan.recipe):
            folder = Path(os.path.normpath(place.parent / str(manifest.folder)))
            if str(manifest.folder).startswith("~") or not folder.is_relative_to("files"):
                raise InputError(f'On a cluster, `folder` in {toml} must be a path from that file, such as ".".')
            self._add(_folder(folder))
            for file in sources.files:
                self._file(file, folder / file.relative_to(sources.root))
        return {"agent": ("", place)}

    def _function(self, name: str, sources: Sources) -> dict[str, tuple[str, Path]]:
        for file in filter(_is_users, sources.files):
            self._file(file, MODULES / file.relative_to(sources.root))
        return {"agent": ("", MODULES / Path(name).resolve().relative_to(sources.root))} if ".py:" in name else {}

    def _modules(self, plan: Plan) -> None:
        """Pack the user's own modules. Installed ones must be installed on the workers too."""
        recipe, here = plan.recipe, Path.cwd().resolve()
        named = [name for name in (recipe.benchmark, recipe.sandbox) if _is_object(name)]
        for name in named:
            sources, own = find_module(name.partition(":")[0])
            # A benchmark may read the files beside it. The current folder may hold anything, so that never goes whole.
            if sources.files == (own,) and own.parent != sources.root and _is_users(own):
                sources = Sources.of(sources.root, own.parent)
            for file in filter(_is_users, sources.files):
                self._file(file, MODULES / file.relative_to(sources.root))
        for name in plan.modules if any(":" in grader for grader in recipe.graders) else ():
            if (own_file := file_of(name)) and _is_users(own_file):
                self._file(
                    own_file, Path(MODULES, *own_file.parts[-name.count(".") - 1 - (own_file.stem == "__init__") :])
                )
        # A benchmark or a sandbox has been imported, and with it the modules beside it that it uses.
        for name, module in list(sys.modules.items()) if named else ():
            file = Path(getattr(module, "__file__", None) or os.devnull)
            beside = file == here / f"{name}.py" or file.is_relative_to(here / name.partition(".")[0])
            if beside and _is_users(file):
                self._file(file, MODULES / file.relative_to(here))

    def _copy(self, path: Path, files: Iterable[Path]) -> Path:
        """Pack files under their absolute paths, which keeps relative links. Returns the place of `path`."""
        for file in files:
            self._file(file, _mirrored(file))
        return _mirrored(path)

    def _file(self, path: Path, place: Path) -> None:
        with path.open("rb") as file:
            member, found = tarfile.TarInfo(str(place)), os.fstat(file.fileno())
            member.size, member.mode, member.mtime = found.st_size, found.st_mode & 0o777, found.st_mtime
            self._add(member, file)

    def _add(self, member: tarfile.TarInfo, content: IO[bytes] | None = None) -> None:
        if Path(member.name) in self._packed:
            return
        self._packed.add(Path(member.name))
        self._size += member.size
        if self._size > MAX_BYTES:
            raise InputError(f"A cluster takes at most {MAX_BYTES >> 30} GiB of files, and {member.name} passes that.")
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        self._tar.addfile(member, content)


def _needed(plan: Plan, option: str, path: Path) -> Iterator[Path]:
    if option == "from_run":
        yield from path.glob(f"{DATABASE}*")
        yield from plan.steps.archives
    elif option == "repo":
        # Not its settings or its work folder, which may hold logins.
        git = _git_folder(path)
        yield from filter(Path.is_file, [git / "HEAD", git / "shallow", *(git / "objects").rglob("*")])
    else:
        yield from filter(Path.is_file, [path, *path.rglob("*")])


def _git_folder(repo: Path) -> Path:
    git = repo / ".git" if (repo / ".git").is_dir() else repo
    if not (git / "objects").is_dir():
        raise InputError(f"On a cluster, --repo must be the top folder of a clone, which {repo} is not.")
    return git


def _mirrored(path: Path) -> Path:
    return Path("files", *Path(os.path.normpath(path.absolute())).parts[1:])


def _folder(place: Path) -> tarfile.TarInfo:
    member = tarfile.TarInfo(str(place))
    member.type, member.mode = tarfile.DIRTYPE, 0o755
    return member


def _is_object(name: str) -> bool:
    return bool(re.fullmatch(r"(?!(command|replay|cheat):)[\w.]+:[\w.]+", name))


def _is_users(file: Path) -> bool:
    installed = [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]
    return not any(file.is_relative_to(Path(folder).resolve()) for folder in installed)


def _refuse_secret(archive: IO[bytes], secret: bytes | None, what: str) -> None:
    """Raise InputError, naming the file, if the archive holds the secret."""
    with mmap.mmap(archive.fileno(), 0, access=mmap.ACCESS_READ) as packed:
        if secret and (at := packed.find(secret)) >= 0:
            archive.seek(0)
            with tarfile.open(fileobj=archive) as tar:
                name = next(member.name for member in tar if member.offset_data + member.size > at)
            raise InputError(f"The file {name.removeprefix('files')} holds {what}")
