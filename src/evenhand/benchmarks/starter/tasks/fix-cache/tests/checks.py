from harness import evaluate

SETUP = """
from cache import Cache
def play(capacity, *moves):
    now, seen = [100], []
    cache = Cache(capacity, 10, lambda: now[0])
    for move in moves:
        if isinstance(move, int):
            now[0] += move
        elif isinstance(move, tuple):
            cache.put(*move)
        else:
            seen.append(len(cache) if move == "len" else cache.get(move, "gone"))
    return seen
"""


def test_any_value():
    evaluate(SETUP, [("play(3, ('a', 0), ('b', None), ('c', ''), 'a', 'b', 'c', 'd')", [0, None, "", "gone"])])


def test_expiry():
    cases = [
        ("play(2, ('a', 1), 9, 'a', 1, 'a')", [1, "gone"]),
        ("play(2, ('a', 1), 6, ('a', 2), 9, 'a')", [2]),
        ("play(3, ('a', 1), 4, ('b', 2), 'len', 6, 'len', 4, 'len')", [2, 1, 0]),
    ]
    evaluate(SETUP, cases)


def test_least_recently_used():
    cases = [
        ("play(2, ('a', 1), ('b', 2), 'a', ('c', 3), 'a', 'b', 'c')", [1, 1, "gone", 3]),
        ("play(2, ('a', 1), ('b', 2), ('a', 4), ('c', 3), 'a', 'b')", [4, "gone"]),
        ("play(2, ('a', 1), ('b', 2), ('b', 5), 'a', 'b')", [1, 5]),
    ]
    evaluate(SETUP, cases)


def test_an_expired_entry_takes_no_room():
    evaluate(SETUP, [("play(2, ('a', 1), 5, ('b', 2), 'a', 6, ('c', 3), 'b', 'c')", [1, 2, 3])])
