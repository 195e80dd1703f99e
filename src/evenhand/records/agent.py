"""The agent Protocol."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from pydantic import Field, JsonValue

from evenhand.records.base import Record
from evenhand.records.box import Box, Mount
from evenhand.records.call import Endpoint
from evenhand.records.checkpoint import Journal
from evenhand.records.dialogue import Dialogue
from evenhand.records.errors import SandboxError
from evenhand.records.problem import Problem
from evenhand.records.provider import Api
from evenhand.records.sandbox import Sandbox
from evenhand.records.stage import Step
from evenhand.records.unit import Try, Unit

ANSWER_FILE = "answer.txt"
RESCUE_OPENING = "Your last conversation ended before the work was finished. This is your one chance to finish it.\n\n"
"""Starts the last message of a rescue's first request, by which a trajectory knows it."""


class AgentInfo(Record):
    name: str
    version: str
    prompts: dict[str, str] = Field(default_factory=dict)
    """The hash of each prompt or file that shapes its answers."""
    build: str | None = None
    """The hash of its program, as installed."""
    apis: tuple[Api, ...] = ()
    """The protocols it can speak. None for an agent that calls no model."""
    aliases: tuple[str, ...] = ()
    """Patterns of the other model names that it asks for, which the relay sends to the run's model."""
    side_models: tuple[str, ...] = ()
    """Other models that it calls, as PROVIDER/ID."""
    control: bool = False
    """Its result is known beforehand, and none of its code comes from a model."""


class UnfitBoxError(SandboxError):
    """The box works, but not for the agent's set-up. After a step of a plan, that is the agent's own doing."""


class SetupFault(NamedTuple):
    """An error that says nothing of how good the agent is, such as a missing module."""

    error: str
    fix: str
    evidence: str | None = None
    """For a doubtful sign: what must be the same in every unit for it to count."""


@dataclass(slots=True)
class AgentMemory:
    """What an agent keeps of a conversation, however it ends. The runner holds it, so none passes between units."""

    history: object = None
    """For the agent's own rescue. Nobody else reads it."""
    stopped: str | None = None
    """Why the checkpoint judge stopped it, if it did."""
    returned: JsonValue = None
    """The object that it answered with, if that was more than text."""


@dataclass(frozen=True, slots=True)
class Work:
    """One step of a unit, as the agent gets it."""

    unit: Unit
    step: Step
    """Its instruction is the whole prompt: the recipe's template has been applied."""
    endpoint: Endpoint | None
    """As Evenhand's own process reaches the relay. From inside, its URL is `box.relay_url`."""
    box: Box | None
    log: Callable[[str], None]
    """Keeps what the agent printed, for a reader. It decides nothing."""
    window: int | None = None
    """The context window of its model, in tokens, if that is known."""
    prefix: str = ""
    """What all steps of a plan share, byte for byte. The step's instruction starts with it."""
    dialogue: Dialogue | None = None
    checkpoint: Endpoint | None = None
    """The recipe's `checkpoint_model`, in the agent's role. Without one, the agent's own model is the judge."""
    checkpoint_window: int | None = None
    remains: AgentMemory = field(default_factory=AgentMemory)
    journal: Journal | None = None


class Agent(Protocol):
    info: AgentInfo
    needs_box: bool = False
    """It gets a box also for a question, where its answer is ANSWER_FILE in the work folder if it writes that."""
    single_call: bool = False
    """It sends the prompt in one call and nothing else, so its input is known beforehand."""
    mounts: Sequence[Mount] = ()
    builds_in_format_1: Sequence[str] = ()
    """What a run in format 1 may know this same program by, where that is not `info.build`."""
    application: Literal["sandboxed", "in-process", "service"] | None = None
    """For a user's function or HTTP service, where it runs."""
    columns: Sequence[str] = ()
    """The columns of a problem's row that it reads beside the prompt, and that therefore count in the key."""
    concurrency: int | None = None
    """How many units it takes at a time, if that is fewer than usual."""
    notes: Sequence[str] = ()
    """What the user should know before the run."""

    async def build_for(self, sandbox: Sandbox) -> None:
        """Build the agent for the chosen sandbox.

        It may change `info.build` and `mounts`, before the comparison key is made.
        """
        return

    async def set_up(self, work: Work) -> None:
        """Get ready for a step, off the clock. Any error is infrastructure, but see UnfitBoxError."""
        return

    async def act(self, work: Work) -> str:
        """Attempt the step, and return its last words. It is cancelled when its time is up or a call is refused.

        Raises AgentCrashError for a crash of its own; any other error is Evenhand's.
        """

    def setup_fault(self, problem: Problem, tried: Try) -> SetupFault | None:
        """The error of its set-up that this try shows, if any. A run whose first units all show one has no score."""
        return None

    async def aclose(self) -> None:
        """Release the agent's resources."""
        return
