#!/usr/bin/env bash
set -eu
cat > initials.py <<'END'
import sys

print("".join(word[0].upper() for word in sys.stdin.read().split()))
END
