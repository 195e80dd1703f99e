"""A model that the relay can call, what the relay has learnt about it, and when to give up on it."""

import time
from dataclasses import dataclass, field, replace

from evenhand.ledger.accounts import LONGEST_REPLY
from evenhand.protocols import PROTOCOLS
from evenhand.protocols.common.errors import ProviderFault
from evenhand.protocols.common.fields import Json
from evenhand.providers.model_limits import output_limits
from evenhand.providers.prices import ListedPrice, Price, find_price
from evenhand.records.outcome import Cause, Event
from evenhand.records.provider import Api, Route
from evenhand.relay.pacing import Pacer

# Calls in a row, each with all its retries, after which continuing only wastes time.
UNREACHABLE_CALLS, FAILED_CALLS, REJECTED_CALLS = 3, 50, 10

_ADVICE = {
    Cause.BAD_KEY: "The provider of {model} refused the API key or the sign-in. Set a working one, then resume.",
    Cause.UNKNOWN_MODEL: "The provider does not know the model {model}. Check its name and the provider's URL.",
    Cause.NO_CREDIT: "The account for {model} is out of credit or over its own limit. Top it up, then resume.",
    Cause.ACCOUNT: "The account for {model} is barred from it, or has no quota left today. See to that, then resume.",
    Cause.SETTING_REJECTED: "{model} rejects a setting of this recipe or of its agent. Change it or leave it out.",
}


@dataclass(eq=False)
class ModelTarget:
    """One model's route, price and pacing, with what its replies and errors have shown so far."""

    route: Route
    price: Price | None
    pace: Pacer = field(default_factory=lambda: Pacer(cautious=False))
    served: str | None = None
    """The name that its first reply in the run gave it."""
    answered: bool = False
    max_output: int = LONGEST_REPLY
    """Its longest reply, as listed or as its rejections of higher limits have shown."""
    streams: bool = True
    """Whether the relay may ask for a stream. Not once it has rejected one, or sent one without usage."""
    tokens_a_minute: int | None = None
    """Its quota, if its provider charges a call's output limit against that."""
    enforced: int | None = None
    """That quota, once a limit that the relay added has run into it."""
    rejecting: Event | None = None
    """Set while it has rejected requests and answered none, which points to its set-up and not to the agent."""
    _priced: str | None = None
    _may_need_plain: bool = True
    _replies: int = 0
    _seconds: float = 0
    _failed: int = 0
    _unreachable: int = 0
    _rejected: int = 0

    def __post_init__(self) -> None:
        most, self._default_output = output_limits(self.route)
        self._listed_output, self.max_output = most or 0, most or self.max_output

    def may_charge_limits(self, api: Api) -> bool:
        """Return whether the provider may count output limits against its tokens a minute."""
        known = self.route.provider.price_list in ("anthropic", "google", "openrouter", "deepseek")
        return not known and PROTOCOLS[api].may_charge_limits

    @property
    def longest_reply(self) -> int:
        return min(self.max_output, (self.price and self.price.window) or LONGEST_REPLY)

    def default_limit(self, api: Api, body: Json, *, streamed: bool) -> int | None:
        """Return the output that this request gets without a limit, if that is less than the model's maximum."""
        if limit := PROTOCOLS[api].default_limit(self._listed_output, streamed=streamed):
            return limit
        if not self._default_output:
            return None
        # DeepSeek allows 8K without thinking, 64K with it, and 128K at the highest effort.
        thinking, effort = body.get("thinking"), body.get("reasoning_effort")
        plain = effort == "none" or (isinstance(thinking, dict) and thinking.get("type") == "disabled")
        return self._default_output * (1 if plain else 16 if effort == "max" else 8)

    def quota(self, slots: int) -> int | None:
        """Return the output limit at which so many callers, calling without a break, use half its tokens a minute."""
        if self.tokens_a_minute is None:
            return None
        minutes = self._seconds / self._replies / 60 / slots if self._replies else 1 / 4
        return int(self.tokens_a_minute * min(minutes, 1) / 2)

    def succeeded(self, sent_at: float, seconds: float) -> None:
        self.answered, self.rejecting = True, None
        self._failed = self._unreachable = 0
        self._replies, self._seconds = self._replies + 1, self._seconds + seconds
        self.pace.answered(sent_at)

    def note_usage(self, *, streamed: bool, given: bool) -> None:
        """Note whether a reply had its usage, and stop streaming if the server counts only unstreamed replies."""
        if self._may_need_plain and not (given and not streamed):
            self.streams = given or not streamed
            self._may_need_plain = not self.streams

    def reprice(self, served: str | None) -> Event | None:
        """Return why the run must stop, if an Azure deployment that was priced by its name is another model."""
        route, price = self.route, self.price
        if route.provider.cloud != "azure" or not isinstance(price, ListedPrice) or served in (None, self._priced):
            return None
        self._priced, now = served, time.time()
        actual = find_price(replace(route, model=served or ""))
        if not actual or actual.rates(0, None, now) == price.rates(0, None, now):
            return None
        self.price = actual
        return Event(
            Cause.NO_PRICE,
            f"{route.name} was priced by its name, and is {served:.80}, which has other rates. Store them, then "
            f"resume: evenhand prices set {route.name} --price IN,OUT",
        )

    def model_change(self, served: str | None) -> Event | None:
        """Return why a reply may not be used, if it names another model than the run's first reply did."""
        self.served = self.served or served
        if served in (None, self.served):
            return None
        return Event(
            Cause.MODEL_CHANGED,
            f"{self.route.name} was served as {self.served}, and is now {served}. Start a new run, or give "
            "--allow-model-change for a score over both.",
        )

    def failed(self, fault: ProviderFault) -> Event | None:
        """Count a call that failed for good. Returns why the run must stop, if it must."""
        model, said = self.route.name, f" It said: {fault.message}"
        if fault.cause in _ADVICE:
            return Event(fault.cause, _ADVICE[fault.cause].format(model=model) + said)
        if fault.cause is Cause.INVALID_REQUEST and not self.answered:
            self._rejected += 1
            self.rejecting = Event(fault.cause, f"{model} has rejected every request, and answered none.{said}")
            return self.rejecting if self._rejected >= REJECTED_CALLS else None
        if fault.cause is not Cause.PROVIDER:
            return None
        self._failed += 1
        self._unreachable = self._unreachable + 1 if fault.unreachable else 0
        if self._unreachable >= UNREACHABLE_CALLS or self._failed >= FAILED_CALLS:
            down = f"The last {self._failed} calls to {model} failed. Resume once it is up. Last: {fault.message}"
            return Event(Cause.PROVIDER, down)
        return None
