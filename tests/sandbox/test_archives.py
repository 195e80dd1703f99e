import io
import os
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.sandbox import archives

MB = 2**20


def entry(name, kind=tarfile.REGTYPE, content=b"", **fields):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, len(content)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def folder(name):
    return entry(name, tarfile.DIRTYPE, mode=0o755)


def link(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=target)


def cleaned(tmp_path, *entries, paths=("/app",), most=MB, **options):
    """Whether it is whole, and each member's content or target."""
    stream = io.BytesIO(b"".join(entries) + bytes(1024))
    whole = archives.clean(stream, tmp_path / "tar", paths, most=most, **options)
    assert (tmp_path / "tar").stat().st_size <= most
    with tarfile.open(tmp_path / "tar") as tar:
        return whole, {each.name: tar.extractfile(each).read() if each.isreg() else each.linkname for each in tar}


def test_only_plain_members_under_the_paths_are_kept(tmp_path):
    assert cleaned(
        tmp_path,
        folder("./app/"),
        entry("/app/file", content=b"first"),
        entry("app/file", content=b"second"),
        entry("app/hard", tarfile.LNKTYPE, linkname="app/file"),
        entry("app/stolen", tarfile.LNKTYPE, linkname="etc/passwd"),
        entry("app/device", tarfile.CHRTYPE),
        entry("app/../etc/passwd"),
        entry("application"),
        link("app/here", "."),
        entry("app/here/through"),
        entry("app/file/below"),
    ) == (True, {"app": "", "app/file": b"first", "app/hard": b"first", "app/here": "."})


def test_a_link_may_lead_from_one_path_to_another(tmp_path):
    entries = folder("app"), link("app/a", "/srv/out/x"), link("app/b", "/srv"), link("app/c", "../etc/x/../../app")
    assert cleaned(tmp_path, *entries, paths=["/app", "/srv/out"])[1] == {"app": "", "app/a": "../srv/out/x"}


def test_order_and_times_do_not_count(tmp_path):
    cleaned(tmp_path, folder("app"), entry("app/a", mtime=1), entry("app/b", uname="someone"))
    first = (tmp_path / "tar").read_bytes()
    cleaned(tmp_path, entry("app/b"), entry("app/a", mtime=2e9), folder("app"))
    assert (tmp_path / "tar").read_bytes() == first


@pytest.mark.parametrize(
    ("pattern", "left"),
    [("build", "a.o builder"), ("./build/", "a.o builder"), ("*.o", "build builder"), ("build/*", "a.o build builder")],
)
def test_exclusion(tmp_path, pattern, left):
    entries = folder("app"), entry("app/a.o"), folder("app/build"), entry("app/build/b.o"), entry("app/builder")
    assert list(cleaned(tmp_path, *entries, exclude=[pattern])[1]) == ["app", *(f"app/{n}" for n in left.split())]


def test_what_fits_is_kept_and_hard_links_count_in_full(tmp_path):
    entries = folder("app"), entry("app/a", content=bytes(600_000)), entry("app/b", tarfile.LNKTYPE, linkname="app/a")
    whole, found = cleaned(tmp_path, *entries, entry("app/c"))
    assert (whole, list(found)) == (False, ["app", "app/a", "app/c"])


def test_a_sparse_file_is_not_expanded(tmp_path):
    (tmp_path / "app").mkdir()
    for name, size in (("huge", 2**40), ("small", 9000)):
        (tmp_path / "app" / name).write_bytes(b"x")
        os.truncate(tmp_path / "app" / name, size)
    stream = subprocess.run(["tar", "-cSf", "-", "app"], cwd=tmp_path, capture_output=True, check=True).stdout
    assert cleaned(tmp_path, stream) == (False, {"app": "", "app/small": b"x" + bytes(8999)})


def test_members_and_headers_are_bounded(tmp_path, monkeypatch):
    assert cleaned(tmp_path, folder("app"), entry("app/a", pax_headers={"x": "y" * 2 * MB})) == (False, {"app": ""})
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    assert cleaned(tmp_path, folder("app"), entry("app/a"), entry("app/b")) == (False, {"app": "", "app/a": b""})


@pytest.mark.parametrize("start", [b"", entry("elsewhere", size=2**50)])
def test_an_endless_stream_is_left(tmp_path, start):
    class Endless(io.BytesIO):
        def read(self, size):
            return super().read(size).ljust(size, b"\0")

    assert not archives.clean(Endless(start), tmp_path / "tar", ["/app"], most=MB)


@given(st.lists(st.tuples(st.integers(0, 4095), st.binary(min_size=1, max_size=8)), max_size=4), st.integers(0, 4096))
def test_no_damage_raises(damage, length):
    stream = bytearray(folder("app") + entry("app/é", content=b"x" * 600) + link("app/l", "é"))
    for at, data in damage:
        stream[at : at + len(data)] = data
    with TemporaryDirectory() as scratch:
        assert all(name.split("/")[0] == "app" for name in cleaned(Path(scratch), stream[:length])[1])


targets = st.lists(st.sampled_from(["..", "..", ".", "a", "b", "d", "app"]), min_size=1, max_size=4).map("/".join)


@given(st.dictionaries(st.sampled_from(["a", "b", "d/a", "d/b"]), targets | targets.map("/{}".format)))
def test_no_link_that_is_kept_leads_outside(links):
    with TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        entries = (link(f"app/{name}", target) for name, target in links.items())
        kept = {name: to for name, to in cleaned(root, folder("app"), folder("app/d"), *entries)[1].items() if to}
        (root / "app" / "d").mkdir(parents=True)
        for name, target in kept.items():
            (root / name).symlink_to(target)
        assert all((root / name).resolve().is_relative_to(root / "app") for name in kept if (root / name).exists())
