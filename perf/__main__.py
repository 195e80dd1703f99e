"""python -m perf [PART]...: measure each target, and exit 1 if one is missed. A part is a module with `measure`."""

import compileall
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import evenhand

PARTS = [
    "runs",
    "relay",
    "caps",
    "limits",
    "statistics",
    "groups",
    "stopping",
    "scale",
    "web",
    "analysis",
    "chaos",
    "docker",
    "repos",
]

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"Unknown part {unknown.pop()}. Give any of: {', '.join(PARTS)}.")
# pip gives a peer its bytecode. An editable install gets none where PYTHONDONTWRITEBYTECODE is set.
for package in Path(evenhand.__file__).parent.rglob("__init__.py"):
    compileall.compile_dir(package.parent, maxlevels=0, quiet=1)
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
print("| Measure | Evenhand | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|", flush=True)
missed = False
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EVENHAND_HOME"] = folder
        for row in importlib.import_module(f"perf.{name}").measure(Path(folder)):
            print(f"| {' | '.join(row[:-1])} | {'yes' if row.met else 'NO'} |", flush=True)
            missed |= not row.met
sys.exit(missed)
