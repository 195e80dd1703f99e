"""The examples of a user's own application, run as their headers say."""

import asyncio
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from tests.agents.installed import KEY, register, shared_builds  # noqa: F401
from tests.real_parts import require
from tests.runs import evenhand, finish, outcomes, result_in
from tests.sandboxes import require_sandbox
from tests.sizes import full_size

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKFLOW = EXAMPLES / "github-workflow.yml"


@pytest.fixture
def helpdesk(tmp_path):
    return shutil.copytree(EXAMPLES / "helpdesk", tmp_path / "candidate", ignore=shutil.ignore_patterns("runs"))


def line_of(file, start):
    return shlex.split(re.search(rf"(?m)^{start} (.*)", file.read_text())[1])


def reader(request):
    """A model that knows nothing, and answers only from the first passage that it is shown."""
    if "search" in request.tools and not request.tool_results:
        return Reply("", tool_calls=(ToolCall("search", {"query": request.prompt}),))
    passages = request.tool_results[0] if request.tools else request.prompt.partition("\n")[2].rpartition("\n")[0]
    return Reply(found[0] if (found := re.search(r"\d+|(?<=in )[A-Z]\w+", passages)) else "I cannot tell.")


@full_size
@pytest.mark.parametrize("name", ["rag.py", "framework.py"])
async def test_a_function_answers_from_the_documents_beside_it(helpdesk, monkeypatch, name):
    await require_sandbox("bubblewrap")
    words = [word.replace("scripted/good", "lab/m") for word in line_of(helpdesk / name, "evenhand")]
    async with ScriptedProvider(reader, key=KEY) as provider:
        register(provider, monkeypatch)
        ended = await evenhand(*words, "--price", "2,10", "--limit", 1, "--out", "run", cwd=helpdesk)
    assert (ended.status, outcomes(result_in(helpdesk / "run"))) == (0, {"passed": 1}), ended.out


@full_size
async def test_the_service(helpdesk):
    app = line_of(helpdesk / "service.py", "uvicorn")[0]
    with socket.create_server(("127.0.0.1", 0)) as listening:
        start = [sys.executable, "-m", "uvicorn", app, "--fd", str(listening.fileno())]
        port = str(listening.getsockname()[1])
        words = [word.replace("8000", port) for word in line_of(helpdesk / "service.py", "evenhand")]
        with subprocess.Popen(start, cwd=helpdesk, pass_fds=[listening.fileno()]) as server:
            try:
                ended = await evenhand(*words, "--out", "run", cwd=helpdesk)
            finally:
                server.kill()
    assert (ended.status, outcomes(result_in(helpdesk / "run"))) == (0, {"passed": 8}), ended.out


@full_size
def test_the_notebook_in_a_real_kernel(helpdesk, monkeypatch):
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    monkeypatch.setenv("IPYTHONDIR", str(helpdesk.parent))
    notebook = nbformat.read(helpdesk / "notebook.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": helpdesk}}).execute()
    (bar, result), (frame,) = ([one.data["text/html"] for one in cell.outputs] for cell in notebook.cells[-2:])
    assert '<progress value="8" max="8">' in bar
    assert all(word in result for word in ("100.0%", "recall", "warranty"))
    assert "Tilburg" in frame


def test_the_workflow_is_valid():
    require(shutil.which("actionlint"), "no actionlint on the PATH: conda-forge has it")
    checked = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stdout) == (0, "")


@full_size
async def test_the_workflows_commands_fail_a_worse_pull_request_and_post_the_comparison(helpdesk, monkeypatch):
    await require_sandbox("bubblewrap")
    folder, workflow = helpdesk.parent, yaml.safe_load(WORKFLOW.read_text())
    # Without a model's SDK, which takes a second to import in each unit.
    (helpdesk / "rag.py").write_text("from search import search\nanswer = lambda task: search(task.question)[0]\n")
    (helpdesk / "questions.csv").write_text("\n".join((helpdesk / "questions.csv").read_text().splitlines()[:3]))
    shutil.copytree(helpdesk, folder / "baseline")
    for document in helpdesk.glob("docs/*"):
        document.write_text("Please call us.")
    (folder / "gh").write_text('#!/bin/sh\necho "$@" > posted; cat "$5" >> posted\n')
    (folder / "gh").chmod(0o755)
    env = os.environ | {name: str(value) for name, value in workflow["env"].items()}
    env |= {"MODEL": "scripted/good", "ATTEMPTS": "1", "NUMBER": "7", "GITHUB_STEP_SUMMARY": "summary"}
    env["PATH"] = f"{folder}:{Path(sys.executable).parent}:{env['PATH']}"
    steps = {step["name"]: step["run"] for step in workflow["jobs"]["evaluate"]["steps"] if "run" in step}

    async def status(line):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec("bash", "-ec", line, cwd=folder, env=env, **pipes)
        return (await finish(process))[0]

    assert [await status(line) for name, line in steps.items() if name != "Install"] == [0, 5, 0]
    summary = (folder / "summary").read_text()
    assert (folder / "posted").read_text().startswith("pr comment 7 ")
    assert (folder / "posted").read_text().endswith(summary)
    assert "A lost: 2 problems" in summary
