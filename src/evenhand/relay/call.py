"""One call from start to end: replay it if it is on record, or else book, wait, send, settle, and retry if need be."""

import asyncio
from functools import cached_property, partial
from typing import Protocol

import orjson
from aiohttp import web

from evenhand.ledger.accounts import Booking, CallRefusal
from evenhand.ledger.ledger import Ledger
from evenhand.protocols.common.base import ConversationProtocol
from evenhand.protocols.common.errors import ProviderFault
from evenhand.providers.windows import ServerKind
from evenhand.records.base import ZERO
from evenhand.records.call import BUILT_IN, CUT, Call, Refused, Role, Sent
from evenhand.records.clock import awake, slept
from evenhand.records.errors import StoreError
from evenhand.records.outcome import Cause, Event
from evenhand.records.provider import Api
from evenhand.relay.admission import AdmittedRequest, IncomingRequest
from evenhand.relay.bounds import estimate_tokens
from evenhand.relay.context_guard import PromptCheck, TokenCount
from evenhand.relay.input_count import count_input
from evenhand.relay.meter import CallLog, CallMeter
from evenhand.relay.pacing import QuotaUse
from evenhand.relay.replay import RecordedReply, fingerprint
from evenhand.relay.retries import Retries, adapt_to_rejection, attribute_fault, backoff
from evenhand.relay.rules import ContextGuard, Rules
from evenhand.relay.session import Caller
from evenhand.relay.target import ModelTarget
from evenhand.relay.upstream import Exchange, Upstream, error_response, passed_on, refusal_response
from evenhand.store.evidence import Evidence

LONGEST_HOLD = 60.0
"""How long a stream that may be cut is held back. Agents take a longer silence for a dead connection."""
_GAVE_UP = "The agent gave up on a call that the relay had kept waiting."
NO_DELAY = 0.25
"""The seconds that a call may spend in the relay and still count as passed straight on."""
LEAST_PATIENCE = 2.0
"""No client gives up on a model sooner."""


class CallContext(Protocol):
    """The parts of the `Relay` that a call uses."""

    ledger: Ledger
    evidence: Evidence
    rules: Rules
    upstream: Upstream
    stopped: Event | None

    def stop(self, why: Event) -> None: ...

    async def count_prompt(self, model: ModelTarget, api: Api, *turns: str) -> TokenCount: ...


class _CallCancelled(Exception):
    """The run has stopped, or nobody is waiting for the reply any more."""


class CallerWatch:
    """Tells whether a caller gave up because the relay kept it waiting, which is not the agent's fault."""

    def __init__(self, incoming: IncomingRequest) -> None:
        self._incoming = incoming
        self.arrived, self._slept = awake(), slept()
        self.exchange: Exchange | None = None
        """The exchange that is under way, if any."""
        self._left: float | None = None
        self._saw_reply = False
        self._overtaken = False

    def check(self, *, gone: bool = False) -> None:
        """Note the time if the caller has left. `gone` says that it is known to have."""
        if self._left is None and (gone or self._incoming.gone):
            self._left, self._saw_reply = awake(), bool(self.exchange and self.exchange.downstream)

    def note_overtaken(self, by: float) -> None:
        """Note that a call which arrived at `by` was answered. If that is later, the caller does not need this one."""
        self._overtaken |= self._left is None and by > self.arrived

    @property
    def abandoned(self) -> bool:
        """Whether the caller has left a call that the relay had delayed."""
        if self._left is None or self._overtaken:
            return False
        sent = self.exchange.sent_at if self.exchange else self._left
        return sent - self.arrived > NO_DELAY or bool(self.exchange and self.exchange.held) or slept() > self._slept

    def was_close(self, exchange: Exchange) -> bool:
        """Return whether the relay's delay may make the caller time out just as the reply arrives."""
        delayed = exchange.sent_at - self.arrived > NO_DELAY or exchange.held
        return delayed and awake() - self.arrived > LEAST_PATIENCE

    def would_have_waited(self, exchange: Exchange) -> bool:
        """Return whether the caller that left would have had its reply, but for the relay's delay."""
        due = awake() if self._saw_reply or not exchange.first_at else exchange.first_at
        patience = (self._left or self.arrived) - self.arrived + slept() - self._slept
        return due - exchange.sent_at < patience


