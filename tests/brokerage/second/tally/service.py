"""The routes. One lock puts all requests in order."""

import re
import threading
import time
import uuid
from collections.abc import Callable
from urllib.parse import parse_qs, unquote

from tally import wire
from tally.ledger import Entry, RefusalError, Request, book
from tally.store import Store

Reply = tuple[int, dict]
TOKEN = "[A-Za-z0-9_-]{1,64}"


class Service:
    def __init__(self, store: Store, clock: Callable[[], int] = lambda: time.time_ns() // 1000) -> None:
        self.store, self.clock, self.lock = store, clock, threading.Lock()

    def answer(self, method: str, target: str, body: bytes, key: str | None) -> Reply:
        path, _, query = target.partition("?")
        parts = [unquote(part) for part in path.split("/")[1:]]
        # A repeated parameter is joined by commas, and so fits nothing.
        given = {name: ",".join(values) for name, values in parse_qs(query, keep_blank_values=True).items()}
        try:
            with self.lock:
                return self._route([method, *parts], given, body, key)
        except RefusalError as refusal:
            return refusal.status, {"code": refusal.code, "message": str(refusal)}

    def _route(self, route: list[str], given: dict[str, str], body: bytes, key: str | None) -> Reply:
        match route:
            case ["GET", "health"]:
                return 200, {"status": "ok"}
            case ["POST", "accounts"]:
                account = uuid.uuid4().hex
                self.store.open(account, wire.text("name", wire.fields(body).get("name"), ".{1,100}"), self.clock())
                return 201, self._show(account)
            case [method, "accounts", account, *rest]:
                _, created_at = self._find(account)
                match [method, *rest]:
                    case ["GET"]:
                        return 200, self._show(account)
                    case ["POST", "deposits" | "withdrawals" | "orders" as resource]:
                        return self._book(account, created_at, wire.request(resource, body), key)
                    case ["GET", "transactions"]:
                        return 200, self._history(account, given)
                    case ["GET", "portfolio"]:
                        as_of = wire.instant(given["as_of"]) if "as_of" in given else None
                        return 200, wire.portfolio(self.store.until(account, as_of))
        raise RefusalError(404, "invalid_request", "There is no such operation.")

    def _find(self, account: str) -> tuple[str, int]:
        if re.fullmatch(TOKEN, account) and (found := self.store.account(account)):
            return found
        raise RefusalError(404, "account_not_found", "There is no such account.")

    def _show(self, account: str) -> dict:
        name, created_at = self._find(account)
        last = self.store.latest(account) or Entry()
        return {"id": account, "name": name, "cash": wire.decimal(last.cash), "created_at": wire.stamp(created_at)}

    def _book(self, account: str, created_at: int, request: Request, key: str | None) -> Reply:
        if key is not None and (first := self.store.keyed(account, wire.text("Idempotency-Key", key, TOKEN))):
            if first.request != request:
                raise RefusalError(409, "idempotency_conflict", "The key was used for another request.")
            return 200, wire.transaction(first)
        last = self.store.latest(account) or Entry(timestamp=created_at)
        entry = book(request, last, self.store.latest(account, request.symbol) or Entry(), self.clock())
        self.store.append(account, entry, key)
        return 201, wire.transaction(entry)

    def _history(self, account: str, given: dict[str, str]) -> dict:
        after = wire.parameter("after", given.get("after", "0"), 0, 1_000_000_000)
        limit = wire.parameter("limit", given.get("limit", "20"), 1, 100)
        entries = self.store.page(account, after, limit + 1)
        return {
            "items": [wire.transaction(entry) for entry in entries[:limit]],
            "next_after": after + limit if len(entries) > limit else None,
        }
