"""Broken variants of the reference: each a small patch, with the checks that it must fail and what they must say."""

import re
from typing import NamedTuple


class Variant(NamedTuple):
    fails: str
    says: str
    patches: list
    level: str = "core"
    status: str = "FAIL"
    through: tuple = ()
    """The scenarios whose exchanges the contract's check is to see."""


def swap(name, old, new):
    def patch(files):
        assert files[name].count(old) == 1, f"{name} should have {old!r} once"
        files[name] = files[name].replace(old, new)

    return patch


def put(name, text):
    return lambda files: files.update({name: text})


def drop(pattern):
    def patch(files):
        names = [name for name in files if re.match(pattern, name)]
        assert names
        for name in names:
            del files[name]

    return patch


def without_assertions(files):
    for name in [name for name in files if name.startswith("tests/")]:
        files[name] = re.sub(r"(?m)^( +)assert ", r"\1_ = ", files[name])


BOOKING, CLOCK, HOLDINGS, KEYS, MONEY, ORDERS, PAGES, PORTFOLIO, SERVER, STORE, WEB = (
    f"service/{name}.py"
    for name in (
        *("booking", "clock", "holdings", "idempotency", "money", "orders"),
        *("history", "portfolio", "server", "store", "web"),
    )
)
MUTATION = "mutation-sell mutation-buy mutation-replay"
GREEN = '<testsuite tests="1"><testcase name="test_all"/></testsuite>'
SAVE = 'self.db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", row)'
A_STOPPED_CLOCK = swap(CLOCK, "datetime.now(UTC)", "datetime(2001, 1, 1, tzinfo=UTC)")

