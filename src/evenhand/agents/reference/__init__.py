"""`reference`: a plain tool loop, the same for every model."""

from evenhand.agents.reference.loop import Reference

__all__ = ["Reference"]
