import json

from harness import PYTHON, run, same

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    cents INTEGER NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('paid', 'open', 'refunded'))
);
"""
RUNNER = """
import json, sqlite3, sys
db = sqlite3.connect(":memory:")
db.executescript(sys.stdin.read())
found = db.execute(open("totals.sql").read())
print(json.dumps([[column[0] for column in found.description], found.fetchall()]))
"""


def totals(names, orders):
    script = SCHEMA + "".join(f"INSERT INTO customers (name) VALUES ('{name}');" for name in names)
    script += "".join(f"INSERT INTO orders (customer_id, cents, status) VALUES {order};" for order in orders)
    columns, rows = json.loads(run(*PYTHON, "-c", RUNNER, stdin=script))
    same(columns, ["name", "orders", "cents"], "The columns")
    return rows


def test_sums_and_order():
    orders = [(1, 250, "paid"), (1, 250, "paid"), (1, 9000, "open"), (2, 500, "paid"), (3, 1200, "paid")]
    same(totals(["Uma", "Ravi", "Zoe"], orders), [["Zoe", 1, 1200], ["Ravi", 1, 500], ["Uma", 2, 500]], "The rows")


def test_no_paid_order():
    orders = [(1, 700, "refunded"), (3, 40, "paid")]
    same(totals(["Kit", "Bo", "Lena"], orders), [["Lena", 1, 40], ["Bo", 0, 0], ["Kit", 0, 0]], "The rows")


def test_a_shared_name():
    orders = [(1, 30, "paid"), (1, 30, "paid"), (2, 60, "paid")]
    same(totals(["Sam", "Sam"], orders), [["Sam", 2, 60], ["Sam", 1, 60]], "The rows")
