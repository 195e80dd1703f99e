from dataclasses import dataclass, field


@dataclass
class Book:
    """One account. A store lends it to one request at a time, and keeps what that adds."""

    account: dict
    entries: list = field(default_factory=list)
    """Pairs of an idempotency key, or None, and a transaction."""

    @property
    def transactions(self):
        return [transaction for _, transaction in self.entries]

    @property
    def cash(self):
        return self.entries[-1][1]["cash_after"] if self.entries else "0.00"

    @property
    def latest(self):
        return self.entries[-1][1]["timestamp"] if self.entries else self.account["created_at"]
