from harness import PYTHON, run, same


def test_total():
    sheet = "web site 45m\naudit 23h\n\nweb site 1h15m\naudit 1h30s\nidle 0s\n"
    same(run(*PYTHON, "total.py", stdin=sheet).splitlines(), ["audit: 1d30s", "idle: 0s", "web site: 2h"], "The lines")


def test_total_refuses():
    for sheet in ("audit 1h\naudit soon\n", "audit 1h\n2h\n"):
        same(run(*PYTHON, "total.py", stdin=sheet, status=1), "", "What it printed")
