"""hf:// against a loopback hub with the real client, and harbor: against a local registry with the real Harbor."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import evenhand
from evenhand import InputError, Recipe
from evenhand.benchmarks.hubs import harbor, hub_client
from evenhand.benchmarks.hubs.huggingface import choose_files
from evenhand.cluster.packing import Packer
from evenhand.runner.planning.plan import planned
from evenhand.runner.planning.plugins import load_benchmark
from tests import runs
from tests.hub import TOKEN, serving
from tests.real_parts import public_data, require, wait_for
from tests.sandboxes import require_sandbox
from tests.sizes import full_size
from tests.tasks.making import outcomes, run, task
from tests.tasks.test_git import commit, git

ADDRESS = "hf://datasets/lab/sums"
CARD = [
    {"config_name": "easy", "data_files": [{"split": s, "path": f"easy/{s}-*"} for s in ("train", "test")]},
    {"config_name": "hard", "data_files": "hard.csv"},
]


def rows(*numbers):
    return "".join(json.dumps({"question": f"Say {n} ", "answer": n}) + "\n" for n in numbers)


FILES = {
    "README.md": "Sums.",
    "easy/train-00000-of-00001.jsonl": rows(9),
    "easy/test-00000-of-00002.jsonl": rows(1, 2),
    "easy/test-00001-of-00002.jsonl": rows(3),
    "hard.csv": "question,answer\nSay 7,7\n",
}


@pytest.fixture
def hub(monkeypatch):
    with serving(monkeypatch) as served:
        yield served


def solutions(benchmark=ADDRESS, **options):
    return [problem.solution for problem in load_benchmark(Recipe(benchmark=benchmark, **options))[0].problems]


def unpacked(plan, folder):
    """The hashes of the problems that a cluster's worker would read."""
    with tempfile.TemporaryFile() as archive:
        _, place = Packer().pack(plan, archive)["benchmark"]
        archive.seek(0)
        folder.mkdir()
        subprocess.run(["tar", "-xf", "-"], cwd=folder, input=archive.read(), check=True)
    return [problem.hash for problem in load_benchmark(Recipe(benchmark=str(folder / place)))[0].problems]


async def test_a_run_is_pinned_to_its_commit_and_needs_the_hub_only_once(hub, tmp_path):
    first = hub.push("lab/sums", FILES, CARD)
    done = await evenhand.run(Recipe(benchmark=ADDRESS, subset="easy", model="scripted/perfect", out=tmp_path / "run"))
    assert (done.result.benchmark, done.result.problems, done.result.score.pass_rate) == ("sums", 3, 1)
    assert f"The table is the split test in the subset easy of lab/sums, at commit {first}." in done.result.notes
    assert f'"{ADDRESS}@{first}"' in (done.folder / "recipe.toml").read_text()
    assert not [path for path, _ in hub.requests if "train" in path or "hard" in path or "harness" in path]

    hub.push("lab/sums", FILES | {"easy/test-00001-of-00002.jsonl": rows(4)}, CARD)
    assert solutions(subset="easy") == ["1", "2", "4"]
    hub.down, hub.requests = True, []
    assert solutions(f"{ADDRESS}@{first}", subset="easy") == ["1", "2", "3"]
    assert not hub.requests
    assert solutions(subset="easy") == ["1", "2", "4"]


async def test_the_token_opens_a_gated_data_set_and_reaches_no_sandbox_log_or_run(hub, tmp_path, monkeypatch):
    await require_sandbox("bubblewrap")
    hub.push("lab/sums", FILES, CARD, gated=True)
    command = ("run", f"{ADDRESS}/hard.csv", "--agent", "command:env", "--model", "scripted/good", "--out")
    refused = await runs.evenhand(*command, tmp_path / "refused")
    assert (refused.status, "is gated" in refused.err) == (2, True)
    # A header with this in it is refused by the HTTP library, whose message quotes it.
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\x7f\x01é")
    with pytest.raises(InputError) as garbled:
        solutions(subset="hard")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    ended = await runs.evenhand(*command, tmp_path / "run")
    assert ended.status == 0, ended.err
    assert "PATH=" in runs.units_in(tmp_path / "run")[0]["reply"]
    kept = [
        path for root in (tmp_path, Path(os.environ["EVENHAND_HOME"])) for path in root.rglob("*") if path.is_file()
    ]
    assert TOKEN not in f"{ended.out}{ended.err}{garbled.value}"
    assert not [path for path in kept if TOKEN.encode() in path.read_bytes()]


async def test_a_worker_is_sent_the_table_and_needs_no_hub(hub, tmp_path):
    hub.push("lab/sums", FILES, CARD)
    async with planned(Recipe(benchmark=ADDRESS, subset="easy", agent="solution")) as plan:
        assert unpacked(plan, tmp_path / "worker") == [problem.hash for problem in plan.problems]


