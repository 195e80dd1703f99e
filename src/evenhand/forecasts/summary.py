"""A forecast in words, as labelled rows."""

from collections.abc import Iterator
from decimal import Decimal

from evenhand.forecasts.records import Forecast, Pilot
from evenhand.records.base import plain
from evenhand.records.layout import Fact
from evenhand.records.words import SCRIPTED, UNDETECTABLE, counted, duration, usd

_CAP = {
    "yes": "buys the plan, even in the worst case",
    "likely": "is likely to buy the plan",
    "unknown": "may not buy the plan. If it is reached, the result is partial until you resume with more",
    "unlikely": "is unlikely to buy the plan",
    "no": "will not buy the plan: the prompts alone cost more",
}


def forecast_rows(forecast: Forecast) -> Iterator[Fact]:
    several = len(forecast.arms) > 1
    plan = f"{counted(forecast.problems, 'problem')}, {counted(forecast.attempts, 'attempt')} each"
    yield "Plan", f"{counted(forecast.units, 'unit')} ({plan}{f', in {len(forecast.arms)} arms' if several else ''})"
    if forecast.least_usd:
        yield "At least", f"about {_rough(forecast.least_usd)}, for the prompts alone"
    bases = {arm.basis for arm in forecast.arms}
    if len(bases) > 1:
        yield "Worst case", _worst(forecast.worst_usd)
        yield from (("", f"{arm.name}: {_worst(arm.worst_usd)}; {arm.basis}") for arm in forecast.arms)
    else:
        yield "Worst case", f"{_worst(forecast.worst_usd)}; {bases.pop()}"
    if forecast.pilot:
        yield from _pilot(forecast.pilot)
    yield from _stops(forecast)
    if forecast.max_usd and forecast.cap_buys_plan:
        yield "Cap", f"${plain(forecast.max_usd)} {_CAP[forecast.cap_buys_plan]}"
    if (least := forecast.detectable_difference) is None:
        yield "Detects", UNDETECTABLE
    else:
        yield "Detects", f"{_detects(least)} between two pass rates near 50%, four times in five"
    if least and forecast.problems > 1:
        yield "", f"if the problems behave typically; at worst, {_detects(forecast.detectable_at_worst)}"
    for number, bought in enumerate(forecast.buys):
        size = f"{counted(bought.problems, 'problem')} with {counted(bought.attempts, 'attempt')} each"
        yield ("It buys" if number == 0 else ""), f"{size}, which detect {_detects(bought.detectable_difference)}"


def forecast_notes(forecast: Forecast) -> Iterator[str]:
    yield from forecast.notes
    if forecast.scripted:
        yield SCRIPTED
    if not forecast.pilot:
        yield "Nothing was spent. For the expected cost and time, add --pilot 10, which spends up to $1."


def _stops(forecast: Forecast) -> Iterator[Fact]:
    if forecast.stops:
        yield "Stop early", "uses on average" if forecast.stop_early else "is off. --stop-early would use on average"
    for stop in forecast.stops:
        cost = "" if stop.usd is None else f", about {_rough(stop.usd)},"
        case = f"one arm leads by {100 * stop.lead:.0f} points" if stop.lead else "the arms are equal"
        yield "", f"{stop.share:.0%} of the cost{cost} if {case}"


def _pilot(pilot: Pilot) -> Iterator[Fact]:
    cap = f" of its cap of ${plain(pilot.max_usd)}" if pilot.max_usd else ""
    spent = f", {usd(pilot.spent_usd)} spent{cap}" if cap or pilot.spent_usd else ""
    yield "Pilot", f"{pilot.scored:,} of {counted(pilot.planned, 'unit')} scored{spent}, in {pilot.folder}"
    if (estimate := pilot.estimate) is None:
        yield "Expected", "unknown: too few of the pilot's units were scored"
        return
    if estimate.usd is not None and estimate.usd_range:
        yield "Expected", f"{_rough(estimate.usd)} (95% range {' to '.join(map(_rough, estimate.usd_range))})"
    yield "Time", f"{duration(estimate.seconds)} (95% range {' to '.join(map(duration, estimate.seconds_range))})"


def _rough(amount: Decimal) -> str:
    return usd(Decimal(f"{amount:.3g}"))


def _worst(amount: Decimal | None) -> str:
    return "unknown" if amount is None else usd(amount if amount < 1 else amount.quantize(Decimal("0.01"), "ROUND_UP"))


def _detects(difference: float | None) -> str:
    return "nothing" if difference is None else f"a difference of {100 * difference:.3g} points"
