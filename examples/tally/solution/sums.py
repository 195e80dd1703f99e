from decimal import Decimal


def add(total, amount):
    return str(Decimal(total) + Decimal(amount))
