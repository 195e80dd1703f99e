from concurrent.futures import ThreadPoolExecutor

from service.store import Store


def test_a_new_store_finds_the_transactions_and_keys(account):
    first = account.post("/deposits", amount="5", key="k")
    account.store = Store()
    assert account.post("/deposits", amount="5", key="k") == {**first, "http": 200}


def test_cash_is_spent_once(account):
    account.post("/deposits", amount="3")
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: account.post("/withdrawals", amount="1")["http"], range(8))
    assert sorted(statuses) == [201] * 3 + [422] * 5
