"""A benchmark whose problems are solved by talking with a simulated user and calling tools."""

from typing import Protocol


class Dialogue(Protocol):
    """One conversation, as the agent takes part in it."""
