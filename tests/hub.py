"""A loopback server that speaks the Hugging Face Hub's protocol, as far as huggingface_hub needs it for data sets."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_" + "madeUpForTests" * 2


@dataclass
class Repository:
    gated: bool = False
    commits: dict = field(default_factory=dict)
    main: str = ""


@dataclass
class Hub:
    repositories: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    """The path and the headers of each."""
    down: bool = False

    def push(self, name, files, configs=None, *, gated=False, commit=None):
        """Make a commit of these files, and return its id."""
        files = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
        repository = self.repositories.setdefault(name, Repository(gated))
        repository.main = commit or hashlib.sha1(repr([files, configs]).encode()).hexdigest()
        repository.commits[repository.main] = files, configs
        return repository.main


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append((path, dict(self.headers)))
        listing = re.fullmatch(r"/api/datasets/([^/]+/[^/]+)(?:/revision/([^/]+))?()", path)
        asked = listing or re.fullmatch(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if hub.down or not asked:
            return self.reply(503 if hub.down else 404)
        name, revision, file = (unquote(part or "") for part in asked.groups())
        if not (repository := hub.repositories.get(name)):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        commit = repository.main if revision in ("", "main") else revision
        if commit not in repository.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files, configs = repository.commits[commit]
        if listing:
            siblings = [{"rfilename": path, "size": len(content)} for path, content in files.items()]
            info = {"id": name, "sha": commit, "siblings": siblings, "cardData": configs and {"configs": configs}}
            return self.reply(200, {"Content-Type": "application/json"}, json.dumps(info).encode())
        if repository.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        etag = f'"{hashlib.sha256(files[file]).hexdigest()}"'
        return self.reply(200, {"X-Repo-Commit": commit, "ETag": etag}, files[file])

    do_HEAD = do_GET

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    """Serve an empty hub, and point HF_ENDPOINT at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = Hub()
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            yield server.hub
        finally:
            server.shutdown()
            thread.join()
