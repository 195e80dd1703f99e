import json

import pytest
from service.store import Store
from service.web import Request, answer


class Account:
    """Each call gives the reply's body, with its status as `http`."""

    def __init__(self, store):
        self.store = store
        self.id = self.call("POST", "/accounts", name="Ada")["id"]

    def call(self, method, target, key=None, **body):
        headers = {"Idempotency-Key": key} if key else {}
        status, reply = answer(self.store, Request(method, target, headers, json.dumps(body).encode()))
        return {"http": status, **reply}

    def get(self, route=""):
        return self.call("GET", f"/accounts/{self.id}{route}")

    def post(self, route, **body):
        return self.call("POST", f"/accounts/{self.id}{route}", **body)

    def order(self, side, quantity, price, symbol="ACME", **more):
        return self.post("/orders", side=side, symbol=symbol, quantity=quantity, price=price, **more)


@pytest.fixture
def account(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_DIR", str(tmp_path))
    return Account(Store())
