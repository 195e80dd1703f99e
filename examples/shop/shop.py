from evenhand.conversation import Conversations, Task, ToolError, call

POLICY = "You work for a shop. Refund an order if it has not been sent, and say the amount. Never refund a sent one."
ORDERS = {"A1": {"usd": 25, "status": "packed"}, "B2": {"usd": 140, "status": "sent"}}


def look_up(orders, order_id: str):
    """An order's price and status."""
    return orders[order_id]


def refund(orders, order_id: str):
    """Pay an order back in full."""
    if orders[order_id]["status"] == "refunded":
        raise ToolError("it has been refunded already.")
    orders[order_id]["status"] = "refunded"


benchmark = Conversations(
    "shop",
    policy=POLICY,
    state=ORDERS,
    tools=[look_up, refund],
    tasks=[
        Task("refund", "You want your money back for order A1.", [call(refund, order_id="A1")], facts=["25"]),
        Task("too-late", "You want your money back for order B2. Insist once, then give up.", idle_passes=True),
    ],
)
