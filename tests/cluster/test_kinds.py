"""Each kind of benchmark and agent gives on a worker what it gives on one machine."""

import secrets

import evenhand
from evenhand.options.experiment import Experiment
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.sandbox.docker.host import Docker
from tests.agents.installed import agent_toml
from tests.clusters import cluster
from tests.conversations import shop
from tests.conversations.test_holding import COMMAND
from tests.dockers import built, docker, host  # noqa: F401
from tests.reviews.letters import believing, is_self_review, rating
from tests.runs import outcomes, recipe, right
from tests.sandboxes import require_sandbox
from tests.sizes import full_size
from tests.steps import tiny


def stepping(request):
    if request.model == "r":
        return rating(request, 70)
    if is_self_review(request):
        return believing(correct=0.9)
    return tiny.doing(b=lambda request: tiny.bash("touch b.txt"))(request)


def essence(run):
    def of(unit):
        steps = [(step.id, step.status, step.ended) for step in run.tries(unit.id)[-1].steps]
        reviews = unit.self_review, unit.rating and unit.rating.value
        calls = {role: tokens.calls for role, tokens in unit.tokens.items()}
        return unit.id, unit.outcome, unit.cause, unit.checks, steps, reviews, calls, unit.measures is None

    return run.result.key, [of(unit) for unit in run.units()]


@full_size
async def test_steps_reviews_conversations_and_users_files(tmp_path, monkeypatch):
    await require_sandbox("bubblewrap")

    async def both(name, script, make, **options):
        async with ScriptedProvider(script) as provider:
            here = await evenhand.run(make(tmp_path, provider, **options, out=tmp_path / f"{name}-here"))
            there = await evenhand.run(make(tmp_path, provider, **options, out=tmp_path / name, cluster=dask.address))
        assert essence(there) == essence(here)
        assert {there.tries(unit.id)[-1].worker for unit in there.units()} == {dask.workers[0].address}
        return there

    async with cluster(tmp_path, workers=1) as dask:
        (pitfalls := tmp_path / "pitfalls.md").write_text("Mind the gap.")
        long = {"benchmark": tiny.NAME, "plan_source": "reference", "pitfalls": pitfalls, "max_turns": 20}
        reviews = {"self_review": True, "reviewer_model": "r", "prices": {"r": "1,5"}}
        walked = await both("steps", stepping, recipe, **long, **reviews, sandbox="bubblewrap")
        ((_, outcome, _, _, steps, (review, rated), *_),) = essence(walked)[1]
        assert (outcome, steps[1][2], review.beliefs[0].probability, rated) == ("passed", "TurnBudgetError", 0.9, 0.7)

        talked = await both("talk", shop.playing(), shop.shop, agent=COMMAND, sandbox="bubblewrap")
        assert outcomes(talked.result) == {"failed": 1, "agent_error": 1}

        (tables := tmp_path / "tables").mkdir()
        (tables / "dot.gif").write_bytes(b"GIF89a")
        for number in range(2):
            (tables / f"{number}.csv").write_text(f"question,answer,image\nSay {number},{number},dot.gif\n")
        (tmp_path / "on_a_worker.py").write_text("def grade(reply, row):\n    return reply == row['answer']\n")
        graded = await both("graded", right, recipe, benchmark=str(tables), grader=f"{tmp_path}/on_a_worker.py:grade")
        assert outcomes(graded.result) == {"passed": 2}

        (app := tmp_path / "app").mkdir()
        (app / "zero.txt").write_text("0")
        (app / "rag.py").write_text("solve = lambda task: open('zero.txt').read()")
        read = await both("function", right, recipe, rows=1, agent=f"{app}/rag.py:solve", sandbox="bubblewrap")
        assert outcomes(read.result) == {"passed": 1}

        monkeypatch.setenv("LUCKY", "1")
        (system := tmp_path / "system.txt").write_text("Be brief.")
        sources, command = {"run.sh": "echo $1"}, ["sh", "{{folder}}/run.sh", "{{env.LUCKY}}"]
        mine = {"agent": agent_toml(tmp_path / "mine", sources, command=command), "allow_env": ["LUCKY"]}

        def long_on_the_second(request):
            return Reply("x", output_tokens=20_000) if "Say 1" in request.prompt else right(request)

        async with ScriptedProvider(long_on_the_second) as provider:
            shared = {"rows": 2, "cluster": dask.address, "max_usd_per_unit": "0.01", "sandbox": "bubblewrap"}
            arms = {"direct": {"system_prompt": system}, "mine": mine}
            design = {name: recipe(tmp_path, provider, **shared, **own) for name, own in arms.items()}
            done = await evenhand.experiment(Experiment(arms=design, vary=("model", "agent", "sandbox", "toolchain")))
        ends = {name: [(unit.outcome, unit.cause) for unit in run.units()] for name, run in done.arms.items()}
        assert ends["direct"] == [("passed", None), ("agent_error", "UnitSpendingCapError")]
        assert ends["mine"] == [("failed", None), ("passed", None)]
        assert all("Be brief." in str(request.body) for request in provider.requests)


async def test_an_image_travels_since_a_second_build_would_differ(tmp_path, host):  # noqa: F811
    environment = built(tmp_path / "context", f"LABEL once={secrets.token_hex(8)}")
    digest = await host.prepare(environment)
    await host.save(host.built, tmp_path / "images.tar")
    docker("rmi", "--force", digest)

    async def saved():
        return tmp_path / "images.tar"

    elsewhere = Docker()
    try:
        await elsewhere.borrow(host.built, saved)
        assert await elsewhere.prepare(environment) == digest
        assert docker("image", "inspect", "--format={{.Id}}", digest) == digest
    finally:
        await elsewhere.aclose()
        docker("rmi", "--force", digest)
