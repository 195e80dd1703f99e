import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from service.web import Request, answer


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    # HTTPServer's own looks the host's name up, which is slow with no network.
    server_bind = TCPServer.server_bind


def server(store, port):
    class Handler(BaseHTTPRequestHandler):
        wbufsize = -1

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = answer(store, Request(self.command, self.path, self.headers, body))
            content = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_request(self, *_):
            pass

        do_GET = do_POST = respond

    return Server(("0.0.0.0", port), Handler)
