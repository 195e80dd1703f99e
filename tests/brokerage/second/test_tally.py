"""The service's behaviour, under a clock that stands still. With DATABASE_URL set, it runs on PostgreSQL."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
from tally.service import Service
from tally.store import Store
from tally.web import Server


class Client:
    def __init__(self, folder):
        self.folder = str(folder)
        self.start()

    def open_account(self):
        self.path = "/accounts"
        self.path = f"/accounts/{self.post('', {'name': 'Zoë'})[1]['id']}"

    def start(self):
        self.service = Service(Store(os.environ.get("DATABASE_URL"), self.folder), lambda: 1_000_000)

    def get(self, rest):
        return self.service.answer("GET", f"{self.path}{rest}", b"", None)

    def post(self, rest, body, key=None):
        return self.service.answer("POST", f"{self.path}{rest}", json.dumps(body).encode(), key)

    def deposit(self, amount, key=None):
        return self.post("/deposits", {"amount": amount}, key)

    def order(self, side, quantity, price, symbol="A"):
        return self.post("/orders", {"side": side, "symbol": symbol, "quantity": quantity, "price": price})[1]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    made = Client(tmp_path_factory.mktemp("data"))
    yield made
    made.service.store.db.close()


@pytest.fixture
def client(shared):
    shared.open_account()
    return shared


def test_cash_is_exact(client):
    client.deposit("999999999999999.99")
    assert client.deposit("999999999999999.9")[1].get("cash_after") == "1999999999999999.89"
    assert client.post("/withdrawals", {"amount": "0.9"})[1] == {
        "sequence": 3,
        "type": "WITHDRAWAL",
        "timestamp": "1970-01-01T00:00:01.000003Z",
        "amount": "0.90",
        "cash_after": "1999999999999998.99",
    }


def test_orders_round_half_to_even(client):
    client.deposit("100")
    prices = "0.001", "0.003", "0.005"
    assert [client.order("BUY", 5, price).get("amount") for price in prices] == ["0.00", "0.02", "0.02"]


def test_sales_take_average_cost(client):
    client.deposit("100")
    client.order("BUY", 2, "3", "Z")
    client.order("BUY", 3, "10")
    client.order("BUY", 4, "5")
    assert client.order("SELL", 2, "9").get("realized_gain") == "3.71"
    assert client.order("SELL", 2, "2.99", "Z").get("realized_gain") == "-0.02"
    assert client.order("SELL", 6, "1").get("code") == "insufficient_shares"
    assert client.order("BUY", 68, "1").get("code") == "insufficient_funds"
    position = {"symbol": "A", "quantity": 5, "cost_basis": "35.71"}
    assert client.get("/portfolio")[1] == {"cash": "67.98", "realized_gain": "3.69", "positions": [position]}


@pytest.mark.parametrize(
    ("as_of", "cash"),
    [
        ("0000-02-29T00:00:00Z", "0.00"),
        ("1970-01-01t00:00:01z", "0.00"),
        ("1970-01-01T01:00:01.000001%2B01:00", "1.00"),
        ("2016-12-31T23:59:60Z", "3.00"),
        ("9999-12-31T23:59:59-23:59", "3.00"),
        ("2031-02-30T00:00:00Z", None),
        ("2031-01-01T00:00:60Z", None),
        ("2031-01-01T00:00:00", None),
        ("", None),
    ],
)
def test_replay(client, as_of, cash):
    client.deposit("1")
    client.deposit("2")
    status, reply = client.get(f"/portfolio?as_of={as_of}")
    assert (status, reply.get("cash")) == (200 if cash else 400, cash)


def test_history(client):
    booked = [client.deposit("1")[1] for _ in range(4)]
    assert client.get("/transactions?after=1&limit=2")[1] == {"items": booked[1:3], "next_after": 3}
    assert client.get("/transactions?after=2&limit=2")[1] == {"items": booked[2:], "next_after": None}
    assert client.get("/transactions?limit=101")[0] == 400


def test_refusals(client):
    assert {client.deposit(amount)[0] for amount in (5, "0.00", "1.001", "1\n", "-1", None)} == {400}
    assert {client.order("BUY", quantity, "1")["code"] for quantity in ("5", True, 1.5, 0)} == {"invalid_request"}
    assert client.deposit("1", "")[0] == 400
    assert client.post("%00/deposits", [])[1]["code"] == "account_not_found"


def test_a_key_books_once_and_outlasts_a_restart(client):
    assert client.post("/withdrawals", {"amount": "5"}, "k")[0] == 422
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(client.deposit, ["5"] * 16, ["k"] * 16))
    assert sorted(status for status, _ in replies) == [*[200] * 15, 201]
    client.service.store.db.close()
    client.start()
    assert client.deposit("5.00", "k") == (200, replies[0][1])
    assert client.post("/withdrawals", {"amount": "5"}, "k")[0] == 409
    assert client.get("")[1]["cash"] == "5.00"


def test_http(client):
    name = "Zoë\0\ud800"
    body = json.dumps({"name": name}).encode()
    with Server(("127.0.0.1", 0), client.service) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with closing(HTTPConnection(*server.server_address, timeout=10)) as connection:
            for sent in (body, iter([body[:4], body[4:]])):
                connection.request("POST", "/accounts", sent)
                reply = connection.getresponse()
                assert (reply.status, reply.getheader("Content-Type")) == (201, "application/json")
                assert json.load(reply)["name"] == name
