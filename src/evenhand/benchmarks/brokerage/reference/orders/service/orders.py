from service.booking import book_once
from service.holdings import replay
from service.money import positive, rounded, text
from service.web import RefusedError, invalid, route


@route("POST", "/accounts/{id}/orders")
def order(request, book):
    side, symbol = request.text("side", "BUY|SELL"), request.text("symbol", "[A-Z]{1,8}")
    quantity, price = request.field("quantity"), positive(request, "price", 9, 4)
    if type(quantity) is not int or not 1 <= quantity <= 1_000_000:
        raise invalid("quantity")
    amount = rounded(quantity * price)
    asked = {"type": side, "symbol": symbol, "quantity": quantity, "price": text(price, 4), "amount": text(amount)}
    if side == "BUY":
        return book_once(request, book, asked, -amount)

    def sale():
        held = replay(book.transactions)[0][symbol]
        if quantity > held.quantity:
            raise RefusedError(422, "insufficient_shares", f"the account holds {held.quantity}")
        return {"realized_gain": text(held.sell(quantity, amount))}

    return book_once(request, book, asked, amount, sale)
