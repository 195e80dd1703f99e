"""The shipped Dockerfile and Compose file, on the test engine."""

import json
import os
import random
import secrets
import shutil
import subprocess
import time

import pytest

from tests.deploy.standins import BASE, ROOT, base_images
from tests.dockers import docker
from tests.real_parts import require_docker

TOKEN = secrets.token_urlsafe()
# The engine's loopback is in a network namespace of its own, so requests are made from a container there.
CLIENT = """
import http.client, json, sys
for line in sys.stdin:
    try:
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=120)
        connection.request(*json.loads(line))
        reply = connection.getresponse()
        print(json.dumps([reply.status, reply.read().decode()]), flush=True)
    except ConnectionError:
        print('[0, ""]', flush=True)
"""
# It needs all that a sibling can be given: a build from the disk, packages that only the image has, and the relay.
AGENT = """
import json, os, subprocess, urllib.request
import tomli_w

def solve(task):
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    body = {"model": task.model, "messages": [{"role": "user", "content": task.instruction}], "tools": tools}
    headers = {"content-type": "application/json", "authorization": f"Bearer {task.api_key}"}
    request = urllib.request.Request(f"{task.base_url}/chat/completions", json.dumps(body).encode(), headers)
    (call,) = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["tool_calls"]
    subprocess.run(["bash", "-c", json.loads(call["function"]["arguments"])["command"]], check=True)
    assert not any(map(os.path.exists, OURS)), "This is not a container of its own."
"""


@pytest.fixture
def deployed(tmp_path):
    """Yields the folder of data, a way to ask the server, and its container."""
    require_docker()
    checkout, data, port = tmp_path / "checkout", tmp_path / "data", random.randrange(20_000, 30_000)
    project = f"evenhand-test-{port}"
    data.mkdir()
    shutil.copytree(ROOT / "src", checkout / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(os.path.isfile, ROOT.iterdir()):
        shutil.copy(file, checkout)
    socket = os.environ["DOCKER_HOST"].removeprefix("unix://")
    settings = {"EVENHAND_TOKEN": TOKEN, "EVENHAND_DATA": data, "EVENHAND_PORT": port, "DOCKER_SOCKET": socket}
    (checkout / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    # A variable of the shell's would win over .env.
    env = {name: value for name, value in os.environ.items() if name not in settings}

    def compose(*arguments):
        command = ["docker", "compose", "--project-name", project, *arguments]
        ran = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True, check=False)
        assert not ran.returncode, ran.stdout + ran.stderr
        return ran.stdout

    def ask(method, path, body=None, token=TOKEN):
        headers = {"content-type": "application/json", "authorization": f"Bearer {token}"}
        print(json.dumps([method, path, body and json.dumps(body), headers]), file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    try:
        compose("build", *(f"--build-arg={name}={image}" for name, image in base_images(tmp_path).items()))
        compose("up", "--detach")
        server = compose("ps", "--all", "--quiet").strip()
        command = ["docker", "run", "--rm", "-i", "--network=host", BASE, "python3", "-c", CLIENT, str(port)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
            while not ask("GET", "/login")[0]:
                assert docker("inspect", "--format={{.RestartCount}}", server) == "0", "The server did not start."
                time.sleep(1)
            yield data, ask, server
    finally:
        print(compose("logs"))
        compose("down")
        subprocess.run(["docker", "rmi", f"{project}-evenhand"], capture_output=True, check=False)


@pytest.mark.timeout(600)
def test_the_image_runs_a_job_in_a_sibling_container(deployed):
    data, ask, server = deployed
    ours = [str(data), "/usr/src/evenhand"]
    (data / "my_agent.py").write_text(f"{AGENT}\nOURS = {ours}\n")
    job = {"benchmark": "starter", "include": ["greet"], "sandbox": "docker", "max_usd": "1"}
    job |= {"agent": "my_agent:solve", "model": "scripted/perfect"}

    assert ask("POST", "/api/v1/jobs", job, token="another")[0] == 401
    status, said = ask("POST", "/api/v1/jobs", job)
    assert status == 202, said
    while (now := json.loads(ask("GET", "/api/v1/jobs/1")[1]))["state"] in ("queued", "starting", "running"):
        time.sleep(1)

    assert now["state"] == "done", now
    (folder,) = (data / "runs").iterdir()
    result = json.loads((folder / "result.json").read_text())
    assert result["score"]["pass_rate"] == 1, (folder / "units.jsonl").read_text()
    assert result["key"]["sandbox"] == "docker"
    assert float(result["budget"]["spent_usd"]) > 0
    assert ask("GET", f"/runs/{now['run']}")[0] == ask("GET", "/static/app.css")[0] == 200
    assert not list((data / "tmp").iterdir())
    # The token and the keys of .env are in no layer.
    assert ".env" not in docker("exec", server, "ls", "-a", "/usr/src/evenhand").split()
