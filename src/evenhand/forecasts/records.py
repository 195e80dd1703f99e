"""A forecast, as `--json` prints it."""

from typing import Literal

from evenhand.records.base import Money, Record


class Estimate(Record):
    """The whole plan's cost and time, as a pilot suggests them. The ranges are 95% ones."""

    usd: Money | None
    """None where a model has no price."""
    usd_range: tuple[Money, Money] | None
    seconds: float
    seconds_range: tuple[float, float]


class ArmForecast(Record):
    name: str
    least_usd: Money | None
    """About what the prompts alone cost. None where a model has no price."""
    worst_usd: Money | None
    """With no run's cap, and no call repeated after a provider's fault. None where nothing bounds it."""
    basis: str
    """What the worst case assumes, or what would bound it."""


class AffordablePlan(Record):
    """A plan that the sum pays for even at the top of the pilot's range."""

    problems: int
    attempts: int
    detectable_difference: float | None


class Pilot(Record):
    folder: str
    planned: int
    scored: int
    spent_usd: Money
    max_usd: Money | None
    estimate: Estimate | None
    """None if too few of its units were scored."""


class ExpectedStop(Record):
    """What an experiment that stops early uses on average, if one arm leads the rest by so much in pass rate."""

    lead: float
    share: float
    """Of the planned units, and so of their cost."""
    usd: Money | None = None
    """From a pilot."""


class Forecast(Record):
    format: Literal[1] = 1
    benchmark: str
    scripted: bool
    problems: int
    attempts: int
    units: int
    arms: tuple[ArmForecast, ...]
    least_usd: Money | None
    worst_usd: Money | None
    max_usd: Money | None
    cap_buys_plan: Literal["yes", "likely", "unknown", "unlikely", "no"] | None
    """None without a cap. Only a pilot can say `likely` or `unlikely`."""
    detectable_difference: float | None
    """Between two pass rates, found four times in five. None if the sample is too small for any."""
    detectable_at_worst: float | None
    """The same, if attempts add nothing and the two sides find different problems hard."""
    alike: float
    """How alike the attempts at one problem are taken to be, from 0 to 1."""
    stop_early: bool = False
    stops: tuple[ExpectedStop, ...] = ()
    """Empty unless it is an experiment that could stop early."""
    pilot: Pilot | None = None
    buys: tuple[AffordablePlan, ...] = ()
    notes: tuple[str, ...] = ()
