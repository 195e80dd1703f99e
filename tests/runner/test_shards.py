"""Splitting a run, and merging it: the same units, all the evidence, and one cap."""

import asyncio
import errno
import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenhand
from evenhand import Cause, Experiment, InputError, KeyMismatchError, Outcome, Recipe
from evenhand.cli.summary import report, report_experiment
from evenhand.inputs.recipes import make_recipe
from evenhand.ledger.shares import own_cap
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.records.call import PROBE_UNIT, Role, Sent, Settled, Source
from evenhand.records.errors import StoreError
from evenhand.records.shard import size, split
from evenhand.shards.joining import TABLES
from evenhand.store import seen
from evenhand.store.evidence import MIGRATIONS
from evenhand.store.folder import locked, writing
from tests import runs
from tests.runs import asked, outcomes, recipe, result_in, right, table, units_in, until
from tests.sizes import sized

TIMES = {"seconds": True, "measures": True}


def mostly_right(request):
    return right(request) if asked(request) % 3 else Reply(text="no")


def dear(request):
    """Each call costs a little over $0.01."""
    return right(request, output_tokens=1000)


async def sharded(folder, provider, of, numbers=None, **more):
    names = {number: f"{number}/{of}" for number in numbers or range(1, of + 1)}
    more = {"concurrency": 1, "out": None} | more
    return [
        await evenhand.run(recipe(folder, provider, **more | {"shard": name, "out": more["out"] or folder / f"s{n}"}))
        for n, name in names.items()
    ]


def units_of(run):
    return [unit.model_dump(exclude=TIMES) for unit in run.units()]


def files_in(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@settings(max_examples=sized(10, 40))
@given(st.sets(st.text(min_size=1, max_size=6), min_size=1, max_size=40), st.integers(1, 6), st.integers(1, 12))
def test_every_unit_is_in_one_shard_and_the_shards_are_even(problems, k, of):
    problems = sorted(problems)
    units, dealt = [(problem, attempt) for problem in problems for attempt in range(k)], []
    for number in range(1, of + 1):
        owns, reordered = split(f"{number}/{of}", problems, k), split(f"{number}/{of}", problems[::-1], k)
        own = [unit for unit in units if owns(*unit)]
        assert own == [unit for unit in units if reordered(*unit)]
        assert len(own) == size(f"{number}/{of}", len(units))
        assert len(units) // of <= len(own) <= -(-len(units) // of)
        assert max(Counter(problem for problem, _ in own).values(), default=0) <= -(-k // of)
        dealt += own
    assert sorted(dealt) == units


def test_the_split_is_the_same_in_every_release():
    """A stored shard's units are derived from it. The ids' SHA-256 begin ca97, 3e23, 2e7d, 18ac and 3f79."""
    assert [problem for problem in "abcde" if split("1/2", "abcde", 1)(problem, 0)] == ["a", "b", "d"]


@given(st.decimals("0.0001", "1000000", places=8), st.integers(1, 60))
def test_the_shares_add_up_to_the_cap_exactly(cap, of):
    parts = [own_cap(Recipe(benchmark="any", max_usd=cap, shard=f"{n}/{of}")) for n in range(1, of + 1)]
    assert sum(parts) == cap
    assert min(parts) > 0
    assert max(parts) - min(parts) <= Decimal("0.000001")


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("0/4", "from 1 to 4"),
        ("5/4", "from 1 to 4"),
        ("1/0", "1 to 10,000"),
        ("2", "I/N"),
        (0.5, "I/N"),
        ("-1/4", "I/N"),
    ],
)
def test_a_shard_that_cannot_be_is_refused(name, why):
    with pytest.raises(InputError, match=f"--shard .*{why}"):
        make_recipe({"benchmark": "any", "shard": name})


def test_a_merge_knows_every_table():
    with closing(sqlite3.connect(":memory:")) as db:
        for statement in (statement for migration in MIGRATIONS for statement in migration):
            db.execute(statement)
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        assert tables == {"manifest", "problems", *TABLES}
        for name, numbers in TABLES.items():
            assert {row[3] for row in db.execute(f"PRAGMA foreign_key_list({name})")} <= {*numbers}


