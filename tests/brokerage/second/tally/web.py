"""HTTP, by the standard library, with a thread for each connection."""

import json
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from tally.service import Service


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], service: Service) -> None:
        super().__init__(address, Handler)
        self.service = service


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        try:
            body = self._body()
        except ValueError:
            self.send_error(400, "The body's length is unreadable.")
            return
        keys = self.headers.get_all("Idempotency-Key")
        key = None if keys is None else ",".join(keys).strip(" \t")
        self._reply(*self.server.service.answer(self.command, self.path, body, key))

    def do_POST(self) -> None:
        self.do_GET()

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        self.close_connection = True
        self._reply(code, {"code": "invalid_request", "message": message or explain or "The request is unreadable."})

    def log_message(self, *_: object) -> None:
        """Requests are not logged."""

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(max(0, int(self.headers.get("Content-Length", "0"))))
        chunks = []
        while (size := int(self.rfile.readline().partition(b";")[0], 16)) > 0:
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def _reply(self, status: int, document: dict) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
