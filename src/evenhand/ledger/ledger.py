"""Booking calls against the run's cap and a unit's, and settling them.

A check and its booking have no `await` between them, which makes them one atomic step.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from evenhand.ledger.accounts import NO_CAP, Account, Ask, Booking, Bound, Busy, Refusal, Replies
from evenhand.records.base import ZERO, plain
from evenhand.records.call import Call, Refused, Source
from evenhand.records.outcome import Cause
from evenhand.records.recipe import CapMode

DEFAULT_LIMIT = 16_384
FIRST_REPLY = 4_096
PATIENCE = 120.0
# Until a call has gone out nothing says what is ordinary, so this many refusals close the run.
FIRST_REFUSALS = 3


@dataclass(eq=False)
class _Waiter:
    ask: Ask
    unit: Account | None
    behind: Account
    answer: asyncio.Future[Booking | Refusal]


class Ledger:
    def __init__(self, cap: Decimal | None, mode: CapMode, slots: int, patience: float = PATIENCE) -> None:
        self.run = Account(NO_CAP if cap is None else cap)
        self.strict = mode == "strict"
        self._slots = slots
        self._patience = patience
        self._replies: defaultdict[str, Replies] = defaultdict(Replies)
        self._queue: list[_Waiter] = []
        self._clear = asyncio.Event()
        self._clear.set()
        self._admitted = 0
        self._admitted_usd = ZERO
        self._refused = 0

    def restore(self, call: Call) -> None:
        """Count a call of an earlier sitting."""
        if call.settled.source is Source.UNSETTLED:
            self.run.unsettled += call.settled.cost_usd
        else:
            self.run.settled += call.settled.cost_usd
        if call.settled.usage:
            self._replies[call.sent.model].add(call.settled.usage.output)

    def binds(self, unit: Account | None) -> bool:
        return self.run.capped or (unit is not None and unit.capped)

    async def wait_for_room(self) -> None:
        """Return once no call is waiting for the run's money, so that a new unit takes nobody's turn."""
        await self._clear.wait()

    async def book(self, ask: Ask, unit: Account | None) -> Booking:
        """Book a call, waiting its turn if need be. `unit` is None for a call that only the run's cap covers."""
        decided = self._decide(ask, unit, its_turn=self._clear.is_set())
        if isinstance(decided, Account):
            decided = await self._wait(_Waiter(ask, unit, decided, asyncio.get_running_loop().create_future()))
        if isinstance(decided, Refusal):
            self._serve()
            raise decided.again()
        return decided

    def settle(self, booking: Booking, cost: Decimal | None, reply_tokens: int | None = None) -> None:
        """End a booking at its true cost, or with None keep all of it as unsettled."""
        for account in self._accounts(booking.unit):
            account.booked -= booking.usd
            if cost is None:
                account.unsettled += booking.usd
            else:
                account.settled += cost
        if reply_tokens is not None:
            self._replies[booking.ask.model].add(reply_tokens)
        self._serve()

    def _accounts(self, unit: Account | None) -> tuple[Account, ...]:
        # The unit comes first: a call that its own cap refuses was not cut off by the run's.
        return (self.run,) if unit is None else (unit, self.run)

    def _decide(self, ask: Ask, unit: Account | None, *, its_turn: bool) -> Booking | Refusal | Account:
        """Book the call, refuse it, or name the account that it must wait for."""
        accounts = self._accounts(unit)
        for account in accounts:
            if account.closed:
                return account.closed
        lowers = self.strict and self.binds(unit)
        tokens, bound = self._output(ask, lowers)
        least = min(ask.least, tokens) if lowers else tokens
        for account in accounts:
            if ask.cost(least) > account.left:
                return self._refuse(account, unit, ask.cost(least))
        for account in accounts:
            if account is self.run and not its_turn:
                return account
            if ask.cost(tokens) > account.free:
                if account.booked:
                    return account
                tokens, bound = ask.tokens_for(account.free), Bound.UNIT if account is unit else Bound.RUN
        booking = Booking(ask, unit, ask.cost(tokens), tokens if lowers else None, bound)
        for account in accounts:
            account.booked += booking.usd
        self._admitted += 1
        self._admitted_usd += ask.cost(min(tokens, self._replies[ask.model].mean(least)))
        return booking

    def _output(self, ask: Ask, lowers: bool) -> tuple[int, Bound]:
        """The output tokens to book, before either cap's remainder is looked at."""
        replies = self._replies[ask.model]
        if not self.strict:
            mean = replies.mean(FIRST_REPLY)
            return (mean if ask.limit is None else min(mean, ask.limit)), Bound.CALLER
        floor = max(DEFAULT_LIMIT, 2 * replies.longest, ask.least)
        if ask.limit is None:
            outgrown = max(replies.longest, ask.least) >= DEFAULT_LIMIT
            return (floor if outgrown else DEFAULT_LIMIT), (Bound.SHARE if lowers else Bound.CALLER)
        if self.run.capped and ask.token_usd and ask.limit > floor:
            share = max(floor, int(self.run.free / 4 / self._slots / ask.token_usd))
            if share < ask.limit:
                return share, Bound.SHARE
        return ask.limit, Bound.CALLER

    def _refuse(self, account: Account, unit: Account | None, needed: Decimal) -> Refusal:
        whose, kind, cause = ("run", Refused.RUN, Cause.RUN_CAP)
        if account is unit:
            whose, kind, cause = ("unit", Refused.UNIT, Cause.UNIT_CAP)
        detail = (
            f"The {whose}'s spending cap of ${plain(account.cap)} was reached: "
            f"a call needed ${plain(needed)}, and ${plain(max(account.free, ZERO))} was left."
        )
        if account.unsettled and needed <= account.left + account.unsettled:
            cause = Cause.UNSETTLED
            detail += f" It would have fitted but for ${plain(account.unsettled)} held for calls of unknown cost."
        refusal = Refusal(kind, cause, detail)
        if unit:
            unit.closed = refusal
        if account is self.run:
            self._refused += 1
            if not self.strict or self._too_little_left():
                account.closed = refusal
        return refusal

    def _too_little_left(self) -> bool:
        if not self._admitted:
            return self._refused >= FIRST_REFUSALS
        return self.run.left <= self._admitted_usd / self._admitted

    async def _wait(self, waiter: _Waiter) -> Booking | Refusal:
        self._queue.append(waiter)
        self._serve()
        try:
            await asyncio.wait([waiter.answer], timeout=self._patience)
        except asyncio.CancelledError:
            if waiter.answer.done() and isinstance(booking := waiter.answer.result(), Booking):
                self.settle(booking, ZERO)
            raise
        else:
            if waiter.answer.done():
                return waiter.answer.result()
            if self.strict:
                raise Busy(f"The call waited {self._patience:g} s for money that other calls have booked.")
            tokens, _ = self._output(waiter.ask, lowers=False)
            return self._refuse(waiter.behind, waiter.unit, waiter.ask.cost(tokens))
        finally:
            if not waiter.answer.done():
                self._queue.remove(waiter)
                self._serve()

    def _serve(self) -> None:
        """Answer waiting calls, first in, first out. One that waits on its own unit's calls holds up nobody."""
        if not self._queue and self._clear.is_set():
            return
        was_closed, its_turn, waiting = self.run.closed, True, []
        for waiter in self._queue:
            decided = self._decide(waiter.ask, waiter.unit, its_turn=its_turn)
            if isinstance(decided, Account):
                waiter.behind = decided
                waiting.append(waiter)
                its_turn = its_turn and decided is not self.run
            else:
                waiter.answer.set_result(decided)
        self._queue = waiting
        if its_turn:
            self._clear.set()
        else:
            self._clear.clear()
        if self.run.closed is not was_closed:
            self._serve()