async def test_four_shards_merged_equal_the_unsharded_run(tmp_path, capsys):
    more = {"benchmark": str(table(tmp_path, 9, {4: "x" * 50_000})), "k": 3, "max_usd": "1.000003"}
    more |= {"max_usd_per_unit": "0.02", "max_tokens": 100, "fail_under": 0.9}
    async with ScriptedProvider(mostly_right) as provider:
        whole = await evenhand.run(recipe(tmp_path, provider, **more))
        shards = await sharded(tmp_path, provider, 4, **more)
    assert [shard.result.planned for shard in shards] == [len(units_in(s.folder)) for s in shards] == [7, 7, 7, 6]
    assert [str(s.result.budget.max_usd) for s in shards] == ["0.250001", "0.250001", "0.250001", "0.250000"]
    for shard in shards:
        assert (shard.result.key, shard.result.budget.unit_max_usd) == (whole.result.key, Decimal("0.02"))
        assert (shard.result.status, shard.result.score, report(shard)) == ("partial", None, 0)
        low, high = shard.result.provisional.bounds
        assert low <= whole.result.score.pass_rate <= high
        assert high - low == pytest.approx(1 - shard.result.planned / 27)
    said = capsys.readouterr().out
    assert "this is shard 4/4, with 6 of the run's 27 units" in said
    assert "evenhand merge" in said
    assert "Pass rate" not in said
    for kind in ("html", "markdown"):
        assert "shard 1/4, with 7 of the run" in "".join(evenhand.export_text(shards[0].folder, kind))
    with pytest.raises(KeyMismatchError, match="only shard 1/4"):
        evenhand.compare([shards, whole])
    with pytest.raises(InputError, match="only shard 1/4"):
        await evenhand.regrade(shards[0].folder)

    before = files_in(*(shard.folder for shard in shards))
    merged = evenhand.merge(shards[::-1], tmp_path / "merged")
    assert files_in(*(shard.folder for shard in shards)) == before
    for shard in shards:
        shutil.rmtree(shard.folder)
    assert units_of(merged) == units_of(whole)
    apart = {"started", "seconds", "merged"}
    assert merged.result.model_dump(exclude=apart) == whole.result.model_dump(exclude=apart)
    assert merged.result.budget.over_unit == ("4#0", "4#1", "4#2")
    assert merged.result.budget.spent_usd * 2 == provider.bill
    assert result_in(merged.folder) == json.loads(evenhand.show(merged.folder).result.model_dump_json())
    assert report(merged) == 5
    names = [{path.name for path in (run.folder / "trajectories").iterdir()} for run in (merged, whole)]
    assert names[0] == names[1] != set()
    assert evenhand.compare([merged, whole]).difference == 0
    assert len("".join(evenhand.export_text(merged.folder, "csv")).splitlines()) == 1 + 27
    assert (await evenhand.regrade(merged.folder, out=tmp_path / "again")).result.score == whole.result.score


async def test_a_scripted_model_has_the_same_luck_in_shards(tmp_path):
    options = {"benchmark": "warmup", "model": "scripted/weak", "k": 3, "limit": 6, "concurrency": 1}
    whole = await evenhand.run(Recipe(**options, out=tmp_path / "whole"))
    shards = [await evenhand.run(Recipe(**options, shard=f"{n}/2", out=tmp_path / str(n))) for n in (1, 2)]
    assert units_of(evenhand.merge(shards, tmp_path / "merged")) == units_of(whole)
    assert whole.result.score.pass_hat_k["3"] < whole.result.score.pass_at_k["3"]


