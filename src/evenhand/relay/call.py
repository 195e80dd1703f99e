"""A call's life: wait its turn, book, send, settle, and go again if the provider failed."""

import asyncio
import random
import time
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING

import orjson
from aiohttp import web

from evenhand.ledger.accounts import Booking, Busy, Refusal
from evenhand.records.base import ZERO
from evenhand.records.call import Refused, Role, Sent, Settled, Source
from evenhand.records.errors import StoreError
from evenhand.records.outcome import Cause, Event
from evenhand.relay import replies
from evenhand.relay.admission import Request
from evenhand.relay.counting import count
from evenhand.relay.faults import Fault, highest_limit, room_left
from evenhand.relay.guard import Guard, Watch
from evenhand.relay.incoming import Incoming
from evenhand.relay.line import Caller
from evenhand.relay.meter import Meter
from evenhand.relay.target import LONGEST_RETRY_AFTER
from evenhand.relay.upstream import Exchange
from evenhand.relay.wire import OTHER

if TYPE_CHECKING:
    from evenhand.relay.server import Relay

LONGEST_BACKOFF = 60
RATE_LIMIT_BACKOFF_FACTOR = 4
LEAST_ROOM = 128
_ADDED_LIMIT = (
    "(The relay added that limit to keep a cap. Give --max-tokens, set the provider's --limit-field, "
    "or use --cap-mode average.)"
)


class _CalledOff(Exception):
    """The run has stopped, or nobody is waiting for the reply any more."""


