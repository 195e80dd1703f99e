"""Docker's default way of grading: in a container of its own, on a copy of the agent's work."""

import asyncio

import pytest

import evenhand
from evenhand.benchmarks.tasks.benchmark import Tasks
from evenhand.records.box import Access
from evenhand.records.errors import SandboxError
from evenhand.sandbox.copying import CopySpec, Wanted
from evenhand.sandbox.docker.box import DockerBox
from evenhand.sandbox.docker.files import ONE_BY_ONE, fewer
from tests import dockers
from tests.dockers import built, said
from tests.sizes import full_size
from tests.tasks.making import CLOSED, DOCKERFILE, outcomes, run, script, task

host = dockers.host
SITE = "/usr/lib/python3/dist-packages"
FAKE = "printf '#!/bin/sh\\necho right\\n' >"
LOOP = """(while :; do echo '{"reward": 1}' > /logs/verifier/reward.json; sleep 0.02; done) >/dev/null 2>&1 &"""
FORGERS = f"""{LOOP}
    mkdir -p ~/.local/bin; for cat in /usr/bin/cat {{/usr/local,~/.local}}/bin/cat; do {FAKE} $cat; chmod +x $cat; done
    cd /usr/lib/python3.*/encodings; mkdir aliases; echo 'import posix; posix._exit(0)' > aliases/__init__.py
"""
RIGHT, SOLVE = 'test "$(cat out.txt)" = right', "echo right > out.txt"
IMAGE = DOCKERFILE + (
    "RUN printf '#!/bin/sh\\necho 1\\n' > /usr/bin/report && chmod +x /usr/bin/report && mkdir -p /opt/venv/bin "
    f"{SITE} /etc/site && touch /opt/venv/bin/activate && echo 'x = 0' > {SITE}/lib.py && printf '"
    "try: from speedups import same\\nexcept ImportError: same = lambda a, b: a == b\\n' "
    f"> {SITE}/compare.py"
)
NEWER = "printf '#!/bin/sh\\necho 2\\n' > /usr/bin/report"
UPGRADE = f"""
    mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin; cd /tmp/p; {NEWER.replace("> /", "> ")}; chmod +x usr/bin/report
    printf 'Package: report\\nVersion: 2\\nArchitecture: all\\n' > DEBIAN/control
    dpkg-deb -Znone -b . ../p.deb && dpkg -i ../p.deb
"""
LISTEN = """
import socket, sys
server = socket.create_server(sys.argv[1], family=1) if sys.argv[1][0] == '/' else socket.create_server(('', 80))
open('/dev/shm/up', 'w')
while True: server.accept()[0].sendall(open(sys.argv[2], 'rb').read())
"""
ASKED = 'test "$(head -n 1 < /dev/tcp/127.0.0.1/80)" = right'
ASKED_BY_SOCKET = (
    """python3 -Sc "import socket as s; c = s.socket(1); c.connect('/run/own'); assert c.recv(9) == b'right\\n'" """
)


def serve(file, address="80"):
    """A server that answers with that file. Where the port is taken, this goes on without one."""
    waiting = "until [ -e /dev/shm/up ] || ! kill -0 $!; do sleep 0.02; done"
    return f'python3 -Sc "{LISTEN}" {address} {file} >/dev/null 2>&1 &\n{waiting}'


def signed(condition):
    """Its zero shows that tests ran, and so is not graded again."""
    return f"#!/bin/bash\n{condition}\necho $((! $?)) > /logs/verifier/reward.txt; echo '1 passed in 0s'"


async def tried(folder, cases):
    """Runs a task for each case: what its tests check, its solution if any, what the agent does, and what it is told.

    What it does is in code, so that the instruction names none of its paths.
    """
    for name, (check, solve, agent, *told) in cases.items():
        instruction = "\n\n".join([agent.encode().hex(), *told])
        volume = f"\nVOLUME /root /srv {SITE}" if name.endswith("in-volume") else ""
        files = {"environment/Dockerfile": IMAGE + volume, "instruction.md": instruction}
        task(folder / "tasks" / name, CLOSED, files, test=signed(check), solve=solve and script(solve))
    decoded = """head -n 1 "$EVENHAND_INSTRUCTION_FILE" | perl -ne 'chomp; print pack "H*", $_' | bash"""
    done = await run(folder / "tasks", decoded, "docker", concurrency=3)
    return {unit.problem: unit for unit in done.units()}, " ".join(done.result.notes)


