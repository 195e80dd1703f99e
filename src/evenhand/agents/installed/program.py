"""Running an agent's program inside the box."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from evenhand.agents.applications.setup_faults import NO_START, SetupFaults
from evenhand.agents.installed.cross import INSIDE, CrossBuilder
from evenhand.agents.installed.placeholders import fill, fill_file, names_in
from evenhand.protocols import PROTOCOLS, sdk_environment
from evenhand.records.agent import Agent, AgentInfo, SetupFault, UnfitBoxError, Work
from evenhand.records.box import Box, Host, Mount
from evenhand.records.errors import AgentCrashError, SandboxError
from evenhand.records.problem import Problem
from evenhand.records.provider import Api
from evenhand.records.sandbox import Ran, Sandbox
from evenhand.records.unit import Try
from evenhand.store.builds import in_thread

SMOKE_SECONDS = 300
LONGEST_REPLY = 16_384
LONGEST_ARGUMENT = 128 * 1024 - 1
"""Linux's limit, in bytes."""
_OWN = ".evenhand"
# In an image, the task's user may have no home, or have the work folder for one.
_LOOK = f"""
for home in "$HOME" "/var/tmp/home-$(id -u)" "/tmp/home-$(id -u)"; do
    case $home/ in / | // | "$1"/*) continue; esac
    mkdir -p "$home" && test -w "$home" || continue
    printf '%s\\n' "$home" "$(test -e "$home/{_OWN}" && echo again)"; exit
done
exit 1
"""
_WRITE = 'mkdir -p "${1%/*}" && rm -rf "$1" && cat > "$1"'
_RELAY = {
    "EVENHAND_MODEL": "{{model}}",
    **sdk_environment("{{relay_url}}", "{{api_key}}"),
}


