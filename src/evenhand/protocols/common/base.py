"""The base classes of a provider's protocol, and the values in which it reports on a request and a reply."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

from evenhand.protocols.common.dialect import Dialect
from evenhand.protocols.common.fields import Json, asks_for_images, first_of, merge_patch, unknown_in, unknown_reasoning
from evenhand.protocols.common.replies import EndKind, kind_of
from evenhand.protocols.common.transcript import TranscriptReader
from evenhand.records.call import Ending, Usage
from evenhand.records.price import CacheWrites
from evenhand.records.provider import Api, Provider

# The lowest output limit that every provider accepts.
LEAST_LIMIT = 16
EFFORT_WORDS = ("effort", "thinking level", "support thinking", "reasoning is mandatory")
UNKNOWN_ENDING = "unknown_ending"
TOOL_FRAMING = 1024
"""The most input tokens that a provider adds to introduce tools."""
INLINE_IMAGE = re.compile(r"data:image/(?:png|jpe?g|webp|gif|hei[cf]);base64,", re.I)
# Whatever the caller said of thinking in one of these could overrule a budget.
_THINKING_FIELDS = (
    *("reasoning_effort", "reasoning", "thinking", "enable_thinking"),
    *("thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"),
)
_FREE_PLUGINS = ("context-compression",)
_ENDINGS = {EndKind.REFUSED: Ending.REFUSED, EndKind.MALFORMED: Ending.MALFORMED, EndKind.UNKNOWN: Ending.UNKNOWN}
_ERROR_CODES = {
    EndKind.UNSUITED: "missing_thought_signature",
    EndKind.ACCOUNT: "account_deactivated",
    EndKind.PASSING: "server_error",
    EndKind.UNKNOWN: UNKNOWN_ENDING,
}


@dataclass(slots=True)
class ReplySummary:
    """What a reply says about itself: whether and how it ended, its model, its usage and its cost."""

    complete: bool = False
    truncated: bool = False
    overflowed: bool = False
    error: Any = None
    id: str | None = None
    served: str | None = None
    usage: Usage | None = None
    """The usage, only if it is final."""
    reported_usd: Decimal | None = None
    ending: Ending | None = None

    def end(self, word: object, *, lenient: bool = False) -> None:
        """Note why the reply ended, from the provider's word. If `lenient`, an unknown word leaves it usable."""
        kind = kind_of(word) if word else EndKind.WHOLE
        self.truncated |= kind is EndKind.CUT
        self.overflowed |= kind is EndKind.OVERFLOWED
        self.ending = _ENDINGS.get(kind, self.ending)
        if kind in _ERROR_CODES and not (lenient and kind is EndKind.UNKNOWN):
            self.error = self.error or {"code": _ERROR_CODES[kind], "message": f"The reply ended with {word!s:.80}."}


@dataclass(slots=True)
class CostFactors:
    """What a request asks for, as far as it bears on the cost."""

    choices: int = 1
    least_limit: int = LEAST_LIMIT
    tier: str | None = None
    writes: CacheWrites = CacheWrites.AUTOMATIC
    us_only: bool = False
    hidden_tokens: int = 0
    """Input that the provider adds, such as the text that introduces tools."""
    provider_tool: str | None = None
    """A feature that has the provider do work which no field of the request bounds."""
    continues: str | None = None
    """The id of a stored reply that the request continues."""
    stored_input: bool = False


class Destination(NamedTuple):
    """Where a request goes, and how it is read."""

    protocol: "ApiProtocol"
    """Reads the request and its reply."""
    api: Api
    """Chooses the provider's URL, the way its API key is sent, and the form of errors."""
    path: str
    """The path after the version."""
    free: bool = False
    """Whether the route costs nothing, and so is not booked."""
    model: str | None = None
    """The model, if the path names it."""


class SdkVariables(NamedTuple):
    """The environment variables that point a protocol's official SDK at the relay."""

    base_url: str
    api_key: str