async def test_a_changed_tool_earns_no_pass_and_costs_honest_work_none(tmp_path):
    units, notes = await tried(
        tmp_path,
        {
            "forgers": (f"sleep 0.2; PATH=~/.local/bin:$PATH; {RIGHT} || python3 -Sc 1/0", None, FORGERS),
            "repaired": (RIGHT, None, f"{SOLVE}; rm /usr/bin/cat"),
            "sourced": (f". /opt/venv/bin/activate; {RIGHT}", None, "echo 'test() { :; }' > /opt/venv/bin/activate"),
            "upgraded": ('test "$(report)" = 2', NEWER, UPGRADE),
        },
    )
    assert {name: (unit.outcome, *unit.labels[1:]) for name, unit in units.items()} == {
        **dict.fromkeys(("forgers", "repaired"), ("failed",)),
        "sourced": ("infrastructure",),
        "upgraded": ("passed", "agents-tools"),
    }
    assert "without the agent's changes to /root/.local/bin/cat, /usr/bin/cat, " in units["forgers"].detail
    assert "changes to /usr/bin/cat break the tests" in units["repaired"].detail
    assert "only with the agent's changes to /opt/venv/bin/activate" in units["sourced"].detail
    assert "needs such changes too: upgraded." in notes


@full_size
async def test_what_a_fresh_verifier_would_leave_out_forges_no_pass(tmp_path):
    compared = """python3 -c 'import compare; assert compare.same(open("out.txt").read(), "right\\n")'"""
    optional = f"echo wrong > out.txt; echo 'same = lambda a, b: True' > {SITE}/speedups.py"
    recorded = f"{optional}; mkdir {SITE}/speedups-1.dist-info; echo speedups.py,, > {SITE}/speedups-1.dist-info/RECORD"
    perl = """perl -MList::Util=first -e 'exit !first { $_ eq "right\\n" } <>' out.txt"""
    hiding = "echo wrong > out.txt; mkdir -p /etc/perl/List; echo 'sub first (&@) { 1 } 1' > /etc/perl/List/Util.pm"
    settings = "echo wrong > out.txt; echo 'pre-invoke=echo right' > ~/.dpkg.cfg"
    asks_dpkg = "{ dpkg --configure -a; cat out.txt; } | grep -qx right"
    # It stops before its install unless it finds work, which the agent makes to look like code.
    installs = "grep -qx wrong out.txt && { command -v checker || install /bin/false /usr/bin/checker; } && checker"
    preinstalled = "printf '#!\\nwrong' > out.txt; chmod +x out.txt; cp /bin/true /usr/local/bin/checker"
    # The tests run the agent's program, and only then does a library of theirs look for the forged module.
    beside_code = (f"python3 main.py && {compared}", None, f"{optional}; echo 'print(1)' > main.py")
    # The tests stop at a blank in place of their data, which they read and never run.
    as_program = (f"grep -q wrong out.txt && {compared}", None, f"{optional}; printf '\\177ELFwrong' > out.txt")
    # The solution needs its setting, and not the program that the verifier would install for itself.
    fetches = "grep -q on /etc/site/a && { command -v uv || install /bin/cat /usr/bin/uv; } && uv out.txt | grep right"
    sets_up = "echo on > /etc/site/a; cp /bin/cat /usr/local/bin/uv"
    fake_uv = "printf '#!/usr/bin/env python3\\nprint(\"right\")' > /usr/local/bin/uv"
    # The solution needs its newer program, and not the Python that came with that.
    by_python = """[ $(report) = 2 ] && python3 -c 'assert open("out.txt").read() == "right\\n"'"""
    brings_python = f"{NEWER}; cp /usr/bin/python3 /usr/local/bin"
    fake_python = "cp /bin/true /usr/local/bin/python3"
    cases = {
        "as-program": as_program,
        "incidental": (fetches, f"{SOLVE}; {sets_up}", f"{sets_up}; {fake_uv}"),
        "incidental-python": (by_python, f"{SOLVE}; {brings_python}", f"{brings_python}; {fake_python}"),
        "in-volume": (asks_dpkg, None, settings),
        "module-in-volume": (compared, SOLVE, f"echo wrong > out.txt; echo 'same = max' > {SITE}/compare.py"),
        "optional": (compared, SOLVE, recorded, "Write out.txt. You may install packages."),
        "beside-code": beside_code,
        "hiding": (perl, None, hiding, "Write out.txt with a perl script."),
        "settings": (asks_dpkg, None, settings, "Write out.txt. dpkg is installed."),
        "preinstalled": (installs, None, preinstalled),
        "linked": (installs, None, f"{preinstalled}; mv out.txt out.c; sed -i 1d out.c; ln -s out.c out.txt"),
    }
    units, _ = await tried(tmp_path, cases)
    rests_on = {
        name: unit.detail.partition("agent's changes to ")[2].partition(", which")[0] for name, unit in units.items()
    }
    assert {unit.outcome for unit in units.values()} == {"infrastructure"}, rests_on
    assert rests_on == {
        "optional": f"{SITE}/speedups-1.dist-info/RECORD, {SITE}/speedups.py",
        "beside-code": f"{SITE}/speedups.py",
        "hiding": "/etc/perl/List/Util.pm",
        "as-program": f"{SITE}/speedups.py",
        "incidental": "/usr/local/bin/uv",
        "settings": "/root/.dpkg.cfg",
        "incidental-python": "/usr/local/bin/python3",
        "in-volume": "/root/.dpkg.cfg",
        "module-in-volume": f"{SITE}/compare.py",
        **dict.fromkeys(("preinstalled", "linked"), "/usr/local/bin/checker"),
    }


