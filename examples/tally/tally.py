from decimal import Decimal
from pathlib import Path

from evenhand.service import Build, Client, Contract, Level, Mutation, Python, Scenario, Service, Starts, Tests

HERE = Path(__file__).parent
SPECIFICATION = """
Build a service that keeps named tallies. A tally starts at 0. `POST /tallies/{name}` adds an amount to it,
exactly, and `GET` gives its total. Totals outlast a restart. Do the sum in a function called `add`.
"""


async def adds_exactly(client: Client) -> None:
    for amount, total in (("0.1", "0.1"), ("0.2", "0.3")):
        reply = await client.post("/tallies/exact", json={"amount": amount}, expect=200)
        assert Decimal(reply.json["total"]) == Decimal(total)
    await client.post("/tallies/exact", json={"amount": "lots"}, expect=400)


async def outlasts_a_restart(client: Client) -> None:
    await client.post("/tallies/kept", json={"amount": "7"}, expect=200)
    await client.restart()
    reply = await client.get("/tallies/kept", expect=200)
    assert Decimal(reply.json["total"]) == 7, "The total was lost."


CHECKS = [
    Build(),
    Tests(),
    Mutation("sum-tested", anchor=r"\badd\(", window=5),
    Starts(),
    Scenario("exact", adds_exactly, weight=3),
    Scenario("restart", outlasts_a_restart, weight=2, category="durability"),
    Contract(),
]
benchmark = Service(
    "tally",
    specification=SPECIFICATION,
    contract=HERE / "openapi.yaml",
    levels=[Level("basic", CHECKS, solution=HERE / "solution", seconds=600)],
    toolchains=[Python()],
)
