#!/usr/bin/env bash
set -eu
cat >> durations.py <<'END'


def spell(seconds):
    if seconds < 0:
        raise ValueError("a duration cannot be negative")
    text = ""
    for unit, size in UNITS.items():
        count, seconds = divmod(seconds, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"
END
