"""What a user is told before the run: what cannot be run at all, and how the rest will be."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from evenhand.benchmarks.tasks.settings import TaskSettings
from evenhand.benchmarks.tasks.snapshot import is_protected
from evenhand.benchmarks.tasks.task import Task
from evenhand.options.recipe import Recipe
from evenhand.records.box import Host
from evenhand.records.check import APART, LIVE
from evenhand.records.errors import InputError
from evenhand.records.words import some

_NAMED, _REASONS = 3, 20
_MISSPELT = re.compile(r"environment/(dockerfile(\.txt)?|(docker-)?compose\.ya?ml)", re.IGNORECASE)


def require_supported(chosen: Sequence[TaskSettings], recipe: Recipe, host: Host | None) -> None:
    """Refuse the tasks that the sandbox cannot run. Without a host, refuse those that no sandbox could."""
    tasks: dict[str, dict[str, None]] = defaultdict(dict)
    for settings in chosen:
        for reason in _in_this_sandbox(settings, host) if host else _anywhere(settings, recipe):
            tasks[reason][settings.task.name] = None
    if tasks:
        lines = [f"  {some(names, _NAMED)}: {reason}" for reason, names in tasks.items()]
        more = [f"  and {len(lines) - _REASONS} more."] if len(lines) > _REASONS else []
        where = f" in the {host.name} sandbox" if host else ""
        ending = "Leave such tasks out with --exclude. Nothing was spent."
        raise InputError("\n".join((f"These tasks cannot be run{where}:", *lines[:_REASONS], *more, ending)))


def _anywhere(settings: TaskSettings, recipe: Recipe) -> Iterator[str]:
    task, config = settings.task, settings.task.config
    yield from task.files.faults
    yield from config.unknown()
    if not re.match(r"[01](\.|$)", version := str(config.schema_version or "1")):
        yield f"schema_version {version} is newer than the 1.4 that Evenhand reads."
    for machine in filter(None, (config.environment, *(part.table.verifier.environment for part in task.parts))):
        used = {'os = "windows"': machine.os == "windows", "gpu_types": machine.gpu_types and machine.gpus != 0}
        used |= {name: getattr(machine, name) for name in ("gpus", "tpu", "mcp_servers", "skills_dir")}
        yield from (f"{feature} is not supported." for feature, value in used.items() if value)
    if any(f"{folder}trajectory.json" in task.files.hashes for folder in ("", *(p.folder for p in task.parts))):
        yield "trajectory.json, a history for the agent, is not supported."
    if not task.builds("environment") and not config.environment.docker_image:
        for name in filter(_MISSPELT.fullmatch, task.files.hashes):
            yield f"{name} must be called Dockerfile or docker-compose.yaml."
    for part in task.parts:
        if (
            part.verifier_context
            and not part.verifier_image
            and task.files.from_windows(f"{part.verifier_context}/test.sh")
        ):
            yield "test.sh goes into the verifier's image with Windows line ends. Save it with LF, and with no BOM."
    yield from _leaks(task)
    for name in (name for name, fallback in settings.unfilled.items() if not fallback):
        if name in {part.strip() for given in recipe.allow_env for part in given.split(",")}:
            yield f"it reads the variable {name}, which is not set."
        else:
            yield f"it reads this machine's variable {name}. If you trust it with that, give --allow-env {name}."


def _leaks(task: Task) -> Iterator[str]:
    """A build sees only environment/, and links out of that are faults of its files."""
    hashes = task.files.hashes
    solutions = {hashes[f"{part.solution}/solve.sh"] for part in task.parts if part.solution}
    for name in task.files.under("environment"):
        if hashes[name] in solutions and name.endswith("/solve.sh"):
            yield f"{name} is a copy of the solution, which the agent could read."


def _in_this_sandbox(settings: TaskSettings, host: Host) -> Iterator[str]:
    yield from filter(None, map(host.lacks, settings.environments))
    if settings.open and "allowlist" in settings.network_modes:
        yield 'network_mode = "allowlist" is not supported. With --network none it runs with no network.'
    for round in settings.rounds:
        table = round.part.table
        users = {table.agent.user, table.verifier.user, *(collect.user for collect in table.verifier.collect)}
        for user in sorted(filter(None, users - {"root", "0"})) if not settings.images else ():
            yield f"the user '{user}' exists only in its image. Give --sandbox docker."
        services = {item.service for items in (table.artifacts, table.verifier.collect) for item in items} - {"main"}
        if services and "environment/docker-compose.yaml" not in settings.task.files.hashes:
            yield f"it names the service '{min(services)}', and has no environment/docker-compose.yaml."
        for artifact in table.artifacts if round.verifier_box else ():
            if artifact.source.startswith("/") and is_protected(artifact.source):
                yield f"the artifact {artifact.source} would replace the verifier's own files or the system's tools."


def notes(chosen: Sequence[TaskSettings], host: Host) -> Iterator[str]:
    def told(about: Callable[[TaskSettings], object], what: str) -> Iterator[str]:
        if names := [settings.task.name for settings in chosen if about(settings)]:
            every = len(names) == len(chosen) > 1
            yield what.replace("TASKS", f"all {len(names)} tasks" if every else some(names, _NAMED))

    closer = "--network none" if host.images else f"the {host.name} sandbox"
    yield from told(
        lambda settings: not settings.images and not settings.task.ours.portable,
        "Warning: this machine's own tools stand in for the image of TASKS, so results may differ from those under "
        "--sandbox docker.",
    )
    yield from told(
        lambda settings: settings.agent_box.environment.network,
        "The network is open for TASKS, as in Harbor, so an agent could look a solution up. --network none closes it.",
    )
    yield from told(
        lambda settings: "network" in settings.labels and not settings.agent_box.environment.network,
        "The network is open to the verifier alone for TASKS, as in Harbor. --network none closes it.",
    )
    yield from told(
        lambda settings: host.isolated and not settings.open and settings.network_modes != {"no-network"},
        f"Harbor would give TASKS the network. With {closer}, only the relay is within reach.",
    )
    yield from told(
        lambda settings: LIVE in settings.labels,
        "The verifier runs in the agent's live sandbox for TASKS, as in Harbor, so an agent could tamper with it."
        + (" --verifier apart keeps it out of the agent's reach." if getattr(host, "copies", False) else ""),
    )
    yield from told(
        lambda settings: APART in settings.labels and not all(part.solution for part in settings.task.parts),
        "No solution shows that TASKS can be passed with the verifier in a container of its own. "
        "Work that needs its processes beside the tests is left unscored, unless you give --verifier live.",
    )
    yield from told(
        lambda settings: any(round.verifier_box and not round.separate for round in settings.rounds),
        "Harbor would grade TASKS in the agent's live sandbox. Here a fresh one gets the agent's files, without its "
        "processes and its changes to the system.",
    )
    for name in sorted({name for settings in chosen for name in settings.read}):
        yield from told(lambda settings: name in settings.read, f"This machine's variable {name} is given to TASKS.")  # noqa: B023
    if withheld := sorted({name for settings in chosen for name in settings.unfilled if name in os.environ}):
        yield f"The tasks use their own fallback for {', '.join(withheld)}, which --allow-env does not name."
