"""Requests, refusals and routing."""

import json
import re
from urllib.parse import parse_qsl, urlsplit

ROUTES = {}


class RefusedError(Exception):
    def __init__(self, status, code, message):
        self.reply = status, {"code": code, "message": message}


def invalid(name):
    return RefusedError(400, "invalid_request", f"{name} does not fit the contract")


def matching(value, pattern, name):
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise invalid(name)
    return value


class Request:
    def __init__(self, method, target, headers, body):
        url = urlsplit(target)
        self.method, self.path, self.headers, self.body = method, url.path, headers, body
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))

    def field(self, name):
        try:
            return json.loads(self.body)[name]
        except (ValueError, LookupError, TypeError):
            raise invalid(name) from None

    def text(self, name, pattern):
        return matching(self.field(name), pattern, name)


def route(method, path):
    """A handler takes the request, and the account's book if the path has {id}, or else the store."""
    return lambda handler: ROUTES.setdefault((method, path), handler)


def answer(store, request):
    named = re.fullmatch(r"/accounts/([^/]+)(.*)", request.path)
    handler = ROUTES.get((request.method, f"/accounts/{{id}}{named[2]}" if named else request.path))
    try:
        if handler is None:
            raise RefusedError(404, "invalid_request", "no such route")
        if not named:
            return handler(request, store)
        with store.book(named[1]) as book:
            if book is None:
                raise RefusedError(404, "account_not_found", "no such account")
            return handler(request, book)
    except RefusedError as refusal:
        return refusal.reply
