#!/usr/bin/env bash
set -eu
cat > total.py <<'END'
import sys
from collections import Counter

from durations import parse, spell

totals = Counter()
for line in filter(None, sys.stdin.read().splitlines()):
    name, _, duration = line.rpartition(" ")
    if not name:
        sys.exit(f"no name in {line!r}")
    try:
        totals[name] += parse(duration)
    except ValueError as error:
        sys.exit(str(error))
for name in sorted(totals):
    print(f"{name}: {spell(totals[name])}")
END
