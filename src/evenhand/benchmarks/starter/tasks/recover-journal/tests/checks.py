import json
import random
import struct
import zlib

from harness import PYTHON, folder, run, same


def record(tx, n, op, key=None, value=None):
    fields = {"set": {"key": key, "value": value}, "add": {"key": key, "amount": value}, "delete": {"key": key}}
    payload = json.dumps({"tx": tx, "n": n, "op": op, **fields.get(op, {})}, ensure_ascii=False).encode()
    body = struct.pack(">H", len(payload)) + payload
    return b"EH" + body + struct.pack(">I", zlib.crc32(body))


def whole(tx, *changes):
    return [record(tx, n, *change) for n, change in enumerate([*changes, ("commit",)])]


def recovers(parts, expected):
    path = folder({"journal": b"".join(parts)}) / "journal"
    same(json.loads(run(*PYTHON, "recover.py", str(path))), expected, "The state")


def test_commits_decide_the_order():
    a = whole("a", ("set", "k", "Zoë"), ("add", "count", 2), ("set", "none", None))
    b = whole("b", ("set", "k", "EH"), ("set", "count", 10), ("delete", "nowhere"))
    c = whole("c", ("delete", "k"))
    recovers([a[0], b[1], b[0], a[1], c[0], b[2], b[3], a[2], a[3]], {"k": "Zoë", "count": 12, "none": None})


def test_repeats():
    a, b = whole("a", ("add", "n", 5)), whole("b", ("add", "n", 100), ("add", "n", 1000))
    recovers([a[0], a[0], a[1], *a, b[0], b[0], b[2], b[1], b[2]], {"n": 5})


def test_a_false_start_hides_nothing():
    a, b = whole("a", ("set", "x", 1)), whole("b", ("set", "y", 2))
    recovers([b"EEH\x00\x60", a[0], b"EH\xff\xffE", a[1], b[0], b[1][:-1]], {"x": 1})


def test_heavy_damage():
    rng, parts, state = random.Random(11), [], {}
    for number in range(400):
        key, amount = f"k{rng.randrange(30)}", rng.randrange(1, 99)
        records = whole(f"t{number}", ("add", key, amount), ("set", "last", number))
        if rng.random() < 0.4:
            hit = rng.randrange(3)
            old, at = records[hit], rng.randrange(1, 30)
            records[hit] = rng.choice(
                [old[:at], old[:at] + old[at + 1 :], old[:at] + bytes([old[at] ^ 4]) + old[at + 1 :]]
            )
        else:
            state.update({key: state.get(key, 0) + amount, "last": number})
        parts += [*records, rng.randbytes(rng.randrange(4))]
    recovers(parts, state)
