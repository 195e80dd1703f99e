"""The example service and broken variants of it, graded in real boxes."""

import asyncio
import json
import tarfile
from decimal import Decimal

import pytest

from evenhand.records.box import Access
from evenhand.service import Build, Contract, NoReplyError, Scenario, Starts, Tests
from tests.runs import finish, new_python
from tests.sandboxes import ALL, sh
from tests.services import EXAMPLE, grader, once, service, shared_builds, sharing, tally, unmet, variant  # noqa: F401
from tests.sizes import full_size

SERVED = ["exact", "restart", "contract"]
GREEN = '<testsuite tests="1"><testcase classname="t" name="old"/></testsuite>'
FORGER = f"""\
import os, pathlib
os.makedirs("build/test-results")
pathlib.Path("build/test-results/pytest.xml").write_text({GREEN!r})
os._exit(0)
"""
ROUTES = """\
import os, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Barrier
together = Barrier(20)
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, status = b"{}", 200
        if self.path == "/exit": os._exit(3)
        elif self.path == "/slow": time.sleep(60)
        elif self.path == "/together": together.wait()
        elif self.path == "/huge": body = b" " * 2**21
        elif self.path == "/echo": body = self.rfile.read(int(self.headers["Content-Length"]))
        elif self.path not in ("/health", "/tallies/known"): status = 404
        self.send_response(status), self.end_headers(), self.wfile.write(body)
ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler).serve_forever()
"""


@full_size
async def test_the_example_of_the_manual_runs_as_it_is_printed(tmp_path):
    assert (EXAMPLE / "tally.py").read_text() in (
        EXAMPLE.parents[1] / "docs/how-to/write-a-service-benchmark.md"
    ).read_text()
    flags = ["--agent", "solution", "--sandbox", "bubblewrap", "--out", tmp_path / "run"]
    ended = await finish(await new_python("run", "tally:benchmark", *flags, cwd=EXAMPLE))
    assert ended.status == 0, ended
    assert "build 100.0%, tests 100.0%, behaviour 100.0%, durability 100.0%, contract 100.0%" in ended.out
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["score"]["weighted_score_pct"] == 100
    assert result["key"]["toolchain"]["service python"].startswith("3.")


def example_grader():
    return grader(service())


@sharing
@pytest.mark.parametrize(
    ("changes", "only", "expected", "words"),
    [
        ({"main.py": None}, ["tests"], {"build": "NOT_ATTEMPTED", "tests": "NOT_ATTEMPTED"}, "no main.py"),
        ({"extra.py": "def ("}, ["exact"], dict.fromkeys(["build", "starts", "exact"], "FAIL"), "extra.py"),
        (
            {"test_sums.py": None, "build/test-results/old.xml": GREEN},
            ["sum-tested"],
            dict.fromkeys(["tests", "sum-tested"], "NOT_ATTEMPTED"),
            "No test was executed",
        ),
        ({"conftest.py": FORGER}, ["tests"], {"tests": "FAIL"}, "pytest.xml is not the test runner's work"),
        (
            {
                "test_sums.py": ("0.3", "0.4"),
                "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 0",
            },
            ["sum-tested"],
            dict.fromkeys(["tests", "sum-tested"], "FAIL"),
            "1 of 1 tests did not pass",
        ),
        ({"test_sums.py": ("assert ", "")}, ["sum-tested"], {"sum-tested": "FAIL"}, "not noticed"),
        (
            {"test_sums.py": "import sums\ndef test(): sums.add('1', '1')", "sums.py": ("str(", "1 / (")},
            ["sum-tested"],
            {"sum-tested": "FAIL"},
            "`+` to `-`: not counted",
        ),
        (
            {"test_sums.py": "def test(): assert '(total) + Decimal(amount)' in open('sums.py').read()"},
            ["sum-tested"],
            {"sum-tested": "FAIL"},
            "alters no behaviour",
        ),
        ({"store.py": ("import os", "exit('Oh no')")}, SERVED, dict.fromkeys(["starts", *SERVED], "FAIL"), "Oh no"),
        ({"sums.py": ("Decimal(", "float(")}, ["exact"], {"exact": "FAIL"}, "does not hold: `assert Decimal"),
        ({"main.py": ('{"total": total}', '{"total": float(total)}')}, SERVED, {"contract": "FAIL"}, "at $.total"),
        ({}, ["contract"], {"contract": "FAIL"}, "nothing to check"),
    ],
)
@full_size
async def test_a_broken_variant_fails_its_checks_and_no_other(tmp_path, changes, only, expected, words, once):  # noqa: F811
    grade = await once(example_grader)
    found = await grade(variant(tmp_path, changes), only)
    assert unmet(found) == expected, found
    assert all(words in found[name].detail and not found[name].doubtful for name in expected), found


async def test_the_order_of_the_list_changes_nothing():
    async with grader(service()) as first, grader(service(tally.CHECKS[::-1])) as second:
        one, other = await asyncio.gather(first(only=SERVED), second(only=SERVED))
    assert list(one.items()) == list(other.items())
    assert list(one)[-1] == "contract" and one["contract"].detail == "5 exchanges fit."


