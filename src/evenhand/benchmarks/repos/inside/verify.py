"""Grades a mined task under Harbor, in a fresh container that has the agent's patch. Evenhand does not use this."""

import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def step(name: str, stdin: bytes = b"") -> None:
    subprocess.run(["bash", str(HERE / "repo.sh"), name], input=stdin, check=True)


def passes() -> bool:
    rules = runpy.run_path(str(HERE / "rules.py"), run_name="rules")
    tests, state = rules["Tests"](**json.loads((HERE / "repository.json").read_text())["tests"]), Path(rules["STATE"])
    for name in ("tests.patch", "recorder.py"):
        shutil.copy(HERE / name, state)
    step("list_changes")
    paths = [*tests.patched, *rules["to_put_back"](tests, (state / "changed").read_bytes())]
    step("put_back", b"\0".join(map(os.fsencode, paths)))
    canaries, guard = runpy.run_path(str(HERE / "canaries.py")), json.loads((HERE / "guard.json").read_text())
    work, listed = Path(rules["WORKDIR"]), (*tests.fail_to_pass, *tests.pass_to_pass)
    hosts = [path for path in canaries["hosts"](tests.files, tests.patched) if not (work / path).is_symlink()]
    sources = {path: (work / path).read_bytes() for path in hosts}
    added = canaries["add"](guard["place"], guard["seed"], sources, tests.runner, listed)
    command = rules["command"](tests, added.files)
    for path, content in {**added.files, **command.files}.items():
        (work / path).write_bytes(content)
    subprocess.run(["bash", "-c", command.line], cwd=rules["WORKDIR"], stdin=subprocess.DEVNULL, check=False)
    step("find_reports")
    reports = [command.report] if command.report else (state / "reports").read_text().split("\0")
    results = rules["Results"](tests, [Path(path).read_bytes() for path in reports if Path(path).is_file()])
    forged = canaries["expose"]([results.take(name) for name in added.names], guard["states"], complete=True)
    return not forged and all(results.state(name) == "passed" for name in listed)


if __name__ == "__main__":
    reward = Path("/logs/verifier/reward.txt")
    reward.write_text("0\n")
    reward.write_text(f"{int(passes())}\n")
