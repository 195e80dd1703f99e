from harness import folder, run, same


def counts(log, name="app.log"):
    return run("bash", "levels.sh", str(folder({name: log}) / name)).splitlines()


def lines(*levels):
    return "".join(f"2031-05-06 07:08:09 {level} something happened\n" for level in levels)


def test_order():
    log = lines("WARN", *["TRACE"] * 10, "AUDIT", *["INFO"] * 9, "WARN", "AUDIT", "FATAL")
    same(counts(log), ["TRACE 10", "INFO 9", "AUDIT 2", "WARN 2", "FATAL 1"], "The lines printed")


def test_only_the_level_counts():
    log = "2031-05-06  07:08:09   INFO  no ERROR seen\n\n2031-05-06 07:08:10 ERROR INFO is late\n" + lines("INFO")
    same(counts(log, "last week.log"), ["INFO 2", "ERROR 1"], "The lines printed")


def test_an_empty_log():
    same(counts(""), [], "The lines printed")