class RelayedCall:
    """A caller's request on its way through the relay. It may take several exchanges with the provider."""

    def __init__(self, relay: CallContext, caller: Caller, request: AdmittedRequest, incoming: IncomingRequest) -> None:
        self.role = caller.role
        self.done = asyncio.get_running_loop().create_future()
        self._relay, self._session, self._request, self._incoming = relay, caller.session, request, incoming
        self._target, self._api = request.target, request.to.api
        self._built_in = BUILT_IN in incoming.headers and bool(request.to.protocol.limit_fields) and not request.streams
        self._meter = CallMeter(relay.ledger, caller, request, relay.rules.context_window, built_in=self._built_in)
        self._log = CallLog(relay.evidence, caller, request, self._meter)
        self._retries, self._caller = Retries(relay.rules, request.target), CallerWatch(incoming)
        if self._target.may_charge_limits(self._api):
            self._target.tokens_a_minute = self._target.tokens_a_minute or relay.rules.tpm
        self._waiting: asyncio.Timeout | None = None
        self._cancelled = self._asked_for_count = False

    async def answer(self) -> web.StreamResponse:
        """Carry out the call, and return the response for its caller."""
        self._session.open_calls.add(self)
        try:
            answer = await self._respond()
            # First, so that a reply does not end before it is on record.
            await self._log.stored()
            return passed_on(self._api, answer) if isinstance(answer, Exchange) else answer
        finally:
            self._session.open_calls.discard(self)
            self.done.set_result(None)

    async def _respond(self) -> Exchange | web.Response:
        try:
            await self._wait_for_duplicate()
            self._meter.count_call()
            return self._from_record() or await self._keep_trying()
        except CallRefusal as refusal:
            self._session.refuse(refusal.event)
            self._log.refusal(refusal)
            return refusal_response(self._api, refusal)
        except _CallCancelled:
            stop = self._relay.stopped
            if stop:
                self._session.refuse(stop)
            return error_response(self._api, 503, "stopped", stop.detail if stop else "The unit has ended.")

    @property
    def abandoned(self) -> bool:
        return self._session.account is not None and self.role.under_unit_cap and self._caller.abandoned

    def check_caller(self, *, gone: bool = False) -> None:
        # One that Evenhand has ended did not give up.
        if gone or self.role not in self._session.ended_roles:
            self._caller.check(gone=gone)

    def note_overtaken(self, by: float) -> None:
        self._caller.note_overtaken(by)

    def repeats(self, request: bytes) -> bool:
        """Return whether this call has that fingerprint."""
        return self._fingerprint == request

    def stop_waiting(self) -> None:
        """Cancel the call, unless it is already with the provider."""
        self._cancelled = True
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    @property
    def _hides_errors(self) -> bool:
        """Whether the server is Ollama, whose streams leave out the error for a tool call that it cannot parse."""
        route = self._target.route
        guard = self._relay.rules.guards.get(route.name)
        server = guard.offer.server if guard else None
        return server is ServerKind.OLLAMA if server else route.provider.name.startswith("ollama")

    @cached_property
    def _fingerprint(self) -> bytes:
        return fingerprint(self.role, self._target.route.name, self._request.path, self._request.body)

    async def _wait_for_duplicate(self) -> None:
        """Wait for an abandoned call with the same request, so that a client's own retry gets that reply."""
        if len(self._session.open_calls) == 1 or not self._session.account:
            return
        for other in self._session.open_calls:
            other.check_caller()
        if duplicates := [
            other.done for other in self._session.open_calls if other.abandoned and other.repeats(self._fingerprint)
        ]:
            await asyncio.wait(duplicates)
            if self._incoming.gone or self.role in self._session.ended_roles:
                raise _CallCancelled

    def _from_record(self) -> Exchange | None:
        """Return the reply to this request that the unit has already paid for, if there is one."""
        session, request, account = self._session, self._request, self._meter.account
        if not session.replay or self._relay.stopped or (account and account.closed):
            return None
        self._retries.suspect = self._fingerprint in session.replay.failed
        if not (reply := session.replay.take(self._fingerprint, streamed=None if self._built_in else request.streams)):
            return None
        exchange = Exchange(request.to.protocol, request.raw, request.streams, request.hides_usage)
        exchange.limit = reply.call.sent.limit_sent
        exchange.recall(reply.call.settled.status, reply.call.settled.response)
        session.abandoned.pop(self._fingerprint, None)
        self._deliver(reply.call.sent, exchange)
        self._meter.recall(reply, exchange)
        return exchange

    async def _keep_trying(self) -> Exchange:
        """Send the call until it succeeds or has failed for good."""
        pause: float | None = 0
        while True:
            booking, quota_use = await self._wait_turn(pause)
            try:
                call, exchange = await self._send(booking, quota_use)
                fault = exchange.fault
                if fault is None:
                    self._succeed(booking, call, exchange)
                    return exchange
                if call.was_cut:
                    self._target.succeeded(exchange.sent_at, call.settled.seconds)
                    self._meter.note_cut(booking, excused=True)
                    if exchange.downstream:
                        # Its caller has seen it, so the unit must go on from the record.
                        self._session.refuse(Event(fault.cause, fault.message))
                        self._session.reruns.add(fault.cause)
                        return exchange
                    pause = 0
                elif adapt_to_rejection(exchange, self._meter, self._request, call.sent.limit_sent):
                    pause = 0
                elif (
                    pause := self._pause_after(attribute_fault(exchange, self._request, call.sent), exchange)
                ) is None:
                    return exchange
            finally:
                self._caller.exchange = None
                # Last, so that no waiting call goes out before this one has had its say.
                self._target.pace.leave()

    async def _wait_turn(self, pause: float | None) -> tuple[Booking, QuotaUse]:
        """Wait for a booking and for a place at the provider. If this raises, the call holds neither."""
        ledger, pace, meter, clock = self._relay.ledger, self._target.pace, self._meter, self._session.clock
        self._check_wanted()
        entered, booking = False, None
        try:
            async with asyncio.timeout(None) as self._waiting:
                if pause:
                    with clock.during(waiting=1):
                        await pace.back_off(pause)
                if meter.wants_count(estimate := meter.estimate()) and not self._asked_for_count:
                    self._asked_for_count = True
                    with clock.during(waiting=1):
                        meter.counted = await count_input(self._relay.upstream, self._request, self._incoming.headers)
                    estimate = meter.estimate()
                # The money comes first: a call that waits for it must not keep an older unit from the provider.
                with clock.during(queued=1):
                    booking = await ledger.book(estimate, meter.account)
                    await pace.enter()
                    entered = True
                    quota_use = await self._within_quotas(booking)
            self._check_wanted()
        except BaseException as error:
            if entered:
                pace.leave()
            if booking:
                ledger.settle(booking, ZERO)
            if isinstance(error, TimeoutError):
                raise _CallCancelled from None
            raise
        finally:
            self._waiting = None
        return booking, quota_use

    async def _within_quotas(self, booking: Booking) -> QuotaUse:
        """Wait until the provider's rate limits have room for the call."""
        target, rules, meter = self._target, self._relay.rules, self._meter
        charged = target.may_charge_limits(self._api) and not meter.asks_for_maximum
        limit = (meter.limit_to_send(booking) or meter.asked or 0) if charged else 0
        target.pace.quotas.set_limits(rules.rpm, rules.tpm)
        return await target.pace.quotas.take(estimate_tokens(len(self._request.raw)), limit)

    def _check_wanted(self) -> None:
        """Raise _CallCancelled if the run has stopped, or nobody needs the reply any more."""
        self.check_caller()
        left = self.role in self._session.ended_roles or self._incoming.gone
        if self._relay.stopped or self._cancelled or (left and not self.abandoned):
            raise _CallCancelled

    async def _send(self, booking: Booking, quota_use: QuotaUse) -> tuple[Call, Exchange]:
        """Make one exchange with the provider: record it, send it, settle its cost and check its reply."""
        request, protocol, route, meter = self._request, self._request.to.protocol, self._target.route, self._meter
        limit, notes, raw, body = meter.limit_to_send(booking), {}, request.raw, request.body
        # A long reply that is not streamed is silent until it ends, which looks like a dead connection.
        path, hides_errors = request.path, self._hides_errors
        plain = hides_errors or not self._target.streams
        gathers = self._built_in and not plain and "stream" not in body
        if limit and limit != meter.asked:
            notes["x-evenhand-output-limit"] = str(limit)
        try:
            if limit:
                # On a copy, since the call may go again without it.
                protocol.set_limit(body := orjson.loads(raw), limit, route.provider)
                raw = orjson.dumps(body)
            if gathers:
                path, raw = protocol.as_stream(path, raw)
            sent = self._log.sent(path, raw, body, booking.usd, limit or meter.asked)
            number = await self._relay.evidence.queue_sent(sent)
        except Exception as error:
            self._relay.ledger.settle(booking, ZERO)
            if isinstance(error, StoreError):
                raise CallRefusal(Refused.LEDGER, Cause.LEDGER, str(error)) from error
            raise
        guard = (
            self._relay.rules.guards.get(route.name) if protocol.limit_fields and self.role is not Role.PROBE else None
        )
        watch = guard and PromptCheck(guard, request)
        exchange = self._caller.exchange = Exchange(protocol, raw, request.streams, request.hides_usage, notes)
        exchange.limit = sent.limit_sent
        if gathers and isinstance(protocol, ConversationProtocol):
            exchange.gather = protocol.gather
        exchange.may_be_silent, exchange.hides_errors = self._built_in and plain, hides_errors
        exchange.on_headers = partial(self._target.pace.quotas.read_headers, quota_use)
        if request.streams and watch and watch.doubtful:
            exchange.held = True
        elif request.streams and booking.limit and self._session.account and meter.cut_is_excused(booking):
            # A unit must not see a reply that may yet be thrown away.
            exchange.held, exchange.held_for = True, LONGEST_HOLD
        try:
            # A simulated user's time is not the agent's.
            with (
                self._session.clock.during(waiting=1)
                if self.role is Role.USER
                else self._session.clock.during(flying=1)
            ):
                await self._relay.upstream.send(exchange, route, self._api, path, self._incoming)
        except BaseException:
            self._log.settled(number, sent, exchange, *meter.settle(booking, exchange), awake() - exchange.sent_at)
            raise
        # Before the money, which lets waiting calls be booked.
        self._target.tokens_a_minute = exchange.tokens_a_minute or self._target.tokens_a_minute
        if mispriced := self._target.reprice(exchange.summary.served):
            self._relay.stop(mispriced)
        if usage := exchange.summary.usage:
            self._target.pace.quotas.settle(quota_use, usage)
        # A filter may end a stream before its usage.
        if self._built_in and not (exchange.fault or exchange.summary.error or exchange.summary.ending):
            self._target.note_usage(streamed=gathers, given=usage is not None)
        cut = (
            meter.was_cut(booking, exchange)
            and meter.cut_is_excused(booking)
            and (exchange.held or not exchange.downstream)
        )
        # The money comes next, since a prompt in doubt is counted again by calls that are booked too.
        (source, cost), seconds = meter.settle(booking, exchange), awake() - exchange.sent_at
        try:
            if not exchange.fault:
                self._reject_if_unusable(exchange, limit, cut=cut)
            if guard and watch and not (exchange.fault or exchange.summary.error):
                await self._withhold_if_cut(guard, watch, exchange)
        finally:
            call = self._log.settled(number, sent, exchange, source, cost, seconds)
        return call, exchange

    def _reject_if_unusable(self, exchange: Exchange, limit: int | None, *, cut: bool) -> None:
        """Turn a whole reply into a fault if it may not be used."""
        if stop := self._meter.limit_ignored(exchange, limit):
            self._relay.stop(stop)
        watched = not self._relay.rules.allow_model_change and self.role is not Role.PROBE
        if watched and (changed := self._target.model_change(exchange.summary.served)):
            exchange.fault = ProviderFault(*changed)
            self._session.refuse(changed)
            self._relay.stop(changed)
        elif cut and not stop:
            exchange.fault = ProviderFault(Cause.LOWERED_LIMIT, CUT)
            self._refund(exchange)

    async def _withhold_if_cut(self, guard: ContextGuard, watch: PromptCheck, exchange: Exchange) -> None:
        """Turn the reply into a fault if the server cut the prompt without saying so."""
        summary = exchange.summary
        with self._session.clock.during(waiting=1):
            why = await watch.cut(summary.usage, partial(self._relay.count_prompt, self._target, guard.api))
        if not why:
            summary.overflowed |= watch.filled(summary.usage)
            return
        exchange.fault = ProviderFault(Cause.PROMPT_CUT, why)
        if exchange.downstream:
            # The caller has seen the reply, so no later call can make up for it.
            self._session.refuse(Event(Cause.PROMPT_CUT, why))

    def _succeed(self, booking: Booking, call: Call, exchange: Exchange) -> None:
        """Deliver a good reply, or keep it for replay if its caller gave up because of the relay's delay."""
        session, meter = self._session, self._meter
        self._target.succeeded(exchange.sent_at, call.settled.seconds)
        if meter.was_cut(booking, exchange):
            meter.note_cut(booking, excused=False)
        self.check_caller()
        if self.abandoned and self._caller.would_have_waited(exchange):
            for_money = self._relay.ledger.binds(meter.account) and not self._retries.any
            session.abandoned[self._fingerprint] = event = Event(
                Cause.LEDGER_WAIT if for_money else Cause.PROVIDER, _GAVE_UP
            )
            session.reruns.add(event.cause)
            session.replay.add(
                self._fingerprint, RecordedReply(call, len(exchange.request), self._request.streams, earlier=False)
            )
            session.calls -= self.role is Role.AGENT
            session.note_recovery(self.role, exchange.sent_at)
        else:
            self._deliver(call.sent, exchange)
            if self.role is Role.AGENT and not self._built_in and self._caller.was_close(exchange):
                session.note_late_reply()
            meter.count_reply(exchange)

    def _deliver(self, sent: Sent, exchange: Exchange) -> None:
        self._session.note_delivered(self.role, sent.started)
        self._session.note_recovery(self.role, exchange.sent_at)
        for other in self._session.open_calls:
            if other.role is self.role:
                other.note_overtaken(self._caller.arrived)

    def _pause_after(self, fault: ProviderFault, exchange: Exchange) -> float | None:
        """Note a fault. Return the seconds until the call goes again, or None if it has failed for good."""
        rules, pace, stop = self._relay.rules, self._target.pace, None
        # It stands unless a later call succeeds, also if the caller gives up first.
        # Evenhand wrote a built-in caller's request, so the model does not answer for its form.
        ours = self._built_in and fault.cause is Cause.INVALID_REQUEST
        self._session.note_setback(self.role, Event(Cause.PROVIDER if ours else fault.cause, fault.message))
        if fault.transient:
            self._refund(exchange)
            pace.faulted(exchange.sent_at, fault.message, self.done if rules.retries and rules.max_wait else None)
            if not (stop := self._retries.given_up(fault)):
                pace.pause(fault.retry_after or (backoff(rules, fault, pace.probes) if pace.down else 0))
                if exchange.downstream and rules.retries:
                    self._session.reruns.add(Cause.PROVIDER)
                elif not exchange.downstream and (pause := self._retries.pause(fault)) is not None:
                    return pause
        if rules.gives_up and (stop := stop or self._target.failed(fault)):
            self._relay.stop(stop)
        return None

    def _refund(self, exchange: Exchange) -> None:
        """Give the agent back the time that a wasted exchange took."""
        if self.role is not Role.USER:
            self._session.clock.refund(awake() - exchange.sent_at)
