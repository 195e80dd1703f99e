#!/usr/bin/env bash
set -eu
cat > clean.py <<'END'
import csv
import sys
from datetime import datetime


def day(text):
    for form in ("%Y-%m-%d", "%d/%m/%Y", "%d %b %Y"):
        try:
            return datetime.strptime(text, form).date().isoformat()
        except ValueError:
            pass


with open(sys.argv[1], encoding="utf-8-sig", newline="") as file:
    header, *rows = [[cell.strip() for cell in row] for row in csv.reader(file) if row]
kept = {}
for row in rows:
    cells = dict(zip(map(str.lower, header), row))
    email, joined = cells.get("email", "").lower(), day(cells.get("joined", ""))
    if email.count("@") == 1 and all(email.split("@")) and joined and (email not in kept or joined < kept[email][2]):
        kept[email] = (" ".join(cells["name"].split()), email, joined)
with open(sys.argv[2], "w", encoding="utf-8", newline="") as file:
    csv.writer(file).writerows([("name", "email", "joined"), *(kept[email] for email in sorted(kept))])
END
