import shutil
from decimal import Decimal

import pytest
from scipy.stats import fisher_exact

import evenhand
from evenhand import Check, InputError, KeyMismatchError, Status, compare
from evenhand.cli.main import app
from evenhand.cli.summary import print_comparison
from evenhand.exchange.importing import import_results
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.statistics.significance import paired
from tests.compare.made import changed, graded, made
from tests.runs import asked, recipe, table

TWO_CHECKS = (Check(id="works"), Check(id="tidy", weight=3, required=False))


@pytest.fixture
def sides(tmp_path):
    def make(*rows, **options):
        keys = [changed(models__agent__0__name=f"m{n}") for n in range(len(rows))]
        return [
            made(tmp_path / f"{n}", row, key, **options) for n, (row, key) in enumerate(zip(rows, keys, strict=True))
        ]

    return make


def printed(capsys, comparison):
    print_comparison(comparison)
    out = capsys.readouterr().out
    assert max(len(line) for line in out.splitlines() if "pytest" not in line) <= 100
    return " ".join(out.split())


def test_a_winner_with_the_problems_won_and_lost(sides, capsys):
    a, b = sides("PF FF PP " + "PP " * 12, "FF PF PP " + "FF " * 12)
    found, expected = compare([a, b]), paired([0.5, -0.5, 0, *[1] * 12])
    assert (found.difference, *found.interval, found.p_value) == pytest.approx(tuple(expected))
    assert (found.verdict, found.won[-2:], found.lost) == ("a_better", ("14", "0"), ("1",))
    assert [side.pass_rate for side in found.sides] == pytest.approx([27 / 30, 3 / 30])
    assert found.sides[0].interval == evenhand.show(a).result.score.interval
    assert 0.2 < found.detectable_difference < 0.8
    text = printed(capsys, found)
    assert text.startswith("A (m0) is better than B (m1): it passes 90.0% of attempts against 10.0%.")
    assert "A lost 1 problem: 1 (0/2 to 1/2)" in text and "Too few attempts" not in text
    swapped = compare([b, a])
    assert (swapped.verdict, swapped.interval) == ("b_better", pytest.approx((-expected.high, -expected.low)))


def test_a_wide_gap_on_two_problems_cannot_be_told(sides, capsys):
    found = compare(sides("PPPPP PPPPP", "FFFFF FFFFF"))
    assert (found.difference, found.verdict, found.detectable_difference, found.notes) == (1, "cannot_tell", None, ())
    assert printed(capsys, found).startswith("Cannot tell")


def test_one_problem_compares_attempts_and_checks(sides, capsys):
    def attempts(works, tidy):
        return [[graded([Status.PASS if n < works else Status.FAIL, tidy], TWO_CHECKS) for n in range(5)]]

    found = compare(sides(attempts(4, Status.PASS), attempts(2, Status.FAIL), checks=TWO_CHECKS))
    assert (found.p_value, found.verdict) == (pytest.approx(fisher_exact([[4, 1], [2, 3]]).pvalue), "cannot_tell")
    assert (found.weighted.difference, found.weighted.p_value) == pytest.approx((0.85, 2 / 252))
    assert {check.id: check.pass_rates for check in found.checks} == {"works": (0.8, 0.4), "tidy": (1, 0)}
    text = printed(capsys, found)
    assert "p = 0.00794): A is better" in text and "that problem alone" in text and "tidy 100.0% 0.0%" in text


def test_an_undecided_check_withholds_the_weighted_difference_and_is_no_zero(sides):
    rows = [[[graded([Status.FAIL, tidy], TWO_CHECKS)], [graded([Status.PASS] * 2, TWO_CHECKS)]] for tidy in Status]
    found = compare(sides(rows[-1], rows[1], checks=TWO_CHECKS))
    assert (found.weighted, [side.weighted_score_pct for side in found.sides]) == (None, [None, 50])
    assert (found.checks[1].pass_rates, found.checks[1].undecided) == ((1, 0.5), (1, 0))


def test_a_ranking_has_ties_and_is_corrected(sides, capsys):
    runs = sides(*("P " * passes + "F " * (40 - passes) for passes in (25, 30, 5, 35)))
    found, alone = compare(runs), compare(runs[:2])
    assert [(p.side, p.rank, p.tied_with) for p in found.ranking] == [
        ("D", 1, ("B",)),
        ("B", 1, ("D", "A")),
        ("A", 2, ("B",)),
        ("C", 4, ()),
    ]
    assert (alone.verdict, found.verdict, found.p_value) == (
        "b_better",
        "cannot_tell",
        pytest.approx(6 * alone.p_value),
    )
    assert all((pair.verdict == "cannot_tell") == (pair.interval[0] < 0 < pair.interval[1]) for pair in found.pairs)
    assert printed(capsys, found).startswith("D (m3) and B (m1) tie for first place")


