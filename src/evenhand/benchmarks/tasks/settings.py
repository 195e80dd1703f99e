"""How a task runs, given the recipe and the kind of sandbox: its boxes, network and way of grading."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from evenhand.benchmarks.tasks.config import HealthCheck, Machine
from evenhand.benchmarks.tasks.task import Task, TaskStep
from evenhand.benchmarks.tasks.verifier import Verifier
from evenhand.options.recipe import Recipe
from evenhand.records.box import Environment
from evenhand.records.check import APART, LIVE

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


@dataclass(frozen=True)
class BoxSpec:
    """A box to open, and how to tell that it is ready."""

    environment: Environment
    network: bool
    """Outside the agent's phase and the verifier's."""
    health: HealthCheck | None


@dataclass(frozen=True)
class StepSettings:
    """How one step runs."""

    part: TaskStep
    agent_network: bool
    verifier_network: bool
    verifier: Verifier
    verifier_box: BoxSpec | None
    """The verifier's. None where it needs the agent's box open: to run in it, or on a copy beside it."""
    apart: bool
    """It runs on such a copy, unless the solution cannot pass there."""

    @property
    def live(self) -> bool:
        return self.verifier_box is None and not self.apart

    @property
    def separate(self) -> bool:
        return self.part.table.verifier.mode == "separate"


class TaskSettings:
    def __init__(
        self, task: Task, recipe: Recipe, allowed: Mapping[str, str], *, images: bool, copies: bool = False
    ) -> None:
        self.task, self.images, self._allowed = task, images, allowed
        self.open = images and recipe.network == "task"
        """The task has the network if it asks for it."""
        self.unfilled: dict[str, bool] = {}
        """The host's variables that it asks for and does not get, and whether it has a fallback for each."""
        self.read: set[str] = set()
        self._live = images and recipe.verifier != "fresh"
        self._apart = copies and recipe.verifier == "apart"
        self._environments: dict[str, Environment] = {}
        self.solution_env = self._filled(task.config.solution.env)
        self.rounds = [self._round(part) for part in task.parts]
        machine = task.config.environment
        phases = [r.agent_network or (r.verifier_network and r.verifier_box is None) for r in self.rounds]
        self.agent_box = self._spec(machine, machine.healthcheck, any(phases))

    @property
    def environments(self) -> list[Environment]:
        specs = [self.agent_box, *(round.verifier_box for round in self.rounds if round.verifier_box)]
        return list(dict.fromkeys(spec.environment for spec in specs))

    @property
    def labels(self) -> tuple[str, ...]:
        network = any(environment.network for environment in self.environments)
        ways = {APART: any(r.apart for r in self.rounds), LIVE: any(r.live for r in self.rounds)}
        return tuple(label for label, holds in ({"network": network} | ways).items() if holds)

    @property
    def network_modes(self) -> set[str]:
        """All that the task asks for, whatever it gets."""
        tables = [part.table for part in self.task.parts]
        machines = filter(None, (self.task.config.environment, *(table.verifier.environment for table in tables)))
        phases = (phase.network_mode for table in tables for phase in (table.agent, table.verifier))
        return {*(machine.network for machine in machines), *filter(None, phases)}

    def altered(self, round: StepSettings) -> bool:
        """Whether a step is graded otherwise than it was made to be, so that even a right answer may fail.

        A task that declares its checks was made for Evenhand's ways of grading.
        """
        as_made = self.images and (round.verifier_box is None or round.separate)
        closed = not self.open and self.network_modes != {"no-network"}
        return not (self.task.ours.portable or round.part.declared) and (closed or not as_made)

    def _round(self, part: TaskStep) -> StepSettings:
        table, ours, agents = part.table.verifier, self.task.ours, self.task.config.environment
        machine = table.environment or agents
        network = self._has(table.network_mode or machine.network)
        spec: BoxSpec | None
        if table.mode == "separate":
            health = table.environment.healthcheck if table.environment else None
            spec = self._spec(machine, health, network, part if not part.tests else None)
        else:
            spec = None if self._live and part.tested else self._spec(agents, agents.healthcheck, network)
        env, told = self._filled(table.env), self.task.problem.instruction
        verifier = Verifier(table.timeout_sec, table.user, env, ours.report, ours.exit_status, self._allowed, told)
        agents_network = self._has(part.table.agent.network_mode or agents.network)
        return StepSettings(part, agents_network, network, verifier, spec, apart=self._apart and spec is None)

    def _spec(
        self, machine: Machine, health: HealthCheck | None, network: bool, imaged: TaskStep | None = None
    ) -> BoxSpec:
        """Describe a box. It has the agent's image, unless `imaged` is a step whose verifier has its own."""
        task = self.task
        context = imaged.verifier_context if imaged else "environment"
        environment = Environment(
            name=task.name,
            context=task.files.root / context if context and task.files.has_folder(context) else None,
            image=imaged.verifier_image if imaged else task.config.environment.docker_image,
            workdir=machine.workdir,
            env=self._filled(machine.env),
            network=network or self._has(machine.network),
            cpus=machine.cpus,
            build_seconds=machine.build_timeout_sec,
            portable=task.ours.portable,
        )
        memory, disk = machine.memory_mb or environment.memory_mb, machine.storage_mb or environment.disk_mb
        environment = replace(environment, memory_mb=memory, disk_mb=disk)
        # One object for equal ones, so that it is built once.
        environment = self._environments.setdefault(repr(vars(environment)), environment)
        return BoxSpec(environment, self._has(machine.network), health)

    def _has(self, mode: str) -> bool:
        return self.open and mode == "public"

    def _filled(self, env: Mapping[str, str]) -> dict[str, str]:
        filled = dict(env)
        for key, value in env.items():
            if template := _TEMPLATE.fullmatch(value):
                name, fallback = template.groups()
                filled[key] = self._allowed.get(name, fallback or "")
                if name in self._allowed:
                    self.read.add(name)
                else:
                    self.unfilled[name] = self.unfilled.get(name, True) and fallback is not None
        return filled
