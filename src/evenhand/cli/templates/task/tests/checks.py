"""Each test_* function is a check. Demand only what the instruction states, on inputs that it does not show.

Reach the agent's code only through `run`, `start` and `evaluate` of harness.py, and do every import here at the top.
"""

from harness import PYTHON, run, same


def test_words():
    same(run(*PYTHON, "initials.py", stdin="as  soon\tas\npossible\n"), "ASAP\n", "What it printed")


def test_no_words():
    same(run(*PYTHON, "initials.py", stdin=" "), "\n", "What it printed")
