"""Booking calls against the run's cap and a unit's, and settling them.

A check and its booking have no `await` between them, which makes them one atomic step.
"""

import asyncio
from bisect import insort
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from evenhand.ledger.accounts import (
    NO_CAP,
    Account,
    Booking,
    CallEstimate,
    CallRefusal,
    LimitSource,
    ReplyStats,
    UnitOrder,
    UnitPlace,
)
from evenhand.records.base import ZERO, CapMode, plain
from evenhand.records.call import Call, Refused
from evenhand.records.outcome import Cause

USUAL_LIMIT = 16_384
"""The output booked for a call that no cap covers, or on a route that takes no limit."""
# Until a call has gone out nothing says what is ordinary, so this many refusals close the run.
FIRST_REFUSALS = 3

HEADROOM = 4
"""A limit is at least this many times the longest reply so far."""
FIRST_REPLY = 4_096
"""The tokens that a reply is assumed to have until one has been seen."""


@dataclass(eq=False)
class _Waiter:
    estimate: CallEstimate
    unit: Account | None
    answer: asyncio.Future[Booking | CallRefusal]


def _age(unit: Account | None) -> int:
    """Return a call's rank in the queue. A judge's call finishes a unit that is paid for, so it comes first."""
    return unit.place.number if unit and unit.place else 0