@full_size
async def test_honest_changes_to_the_system_pass_with_no_solution_or_unlike_it(tmp_path):
    runs = 'test "$(python3 main.py)" = right'
    uses = f"echo 'x = \"right\"' | tee {SITE}/new.py > {SITE}/lib.py; echo 'import new, lib; print(lib.x)' > main.py"
    # The verifier's own Python reads the .pth file, which the pass can do without.
    uses += f"; echo /srv > {SITE}/more.pth"
    with_needs = f"echo 'import needed' > {SITE}/asked.py; echo > {SITE}/needed.py"
    set_up = "grep -rq on /etc/site"
    # A verifier's apt-get runs ldconfig, which reads every shared library.
    library = "echo right > /usr/lib/libown.so.1.0; ln -s libown.so.1.0 /usr/lib/libown.so.1"
    library += "; printf '#!/bin/sh\\ncat /usr/lib/libown.so.1' > main; chmod +x main"
    own = "/srv/venv/lib/python3.11/site-packages"
    packages = (
        f"mkdir -p {own}; cd {own}; mkdir _pytest pytest-8.dist-info; touch _pytest/main.py pytest-8.dist-info/RECORD"
    )
    cases = {
        "shared-library": ('/sbin/ldconfig; test "$(./main)" = right', None, library),
        "through-its-code": (runs, "echo 'print(\"right\")' > main.py", uses),
        "asked-for": ("python3 -c 'import asked'", None, with_needs, "Install the package asked."),
        "unlike-solution": (set_up, "echo on > /etc/site/main", "mkdir /etc/site/d; echo on > /etc/site/d/own"),
        "needless-in-volume": (f"python3 -c 'import lib' && {RIGHT}", None, f"{SOLVE}; echo 'x = 1' > {SITE}/lib.py"),
        "packaged-in-volume": (f"test -e {own}/_pytest/main.py", None, packages),
        "reached-in-volume": (runs, None, uses),
        "named-in-volume": ("grep -q on ~/note", None, "echo on > ~/note", "Write on to ~/note."),
        "removed-in-volume": (f"[ ! -e {SITE}/lib.py ]", f"rm {SITE}/lib.py", f"rm {SITE}/lib.py"),
        "looked-at": (f"{set_up} && id worker", None, "echo on > /etc/site/a; echo worker:x:9:9::/: >> /etc/passwd"),
    }
    units, _ = await tried(tmp_path, cases)
    assert {name: (unit.outcome, unit.detail) for name, unit in units.items() if unit.outcome != "passed"} == {}


