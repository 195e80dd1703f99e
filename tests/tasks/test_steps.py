import pytest

from evenhand.runner.regrade import regrade
from tests.tasks.making import CLOSED, ISOLATED, rewarding, run, script, statuses, stepped, unit

STEPS = '[[steps]]\nname = "a"\n{}\n[[steps]]\nname = "b"\n{}\n[[steps]]\nname = "c"\n'
THIS = '$(cat "$EVENHAND_INSTRUCTION_FILE")'


@pytest.mark.parametrize("sandbox", ISOLATED)
async def test_steps_share_a_box_and_never_see_an_earlier_steps_tests(tmp_path, sandbox):
    files = {
        "tests/shared": "",
        "steps/a/tests/test.sh": rewarding("test -f a -a -f /tests/shared"),
        "steps/b/workdir/given": "",
        "steps/b/workdir/setup.sh": "cp a from-a\n",
        "steps/b/tests/test.sh": rewarding("test -f b -a -f given -a -f from-a"),
    }
    toml = CLOSED + STEPS.format("min_reward = 1", 'healthcheck = {command = "test -f from-a"}')
    folder = stepped(tmp_path / "t", toml, "abc", files)
    only = await unit(folder, f'test ! -e /tests -a -z "$(ls /logs/verifier)" && touch {THIS}', sandbox)
    assert statuses(only) == {"a/reward": "PASS", "b/reward": "PASS", "c/reward": "PASS"}


async def test_a_step_never_reached_counts_zero_and_stays_so_in_a_regrade(tmp_path):
    folder = stepped(tmp_path / "t", STEPS.format("", "min_reward = {reward = 0.5}"), "abc")
    done = await run(folder, "touch a c")
    for each in (done, await regrade(done.folder, out=tmp_path / "again")):
        (only,) = each.units()
        assert statuses(only) == {"a/reward": "PASS", "b/reward": "FAIL", "c/reward": "NOT_ATTEMPTED"}
        assert "'b' needed a reward of 0.5" in only.checks[2].detail
        assert each.result.score.weighted_score_pct == pytest.approx(100 / 3)


async def test_final_scores_the_last_step_alone_and_keeps_the_gates(tmp_path):
    folder = stepped(
        tmp_path / "t", 'multi_step_reward_strategy = "final"\n' + STEPS.format("min_reward = 1", ""), "abc"
    )
    assert statuses(await unit(folder, "touch a c")) == {"c/reward": "PASS"}
    assert statuses(await unit(folder, "touch b c")) == {"c/reward": "NOT_ATTEMPTED"}


async def test_each_step_weighs_the_same_whatever_it_declares(tmp_path):
    declared = '[metadata.evenhand.steps.a]\nchecks = [{id = "x", weight = 3}, "y"]\n'
    report = """cd /logs/verifier; echo 0 > reward.txt
        echo '{"results": {"tests": [{"name": "x", "status": "passed"}]}}' > ctrf.json"""
    folder = stepped(tmp_path / "t", declared + STEPS.format("", ""), "abc", {"steps/a/tests/test.sh": script(report)})
    done = await run(folder)
    weights = {check.id: check.weight for check in next(done.units()).checks}
    assert weights == {"a/x": 0.75, "a/y": 0.25, "b/reward": 1, "c/reward": 1}
    assert done.result.score.weighted_score_pct == pytest.approx(100 * 2.75 / 3)


async def test_a_set_up_is_the_agents_fault_only_if_the_solution_gets_through_it(tmp_path):
    toml = '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
    fragile = stepped(tmp_path / "fragile", toml, "ab", {"steps/b/workdir/setup.sh": "mkdir data\n"})
    broke = await unit(fragile, "touch a data")
    assert (broke.outcome, broke.tries, statuses(broke)["b/reward"]) == ("failed", 1, "NOT_ATTEMPTED")
    assert "File exists" in broke.detail
    for step in "ab":
        broken = stepped(tmp_path / step, toml, "ab", {f"steps/{step}/workdir/setup.sh": "exit 7\n"})
        only = await unit(broken, "touch a b")
        assert only.outcome == "infrastructure" and "exit status 7" in only.detail
