"""task.toml: Harbor's schema 1.4 with its old spellings, and our own table."""

import json
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from evenhand.inputs.toml import TomlFile
from evenhand.records.base import digest
from evenhand.records.check import Check
from evenhand.records.errors import suggest
from evenhand.records.words import reason_of

MAX_STEPS = 1000
_MB = {"G": 1024, "M": 1, "K": 1 / 1024}


def _inside(path: str) -> str:
    if ".." in PurePosixPath(path).parts or "\0" in path:
        raise ValueError("a path may not hold '..'")
    return path


def _relative(path: str) -> str:
    if path.startswith("/") or "\\" in path or not PurePosixPath(path).parts:
        raise ValueError("give a relative path, with forward slashes")
    return _inside(path)


def _step_name(name: str) -> str:
    if re.search(r'[<>:"/\\|?*\x00-\x1f]|[. ]$|^$', name) or len(name.encode()) > 255:
        raise ValueError("a step's name is the name of its folder under steps/, and must be valid on any system")
    return name


def _variables(env: dict[str, str]) -> dict[str, str]:
    if bad := [name for name, value in env.items() if not name or "=" in name or "\0" in name + value]:
        raise ValueError(f"{bad[0]!r} cannot be passed as a variable")
    return env


def _short(key: str) -> BeforeValidator:
    """Text stands for a table with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it takes a number, not true or false")
    # Turning 1e999999999 into a whole number would take minutes.
    return float(value) if isinstance(value, Decimal) else value


def _points(value: Any) -> Any:
    listed = isinstance(value, list) and all(isinstance(point, str) for point in value)
    return "\n".join(f"- {point}" for point in value) if listed else value


_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Seconds = Annotated[float, Field(gt=0, le=10**7), BeforeValidator(_number)]
Pause = Annotated[float, Field(ge=0, le=10**7)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Megabytes = Annotated[int, Field(gt=0, le=10**9), BeforeValidator(_number)]
User = Annotated[Text, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Env = Annotated[dict[str, str], AfterValidator(_variables)]
Network = Annotated[Literal["public", "no-network", "allowlist"], _ANY_CASE]


class Table(BaseModel):
    """Unknown keys are kept, so that they can be refused for the chosen tasks alone."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    def unknown(self, where: str = "") -> Iterator[str]:
        for key in self.model_extra or ():
            yield f"the unknown key '{where}{key}'.{suggest(key, type(self).model_fields)}"
        for name in type(self).model_fields:
            value = getattr(self, name)
            for table in value if isinstance(value, list) else [value]:
                if isinstance(table, Table):
                    yield from table.unknown(f"{where}{name}.")


