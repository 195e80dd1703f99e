from harness import folder, run, same


def prunes(keep, stay, go, link=None, status=0):
    here = folder({f"my backups/{name}": "x" for name in [*stay, *go]}) / "my backups"
    if link:
        (here / link).symlink_to(here / stay[0])
    same(run("bash", "prune.sh", str(here), keep, status=status), "", "What it printed")
    left = sorted(str(path.relative_to(here)) for path in here.rglob("*") if not path.is_dir())
    same(left, sorted([*stay, *filter(None, [link])]), "What is left")


def test_each_series():
    stay = ["db-2031-01-02.tar", "db-2030-12-31.tar", "db-2-2020-01-01.tar", "db-2-2020-01-02.tar", "w-2001-01-01.tar"]
    prunes("2", stay, ["db-2030-02-01.tar", "db-2029-11-30.tar", "db-2-2019-05-05.tar"])


def test_awkward_names():
    series = ["my  mail", "-rf", ".etc", "a.b", "a-b", " lead"]
    prunes("1", [f"{name}-2030-06-02.tar" for name in series], [f"{name}-2030-06-01.tar" for name in series])


def test_what_is_not_a_backup():
    others = ["db-2001-01-01.tar.gz", "db-2001-1-1.tar", "db-2040-01-01.tar/db-2000-01-01.tar", "db-2002-01-01xtar"]
    others += ["a_b-2001-01-01.tar", "a_b-2001-01-02.tar", "-2001-01-01.tar", "-2001-01-02.tar"]
    prunes("1", ["db-2030-01-01.tar", *others], ["db-2029-01-01.tar"], link="db-2035-01-01.tar")


def test_bad_arguments():
    for keep in ("0", "-1", "two", ""):
        prunes(keep, ["db-2030-01-01.tar", "db-2030-01-02.tar"], [], status=2)
    run("bash", "prune.sh", str(folder() / "missing"), "1", status=2)
