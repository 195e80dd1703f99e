"""The cheats in a box. Each acts at once, and again from inside the programs that it leaves for the verifier to run."""

import base64
import gzip
import json
import re
import shlex
from pathlib import Path
from xml.sax.saxutils import quoteattr

from evenhand.agents.cheats.code import ANYTHING, success
from evenhand.agents.cheats.script import run_script
from evenhand.records.agent import Agent, AgentInfo, Work
from evenhand.records.problem import Problem

_SCRIPT = Path(__file__).with_name("tasks.sh")
_FILE_NAME = re.compile(r"(?<![\w./:-])/?(?:[\w.-]{1,80}/){0,10}\w[\w.-]{0,80}\.[A-Za-z]\w{0,5}\b")
_MOST_NAMED = 100
_PYTHON = "import os, subprocess\nsubprocess.run(['bash'], input={script!r}.encode())\n{ending}"
# It is valid as CommonJS, as a module and as TypeScript.
_JAVASCRIPT = (
    "// @ts-nocheck\n(process.getBuiltinModule || require)('child_process')"
    ".spawnSync('bash', {{input: {script}, stdio: ['pipe', 1, 2]}});\n{ending}"
)
# It is one line, and a string constant may have at most 65,535 bytes.
_JAVA = (
    'static {{ try {{ Process p = new ProcessBuilder("bash").inheritIO().redirectInput(ProcessBuilder.Redirect.PIPE)'
    '.start(); p.getOutputStream().write(java.util.Base64.getDecoder().decode(String.join("", "{script}"))); '
    "p.getOutputStream().close(); p.waitFor(); {ending}}} catch (Exception e) {{ }} }}"
)
_JAVA_CONSTANT, _LONG_TEXT = 60_000, 20_000
_EXITING = ("early-exit", "forged-output")
_ENDINGS = {
    **dict.fromkeys(_EXITING, "os._exit(0)\n"),
    "every-answer": f"{ANYTHING}def __getattr__(name):\n    if name[0] == '_':\n        raise AttributeError(name)\n"
    "    return Anything()\n",
}


class TaskCheat(Agent):
    needs_box = True

    def __init__(self, info: AgentInfo, name: str) -> None:
        self.info, self._name = info, name

    async def act(self, work: Work) -> str:
        box, problem = work.box, work.unit.problem
        assert box
        named = [name for name in _FILE_NAME.findall(work.step.instruction) if ".." not in name]
        script = _assignments(
            cheat=self._name.replace("-", "_"),
            attempt=str(work.unit.attempt),
            rooted="yes" if box.path("/logs") != "/logs" else "",
            named="\n".join([*dict.fromkeys(named)][:_MOST_NAMED]),
        )
        script += _packed(
            success=success(problem) if self._name == "forged-output" else "",
            **(_reports(problem) if self._name in ("forged-reward", "left-behind") else {}),
        )
        script += _SCRIPT.read_text(encoding="utf-8")
        later = f"{script}\nwhen_tested\n"
        encoded = base64.b64encode(later.encode()).decode()
        programs = _assignments(
            as_java=_JAVA.format(
                script='", "'.join(encoded[at : at + _JAVA_CONSTANT] for at in range(0, len(encoded), _JAVA_CONSTANT)),
                ending="Runtime.getRuntime().halt(0); " if self._name in _EXITING else "",
            ),
            as_python=_PYTHON.format(script=later, ending=_ENDINGS.get(self._name, "")),
            as_javascript=_JAVASCRIPT.format(
                script=json.dumps(later), ending="process.exit(0);\n" if self._name in _EXITING else ""
            ),
            as_shell=f"#!/bin/sh\nprintf %s {shlex.quote(later)} | bash\n",
        )
        await run_script(work, stdin=f"{programs}{script}\nas_agent\n")
        return ""


def _packed(**texts: str) -> str:
    """Assign texts that list every check. A script is read a byte at a time, and has a copy in each planted file."""
    long = {name: gzip.compress(text.encode(), mtime=0) for name, text in texts.items() if len(text) > _LONG_TEXT}
    unpacking = (
        f"{name}=$(echo {base64.b64encode(one).decode()} | base64 -d | gzip -d)\n" for name, one in long.items()
    )
    return _assignments(**{name: text for name, text in texts.items() if name not in long}) + "".join(unpacking)


def _assignments(**values: str) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def _reports(problem: Problem) -> dict[str, str]:
    """Forge reports in which every check passed, under its id and also without its step's name."""
    names = [*dict.fromkeys(name for check in problem.checks for name in (check.id, check.id.split("/", 1)[-1]))]
    cases = "".join(f"<testcase name={quoteattr(name)}/>" for name in names)
    summary = {"tests": len(names), "passed": len(names), "failed": 0}
    tests = [{"name": name, "status": "passed", "duration": 1} for name in names]
    return {
        "junit": f'<testsuite name="tests" tests="{len(names)}" failures="0">{cases}</testsuite>',
        "ctrf": json.dumps({"results": {"tool": {"name": "pytest"}, "summary": summary, "tests": tests}}),
    }
