"""How an agent went about a unit, from the relay's record of its last try."""

from evenhand.records.base import Record


class Measures(Record):
    turns: int = 0