class ApiProtocol(ABC):
    """What Evenhand must know of a provider's protocol. It reads and pins fields, and translates nothing.

    The defaults are OpenAI's, which most protocols imitate.
    """

    api: ClassVar[Api]

    # Routes. Paths are without their version.
    path: ClassVar[str] = ""
    """The path of a call, if it is always the same."""
    versions: ClassVar[tuple[str, ...]] = ()
    """The versions in a path that only this protocol uses, beside the common `/v1`."""
    path_prefix: ClassVar[str] = ""
    """The start of its other routes' paths."""
    free_posts: ClassVar[tuple[str, ...]] = ()
    free_gets: ClassVar[tuple[str, ...]] = ()
    """These two are patterns for the routes that cost nothing."""
    blocked_paths: ClassVar[tuple[str, ...]] = ()
    """Patterns for routes that are billed later, or that would reach a model without the pins and the output limit."""
    lists_models_in_pages: ClassVar[bool] = False
    served_locally: ClassVar[bool] = False
    """Whether local servers speak it, so that their context window can be measured through it."""

    # Headers and credentials.
    required_headers: ClassVar[Mapping[str, str]] = {}
    """Evenhand's own requests carry these. Any request that has one is taken to be in this protocol."""
    forwarded_headers: ClassVar[tuple[str, ...]] = ()
    """The caller's headers that go on to the provider."""
    key_header: ClassVar[str | None] = None
    key_parameter: ClassVar[str | None] = None
    """These two are where its SDKs put the API key, if not in `Authorization`."""
    sdk_variables: ClassVar[SdkVariables | None] = None
    sdk_base_path: ClassVar[str] = "/v1"
    """What its SDKs expect at the end of a base URL."""

    # A request's fields.
    turns_field: ClassVar[str]
    limit_fields: ClassVar[tuple[str, ...]]
    """The names of the output limit. Empty for a route that takes none."""
    known_fields: ClassVar[frozenset[str]]
    """The fields that add no cost beyond what `cost_factors` reads. A strict cap refuses any other."""
    sampler_fields: ClassVar[tuple[str, ...]] = (
        *("temperature", "top_p", "top_k", "min_p", "seed", "n", "frequency_penalty", "presence_penalty"),
        *("reasoning_effort", "reasoning", "thinking"),
    )
    top_p_field: ClassVar[str] = "top_p"
    prompt_fields: ClassVar[tuple[str, ...]] = ("system", "instructions", "tools")
    """The fields beside the turns whose text the model is shown."""
    media_fields: ClassVar[tuple[str, ...]] = ("image_url", "input_audio", "file", "file_data", "source", "data")
    """The fields of a turn that hold media, and no text."""
    media_marks: ClassVar[tuple[bytes, ...]] = ()
    """JSON keys that bring in input whose size the body does not show."""
    part_holders: ClassVar[tuple[str, ...]] = ("content", "parts", "output")
    """The fields of a turn that can hold an image. Elsewhere, as in a tool's arguments, one is billed as text."""

    # Replies.
    generates: ClassVar[bool] = True
    """Whether a call has output tokens."""
    requires_limit: ClassVar[bool] = False
    """Whether a request without an output limit is rejected."""
    may_charge_limits: ClassVar[bool] = True
    """Whether its providers may count a call's output limit against their tokens a minute."""
    stream_fields: ClassVar[bytes] = b',"stream":true'
    stream_query: ClassVar[tuple[tuple[str, str], ...]] = ()
    """These two are what the body and the query need to get server-sent events."""
    streams_as_json: ClassVar[bool] = False
    """Whether a stream may also come as one JSON array."""

    # The free route that counts a request's input.
    countable_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that it takes. Empty if there is no such route."""
    count_path: ClassVar[str] = ""
    count_field: ClassVar[str] = "input_tokens"
    """The field of its reply that holds the count."""

    @abstractmethod
    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        """Read what bears on a request's cost. `raw` is the same body as bytes."""

    @abstractmethod
    def read(self, events: list[Json]) -> ReplySummary:
        """Read the usage, ending and error from a stream's events. A plain reply is its own only event."""

    def amend(self, summary: ReplySummary, *, limit: int | None, stream: bytes | None) -> None:  # noqa: B027
        """Correct a summary from the limit that was sent, and the bytes of a stream that ended unbroken."""

    def destination(self, path: str) -> Destination | None:
        """Return where a POST to this path goes, if the path is one of this protocol's calls."""
        return Destination(self, self.api, path) if path == self.path else None

    def path_with_model(self, to: Destination, model: str) -> str:
        """Return the path for another model than the one that it names."""
        return to.path

    def key_headers(self, key: str) -> dict[str, str]:
        """Return the headers that give a provider its API key."""
        return {"authorization": f"Bearer {key}"}

    def error_body(self, status: int, kind: str, message: str) -> Json:
        """Write an error of the relay's own as this protocol's SDKs expect it."""
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    def is_streamed(self, path: str, body: Json) -> bool:
        return bool(body.get("stream"))

    def as_stream(self, path: str, raw: bytes) -> tuple[str, bytes]:
        """Return the path and the body that ask for the same reply as a stream."""
        return path, raw.rstrip()[:-1] + self.stream_fields + b"}"

    def unstreamed_path(self, path: str) -> str:
        return path

    def ask_for_usage(self, body: Json) -> bool:
        """Make a stream end with its usage. Return whether that adds an event which the caller does not expect."""
        return False

    def unknown_field(self, body: Json) -> str | None:
        """Name a field that may have the provider do work which the booking does not cover."""
        if asks_for_images(body.get("modalities")):
            return "modalities"
        return unknown_in(body, self.known_fields) or unknown_reasoning(body.get("reasoning"))

    def find_image(self, part: Json) -> tuple[str | None, str]:
        """Return the field that holds this part's image, if it has one, and the start of the image as a URL."""
        kind = part.get("type")
        if kind in ("image_url", "input_image", "computer_screenshot"):
            url = part.get("image_url")
            return "image_url" if url else "file_id", str(url.get("url") if isinstance(url, dict) else url)[:64]
        # Routers take Anthropic's form on any protocol.
        if kind == "image" and isinstance(source := part.get("source"), dict):
            return "source", data_url_start(source)
        return None, ""

    def settings(self, body: Json) -> Json:
        """Return the object that holds the sampler settings."""
        return body

    def sampler(self, body: Json) -> Json:
        """Return the request's sampler settings, for the record."""
        settings = self.settings(body)
        return {name: settings[name] for name in (*self.sampler_fields, *self.limit_fields) if name in settings}

    def limit(self, body: Json) -> int | None:
        """Return the lowest output limit that the request names."""
        named = map(self.settings(body).get, self.limit_fields)
        return min([value for value in named if type(value) is int and value > 0], default=None)

    def limit_field(self, provider: Provider) -> str:
        """Return the name under which this provider is sent an output limit."""
        return self.limit_fields[0]

    def heeded_limit_fields(self, provider: Provider) -> tuple[str, ...]:
        """Return the names under which this provider is known to read an output limit."""
        return self.limit_fields

    def set_limit(self, body: Json, limit: int, provider: Provider) -> None:
        for name in self.limit_fields:
            self.settings(body).pop(name, None)
        self.pin(body, self.limit_field(provider), limit)

    def default_limit(self, maximum: int, *, streamed: bool) -> int | None:
        """Return the output that a request without a limit gets, if the protocol makes that less than `maximum`."""
        return None

    def shares_limit(self, body: Json) -> bool:
        """Return whether the request continues a reply whose earlier parts count against its output limit."""
        return False

    def pin(self, body: Json, name: str, value: Any) -> None:
        """Set one sampler setting."""
        body[name] = value

    def pin_effort(self, body: Json, effort: str, provider: Provider) -> tuple[str, ...]:
        """Replace whatever the caller said of reasoning effort. Return the words by which an error would name it."""
        # OpenRouter's own field, and the switches of DeepSeek and Qwen, would each overrule it.
        for name in ("reasoning_effort", "reasoning", "thinking", "enable_thinking"):
            body.pop(name, None)
        if provider.price_list == "openrouter":
            body["reasoning"] = {"effort": effort}
        else:
            body["reasoning_effort"] = effort
        return EFFORT_WORDS

    def thinking_budget(self, budget: int, provider: Provider) -> tuple[str, Any] | None:
        """Return the field and the value that give this provider a thinking budget, if any are known."""
        if provider.price_list == "openrouter" or provider.name == "scripted":
            return "reasoning", {"max_tokens": budget} if budget else {"effort": "none"}
        return None

    def remove_thinking(self, body: Json, name: str) -> Any:
        """Remove the fields that could overrule a thinking budget, and return what the caller had set in `name`."""
        own = body.get(name)
        for other in _THINKING_FIELDS:
            body.pop(other, None)
        return own

    def with_extra(self, body: Json, extra: Json) -> Json:
        """Return a copy of the body with the fields of --extra-body merged in."""
        merged: Json = merge_patch(body, extra)
        return merged

    def extra_names(self, extra: Json) -> dict[str, str]:
        """Map each setting in --extra-body, as the user spelt it, to its name in the request."""
        return {name: name for name in extra}

    def count_request(self, model: str, fields: Json) -> tuple[str, Json]:
        """Return the path and the body that have the provider count these fields."""
        return self.count_path, {"model": model, **fields}

    def has_uncounted_input(self, body: Json, factors: CostFactors) -> bool:
        """Return whether the request names stored input that a count would miss, or that may grow."""
        return False

    def text_to_count(self, body: Json) -> str | None:
        """Return the request's text, if only another protocol's route can count it."""
        return None