async def test_conversations_and_snapshots_are_kept(tmp_path):
    def shard(name):
        options = {"model": "scripted/good", "sandbox": "local", "limit": 2, "out": tmp_path / "parts" / name[0]}
        return evenhand.run(Recipe(benchmark="starter", shard=name, **options))

    shards = await asyncio.gather(shard("1/2"), shard("2/2"))
    merged = evenhand.merge(tmp_path / "parts", tmp_path / "merged")
    for one in shards:
        (unit,) = one.units()
        assert len(list(one.calls(unit.id))) > 1
        assert list(merged.calls(unit.id)) == list(one.calls(unit.id))
        assert merged.tries(unit.id) == one.tries(unit.id)
    assert not any("lacked" in note for note in merged.result.notes)
    shutil.rmtree(shards[1].folder / "snapshots")
    assert "lacked the snapshots of 1 unit" in " ".join(evenhand.merge(shards, tmp_path / "torn").result.notes)
    assert outcomes((await evenhand.regrade(merged.folder, out=tmp_path / "again")).result) == {"passed": 2}


async def test_a_missing_shard_is_held_until_it_is_merged(tmp_path, capsys):
    more = {"rows": 8, "max_usd": "0.1", "max_tokens": 1000}
    async with ScriptedProvider(dear) as provider:
        shards = await sharded(tmp_path, provider, 4, **more)
        most = evenhand.merge([shards[0], *shards[2:]], tmp_path / "most")
        budget = most.result.budget
        assert (most.result.score, outcomes(most.result)) == (None, {"passed": 6, "not_run": 2})
        assert (budget.max_usd, budget.unsettled_usd, budget.stopped) == (Decimal("0.1"), Decimal("0.025"), False)
        assert report(most) == 3
        assert "missing: 2/4; $0.025 of the cap is held" in capsys.readouterr().out

        late = evenhand.merge([shards[1], most], tmp_path / "all").result
        assert (late.status, late.budget.max_usd, late.budget.unsettled_usd) == ("complete", Decimal("0.1"), 0)
        assert late.budget.spent_usd == provider.bill

        # The lost shard did spend, so only the others' leftovers may go: enough for one of its two units.
        short = await evenhand.resume(most.folder)
        assert (outcomes(short.result)["passed"], report(short)) == (7, 3)
        assert capsys.readouterr().out.endswith("--max-usd NEW_TOTAL\n")
        assert provider.bill <= Decimal("0.1")
        with pytest.raises(InputError, match="shares of its missing shards"):
            await evenhand.resume(most.folder, max_usd="0.09")
        resumed = (await evenhand.resume(most.folder, max_usd="0.12")).result
        assert (resumed.status, resumed.budget.unsettled_usd) == ("complete", Decimal("0.025"))
    with pytest.raises(KeyMismatchError, match="both have tried unit"):
        evenhand.merge([most, shards[1]], tmp_path / "deep" / "twice")
    assert not (tmp_path / "deep").exists()


async def test_one_shard_out_of_money_is_not_the_whole_cap(tmp_path, capsys):
    ids = [str(n) for n in range(8)]
    costly = split("1/2", ids, 1)
    more = {"rows": 8, "max_usd": "0.05", "max_tokens": 1000}
    async with ScriptedProvider(lambda r: dear(r) if costly(str(asked(r)), 0) else right(r)) as provider:
        shards = await sharded(tmp_path, provider, 2, **more)
        assert [shard.result.budget.stopped for shard in shards] == [True, False]
        assert shards[0].result.budget.spent_usd <= Decimal("0.025")
        merged = evenhand.merge(shards, tmp_path / "merged")
        assert (merged.result.budget.stopped, merged.result.budget.shards_stopped) == (False, 1)
        assert (report(shards[0]), report(merged)) == (3, 3)
        said = capsys.readouterr().out
        assert "NEW_TOTAL is for all 2 shards" in said
        assert "1 shard ran out of money: 1/2" in said
        assert "$0.05 (strict): not reached" in said

        done = (await evenhand.resume(merged.folder)).result
        assert (done.status, done.budget.shards_stopped, done.budget.spent_usd) == ("complete", 1, provider.bill)
        assert provider.bill <= Decimal("0.05")

        with pytest.raises(InputError, match=r"Shard 1/2 would get \$0.02 of it"):
            await evenhand.resume(shards[0].folder, max_usd="0.04")
        raised = (await evenhand.resume(shards[0].folder, max_usd="0.2")).result
        assert (raised.finished, raised.planned, raised.budget.max_usd) == (True, 4, Decimal("0.1"))
        uneven = evenhand.merge(shards, tmp_path / "uneven").result
        assert (uneven.budget.max_usd, uneven.budget.shards_stopped) == (Decimal("0.125"), 0)
        assert "different --max-usd" in " ".join(uneven.notes)

        (free,) = await sharded(tmp_path, provider, 2, [2], **more | {"max_usd": None, "out": tmp_path / "free"})
        assert evenhand.merge([shards[0], free], tmp_path / "mixed").result.budget.max_usd == Decimal("0.2")


