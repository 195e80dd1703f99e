"""Making a build's Python or Node bring its libraries and its loader, so that it needs nothing of an image.

A script in the build's bin/ starts each. It sets no variable, so the task's commands inherit nothing from it.
This file imports nothing of Evenhand's, since it is also run in a container, to finish a build for another system.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

PORTABLE = sys.platform == "linux"
_LIB = f"python/lib/python{sysconfig.get_python_version()}"
_NOT_COPIED = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "test", "tests", "idlelib", "config-3*", "sitecustomize.*", "*.opt-?.pyc")
)
_SITECUSTOMIZE = """\
import os, site, sys

site.addsitedir(os.path.join(os.path.dirname(__file__), "site-packages"))
sys.executable = sys._base_executable = os.path.join(os.path.dirname(sys.prefix), "bin", "python")
# In the C locale, Python sets this for all that it starts.
if not sys._xoptions.get("ctype"):
    os.environ.pop("LC_CTYPE", None)
"""
_EXEC_PATH = 'process.execPath = process.argv[0] = require("path").join(__dirname, "..", "bin", "node");\n'
_UNDATED = ("-f", "--invalidation-mode=unchecked-hash")
"""A build that comes out of a container has lost the dates by which Python trusts a compiled file."""
_LIBRARY = re.compile(r"^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", re.MULTILINE)


def finish_python(build: Path, more: Iterable[Path] = (), flags: str = "-E -s -B -u -X utf8") -> None:
    """Make a built Python runnable wherever it is mounted. `more` are other folders that it will import from."""
    home = build / "python"
    (build / _LIB / "site-packages/agent-folder.pth").write_text("../../../../folder\n")
    for script in sorted((home / "bin").iterdir()):
        if not re.match(r"python[\d.]*$|activate", script.name, re.IGNORECASE):
            _entry(build, script, "python")
    program = '"$b/python/bin/python3"'
    if PORTABLE:
        stdlib, interpreter = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
        for path in (home / "pyvenv.cfg", *home.glob("bin/[aA]ctivate*"), *home.glob("bin/python*")):
            if not path.name.startswith("python") or path.is_symlink():
                path.unlink()
        shutil.copy2(interpreter, home / "bin/python3")
        shutil.copytree(stdlib, build / _LIB, ignore=_NOT_COPIED, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        (build / _LIB / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        # Read-only, it could not keep what it compiles, and some installs come with nothing compiled.
        _compile(build / _LIB, *(_UNDATED if __name__ == "__main__" else ("-x", "site-packages")))
        loader = _loader(build, interpreter, [stdlib / "lib-dynload"], [build, *more])
        program = f'{loader} {program} -X "ctype=${{LC_CTYPE-}}"'
    for name in ("python", "python3"):
        write_script(build, name, f"{program} {flags}")


def _compile(folder: Path, *options: str) -> None:
    subprocess.run(
        [sys.executable, "-I", "-m", "compileall", "-qq", *options, folder], capture_output=True, check=False
    )


def finish_node(build: Path) -> None:
    for script in sorted(build.glob("node_modules/.bin/*")):
        _entry(build, script.resolve(), "node", script.name)
    program = '"$b/node/node"'
    if PORTABLE:
        (build / "node/exec-path.cjs").write_text(_EXEC_PATH)
        program = f'{_loader(build, build / "node/node", [], [build])} {program} --require "$b/node/exec-path.cjs"'
    write_script(build, "node", program)


def _entry(build: Path, script: Path, interpreter: str, name: str | None = None) -> None:
    """A package's command, under our interpreter if its first lines ask for that kind."""
    if script.is_file() and script.is_relative_to(build):
        with script.open("rb") as file:
            first, second = file.readline(4096), file.readline(4096)
        # Where a path is too long for the first line, pip puts it on the second.
        ours = first.startswith(b"#!") and (interpreter.encode() in first or second.startswith(b"'''exec'"))
        path = f'"$b"/{shlex.quote(str(script.relative_to(build)))}'
        write_script(build, name or script.name, f'"$b/bin/{interpreter}" {path}' if ours else path)


def write_script(build: Path, name: str, command: str) -> None:
    (build / "bin").mkdir(exist_ok=True)
    (build / "bin" / name).write_text(f'#!/bin/sh\nb=${{0%/*/*}}\nexec {command} "$@"\n')
    (build / "bin" / name).chmod(0o755)


def libraries(files: Iterable[Path]) -> list[tuple[str, str]]:
    """The name and the path of each library that those load."""
    listing = subprocess.run(["ldd", *files], capture_output=True, check=False).stdout if PORTABLE else b""
    return _LIBRARY.findall(os.fsdecode(listing))


def _loader(build: Path, program: Path, folders: Iterable[Path], mounted: list[Path]) -> str:
    """Copy what the program, and the extensions in all those folders, load from this machine. Returns its start."""
    lib, loader = build / "lib", ""
    lib.mkdir(exist_ok=True)
    found = (path for folder in (*folders, *mounted) for path in folder.rglob("*") if path.suffix in (".so", ".node"))
    files = [program, *sorted(path for path in found if path.parent != lib)]
    for start in range(0, len(files), 500):
        for name, path in libraries(files[start : start + 500]):
            copy = lib / Path(name or path).name
            loader = loader or (copy.name if copy.name.startswith("ld") else "")
            if not copy.exists() and not any(Path(path).resolve().is_relative_to(one) for one in mounted):
                shutil.copy2(path, copy)
                # The C library opens this one by itself, to end a thread.
                if copy.name == "libc.so.6" and (unwinder := Path(path).with_name("libgcc_s.so.1")).exists():
                    shutil.copy2(unwinder, lib)
    return f'"$b/lib/{loader}" --library-path "$b/lib"' if loader else ""


if __name__ == "__main__":
    for runtime in sys.argv[2:]:
        (finish_python if runtime == "python" else finish_node)(Path(sys.argv[1]))
