def test_a_repeat_books_nothing(account):
    first = account.post("/deposits", amount="5", key="k")
    assert account.post("/deposits", amount="5.00", key="k") == {**first, "http": 200}
    assert account.post("/withdrawals", amount="5", key="k")["http"] == 409
    assert account.get()["cash"] == "5.00"


def test_a_refusal_leaves_the_key_free(account):
    assert account.post("/withdrawals", amount="5", key="k")["http"] == 422
    assert account.post("/deposits", amount="5", key="k")["http"] == 201
