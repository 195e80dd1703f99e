"""Tasks with several services."""

import asyncio
import tarfile

import pytest

from evenhand.records.box import Access, Environment
from evenhand.records.errors import SandboxError
from evenhand.sandbox.copying import CopySpec
from evenhand.sandbox.docker.host import Docker
from tests import dockers
from tests.dockers import REACH, docker, said, things_of

host, relay, engine_listener = dockers.host, dockers.relay, dockers.engine_listener

SHOP = """
x-base: &base
  image: python:3.12-slim
services:
  main:
    depends_on: {web: {condition: service_healthy}}
    environment:
      - GIVEN=${GIVEN}
      - PRICE=$$5
      - LEAKS=${OPENAI_API_KEY:-}${HOME:-}${DOCKER_HOST:-}${PATH:-}
      - DOCKER_HOST
    tmpfs: /scratch
    volumes: ["./data:/data", "./note:/note", "./note:/fixed:ro", "${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}"]
  web:
    <<: *base
    container_name: shop
    ports: ["8000:8000"]
    init: true
    working_dir: /data
    volumes: ["./data:/data"]
    command: python3 -m http.server 8000
    healthcheck: {test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/8000"], interval: 1s, retries: 60}
"""
GET = "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'"


def composed(folder, text, **settings):
    (folder / "docker-compose.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Environment("shop", context=folder, **{"image": "python:3.12-slim", **settings})


def shop(folder, **settings):
    (folder / "data").mkdir()
    (folder / "data" / "stock").write_text("3")
    (folder / "note").write_text("note")
    (folder / "Dockerfile").write_text("FROM python:3.12-slim\nWORKDIR /job")
    return composed(folder, SHOP, image=None, **settings)


async def test_two_boxes_of_one_task_share_nothing(host, relay, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-planted")
    given = 'a$b \\ "c" \'\n${HOME}'
    environment = shop(tmp_path, env={"GIVEN": "own", "OTHER": given})
    digests = dict(pair.split("=") for pair in (await host.prepare(environment)).split())
    assert digests.keys() == {"main", "web"} and digests["main"] != digests["web"]
    async with host.open(environment, Access(relay)) as box, host.open(environment, Access()) as other:
        assert await said(box, 'echo "$PWD|$GIVEN|$PRICE|$LEAKS$DOCKER_HOST|$OTHER"') == f"/job|own|$5||{given}"
        assert await said(box, "echo 2 > /data/stock; echo 2 >> /note; touch /scratch/a; cat /fixed") == "note"
        assert await said(box, f"{GET} {box.relay_url}; {GET} http://shop:8000/stock") == "relayed\n2"
        assert await said(other, f"{GET} http://web:8000/stock; cat /note") == "3\nnote"
        assert await box.changed() == ["/data/stock", "/note", "/scratch/a"]
        async with box.copied(CopySpec()) as (copy, _):
            seen = await said(
                copy, f"echo 1 > /data/stock; {GET} http://shop:8000/stock; cat /note /fixed; ls /scratch"
            )
            assert seen == "2\n\nnote2\nnotea"
        assert await said(box, "pwd", service="web") == "/data"
        await box.archive(["/data"], tmp_path / "tar", service="web")
        assert "->" not in docker("ps", "--format", "{{.Ports}}", "--filter", f"name={host._engine.mark}")
        with pytest.raises(SandboxError, match="no service 'db'"):
            await box.exec(["true"], service="db")
    with tarfile.open(tmp_path / "tar") as tar:
        assert tar.extractfile("data/stock").read() == b"2\n"
    assert [(tmp_path / name).read_text() for name in ("data/stock", "note")] == ["3", "note"]


async def test_with_the_network_off_only_the_services_are_reached(host, tmp_path, engine_listener):
    async with host.open(shop(tmp_path, network=True, env={"GIVEN": ""}), Access()) as box:
        networks = [name for name in things_of(host) if name.endswith(("_default", "-way-out"))]
        networks.sort(key=lambda name: name.endswith("_default"))
        subnets = docker("network", "inspect", "-f", "{{range .IPAM.Config}}{{.Subnet}}{{end}}", *networks)
        # The first address of each of the box's two networks, where the engine's own would be.
        gateways = [subnet.partition("/")[0].removesuffix("0") + "1" for subnet in subnets.split()]
        script = "; ".join([f"{REACH} web 8000", *(f"{REACH} {gateway} {engine_listener}" for gateway in gateways)])
        for network in (True, False):
            await box.connect(network)
            seen = await asyncio.gather(said(box, script), said(box, script, service="web"))
            assert [text.split() for text in seen] == [["True", str(network), "False"]] * 2


async def test_a_service_that_does_not_come_up_is_named_with_its_log(host, tmp_path):
    text = """services:
      main: {depends_on: {db: {condition: service_healthy}}}
      db:
        image: python:3.12-slim
        environment: {WHY: "${WHY}"}
        command: [sh, -c, "printenv WHY; exit 1"]
        healthcheck: {test: [CMD, "false"]}
    """
    with pytest.raises(SandboxError, match=r'(?s)did not start.*\bdb\b.*no "disk" \\ \$x'):
        async with host.open(composed(tmp_path, text, env={"WHY": 'no "disk" \\ $x'}), Access()):
            pass
    assert not things_of(host)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("services: {main: {privileged: true, pid: host}}", "`main.privileged`; `main.pid`"),
        ("x-a: &a {cap_add: [SYS_ADMIN]}\nservices: {db: {<<: *a}}", "db.cap_add"),
        ("services: {db: {devices: !override [/dev/null]}}", "db.devices"),
        ("services: {db: {network_mode: host}}", "db.network_mode: host"),
        ("services: {db: {volumes: ['/var/run/docker.sock:/s']}}", "db.volumes: /var/run/docker.sock"),
        ("services: {db: {volumes: ['../tests:/t']}}", "db.volumes: ../tests"),
        ("services: {db: {env_file: [link]}}", "db.env_file: link"),
        ("services: {db: {env_file: '${A:-../b}'}}", "db.env_file"),
        ("services: {db: {build: {network: host}}}", "db.build.network"),
        ("services: {db: {security_opt: ['seccomp=unconfined']}}", "db.security_opt"),
        ("services: {db: {networks: {a: {ipv4_address: 10.0.0.2}}}}", "db.networks.ipv4_address"),
        ("include: [../other.yaml]", "`include`"),
        ("volumes: {data: {driver_opts: {device: /}}}", "volumes.data.driver_opts"),
        ("networks: {a: {external: true}}", "networks.a.external"),
        ("secrets: {key: {environment: OPENAI_API_KEY}}", "secrets.key.environment"),
        ("services: {main: {}}\n---\nservices: {}", "a readable docker-compose.yaml"),
        ("services: [main]", "in Compose's format"),
        ("[" * 5000, "in Compose's format"),
        ("", "has `services`"),
    ],
    ids=lambda text: text[:30],
)
def test_what_would_reach_out_is_refused_by_name(tmp_path, text, named):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    assert named in Docker().lacks(composed(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_as_windows_saves_it_is_the_same(host, tmp_path, encoding):
    text = "services:\r\n  main:\r\n    privileged: false\r\n  db:\r\n    image: python:3.12-slim\r\n"
    assert (await host.prepare(composed(tmp_path, text.encode(encoding)))).startswith("db=sha256:")


@pytest.mark.parametrize(
    ("service", "named"),
    [
        ("{volumes: ['${CONTEXT_DIR}/..:/up']}", "main.volumes"),
        ("{network_mode: '${MODE:-host}'}", "main.network_mode: host"),
        ("{build: ..}", "main.build"),
        ("{environment: {A: '${NEEDED:?}'}}", "not valid.*NEEDED"),
    ],
)
async def test_what_only_compose_can_see_is_refused_before_anything_is_built(host, tmp_path, service, named):
    with pytest.raises(SandboxError, match=named):
        await host.prepare(composed(tmp_path, f"services: {{main: {service}}}"))
