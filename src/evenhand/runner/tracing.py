"""Saving a try's trajectory in the run's folder."""

from pathlib import Path

from evenhand.records.agent import AgentInfo
from evenhand.records.measures import Measures
from evenhand.store.evidence import Evidence


def trace(folder: Path, evidence: Evidence, agent: AgentInfo, unit: str, try_number: int) -> Measures | None:
    """Rebuild it from the relay's record, and return its measures. None if the agent made no call."""
    return None
