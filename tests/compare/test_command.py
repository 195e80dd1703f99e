import json

import evenhand as api
from evenhand.agents.prompts import Prompts
from evenhand.agents.reference import Reference
from evenhand.comparison.keys import require_comparable
from tests.compare.made import KEY, changed, made
from tests.runs import evenhand, table


async def test_scripted_runs_as_json_as_a_report_and_through_the_gate(tmp_path):
    for model in ("good", "weak"):
        out = tmp_path / model
        await api.run(api.Recipe(benchmark=str(table(tmp_path, 30)), model=f"scripted/{model}", k=5, out=out))
    passed = await evenhand("compare", "good", "weak", "--max-drop", "2", "--json", cwd=tmp_path)
    found = json.loads(passed.out)
    assert (passed.status, found["format"], found["verdict"], found["scripted"]) == (0, 1, "a_better", True)
    assert 0 < found["interval"][0] < found["difference"] < found["interval"][1] and found["p_value"] < 0.001
    failed = await evenhand("compare", "weak", "good", "--max-drop", "2", cwd=tmp_path)
    assert failed.status == 5 and "Gate failed: A is worse" in failed.out and "model is scripted" in failed.out


async def test_a_refusal_exits_4_and_a_budget_mismatch_heads_the_report(tmp_path):
    a, b = made(tmp_path / "a", "P F"), made(tmp_path / "b", "F F", changed(budgets__turns=9))
    refused = await evenhand("compare", a, b, "--json")
    assert (refused.status, refused.out) == (4, "") and "--max-turns: 5 for A; 9 for B" in refused.err
    allowed = await evenhand("compare", a, b, "--allow-budget-mismatch")
    assert allowed.status == 0 and allowed.out.lstrip().startswith("Budget mismatch: --max-turns is 5 for A, 9 for B")
    assert (await evenhand("compare", a, tmp_path / "none")).status == 2


def test_a_built_in_prompt_belongs_to_the_agent_and_the_users_to_the_prompt():
    plain, prompted = (
        KEY.model_copy(update={"agent": Reference(prompts).info})
        for prompts in (Prompts(None, {}), Prompts("Be brief.", {"system": "s"}))
    )
    assert {field.factor for field in require_comparable([plain, prompted])} == {"prompt"}
    assert {field.factor for field in require_comparable([plain, changed(agent__prompts={})])} == {"agent"}
