import uuid

from service.clock import stamp
from service.web import route


@route("GET", "/health")
def health(request, store):
    return 200, {"status": "ok"}


@route("POST", "/accounts")
def create(request, store):
    account = {"id": uuid.uuid4().hex, "name": request.text("name", r"(?s).{1,100}"), "created_at": stamp()}
    store.add(account)
    return 201, {**account, "cash": "0.00"}


@route("GET", "/accounts/{id}")
def read(request, book):
    return 200, {**book.account, "cash": book.cash}
