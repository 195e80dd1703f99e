"""How an agent went about a unit in its last try. docs/reference/trajectories.md defines each measure."""

from evenhand.records.base import Record


class Measures(Record):
    """The measures of one try. One is None if the record lacks its data, as when a provider reports no usage."""

    turns: int = 0
    side_calls: int = 0
    failed_calls: int = 0
    conversations: int = 0
    compactions: int = 0
    tool_calls: int = 0
    repeated_calls: int = 0
    final_repeats: int | None = None
    context_peak: int | None = None
    context_growth: float | None = None
    cache_hit_rate: float | None = None
    tokens_per_second: float | None = None
    stalls: int = 0
