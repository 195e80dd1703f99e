"""How a search and an explanation grow with a run's units, and what a search costs beside an export."""

import json
import shutil
import sqlite3
from contextlib import closing

from evenhand.trajectory.atif import trajectory_path
from perf.harness import EVENHAND, cost, within

MODEL, FEW, MANY = 1000, 10_000, 100_000


def measure(folder):
    rows = (json.dumps({"id": n, "question": f"What is {n} + {n}?", "answer": 2 * n}) for n in range(MODEL))
    (folder / "sums.jsonl").write_text("\n".join(rows))
    cost(EVENHAND, "run", "sums.jsonl", "--model", "scripted/weak", "--out", "model", cwd=folder)
    few, many = (multiplied(folder, units) for units in (FEW, MANY))

    def search(run, units):
        # One unit in a thousand has it, so all the others are read to their end.
        ended = cost(EVENHAND, "show", run, "--grep", "is 417 +")
        assert len(ended.out.splitlines()) == units // MODEL
        return ended.cpu

    def explain(run, units):
        ended = cost(EVENHAND, "explain", run, "--json")
        assert json.loads(ended.out)["sides"][0]["units"] == units
        return ended.cpu

    costs = {command: (command(many, MANY), command(few, FEW)) for command in (search, explain)}
    for command, (large, small) in costs.items():
        yield within(f"`{command.__name__}`, {MANY:,} units", "CPU s", large, f"{FEW:,} units", small, factor=12)
    export = min(cost(EVENHAND, "export", few, "--format", kind).cpu for kind in ("csv", "html"))
    everything = cost(EVENHAND, "show", few, "--grep", "what is")
    assert len(everything.out.splitlines()) == FEW
    for which, cpu in (("that finds 10", costs[search][1]), ("that finds all", everything.cpu)):
        yield within(
            f"A search of {FEW:,} units {which}", "CPU s", cpu, "the cheaper of CSV and HTML export", export, factor=1
        )


def multiplied(folder, units):
    """Repeat the real run's problems, tries, calls and trajectories under new ids. That is quicker than a run."""
    model, run = folder / "model", folder / str(units)
    (run / "trajectories").mkdir(parents=True)
    shutil.copy(model / "run.sqlite", run)
    with closing(sqlite3.connect(run / "run.sqlite")) as db, db:
        for table, named, numbered in (
            ("problems", "id", "position"),
            ("tries", "unit", None),
            ("calls", "unit", "id"),
            ("settlements", None, "call"),
        ):
            db.execute(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table}")
            db.execute(f"DELETE FROM {table}")
            changed = {named: f":copy || '-' || {named}", numbered: f"{numbered} + :copy * {2 * MODEL}"}
            columns = ", ".join(changed.get(name, name) for _, name, *_ in db.execute(f"PRAGMA table_info({table})"))
            copies = ({"copy": copy} for copy in range(units // MODEL))
            db.executemany(f"INSERT INTO {table} SELECT {columns} FROM first_{table}", copies)
    for n in range(units):
        unit = f"{n % MODEL}#0"
        trajectory_path(run, f"{n // MODEL}-{unit}", 0).hardlink_to(trajectory_path(model, unit, 0))
    return run
