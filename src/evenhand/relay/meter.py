"""One call's accounting: what to book, what it cost, what that means for its unit's budgets, and its record."""

import time
from collections.abc import Awaitable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from evenhand.ledger.accounts import Booking, CallEstimate, CallRefusal, LimitSource
from evenhand.ledger.ledger import USUAL_LIMIT, Ledger, quota_limit
from evenhand.protocols.common.fields import Json
from evenhand.records.base import ZERO
from evenhand.records.call import Call, Refused, Role, Sent, Settled, Source
from evenhand.records.errors import StoreError
from evenhand.records.outcome import Cause, Event
from evenhand.relay.admission import AdmittedRequest
from evenhand.relay.bounds import InputSize, Prompt, estimate_call, estimate_tokens, input_size
from evenhand.relay.replay import AT_THE_LIMIT, RecordedReply
from evenhand.relay.session import Caller, LastReply
from evenhand.relay.upstream import Exchange
from evenhand.store.evidence import Evidence

# What one call may fill, since the provider's count of the input is not ours.
_OF_A_QUOTA = 0.9
# The tokens that end a turn, and those around a tool call.
_AROUND_A_REPLY = 32
# A reply's labels, which no model wrote.
_LABELS = frozenset(("id", "object", "model", "type", "role", "finish_reason", "status", "system_fingerprint"))


