import hashlib
import os
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from evenhand.benchmarks.datasets import Dataset, fetch
from evenhand.records.errors import InputError
from tests.hub import TOKEN, serving

CONTENT = b'{"a": 1}\n'


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "d.jsonl").write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        url = f"http://127.0.0.1:{server.server_port}/d.jsonl"
        yield Dataset("demo", url, hashlib.sha256(CONTENT).hexdigest(), "d.jsonl")
        server.shutdown()
        thread.join()


def test_downloaded_once_then_cached(dataset, tmp_path):
    path, notes = fetch(dataset, None)
    assert (path.read_bytes(), notes) == (CONTENT, ())
    (tmp_path / "d.jsonl").unlink()
    assert fetch(dataset, None) == (path, ())


def test_a_damaged_cache_is_replaced(dataset):
    fetch(dataset, None)[0].write_bytes(b"damaged")
    assert fetch(dataset, None)[0].read_bytes() == CONTENT


def test_a_failed_download_points_to_data_and_keeps_nothing(dataset):
    for broken in (replace(dataset, sha256="0" * 64), replace(dataset, url=f"{dataset.url}.gone")):
        with pytest.raises(InputError, match="--data PATH"):
            fetch(broken, None)
    assert not [path for path in Path(os.environ["EVENHAND_HOME"]).rglob("*") if path.is_file()]


def test_a_local_copy(dataset, tmp_path):
    path = tmp_path / "d.jsonl"
    assert fetch(dataset, tmp_path) == fetch(dataset, path) == (path, ())
    path.write_bytes(b"changed")
    assert "SHA-256 differs" in fetch(dataset, path)[1][0]
    path.unlink()
    with pytest.raises(InputError, match=r"does not hold d\.jsonl"):
        fetch(dataset, tmp_path)
    with pytest.raises(InputError, match="no file or folder"):
        fetch(dataset, path)


def test_a_gated_file_of_the_hub_needs_the_token_and_the_right_hash(monkeypatch):
    with serving(monkeypatch) as hub:
        commit = hub.push("org/demo", {"data/d.jsonl": CONTENT}, gated=True)
        url = f"hf://datasets/org/demo@{commit}/data/d.jsonl"
        dataset = Dataset("demo", url, hashlib.sha256(CONTENT).hexdigest(), "d.jsonl")
        with pytest.raises(InputError, match=r"--data PATH.*org/demo is gated.*HF_TOKEN"):
            fetch(dataset, None)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        with pytest.raises(InputError, match="should be 0000"):
            fetch(replace(dataset, sha256="0" * 64), None)
        path, _ = fetch(dataset, None)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (CONTENT, [path])
    assert fetch(dataset, None) == (path, ())
