"""Starting a box's containers: one alone, or a Compose project made safe to run many times at once."""

import csv
import io
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from evenhand.records.box import Environment
from evenhand.records.errors import SandboxError
from evenhand.sandbox.archives import name_of
from evenhand.sandbox.docker import compose
from evenhand.sandbox.docker.access import Bind, ContainerAccess
from evenhand.sandbox.docker.api import Api
from evenhand.sandbox.docker.compose import MAIN, Config, escaped, plain
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.engine import Engine, complaint
from evenhand.sandbox.docker.files import Files
from evenhand.sandbox.docker.images import PreparedImages
from evenhand.sandbox.docker.leftovers import LABEL, new_name
from evenhand.sandbox.docker.scripts import KEEP_ALIVE
from evenhand.sandbox.supervisor import MB

_LOG = {"max-size": "1m", "max-file": "1"}
_BRIDGE = "com.docker.network.bridge"
_MAX_LINE = 60_000


class EgressNetworks:
    """The networks that lead beyond a box. Each has one box at a time, and is used again, since it is slow to make."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._free: list[str] = []

    async def take(self) -> str:
        if self._free:
            return self._free.pop()
        name = f"{new_name(self._api.engine)}-way-out"
        # Services meet on their own networks alone, so that a switch breaks no connection between them.
        settings = {"Name": name, "Labels": {LABEL: name}, "Options": {f"{_BRIDGE}.enable_icc": "false"}}
        await self._api.call("POST", "/networks/create", settings)
        return name

    def give_back(self, name: str) -> None:
        self._free.append(name)


@dataclass
class Launch:
    api: Api
    name: str
    environment: Environment
    prepared: PreparedImages
    grants: ContainerAccess
    egress: str | None
    """The network that leads beyond the box, if it has one."""
    outward: list[str] = field(default_factory=list)
    """The containers that join the network `egress` while it is switched on."""

    @property
    def engine(self) -> Engine:
        return self.api.engine

    @property
    def label(self) -> str:
        return f"{LABEL}={self.name}"

    async def start(self) -> dict[str, Container]:
        containers = {
            service: Container(self.api, self.name, f"{self.name}-{number}", digest)
            for number, (service, digest) in enumerate(self.prepared.digests.items())
        }
        if self.prepared.config:
            await self._together(self.prepared.config, containers)
        else:
            await self._alone(containers[MAIN])
        return containers

    async def connect(self, network: bool) -> None:
        for name in self.outward:
            await self.api.call(
                "POST", f"/networks/{self.egress}/{'' if network else 'dis'}connect", {"Container": name}
            )

    async def _cpus(self, asked: float | str | None) -> float:
        """The engine refuses more than it has. With 0 there is no limit."""
        return min(float(asked or 0), (await self.engine.facts()).cpus)

    async def _alone(self, main: Container) -> None:
        environment, memory = self.environment, f"{self.environment.memory_mb}m"
        pairs = [f"{name}={value}" for name, value in {**environment.env, **self.grants.env}.items()]
        # A file of variables cannot hold the others.
        lines = [pair for pair in pairs if pair.isprintable() and len(pair.encode()) < _MAX_LINE]
        self.outward = [main.name] if environment.network else []
        await self.engine.call(
            *("run", "--detach", f"--name={main.name}", f"--label={self.label}", "--env-file=/dev/stdin"),
            *(f"--env={pair}" for pair in pairs if pair not in lines),
            f"--network={self.egress or 'none'}",
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={environment.processes}"),
            *(f"--cpus={await self._cpus(environment.cpus):g}", f"--ulimit=fsize={_largest_file(environment)}"),
            *("--ulimit=core=0", "--log-driver=json-file", *(f"--log-opt={k}={v}" for k, v in _LOG.items())),
            *([f"--workdir={self.prepared.workdir}"] if self.prepared.workdir else []),
            *(f"--mount={_mount(bind)}" for bind in self.grants.binds),
            *(f"--group-add={group}" for group in self.grants.groups),
            *(main.image, *KEEP_ALIVE),
            stdin="\n".join(lines).encode(),
            seconds=environment.build_seconds,
        )

    async def _together(self, config: Config, containers: Mapping[str, Container]) -> None:
        end = time.monotonic() + self.environment.build_seconds
        project = plain(config)
        copies = [*_unbind(project)]
        for service, container in containers.items():
            await self._confine(project, service, container)
        self._set_up_main(project["services"][MAIN])
        self._separate(project)
        text = orjson.dumps(escaped(project))

        async def call(*command: str) -> None:
            options = ("--project-name", self.name, "--project-directory", "/", "--env-file", "/dev/null", "-f", "-")
            seconds = max(round(end - time.monotonic()), 1)
            ran = await self.engine.attempt("compose", *options, *command, "--no-build", stdin=text, seconds=seconds)
            if ran.exit_status:
                why = complaint(ran)
                for service, container in containers.items():
                    if container.name in why:
                        log = await self.engine.attempt("logs", "--tail=10", container.name)
                        said = (log.stdout + log.stderr)[-2000:].decode(errors="replace")
                        why = f"{why.replace(container.name, service)}. Its log ends:\n{said}"
                raise SandboxError(f"The services of {self.environment.name} did not start: {why}")

        if copies or self.outward:
            await call("create")
        for service, source, target in copies:
            files = Files(containers[service])
            if source is None or source.is_dir():
                await files.make([name_of(target)])
            if source:
                found = source.stat()
                await files.copy(source, name_of(target), (found.st_uid, found.st_gid))
        await self.connect(True)
        await call("up", "--detach", "--wait", "--no-recreate")

    async def _confine(self, project: Config, name: str, container: Container) -> None:
        service, environment = project["services"][name], self.environment
        for key in ("build", "env_file", "ports", "profiles", "platform"):
            service.pop(key, None)
        joined = service["networks"] = {key: value or {} for key, value in service.get("networks", {}).items()}
        if alias := service.get("container_name"):
            for network in joined.values():
                network["aliases"] = [*network.get("aliases", ()), alias]
        if not joined:
            del service["networks"]
        elif not environment.network:
            # Older engines would pass a question about any name on to the host's resolver.
            service["dns"] = ["127.0.0.1"]
        elif not all(project["networks"][network].get("internal") for network in joined):
            self.outward.append(container.name)
        own = service.pop("deploy", {}).get("resources", {}).get("limits", {})
        memory = service.get("mem_limit") or own.get("memory") or environment.memory_mb * MB
        service |= {
            "image": container.image,
            "pull_policy": "never",
            "container_name": container.name,
            "labels": {LABEL: self.name},
            "logging": {"driver": "json-file", "options": _LOG},
            # Compose would fill one that has no value from its own variables.
            "environment": {k: v for k, v in service.get("environment", {}).items() if v is not None},
            # With it, packets made by hand would reach the host across the bridge.
            "cap_drop": sorted({*service.get("cap_drop", ()), "NET_RAW"}),
            "mem_limit": memory,
            "memswap_limit": memory,
            "cpus": await self._cpus(service.get("cpus") or own.get("cpus") or environment.cpus),
            "pids_limit": max(service.get("pids_limit") or own.get("pids") or 0, 0) or environment.processes,
            "ulimits": {**service.get("ulimits", {}), "fsize": _largest_file(environment), "core": 0},
        }

    def _set_up_main(self, main: Config) -> None:
        main["environment"] |= {**self.environment.env, **self.grants.env}
        main["group_add"] = sorted({*main.get("group_add", ()), *self.grants.groups})
        if self.prepared.workdir:
            main["working_dir"] = self.prepared.workdir
        binds = [{"type": kind, "source": s, "target": t, "read_only": True} for s, t, kind in self.grants.binds]
        main["volumes"] = [*main.get("volumes", ()), *binds]

    def _separate(self, project: Config) -> None:
        """Drop a project's fixed names, so that Compose names its parts after this box and no two boxes share one."""
        del project["name"]
        labels = {LABEL: self.name}
        # An internal network still reaches the host, unless its bridge has no address.
        closed = {"internal": True, "driver_opts": {f"{_BRIDGE}.inhibit_ipv4": "true"}, "enable_ipv6": False}
        project["networks"] = {name: {**closed, "labels": labels} for name in project.get("networks", ())}
        project["volumes"] = {name: {"labels": labels} for name in project["volumes"]}
        project["volumes"] |= {bind.source: {"external": True} for bind in self.grants.binds if bind.kind == "volume"}


