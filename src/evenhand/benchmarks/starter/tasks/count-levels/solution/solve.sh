#!/usr/bin/env bash
set -eu
cat > levels.sh <<'END'
awk 'NF { seen[$3]++ } END { for (level in seen) print level, seen[level] }' "$1" | LC_ALL=C sort -k2,2nr -k1,1
END