class Ledger:
    """Keeps a run and its units within their caps. `slots` is how many units run at a time."""

    def __init__(self, cap: Decimal | None, mode: CapMode, slots: int) -> None:
        self.run = Account(NO_CAP if cap is None else cap)
        self.strict = mode == "strict"
        self.order = UnitOrder()
        self.slots = slots
        self._replies: defaultdict[str, ReplyStats] = defaultdict(ReplyStats)
        self._queue: list[_Waiter] = []
        self._first_waiting: int | None = None
        """The age of the oldest call that waits for the run's money."""
        self._changed = asyncio.Event()
        self._at_full_speed = not (self.strict and self.run.capped)
        self._admitted = 0
        self._admitted_usd = ZERO
        self._refused = 0

    def restore(self, call: Call) -> None:
        """Count a call that was made before the run was resumed."""
        self.run.count(end := call.settled)
        if end.usage:
            self._replies[call.sent.model].add(end.usage.output + call.was_cut)

    def binds(self, unit: Account | None) -> bool:
        """Return whether any cap applies to this unit's calls."""
        return self.run.capped or (unit is not None and unit.capped)

    def is_plentiful(self, estimate: CallEstimate, unit: Account | None) -> bool:
        """Return whether the call could go out with no output limit at all."""
        fits = unit is None or estimate.cost(estimate.most) <= unit.free
        return fits and is_plentiful(self.run, self.slots, estimate, estimate.most)

    def longest_reply(self, model: str) -> int:
        return self._replies[model].longest

    async def admit(self, place: UnitPlace, *, begun: bool) -> None:
        """Wait until a unit's agent may start, or the run has closed. `begun` says that it has replies on record."""
        order, run = self.order, self.run
        while run.capped and not run.closed:
            needed = ZERO if begun else order.rest(place)
            if not order.acting and needed > run.left:
                self._close(needed)
            elif not order.acting or (self._has_room() and order.leaves_enough(place, run.left - needed)):
                break
            else:
                self._changed.clear()
                await self._changed.wait()
        order.acting[place] = None

    def release(self, place: UnitPlace, *, finished: bool) -> None:
        """Note that the unit's agent makes no more calls."""
        if place in self.order.acting:
            del self.order.acting[place]
            if finished:
                self.order.learn(place.kind, place.spent)
            self._serve()

    async def book(self, estimate: CallEstimate, unit: Account | None) -> Booking:
        """Book a call, waiting its turn if need be. `unit` is None for a call that only the run's cap covers."""
        its_turn = self._first_waiting is None or _age(unit) < self._first_waiting
        decided = self._decide(estimate, unit, its_turn=its_turn)
        if isinstance(decided, Account):
            decided = await self._wait(_Waiter(estimate, unit, asyncio.get_running_loop().create_future()))
        if isinstance(decided, CallRefusal):
            self._serve()
            raise decided.again()
        return decided

    def settle(self, booking: Booking, cost: Decimal | None, reply_tokens: int | None = None) -> None:
        """End a booking at its true cost, or with None keep all of it as unsettled."""
        self._end(booking, cost or ZERO, booking.usd if cost is None else ZERO, reply_tokens)

    def hold(self, booking: Booking, reply_tokens: int) -> Decimal:
        """End the booking of a whole reply without usage. Keep and return what a reply of that length can have cost."""
        held = min(booking.usd, booking.estimate.cost(reply_tokens))
        self._end(booking, ZERO, held, reply_tokens)
        return held

    def recall(self, unit: Account, call: Call) -> None:
        """Count toward a try's own cap a reply that an earlier try paid for."""
        unit.count(call.settled)
        if unit.place:
            self.order.charge(unit.place, call.settled.cost_usd)

    def _end(self, booking: Booking, cost: Decimal, held: Decimal, reply_tokens: int | None) -> None:
        replies, unit = self._replies[booking.estimate.model], booking.unit
        for account in self._accounts(unit):
            account.booked -= booking.usd
            account.settled += cost
            account.unsettled += held
        replies.flying -= 1
        if reply_tokens is not None:
            replies.add(reply_tokens)
            if unit and unit.place:
                self.order.charge(unit.place, cost + held)
        self._serve()

    def _accounts(self, unit: Account | None) -> tuple[Account, ...]:
        # The unit comes first: a call that its own cap refuses was not cut off by the run's.
        return (self.run,) if unit is None else (unit, self.run)

    def _has_room(self) -> bool:
        """Return whether a new unit would take nobody's turn, and its first call would not wait for the slow start."""
        seen = sum(replies.count for replies in self._replies.values())
        return self._first_waiting is None and (self._at_full_speed or len(self.order.acting) <= seen)

    def _decide(
        self, estimate: CallEstimate, unit: Account | None, *, its_turn: bool
    ) -> Booking | CallRefusal | Account:
        """Book the call, refuse it, or name the account that it must wait for."""
        accounts, replies, run = self._accounts(unit), self._replies[estimate.model], self.run
        for account in accounts:
            if account.closed:
                return account.closed
        lowers = self.strict and self.binds(unit)
        if lowers:
            tokens = estimate.limit or estimate.most
        elif self.strict:
            tokens = estimate.limit or min(estimate.most, max(USUAL_LIMIT, 2 * replies.longest))
        else:
            tokens = min(replies.mean(FIRST_REPLY), estimate.limit or estimate.most)
        bound = LimitSource.CALLER
        if unit and estimate.cost(tokens) > unit.free:
            if estimate.cost(least := min(estimate.least, tokens) if lowers else tokens) > unit.left:
                return self._refuse(unit, unit, estimate, least)
            if unit.booked:
                return unit
            tokens, bound = estimate.tokens_for(unit.free), LimitSource.UNIT
        if run.capped:
            # A call that cannot fit the replies seen so far would only be cut.
            least = min(max(estimate.least, replies.longest), tokens) if lowers else tokens
            if estimate.cost(least) > run.left:
                return self._refuse(run, unit, estimate, least)
            if not its_turn or (unit and unit.place and not self._spares(unit.place, estimate, tokens)):
                return run
            if (shared := self._share(estimate, tokens) if lowers else tokens) is None:
                return run
            if estimate.cost(shared) > run.free:
                if run.booked:
                    return run
                shared = estimate.tokens_for(run.free)
            if shared < tokens:
                tokens, bound = shared, LimitSource.RUN
        if estimate.roof is not None and bound is not LimitSource.CALLER:
            lower = quota_limit(estimate, replies.longest)
            tokens, bound = (lower, LimitSource.RUN) if lower < tokens else (tokens, bound)
        booking = Booking(estimate, unit, estimate.cost(tokens), None if bound is LimitSource.CALLER else tokens, bound)
        for account in accounts:
            account.booked += booking.usd
        replies.flying += 1
        self._admitted += 1
        self._admitted_usd += estimate.input_usd
        return booking

    def _spares(self, place: UnitPlace, estimate: CallEstimate, tokens: int) -> bool:
        """Return whether the older units can spare what this call is likely to cost."""
        likely = estimate.cost(min(tokens, self._replies[estimate.model].mean(0)))
        return place not in self.order.acting or self.order.leaves_enough(place, self.run.left - likely)

    def _share(self, estimate: CallEstimate, wanted: int) -> int | None:
        """Return the output that the run's money gives a call now, or None if it must wait."""
        run, slots, replies = self.run, self.slots, self._replies[estimate.model]
        plentiful = is_plentiful(run, slots, estimate, wanted)
        if (window := most_in_flight(run, slots, estimate, replies, plentiful=plentiful)) < slots:
            if replies.flying >= window:
                return None
        elif not self._at_full_speed:
            self._at_full_speed = True
            self._changed.set()
        if plentiful:
            return wanted
        tokens = shared_limit(spare(run, self.order), slots, estimate, wanted, replies)
        return None if run.booked and run.booked + estimate.cost(tokens) > most_booked(run) else tokens

    def _refuse(self, account: Account, unit: Account | None, estimate: CallEstimate, tokens: int) -> CallRefusal:
        """Build the refusal of a call that this account cannot pay for, and close the accounts that it ends."""
        whose, kind, cause = ("run", Refused.RUN, Cause.RUN_CAP)
        if account is unit:
            whose, kind, cause = ("unit", Refused.UNIT, Cause.UNIT_CAP)
        needed = estimate.cost(tokens)
        detail = (
            f"The {whose}'s spending cap of ${plain(account.cap)} was reached: "
            f"a call needed ${plain(needed)}, and ${plain(max(account.left, ZERO))} was left."
        )
        likely = estimate.likely_usd + estimate.token_usd * max(tokens, self._replies[estimate.model].longest)
        if account.in_doubt and needed <= account.left + account.in_doubt:
            cause = Cause.UNSETTLED
            detail += f" It would have fitted but for ${plain(account.in_doubt)} for calls that were lost or unpriced."
        elif likely <= account.left and estimate.is_loose(account.cap):
            cause = Cause.NO_PRICE if account is unit else cause
            detail += (
                f" That is the most that it can cost, and about ${plain(round(likely, 6))} is likely, but the provider "
                "does not count tokens beforehand. Raise the cap, or use --cap-mode average."
            )
        refusal = CallRefusal(kind, cause, detail)
        if unit:
            unit.closed = refusal
        if account is self.run:
            self._refused += 1
            if not self.strict or self._too_little_left(estimate.token_usd * tokens):
                account.closed = refusal
        return refusal

    def _too_little_left(self, reply_usd: Decimal) -> bool:
        if not self._admitted:
            return self._refused >= FIRST_REFUSALS
        return self.run.left <= self._admitted_usd / self._admitted + reply_usd

    def _close(self, needed: Decimal) -> None:
        run = self.run
        run.closed = CallRefusal(
            Refused.RUN,
            Cause.RUN_CAP,
            f"The run's spending cap of ${plain(run.cap)} was reached: a unit costs about "
            f"${plain(round(needed, 6))}, and ${plain(max(run.left, ZERO))} was left.",
        )

    async def _wait(self, waiter: _Waiter) -> Booking | CallRefusal:
        insort(self._queue, waiter, key=lambda one: _age(one.unit))
        self._serve()
        try:
            return await asyncio.shield(waiter.answer)
        except asyncio.CancelledError:
            if not waiter.answer.done():
                self._queue.remove(waiter)
                self._serve()
            elif isinstance(booking := waiter.answer.result(), Booking):
                self.settle(booking, ZERO)
            raise

    def _serve(self) -> None:
        """Answer waiting calls, the oldest unit's first. One that waits on its own unit's calls holds up nobody."""
        self._changed.set()
        was_closed, self._first_waiting, waiting = self.run.closed, None, []
        for waiter in self._queue:
            if self._first_waiting is not None and not self.run.closed:
                waiting.append(waiter)
            elif isinstance(decided := self._decide(waiter.estimate, waiter.unit, its_turn=True), Account):
                waiting.append(waiter)
                self._first_waiting = _age(waiter.unit) if decided is self.run else None
            else:
                waiter.answer.set_result(decided)
        self._queue = waiting
        if self.run.closed is not was_closed:
            self._serve()


