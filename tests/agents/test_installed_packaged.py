"""Building an agent from its agent.toml, and running it."""

import asyncio
import json
import os
import re
import shutil
import signal
import zipfile
from contextlib import suppress

import psutil
import pytest

import evenhand
from evenhand import Cause, InputError, Recipe
from evenhand.agents.installed.sources import Sources
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.records.problem import Problem
from evenhand.runner.planning.sandboxes import HOW_TO_ANSWER
from tests.agents.installed import (
    EVERY,
    KEY,
    agent_toml,
    attempt,
    load,
    question,
    register,
    shared_builds,  # noqa: F401
    task,
)
from tests.real_parts import require
from tests.runs import right, start, until
from tests.sizes import full_size

NO_PYTHON = """FROM python:3.12-slim
RUN rm -rf /usr/bin/python* /usr/lib/python* /usr/local/bin/python* /usr/local/lib/python* \\
    /usr/lib/*/libsqlite3* /usr/lib/*/libssl* /usr/lib/*/libffi*
WORKDIR /app
"""
ABACUS = {
    "abacus.py": "WORD = 'done'\ndef main(): print(0)\n",
    "abacus-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: abacus\nVersion: 1.0\n",
    "abacus-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "abacus-1.0.dist-info/entry_points.txt": "[console_scripts]\nabacus = abacus:main\n",
    "abacus-1.0.dist-info/RECORD": "",
}
LOOKS_AROUND = """
import abacus, ctypes, json, os, sqlite3, ssl, subprocess, sys
def said(*command): return subprocess.run(command, capture_output=True, text=True).stdout.strip()
open("out.txt", "w").write(said(sys.executable, "-c", "import abacus; print(abacus.WORD)"))
libraries = [line.split()[-1] for line in open("/proc/self/maps") if ".so" in line]
build = os.path.realpath(os.path.dirname(sys.prefix))
print(json.dumps([build, libraries, said("sh", "-c", "command -v python3; env")]))
"""
CALLS = """
import json, os, sys, urllib.request as web
for model in sys.argv[1:]:
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello"}]}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
"""


@pytest.fixture
def abacus(tmp_path, monkeypatch):
    """A package that only the user's pip configuration leads to."""
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels/abacus-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in ABACUS.items():
            wheel.writestr(name, text)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return ["abacus==1.0"]


def looking(folder, pip):
    return agent_toml(folder / "agent", {"agent.py": LOOKS_AROUND}, pip=pip, command=["python", "{{folder}}/agent.py"])


async def test_an_agent_with_dependencies_runs_in_an_image_that_has_no_python(tmp_path, abacus):
    _, tried = await attempt(tmp_path, looking(tmp_path, abacus), "docker", task(tmp_path, NO_PYTHON))
    assert tried.outcome == "passed", tried
    assert "python" not in json.loads(tried.log)[2].lower().replace("python_", "")


@full_size
@pytest.mark.parametrize("sandbox", EVERY)
async def test_it_loads_only_its_own_libraries_and_its_commands_inherit_none_of_that(tmp_path, abacus, sandbox):
    _, tried = await attempt(tmp_path, looking(tmp_path, abacus), sandbox)
    build, libraries, inherited = json.loads(tried.snapshot.answer)
    assert any("libc.so" in path for path in libraries)
    assert all(path.startswith(f"{build}/") for path in libraries)
    _, plain = await attempt(tmp_path, "command:sh -c 'command -v python3; env'", sandbox)
    names, usual = (
        {line.split("=")[0] for line in text.splitlines()[1:]} for text in (inherited, plain.snapshot.answer)
    )
    assert names <= usual
    assert "evenhand-agent" not in inherited


async def test_a_node_agent_starts_its_own_node_again(tmp_path):
    require(os.environ.get("EVENHAND_TEST_AGENTS") and shutil.which("npm"), "needs npm, and EVENHAND_TEST_AGENTS set")
    again = "console.log(require('child_process').execFileSync(process.execPath, ['-p', 'process.version']) + '')"
    agent = agent_toml(tmp_path / "a", {"a.js": again}, node="22.23.3", command=["node", "{{folder}}/a.js"])
    _, tried = await attempt(tmp_path, agent)
    assert tried.log.strip() == "v22.23.3"


@full_size
async def test_a_packages_own_command_is_found_and_its_build_cannot_be_changed(tmp_path, abacus):
    _, tried = await attempt(tmp_path, agent_toml(tmp_path / "a", pip=abacus, command=["abacus"]))
    assert tried.outcome == "passed"
    _, tried = await attempt(tmp_path, agent_toml(tmp_path / "a", pip=abacus, command=["touch", "{{bin}}/abacus"]))
    assert re.search("Read-only|Permission denied", tried.detail)