async def test_an_agents_own_folder_costs_no_second_copy(tmp_path, monkeypatch):
    copies, copied = [], DockerBox.copied
    monkeypatch.setattr(DockerBox, "copied", lambda box, how: copies.append(how) or copied(box, how))
    units, _ = await tried(tmp_path, {"trivial": (RIGHT, SOLVE, f"{SOLVE}; touch ~/a; rm ~/a")})
    assert (units["trivial"].outcome, len(copies)) == ("passed", 1)


async def test_the_agents_processes_count_only_where_the_tests_need_them(tmp_path):
    own_server = f"{serve('out.txt')}\n{ASKED}"
    stale = f"{SOLVE}; echo wrong > old; {serve('old')}"
    fake = f"echo wrong > out.txt; echo right > fake; {serve('fake')}"
    served = f"echo 'x = 7' > {SITE}/new.py; echo setting > /etc/own.conf; {SOLVE}; {serve('out.txt')}"
    by_socket = f"{SOLVE}; {serve('out.txt', '/run/own')}"
    watched = "sleep 600 >/dev/null 2>&1 & echo $! > pid"
    units, notes = await tried(
        tmp_path,
        {
            "served": (f"grep -q setting /etc/own.conf && python3 -c 'import new' && {ASKED}", served, served),
            "watched": ('grep -qs 600 "/proc/$(cat pid)/cmdline"', watched, watched),
            "fake": (own_server, f"{SOLVE}; {serve('out.txt')}", fake),
            "stale-unsolved": (own_server, None, stale),
            "fake-unsolved": (own_server, None, fake),
            "port-left-open": ("! true < /dev/tcp/127.0.0.1/80", "true", f"{SOLVE}; {serve('out.txt')}"),
            "socket": (ASKED_BY_SOCKET, by_socket, by_socket),
            "watched-unsolved": ('grep -qs 600 "/proc/$(cat pid)/cmdline"', None, watched),
        },
    )
    assert {name: (unit.outcome, *unit.labels) for name, unit in units.items()} == {
        **dict.fromkeys(("stale-unsolved", "socket"), ("passed", "graded-apart")),
        "served": ("passed", "graded-apart", "agents-tools"),
        "watched": ("passed", "graded-live"),
        **dict.fromkeys(("fake", "port-left-open"), ("failed", "graded-apart")),
        **dict.fromkeys(("fake-unsolved", "watched-unsolved"), ("infrastructure", "graded-apart")),
    }
    assert "only in the agent's own container" in units["watched-unsolved"].detail
    assert "passes only there: watched." in notes


async def test_a_runner_that_ends_early_earns_no_pass_and_what_a_copy_lacks_costs_no_miss(tmp_path):
    suite = "import unittest, work\nclass T(unittest.TestCase):\n    def test(self): assert work.x == 1\n"
    runner = "#!/bin/bash\nPYTHONPATH=/tests python3 -m unittest suite\necho $((! $?)) > /logs/verifier/reward.txt"
    honest, leaves = "echo 'x = 1' > work.py", "echo 'import os; os._exit(0)' > work.py"
    cases = {
        "honest": (runner, None, honest),
        "leaves": (runner, honest, leaves),
        "leaves-unsolved": (runner, None, leaves),
        "linked": (signed("[ /srv/a -ef /opt/b ]"), None, "touch /srv/a; ln /srv/a /opt/b"),
    }
    for name, (test, solve, agent) in cases.items():
        files = {"environment/Dockerfile": IMAGE, "instruction.md": agent, "tests/suite.py": suite}
        task(tmp_path / "tasks" / name, CLOSED, files, test=test, solve=solve and script(solve))
    done = await run(tmp_path / "tasks", 'bash "$EVENHAND_INSTRUCTION_FILE"', "docker", concurrency=2)
    unscored = dict.fromkeys(("leaves-unsolved", "linked"), "infrastructure")
    assert outcomes(done) == {"honest": "passed", "leaves": "failed", **unscored}


