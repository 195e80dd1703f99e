import json
from threading import Thread
from urllib.request import Request, urlopen

from service.server import server


def test_a_keyed_deposit_over_http(account):
    with server(account.store, 0) as running:
        Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{running.server_address[1]}/accounts/{account.id}/deposits"
        replies = []
        for _ in range(2):
            with urlopen(Request(url, b'{"amount": "5"}', {"idempotency-key": "k"})) as reply:
                replies.append((reply.status, reply.headers["Content-Type"], json.load(reply)["cash_after"]))
        running.shutdown()
    assert replies == [(201, "application/json", "5.00"), (200, "application/json", "5.00")]