class CallMeter:
    """Works out one call's output limit and booking, settles its cost, and counts it against the unit's budgets."""

    def __init__(
        self, ledger: Ledger, caller: Caller, request: AdmittedRequest, context_window: int | None, *, built_in: bool
    ) -> None:
        self._ledger, self._session, self._role, self._request = ledger, caller.session, caller.role, request
        self._protocol, self._target = request.to.protocol, request.target
        self._window = context_window if caller.role is Role.AGENT else None
        self.account = caller.session.account if caller.role.under_unit_cap else None
        self.asked = self._protocol.limit(request.body)
        lower_default = None
        if self._protocol.limit_fields and not self.asked:
            lower_default = self._target.default_limit(self._protocol.api, request.body, streamed=request.streams)
        self.asks_for_maximum = built_in and not self.asked and bool(lower_default or self._protocol.requires_limit)
        """Whether the relay asks for all that the model can give, as it does for a built-in caller with no limit."""
        self._built_in, self._default = built_in, None if built_in else lower_default
        self.room: int | None = None
        """An output limit that the provider has rejected as too much to fit beside the prompt."""
        self.over_quota: int | None = None
        """The last limit that the provider's tokens a minute had no room for."""
        self.counted: int | None = None
        """The input, as the provider has counted it."""
        self._strictly_capped = ledger.strict and ledger.binds(self.account)
        self._prompt = None
        if self._strictly_capped:
            self._prompt = Prompt.of(self._protocol, self._target.route.name, request.body, request.factors)
        self._misnamed = bool(self._strictly_capped and self.asked and not _is_heeded(request))
        """Whether the caller's limit is in a field that the provider may not read."""
        self._renames = self._spent_own_cap = False
        if self.asks_for_maximum:
            self.asked = self._target.longest_reply

    def count_call(self) -> None:
        """Count a call of the agent's, and refuse it if a budget is spent. The relay's own retries do not count."""
        session, budgets = self._session, self._session.budgets
        if self._role is not Role.AGENT or self.account is None or self.account.closed:
            return
        if budgets.calls and session.calls >= budgets.calls:
            self._close(Cause.CALL_BUDGET, f"The unit's budget of {budgets.calls} calls was spent.")
        elif budgets.turns and session.turns >= budgets.turns:
            self._close(Cause.TURN_BUDGET, f"The agent used all of its {budgets.turns} turns.")
        elif budgets.tokens and session.tokens >= budgets.tokens:
            self._tokens_spent()
        elif session.share and self.account.left > 0 and (spent := session.share.refusal(session.used)):
            raise CallRefusal(Refused.UNIT, *spent)
        session.calls += 1

    def estimate(self) -> CallEstimate:
        """Describe the call for the ledger. Raise CallRefusal if a cap applies and its cost cannot be bounded."""
        request, factors, target = self._request, self._request.factors, self._target
        name, price = target.route.name, target.price
        if price is None and self._ledger.binds(self.account) and not self._ledger.run.closed:
            how = f"Give --price, or store one: evenhand prices set {name} --price IN,OUT"
            raise CallRefusal(Refused.PRICE, Cause.NO_PRICE, f"{name} has no price, so a cap cannot hold. {how}")
        limit = self._ceiling() or self.asked
        if not self._protocol.limit_fields:
            # No limit can be sent on this route, so only the window bounds its reply.
            limit = (self._strictly_capped and (self._window or (price and price.window))) or USUAL_LIMIT
            factors = replace(factors, least_limit=limit, choices=factors.choices if self._protocol.generates else 0)
        if not self._ledger.strict:
            return estimate_call(name, price, estimate_tokens(len(request.raw)), limit, factors, worst_case=False)
        if not (self._prompt and price):
            return estimate_call(name, price, len(request.raw) + factors.hidden_tokens, limit, factors, worst_case=True)
        size = input_size(request, self._prompt, self._session.prompt_counts, self._window or price.window)
        if self.counted and self.counted < size.most:
            size = InputSize(self.counted, self.counted, size.media)
        estimate = estimate_call(name, price, size.most, limit, factors, worst_case=True, media=size.media)
        estimate = estimate._replace(
            most=min(target.longest_reply, self.room or target.longest_reply),
            # A caller's own limit is charged without a cap too.
            quota=None if self.asked else target.quota(self._ledger.slots),
            roof=None if self.asked or not target.enforced else int(_OF_A_QUOTA * target.enforced) - size.likely,
            likely_usd=estimate.input_usd * size.likely / size.most if size.likely < size.most else ZERO,
        )
        self._renames = bool(self._misnamed or self._default) and not self._ledger.is_plentiful(estimate, self.account)
        if self._renames and self._default:
            # A higher limit would give the model more room than it has without a cap.
            return estimate._replace(limit=min(limit or self._default, self._default))
        return estimate._replace(limit=self._ceiling()) if self._misnamed and not self._renames else estimate

    def wants_count(self, estimate: CallEstimate) -> bool:
        """Return whether it is worth having the provider count the input."""
        left = min(self._ledger.run.left, self.account.left) if self.account else self._ledger.run.left
        return estimate.is_loose(left)

    def least_limit(self) -> int:
        """Return the limit that the ledger would give the call now, at a provider that charges limits."""
        estimate = self.estimate()._replace(quota=self._target.quota(self._ledger.slots))
        return quota_limit(
            estimate, self._ledger.longest_reply(self._target.route.name) if self._strictly_capped else 0
        )

    def limit_to_send(self, booking: Booking) -> int | None:
        """Return the output limit to put in the request, or None to leave the request as it is."""
        if not self._protocol.limit_fields:
            return None
        if booking.limit:
            return min(booking.limit, self.asked or booking.limit)
        if self._renames and self._default:
            return booking.estimate.limit
        return self._ceiling() or (self.asked if self._renames or self.asks_for_maximum else None)

    def settle(self, booking: Booking, exchange: Exchange) -> tuple[Source, Decimal]:
        """End the booking, and return how the cost is known and what it is."""
        summary, price = exchange.summary, self._target.price
        usage, cut = summary.usage, self.was_cut(booking, exchange)
        length = -(-usage.output // self._request.factors.choices) if usage else None
        if cut:
            length = max(length or 0, booking.limit or 0) + 1
            self._spent_own_cap = booking.bound is LimitSource.UNIT
        if usage and self._prompt:
            self._session.prompt_counts.learn(self._prompt, summary.id, usage)
        if exchange.unbilled:
            source, cost = Source.UNBILLED, ZERO
        elif summary.reported_usd is not None:
            source, cost = Source.REPORTED, summary.reported_usd
        elif price is None:
            source, cost = Source.UNPRICED, ZERO
        elif usage:
            source, cost = Source.COMPUTED, price.rates(usage.input, usage.tier, time.time()).cost(usage)
        elif self._shows_all_output(exchange):
            return Source.UNSETTLED, self._ledger.hold(booking, _written(exchange.events) + _AROUND_A_REPLY)
        else:
            source, cost = Source.UNSETTLED, booking.usd
        self._ledger.settle(booking, None if source is Source.UNSETTLED else cost, length)
        return source, cost

    def was_cut(self, booking: Booking, exchange: Exchange) -> bool:
        """Return whether the reply ran into a limit that the ledger had set."""
        sent, usage = booking.limit, exchange.summary.usage
        if exchange.fault or not sent or not self._protocol.limit_fields or sent >= (self.asked or sent + 1):
            return False
        if exchange.summary.truncated:
            return (
                usage is None or usage.output >= AT_THE_LIMIT * sent or self._protocol.shares_limit(self._request.body)
            )
        # A server may call a cut reply complete.
        return usage is not None and usage.output == sent * self._request.factors.choices

    def cut_is_excused(self, booking: Booking) -> bool:
        """Return whether a cut would be due to something other than the unit's own budget."""
        return booking.bound is LimitSource.RUN or bool(self.account and self.account.in_doubt)

    def note_wasted(self, source: Source, cost: Decimal) -> None:
        """Note that the call gave its unit nothing. If the unit's cap then runs out, a new try has that money back."""
        if self.account and cost and not self._spent_own_cap:
            self.account.wasted += ZERO if source is Source.UNSETTLED else cost
            self._session.reruns.add(Cause.UNSETTLED)

    def note_cut(self, booking: Booking, *, excused: bool) -> None:
        """Close the unit's account if its own cap cut the reply."""
        if booking.bound is LimitSource.UNIT:
            cause = Cause.UNSETTLED if excused else Cause.UNIT_CAP
            self._close(cause, f"A reply was cut at {booking.limit} tokens, all that the unit's spending cap had left.")

    def recall(self, reply: RecordedReply, exchange: Exchange) -> None:
        """Count a replayed reply against the unit's budgets, as it counted when it was new."""
        if reply.earlier and self.account:
            self._ledger.recall(self.account, reply.call)
        if reply.earlier and self._role is Role.AGENT:
            self._session.clock.charge(reply.call.sent.started, reply.call.sent.started + reply.call.settled.seconds)
        if self._prompt and (usage := exchange.summary.usage):
            self._session.prompt_counts.learn(self._prompt, exchange.summary.id, usage)
        self.count_reply(exchange)

    def count_reply(self, exchange: Exchange) -> None:
        """Count a whole reply against the unit's budgets, and note an overflow or an error in it."""
        session, usage = self._session, exchange.summary.usage
        if exchange.summary.overflowed:
            session.note_setback(self._role, Event(Cause.CONTEXT_WINDOW, "The reply filled the context window."))
        if exchange.summary.error and not self._built_in:
            said = f"The provider sent an error for the model's reply: {exchange.summary.error!s:.400}"
            session.note_setback(self._role, Event(Cause.UNUSABLE_REPLY, said))
        if self._role is Role.AGENT:
            session.turns += self._protocol.generates
            if self._protocol.generates:
                self._note_reply(exchange)
            session.tokens += (
                usage.input + usage.output if usage else estimate_tokens(len(exchange.request) + len(exchange.body))
            )
            if session.budgets.tokens and session.tokens > session.budgets.tokens:
                self._tokens_spent()
        if usage and self._window and usage.input > self._window:
            session.note(
                Event(Cause.CONTEXT_WINDOW, f"A prompt of {usage.input} tokens passed the window of {self._window}.")
            )

    def limit_ignored(self, exchange: Exchange, limit: int | None) -> Event | None:
        """Return why the run must stop, if the provider has passed an output limit on which a cap rests."""
        usage, limit = exchange.summary.usage, limit or (None if self._misnamed else self.asked)
        if not (usage and limit and self._strictly_capped and usage.output > limit * self._request.factors.choices):
            return None
        return Event(
            Cause.LIMIT_IGNORED,
            f"{self._target.route.name} ignored an output limit: it billed {usage.output} tokens where {limit} were "
            "allowed, so a strict cap cannot hold. Set the provider's --limit-field, or use --cap-mode average.",
        )

    def _shows_all_output(self, exchange: Exchange) -> bool:
        """Return whether the reply shows all that the model wrote. One to a background call comes before its work."""
        broken = exchange.fault or exchange.summary.error or exchange.summary.truncated
        return (
            bool(exchange.events and self._protocol.limit_fields)
            and not broken
            and not self._request.body.get("background")
        )

    def _ceiling(self) -> int | None:
        """Return the limit that the unit's token budget sets. The budget holds without it, so it yields to a quota."""
        budget = self._session.budgets.tokens
        if budget and self._role is Role.AGENT and self._ledger.strict:
            left = max(budget - self._session.tokens, self._request.factors.least_limit)
            usual = 0 if self._target.enforced else USUAL_LIMIT
            if left < min(self.room or left + 1, self._target.max_output, self.asked or usual):
                return left
        return None

    def _note_reply(self, exchange: Exchange) -> None:
        path, summary = self._request.path, exchange.summary
        self._session.cut_reply = LastReply(path, bytes(exchange.body), True) if summary.truncated else None
        if self._session.share:
            self._session.share.last_reply = LastReply(path, bytes(exchange.body), summary.truncated)

    def _tokens_spent(self) -> None:
        detail = f"The unit used {self._session.tokens} tokens, and its budget is {self._session.budgets.tokens}."
        self._close(Cause.TOKEN_BUDGET, detail)

    def _close(self, cause: Cause, detail: str) -> None:
        self._session.note(Event(cause, detail))
        if self.account and not self.account.closed:
            self.account.closed = CallRefusal(Refused.UNIT, cause, detail)


class CallLog:
    """Writes a call into the run's evidence, as it was sent and as it ended."""

    def __init__(self, evidence: Evidence, caller: Caller, request: AdmittedRequest, meter: CallMeter) -> None:
        self._evidence, self._request, self._meter = evidence, request, meter
        self._session, self._role = caller.session, caller.role
        self._writes: list[Awaitable[int]] = []

    def sent(self, path: str, raw: bytes, body: Json, booked: Decimal = ZERO, limit: int | None = None) -> Sent:
        """Build the record of a request as it goes out."""
        request = self._request
        return Sent(
            unit=self._session.unit,
            try_number=self._session.try_number,
            role=self._role,
            model=request.target.route.name,
            path=path,
            started=time.time(),
            booked_usd=booked,
            limit_asked=self._meter.asked,
            limit_sent=limit,
            sampler=request.sampler(body),
            request=raw,
        )

    def settled(self, number: int, sent: Sent, exchange: Exchange, source: Source, cost: Decimal, took: float) -> Call:
        """Queue the record of how the call with this number ended. `stored` waits for it."""
        summary, fault = exchange.summary, exchange.fault
        settled = Settled(
            source=source,
            cost_usd=cost,
            status=exchange.status,
            fault=fault.message if fault else None,
            replied=bool(exchange.downstream) or (summary.complete and not fault),
            truncated=summary.truncated,
            served=summary.served,
            seconds=took,
            usage=summary.usage,
            response=bytes(exchange.body),
            ending=summary.ending,
        )
        if fault:
            self._meter.note_wasted(source, cost)
        self._writes.append(self._evidence.queue_settled(number, settled))
        return Call(sent, settled)

    async def stored(self) -> None:
        """Wait until every ending is on record."""
        for write in self._writes:
            try:
                await write
            except StoreError as error:
                self._session.note(Event(Cause.LEDGER, str(error)))

    def refusal(self, refusal: CallRefusal) -> None:
        """Store a call that was refused, and so never sent."""
        settled = Settled(Source.UNBILLED, status=402, fault=refusal.event.detail, refused=refusal.kind)
        sent = self.sent(self._request.path, self._request.raw, self._request.body)
        try:
            self._evidence.put_settled(self._evidence.put_sent(sent), settled)
        except StoreError as error:
            self._session.note(Event(Cause.LEDGER, str(error)))


def _is_heeded(request: AdmittedRequest) -> bool:
    """Return whether the provider is known to read the caller's output limit, under the name that the caller used."""
    protocol, body = request.to.protocol, request.body
    given = {name: value for name in protocol.limit_fields if (value := protocol.settings(body).get(name)) is not None}
    heeded = protocol.heeded_limit_fields(request.target.route.provider)
    return all(value == protocol.limit(body) for value in given.values()) and any(name in given for name in heeded)


def _written(part: Any) -> int:
    """Count the bytes that a model may have written in a reply. That bounds its tokens."""
    if isinstance(part, dict):
        return sum(_written(value) for name, value in part.items() if name not in _LABELS)
    return sum(map(_written, part)) if isinstance(part, list) else len(part.encode()) if isinstance(part, str) else 0
