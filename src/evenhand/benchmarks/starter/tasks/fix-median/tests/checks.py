from harness import evaluate

SETUP = "from stats import median"


def test_values():
    cases = [([7], 7), ([30, 10, 20], 20), ([9, -2, 100, 5, 11], 9), ([8, 3], 5.5), ([10, 2, 2, 40, 7, 0.5], 4.5)]
    evaluate(SETUP, [(f"median({numbers})", middle) for numbers, middle in cases])


def test_the_list_is_kept():
    evaluate(SETUP, [("median(numbers := [5, 9, 1]), numbers", [5, [5, 9, 1]])])


def test_an_empty_list():
    evaluate(SETUP, [("median([])", {"raises": "ValueError"})])
