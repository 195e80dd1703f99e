from datetime import datetime

from service.holdings import portfolio
from service.web import invalid, matching, route

RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)"


def moment(written):
    try:
        return datetime.fromisoformat(matching(written.upper(), RFC_3339, "as_of"))
    except ValueError:
        raise invalid("as_of") from None


@route("GET", "/accounts/{id}/portfolio")
def at_a_moment(request, book):
    transactions = book.transactions
    if "as_of" in request.query:
        as_of = moment(request.query["as_of"])
        transactions = [done for done in transactions if moment(done["timestamp"]) <= as_of]
    return 200, portfolio(transactions)
