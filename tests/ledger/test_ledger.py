import asyncio
from decimal import Decimal

import pytest

from evenhand.ledger.accounts import Account, CallEstimate, CallRefusal, LimitSource
from evenhand.ledger.ledger import Ledger
from evenhand.records.call import Refused
from evenhand.records.outcome import Cause


def estimate(input_usd=0, limit=None, least=1):
    """One output token costs a dollar, so that amounts read as tokens."""
    return CallEstimate("m", Decimal(input_usd), Decimal(1), limit, least)


async def queued(ledger, *args):
    task = asyncio.create_task(ledger.book(*args))
    await asyncio.sleep(0)
    return task


async def refusal(ledger, *args):
    with pytest.raises(CallRefusal) as raised:
        await ledger.book(*args)
    return raised.value.kind, raised.value.event.cause


async def test_average_books_the_mean_reply_rounded_up():
    ledger = Ledger(Decimal(10**6), "average", 1)
    booked = []
    for tokens in [100] * 8 + [4000]:
        booking = await ledger.book(estimate(), None)
        booked.append(booking.usd)
        ledger.settle(booking, Decimal(tokens), tokens)
    assert booked == [4096] + [100] * 8
    following = await ledger.book(estimate(), None)
    assert (following.usd, following.limit) == (534, None)
    assert (await ledger.book(estimate(limit=200), None)).usd == 200


@pytest.mark.parametrize("mode", ["strict", "average"])
async def test_waiting_is_first_in_first_out_and_holds_new_units_back(mode):
    ledger = Ledger(Decimal(100), mode, 4)
    await ledger.admit(ledger.order.place("kind"), begun=False)
    first = await ledger.book(estimate(limit=60), None)
    large, small = await queued(ledger, estimate(limit=60), None), await queued(ledger, estimate(limit=10), None)
    room = asyncio.create_task(ledger.admit(ledger.order.place("kind"), begun=False))
    await asyncio.sleep(0.01)
    assert not (large.done() or small.done() or room.done())
    ledger.settle(first, Decimal(5), 60)
    assert [(await task).usd for task in (large, small)] == [60, 10]
    await room


async def admitted(ledger):
    await ledger.admit(place := ledger.order.place("kind"), begun=False)
    return Account(place=place)


async def spend(ledger, unit, usd):
    ledger.settle(await ledger.book(estimate(usd - 1, limit=1), unit), Decimal(usd), 1)


@pytest.mark.parametrize("mode", ["strict", "average"])
async def test_a_younger_unit_waits_while_an_older_one_may_need_the_money(mode):
    ledger = Ledger(Decimal(100), mode, 4)
    await spend(ledger, older := await admitted(ledger), 2)
    younger = await admitted(ledger)
    await spend(ledger, older, 25)
    waiting = await queued(ledger, estimate(9, limit=1), younger)
    await spend(ledger, older, 30)
    assert not waiting.done()
    ledger.release(older.place, finished=True)
    assert (await waiting).usd == 10


async def test_no_unit_starts_that_the_cap_is_unlikely_to_finish_unless_it_has_begun():
    for begun in (False, True):
        ledger = Ledger(Decimal(100), "strict", 4)
        await spend(ledger, first := await admitted(ledger), 60)
        ledger.release(first.place, finished=True)
        await ledger.admit(ledger.order.place("kind"), begun=begun)
        assert bool(ledger.run.closed) != begun


@pytest.mark.parametrize("slots", [1, 16])
async def test_lost_calls_leave_a_part_of_the_cap_however_many_there_are(slots):
    ledger = Ledger(Decimal(10**6), "strict", slots)
    await spend(ledger, None, 1)
    for _ in range(1000):
        ledger.settle(await ledger.book(estimate(), None), None)
    assert ledger.run.left > 200_000


@pytest.mark.parametrize(("held", "flying"), [(0, 7), (100_000, 5), (200_000, 2), (10**7, 2)])
async def test_the_more_that_lost_calls_hold_the_fewer_a_kill_can_catch(held, flying):
    ledger = Ledger(Decimal(100_000 + held), "strict", 16)
    for _ in range(16):
        ledger.settle(await ledger.book(estimate(), None), Decimal(0), 2_500)
    ledger.run.unsettled = Decimal(held)
    calls = [await queued(ledger, estimate(), None) for _ in range(16)]
    assert [call.result().limit for call in calls if call.done()] == [10_000] * flying
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)


