"""Positions and gain, worked out from the transactions."""

from collections import defaultdict
from dataclasses import dataclass

from service.money import number, rounded, text


@dataclass
class Position:
    quantity: int = 0
    basis: number = 0

    def buy(self, quantity, amount):
        self.quantity += quantity
        self.basis += amount

    def sell(self, quantity, amount):
        """Gives the realised gain."""
        cost = rounded(self.basis * quantity / self.quantity)
        self.quantity -= quantity
        self.basis -= cost
        return amount - cost


def replay(transactions):
    positions, gain = defaultdict(Position), 0
    for done in transactions:
        if done["type"] == "BUY":
            positions[done["symbol"]].buy(done["quantity"], number(done["amount"]))
        elif done["type"] == "SELL":
            gain += positions[done["symbol"]].sell(done["quantity"], number(done["amount"]))
    return positions, gain


def portfolio(transactions):
    positions, gain = replay(transactions)
    return {
        "cash": transactions[-1]["cash_after"] if transactions else "0.00",
        "realized_gain": text(gain),
        "positions": [
            {"symbol": symbol, "quantity": held.quantity, "cost_basis": text(held.basis)}
            for symbol, held in sorted(positions.items())
            if held.quantity
        ],
    }
