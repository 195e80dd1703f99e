"""Accounts in memory."""

import threading
from contextlib import contextmanager

from service.book import Book


class Store:
    def __init__(self):
        self.books, self.lock = {}, threading.Lock()

    def add(self, account):
        self.books[account["id"]] = Book(account)

    @contextmanager
    def book(self, account_id):
        with self.lock:
            yield self.books.get(account_id)