def _unbind(project: Config) -> Iterator[tuple[str, Path | None, str]]:
    """Give the box its own copy of whatever it could write in the task's folder. Yields what to copy where."""
    services, volumes = project["services"], project.setdefault("volumes", {})
    mounts = [(name, mount) for name, service in services.items() for mount in service.get("volumes", ())]
    binds = [(name, mount) for name, mount in mounts if mount["type"] == "bind"]
    written = {m["source"] for _, m in binds if not m.get("read_only") or not Path(m["source"]).exists()}
    for name, mount in binds:
        source, target, read_only = mount["source"], mount["target"], mount.get("read_only", False)
        mount.clear()
        mount |= {"type": "bind", "source": source, "target": target, "read_only": read_only}
        if source not in written:
            continue
        if Path(source).exists() and not read_only:
            yield name, Path(source).resolve(), target
        if not Path(source).is_file():
            volumes[key := f"evenhand-{sorted(written).index(source)}"] = {}
            mount |= {"type": "volume", "source": key, "volume": {"nocopy": True}}
            own = f"/logs/{Path(source).name}"
            if compose.is_log(source) and all(m["target"] != own for m in services[MAIN].setdefault("volumes", [])):
                services[MAIN]["volumes"].append({"type": "volume", "source": key, "target": own})
        elif not read_only:
            services[name]["volumes"].remove(mount)
    # `docker cp` does not see into a tmpfs, so a snapshot would not.
    main = services[MAIN]
    targets = [path.partition(":")[0] for path in main.pop("tmpfs", ())]
    targets += [mount["target"] for mount in main.get("volumes", ()) if mount["type"] == "tmpfs"]
    main["volumes"] = [mount for mount in main.get("volumes", ()) if mount["type"] != "tmpfs"]
    for target in targets:
        main["volumes"].append({"type": "volume", "target": target, "volume": {"nocopy": True}})
        yield MAIN, None, target


def _largest_file(environment: Environment) -> int:
    """Just past the limit, so that the watch sees it passed."""
    return (environment.disk_mb + 1) * MB


def _mount(bind: Bind) -> str:
    text = io.StringIO()
    csv.writer(text).writerow([f"type={bind.kind}", f"source={bind.source}", f"target={bind.target}", "readonly"])
    return text.getvalue().rstrip()