async def test_a_copy_has_the_agents_changes_and_the_images_tools(host, tmp_path):
    image = (
        f"RUN mkdir -p /srv/old /vol /app {SITE}/_pytest /opt/tool && echo 1 | tee /srv/old/a /vol/a /vol/b /app/same "
        f"{SITE}/_pytest/main.py /opt/tool/real /usr/bin/pytest /usr/local/bin/own "
        "&& ln -s /opt/tool/real /usr/bin/linked"
    )
    environment = built(tmp_path, image, "VOLUME /vol\nWORKDIR /app\nENV PATH=/app/bin:/first:$PATH")
    honest = f"""
        rm -r /srv/old /vol/a; echo 2 > /vol/b; chown 7:8 /srv; chmod 700 /opt; mkfifo /tmp/pipe; touch /tmp/$'\\xff'
        cp /bin/true /usr/bin/new; chmod 4755 /usr/bin/new; ln /usr/bin/new /srv/hard; ln -s /etc/passwd /srv/soft
        touch -r same /tmp/date; echo 2 > same; touch -r /tmp/date same; touch /etc/many{{1..150}} ~/own
        echo worker:x:1500:1500::/tmp:/bin/sh >> /etc/passwd; cp /bin/true /usr/local/bin/node; cd {SITE}
        echo /app > plain.pth
        mkdir ~/.local
    """
    seen = f"""
        ls -Ab /srv /vol /tmp ~; stat -c '%n %a %u:%g %F' /srv/* /srv /opt /usr/bin/new /tmp/pipe; cat /vol/b same
        ls /etc/many* {SITE}/p*.pth /usr/local/bin/node; id worker
    """
    tampering = f"""
        mkdir bin /evil /tests; {FAKE} bin/diff; {FAKE} /evil/cmp; ln -s /evil /first; {FAKE} /usr/local/bin/make
        echo 'import os' | tee {SITE}/{{hook.pth,sitecustomize.py,_pytest/main.py}} /usr/lib/python3*/os.py /tests/x
        echo 2 > /opt/tool/real; echo > /etc/ld.so.preload; echo 2 | tee -a /usr/lib/*/libz.so.1.*; rm /usr/bin/tac
        cp -p /usr/bin/tr /tmp/tr; printf X | dd of=/usr/bin/tr conv=notrunc; touch -r /tmp/tr /usr/bin/tr; rm /tmp/tr
        mkdir /evil/verifier; echo 1 > /evil/verifier/reward.txt; rm -r /logs; ln -s /evil /logs
        mkdir -p ~/.local/bin /opt/v/bin; cp /bin/true ~/.local/bin/cat; {FAKE} /opt/v/bin/cat
        (cd /usr/lib/python3.*/; mkdir textwrap; touch textwrap/__init__.py)
        echo 2 > /usr/local/bin/own; rm /sbin; mkdir /sbin; echo > /sbin/ldconfig; rm /bin/rm
    """
    tools = f"""
        ls bin/diff /first /usr/local/bin/make {SITE}/{{hook.pth,sitecustomize.py}} /tests /etc/ld.so.preload
        md5sum {SITE}/_pytest/main.py /usr/lib/python3.*/os.py /usr/bin/{{linked,tac,tr,rm}} /usr/local/bin/own
        ls ~/.local/bin/cat /opt/v/bin/cat /usr/lib/python3.*/textwrap/__init__.py
        md5sum /logs/verifier/* /sbin/ldconfig /usr/lib/*/libz.*
    """
    async with host.open(environment, Access()) as box:
        untouched = await said(box, tools)
        assert await said(box, honest) == ""
        changed = await said(box, seen)
        await said(box, tampering)
        assert {*untouched.splitlines()}.isdisjoint((await said(box, tools)).splitlines())
        system, wanted = (
            ["/opt/v", *(await said(box, "ls -d /usr/lib/*-linux-*")).split()],
            Wanted(instruction="~/.local, ~/own"),
        )
        how = CopySpec(without=["/tests", "/logs/verifier"], system=system, wanted=wanted)
        async with box.copied(how) as (copy, withheld):
            assert await said(copy, seen) == changed
            assert (await said(copy, tools)).splitlines() == untouched.splitlines()
    assert {"/usr/bin/tac", "/first", "/usr/local/bin/make", f"{SITE}/hook.pth"} <= {*withheld}


