"""The helpdesk's search, which the other files here share. It knows nothing of Evenhand."""

import re
from pathlib import Path

PASSAGES = [line for file in sorted(Path(__file__).parent.glob("docs/*.txt")) for line in file.read_text().splitlines()]


def search(query: str) -> list[str]:
    """Find the two passages of the shop's documents that best fit a query."""
    words = set(re.findall(r"\w+", query.lower()))
    return sorted(PASSAGES, key=lambda line: -len(words.intersection(re.findall(r"\w+", line.lower()))))[:2]
