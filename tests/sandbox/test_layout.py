"""Which environments can do without their image, and what they then hold."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.records.box import Environment
from evenhand.sandbox.bubblewrap import Bubblewrap
from evenhand.sandbox.dockerfile import Instruction, ignoring
from evenhand.sandbox.layout import lay_out
from evenhand.sandbox.local import Local


def environment(folder, dockerfile, **settings):
    (folder / "Dockerfile").write_bytes(dockerfile.encode())
    (folder / "a.txt").write_text("a")
    return Environment("a test", folder, **settings)


@pytest.mark.parametrize(
    ("line", "lack"),
    [
        ("USER app\nrun make", "a RUN step"),
        ("FROM other", "a multi-stage build"),
        ("COPY --from=build /a /a", "COPY --from=build"),
        ("COPY --chown=app a.txt /app/", "COPY --chown=app"),
        ("COPY --chmod=u+x a.txt /app/", "COPY --chmod=u+x"),
        ("COPY <<EOF /app/a\nhello\nEOF", "here-document"),
        ("COPY a.txt /usr/local/bin/", "to write in /usr"),
        ("COPY a.txt /app/../etc/a", "to write in /etc"),
        ("COPY missing /app/", "missing, which is missing"),
        ("COPY ../beside /app/", "missing from its folder"),
        ("COPY out /app/", "a link that leads out"),
        ("ADD https://example.org/a /app/", "ADD of a URL"),
        ("ADD packed.tar.gz /app/", "ADD of an archive"),
        ("WORKDIR /usr/src/app", "to write in /usr"),
        ('ENTRYPOINT ["/start.sh"]', "an ENTRYPOINT"),
        ("HEALTHCHECK CMD true", "a HEALTHCHECK"),
        ("USER app", "the user app"),
        ("COPPY a.txt /app/", "line 2: COPPY is no instruction"),
        ("ENV A='b", "line 2: a quote is not closed"),
        ("ENV A=${B%c}", "line 2: only ${NAME}"),
        ("ENV A=ab\n" + "ENV A=$A$A\n" * 40, "too long"),
    ],
)
def test_what_needs_an_image_is_named(tmp_path, line, lack):
    (tmp_path / "context").mkdir()
    (tmp_path / "beside").write_text("secret")
    (tmp_path / "context" / "out").symlink_to("../beside")
    shutil.make_archive(tmp_path / "context" / "packed", "gztar", tmp_path, "beside")
    assert lack in Bubblewrap().lacks(environment(tmp_path / "context", f"FROM base\n{line}"))


def test_what_is_lacking_outside_a_dockerfile(tmp_path):
    lacks = Bubblewrap().lacks
    assert lacks(Environment("a test", network=True, cpus=0.5)) is None
    assert lacks(environment(tmp_path, "FROM base", image="postgres:16")) == "the image postgres:16"
    assert "/lib, which is read-only" in lacks(Environment("a test", workdir="/lib/x"))
    assert "it has no FROM" in lacks(environment(tmp_path, ""))
    assert "root folder of its own" in Local().lacks(Environment("a test"))
    (tmp_path / "docker-compose.yaml").write_text("services: {}")
    assert "Compose" in lacks(environment(tmp_path, "FROM base"))


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n"), str.expandtabs])
def test_a_dockerfile_however_it_was_saved(tmp_path, saved):
    text = """# escape=`
ARG NAME=global
from base AS only
arg NAME
Env PATH=/app/bin:$PATH `

\tWHERE=C:\\${NAME:+in-$NAME} KEPT=image
USER root:0
ENTRYPOINT []
COPY\t--chmod=755 --chown=0:0 ./a.txt none* /opt
"""
    layout = lay_out(environment(tmp_path, saved(text), env={"KEPT": "task"}), {"PATH": "/bin"})
    assert (layout.workdir, layout.env) == ("/", {"PATH": "/app/bin:/bin", "WHERE": "C:\\in-global", "KEPT": "task"})
    assert layout.pieces == [(tmp_path / "a.txt", "/opt/a.txt", 0o755)]


@pytest.mark.parametrize(
    ("lines", "left_out"),
    [
        ("*.md", "a.md"),
        ("**/*.md", "a.md d/b.md d/e/c.md"),
        ("/d/\n!d/e", "d/b.md"),
        ("# a.md\r\n*/?.[l-n]d\r\n", "d/b.md"),
        ("*\n! [^d].md", "d/b.md d/e/c.md"),
    ],
)
def test_dockerignore(tmp_path, lines, left_out):
    (tmp_path / ".dockerignore").write_bytes(lines.encode())
    assert list(filter(ignoring(tmp_path), ["a.md", "d/b.md", "d/e/c.md"])) == left_out.split()


@given(st.lists(st.text("ab $'\\{}=é", min_size=1), min_size=1))
def test_escaped_words_come_back_as_they_were(words):
    escaped = ["".join(f"\\{char}" for char in word) for word in words]
    for text in (" ".join(escaped), json.dumps(escaped)):
        assert Instruction(1, "COPY", text).words({"a": "never"}) == words


WORDS = ["ENV", "ARG", "COPY", "ADD", "WORKDIR", "VOLUME", "USER"]


@given(st.lists(st.tuples(st.sampled_from(WORDS), st.text("a.txt/*[]\"'\\${}:-= ,\n", max_size=12)), max_size=3))
def test_any_dockerfile_is_run_or_refused_with_a_reason(lines):
    with TemporaryDirectory() as folder:
        text = "\n".join(["FROM base", *map(" ".join, lines)])
        lack = Bubblewrap().lacks(environment(Path(folder), text))
        assert lack is None or "line" in lack
