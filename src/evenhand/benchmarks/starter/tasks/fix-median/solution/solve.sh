#!/usr/bin/env bash
set -eu
cat > stats.py <<'END'
def median(numbers):
    if not numbers:
        raise ValueError("an empty list has no median")
    ordered = sorted(numbers)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
END
