import json
import random
from datetime import date, timedelta

from harness import PYTHON, run, same

RUNNER = """
import json, sqlite3, sys
db = sqlite3.connect(":memory:")
db.executescript(sys.stdin.read())
found = db.execute(open("streaks.sql").read())
print(json.dumps([[column[0] for column in found.description], found.fetchall()]))
"""


def streaks(visits):
    script = "CREATE TABLE visits (person TEXT NOT NULL, at TEXT NOT NULL);"
    script += "".join(f"INSERT INTO visits VALUES ('{person}', '{at}');" for person, at in visits)
    columns, rows = json.loads(run(*PYTHON, "-c", RUNNER, stdin=script))
    same(columns, ["person", "first_day", "last_day", "days"], "The columns")
    return rows


def test_weekends():
    days = {"ana": (3, 4, 7, 8), "ben": (5, 6), "cy": (4, 5, 6, 8), "di": (3, 7)}
    visits = [(person, f"2030-01-0{day} 12:00:00") for person in days for day in days[person]]
    expected = [["ana", "2030-01-03", "2030-01-08", 4], ["cy", "2030-01-08", "2030-01-08", 1]]
    same(streaks(visits), [*expected, ["di", "2030-01-07", "2030-01-07", 1]], "The rows")


def test_many_people():
    rng, visits, expected = random.Random(7), [], []
    for number in range(25):
        person, streak, best = f"p{number:02}", [], []
        for day in (date(2027, 12, 10) + timedelta(days) for days in range(90)):
            times = rng.choice((0, 1, 1, 2))
            visits += [(person, f"{day} {at}") for at in rng.sample(("00:00:00", "11:30:00", "23:59:59"), times)]
            if day.weekday() < 5:
                streak = [*streak, str(day)] if times else []
                best = max(streak, best, key=len)
        expected.append([person, best[0], best[-1], len(best)])
    rng.shuffle(visits)
    same(streaks(visits), sorted(expected, key=lambda row: -row[3]), "The rows")
