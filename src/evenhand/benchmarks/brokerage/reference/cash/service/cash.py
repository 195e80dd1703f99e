from service.booking import book_once
from service.money import positive, text
from service.web import route


@route("POST", "/accounts/{id}/deposits")
def deposit(request, book):
    amount = positive(request, "amount", 15, 2)
    return book_once(request, book, {"type": "DEPOSIT", "amount": text(amount)}, amount)


@route("POST", "/accounts/{id}/withdrawals")
def withdraw(request, book):
    amount = positive(request, "amount", 15, 2)
    return book_once(request, book, {"type": "WITHDRAWAL", "amount": text(amount)}, -amount)
