def test_buying_adds_to_the_basis(account):
    account.post("/deposits", amount="100")
    assert account.order("BUY", 3, "0.335")["amount"] == "1.00"
    assert account.order("BUY", 2, "10")["cash_after"] == "79.00"
    assert account.get("/portfolio")["positions"] == [{"symbol": "ACME", "quantity": 5, "cost_basis": "21.00"}]


def test_selling_realises_the_gain_over_average_cost(account):
    account.post("/deposits", amount="100")
    account.order("BUY", 3, "10")
    account.order("BUY", 3, "20")
    assert account.order("SELL", 2, "18")["realized_gain"] == "6.00"
    assert account.order("SELL", 1, "14")["realized_gain"] == "-1.00"
    positions = [{"symbol": "ACME", "quantity": 3, "cost_basis": "45.00"}]
    assert account.get("/portfolio") == {"http": 200, "cash": "60.00", "realized_gain": "5.00", "positions": positions}


def test_refused_orders(account):
    assert account.order("BUY", 1, "1")["code"] == "insufficient_funds"
    assert account.order("SELL", 1, "1")["code"] == "insufficient_shares"
    assert account.order("BUY", True, "1")["code"] == "invalid_request"
