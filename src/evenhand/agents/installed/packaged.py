"""Builds an agent from its agent.toml: its packages, its folder and its set-up."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from evenhand.agents.installed.answer_copies import AnswerCopies, unpacked
from evenhand.agents.installed.cross import INSIDE, CrossBuilder
from evenhand.agents.installed.manifest import Manifest, read_manifest
from evenhand.agents.installed.placeholders import HOST, names_in
from evenhand.agents.installed.program import BuiltProgram, Launch, Program, uses
from evenhand.agents.installed.sources import Sources, matches, with_folder
from evenhand.agents.prompts import Prompts
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import allowed_variables
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.box import Mount
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem
from evenhand.records.words import some
from evenhand.sandbox import portable, runtimes
from evenhand.store.builds import CachedBuild, built, installed_hash, run, variables

_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")


def load_packaged(
    path: Path, recipe: Recipe, prompts: Prompts, problems: Sequence[Problem], *, staged: bool
) -> Program:
    manifest, allowed = read_manifest(path), allowed_variables(recipe)
    launch = Launch(
        command=manifest.command,
        stdin=manifest.stdin,
        env=manifest.env,
        files=manifest.files,
        protocols=manifest.protocols,
        values=_host_values(path, manifest, allowed),
    )
    if prompts.system and not uses(launch) & {"system_prompt", "system_prompt_file"}:
        raise InputError(
            f"The agent {manifest.name} has no way to receive --system-prompt. "
            f"Pass it {{{{system_prompt_file}}}} in {path}, or put that text in --prompt-template."
        )
    if manifest.protocols and not recipe.model:
        raise InputError(f"The agent {manifest.name} needs a model: give --model PROVIDER/ID, or scripted/perfect.")
    sources = sources_of(path, manifest, recipe)
    if sources and not staged:
        _refuse_copies(path, sources, manifest.keep, problems)

    def make(cross: CrossBuilder | None) -> BuiltProgram:
        build = _build(manifest, sources, allowed, cross)
        command = _resolved(manifest.command, build)
        smoke = _resolved(manifest.smoke, build) if manifest.smoke else _default_smoke(command[0], build)
        whole = digest([build.hash, manifest.model_dump(mode="json", exclude={"folder", "exclude", "keep"})])
        return BuiltProgram(whole, replace(launch, command=command, smoke=smoke), [Mount(build.folder, INSIDE)])

    info = AgentInfo(
        name=manifest.name,
        version=manifest.version,
        prompts=prompts.hashes,
        apis=tuple(manifest.protocols),
        aliases=manifest.aliases,
        side_models=manifest.side_models,
    )
    program = Program(info, launch, prompts.system, staged=staged)
    program.built_by(make, native=bool(_uses_python(manifest) or _uses_node(manifest) or manifest.setup))
    return program


def _host_values(path: Path, manifest: Manifest, allowed: Mapping[str, str]) -> dict[str, str]:
    values = {}
    for name in (name for _, text in manifest.templates() for name in names_in(text) if name.startswith(HOST)):
        if (variable := name.removeprefix(HOST)) not in allowed:
            raise InputError(f"{path} reads the variable {variable}. Set it, and give --allow-env {variable}.")
        values[name] = allowed[variable]
    return values


def sources_of(path: Path, manifest: Manifest, recipe: Recipe) -> Sources | None:
    if manifest.folder is None:
        return None
    folder = Path(os.path.realpath(path.parent / os.path.expanduser(manifest.folder)))  # noqa: PTH111 (never raises)
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for an overlong name)
        raise InputError(f"{path} names the folder {folder}, and there is none.")
    own = path.resolve()
    # The agent.toml counts by what it says, however it is saved.
    sources = Sources.of(folder, folder, [*manifest.exclude, os.path.relpath(own, folder)])
    sources.refuse_holding(recipe.data, recipe.benchmark)
    return sources


def _refuse_copies(path: Path, sources: Sources, keep: Sequence[str], problems: Sequence[Problem]) -> None:
    """The agent has its whole folder, so only its author can tell a copy of the table from its own documents."""
    copies, found = AnswerCopies(problems), []
    for file in sources.files:
        name = file.relative_to(sources.root)
        kept = file.suffix in _CODE or matches(name, keep)
        if not kept and copies.overlap(file, unpacked(file)).is_copy:
            found.append(str(name))
    if found:
        raise InputError(
            f"The agent could read questions or answers of the table in {some(found)}. In {path}, list a copy of the "
            "table under exclude, and what is the agent's own, such as its FAQ, under keep."
        )


def _mentions(manifest: Manifest, programs: str) -> bool:
    return (
        any(re.fullmatch(programs, word) for word in (*manifest.command[:1], *manifest.smoke[:1]))
        or any(re.search(rf"(?<![\w./-])({programs})\b", line) for line in manifest.setup)
        or any(re.search(rf"bin *\}}\}}/({programs})\b", text) for _, text in manifest.templates())
    )


def _uses_python(manifest: Manifest) -> bool:
    return bool(manifest.pip) or _mentions(manifest, "python3?|pip3?")


def _uses_node(manifest: Manifest) -> bool:
    return bool(manifest.npm or manifest.node) or _mentions(manifest, "node|npm|npx")


def _build(
    manifest: Manifest, sources: Sources | None, allowed: Mapping[str, str], cross: CrossBuilder | None
) -> CachedBuild:
    python, node, env = _uses_python(manifest), _uses_node(manifest), {**variables(), **allowed}
    # Only a set-up can make the packages depend on the folder. Without one, an edit installs nothing again.
    inside = sources if manifest.setup else None

    def install(build: Path) -> str:
        own = [build / "python/bin", build / "node", build / "node_modules/.bin"]
        tools = env | {"PATH": os.pathsep.join([*map(str, own), env.get("PATH", os.defpath)])}
        if python:
            runtimes.start_python(build, env, pip=bool(manifest.pip or manifest.setup))
        if node:
            runtimes.start_node(build, env, manifest.node)
        if manifest.pip:
            run(["python", "-m", "pip", "install", "--no-input", *manifest.pip], build, tools)
        if manifest.npm:
            runtimes.npm_install(build, tools, manifest.npm)
        if inside:
            inside.copy(build / "folder")
        for line in manifest.setup:
            run(["sh", "-ec", line], build / "folder" if inside else build, tools)
        if python:
            portable.finish_python(build)
        if node:
            portable.finish_node(build)
        return installed_hash(build)

    def install_for(cross: CrossBuilder, build: Path) -> str:
        if packages := [*manifest.pip, *(["pip"] if python and manifest.setup else [])]:
            cross.pip(build, packages, env)
        if node:
            cross.npm(build, manifest.node, manifest.npm, env)
        if inside:
            inside.copy(build / "folder")
        cross.finish(build, python=python, setup=manifest.setup, env=allowed)
        return installed_hash(build)

    inputs = {
        "python": python and runtimes.PYTHON,
        "node": node and (manifest.node or runtimes.host_node(env)),
        "steps": [manifest.pip, manifest.npm, manifest.setup],
        "folder": inside and inside.hash,
    }
    slow = python or node or manifest.setup
    notice = f"Building the agent {manifest.name!r}{' for Docker' if cross else ''}." if slow else ""
    if cross:
        packages = built([inputs, cross.image], partial(install_for, cross), notice)
    else:
        packages = built(inputs, install, notice)
    return with_folder(packages, sources) if sources and not inside else packages


def _resolved(command: Sequence[str], build: CachedBuild) -> list[str]:
    """The build is not on PATH, where the task's own commands would find it."""
    program, *arguments = command
    if program not in (path.name for path in build.folder.glob("bin/*")):
        return list(command)
    # Or else a file of the task's could stand in for a module of the agent's.
    safe = program in ("python", "python3") and arguments[:1] in (["-m"], ["-c"])
    return [f"{{{{bin}}}}/{program}", *(["-P"] if safe else []), *arguments]


def _default_smoke(program: str, build: CachedBuild) -> list[str]:
    """The program is there, and its interpreters start."""
    starts = [f'"$1/{name}" {flag} 0' for name, flag in (("python", "-c"), ("node", "-e")) if _has(build, name)]
    found = (
        'case $0 in */*) test -x "$0";; *) command -v "$0";; esac || { echo "$0 is no program here" >&2; exit 127; }'
    )
    return ["sh", "-ec", "\n".join([found, *starts]), program, "{{bin}}"]


def _has(build: CachedBuild, name: str) -> bool:
    return (build.folder / "bin" / name).exists()