async def test_a_cancelled_waiter_leaves_nothing_booked():
    ledger = Ledger(Decimal(100), "strict", 4)
    first = await ledger.book(estimate(limit=60), None)
    waiting = await queued(ledger, estimate(limit=60), None)
    ledger.settle(first, Decimal(1))
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    assert (ledger.run.booked, ledger.run.settled) == (0, 1)


@pytest.mark.parametrize("mode", ["strict", "average"])
async def test_a_unit_over_its_cap_stays_refused_and_others_go_on(mode):
    ledger, unit = Ledger(Decimal(1000), mode, 4), Account(Decimal(50))
    assert await refusal(ledger, estimate(60, limit=1), unit) == (Refused.UNIT, Cause.UNIT_CAP)
    assert await refusal(ledger, estimate(0, limit=1), unit) == (Refused.UNIT, Cause.UNIT_CAP)
    assert (await ledger.book(estimate(40, limit=1), Account(Decimal(50)))).usd == 41
    assert not ledger.run.closed


async def test_strict_closes_the_run_only_when_an_ordinary_call_no_longer_fits():
    ledger = Ledger(Decimal(100), "strict", 1)
    ledger.settle(await ledger.book(estimate(20, limit=10), Account()), Decimal(30), 10)
    assert await refusal(ledger, estimate(500, limit=10), Account()) == (Refused.RUN, Cause.RUN_CAP)
    for _ in range(2):
        ledger.settle(await ledger.book(estimate(20, limit=10), Account()), Decimal(30), 10)
    assert not ledger.run.closed
    await refusal(ledger, estimate(20, limit=10), Account())
    assert ledger.run.closed


async def test_a_refusal_owed_to_unsettled_money_is_not_the_agents():
    ledger, unit = Ledger(None, "strict", 1), Account(Decimal(100))
    ledger.settle(await ledger.book(estimate(40, limit=50), unit), None)
    assert await refusal(ledger, estimate(40, limit=50), unit) == (Refused.UNIT, Cause.UNSETTLED)


@pytest.mark.parametrize(
    ("cap", "unit_cap", "asked", "limit", "bound"),
    [
        (2 * 4 * 64_000, None, 64_000, None, LimitSource.CALLER),
        (2 * 64_000, None, 64_000, None, LimitSource.CALLER),
        (100_000, None, 64_000, 50_000, LimitSource.RUN),
        (10**7, None, None, None, LimitSource.CALLER),
        (10**6, None, None, 500_000, LimitSource.RUN),
        (10**7, 500, 64_000, 500, LimitSource.UNIT),
        (900, None, 64_000, 900, LimitSource.RUN),
    ],
)
async def test_the_first_calls_output_limit(cap, unit_cap, asked, limit, bound):
    unit = Account(Decimal(unit_cap)) if unit_cap else Account()
    booking = await Ledger(Decimal(cap), "strict", 4).book(estimate(limit=asked), unit)
    assert (booking.limit, booking.bound, booking.usd) == (limit, bound, limit or asked or 10**6)


async def test_each_reply_lets_one_more_call_fly_and_they_share_half_the_money():
    ledger = Ledger(Decimal(120_000), "strict", 3)
    for flying, limit in ((1, 60_000), (2, 30_000), (3, 20_000)):
        calls = [await queued(ledger, estimate(), None) for _ in range(3)]
        assert [call.result().limit for call in calls if call.done()] == [limit] * flying
        for call in calls[flying:]:
            call.cancel()
        await asyncio.wait(calls)
        for at, call in enumerate(calls[:flying]):
            ledger.settle(call.result(), Decimal(0), None if at else 10)


async def test_a_limit_is_four_times_the_longest_reply_or_all_that_is_free_but_never_less_than_that_reply():
    ledger = Ledger(Decimal(100_000), "strict", 4)
    ledger.settle(await ledger.book(estimate(), None), Decimal(0), 15_000)
    first, second = await ledger.book(estimate(), None), await queued(ledger, estimate(), None)
    assert (first.limit, second.done()) == (60_000, False)
    ledger.settle(first, Decimal(60_000), 15_000)
    assert (await second).limit == 40_000
    ledger.settle(second.result(), Decimal(26_000), 15_000)
    assert await refusal(ledger, estimate(), None) == (Refused.RUN, Cause.RUN_CAP)


async def test_a_limit_is_not_lowered_below_a_thinking_budget():
    ledger = Ledger(Decimal(900), "strict", 1)
    assert await refusal(ledger, estimate(limit=4000, least=1025), None) == (Refused.RUN, Cause.RUN_CAP)