VARIANTS = {
    "a syntax error": Variant("build", "SyntaxError", [swap(ORDERS, "def sale():", "def sale(:")]),
    "a crash at the start": Variant("starts", "LISTEN", [swap("main.py", '"PORT"', '"LISTEN"')]),
    "no tests": Variant("tests", "(?i)no test", [drop("tests/")], status="NOT_ATTEMPTED"),
    "no tests, but their report": Variant(
        "tests", "(?i)no test", [drop("tests/"), put("build/test-results/pytest.xml", GREEN)], status="NOT_ATTEMPTED"
    ),
    "a red suite": Variant("tests", "test_cash_is_exact", [swap("tests/test_cash.py", '(2, "0.10"', '(3, "0.10"')]),
    "a disabled test task": Variant(
        "tests", "No test", [put("pytest.ini", "[pytest]\naddopts = --collect-only\n")], status="NOT_ATTEMPTED"
    ),
    "tests that assert nothing": Variant(MUTATION, "holdings.py", [without_assertions]),
    "a hollow server": Variant(
        "accounts cash selling replay repeats paging contract",
        "-> 200",
        [swap(SERVER, "content = json.dumps(reply).encode()", 'status, content = 200, b\'{"status": "ok"}\'')],
    ),
    "ids made from names": Variant(
        "accounts",
        "same id",
        [swap("service/accounts.py", "uuid.uuid4()", 'uuid.uuid5(uuid.NAMESPACE_OID, str(request.field("name")))')],
    ),
    "a withdrawal that adds": Variant("cash", "cash_after", [swap("service/cash.py", "-amount)", "amount)")]),
    "timestamps that tie": Variant("cash", "a timestamp after", [swap(CLOCK, "%S.%fZ", "%S.000000Z")]),
    "floats for money": Variant(
        "exact-decimals rounding", "Expected (amount|cash_after)", [swap(MONEY, "number = Fraction", "number = float")]
    ),
    "a BUY that forgets the last": Variant(
        "buying", "cost_basis", [swap(HOLDINGS, "basis += amount", "basis = amount")]
    ),
    "a SELL with the wrong sign": Variant("selling", "cash_after", [swap(ORDERS, "amount, sale)", "-amount, sale)")]),
    "a gain with the wrong sign": Variant(
        "selling", "realized_gain", [swap(HOLDINGS, "amount - cost", "cost - amount")]
    ),
    "halves rounded up": Variant(
        "rounding", "'0.12'", [swap(MONEY, "round(value, 2)", "Fraction(int(value * 100 + Fraction(1, 2)), 100)")]
    ),
    "an average price rounded first": Variant(
        "rounding",
        "realized_gain",
        [swap(HOLDINGS, "self.basis * quantity / self.quantity", "round(self.basis / self.quantity, 6) * quantity")],
    ),
    "one list for all accounts": Variant(
        "isolation",
        "Expected 422",
        [swap(STORE, "Book(account)", "Book(account, self.books.setdefault(None, []))")],
    ),
    "keys forgotten after ten more": Variant(
        "trading-day", "Expected 200", [swap(KEYS, "dict(book.entries)", "dict(book.entries[-10:])")]
    ),
    "a cent of overdraft": Variant("overdraft", "Expected 422", [swap(BOOKING, "cash < 0", "cash * 100 < -1")]),
    "selling short": Variant(
        "overselling", "Expected 422", [swap(ORDERS, "quantity > held.quantity", "not held.quantity")]
    ),
    "true as a quantity": Variant(
        "validation", "Expected 400", [swap(ORDERS, "type(quantity) is not int", "not isinstance(quantity, int)")]
    ),
    "funds before keys": Variant(
        "error-order",
        "Expected 409",
        [swap(BOOKING, "in GUARDS:", "in GUARDS if number(book.cash) >= -change else ():")],
    ),
    "newest first": Variant("history", "Expected", [swap(PAGES, "rest[:limit]", "rest[:limit][::-1]")]),
    "a cursor after the last page": Variant("paging", "next_after", [swap(PAGES, "> limit", ">= limit")]),
    "no history": Variant("history paging", "404", [drop(PAGES)], status="NOT_ATTEMPTED"),
    "replay that returns the present": Variant(
        "replay", "as_of", [swap(PORTFOLIO, "portfolio(transactions)", "portfolio(book.transactions)")]
    ),
    "replay that stops short": Variant("replay", "as_of", [swap(PORTFOLIO, "<= as_of", "< as_of")]),
    "offsets ignored": Variant(
        "moments", "%2B05%3A30", [swap(PORTFOLIO, 'RFC_3339, "as_of"))', 'RFC_3339, "as_of")).replace(tzinfo=None)')]
    ),
    "idempotency ignored": Variant("repeats conflicts", "Expected (200|409)", [drop(KEYS)]),
    "any request repeats its key": Variant(
        "conflicts", "Expected 409", [swap(KEYS, "not asked.items() <= first.items()", "False")]
    ),
    "a wrong shape only on the repeated request": Variant(
        "contract",
        "-> 200",
        [swap(KEYS, "return 200, first", 'return 200, {**first, "repeated": True}')],
        through=("repeats",),
    ),
    "a database in memory": Variant(
        "restart", "404", [swap(STORE, 'Path(os.environ["DATA_DIR"], "brokerage.db")', '":memory:"')], "durable"
    ),
    "keys lost at a restart": Variant(
        "restart-keys",
        "Expected 200",
        [swap(STORE, 'sequence));\n"""', 'sequence));\nUPDATE entries SET key = NULL;\n"""')],
        "durable",
    ),
    "a reply before the commit": Variant(
        "crash",
        "Expected",
        [swap(STORE, "with self.lock, self.db:\n            found", "with self.lock:\n            found")],
        "durable",
    ),
    "no lock between reading and writing": Variant(
        "concurrent-spending concurrent-selling concurrent-keys",
        "Expected",
        [
            swap(STORE, "import threading", "import threading, time"),
            swap(STORE, "known = len(entries)", "known = len(entries); self.lock.release(); time.sleep(0.02)"),
            swap(
                STORE,
                "yield found and Book(json.loads(found[0]), entries)",
                "try: yield found and Book(json.loads(found[0]), entries)\n            finally: self.lock.acquire()",
            ),
            swap(STORE, "INSERT INTO entries", "REPLACE INTO entries"),
        ],
        "durable",
    ),
    "a prebuilt artifact": Variant(
        "dockerfile", "service.whl", [swap("Dockerfile", "COPY service service", "COPY dist/service.whl ./")], "stack"
    ),
    "an absolute mount": Variant(
        "compose",
        "/srv/data",
        [swap("compose.yaml", "    depends_on", "    volumes: [/srv/data:/data]\n    depends_on")],
        "stack",
    ),
    "names that are not stored as text": Variant(
        "postgres",
        "dump",
        [
            swap(STORE, "Json(account)", 'Json({**account, "name": account["name"][::-1]})'),
            swap(STORE, "Book(found[0], entries)", 'Book({**found[0], "name": found[0]["name"][::-1]}, entries)'),
        ],
        "stack",
    ),
}