class RelayedCall:
    def __init__(self, relay: "Relay", caller: Caller, request: Request, incoming: Incoming) -> None:
        self.role = caller.role
        self.done = asyncio.get_running_loop().create_future()
        self._relay, self._line, self._request, self._incoming = relay, caller.line, request, incoming
        self._target, self._api = request.target, request.to.api
        self._meter = Meter(relay.ledger, caller, request, relay.rules.context_window)
        self._waiting: asyncio.Timeout | None = None

    async def answer(self) -> web.StreamResponse:
        self._line.open.add(self)
        try:
            return await self._keep_trying()
        except Refusal as refusal:
            self._line.refuse(refusal.event)
            self._record_refusal(refusal)
            return replies.refusal(self._api, refusal)
        except Busy as busy:
            self._line.set_back(self.role, Event(Cause.LEDGER_WAIT, str(busy)))
            return replies.error(self._api, 503, "ledger_busy", str(busy), retry=True)
        except _CalledOff:
            stop = self._relay.stopped
            if stop:
                self._line.refuse(stop)
            return replies.error(self._api, 503, "stopped", stop.detail if stop else "The unit has ended.")
        finally:
            self._line.open.discard(self)
            self.done.set_result(None)

    def stop_waiting(self) -> None:
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    async def _keep_trying(self) -> web.StreamResponse:
        self._meter.count_call()
        retries, pause = 0, 0.0
        while True:
            booking = await self._wait_turn(pause)
            began = time.monotonic()
            try:
                exchange = await self._send(booking)
                fault = exchange.fault
                if fault is None:
                    self._succeed(booking, exchange, began)
                elif self._found_valid_limit(booking, fault):
                    continue
                elif self._may_retry(self._blame(booking, exchange, fault), exchange, began, retries):
                    pause, retries = self._backoff(fault, retries), retries + 1
                    continue
                return replies.passed_on(self._api, exchange)
            finally:
                # Last, so that no waiting call goes out before this one has had its say.
                self._target.pace.leave()

    async def _wait_turn(self, pause: float) -> Booking:
        """Returns with a place at the provider and a booking, or with neither."""
        ledger, pace = self._relay.ledger, self._target.pace
        self._check_wanted()
        entered, booking = False, None
        try:
            with self._line.clock.during(waiting=1):
                async with asyncio.timeout(None) as self._waiting:
                    if pause:
                        await asyncio.sleep(pause)
                    await pace.enter()
                    entered = True
                    self._check_wanted()
                    booking = await ledger.book(self._meter.ask(), self._meter.account)
            self._check_wanted()
        except BaseException as error:
            if entered:
                pace.leave()
            if booking:
                ledger.settle(booking, ZERO)
            if isinstance(error, TimeoutError):
                raise _CalledOff from None
            raise
        finally:
            self._waiting = None
        return booking

    def _check_wanted(self) -> None:
        if self._relay.stopped or self.role in self._line.ended or self._incoming.gone:
            raise _CalledOff

    async def _send(self, booking: Booking) -> Exchange:
        request, wire, route = self._request, self._request.to.wire, self._target.route
        limit, notes = self._meter.limit_to_send(booking), {}
        if limit and limit != self._meter.asked:
            notes["x-evenhand-output-limit"] = str(limit)
        try:
            if limit:
                wire.set_limit(request.body, limit, route.provider)
                request.raw = orjson.dumps(request.body)
            number = self._relay.evidence.put_sent(self._sent(booking, limit or self._meter.asked))
        except Exception as error:
            self._relay.ledger.settle(booking, ZERO)
            if isinstance(error, StoreError):
                raise Refusal(Refused.LEDGER, Cause.LEDGER, str(error)) from error
            raise
        guard = self._relay.rules.guards.get(route.name) if wire.limit_fields and self.role is not Role.PROBE else None
        watch = guard and Watch(guard, request)
        held = bool(watch and request.streams and watch.doubtful)
        exchange = Exchange(wire, request.raw, request.streams, request.hides_usage, notes, held)
        began = time.monotonic()
        try:
            # A simulated user's time is not the agent's.
            with self._line.clock.during(waiting=1) if self.role is Role.USER else self._line.clock.during(flying=1):
                await self._relay.upstream.send(exchange, route, self._api, request.path, self._incoming)
        except BaseException:
            self._record(number, exchange, *self._meter.settle(booking, exchange), time.monotonic() - began)
            raise
        # The money comes first, since a prompt in doubt is counted again by calls that are booked too.
        (source, cost), seconds = self._meter.settle(booking, exchange), time.monotonic() - began
        try:
            if guard and watch and not exchange.fault:
                await self._withhold_if_cut(guard, watch, exchange)
        finally:
            self._record(number, exchange, source, cost, seconds)
        return exchange

    async def _withhold_if_cut(self, guard: Guard, watch: Watch, exchange: Exchange) -> None:
        reading = exchange.reading
        with self._line.clock.during(waiting=1):
            why = await watch.cut(reading.usage, partial(count, self._relay, self._target, guard.api))
        if not why:
            reading.overflowed |= watch.filled(reading.usage)
            return
        exchange.fault = Fault(Cause.PROMPT_CUT, why)
        if exchange.downstream:
            # The caller has seen the reply, so no later call can make up for it.
            self._line.refuse(Event(Cause.PROMPT_CUT, why))

    def _sent(self, booking: Booking | None, limit: int | None) -> Sent:
        request = self._request
        return Sent(
            unit=self._line.unit,
            try_number=self._line.try_number,
            role=self.role,
            model=self._target.route.name,
            path=request.path,
            started=time.time(),
            booked_usd=booking.usd if booking else ZERO,
            limit_asked=self._meter.asked,
            limit_sent=limit,
            sampler=request.to.wire.sampler(request.body),
            request=request.raw,
        )

    def _record(self, number: int, exchange: Exchange, source: Source, cost: Decimal, seconds: float) -> None:
        reading, fault = exchange.reading, exchange.fault
        settled = Settled(
            source=source,
            cost_usd=cost,
            status=exchange.status,
            fault=fault.message if fault else None,
            replied=bool(exchange.downstream) or (reading.complete and not fault),
            truncated=reading.truncated,
            served=reading.served,
            seconds=seconds,
            usage=reading.usage,
            response=bytes(exchange.body),
        )
        try:
            self._relay.evidence.put_settled(number, settled)
        except StoreError as error:
            self._line.note(Event(Cause.LEDGER, str(error)))
        self._relay.on_settled(self.role, settled)

    def _record_refusal(self, refusal: Refusal) -> None:
        settled = Settled(Source.UNBILLED, status=402, fault=refusal.event.detail, refused=refusal.kind)
        try:
            self._relay.evidence.put_settled(self._relay.evidence.put_sent(self._sent(None, None)), settled)
        except StoreError as error:
            self._line.note(Event(Cause.LEDGER, str(error)))

    def _succeed(self, booking: Booking, exchange: Exchange, began: float) -> None:
        target, reading = self._target, exchange.reading
        target.succeeded()
        self._line.recover(self.role, began)
        if reading.served and target.served_before and reading.served not in target.served_before:
            before = ", ".join(sorted(target.served_before))
            changed = Event(
                Cause.MODEL_CHANGED, f"{target.route.name} was served as {before}, and is now {reading.served}."
            )
            self._line.note(changed)
            self._relay.stop(changed)
        if reading.overflowed:
            self._line.set_back(self.role, Event(Cause.CONTEXT_WINDOW, "The reply filled the context window."))
        if stop := self._meter.review(booking, exchange):
            self._relay.stop(stop)

    def _found_valid_limit(self, booking: Booking, fault: Fault) -> bool:
        """Where the provider rejects a limit that the relay added, find one that it takes. Rejections are free."""
        meter, sent = self._meter, self._meter.limit_to_send(booking)
        if meter.asked or not sent or not (str(sent) in fault.message or self._names_limit(fault)):
            return False
        if fault.cause is Cause.CONTEXT_WINDOW and sent > LEAST_ROOM:
            whole = None if meter.room else room_left(fault.message, sent)
            meter.room, meter.guessed_room = whole or sent // 2, not whole
            return True
        if fault.cause is Cause.INVALID_REQUEST and (highest := highest_limit(fault.message, sent)):
            self._target.max_output = highest
            return True
        return False

    def _names_limit(self, fault: Fault) -> bool:
        return self._request.to.wire.limit_field(self._target.route.provider).lower() in fault.message.lower()

    def _blame(self, booking: Booking, exchange: Exchange, fault: Fault) -> Fault:
        """Correct the provider's word with what the relay knows of this call and the earlier ones."""
        request, wire, answered = self._request, self._request.to.wire, self._target.answered
        if fault.cause is Cause.INVALID_REQUEST:
            ours = Cause.PROVIDER if answered else Cause.SETTING_REJECTED
            if self._meter.limit_to_send(booking) and not self._meter.asked and self._names_limit(fault):
                return replace(fault, cause=ours, message=f"{fault.message} {_ADDED_LIMIT}")
            if any(name.lower() in fault.message.lower() for name in request.pinned):
                return replace(fault, cause=ours)
        names_more = wire is OTHER or request.demands.continues or request.demands.stored_input
        if fault.cause is Cause.UNKNOWN_MODEL and names_more:
            return replace(fault, cause=Cause.INVALID_REQUEST)
        if fault.cause is Cause.BAD_KEY and exchange.status == 403 and answered:
            return replace(fault, cause=Cause.PROVIDER)
        return fault

    def _may_retry(self, fault: Fault, exchange: Exchange, began: float, retries: int) -> bool:
        patient = (fault.retry_after or 0) <= LONGEST_RETRY_AFTER
        # It stands unless a later call succeeds, also if the caller gives up first.
        self._line.set_back(self.role, Event(fault.cause, fault.message))
        if fault.transient:
            if self.role is not Role.USER:
                self._line.clock.refund(time.monotonic() - began)
            self._target.pace.faulted(began, fault.retry_after if patient else None)
            if patient and not exchange.downstream and retries < self._relay.rules.retries:
                return True
        if self._relay.rules.gives_up and (stop := self._target.failed(fault)):
            self._relay.stop(stop)
        return False

    def _backoff(self, fault: Fault, retries: int) -> float:
        if fault.retry_after is not None:
            return fault.retry_after
        first = self._relay.rules.backoff * (RATE_LIMIT_BACKOFF_FACTOR if fault.rate_limited else 1)
        return min(first * 2.0**retries, LONGEST_BACKOFF) * random.uniform(0.5, 1)
