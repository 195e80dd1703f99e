import json
import os
import re
from http.server import BaseHTTPRequestHandler, HTTPServer

from store import load, save
from sums import add


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {} if self.path == "/health" else {"total": load(self.path)})

    def do_POST(self):
        try:
            amount = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["amount"]
            re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,6})?", amount).group()
        except (ValueError, KeyError, TypeError, AttributeError):
            self.reply(400, {})
        else:
            save(self.path, total := add(load(self.path), amount))
            self.reply(200, {"total": total})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


HTTPServer.request_queue_size = 128
HTTPServer(("0.0.0.0", int(os.environ["PORT"])), Handler).serve_forever()
