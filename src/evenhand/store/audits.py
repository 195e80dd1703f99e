"""What audits on this machine have found, by benchmark hash."""

from evenhand.records.result import Audited


def verdict(benchmark: str) -> Audited:
    return "none"
