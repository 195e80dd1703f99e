"""The output limit that a strict cap gives a call.

A limit that cuts a reply favours short replies. So none is set while money is plentiful, and otherwise calls start
slowly, as TCP's packets do, until replies have shown how long they get.
"""

from decimal import Decimal

from evenhand.ledger.accounts import Account, CallEstimate, ReplyStats, UnitOrder
from evenhand.records.base import ZERO

HEADROOM = 4
"""A limit is at least this many times the longest reply so far."""
FIRST_REPLY = 4_096
"""The tokens that a reply is assumed to have until one has been seen."""
MOST_BOOKED = Decimal("0.75")
"""The share of the money left that may be booked, unless a call is alone. A kill can leave no more unsettled."""


def is_plentiful(run: Account, slots: int, estimate: CallEstimate, wanted: int) -> bool:
    """Return whether half the money left pays for a call with this much output in every slot."""
    return 2 * slots * estimate.cost(wanted) <= run.left


def window(run: Account, slots: int, estimate: CallEstimate, replies: ReplyStats, *, plentiful: bool) -> int:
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