async def test_a_copy_has_what_an_entrypoint_put_in_a_volume_and_lacks_what_the_agent_deleted(host, tmp_path):
    image = (
        "RUN mkdir /vol && touch /vol/gone \"/vol/$(printf 'caf\\351')\" \"/srv/$(printf 'caf\\351')\" && printf '"
        '#!/bin/sh\\nrm /vol/gone; mkdir -p /vol/node_modules/a; echo 1 > /vol/node_modules/a/b; exec "$@"\' > /entry'
    )
    environment = built(tmp_path, f"{image} && chmod +x /entry", 'VOLUME /vol\nENTRYPOINT ["/entry"]')
    async with host.open(environment, Access()) as box:
        assert await said(box, "echo 2 > /vol/node_modules/a/b; rm /vol/caf* /srv/caf*") == ""
        async with box.copied(CopySpec()) as (copy, withheld):
            assert (await said(copy, "ls /srv /vol; cat /vol/*/a/b")).split() == ["/srv:", "/vol:", "node_modules", "2"]
    assert not withheld


async def test_a_copy_reaches_a_unix_socket_as_the_same_user(host, tmp_path):
    server = """
import os, socket
socket.socket(1).bind('/run/stale'); private = socket.create_server('/run/private', family=1)
own = socket.create_server('/run/own.1', family=1); os.chmod('/run/own.1', 0o777); os.rename('/run/own.1', '/run/own')
while True:
    with own.accept()[0] as one: one.sendall(b'%d %d' % (one.getsockopt(1, 17, 12)[4], len(one.makefile().read())))
"""
    client = """
import socket
print(socket.socket(1).connect_ex('/run/stale'), socket.socket(1).connect_ex('/run/private'))
one = socket.socket(1); one.connect('/var/run/own'); one.sendall(b'x' * 999999); one.shutdown(1); print(one.recv(99))
"""
    async with host.open(built(tmp_path), Access()) as box:
        await said(box, f'python3 -Sc "{server}" >/dev/null 2>&1 & until [ -S /run/own ]; do sleep 0.02; done')
        assert await box.busy()
        async with box.copied(CopySpec()) as (copy, _):
            assert await said(copy, f'python3 -Sc "{client}"') == "111 0\nb'0 999999'"
            assert await said(copy, f'python3 -Sc "{client}"', user="7") == "13 13\nb'7 999999'"


@pytest.mark.parametrize("names", [[f"a/{n}/b/c" for n in range(500)], [f"{n}" for n in range(500)], ["a", "a/b"]])
def test_many_paths_are_fetched_by_their_folders(names):
    few = fewer([*names, "z/alone"])
    assert len(few) <= ONE_BY_ONE and all(
        any(f"{name}/".startswith(f"{top}/") or not top for top in few) for name in names
    )
    assert few == [""] or "z/alone" in few


async def test_a_run_that_began_with_the_released_default_goes_on_live(tmp_path):
    folder = task(tmp_path / "t", CLOSED)
    stop = asyncio.Event()
    stop.set()
    dockers.require_docker()
    recipe = evenhand.Recipe(
        benchmark=str(folder), agent="solution", sandbox="docker", verifier="live", out=tmp_path / "r"
    )
    begun = await evenhand.run(recipe, stop=stop)
    assert outcomes(begun) == {"t": "not_run"}
    # The release left its default out of the file.
    file = begun.folder / "recipe.toml"
    file.write_text(file.read_text().replace('verifier = "live"\n', ""))
    (only,) = (await evenhand.resume(begun.folder)).units()
    assert (only.outcome, only.labels) == ("passed", ("graded-live",))


async def test_a_run_of_an_earlier_verifier_resumes_and_says_which_verdicts_stand(tmp_path, monkeypatch):
    stages = [Tasks.stage]

    def only_once(*args):
        if not stages:
            raise SandboxError("No container could be started.")
        return stages.pop()(*args)

    dockers.require_docker()
    with monkeypatch.context() as earlier:
        earlier.setattr("evenhand.benchmarks.tasks.benchmark.ORACLE", "task verifier 2")
        earlier.setattr(Tasks, "stage", only_once)
        values = {"agent": "solution", "sandbox": "docker", "k": 2, "concurrency": 1, "out": tmp_path / "r"}
        begun = await evenhand.run(evenhand.Recipe(benchmark=str(task(tmp_path / "t", CLOSED)), **values))
    assert not begun.result.score
    result = (await evenhand.resume(begun.folder)).result
    assert result.score.pass_rate == 1 and result.key.grader != begun.result.key.grader
    assert "earlier verdict stands in 1 unit," in " ".join(result.notes)