@pytest.mark.parametrize(
    ("a", "b", "max_drop", "status", "words"),
    [
        (80, 80, 5, "passed", "rules out"),
        (74, 80, 15, "passed", "rules out"),
        (74, 80, 5, "worse", "is not ruled out"),
        (50, 80, 5, "worse", "the interval shows a drop"),
        (78, 80, 5, "too_little_evidence", "not shown to be worse"),
        (80, 80, 0, "too_little_evidence", "not shown to be worse"),
    ],
)
def test_the_gate(sides, a, b, max_drop, status, words):
    gate = compare(sides(*("P " * n + "F " * (100 - n) for n in (a, b))), max_drop=max_drop).gate
    assert gate.status == status and words in gate.summary


@pytest.mark.parametrize(
    ("count", "options"),
    [(3, {"max_drop": 5}), (1, {}), (2, {"max_drop": 5, "only": {"0#0"}}), (2, {"only": {"9#9"}})]
    + [(2, {"max_drop": points}) for points in (-1, 100, float("nan"))],
)
def test_bad_input(sides, count, options):
    with pytest.raises(InputError):
        compare(sides(*["P F"] * count), **options)


def test_no_winner_and_no_gate_rests_on_redrawn_units(sides, capsys):
    a, b, c, d = sides("R " * 6 + "P " * 4, "F " * 8 + "P " * 2, "R " + "P " * 9, "r " * 6 + "F F P P")
    found = compare([a, b], max_drop=1)
    assert (found.difference, found.verdict, found.depends_on_redrawn) == (0.8, "cannot_tell", True)
    assert (found.pairs[0].redrawn_as_misses.difference, found.weighted.verdict) == (0.2, "cannot_tell")
    assert (found.gate.status, found.sides[0].pass_rate) == ("too_little_evidence", 1)
    assert found.sides[0].interval == evenhand.show(a).result.score.interval
    text = printed(capsys, found)
    assert "The verdict depends on redrawn units" in text and "would pass with the redrawn units as they fell" in text
    assert (compare([c, b]).verdict, compare([c, b]).depends_on_redrawn) == ("a_better", False)
    assert (compare([c, d]).verdict, compare([c, d]).depends_on_redrawn) == ("cannot_tell", True)


def test_runs_are_pooled_whatever_their_attempts_but_never_twice(tmp_path, sides):
    (b,) = sides("F P")
    first, second = made(tmp_path / "x", "P F"), made(tmp_path / "y", "PFF PPP")
    found = compare([f"{first},{second}", b])
    assert found == compare([[first, evenhand.show(second)], b])
    assert [(p.passes, p.attempts) for p in found.problems] == [((2, 0), (4, 1)), ((3, 1), (4, 1))]
    for again in (first, shutil.copytree(first, tmp_path / "copy")):
        with pytest.raises(InputError, match="same run"):
            compare([[first, again], b])
    with pytest.raises(KeyMismatchError, match="cannot be pooled"):
        compare([[first, b], second], vary=["model"])
    assert "more than one side" in compare([b, b]).notes[0]


def test_a_folder_of_runs_gives_its_arms_in_order(tmp_path):
    for whole in ("one,1", "two"):
        for arm in (10, 2):
            made(tmp_path / whole / f"arm-{arm}", "P F", changed(agent__version=str(arm)))
    assert [side.name for side in compare(str(tmp_path / "one,1")).sides] == ["arm-2", "arm-10"]
    assert [side.units for side in compare([[tmp_path / "one,1", tmp_path / "two"]]).sides] == [4, 4]
    with pytest.raises(InputError, match="same arms"):
        compare([[tmp_path / "two", tmp_path / "one,1" / "arm-2"]])


def test_chosen_units_make_a_provisional_comparison(sides, capsys):
    runs = sides("PP F? ??", "PF FP P?")
    found = compare(runs, only={"0#0", "0#1", "1#0"})
    assert (found.provisional, found.difference, found.sides[0].attempts) == (True, 0.25, (1, 2))
    assert [side.pass_rate for side in found.sides] == [0.5, 0.25]
    assert printed(capsys, found).startswith(
        "Provisional: the remaining units may change this result. On only 6 of the 12"
    )


def test_names_stay_text_and_long_lists_are_cut(tmp_path, capsys):
    checks = tuple(Check(id=f"{'long ' * 30}\x1b[2J{n}") for n in range(60))
    runs = [
        made(tmp_path / s, {f"\x1b[2J\n{n}": [graded([s] * 60, checks)] for n in range(20)}, checks=checks)
        for s in (Status.PASS, Status.FAIL)
    ]
    text = printed(capsys, compare(runs))
    assert "\x1b" not in text and "and 50 more in --json" in text and "and 12 more in --json" in text


def test_a_check_is_its_problems_own_unless_most_problems_have_it(tmp_path, capsys):
    names = {"p": ("builds", "empty"), "q": ("builds", "empty"), "r": ("builds", "sorts"), "s": ("joins",)}
    checks = {problem: tuple(Check(id=name) for name in some) for problem, some in names.items()}

    def run(lost):
        statuses = {p: [Status.FAIL if p == lost else Status.PASS] * len(checks[p]) for p in checks}
        return made(tmp_path / lost, {p: [graded(statuses[p], checks[p])] for p in checks}, checks=checks)

    found = compare([run("s"), run("q")])
    assert {(check.problem, check.id): check.pass_rates for check in found.checks} == {
        (None, "builds"): (1, 2 / 3),
        ("p", "empty"): (1, 1),
        ("q", "empty"): (1, 0),
        ("r", "sorts"): (1, 1),
        ("s", "joins"): (0, 1),
    }
    assert "q: empty" in printed(capsys, found)
    assert "<code>q: empty</code>" in "".join(evenhand.export_text(tmp_path / "q", "html"))


