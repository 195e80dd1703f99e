def test_cash_is_exact(account):
    account.post("/deposits", amount="999999999999999.99")
    taken = account.post("/withdrawals", amount="0.1")
    assert (taken["sequence"], taken["amount"], taken["cash_after"]) == (2, "0.10", "999999999999999.89")


def test_an_overdraft_changes_nothing(account):
    account.post("/deposits", amount="5")
    assert account.post("/withdrawals", amount="5.01")["code"] == "insufficient_funds"
    assert account.get()["cash"] == "5.00"


def test_bad_amounts(account):
    for amount in (5, "0", "-1", "1.234"):
        assert account.post("/deposits", amount=amount)["http"] == 400
