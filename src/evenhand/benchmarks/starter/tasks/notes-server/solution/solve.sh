#!/usr/bin/env bash
set -eu
cat > server.py <<'END'
import json
import re
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

notes, lock = {}, threading.Lock()


def answer(method, path, match, body):
    if (method, path) == ("GET", "/notes"):
        return 200, None, json.dumps(sorted(notes)).encode()
    if not re.fullmatch(r"/notes/[A-Za-z0-9-]+", path):
        return 404, None, b""
    name = path[len("/notes/") :]
    version, content = notes.get(name, (0, b""))
    if method != "GET" and match is not None and (not version or match != f'"{version}"'):
        return 412, None, b""
    if method == "PUT":
        notes[name] = (version + 1, body)
        return 200 if version else 201, version + 1, b""
    if not version:
        return 404, None, b""
    if method == "GET":
        return 200, version, content
    del notes[name]
    return 204, None, b""


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with lock:
            status, version, content = answer(self.command, self.path, self.headers.get("If-Match"), body)
        self.send_response(status)
        if version:
            self.send_header("ETag", f'"{version}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_DELETE = serve


with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
    print(server.server_address[1], flush=True)
    server.serve_forever()
END