@dataclass(frozen=True)
class Launch:
    """How a program is started. The command, smoke test, variables and files may hold placeholders."""

    command: Sequence[str]
    smoke: Sequence[str] = ()
    stdin: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    protocols: Mapping[Api, str] = field(default_factory=dict)
    """Its own name for each."""
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Of the placeholders that are the same for every unit."""
    paths: Mapping[str, str] = field(default_factory=dict)
    """Further placeholders, for paths of the box."""
    hint: str = ""
    """What to say if it does not start."""


class BuiltProgram(NamedTuple):
    """A program, as it is built for one system."""

    hash: str
    launch: Launch
    mounts: Sequence[Mount]
    hashes_in_format_1: Sequence[str] = ()


Make = Callable[[CrossBuilder | None], BuiltProgram]
"""Builds for this machine, or for the engine of that `CrossBuilder`. It blocks."""


class Program(Agent):
    needs_box = True

    def __init__(self, info: AgentInfo, launch: Launch, system: str | None, *, staged: bool = False) -> None:
        self.info, self._launch, self._system = info, launch, system or ""
        self._homes: dict[str, str] = {}
        self._make: Make | None = None
        self._native = False
        self._faults = SetupFaults(staged=staged)

    def built_by(self, make: Make, *, native: bool) -> None:
        """Say how to build it, once a run needs it. `native` says that it holds programs, which run on one system."""
        self._make, self._native = make, native

    async def build_for(self, sandbox: Sandbox) -> None:
        if not self._make:
            return
        own = f"{platform.system()} {platform.machine()}"
        foreign = self._native and getattr(sandbox, "system", own) != own
        cross = CrossBuilder(sandbox) if foreign and isinstance(sandbox, Host) else None
        made = await in_thread(partial(self._make, cross))
        self.info = self.info.model_copy(update={"build": made.hash})
        _, self._launch, self.mounts, self.builds_in_format_1 = made

    async def set_up(self, work: Work) -> None:
        launch, box, user = self._launch, _box(work), work.step.user
        looked = await box.exec(["sh", "-c", _LOOK, "sh", box.path(box.workdir)], user=user, seconds=SMOKE_SECONDS)
        home, again = _succeeded(looked, "get a HOME").split("\n")[:2]
        self._homes[work.unit.id] = home
        values = self._values(work, home)
        _check_arguments(launch.command, values)
        files = {f"{home}/{name}": fill_file(name, text, values) for name, text in launch.files.items()}
        files[values["instruction_file"]] = values["instruction"]
        if "system_prompt_file" in uses(launch):
            files[values["system_prompt_file"]] = self._system
        files |= self._more_files(work, values)
        for path, text in files.items():
            wrote = await box.exec(
                ["sh", "-c", _WRITE, "sh", path], user=user, stdin=_bytes(text), seconds=SMOKE_SECONDS
            )
            _succeeded(wrote, f"write {path}")
        # After a first step, a smoke test could fail for what the agent did.
        if launch.smoke and not again:
            await self._smoke_test(work, values)

    def _more_files(self, work: Work, values: Mapping[str, str]) -> dict[str, str]:
        """Further files to write for a step, by path."""
        return {}

    async def _smoke_test(self, work: Work, values: dict[str, str]) -> None:
        # With no token, it cannot spend off the clock.
        ran = await self._run(self._launch.smoke, work, values | {"api_key": "none"}, seconds=SMOKE_SECONDS)
        _succeeded(ran, "pass its smoke test", self._launch.hint)

    def setup_fault(self, problem: Problem, tried: Try) -> SetupFault | None:
        return self._faults.find(problem, tried)

    async def act(self, work: Work) -> str:
        launch, values = self._launch, self._values(work, self._homes.pop(work.unit.id))
        ran = await self._run(launch.command, work, values, stdin=_bytes(values["instruction"]) * launch.stdin)
        work.log(ran.printed)
        if ran.exit_status:
            hint = launch.hint if ran.exit_status in (2, 127) else ""
            raise AgentCrashError(f"The agent {_ending(ran)} {hint}".strip())
        return ran.stdout.decode(errors="replace").removesuffix("\n")

    async def _run(
        self,
        command: Sequence[str],
        work: Work,
        values: Mapping[str, str],
        *,
        seconds: float | None = None,
        stdin: bytes = b"",
    ) -> Ran:
        env = {
            "HOME": "{{home}}",
            "EVENHAND_INSTRUCTION_FILE": "{{instruction_file}}",
            **(_RELAY if work.endpoint else {}),
            **({"EVENHAND_STEP": work.step.name} if work.prefix else {}),
            **({"EVENHAND_CONTEXT_WINDOW": str(work.window)} if work.window else {}),
            **({"EVENHAND_CONVERSATION_URL": "{{relay_url}}/conversation"} if work.dialogue else {}),
        }
        return await _box(work).exec(
            [fill(word, values) for word in command],
            env={name: fill(text, values) for name, text in (env | dict(self._launch.env)).items()},
            user=work.step.user,
            seconds=seconds,
            stdin=stdin,
            if_cancelled=lambda printed: work.log(printed.decode(errors="replace")),
        )

    def _values(self, work: Work, home: str) -> dict[str, str]:
        box, endpoint = _box(work), work.endpoint
        values = dict.fromkeys(("model", "protocol", "base_url", "relay_url", "api_key", "provider"), "")
        if endpoint and box.relay_url:
            values = {
                "model": endpoint.model,
                "protocol": self._launch.protocols.get(endpoint.api, endpoint.api.value),
                "base_url": box.relay_url + PROTOCOLS[endpoint.api].sdk_base_path,
                "relay_url": box.relay_url,
                "api_key": endpoint.token,
                "provider": endpoint.price_list or "",
            }
        return values | {
            "instruction": work.step.instruction,
            "instruction_file": f"{home}/{_OWN}/instruction.md",
            "system_prompt": self._system,
            "system_prompt_file": f"{home}/{_OWN}/system-prompt.md",
            "max_tokens": str((endpoint and endpoint.max_output) or 0),
            "context_window": str(work.window or (endpoint and endpoint.window) or 0),
            "reply_tokens": str(min(work.window // 4, LONGEST_REPLY) if work.window else LONGEST_REPLY),
            "home": home,
            "workdir": box.path(box.workdir),
            "folder": box.path(f"{INSIDE}/folder"),
            "bin": box.path(f"{INSIDE}/bin"),
            **{name: box.path(path) for name, path in self._launch.paths.items()},
            **self._launch.values,
        }


def uses(launch: Launch) -> set[str]:
    """The placeholders that reach the program itself."""
    return {name for text in (*launch.command, *launch.env.values(), *launch.files.values()) for name in names_in(text)}


def _check_arguments(command: Sequence[str], values: Mapping[str, str]) -> None:
    way_out = "In the agent.toml, pass it with stdin = true or as {{instruction_file}}."
    for at, word in enumerate(command):
        if "instruction" not in names_in(word):
            continue
        argument = fill(word, values)
        if len(_bytes(argument)) > LONGEST_ARGUMENT or "\0" in argument:
            raise SandboxError(
                f"The instruction is over 128 KiB or holds a NUL, so it cannot be an argument. {way_out}"
            )
        if word.startswith("{") and argument.startswith("@" if "--" in command[:at] else ("-", "@")):
            raise SandboxError(f"The instruction starts with {argument[0]}, and would be read as an option. {way_out}")


def _box(work: Work) -> Box:
    assert work.box
    return work.box


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _ending(ran: Ran) -> str:
    last = (ran.stderr.strip() or ran.stdout.strip()).decode(errors="replace").rpartition("\n")[2][-500:]
    return f"{ran.ending}: {last.rstrip('.')}." if last else f"{ran.ending}."


def _succeeded(ran: Ran, what: str, hint: str = "") -> str:
    if ran.failed:
        error = SandboxError if ran.exceeded else UnfitBoxError
        raise error(f"{NO_START} {what}. The command {_ending(ran)} {hint}".strip())
    return ran.stdout.decode(errors="replace")
