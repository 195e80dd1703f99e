"""What a run's database holds about the run itself."""

from decimal import Decimal
from typing import Literal

from pydantic import Field

from evenhand.options.recipe import Recipe
from evenhand.records.base import ZERO, Record
from evenhand.records.key import Key
from evenhand.records.outcome import Event
from evenhand.records.price import Quote
from evenhand.records.result import Audited, Origin
from evenhand.records.shard import Merged, only_a_part


class RunManifest(Record):
    format: Literal[1, 2, 3] = 1
    """How its key and its problems' hashes were made. A run in format 1 stays so until it is resumed.

    Before format 3, a table's context, images and tools were not sent.
    """
    recipe: Recipe
    key: Key
    renamed: dict[str, str] = Field(default_factory=dict)
    """The hashes that format 1 would give its tasks and its agent, each with today's, to compare with such a run."""
    benchmark: str
    scripted: bool
    notes: tuple[str, ...] = ()
    origin: Origin = "run"
    audit: Audited = "none"
    idle_passes: tuple[str, ...] = ()
    """The chosen problems where doing nothing is right."""
    version: str
    started: str
    seconds: float = 0
    stop: Event | None = None
    """Why the latest session ended early."""
    merged: Merged | None = None
    prices: tuple[Quote, ...] = ()

    @property
    def only_a_part(self) -> str:
        """Why the run has no score even when it is finished. Empty for a whole run."""
        return only_a_part(self.recipe.shard)

    @property
    def held_usd(self) -> Decimal:
        """The money that the missing shards may have spent."""
        return self.merged.held_usd if self.merged else ZERO
