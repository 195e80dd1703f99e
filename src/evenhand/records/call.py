"""A model call: who makes it, where it goes, what it used and what it cost."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from evenhand.records.base import ZERO
from evenhand.records.provider import Api

PROBE_UNIT = "probe"
"""What stands for a unit in the probe's calls."""
BUILT_IN, ENDING = "x-evenhand-built-in", "x-evenhand-ending"
"""Headers: by the first Evenhand's own callers make themselves known, and the second tells a caller of an Ending."""
CUT = "The reply was cut at a limit that the relay had set to keep a cap."


class Role(StrEnum):
    AGENT = "agent"
    USER = "user"
    JUDGE = "judge"
    BENCHMARK = "benchmark"
    PROBE = "probe"
    """Evenhand's own calls, which measure a context window."""

    @property
    def under_unit_cap(self) -> bool:
        return self in (Role.AGENT, Role.USER)


class Source(StrEnum):
    """How a call's cost is known."""

    REPORTED = "reported"
    COMPUTED = "computed"
    UNSETTLED = "unsettled"
    """It may have been billed, so its booking stands in for its cost."""
    UNPRICED = "unpriced"
    UNBILLED = "unbilled"
    """Never sent, or plainly refused by the provider."""


class Ending(StrEnum):
    """How a reply ended, if the model did not finish it."""

    CUT_OFF = "cut_off"
    REFUSED = "refused"
    MALFORMED = "malformed"
    UNKNOWN = "unknown"


class Refused(StrEnum):
    """Why the relay did not let a call out."""

    RUN = "run"
    UNIT = "unit"
    PRICE = "price"
    LEDGER = "ledger"


class RelayReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


Post = Callable[[str, Mapping[str, str], bytes], Awaitable[RelayReply]]
"""Takes a request's path, headers and body, and answers as the relay does."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A caller's way to the relay."""

    url: str
    """Without a version: `http://127.0.0.1:PORT`."""
    token: str = field(repr=False)
    model: str
    api: Api
    limit_field: str = "max_tokens"
    """What its provider calls the output limit on Chat Completions."""
    pinned_limit: int | None = None
    """The output limit that the relay puts in place of the caller's."""
    asked_limit: int | None = None
    """The output limit that the recipe gives its caller to send."""
    price_list: str | None = None
    """Which well-known provider it leads to, if any."""
    max_output: int | None = None
    window: int | None = None
    """These two are the model's, where they are known."""
    post: Post | None = field(default=None, repr=False, compare=False)
    """The relay itself, for a built-in agent in its process. HTTP to it would be a fifth of a short unit's CPU."""


# The records that every call makes are not frozen, which would make them three times as slow to build.
@dataclass(slots=True)
class Usage:
    """Token counts in one convention, whatever the protocol's."""

    input: int = 0
    """Includes cache reads and writes."""
    output: int = 0
    """Includes reasoning."""
    cache_read: int = 0
    cache_write: int = 0
    """Includes the long-lived writes."""
    cache_write_long: int = 0
    reasoning: int = 0
    searches: int = 0
    media: dict[str, int] = field(default_factory=dict)
    """The part of the input or output that has a rate of its own, such as `input_audio` or `output_image`."""
    tier: str | None = None
    us_only: bool = False


@dataclass(slots=True)
class Sent:
    """A call as it left, or as it came in if it was refused."""

    unit: str
    try_number: int
    role: Role
    model: str
    path: str
    started: float
    booked_usd: Decimal = ZERO
    limit_asked: int | None = None
    limit_sent: int | None = None
    sampler: dict[str, Any] = field(default_factory=dict)
    request: bytes = b""


@dataclass(slots=True)
class Settled:
    """How a call ended."""

    source: Source
    cost_usd: Decimal = ZERO
    status: int | None = None
    fault: str | None = None
    refused: Refused | None = None
    replied: bool = False
    """The caller was given some of a model's reply."""
    truncated: bool = False
    served: str | None = None
    """The model that the reply names."""
    seconds: float = 0
    usage: Usage | None = None
    response: bytes = b""
    ending: Ending | None = None
    """Any but a cut, which `truncated` tells of."""


@dataclass(slots=True)
class Call:
    sent: Sent
    settled: Settled

    @property
    def was_cut(self) -> bool:
        """Whether the reply reached a limit that the relay had set for a cap, and was thrown away."""
        return self.settled.fault == CUT

    @property
    def ending(self) -> Ending | None:
        end = self.settled
        return end.ending or (Ending.CUT_OFF if end.truncated and not self.was_cut else None)

    @property
    def overrun_usd(self) -> Decimal:
        return max(self.settled.cost_usd - self.sent.booked_usd, ZERO)