@full_size
async def test_the_key_survives_a_rebuild_and_follows_the_folder(tmp_path, abacus, monkeypatch, capsys):
    agent = looking(tmp_path, abacus)
    first = await load(agent)
    monkeypatch.setenv("EVENHAND_HOME", str(tmp_path / ("a long way off" * 9)))
    capsys.readouterr()
    again = await load(agent)
    assert "Building the agent 'mine'" in capsys.readouterr().err
    assert (again.info, again.mounts != first.mounts) == (first.info, True)

    (tmp_path / "agent/agent.py").write_text("print(1)")
    assert (await load(agent)).info.build != first.info.build
    assert capsys.readouterr().err == ""


async def test_a_build_is_made_once_and_a_half_made_one_is_not_used(tmp_path):
    count, gate = tmp_path / "count", tmp_path / "gate"
    agent = agent_toml(tmp_path / "a", command=["true"], setup=[f"echo >> {count}; echo >> made", f"cat {gate}"])
    with pytest.raises(InputError, match=r"(?s)build failed.*exit status 1.*No such file"):
        await load(agent)
    gate.touch()
    one, other = await asyncio.gather(load(agent), load(agent))
    assert (one.info, count.read_text()) == (other.info, "\n\n")

    # As a kill leaves it.
    (one.mounts[0].host / "built").unlink()
    assert (await load(agent)).info == one.info
    assert (count.read_text(), (one.mounts[0].host / "made").read_text()) == ("\n\n\n", "\n")


@pytest.mark.parametrize("how", ["cancelled", signal.SIGTERM])
async def test_a_forecast_builds_nothing_and_a_stopped_build_leaves_no_process(tmp_path, how):
    noted = tmp_path / "pid"
    agent = agent_toml(tmp_path / "a", command=["true"], setup=[f"sleep 100 & echo $! > {noted}; wait"])
    benchmark = question(tmp_path, "Say 0")
    assert (await evenhand.forecast(Recipe(benchmark=benchmark, agent=agent))).units == 1
    assert not noted.exists()
    arguments = ("run", benchmark, "--agent", agent, "--sandbox", "local", "--out", tmp_path / "run")
    building = asyncio.create_task(load(agent)) if how == "cancelled" else await start(*arguments)
    await until(lambda: noted.exists() and noted.read_text())
    installer = psutil.Process(int(noted.read_text()))
    building.cancel() if how == "cancelled" else building.send_signal(how)
    with suppress(psutil.NoSuchProcess):
        await until(lambda: installer.status() == psutil.STATUS_ZOMBIE)
    await (asyncio.wait([building]) if how == "cancelled" else building.communicate())


def test_a_folder_that_changes_during_its_build_is_not_kept_under_its_old_hash(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/agent.py").write_text("old")
    sources = Sources.of(tmp_path / "a", tmp_path / "a")
    (tmp_path / "a/agent.py").write_text("new")
    with pytest.raises(InputError, match="changed while it was being built"):
        sources.copy(tmp_path / "copy")


async def test_only_allowed_variables_reach_the_build_and_the_agent(tmp_path, monkeypatch):
    for name, value in {"OPENAI_API_KEY": KEY, "SHADE": "teal", "OTHER": "mauve"}.items():
        monkeypatch.setenv(name, value)
    command = ["sh", "-c", 'echo "$COLOUR"; cat "$0/seen"', "{{folder}}"]
    agent = agent_toml(tmp_path / "a", {"a": ""}, setup="env > seen", command=command, env={"COLOUR": "{{env.SHADE}}"})
    with pytest.raises(InputError, match="give --allow-env SHADE"):
        await load(agent)
    _, tried = await attempt(tmp_path, agent, allow_env=["SHADE"])
    assert tried.log.startswith("teal\n")
    assert ("SHADE=teal" in tried.log, "mauve" in tried.log, KEY in tried.log) == (True, False, False)
    monkeypatch.setenv("OTHER", f"Bearer {KEY}")
    with pytest.raises(InputError, match="--allow-env OTHER: that variable holds a provider's API key"):
        await attempt(tmp_path, agent, allow_env=["SHADE,OTHER"])


async def test_a_folder_with_a_copy_of_the_answers_is_its_authors_to_decide(tmp_path):
    problems = [Problem(id="1", instruction="Which town has the warehouse?", solution="Tilburg")]
    files = {"old/quiz.csv": "The warehouse is in which town?,Tilburg", "facts.txt": "The warehouse town is Tilburg."}
    with pytest.raises(InputError, match=r"table in old/quiz\.csv\. In .* under exclude"):
        await load(agent_toml(tmp_path / "a", files, command=["true"]), problems=problems)
    for setting, given in (("exclude", False), ("keep", True)):
        agent = await load(agent_toml(tmp_path / "a", files, command=["true"], **{setting: "old"}), problems=problems)
        assert (agent.mounts[0].host / "folder/old/quiz.csv").exists() == given


async def test_a_folder_comes_without_secrets_tasks_and_runs(tmp_path):
    names = ["a.py", "b/c", ".env", ".git/HEAD", "v/pyvenv.cfg", "t/task.toml", "t/tests/x", "r/run.sqlite", "notes/d"]
    agent = agent_toml(tmp_path / "a", dict.fromkeys(names, ""), command=["true"], exclude=["notes/"])
    folder = (await load(agent)).mounts[0].host / "folder"
    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*")) == ["a.py", "b", "b/c"]

    with pytest.raises(InputError, match="could read the answers"):
        await load(agent, benchmark=str(tmp_path / "a/b/c"))
    (tmp_path / "outside").touch()
    (tmp_path / "a/link").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="link is a link"):
        await load(agent)