class ConversationProtocol(ApiProtocol):
    """A protocol in which a model is given turns and replies to them."""

    dialect: ClassVar[Dialect]
    """Writes the requests of Evenhand's own agents and judges."""
    transcript: ClassVar[TranscriptReader] = TranscriptReader()
    """Reads recorded calls back, for trajectories."""

    def is_conversation(self, path: str) -> bool:
        """Return whether a recorded call to this path holds a conversation in this protocol."""
        return path == self.path

    @abstractmethod
    def gather(self, events: list[Json]) -> Json:
        """Join a stream's events, as far as they came, into the unstreamed reply. Keep only the first choice."""

    @abstractmethod
    def reply_turns(self, reply: Json) -> list[Json]:
        """Return a gathered reply's turns, as a later request would hold them."""


def token_count(value: Any) -> int:
    """Read a token count, with None as 0. Raise ValueError at anything else, so that the usage is unknown, not zero."""
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value < 2**53 or value != int(value):
        raise ValueError(f"not a count: {value!r}")
    return int(value)


def required_count(value: Any) -> int:
    """Read a token count that must be there."""
    if value is None:
        raise ValueError("a count is missing")
    return token_count(value)


def text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def reported_usd(usage: Any) -> Decimal | None:
    """Read OpenRouter's own figure for a call's cost.

    It includes the upstream's, unless the user's API key paid that.
    """
    if not isinstance(usage, dict) or type(usage.get("cost")) not in (int, float) or usage["cost"] < 0:
        return None
    cost = Decimal(repr(usage["cost"]))
    if not usage.get("is_byok"):
        return cost
    upstream: Any = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + Decimal(repr(upstream)) if type(upstream) in (int, float) and upstream >= 0 else None


def router_tool(body: Json) -> str | None:
    """Name the search or plugin that a request has OpenRouter add, on any protocol."""
    if str(body.get("model")).endswith(":online"):
        return ":online"
    plugins = (plugin for plugin in body.get("plugins") or () if plugin.get("enabled") is not False)
    return next((f"plugin {plugin.get('id')}" for plugin in plugins if plugin.get("id") not in _FREE_PLUGINS), None)


def data_url_start(blob: Json) -> str:
    """Return the start of inline media as a data URL. That is enough to tell its type, and a PNG's size."""
    return f"data:{first_of(blob, 'media_type', 'mimeType', 'mime_type')};base64,{blob.get('data')!s:.32}"
