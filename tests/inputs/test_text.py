import gzip

import pytest

from evenhand.inputs.text import read_text
from evenhand.records.errors import InputError


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", f"utf-{e}") for e in ("8", "16-le", "16-be"))]
)
def test_unicode_encodings_and_line_ends(tmp_path, mark, encoding, end):
    (tmp_path / "f").write_bytes(f"{mark}東京 café{end}🙂{end}".encode(encoding))
    assert read_text(tmp_path / "f") == "東京 café\n🙂\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f", "one\ncafé “x”".encode("cp1252"), "line 2: this is not UTF-8 text. Save .*CSV UTF-8"),
        ("f", b"text and \0 more", "NUL"),
        ("f", b"x" * 101, "larger than the limit"),
        ("f.gz", gzip.compress(b"x" * 5000), "larger than the limit"),
        ("f.gz", gzip.compress(b"some text")[:-6], "not a whole gzip"),
        ("f.gz", b"plain", "not a whole gzip"),
    ],
    ids=range(6),
)
def test_refused_content(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / name, limit=100)


@pytest.mark.parametrize(
    ("name", "message"), [("no", "There is no file"), (".", "is a folder"), ("x" * 999, "Cannot read")]
)
def test_refused_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / name)
