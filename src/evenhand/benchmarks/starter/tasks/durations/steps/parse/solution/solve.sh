#!/usr/bin/env bash
set -eu
cat > durations.py <<'END'
import re

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse(text):
    found = re.fullmatch("".join(f"(?:([0-9]+){unit})?" for unit in UNITS), text)
    if not text or not found:
        raise ValueError(f"not a duration: {text!r}")
    return sum(int(count or 0) * size for count, size in zip(found.groups(), UNITS.values()))
END
