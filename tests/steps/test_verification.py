"""The harness sets a step's status, whichever agent took it."""

import os
import shutil

import pytest

from evenhand.providers.scripted import Reply
from tests.real_parts import require
from tests.services import shared_builds  # noqa: F401
from tests.steps import tiny
from tests.steps.walking import isolated, walk  # noqa: F401

CALL = """python3 -c '
import json, os, urllib.request as u
asked = [{"role": "user", "content": open(os.environ["EVENHAND_INSTRUCTION_FILE"]).read()}]
body = json.dumps({"model": "m", "max_tokens": 50, "messages": [{"role": "system", "content": "Work."}, *asked]})
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
reply = json.load(u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), key)))
print(reply["choices"][0]["message"]["content"])'"""


async def test_the_build_decides_and_the_oracle_stays_hidden(tmp_path):
    walked = await walk(tmp_path, tiny.doing(a="true", b="touch b.txt; echo line 7 > broken", c="mv broken wrong.txt"))
    assert (walked.ending, walked.statuses) == (("failed", None), ["unfinished", "unfinished", "done", "done"])
    assert walked.section("b", "What the harness found after a").startswith("The step changed no file.")
    assert walked.section("c", "What the harness found after b") == "It broke: line 7\n"
    assert tiny.SECRET in walked.tried.detail
    assert not any(tiny.SECRET.encode() in call.sent.request for call in walked.run.calls())


async def test_an_empty_or_cut_off_reply_is_not_done(tmp_path):
    script = tiny.doing(a=lambda r: Reply(""), b=lambda r: Reply("word " * 500), c=lambda r: Reply("See c.txt."))
    walked = await walk(tmp_path, script, agent=f"command:touch $EVENHAND_STEP.txt; {CALL}", max_turns=9)
    assert walked.statuses[:3] == ["unfinished", "unfinished", "done"]
    assert [walked.steps[step].verification.split(".")[0] for step in "ab"] == [
        "The last reply was empty",
        "The last reply was cut off",
    ]
    assert "From c: See c.txt." in walked.prompt("integration")


async def test_a_crash_after_real_work_keeps_its_credit_though_it_is_the_only_unit(tmp_path):
    line = f"command:{CALL}; touch $EVENHAND_STEP.txt; test $EVENHAND_STEP != c"
    walked = await walk(tmp_path, lambda request: Reply("Done."), agent=line, max_turns=20)
    assert walked.ending == ("agent_error", "AgentCrashError")
    assert walked.run.result.score.weighted_score_pct >= 50


async def test_a_command_that_crashes_on_its_spent_share_goes_on_but_any_other_crash_counts(tmp_path):
    line = f"command:case $EVENHAND_STEP in a) while {CALL}; do :; done; exit 1;; b) touch b.txt;; c) exit 3;; esac"
    walked = await walk(tmp_path, lambda request: Reply("More."), agent=line, max_turns=8, setup_check=False)
    assert (len(walked.sent("a")), walked.ending) == (2, ("agent_error", "AgentCrashError"))
    assert [step.ended for step in walked.tried.steps] == ["TurnBudgetError", None, "AgentCrashError", None]
    assert walked.statuses == ["unfinished", "done", "unfinished", "not_reached"]


async def test_a_command_that_spoils_its_sandbox_gets_no_second_try(tmp_path):
    walked = await walk(tmp_path, agent="command:touch a.txt; chmod 0 ~/.evenhand", setup_check=False)
    assert (walked.ending, walked.statuses) == (("agent_error", "AgentCrashError"), ["done", *["not_reached"] * 3])
    assert walked.run.result.score.weighted_score_pct == 25


@pytest.mark.timeout(900)
async def test_pi_makes_a_plan_and_follows_it_in_a_small_window(tmp_path):
    require(
        "pi" in os.environ.get("EVENHAND_TEST_AGENTS", ""), "pi is downloaded only if EVENHAND_TEST_AGENTS names it"
    )
    require(shutil.which("npm"), "npm is missing")

    def script(request):
        asked = request.heard[0].text
        if "# Your step: planning" in asked:
            return Reply('[{"id": "x", "goal": "Make three files."}]')
        if not request.tools or "# Your step" not in asked:
            return Reply("Summed up." if not request.tools else "Made them.")
        if "# Your step: x" in asked:
            return tiny.bash("touch a.txt b.txt c.txt; seq 1500")
        return Reply("Done.") if request.tool_results else tiny.bash("touch all.txt broken")

    walked = await walk(tmp_path, script, agent="pi", plan_source="agent", window=8192)
    (unit,), sent = walked.run.units(), [call.sent for call in walked.run.calls()]
    assert [(step.status, step.gained) for step in unit.steps] == [("done", (*"abc",)), ("unfinished", ("all",))]
    assert b"From x: Made them." in sent[-1].request
    # Some servers refuse an output limit that passes the window.
    assert max(one.limit_sent or 0 for one in sent) <= 2048
