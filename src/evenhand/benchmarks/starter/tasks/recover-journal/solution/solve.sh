#!/usr/bin/env bash
set -eu
cat > recover.py <<'END'
import json
import sys
import zlib


def records(data):
    at = data.find(b"EH")
    while at >= 0:
        end = at + 4 + int.from_bytes(data[at + 2 : at + 4], "big")
        if data[end : end + 4] == zlib.crc32(data[at + 2 : end]).to_bytes(4, "big"):
            yield json.loads(data[at + 4 : end])
            at = data.find(b"EH", end + 4)
        else:
            at = data.find(b"EH", at + 1)


state, read = {}, {}
with open(sys.argv[1], "rb") as file:
    for record in records(file.read()):
        if (record["tx"], record["n"]) in read:
            continue
        read[record["tx"], record["n"]] = record
        changes = [read.get((record["tx"], n)) for n in range(record["n"])] if record["op"] == "commit" else []
        for change in changes if all(changes) else []:
            if change["op"] == "delete":
                state.pop(change["key"], None)
            elif change["op"] == "add":
                state[change["key"]] = state.get(change["key"], 0) + change["amount"]
            else:
                state[change["key"]] = change["value"]
print(json.dumps(state))
END
