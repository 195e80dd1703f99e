"""Small git repositories with a history, and SWE-bench instances made of them."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from tests.dockers import docker
from tests.real_parts import require, require_docker
from tests.runs import evenhand, units_in

SITE = sysconfig.get_path("purelib")
_NEEDED = ("pytest", "_pytest", "pluggy", "pluggy-*", "iniconfig", "packaging", "pygments", "py.py")
PYTEST = " ".join(str(path) for name in _NEEDED for path in Path(SITE).glob(name))
SETUP = f"cp -a {PYTEST} /opt/venv/lib/python*/site-packages/ && mkdir build && cp calc/__init__.py build/lib.py"
"""Real pytest with no download, and a build step that leaves a copy of the newest code."""
ADD = "def add(a, b):\n    return a + b\n"
WRONG, RIGHT = (f"{ADD}\n\ndef half(n):\n    return n {sign} 2\n" for sign in ("//", "/"))
TEST_ADD = "import pytest\n\nimport calc\n\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
TEST_HALF = (
    f"{TEST_ADD}\n\nclass TestHalf:\n    @pytest.mark.parametrize('name', ['an odd one'])\n"
    "    def test_half(self, name):\n        assert calc.half(3) == 1.5\n"
)
HALF, KEPT = "tests/test_calc.py::TestHalf::test_half[an odd one]", "tests/test_calc.py::test_add"


class Repo:
    """Its commits have fixed dates, and so the same ids each time, by which tests share a build."""

    def __init__(self, path):
        self.path, self.day = path, 0
        path.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        date = f"2026-01-{self.day or 1:02}T12:00:00Z"
        env = {
            f"GIT_{who}_{what}": value
            for who in ("AUTHOR", "COMMITTER")
            for what, value in (("NAME", "A"), ("EMAIL", "a@example.org"), ("DATE", date))
        }
        env |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.run(
            ["git", *arguments], cwd=self.path, env=env, check=True, capture_output=True
        ).stdout.decode()

    def write(self, files):
        for name, text in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_bytes(text if isinstance(text, bytes) else text.encode())
        self.git("add", "-A", "-f")

    def commit(self, message, files):
        self.day += 1
        self.write(files)
        self.git("commit", "-q", "-m", message)
        return self.git("rev-parse", "HEAD").strip()

    def patch(self, base, files):
        self.git("checkout", "-q", base)
        self.write(files)
        patch = self.git("diff", "--cached", "--binary")
        self.git("checkout", "-qf", "main")
        return patch


def calculator(folder, start=None):
    """A repository whose last commit mends `half`, and the instance for that."""
    repo = Repo(folder / "calc")
    base = repo.commit("Start", {"calc/__init__.py": WRONG, "tests/test_calc.py": TEST_ADD, **(start or {})})
    repo.commit("Halve odd numbers", {"calc/__init__.py": RIGHT, "tests/test_calc.py": TEST_HALF})
    repo.git("tag", "v2")
    return repo, {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "base_commit": base,
        "problem_statement": "half(3) should be 1.5",
        "patch": repo.patch(base, {"calc/__init__.py": RIGHT}),
        "test_patch": repo.patch(base, {"tests/test_calc.py": TEST_HALF}),
        # As SWE-bench's parser cuts it off.
        "FAIL_TO_PASS": json.dumps([HALF.split()[0]]),
        "PASS_TO_PASS": [KEPT],
    }


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


async def units_of(*arguments, out, status=0):
    ended = await evenhand("run", *arguments, "--out", out)
    assert ended.status == status, ended.err + ended.out
    return {unit["problem"]: unit for unit in units_in(out)}


def statuses(unit):
    return [check["status"] for check in unit["checks"]]


def image_with_git(folder, name, *lines):
    """The test engine can download nothing, so its image gets this machine's git and pytest."""
    require_docker()
    require(shutil.which("git"), "git is missing")
    folder.mkdir(exist_ok=True)
    shutil.copy(shutil.which("git"), folder)
    (folder / "site").mkdir()
    subprocess.run(["cp", "-a", *PYTEST.split(), folder / "site"], check=True)
    start = ["FROM python:3.12-slim", "COPY git /usr/bin/git", "COPY site /usr/lib/python3/dist-packages"]
    (folder / "Dockerfile").write_text("\n".join([*start, *lines, ""]))
    docker("build", "--quiet", "--tag", name, str(folder))


def official_image(folder, instance, code, *lines):
    """A stand-in that is laid out as SWE-bench's are, with all of the history in `code`."""
    name = f"swebench/sweb.eval.x86_64.{instance['instance_id'].replace('__', '_1776_')}:latest"
    shutil.copytree(code, folder / "testbed", symlinks=True)
    conda = "/opt/miniconda3"
    image_with_git(
        folder,
        name,
        "COPY testbed /testbed",
        "WORKDIR /testbed",
        f"RUN mkdir -p {conda}/bin {conda}/envs/testbed/bin && ln -s /usr/bin/python3 {conda}/envs/testbed/bin/python"
        f" && echo 'conda() {{ PATH={conda}/envs/$2/bin:$PATH; }}' >{conda}/bin/activate"
        f" && git reset -q --hard {instance['base_commit']} && chmod -R 777 /testbed"
        " && git -c user.name=s -c user.email=s@example.org commit -q --allow-empty -am SWE-bench",
        *lines,
    )
    return name