# The output limit that a strict cap gives a call. A limit that cuts a reply favours short replies. So none is set while
# money is plentiful, and otherwise calls start slowly, as TCP's packets do, until replies have shown how long they get.


def is_plentiful(run: Account, slots: int, estimate: CallEstimate, wanted: int) -> bool:
    """Return whether half the money left pays for a call with this much output in every slot."""
    return 2 * slots * estimate.cost(wanted) <= run.left


def most_in_flight(run: Account, slots: int, estimate: CallEstimate, replies: ReplyStats, *, plentiful: bool) -> int:
    """Return how many calls to this model may be in flight."""
    # Until a reply has kept to its limit, a provider may be one that ignores them.
    if plentiful and (replies.count or is_plentiful(run, slots, estimate, estimate.most)):
        return slots
    return min(slots, 1 + replies.count)


def spare(run: Account, order: UnitOrder) -> Decimal:
    """Return the money that calls in flight may draw on beyond their least limits.

    A call that is lost holds all that it had booked. So once some is held, further losses must leave what the rest of
    the run needs, and a quarter of the money in any case.
    """
    if not run.unsettled:
        return run.left
    needed = order.outlook()
    return run.left - max(needed if needed < run.left else ZERO, (run.left + run.unsettled) / 4)


def most_booked(run: Account) -> Decimal:
    """Return what may be booked at a time, unless a call is alone. A kill leaves all of it unsettled.

    It is three quarters of the money left, and falls to one quarter as lost calls hold more of the cap.
    """
    return max(3 * run.left - run.unsettled, run.left) / 4


