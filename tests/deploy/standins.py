"""Stand-ins for the Dockerfile's base images, since the test engine can pull and download nothing."""

import json
import os
import shutil
import subprocess
import sysconfig
import tomllib
from importlib.metadata import distribution
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from evenhand.records.base import digest
from tests.dockers import docker
from tests.real_parts import require

ROOT, BASE = Path(__file__).parents[2], "python:3.12-slim"
# Where the official image has them.
CLI, COMPOSE = "usr/local/bin/docker", "usr/local/libexec/docker/cli-plugins/docker-compose"


def base_images(scratch):
    """The Dockerfile's arguments. Node's stand-in has no Node."""
    return {"PYTHON_IMAGE": _python(scratch), "DOCKER_IMAGE": _cli(scratch), "NODE_IMAGE": BASE}


def _python(scratch):
    """With what the Dockerfile asks for installed already, and no more, so that a missing dependency shows."""
    require(find_spec("hatchling"), "hatchling is missing: make test installs it")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    asked = [*project["project"]["dependencies"], *project["project"]["optional-dependencies"]["service"]]
    needed = closure(["pip", *project["build-system"]["requires"], *asked])
    image = _named("python", sorted(f"{one.name}=={one.version}" for one in needed))
    if not docker("images", "--quiet", image):
        version = sysconfig.get_python_version()
        theirs = docker("run", "--rm", BASE, "python3", "--version").split()[1]
        require(theirs.startswith(f"{version}."), f"the test image has Python {theirs}, and the tests run on {version}")
        container, archive = docker("create", BASE), scratch / "python.tar"
        docker("export", "--output", archive, container)
        docker("rm", container)
        files = {str(file) for one in needed for file in one.files if file.parts[0] != ".."}
        # With the bytecode that there is, or each process in the image would compile its imports.
        files |= {cache_from_source(file) for file in files if file.endswith(".py")}
        packages = Path(sysconfig.get_path("purelib"))
        present = "\n".join(file for file in sorted(files) if (packages / file).exists())
        into = f"--transform=s|^|usr/local/lib/python{version}/dist-packages/|"
        _tar("-rf", archive, into, "-C", packages, "-T-", input=present)
        # pip reads the 0 as "no isolation".
        offline = "ENV PATH=/usr/local/bin:/usr/bin PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_BREAK_SYSTEM_PACKAGES=1"
        docker("import", "--change", offline, archive, image)
        archive.unlink()
    return image


def _cli(scratch):
    plugins = json.loads(docker("info", "--format", "{{json .ClientInfo.Plugins}}"))
    programs = {CLI: shutil.which("docker"), COMPOSE: next(one["Path"] for one in plugins if one["Name"] == "compose")}
    image = _named("cli", [(path, Path(path).stat().st_size) for path in programs.values()])
    if not docker("images", "--quiet", image):
        for inside, program in programs.items():
            (scratch / inside).parent.mkdir(parents=True)
            (scratch / inside).symlink_to(program)
        _tar("-chf", archive := scratch / "cli.tar", "-C", scratch, "usr")
        docker("import", archive, image)
        archive.unlink()
    return image


def closure(requirements):
    found, waiting = {}, [(Requirement(text), "") for text in requirements]
    while waiting:
        wanted, asked_with = waiting.pop()
        if not wanted.marker or wanted.marker.evaluate({"extra": asked_with}):
            name = canonicalize_name(wanted.name)
            for extra in [extra for extra in {"", *wanted.extras} if (name, extra) not in found]:
                one = found[name, extra] = distribution(name)
                waiting += [(Requirement(text), extra) for text in one.requires or ()]
    return [one for (_, extra), one in found.items() if not extra]


def _named(kind, facts):
    return f"evenhand-stand-in-{kind}:{digest([facts, Path(__file__).read_text()])[:12]}"


def _tar(*arguments, input=None):
    subprocess.run(["tar", *map(os.fspath, arguments)], input=input, text=True, check=True)