async def test_the_cap_is_reached_once_every_shard_has_run_out(tmp_path):
    async with ScriptedProvider(dear) as provider:
        shards = await sharded(tmp_path, provider, 2, rows=8, max_usd="0.05", max_tokens=1000)
    result = evenhand.merge(shards, tmp_path / "merged").result
    assert (result.budget.stopped, result.budget.shards_stopped, result.stop_cause) == (True, 2, Cause.RUN_CAP)
    assert result.budget.spent_usd == provider.bill <= Decimal("0.05")


async def test_each_shards_trial_calls_are_counted(tmp_path):
    async with ScriptedProvider(right) as provider:
        shards = await sharded(tmp_path, provider, 2)
    for shard in shards:
        with writing(shard.folder) as evidence:
            call = evidence.put_sent(Sent(PROBE_UNIT, 0, Role.PROBE, "m", "/v1/chat/completions", 0))
            evidence.put_settled(call, Settled(Source.COMPUTED, Decimal(1)))
    assert evenhand.merge(shards, tmp_path / "merged").result.budget.spent_usd == provider.bill + 2


async def test_what_is_not_one_run_is_refused(tmp_path, monkeypatch):
    out, served = tmp_path / "merged", {}
    async with ScriptedProvider(lambda request: right(request, **served)) as provider:
        first, second = await sharded(tmp_path, provider, 2)

        async def other(name, of=2, **more):
            return (await sharded(tmp_path, provider, of, [2], out=tmp_path / name, **more))[0]

        refusals = {
            "--temperature: none for .*s1; 0.5 for": await other("warm", temperature=0.5),
            "k: 1 for .*s1; 2 for": await other("twice", k=2),
            "shards: 2 for .*s1; 3 for": await other("thirds", 3),
            "overlap: both hold shard 1/2": shutil.copytree(first.folder, tmp_path / "copy"),
            "is a whole run": await evenhand.run(recipe(tmp_path, provider)),
        }
        served["served"] = "m-2"
        refusals["Model, as served"] = await other("newer")
        for more, why in (({"of": 5}, "at most 4"), ({"of": 2, "max_usd": "0.000001"}, "too little to divide")):
            with pytest.raises(InputError, match=why):
                await other("never", **more)
        assert not (tmp_path / "never").exists()
        with pytest.raises(InputError, match="Leave --shard out"):
            await evenhand.forecast(recipe(tmp_path, provider, shard="1/2"))
    for why, folder in refusals.items():
        with pytest.raises(KeyMismatchError, match=why):
            evenhand.merge([first, folder], out)
    for shards, into, why in (
        ([first, tmp_path / "nowhere"], out, "not a run's folder"),
        ([first, second], first.folder / "inside", "leaves as it is"),
        ([first], second.folder, "holds a run already"),
    ):
        with pytest.raises(InputError, match=why):
            evenhand.merge(shards, into)

    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device", str(target))

    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(StoreError, match=r"Nothing was merged.*No space left"):
        evenhand.merge([first, second], out)
    assert not out.exists()

    file = first.folder / "recipe.toml"
    file.write_text(file.read_text().replace('shard = "1/2"', ""))
    with pytest.raises(KeyMismatchError, match="--shard was 1/2"):
        await evenhand.resume(first.folder)


