def test_the_past_is_replayed(account):
    account.post("/deposits", amount="100")
    then = account.order("BUY", 2, "10")["timestamp"]
    before = account.get("/portfolio")
    account.order("SELL", 1, "15")
    assert account.get(f"/portfolio?as_of={then}") == before != account.get("/portfolio")
    assert account.get("/portfolio?as_of=2000-01-01T00:00:00-08:00")["cash"] == "0.00"


def test_a_moment_needs_a_zone(account):
    assert account.get("/portfolio?as_of=2000-01-01T00:00:00")["http"] == 400
