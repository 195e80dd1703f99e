"""Each version in the key is held to a fingerprint of what that part does.

If one of these fails, results may have changed. Raise the part's version, say so in CHANGELOG.md, and put the new pair
in versions.json. Only where no result can change, as when a case was added here, keep the version.
"""

import ast
import json
from pathlib import Path

import pytest

import evenhand as api
from evenhand.agents.reference import loop
from evenhand.benchmarks import brokerage, starter, tau_airline
from evenhand.benchmarks.functions.extraction import extract
from evenhand.graders import answers
from evenhand.graders.answers import Expected
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.records.base import digest
from evenhand.records.outcome import Cause
from evenhand.records.versions import PARTS
from tests.functions import test_extraction as code
from tests.graders.cases import CASES
from tests.runs import recipe, right
from tests.sandboxes import opened
from tests.steps import tiny
from tests.steps.walking import walk

RECORDED = json.loads(Path(__file__).with_name("versions.json").read_text())


def holds(part, version, behaviour):
    assert [str(version), digest(behaviour)[:16]] == RECORDED[part]


def bodies(run):
    return [json.loads(call.sent.request) for call in run.calls()]


@pytest.fixture
async def bubblewrap():
    async with opened("bubblewrap"):
        pass


async def test_the_graders_of_short_answers():
    verdicts = [
        (await answers.grade_reply(grader, reply, Expected(c.answer, c.question, c.options), cut=c.cut)).status
        for grader in ("default", "exact", "contains")
        for c in CASES
        for reply in (*c.right, *c.wrong)
    ]
    holds("graders", answers.version_of("default"), verdicts)


async def test_the_grader_of_functions(bubblewrap, tmp_path):
    run = await api.run(api.Recipe(benchmark="warmup", agent="solution", limit=1, out=tmp_path))
    sources = [extract(reply, code.STUB, "root") for reply in code.RIGHT.values()]
    holds("functions", run.result.key.grader, [sources, run.result.key.benchmark])


async def test_direct_the_relay_and_a_units_outcomes(tmp_path):
    pins = {"temperature": 0.5, "max_tokens": 9, "reasoning_effort": "low", "max_usd": 5}
    async with ScriptedProvider(right) as provider:
        run = await api.run(recipe(tmp_path, provider, 1, **pins))
    (body,) = bodies(run)
    holds("direct", run.result.key.agent.version, body.pop("messages"))
    holds("relay", PARTS["relay"], body)
    holds("unit", PARTS["unit"], [run.result.key.budgets.turns, [cause for cause in Cause if cause.outcome.scored]])


async def test_the_reference_agent_a_plans_steps_and_reviews(bubblewrap, tmp_path):
    def script(request):
        return tiny.doing()(request) if "# Your step" in request.heard[0].text else Reply("No more to say.")

    walked = await walk(tmp_path, script, self_review=True)
    holds("reference", loop.VERSION, [walked.sent("a")[-1]["tools"], walked.sent("a")[-1]["messages"][2:]])
    holds("steps", PARTS["steps"], [walked.prompt(step.id) for step in tiny.PLAN])
    holds(
        "reviews",
        PARTS["reviews"],
        [[one["content"] for one in body["messages"][:2]] for body in bodies(walked.run)[2 * len(tiny.PLAN) :]],
    )


async def test_what_a_command_finds_in_its_sandbox(bubblewrap, tmp_path):
    line = (
        "cat $EVENHAND_INSTRUCTION_FILE; echo; env | cut -d= -f1 | grep -Ev '^(_|SHLVL|OLDPWD)$' | sort; "
        "echo ---; pwd; echo $HOME; ls /sys/class/net"
    )
    async with ScriptedProvider(right) as provider:
        run = await api.run(recipe(tmp_path, provider, 1, agent=f"command:({line}) > answer.txt 2>&-; true"))
    launched, _, place = run.tries("0#0")[-1].snapshot.answer.partition("---")
    assert "Say 0" in launched
    holds("launcher", PARTS["launcher"], launched)
    holds("sandbox", PARTS["sandbox"], place)


@pytest.mark.parametrize("benchmark", [starter, brokerage, tau_airline], ids=lambda module: module.__name__)
def test_a_built_in_benchmarks_files_but_for_comments_and_imports_of_evenhand(benchmark):
    def content(path):
        text = path.read_text(encoding="utf-8")
        if path.suffix != ".py":
            return text
        tree = ast.parse(text)
        tree.body = [node for node in tree.body if not str(getattr(node, "module", "")).startswith("evenhand.")]
        # Words alone, since each Python prints a tree's punctuation in its own way.
        return "".join(c for c in ast.unparse(tree) if c not in "\"'\\() \n")

    root = Path(benchmark.__file__).parent
    files = (
        path
        for path in root.rglob("*")
        if path.is_file() and not any(part.startswith((".", "__")) for part in path.relative_to(root).parts)
    )
    named = {path.relative_to(root): path for path in files}
    if benchmark is starter:
        named = {"tasks" / name: path for name, path in starter.task_files().items()}
    holds(root.name, benchmark.VERSION, {name.as_posix(): content(path) for name, path in named.items()})
