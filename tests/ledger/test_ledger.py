import asyncio
from decimal import Decimal

import pytest

from evenhand.ledger.accounts import Account, Ask, Bound, Busy, Refusal
from evenhand.ledger.ledger import Ledger
from evenhand.records.call import Refused
from evenhand.records.outcome import Cause


def ask(input_usd=0, limit=None, least=1):
    """One output token costs a dollar, so that amounts read as tokens."""
    return Ask("m", Decimal(input_usd), Decimal(1), limit, least)


async def queued(ledger, *args):
    task = asyncio.create_task(ledger.book(*args))
    await asyncio.sleep(0)
    return task


async def refusal(ledger, *args):
    with pytest.raises(Refusal) as raised:
        await ledger.book(*args)
    return raised.value.kind, raised.value.event.cause


async def test_average_books_the_mean_reply_rounded_up():
    ledger = Ledger(Decimal(10**6), "average", 1)
    booked = []
    for tokens in [100] * 8 + [4000]:
        booking = await ledger.book(ask(), None)
        booked.append(booking.usd)
        ledger.settle(booking, Decimal(tokens), tokens)
    assert booked == [4096] + [100] * 8
    following = await ledger.book(ask(), None)
    assert (following.usd, following.limit) == (534, None)
    assert (await ledger.book(ask(limit=200), None)).usd == 200


@pytest.mark.parametrize("mode", ["strict", "average"])
async def test_waiting_is_first_in_first_out_and_holds_new_units_back(mode):
    ledger = Ledger(Decimal(100), mode, 4)
    first = await ledger.book(ask(limit=60), None)
    large, small = await queued(ledger, ask(limit=80), None), await queued(ledger, ask(limit=10), None)
    room = asyncio.create_task(ledger.wait_for_room())
    await asyncio.sleep(0.01)
    assert not (large.done() or small.done() or room.done())
    ledger.settle(first, Decimal(5))
    assert [(await task).usd for task in (large, small)] == [80, 10]
    await room


async def test_strict_stays_open_after_a_wait_in_vain():
    ledger = Ledger(Decimal(100), "strict", 4, patience=0.01)
    first = await ledger.book(ask(limit=60), None)
    with pytest.raises(Busy):
        await ledger.book(ask(limit=60), None)
    ledger.settle(first, Decimal(1))
    assert (await ledger.book(ask(limit=60), None)).usd == 60


async def test_average_closes_after_a_wait_in_vain():
    ledger = Ledger(Decimal(100), "average", 4, patience=0.01)
    first = await ledger.book(ask(limit=60), None)
    assert await refusal(ledger, ask(limit=60), None) == (Refused.RUN, Cause.RUN_CAP)
    ledger.settle(first, Decimal(1))
    assert await refusal(ledger, ask(limit=1), None) == (Refused.RUN, Cause.RUN_CAP)


async def test_a_cancelled_waiter_leaves_nothing_booked():
    ledger = Ledger(Decimal(100), "strict", 4)
    first = await ledger.book(ask(limit=60), None)
    waiting = await queued(ledger, ask(limit=60), None)
    ledger.settle(first, Decimal(1))
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    assert (ledger.run.booked, ledger.run.settled) == (0, 1)


@pytest.mark.parametrize("mode", ["strict", "average"])
async def test_a_unit_over_its_cap_stays_refused_and_others_go_on(mode):
    ledger, unit = Ledger(Decimal(1000), mode, 4), Account(Decimal(50))
    assert await refusal(ledger, ask(60, limit=1), unit) == (Refused.UNIT, Cause.UNIT_CAP)
    assert await refusal(ledger, ask(0, limit=1), unit) == (Refused.UNIT, Cause.UNIT_CAP)
    assert (await ledger.book(ask(40, limit=1), Account(Decimal(50)))).usd == 41
    assert not ledger.run.closed


async def test_strict_closes_the_run_only_when_an_ordinary_call_no_longer_fits():
    ledger = Ledger(Decimal(100), "strict", 1)
    ledger.settle(await ledger.book(ask(20, limit=10), Account()), Decimal(30), 10)
    assert await refusal(ledger, ask(500, limit=10), Account()) == (Refused.RUN, Cause.RUN_CAP)
    for _ in range(2):
        ledger.settle(await ledger.book(ask(20, limit=10), Account()), Decimal(30), 10)
    assert not ledger.run.closed
    await refusal(ledger, ask(20, limit=10), Account())
    assert ledger.run.closed


async def test_a_refusal_owed_to_unsettled_money_is_not_the_agents():
    ledger, unit = Ledger(None, "strict", 1), Account(Decimal(100))
    ledger.settle(await ledger.book(ask(40, limit=50), unit), None)
    assert await refusal(ledger, ask(40, limit=50), unit) == (Refused.UNIT, Cause.UNSETTLED)


@pytest.mark.parametrize(
    ("cap", "unit_cap", "asked", "limit", "bound"),
    [
        (10**7, None, 64_000, 64_000, Bound.CALLER),
        (4 * 4 * 30_000, None, 64_000, 30_000, Bound.SHARE),
        (100_000, None, 64_000, 16_384, Bound.SHARE),
        (10**7, None, None, 16_384, Bound.SHARE),
        (10**7, 500, 64_000, 500, Bound.UNIT),
        (900, None, 64_000, 900, Bound.RUN),
    ],
)
async def test_strict_lowers_the_output_limit(cap, unit_cap, asked, limit, bound):
    unit = Account(Decimal(unit_cap)) if unit_cap else Account()
    booking = await Ledger(Decimal(cap), "strict", 4).book(ask(limit=asked), unit)
    assert (booking.limit, booking.bound, booking.usd) == (limit, bound, limit)


async def test_the_share_is_at_least_twice_the_longest_reply():
    ledger = Ledger(Decimal(100_000), "strict", 4)
    ledger.settle(await ledger.book(ask(limit=64_000), None), Decimal(0), 15_000)
    assert (await ledger.book(ask(limit=64_000), None)).limit == 30_000


async def test_a_limit_is_not_lowered_below_a_thinking_budget():
    ledger = Ledger(Decimal(900), "strict", 1)
    assert await refusal(ledger, ask(limit=4000, least=1025), None) == (Refused.RUN, Cause.RUN_CAP)
