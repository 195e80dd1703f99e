"""`python3 journal.py > FILE` writes a sound journal, whose last committed state is {"stock": 7}."""

import json
import struct
import sys
import zlib


def record(**fields):
    payload = json.dumps(fields, ensure_ascii=False).encode()
    body = struct.pack(">H", len(payload)) + payload
    return b"EH" + body + struct.pack(">I", zlib.crc32(body))


if __name__ == "__main__":
    sys.stdout.buffer.write(
        record(tx="first", n=0, op="set", key="stock", value=4)
        + record(tx="second", n=0, op="delete", key="stock")
        + record(tx="first", n=1, op="add", key="stock", amount=3)
        + record(tx="first", n=2, op="commit")
    )