class StrictTable(BaseModel):
    """Under [metadata.evenhand], an unknown key can only be a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'.{suggest(key, cls.model_fields)}")
        return values


class DeclaredCheck(StrictTable):
    id: Text
    weight: Annotated[float, Field(ge=1e-9, le=1e9), BeforeValidator(_number)] = 1
    required: bool = True


class JudgedCheck(DeclaredCheck):
    files: Annotated[
        list[Annotated[Text, AfterValidator(_inside)]],
        Field(min_length=1),
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ]
    rubric: Annotated[str, BeforeValidator(_points)] = ""
    reference: str = ""

    @model_validator(mode="after")
    def _has_a_standard(self) -> Self:
        if not (self.rubric.strip() or self.reference.strip()):
            raise ValueError(f"the judged check '{self.id}' needs a rubric or a reference")
        return self

    @property
    def planned(self) -> Check:
        return Check(id=self.id, weight=self.weight, required=self.required, judged=True)


class Checks(StrictTable):
    checks: list[Annotated[DeclaredCheck, _short("id")]] | None = None

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        seen: set[str] = set()
        for check in self.checks or ():
            if check.id in seen:
                raise ValueError(f"the check '{check.id}' is declared twice")
            seen.add(check.id)
        if self.checks and not any(check.required for check in self.checks):
            raise ValueError("some check must be required, or doing nothing would pass")
        return self

    @property
    def declared(self) -> tuple[Check, ...]:
        return tuple(Check(**dict(check)) for check in self.checks or ())


class EvenhandTable(Checks):
    portable: bool = False
    smoke: Text | None = None
    report: Annotated[str, AfterValidator(lambda path: _relative(path.removeprefix("/logs/verifier/")))] | None = None
    exit_status: bool = False
    idle_passes: bool = False
    steps: dict[str, Checks] = {}
    judged: Annotated[
        list[JudgedCheck], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
    ] = []


class Metadata(BaseModel):
    evenhand: EvenhandTable = Field(default_factory=EvenhandTable)

    @model_validator(mode="before")
    @classmethod
    def _spelt_right(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, dict) else ():
            if key != "evenhand" and isinstance(value, dict) and (hint := suggest(key, ["evenhand"])):
                raise ValueError(f"unknown table '{key}'.{hint}")
        return values


class StepMetadata(BaseModel):
    evenhand: Checks | None = None


class Package(Table):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*/[A-Za-z0-9][A-Za-z0-9._-]*$")
    version: Any = None
    description: Any = None
    authors: Any = None
    keywords: Any = None


class HealthCheck(Table):
    command: Text
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: Count = 3


class Policy(Table):
    network_mode: Network | None = None
    allowed_hosts: list[str] | None = None

    @model_validator(mode="after")
    def _hosts_need_a_list(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts needs network_mode = "allowlist" in the same table')
        return self


class Machine(Policy):
    build_timeout_sec: Seconds = 600
    docker_image: Text | None = None
    os: Annotated[Literal["linux", "windows"], _ANY_CASE] = "linux"
    cpus: Annotated[float, Field(gt=0), BeforeValidator(_number)] | None = None
    memory_mb: Megabytes | None = None
    storage_mb: Megabytes | None = None
    gpus: Count | None = None
    gpu_types: list[str] | None = None
    tpu: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None
    env: Env = {}
    workdir: Annotated[Text, AfterValidator(_inside)] | None = None
    healthcheck: HealthCheck | None = None
    allow_internet: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _old_sizes(cls, values: Any) -> Any:
        for old in ("memory", "storage"):
            if isinstance(values, dict) and old in values:
                values = dict(values)
                size = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+) *([GMK])", str(values.pop(old)).strip().upper())
                if not size:
                    raise ValueError(f'{old} is text such as "2G" or "512M". Or give {old}_mb as a number')
                megabytes = int(float(size[1]) * _MB[size[2]])
                if values.setdefault(f"{old}_mb", megabytes) != megabytes:
                    raise ValueError(f"{old} and {old}_mb disagree. Remove {old}")
        return values

    @property
    def network(self) -> str:
        closed = self.allow_internet is False and self.allowed_hosts is None
        return self.network_mode or ("no-network" if closed else "public")


class AgentTable(Policy):
    timeout_sec: Seconds | None = None
    user: User | None = None


class CollectHook(Table):
    command: Text
    service: Text = "main"
    timeout_sec: Seconds = 60
    user: User | None = None


class VerifierTable(Policy):
    timeout_sec: Seconds = 600
    env: Env = {}
    user: User | None = None
    environment_mode: Annotated[Literal["shared", "separate"], _ANY_CASE] | None = None
    environment: Machine | None = None
    collect: list[CollectHook] = []

    @model_validator(mode="after")
    def _one_mode(self) -> Self:
        if self.environment and self.environment_mode == "shared":
            raise ValueError("a shared verifier has no environment of its own")
        return self

    @property
    def mode(self) -> str | None:
        return self.environment_mode or ("separate" if self.environment else None)


class Artifact(Table):
    source: Annotated[Text, AfterValidator(_inside)]
    destination: Annotated[str, AfterValidator(_relative)] | None = None
    exclude: list[Text] = []
    service: Text = "main"

    @model_validator(mode="after")
    def _whole_path(self) -> Self:
        if self.service != "main" and not self.source.startswith("/"):
            raise ValueError("an artifact of another service needs an absolute source")
        return self


class SolutionTable(Table):
    env: Env = {}


class StepTable(Table):
    name: Annotated[str, AfterValidator(_step_name)]
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    min_reward: Annotated[
        dict[str, float], BeforeValidator(lambda value: value if isinstance(value, dict) else {"reward": value})
    ] = {}
    healthcheck: HealthCheck | None = None
    artifacts: list[Annotated[Artifact, _short("source")]] = []
    metadata: StepMetadata = Field(default_factory=StepMetadata)


class Config(Table):
    schema_version: str | float | None = None
    version: str | float | None = None
    source: Any = None
    task: Package | None = None
    metadata: Metadata = Field(default_factory=Metadata)
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    environment: Machine = Field(default_factory=Machine)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    artifacts: list[Annotated[Artifact, _short("source")]] = []
    multi_step_reward_strategy: Annotated[Literal["mean", "final"], _ANY_CASE] = "mean"
    steps: list[StepTable] = Field(default=[], max_length=MAX_STEPS)

    @model_validator(mode="after")
    def _steps_agree(self) -> Self:
        names = [step.name for step in self.steps]
        if len({unicodedata.normalize("NFC", name).casefold() for name in names}) < len(names):
            raise ValueError("two steps have the same name")
        for name in self.metadata.evenhand.steps:
            if name not in names:
                raise ValueError(f"metadata.evenhand.steps: there is no step '{name}'.{suggest(name, names)}")
        return self


def settings_hash(path: Path) -> str:
    """Hash what a task.toml sets, without what only describes the task: its tags, authors and the like."""
    table = TomlFile(path).table
    settings = table | {"task": None, "metadata": table.get("metadata", {}).get("evenhand")}
    return digest(json.dumps(settings, sort_keys=True, default=str))


def read_config(path: Path) -> Config:
    file = TomlFile(path)
    try:
        return Config.model_validate(file.table)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key = ".".join(part for part in error["loc"] if isinstance(part, str))
        reason = reason_of(error)
        if error["type"] == "missing":
            reason = "it is missing"
        elif error["loc"] == ("task", "name"):
            reason = 'it has the form "org/name", in letters, digits, dots, dashes and underscores'
        elif error["type"] == "model_type":
            reason = "it should be a table"
        message = f"{key}: {reason}".removeprefix(": ") + ("" if reason[-1] in ".?" else ".")
        raise file.refuse(message, *error["loc"], *re.findall("^unknown [a-z]+ '(.*?)'", reason)) from None
