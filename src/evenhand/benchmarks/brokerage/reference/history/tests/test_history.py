def test_pages_follow_each_other(account):
    for amount in "1234":
        account.post("/deposits", amount=amount)
    pages = [account.get(f"/transactions?limit=2&after={after}") for after in (0, 2)]
    assert [[item["amount"] for item in page["items"]] for page in pages] == [["1.00", "2.00"], ["3.00", "4.00"]]
    assert [page["next_after"] for page in pages] == [2, None]


def test_a_limit_out_of_range(account):
    assert account.get("/transactions?limit=101")["http"] == 400
