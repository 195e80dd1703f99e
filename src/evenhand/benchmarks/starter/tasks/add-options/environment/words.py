"""Print how often each word of standard input occurs, the most frequent first."""

import argparse
import re
import sys
from collections import Counter

parser = argparse.ArgumentParser(description=__doc__)
options = parser.parse_args()

counts = Counter(re.findall(r"[A-Za-z']+", sys.stdin.read()))
for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])):
    print(count, word)