def shared_limit(money: Decimal, slots: int, estimate: CallEstimate, wanted: int, replies: ReplyStats) -> int:
    """Return a call's output limit when the calls in flight share half of this money."""
    if not estimate.token_usd:
        return wanted
    share = int(money / 2 / min(slots, 1 + replies.count) / estimate.token_usd)
    floor = HEADROOM * replies.longest if replies.count else FIRST_REPLY
    if estimate.quota is not None and max(share, floor) < wanted:
        # So low a limit cuts long replies. Fewer calls at a time, with none, only take longer.
        # They take less, where the quota keeps fewer still in flight at the limit that they would get.
        in_flight = 2 * slots * estimate.quota // max(floor, estimate.quota, 1)
        if 2 * min(max(2, slots // 4), in_flight + 1) * estimate.cost(wanted) <= money:
            return wanted
        share, floor = min(share, estimate.quota), floor if replies.count else min(floor, estimate.quota)
    return min(wanted, max(share, floor, estimate.least))


def quota_limit(estimate: CallEstimate, longest: int) -> int:
    """Return the highest limit to add for a provider that charges limits against its tokens a minute."""
    floor = min(HEADROOM * longest, estimate.roof) if estimate.roof and longest < estimate.roof else HEADROOM * longest
    return max(estimate.quota or 0, floor, estimate.least)