def test_a_table_takes_graders_and_may_not_name_this_machines_images(hub, tmp_path):
    (tmp_path / "mine.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
    hub.push("lab/sums", FILES | {"seen.csv": f"question,image,answer\nWhat?,{tmp_path / 'mine.png'},7\n"}, CARD)
    assert solutions(subset="hard", grader=["exact", "f1"]) == ["7"]
    with pytest.raises(InputError, match="names a file on this machine"):
        solutions(f"{ADDRESS}/seen.csv")


def test_a_table_with_swe_benchs_columns_is_repository_tasks(hub):
    instances = public_data("swe-bench/instances.jsonl")
    hub.push("lab/sums", {"test.jsonl": instances.read_bytes()})
    here, there = (load_benchmark(Recipe(benchmark=name))[0].problems for name in (str(instances), ADDRESS))
    assert (len(there), [problem.hash for problem in there]) == (6, [problem.hash for problem in here])


def test_a_published_parquet_file(hub):
    hub.push("lab/sums", {"data/test-00000-of-00001.parquet": public_data("tables/mmlu-pro-400.parquet").read_bytes()})
    assert len(solutions()) == 400


@pytest.mark.parametrize(
    ("benchmark", "options", "message"),
    [
        (ADDRESS, {}, "--subset: easy, hard"),
        (ADDRESS, {"subset": "eazy"}, "Did you mean 'easy'"),
        (ADDRESS, {"subset": "easy", "split": "dev"}, "Its splits: train, test"),
        (f"{ADDRESS}/hard.csv", {"split": "test"}, "takes the place of --split"),
        (f"{ADDRESS}/../x.csv", {}, "no table at"),
        (f"{ADDRESS}@v9", {}, "no branch, tag or commit 'v9'"),
        ("hf://datasets/lab/none", {}, "no data set lab/none"),
        ("hf://lab/sums", {}, "Write hf://datasets/ORG/NAME"),
        ("harbor:--help", {}, "Write harbor:NAME"),
    ],
)
def test_what_cannot_be_found_is_named(hub, benchmark, options, message):
    hub.push("lab/sums", FILES, CARD)
    with pytest.raises(InputError, match=message):
        solutions(benchmark, **options)


@pytest.mark.parametrize("option", [{"split": "test"}, {"subset": "a"}, {"harbor_registry": "registry.json"}])
async def test_a_hubs_option_is_refused_elsewhere(option, tmp_path):
    with pytest.raises(InputError, match=r"is not one\. Leave it out"):
        await evenhand.run(
            Recipe(benchmark=str(runs.table(tmp_path, 1)), agent="nothing", out=tmp_path / "run", **option)
        )


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ("test.jsonl train.jsonl dataset_infos.json", "test.jsonl"),
        ("data/train-00000-of-00001-9f.parquet data/dev.json", "data/dev.json"),
        ("contest.csv .hidden.csv", "contest.csv"),
        ("test.csv test.parquet", "test.parquet"),
        ("data/test/000.jsonl data/test/001.jsonl data/train/000.jsonl", "data/test/000.jsonl data/test/001.jsonl"),
        ("default/test/0000.parquet default/train/0000.parquet", "default/test/0000.parquet"),
        ("main.csv diamond.csv", "belong together"),
        ("aime_2024.jsonl aime_2025.jsonl", "belong together"),
        ("test/algebra.csv test/law.csv", "belong together"),
        ("data/lite-00000-of-00001.parquet data/full-00000-of-00001.parquet", "several splits"),
        ("sums.py data.tar", "refs/convert/parquet"),
    ],
)
def test_the_files_of_a_data_set_without_a_card(files, chosen):
    asked = hub_client.parse(ADDRESS), hub_client.Listing(commit="", sizes=dict.fromkeys(files.split(), 1)), None, None
    if "." in chosen:
        assert choose_files(*asked)[0] == chosen.split()
    else:
        with pytest.raises(InputError, match=chosen):
            choose_files(*asked)


def test_a_split_that_is_too_large_is_refused_before_any_download(hub, monkeypatch):
    monkeypatch.setattr("evenhand.benchmarks.hubs.huggingface.MAX_BYTES", 50)
    hub.push("lab/sums", FILES, CARD)
    with pytest.raises(InputError, match="the limit is"):
        solutions(subset="easy")
    assert len(hub.requests) == 1


@full_size
async def test_harbor_downloads_by_name_and_what_came_is_pinned(tmp_path, monkeypatch):
    python = os.environ.get("EVENHAND_TEST_HARBOR")
    require(python, "no Harbor: set EVENHAND_TEST_HARBOR to the python of an environment that has harbor==0.26.0")
    wait_for("harbor")
    monkeypatch.setenv("EVENHAND_HARBOR", str(Path(python).with_name("harbor")))
    monkeypatch.setenv("HOME", str(tmp_path))
    repo, registry = tmp_path / "repo", tmp_path / "registry.json"
    for name in "ab":
        task(repo / name)
    git(repo, "init", "-b", "main")
    commit(repo)
    # With no commit named, the tasks are whatever the repository holds by then.
    listed = [{"name": name, "git_url": repo.as_uri(), "path": name} for name in "ab"]
    registry.write_text(json.dumps([{"name": "small", "version": "1.0", "description": "", "tasks": listed}]))

    done = await run(repo, benchmark="harbor:small@1.0", harbor_registry=registry)
    assert (done.result.benchmark, outcomes(done)) == ("small", {"a": "passed", "b": "passed"})
    pinned = harbor.anchored(Recipe(benchmark="harbor:small@1.0", harbor_registry=registry))
    assert f'"{pinned}"' in (done.folder / "recipe.toml").read_text()

    async with planned(Recipe(benchmark=pinned, agent="solution", sandbox="bubblewrap")) as plan:
        assert unpacked(plan, tmp_path / "worker") == [problem.hash for problem in plan.problems]

    (repo / "a/instruction.md").write_text("Something else.")
    commit(repo)
    for name in (pinned, "harbor:small@1.0"):
        found, _ = load_benchmark(Recipe(benchmark=name, harbor_registry=registry))
        assert found.problems[0].instruction != "Something else."
    shutil.rmtree(harbor.cache())
    with pytest.raises(InputError, match="has changed"):
        solutions(pinned, harbor_registry=registry)
    with pytest.raises(InputError, match=r"It said: Error: Dataset .* not found"):
        solutions("harbor:small@2.0", harbor_registry=registry)
