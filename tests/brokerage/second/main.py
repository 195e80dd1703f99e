"""Starts the trading-account service."""

import os

from tally.service import Service
from tally.store import Store
from tally.web import Server

if __name__ == "__main__":
    store = Store(os.environ.get("DATABASE_URL"), os.environ.get("DATA_DIR", "."))
    Server(("0.0.0.0", int(os.environ["PORT"])), Service(store)).serve_forever()
