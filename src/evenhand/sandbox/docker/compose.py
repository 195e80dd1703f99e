"""Reading a task's Compose file, and refusing by name whatever would reach out of its box."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson
import yaml

from evenhand.inputs.text import read_text
from evenhand.records.box import Environment
from evenhand.records.errors import InputError, SandboxError
from evenhand.sandbox.docker.engine import Engine, complaint
from evenhand.sandbox.docker.scripts import KEEP_ALIVE

FILE, MAIN = "docker-compose.yaml", "main"
LOGS = Path("/evenhand-logs")
"""Stands for the host's side of /logs, which older tasks mount by a variable."""
MAX_BYTES = 2**20
Config = dict[str, Any]

_TOP = {"services", "networks", "volumes", "secrets", "configs", "name", "version"}
_SERVICE = {
    *("image", "build", "platform", "pull_policy", "profiles", "depends_on", "healthcheck", "restart", "deploy"),
    *("command", "entrypoint", "environment", "env_file", "working_dir", "user", "group_add", "init", "tty"),
    *("stdin_open", "stop_signal", "stop_grace_period", "labels", "logging", "container_name", "cap_drop"),
    *("hostname", "domainname", "networks", "network_mode", "links", "expose", "ports", "extra_hosts", "sysctls"),
    *("volumes", "tmpfs", "secrets", "configs", "read_only", "security_opt"),
    *("cpus", "mem_limit", "memswap_limit", "mem_reservation", "pids_limit", "shm_size", "ulimits"),
}
_WITHIN = {
    "build": {"context", "dockerfile", "dockerfile_inline", "args", "target"},
    "deploy": {"resources", "restart_policy"},
}
_DECLARED = {
    "networks": {"name", "driver", "internal", "labels", "attachable"},
    "volumes": {"name", "driver", "labels"},
    "secrets": {"name", "file"},
    "configs": {"name", "file", "content"},
}


class _Loader(yaml.SafeLoader):
    """Compose's own tags say how files are merged, and change nothing that is judged here."""


for _tag in ("!reset", "!override"):
    _Loader.add_constructor(
        _tag,
        lambda loader, node: (
            loader.construct_mapping(node, deep=True)
            if isinstance(node, yaml.MappingNode)
            else loader.construct_sequence(node, deep=True)
            if isinstance(node, yaml.SequenceNode)
            else node.value
        ),
    )


def has(environment: Environment, name: str) -> bool:
    return bool(environment.context and (environment.context / name).exists())


def read(context: Path) -> Any:
    return yaml.load(read_text(context / FILE, MAX_BYTES), _Loader)


def refused(context: Path) -> str | None:
    """Judged as it is written, since Compose would read the files that it names."""
    try:
        config = read(context)
        if not isinstance(config, dict):
            return f"a {FILE} that has `services`"
        outside = [name for name in (FILE, ".env") if not _inside(context, name)]
        return _worded([*(f"{name} as a link out of its folder" for name in outside), *_refusals(config, context)])
    except (InputError, yaml.YAMLError, ValueError) as error:
        return f"a readable {FILE} ({' '.join(str(error).split())})"
    except (AttributeError, TypeError, RecursionError):
        return f"a {FILE} in Compose's format (`docker compose config` says what is wrong)"


async def resolve(engine: Engine, environment: Environment, scratch: Path) -> Config:
    """The file in Compose's long form, over the `main` that Harbor supplies, with `$` still written `$$`."""
    assert environment.context
    context = environment.context.resolve()
    main: Config = {"command": escaped(KEEP_ALIVE)}
    if environment.image:
        main["image"] = environment.image
    elif has(environment, "Dockerfile"):
        main["build"] = {"context": "."}
    (scratch / "base.json").write_bytes(orjson.dumps({"services": {MAIN: main}}))
    (scratch / FILE).write_text(read_text(context / FILE, MAX_BYTES), encoding="utf-8")
    (scratch / "variables").write_text("".join(_variables(environment, context)), encoding="utf-8")
    ran = await engine.attempt(
        *("compose", "--project-name", "task", "--project-directory", str(context)),
        *(["--env-file", str(context / ".env")] if has(environment, ".env") else []),
        *("--env-file", str(scratch / "variables"), "-f", str(scratch / "base.json"), "-f", str(scratch / FILE)),
        *("config", "--format", "json"),
        alone=(await engine.facts()).plugins["compose"],
    )
    if ran.exit_status:
        raise SandboxError(f"Its {FILE} is not valid: {complaint(ran).replace(f'{scratch}/', '')}.")
    config: Config = orjson.loads(ran.stdout)
    if MAIN not in config["services"]:
        raise SandboxError(f"Its {FILE} does not start the service `{MAIN}`.")
    if found := _worded([*_refusals(config, context), *_paths_outside(config, context)]):
        raise SandboxError(f"It needs {found}.")
    if config["services"][MAIN].get("image") == environment.image is not None:
        config["services"][MAIN].pop("build", None)
    return config


