"""Searching transcripts, filtering units, listing runs and putting them side by side."""

import json
import shutil

import pytest

import evenhand
from evenhand import InputError
from evenhand.providers.scripted import Reply
from tests.analysis import planted
from tests.compare.made import made
from tests.runs import asked, right
from tests.runs import evenhand as command


def talkative(request):
    n = asked(request)
    texts = {1: 'Die STRAßE, "quoted" and C:\\new (a+b)*.\n1', 2: "\x1b[31mneedle\x1b[0m 7"}
    return Reply(texts[n]) if n in texts else right(request, thought="A secret needle." if n == 3 else "")


async def test_search_finds_text_wherever_a_unit_holds_it(tmp_path):
    (tmp_path / "system.txt").write_text("Mind the Gap.")
    run = await planted.run(tmp_path, "run", talkative, system_prompt=tmp_path / "system.txt")

    def found(*text, **filters):
        return [
            (hit.unit.problem, *hit.excerpt[::2]) if text else hit.unit.problem
            for hit in evenhand.search(run, *text, **filters)
        ]

    for _ in ("from the saved trajectories", "from the calls"):
        assert found("say 17 NOW") == [("17", "question", "Say 17 now")]
        assert found("strasse") == [("1", "reply", "STRAßE")]
        assert found('"quoted" and c:\\new (a+b)*') == [("1", "reply", '"quoted" and C:\\new (a+b)*')]
        assert found("needle") == [("2", "reply", "needle"), ("3", "reasoning", "needle")]
        assert found("gives '7'", outcome="failed") == [("2", "check answer", "gives '7'")]
        assert len(found("mind the gap")) == 20
        # These are in every stored call or trajectory, and nobody said them.
        assert found("step_id") == found("prompt_tokens") == []
        shutil.rmtree(run.folder / "trajectories", ignore_errors=True)
    assert found("needle", outcome="passed", tag={"parity": "ODD"}) == [("3", "reasoning", "needle")]
    assert found(reason=["wrong-answer", "cut_off"], tag=["Parity=even", "Parity=none"]) == ["2"]
    for wrong, said in [
        ({"reason": "cutoff"}, "Did you mean 'cut_off'"),
        ({"tag": "topic=x"}, "It has parity"),
        ({"tag": "x"}, "NAME=VALUE"),
    ]:
        with pytest.raises(InputError, match=said):
            found(**wrong)

    ended = await command("show", run.folder, "--grep", "needle", "--outcome", "failed")
    assert ended.out == "2#0\tfailed\twrong_answer\treply: \\x1b[31mneedle\\x1b[0m 7\n"
    lines = (await command("show", run.folder, "--grep", "needle", "--json")).out.splitlines()
    assert [(one["id"], one["match"]["where"]) for one in map(json.loads, lines)] == [
        ("2#0", "reply"),
        ("3#0", "reasoning"),
    ]
    assert await command("show", run.folder, "--grep", "absent") == (0, "", "No unit matches.\n")


def test_a_grid_knows_where_runs_disagree(tmp_path):
    found = evenhand.grid(made(tmp_path / "a", "PP PF FF PP P? FF"), made(tmp_path / "b", "P F F F P P"))
    assert [row.problem for row in found.disagreements()] == ["1", "3", "5"]
    assert [row.problem for row in found.disagreements(evenhand.Reason.FAILED_TESTS, "B")] == ["1", "3"]
    assert found.neighbours("2", found.disagreements()) == ("1", "3")
    assert [(cell.side, cell.unit, cell.outcome) for cell in found.row("1").telling_pair()] == [
        ("A", "1#0", "passed"),
        ("B", "1#0", "failed"),
    ]
    alone = evenhand.grid(tmp_path / "a")
    assert [[cell.unit for cell in row.telling_pair()] for row in alone.disagreements()] == [["1#0", "1#1"]]


async def test_runs_are_listed_with_what_changed_and_put_side_by_side(tmp_path):
    assert "No runs yet" in (await command("runs", cwd=tmp_path)).out
    await planted.run(tmp_path, "good")
    await planted.run(tmp_path, "bad")
    await planted.run(tmp_path, "warm", model="bad", temperature=0.5, limit=10)
    await planted.run(tmp_path, "again", model="good", failed_in=tmp_path / "bad")
    _, *lines = (await command("runs", cwd=tmp_path)).out.splitlines()
    assert [line.split()[-1] for line in lines] == ["again", "warm", "bad", "good"]
    assert "chosen by failure" in lines[0] and "30.0%" in lines[2]
    listed = json.loads((await command("runs", "warm", "--json", cwd=tmp_path)).out)
    assert [run["folder"] for run in listed] == [str(tmp_path / "warm")]

    found = evenhand.history("tagged")
    assert [(point.run.pass_rate, point.new_yardstick) for point in found.points] == [
        (1, False),
        (0.3, False),
        (0, True),
    ]
    assert found.left_out == 1 and len(found.points[1].changes) == 1 and "bad" in found.points[1].changes[0]
    assert "temperature: none → 0.5" in found.points[2].changes
    assert found.points[0].cost_per_attempt_usd == found.points[0].run.spent_usd / 20

    printed = (await command("grid", "good", "bad", cwd=tmp_path)).out
    assert "They disagree on 14 of 20 problems." in printed and printed.count("- refused") == 4
    printed = (await command("grid", "good", "bad", "--problem", "12", cwd=tmp_path)).out
    assert [cell.strip() for line in printed.splitlines() if "Answer is" in line for cell in line.split("|")] == [
        "12",
        "The Answer is 1012.",
    ]
    assert printed.endswith("evenhand grid good bad --problem=13\n")
