from service.clock import stamp


def test_a_new_account_has_no_cash(account):
    found = account.get()
    assert (found["http"], found["name"], found["cash"]) == (200, "Ada", "0.00")


def test_refusals(account):
    assert account.call("POST", "/accounts", name="")["code"] == "invalid_request"
    assert account.call("GET", "/accounts/nobody")["code"] == "account_not_found"


def test_time_rises_where_the_clock_does_not():
    assert stamp("2999-01-01T00:00:00.999999Z") == "2999-01-01T00:00:01.000000Z"