def escaped(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value).replace(b"$", b"$$"))


def plain(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value).replace(b"$$", b"$"))


def _variables(environment: Environment, context: Path) -> Iterator[str]:
    values = {name: value for name, value in environment.env.items() if re.fullmatch(r"(?!COMPOSE_)\w+", name)}
    values |= {"CONTEXT_DIR": str(context), "MAIN_IMAGE_NAME": "evenhand-task", "MEMORY": f"{environment.memory_mb}M"}
    values |= {"PREBUILT_IMAGE_NAME": environment.image} if environment.image else {}
    values |= {"CPUS": f"{environment.cpus:g}"} if environment.cpus else {}
    for name, folder in (("VERIFIER_LOGS", "verifier"), ("AGENT_LOGS", "agent"), ("ARTIFACTS", "artifacts")):
        values |= {f"ENV_{name}_PATH": f"/logs/{folder}", f"HOST_{name}_PATH": str(LOGS / folder)}
    for name, value in values.items():
        yield '{}="{}"\n'.format(name, re.sub(r'[\\"$]', r"\\\g<0>", value).replace("\n", r"\n").replace("\r", r"\r"))


def _worded(found: list[str]) -> str | None:
    return f"what a box may not have: {'; '.join(dict.fromkeys(found))} in {FILE}" if found else None


def _unknown(table: Any, known: set[str]) -> list[str]:
    given = table.items() if isinstance(table, Mapping) else ()
    return [key for key, value in given if value and key not in known and not str(key).startswith("x-")]


def _refusals(config: Config, context: Path) -> Iterator[str]:
    """Name each setting that is not known to be harmless, in the short form or the long."""
    yield from (f"`{key}`" for key in _unknown(config, _TOP))
    for kind, known in _DECLARED.items():
        for name, declared in (config.get(kind) or {}).items():
            yield from (f"`{kind}.{name}.{key}`" for key in _unknown(declared, known))
            if (driver := (declared or {}).get("driver", "local")) not in ("bridge", "local"):
                yield f"`{kind}.{name}.driver: {driver}`"
    for name, service in (config.get("services") or {}).items():
        yield from (f"`{name}.{what}`" for what in _of_service(service or {}, context, name == MAIN))


def _of_service(service: Config, context: Path, main: bool) -> Iterator[str]:
    yield from _unknown(service, _SERVICE - {"read_only"} if main else _SERVICE)
    for table, known in _WITHIN.items():
        yield from (f"{table}.{key}" for key in _unknown(service.get(table), known))
    if (((service.get("deploy") or {}).get("resources") or {}).get("reservations") or {}).get("devices"):
        yield "deploy.resources.reservations.devices"
    if not re.match(r"none$|service:|\$", mode := service.get("network_mode") or "none"):
        yield f"network_mode: {mode}"
    if isinstance(networks := service.get("networks"), Mapping):
        yield from (f"networks.{key}" for joined in networks.values() for key in _unknown(joined, {"aliases"}))
    yield from (f"security_opt: {o}" for o in service.get("security_opt") or () if not o.startswith("no-new-priv"))
    hosts = service.get("extra_hosts") or ()
    if any("host-gateway" in host for host in (hosts.values() if isinstance(hosts, Mapping) else hosts)):
        yield "extra_hosts: host-gateway"
    files = service.get("env_file") or []
    for file in files if isinstance(files, list) else [files]:
        if "$" in (path := file.get("path", "") if isinstance(file, Mapping) else file) or not _inside(context, path):
            yield f"env_file: {path}"
    for volume in service.get("volumes") or ():
        if isinstance(volume, str):
            if re.match(r"[/.~][^$:]*:", volume) and not _inside(context, source := volume.partition(":")[0]):
                yield f"volumes: {source}"
        elif volume.get("type") not in ("bind", "volume", "tmpfs"):
            yield f"volumes: {volume.get('type')}"


def _paths_outside(config: Config, context: Path) -> Iterator[str]:
    config = plain(config)
    paths = [(kind, one.get("file")) for kind in ("secrets", "configs") for one in config.get(kind, {}).values()]
    for name, service in config["services"].items():
        binds = [volume["source"] for volume in service.get("volumes", ()) if volume["type"] == "bind"]
        paths += [(f"{name}.volumes", path) for path in binds if not is_log(path)]
        if build := service.get("build"):
            dockerfile = Path(build["context"], build.get("dockerfile", ""))
            paths += [(f"{name}.build", build["context"]), (f"{name}.build", str(dockerfile))]
    for where, path in paths:
        if path and not (Path(path).is_absolute() and _inside(context, path)):
            yield f"`{where}: {path}`"


def is_log(path: str) -> bool:
    return Path(path) in (LOGS / "verifier", LOGS / "agent", LOGS / "artifacts")


def _inside(context: Path, path: str) -> bool:
    return not path.startswith("~") and Path(os.path.realpath(context / path)).is_relative_to(context.resolve())