async def test_a_shard_whose_resume_is_only_planning_is_not_merged_and_the_server_finds_a_merge(tmp_path):
    async with ScriptedProvider(dear) as provider:
        (short,) = await sharded(tmp_path, provider, 2, [1], max_usd="0.03", max_tokens=1000)
    assert short.result.stop_cause is Cause.RUN_CAP
    with locked(short.folder), pytest.raises(InputError, match="s1 is still running"):
        evenhand.merge(short, tmp_path / "merged")
    merged = evenhand.merge(short, tmp_path / "merged")
    assert (seen.links() / seen.id_of(merged.folder)).samefile(merged.folder)


async def test_a_killed_shard_merges_and_a_running_one_does_not(tmp_path):
    heard, out = [], tmp_path / "merged"

    async def stalls(request):
        heard.append(request)
        if len(heard) == 2:
            await asyncio.Event().wait()
        return right(request)

    async with ScriptedProvider(stalls) as provider:
        options = {"shard": "1/2", "out": tmp_path / "s1", "concurrency": 1, "max_usd": "2"}
        process = await runs.start(*runs.flags(tmp_path, provider, **options))
        try:
            await until(lambda: len(heard) == 2)
            (second,) = await sharded(tmp_path, provider, 2, [2], max_usd="2")
            with pytest.raises(InputError, match="s1 is still running"):
                evenhand.merge([tmp_path / "s1", second], out)
        finally:
            process.kill()
            await process.communicate()
        ended = await runs.evenhand("merge", tmp_path / "s1", second.folder, "--out", out, "--json")
        merged = json.loads(ended.out)
        assert (ended.status, outcomes(merged)) == (3, {"passed": 3, "infrastructure": 1})
        assert (
            Decimal(merged["budget"]["unsettled_usd"]) == evenhand.show(tmp_path / "s1").result.budget.unsettled_usd > 0
        )
        assert (await evenhand.resume(out)).result.outcomes[Outcome.PASSED] == len(heard) - 1 == 4


async def test_an_experiment_is_split_and_merged_arm_by_arm(tmp_path, capsys):
    def design(out, **more):
        more |= {"rows": 6, "k": 2, "max_usd": "3", "max_tokens": 100, "out": tmp_path / out}
        return Experiment(arms={name: recipe(tmp_path, provider, model=name, **more) for name in "ab"})

    async with ScriptedProvider(lambda r: right(r) if r.model == "a" else mostly_right(r)) as provider:
        whole = await evenhand.experiment(design("whole"))
        shards = [await evenhand.experiment(design(f"s{n}", shard=f"{n}/3")) for n in (1, 2, 3)]
        assert provider.bill == 2 * sum(run.result.budget.spent_usd for run in whole.arms.values())
        assert (shards[0].comparison, report_experiment(shards[0])) == (None, 0)
        assert "evenhand merge" in capsys.readouterr().out
        with pytest.raises(InputError, match="is an arm of an experiment"):
            evenhand.merge([shard.arms["a"] for shard in shards], tmp_path / "arm")

        most = evenhand.merge_experiment(shards[:2], tmp_path / "most")
        assert sum(run.result.budget.unsettled_usd for run in most.arms.values()) == 1
        assert report_experiment(most) == 3
        assert "missing: 3/3; $1 of the cap" in capsys.readouterr().out
        merged = evenhand.merge_experiment([most, shards[2]], tmp_path / "merged")
        for done in (merged, await evenhand.resume_experiment(most.folder)):
            for name, run in whole.arms.items():
                assert units_of(done.arms[name]) == units_of(run)
                assert done.arms[name].result.budget.max_usd == 3
            assert done.comparison.pairs == whole.comparison.pairs
    assert json.loads((merged.folder / "comparison.json").read_text())["difference"] == pytest.approx(1 / 3)