def script(request):
    text = str(asked(request)) if asked(request) < {"big": 6, "small": 2}[request.model] else "no"
    return Reply(text, input_tokens=100, output_tokens=10)


async def test_cost_is_by_attempt_and_by_pass_and_an_unknown_one_is_never_0(tmp_path, capsys):
    async with ScriptedProvider(script) as provider:
        a = await evenhand.run(recipe(tmp_path, provider, 8, model="big", out=tmp_path / "a"))
        b = await evenhand.run(recipe(tmp_path, provider, 8, model="small", price=None, out=tmp_path / "b"))
    found = compare([a, b])
    known, unknown = (side.usage for side in found.sides)
    assert (known.cost_usd, known.cost_per_attempt_usd, known.cost_per_pass_usd) == tuple(
        map(Decimal, ("0.0024", "0.0003", "0.0004"))
    )
    assert (unknown.cost_usd, unknown.cost_per_pass_usd, unknown.input_tokens) == (None, None, 800)
    assert "Cost $0.0024 unknown" in printed(capsys, found)


async def test_common_pairs_unchanged_rows_under_an_unchanged_oracle(tmp_path, capsys):
    path = table(tmp_path, 6)
    async with ScriptedProvider(script) as provider:

        async def run(name, **more):
            return await evenhand.run(recipe(tmp_path, provider, benchmark=str(path), out=tmp_path / name, **more))

        old, lax = await run("old", model="big"), await run("lax", model="big", grader="contains")
        path.write_text(path.read_text().replace("Say 3 ,3", "Say 3 ,4") + "9,Say 9,9\n")
        new = await run("new", model="small")
    with pytest.raises(KeyMismatchError, match="--common"):
        compare([old, new])
    found = compare([old, new], common=True)
    assert (found.left_out.changed, found.left_out.missing, found.difference) == (("3",), ("9",), 0.6)
    assert found.sides[1].usage.cost_usd == Decimal("0.0015")
    assert "Left out 1 problem that changed: 3" in printed(capsys, found)
    with pytest.raises(KeyMismatchError, match="The way of grading"):
        compare([old, lax], common=True)


async def test_a_regrade_costs_what_its_attempts_did_and_does_not_pool_with_its_source(tmp_path):
    from evenhand.runner.regrade import regrade

    async with ScriptedProvider(script) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, model="big"))
    again = await regrade(run.folder, out=tmp_path / "again")
    twice = await regrade(again.folder, out=tmp_path / "twice")
    usages = [side.usage for side in compare([twice, again, run]).sides]
    assert usages == [usages[2]] * 3 and usages[2].cost_usd == twice.result.budget.source_usd == Decimal("0.0012")
    assert r"with \$0.0012 in the earlier run" in evenhand.export(again.folder, "markdown").read_text()
    assert "with $0.0012 in the earlier run" in evenhand.export(again.folder, "html").read_text()
    imported = import_results(evenhand.export(again.folder, "csv"), tmp_path / "imported")
    assert imported.result.budget.spent_usd == Decimal("0.0012")
    with pytest.raises(InputError, match="same run"):
        compare([[run, again], run])


def test_two_imports_are_compared_with_that_said_first(tmp_path, capsys):
    def imported(name, out, passes, problems=12):
        rows = "".join(f"{n},0,{int(n < passes)}\n" for n in range(problems))
        (tmp_path / name).write_text(f"task_id,trial,reward\n{rows}")
        return import_results(tmp_path / name, tmp_path / out)

    a, b = imported("a.csv", "a", 11), imported("b.csv", "b", 2)
    found = compare([a, b])
    assert (found.verdict, "budgets" in found.unknown) == ("a_better", True)
    assert {value for name, value in found.sides[0].usage if name != "unsettled_usd"} == {None}
    assert printed(capsys, found).startswith("Imported results (A, B): these are unknown")
    assert "the grading, the agent, the models, the settings, the limits, the environment." in found.cautions[0]
    run = made(tmp_path / "run", "P " * 12)
    with pytest.raises(KeyMismatchError, match=r"Unknown for the import.*\n.*give --trust-import"):
        compare([run, b])
    assert compare([run, b], trust_import=True).verdict == "a_better"
    app(["compare", str(run), str(b.folder), "--trust-import"], standalone_mode=False)
    assert "Imported results (B)" in capsys.readouterr().out
    with pytest.raises(KeyMismatchError, match="problems"):
        compare([a, imported("c.csv", "c", 2, problems=11)])
    with pytest.raises(InputError, match="same run"):
        compare([[a, imported("a.csv", "twice", 11)], b])
