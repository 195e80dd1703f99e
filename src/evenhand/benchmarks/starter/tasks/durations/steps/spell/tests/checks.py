from harness import evaluate

SETUP = "from durations import parse, spell"


def test_spell():
    cases = {0: "0s", 59: "59s", 60: "1m", 86401: "1d1s", 93784: "1d2h3m4s", 34560000: "400d"}
    evaluate(SETUP, [(f"spell({seconds})", text) for seconds, text in cases.items()])


def test_spell_refuses_and_parse_still_works():
    evaluate(SETUP, [("spell(-1)", {"raises": "ValueError"}), ("parse('3h7s')", 10807)])
