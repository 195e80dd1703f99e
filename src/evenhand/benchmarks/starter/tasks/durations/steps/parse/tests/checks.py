from harness import evaluate

SETUP = "from durations import parse"


def test_parse():
    cases = {"45s": 45, "2d": 172800, "1d2h3m4s": 93784, "100h05s": 360005, "0m": 0}
    evaluate(SETUP, [(f"parse({text!r})", seconds) for text, seconds in cases.items()])


def test_parse_refuses():
    texts = ("", "12", "h", "5m1h", "1m1m", "1h 5m", "3s\n", "-4s", "1.5h", "2H", "7w")
    evaluate(SETUP, [(f"parse({text!r})", {"raises": "ValueError"}) for text in texts])
