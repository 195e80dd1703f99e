#!/usr/bin/env bash
set -eu
cat > words.py <<'END'
"""Print how often each word of standard input occurs, the most frequent first."""

import argparse
import re
import sys
from collections import Counter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ignore-case", action="store_true")
parser.add_argument("--top", type=int, metavar="N")
options = parser.parse_args()
if options.top is not None and options.top < 1:
    parser.error("--top must be at least 1")

text = sys.stdin.read()
counts = Counter(re.findall(r"[A-Za-z']+", text.lower() if options.ignore_case else text))
for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[: options.top]:
    print(count, word)
END
