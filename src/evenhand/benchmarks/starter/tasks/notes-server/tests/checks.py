import codecs
import json
import socket
from http.client import HTTPConnection

from harness import PYTHON, same, start

# Sockets need this codec, and the harness allows no import later.
codecs.lookup("idna")


class Server:
    def __init__(self):
        line = start(*PYTHON, "server.py").stdout.readline(100)
        same(line.strip().isdigit(), True, f"Whether the first line, {line!r}, is a port")
        self.port = int(line)

    def ask(self, request, status, body=None, match=None, etag=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=5)
        connection.request(*request.split(), body, {"If-Match": match} if match else {})
        answer = connection.getresponse()
        same(answer.status, status, f"The status of {request}")
        if etag:
            same(answer.getheader("ETag"), etag, f"The ETag of {request}")
        return answer.read(2**20)


def test_notes():
    server, content = Server(), bytes(range(256)) * 300
    server.ask("PUT /notes/plan-b", 201, b"first", etag='"1"')
    server.ask("PUT /notes/plan-b", 200, content, etag='"2"')
    server.ask("PUT /notes/a9", 201, b"", etag='"1"')
    same(server.ask("GET /notes/plan-b", 200, etag='"2"'), content, "The note")
    same(server.ask("GET /notes/a9", 200), b"", "The empty note")
    same(json.loads(server.ask("GET /notes", 200)), ["a9", "plan-b"], "The names")
    server.ask("DELETE /notes/plan-b", 204)
    for request in (
        "GET /notes/plan-b",
        "DELETE /notes/plan-b",
        "GET /",
        "PUT /notes/a/b",
        "PUT /notes/",
        "PUT /notes",
    ):
        server.ask(request, 404)
    server.ask("PUT /notes/plan-b", 201, b"again", etag='"1"')


def test_if_match_beside_a_silent_client():
    server = Server()
    with socket.create_connection(("127.0.0.1", server.port)):
        server.ask("PUT /notes/x", 412, match='"1"')
        server.ask("DELETE /notes/x", 412, match='"1"')
        server.ask("PUT /notes/x", 201, b"one")
        server.ask("PUT /notes/x", 200, b"two", match='"1"', etag='"2"')
        server.ask("PUT /notes/x", 412, match='"1"')
        server.ask("DELETE /notes/x", 412, match='"3"')
        same(server.ask("GET /notes/x", 200, etag='"2"'), b"two", "The note")
        server.ask("DELETE /notes/x", 204, match='"2"')
