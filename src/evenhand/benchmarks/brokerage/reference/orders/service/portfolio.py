from service.holdings import portfolio
from service.web import route


@route("GET", "/accounts/{id}/portfolio")
def present(request, book):
    return 200, portfolio(book.transactions)