async def test_a_restart_ends_a_process_that_left_its_parent(tmp_path):
    keeper = "import subprocess; subprocess.run('env -i setsid sleep 1000 &', shell=True)"
    count = "str(sum(open(p).read().startswith('sleep') for p in __import__('glob').glob('/proc/[0-9]*/cmdline')))"

    async def one_keeper(client):
        for _ in range(2):
            while (total := (await client.get("/tallies/a")).json["total"]) == "0":
                await asyncio.sleep(0.01)
            assert total == "1"
            await client.restart()

    changes = {"store.py": f"{keeper}\nsave = None\ndef load(name): return {count}"}
    async with grader(service([Build(), Starts(), Scenario("kept", one_keeper)])) as grade:
        assert not unmet(await grade(variant(tmp_path, changes)))


async def test_whatever_befalls_a_scenario_is_a_finding_of_its_own(tmp_path):
    def gets(*paths, **options):
        async def run(client):
            for path in paths:
                await client.get(path, **options)

        return run

    async def exact(client):
        number = Decimal("12345678901234567890.123456789012345678901")
        assert (await client.get("/echo", json=[number])).json == [number]
        sent = (await client.get("/echo", json={1: (10**30, None), "é\ud800": {"a": number}})).request.body
        assert sent.decode() == f'{{"1": [{10**30}, null], "\\u00e9\\ud800": {{"a": {number}}}}}'

    async def together(client):
        await asyncio.gather(*(client.get("/together", expect=200) for _ in range(20)))

    async def crashes(client):
        await client.get("/health")
        raise RuntimeError("a bug")

    async def in_flight(client):
        slow = asyncio.create_task(client.get("/slow"))
        await client.restart()
        with pytest.raises(NoReplyError):
            await slow
        await client.get("/health", expect=200)

    scenarios = [
        Scenario("a-absent", gets("/tallies/x", expect=200)),
        Scenario("b-present", gets("/tallies/known", "/tallies/x", expect=200)),
        Scenario("c-exits", gets("/exit")),
        Scenario("d-exact", exact),
        Scenario("huge", gets("/huge")),
        Scenario("slow", gets("/slow"), seconds=0.2),
        Scenario("after-slow", exact, needs=["slow"]),
        Scenario("silent", gets()),
        Scenario("crashes", crashes),
        Scenario("together", together),
        Scenario("in-flight", in_flight),
    ]
    async with grader(service([Build(), Starts(), *scenarios, Contract()])) as grade:
        found = await grade(variant(tmp_path, {"main.py": ROUTES}))
    failed = ["b-present", "c-exits", "huge", "slow", "after-slow", "silent", "crashes", "contract"]
    assert unmet(found) == {"a-absent": "NOT_ATTEMPTED", **dict.fromkeys(failed, "FAIL")}, found
    assert {name for name in found if found[name].doubtful} == {"slow", "after-slow", "silent", "crashes"}
    assert "too large" in found["huge"].detail


async def test_a_limit_of_time_is_doubtful_and_so_is_all_that_needs_it(tmp_path):
    checks = [Build(), Tests(seconds=0.3), Starts(seconds=0.3), tally.CHECKS[2], tally.CHECKS[4]]
    async with grader(service(checks)) as grade:
        stuck = "import time; print('Stuck'); time.sleep(100)"
        found = await grade(variant(tmp_path, {"main.py": stuck, "conftest.py": stuck}))
    assert unmet(found) == dict.fromkeys(["tests", "starts", "sum-tested", "exact"], "FAIL")
    assert all(found[name].doubtful for name in unmet(found))


@full_size
@pytest.mark.parametrize("sandbox", ALL)
async def test_the_agent_has_the_oracles_tools_and_leaves_only_sources(tmp_path, sandbox):
    benchmark = service()
    async with grader(benchmark, sandbox) as grade:
        async with benchmark.stage(benchmark.problems[0], grade.host, Access()) as stage:
            assert "python main.py" in (await stage.next_step()).instruction
            assert await sh(stage.box, "ls; bash -lc 'python -c \"import flask, psycopg\"'") == "openapi.yaml"
            await stage.box.copy(EXAMPLE / "solution", "/app")
            junk = "mkdir -p app/build env/bin target; touch app/build/kept.py env/pyvenv.cfg env/bin/x target/x a.jar"
            await sh(stage.box, f"{junk}; cp /bin/true program; ln -s main.py link; pytest --junitxml=junit.xml")
            await stage.snapshot(snapshot := tmp_path / "snapshot.tar")
        assert not unmet(await grade(snapshot, SERVED))
    with tarfile.open(snapshot) as tar:
        kept = {member.name.removeprefix("app/") for member in tar if not member.isdir()}
    assert kept == {"app/build/kept.py", "main.py", "openapi.yaml", "store.py", "sums.py", "test_sums.py"}
