"""Exact numbers, as fractions."""

from decimal import Decimal
from fractions import Fraction

from service.web import invalid

number = Fraction


def positive(request, name, digits, places):
    value = number(request.text(name, rf"[0-9]{{1,{digits}}}(\.[0-9]{{1,{places}}})?"))
    if not value:
        raise invalid(name)
    return value


def rounded(value):
    """Half to even."""
    return round(value, 2)


def text(value, places=2):
    return f"{Decimal(f'{round(value * 10**places)}e-{places}'):f}"
