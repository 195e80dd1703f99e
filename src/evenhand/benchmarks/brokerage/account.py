"""An account of the running service, compared with the model after every step."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, Self

from evenhand.benchmarks.brokerage.model import Json, Operation, State, page
from evenhand.benchmarks.service.client import Client, Reply

View = Literal["portfolio", "history"]
STATUSES = {
    "invalid_request": 400,
    "account_not_found": 404,
    "idempotency_conflict": 409,
    "insufficient_funds": 422,
    "insufficient_shares": 422,
}
_LONGEST_PAGE, _SHOWN = 100, 400


class Account:
    """Its cash is checked after every step. Other views are checked only if the scenario names them."""

    def __init__(self, client: Client, opened: Json, views: Collection[View]) -> None:
        self._client, self._opened, self._views = client, opened, views
        self.id: str = opened["id"]
        self.path = f"/accounts/{self.id}"
        self.history: list[Json] = []
        self.states = [State()]
        self.times = [datetime.fromisoformat(opened["created_at"])]
        """The service's time for each of the states."""
        self._keys: dict[str, tuple[Operation, Json]] = {}

    @classmethod
    async def open(cls, client: Client, *views: View, name: str = "Ada", **more: object) -> Self:
        reply = await client.post("/accounts", json={"name": name, **more}, expect=201)
        given = {"id": _text(reply, "id", r"[A-Za-z0-9_-]{1,64}"), "created_at": _time(reply, "created_at")}
        same(reply, given | {"name": name, "cash": "0.00"})
        account = cls(client, reply.json, views)
        await account.verify()
        return account

    async def do(self, *asks: Operation, key: str | None = None) -> None:
        """Send each operation in turn, and check that the service books, repeats or refuses it as the model does."""
        for ask in asks:
            reply = await self._client.post(
                f"{self.path}/{ask.route}", json=ask.body, headers=keyed(key), expect=self._status(ask, key)
            )
            self._take(ask, key, reply)
            await self.verify()

    async def send(self, ask: Operation, key: str | None = None) -> Reply:
        """Send one of several concurrent operations. `settle` checks the replies."""
        return await self._client.post(
            f"{self.path}/{ask.route}", json=ask.body, headers=keyed(key), expect=(200, 201, 409, 422)
        )

    async def settle(self, sent: Sequence[tuple[Operation, str | None, Reply]]) -> None:
        """Check that some serial order of the operations gives these replies."""
        booked = sorted((one for one in sent if one[2].status == 201), key=lambda one: _sequence(one[2]))
        others = [one for one in sent if one[2].status != 201]
        for booking in [*booked, None]:
            for ask, key, reply in list(others):
                if booking is None or reply.status == self._status(ask, key):
                    self._take(ask, key, reply)
                    others.remove((ask, key, reply))
            if booking:
                self._take(*booking)
        await self.verify()

    async def refuses(self, code: str, method: str, route: str, **options: Any) -> None:
        await refuses(self._client, code, method, f"{self.path}/{route}", **options)
        await self.verify()

    async def verify(self) -> None:
        portfolio = self.states[-1].portfolio
        same(await self._client.get(self.path, expect=200), self._opened | {"cash": portfolio["cash"]})
        if "portfolio" in self._views:
            same(await self._client.get(f"{self.path}/portfolio", expect=200), portfolio)
        if "history" in self._views:
            for after in range(0, len(self.history) or 1, _LONGEST_PAGE):
                await self.verify_page(after=after, limit=_LONGEST_PAGE)

    async def verify_page(self, **query: int) -> None:
        same(await self._client.get(f"{self.path}/transactions", query=query, expect=200), page(self.history, **query))

    async def verify_as_of(self, moment: str) -> None:
        booked = sum(time <= datetime.fromisoformat(moment) for time in self.times[1:])
        reply = await self._client.get(f"{self.path}/portfolio", query={"as_of": moment}, expect=200)
        same(reply, self.states[booked].portfolio)

    def _refusal(self, ask: Operation, key: str | None) -> str | None:
        if key in self._keys:
            return None if self._keys[key][0].means(ask) else "idempotency_conflict"
        return self.states[-1].refusal(ask)

    def _status(self, ask: Operation, key: str | None) -> int:
        code = self._refusal(ask, key)
        return STATUSES[code] if code else 200 if key in self._keys else 201

    def _take(self, ask: Operation, key: str | None, reply: Reply) -> None:
        if reply.status != (status := self._status(ask, key)):
            raise AssertionError(f"Expected {status}: {reply}")
        if code := self._refusal(ask, key):
            _refused(reply, code)
        elif key in self._keys:
            same(reply, self._keys[key][1])
        else:
            state, transaction = self.states[-1].after(ask)
            same(reply, transaction | {"timestamp": _time(reply, "timestamp")})
            if (time := datetime.fromisoformat(reply.json["timestamp"])) <= self.times[-1]:
                raise AssertionError(f"Expected a timestamp after {self.times[-1].isoformat()}: {reply}")
            self.history.append(reply.json)
            self.states.append(state)
            self.times.append(time)
            if key:
                self._keys[key] = (ask, reply.json)


def keyed(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key} if key else {}


async def refuses(client: Client, code: str, method: str, path: str, **options: Any) -> None:
    _refused(await client.request(method, path, expect=STATUSES[code], **options), code)


def same(reply: Reply, expected: Json) -> None:
    if found := _difference(reply.json, expected, "the reply"):
        raise AssertionError(f"{found}: {reply}")


def _difference(got: object, expected: object, where: str) -> str | None:
    """Describe the first difference. Types count, since Python takes true for 1."""
    if isinstance(got, dict) and isinstance(expected, dict):
        if got.keys() != expected.keys():
            return f"Expected {where} to have the fields {', '.join(expected)}"
        parts = [(got[name], value, name) for name, value in expected.items()]
    elif isinstance(got, list) and isinstance(expected, list):
        if len(got) != len(expected):
            return f"Expected {len(expected)} in {where}, not {len(got)}"
        parts = [(*pair, f"{where}[{at}]") for at, pair in enumerate(zip(got, expected, strict=True))]
    elif type(got) is type(expected) and got == expected:
        return None
    else:
        return f"Expected {where} to be {expected!r:.{_SHOWN}}, not {got!r:.{_SHOWN}}"
    return next(filter(None, (_difference(*part) for part in parts)), None)


def _refused(reply: Reply, code: str) -> None:
    same(reply, {"code": code, "message": _text(reply, "message", "(?s).*")})


def _field(reply: Reply, name: str) -> object:
    return reply.json.get(name) if isinstance(reply.json, dict) else None


def _sequence(reply: Reply) -> int:
    return sequence if isinstance(sequence := _field(reply, "sequence"), int) else 0


def _text(reply: Reply, name: str, pattern: str) -> str:
    if not isinstance(value := _field(reply, name), str) or not re.fullmatch(pattern, value, re.ASCII):
        raise AssertionError(f"Expected {name} as the contract has it: {reply}")
    return value


def _time(reply: Reply, name: str) -> str:
    value = _text(reply, name, r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")
    with suppress(ValueError):
        # The replay scenarios reckon a little way from it.
        if 1 < datetime.fromisoformat(value).year < 9998:
            return value
    raise AssertionError(f"Expected {name} to be a time: {reply}")