@pytest.mark.parametrize(
    ("keys", "detail"),
    [
        ({"command": ["echo", "0"], "smoke": ["sh", "-c", "echo no rg >&2; exit 1"]}, "smoke test.*no rg"),
        ({"command": ["no-such-program"]}, "no-such-program is no program here"),
    ],
)
async def test_a_failed_smoke_test_is_infrastructure(tmp_path, keys, detail):
    _, tried = await attempt(tmp_path, agent_toml(tmp_path / "a", **keys))
    assert (tried.outcome, tried.cause) == ("infrastructure", Cause.SANDBOX)
    assert re.search(detail, tried.detail)


@pytest.mark.parametrize(
    ("words", "text", "refusal"),
    [
        (["{{instruction}}"], "$(id) 'a'", None),
        (["--", "{{instruction}}"], "-v", None),
        (["--task={{instruction}}"], "@file", None),
        (["{{instruction}}"], "-v", "starts with -"),
        (["--", "{{instruction}}"], "@file", "starts with @"),
        (["{{instruction}}"], "long " * 40_000, "over 128 KiB"),
    ],
    ids=range(6),
)
async def test_an_instruction_is_one_argument_or_is_refused(tmp_path, words, text, refusal):
    agent = agent_toml(tmp_path / "a", command=["printf", "<%s>", *words])
    _, tried = await attempt(tmp_path, agent, benchmark=question(tmp_path, text))
    if refusal:
        assert (tried.outcome, refusal in tried.detail) == ("infrastructure", True)
    else:
        assert tried.snapshot.answer.endswith(f"{text}{HOW_TO_ANSWER}>")


async def test_a_system_prompt_arrives_or_is_refused(tmp_path):
    (tmp_path / "system.txt").write_text('Say "0".')
    files = {".config/a.json": '{"system": "{{system_prompt}}"}'}
    agent = agent_toml(tmp_path / "a", command=["cat", "{{home}}/.config/a.json"], files=files)
    _, tried = await attempt(tmp_path, agent, system_prompt=tmp_path / "system.txt")
    assert json.loads(tried.snapshot.answer) == {"system": 'Say "0".'}
    with pytest.raises(InputError, match="no way to receive --system-prompt"):
        await load(agent_toml(tmp_path / "a", command=["true"]), "Be brief.")


async def test_an_alias_goes_to_the_runs_model_a_side_model_to_itself_and_no_other_anywhere(tmp_path, monkeypatch):
    command = ["python3", "-c", CALLS, "{{model}}", "small-1", "critic", "large"]
    agent = agent_toml(tmp_path / "a", protocols=["chat"], command=command, aliases="small-*", side_models="lab/critic")
    async with ScriptedProvider(lambda request: Reply()) as provider:
        _, tried = await attempt(tmp_path, agent, setup_check=False, **register(provider, monkeypatch))
    assert [request.model for request in provider.requests] == ["m", "m", "critic"]
    assert tried.cause is Cause.FORBIDDEN_MODEL


async def test_a_protocol_that_the_provider_lacks_is_refused(tmp_path, monkeypatch):
    agent = agent_toml(tmp_path / "a", protocols=["responses"], command=["true"])
    async with ScriptedProvider(right) as provider:
        with pytest.raises(InputError, match="speaks responses, and the provider 'lab' has a URL only for chat"):
            await attempt(tmp_path, agent, **register(provider, monkeypatch, "chat"))
