from harness import PYTHON, run, same

TEXT = "Rain, rain and RAIN.\nIt's wet; it's grey, and wet and Cold.\n"
PLAIN = ["3 and", "2 wet", "1 Cold", "1 It's", "1 RAIN", "1 Rain", "1 grey", "1 it's", "1 rain"]
FOLDED = ["3 and", "3 rain", "2 it's", "2 wet", "1 cold", "1 grey"]


def prints(options, expected, status=0):
    same(run(*PYTHON, "words.py", *options.split(), stdin=TEXT, status=status).splitlines(), expected, options)


def test_top():
    prints("--top 3", PLAIN[:3])
    prints("--top 50", PLAIN)


def test_ignore_case():
    prints("--ignore-case", FOLDED)
    prints("--top 2 --ignore-case", FOLDED[:2])


def test_the_rest_is_as_before():
    prints("", PLAIN)
    prints("--top 0", [], status=2)
    prints("--top few", [], status=2)
