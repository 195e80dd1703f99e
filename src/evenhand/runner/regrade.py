"""Grading a run's stored snapshots again, into a new run. No agent is built, and none is called."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from evenhand.agents.fixed import FixedAgent
from evenhand.inputs.recipes import make_recipe
from evenhand.ledger.totals import Totals
from evenhand.options.inspect_tasks import is_inspect_task
from evenhand.options.recipe import Recipe, defaults, require_taken, taken_by, without_agent
from evenhand.records import versions
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.records.key import Key
from evenhand.records.unit import Claim, Try, Unit
from evenhand.results import corrections
from evenhand.results.run import Run, manifest_of, show
from evenhand.runner.arm import Arm
from evenhand.runner.experiments import ExperimentRun, published
from evenhand.runner.faults import as_gradable
from evenhand.runner.opening import create_run, new_folder, stored_recipe, with_cut_flag
from evenhand.runner.planning.keys import columns_part
from evenhand.runner.planning.models import kept_prices
from evenhand.runner.planning.plan import Plan, confirmed, planned
from evenhand.runner.progress import Watcher
from evenhand.runner.session import RunSession
from evenhand.runner.unit import ungraded
from evenhand.store.evidence import Evidence
from evenhand.store.experiments import is_experiment, read_layout, write_layout
from evenhand.store.folder import reading, require_unused
from evenhand.store.manifest import RunManifest
from evenhand.store.snapshots import Snapshots

GRADING_OPTIONS = taken_by("regrade")
_LIVE = {"graded-live", "graded-apart"}
_UNGRADED: dict[str, object] = {"reviewed": (), "checks": (), "graded": {}, "rating": None}
_UNNEEDED = without_agent("regrade") | defaults("sample", "limit", "cluster")


async def regrade(
    folder: str | PathLike[str], *, watch: Watcher | None = None, stop: asyncio.Event | None = None, **changes: Any
) -> Run:
    """Grade a run's stored snapshots again, into a new run.

    `changes` are options of the recipe that bear on grading, and `out`. The run in `folder` is left as it is.
    """
    require_taken("regrade", changes)
    if is_experiment(Path(folder)):
        raise InputError(f"{folder} is an experiment. regrade_experiment grades all of its arms.")
    async with _planned_regrade(show(folder), changes) as regrading:
        with regrading.opened(regrading.out or new_folder(f"{regrading.manifest.benchmark}-regrade")) as (arm, units):
            (result,) = await RunSession(arm.folder, [arm], ((arm, unit) for unit in units)).run(watch, stop)
    return Run(arm.folder, result)


async def regrade_experiment(
    folder: str | PathLike[str], *, watch: Watcher | None = None, stop: asyncio.Event | None = None, **changes: Any
) -> ExperimentRun:
    """Grade every arm again, under one cap, into a new experiment. No arm is graded unless all can be."""
    require_taken("regrade", changes)
    layout = read_layout(Path(folder))
    async with AsyncExitStack() as stack:
        sources = [show(Path(folder) / arm) for arm in layout.arms]
        every = [await stack.enter_async_context(_planned_regrade(source, changes)) for source in sources]
        out = every[0].out or new_folder(f"{every[0].manifest.benchmark}-regrade")
        for path in (out, *(out / arm for arm in layout.arms)):
            require_unused(path)
        opened = [stack.enter_context(one.opened(out / arm)) for arm, one in zip(layout.arms, every, strict=True)]
        write_layout(out, layout)
        # In turn, so that a cap which ends it early leaves the arms equally far.
        turns = zip_longest(*([(arm, unit) for unit in units] for arm, units in opened))
        order = (one for turn in turns for one in turn if one)
        results = await RunSession(out, [arm for arm, _ in opened], order).run(watch, stop)
    return published(out, layout, [Run(out / arm, result) for arm, result in zip(layout.arms, results, strict=True)])


@dataclass(frozen=True)
class _Regrading:
    """A run, and the plan by which it is graded again."""

    source: Run
    evidence: Evidence
    manifest: RunManifest
    plan: Plan
    out: Path | None

    @contextmanager
    def opened(self, folder: Path) -> Iterator[tuple[Arm, list[Unit]]]:
        """Make the new run, with the source's work and corrections. Also yields the units that can be graded."""
        with create_run(self.plan, folder, "regrade") as arm:
            arm.manifest = arm.manifest.model_copy(update={"scripted": self.manifest.scripted or arm.manifest.scripted})
            corrections.carry_over(self.source.folder, folder)
            yield arm, _carry_over(self.source, self.evidence, self.manifest, self.plan, arm)


@asynccontextmanager
async def _planned_regrade(source: Run, changes: dict[str, Any]) -> AsyncIterator[_Regrading]:
    with reading(source.folder) as evidence:
        manifest, hashes = manifest_of(evidence, source.folder), evidence.hashes()
        recipe = make_recipe(stored_recipe(source.folder, manifest) | {"k": source.result.k} | changes)
        _require_snapshots(source, recipe)
        info = source.result.key.agent
        trusted = info.control or manifest.scripted
        stand_in = FixedAgent(
            info.model_copy(update={"apis": (), "side_models": (), "control": trusted}), lambda unit: ""
        )
        same_problems = {"include": tuple(hashes), "exclude": (), "verifier": "fresh", "agent_docker": False}
        for_grading = recipe.model_copy(update=_UNNEEDED | same_problems | {"prices": kept_prices(recipe)})
        async with planned(for_grading, stand_in, given=changes) as plan:
            asked = {p.id: (p.asked, p.shown(hashes[p.id].shown)) for p in plan.problems}
            if changed := [name for name, now in asked.items() if now != hashes[name][1:]]:
                raise InputError(
                    f"The instruction of {len(changed)} of the problems has changed, such as '{changed[0]}', so their "
                    "snapshots answer another question. Start a new run."
                )
            plan = await confirmed(plan)
            # Format 1 does not say which columns its template showed, so there all of them count.
            unsaid = manifest.format == 1 and manifest.recipe.prompt_template
            shown = {name for p in plan.problems for name in p.tags or p.fields} if unsaid else manifest.key.columns
            key = _key(source.result.key, plan.key).model_copy(update={"columns": columns_part(plan.problems, shown)})
            plan = replace(plan, key=key, notes=(*plan.notes, _note(source)))
            as_run = manifest.recipe.model_dump(include={"step", "self_review"})
            plan = replace(plan, recipe=plan.recipe.model_copy(update=as_run))
            yield _Regrading(source, evidence, manifest, plan, recipe.out)


def _require_snapshots(source: Run, recipe: Recipe) -> None:
    if source.result.origin == "import":
        raise InputError(f"{source.folder} is an import, which holds rewards and no snapshots to grade.")
    if is_inspect_task(recipe.benchmark):
        raise InputError("An Inspect task's scorers need each sample as it runs, so it cannot be graded again.")
    if why := source.result.only_a_part:
        raise InputError(f"{source.folder} cannot be regraded. {why}")
    live = [problem for problem, labels in source.result.key.labels.items() if _LIVE & {*labels}]
    if live and recipe.verifier != "fresh":
        raise InputError(
            f"{len(live)} of the problems, such as '{live[0]}', were graded with the agent's sandbox running. "
            "A snapshot holds only their files: no running service, no installed package. "
            "If that is enough, give --verifier fresh."
        )


def _key(old: Key, new: Key) -> Key:
    """Join the agent's part of the old comparison key with the oracle's part of the new one."""
    graders = (Role.JUDGE, Role.BENCHMARK)
    problems = old.labels | new.labels
    labels = {p: tuple(sorted({*old.labels.get(p, ()), *new.labels.get(p, ())} - _LIVE)) for p in problems}
    return new.model_copy(
        update={name: getattr(old, name) for name in ("agent", "sampler", "context_window", "budgets", "cap_mode")}
        | {
            "models": {role: named for role, named in old.models.items() if role not in graders} | new.models,
            "harness": {name: value for name, value in old.harness.items() if name not in GRADING_OPTIONS}
            | {name: value for name, value in new.harness.items() if name in GRADING_OPTIONS},
            "labels": {problem: some for problem, some in labels.items() if some},
            "sandbox": "+".join(dict.fromkeys(filter(None, (old.sandbox, new.sandbox)))) or None,
            "runner": versions.written((versions.parsed(new.runner) | versions.parsed(old.runner)).items()),
        }
    )


def _note(source: Run) -> str:
    return f"A regrade of the snapshots of {source.folder.absolute().name}, which holds the agent's calls."


def _used(evidence: Evidence, unit: str, seconds: float) -> Claim:
    """What the attempt cost, without the grading that is now done again."""
    totals = Totals()
    for call in evidence.calls(unit):
        if call.sent.role.under_unit_cap:
            totals.add(call)
    cost, tokens = None if totals.unpriced else totals.spent, totals.tokens.get(Role.AGENT)
    return Claim(cost_usd=cost, unsettled_usd=totals.unsettled, tokens=tokens, seconds=seconds)


def _carry_over(source: Run, evidence: Evidence, manifest: RunManifest, plan: Plan, arm: Arm) -> list[Unit]:
    """Copy each unit's last try. Returns the units that can be graded; the others stay unscored."""
    from_calls = {u.id: {"redrawn": u.redrawn, "endings": u.endings} for u in source.units() if u.redrawn or u.endings}
    units = []
    for unit in plan.units():
        for last in (tries := evidence.tries(unit.id))[-1:]:
            tried = as_gradable(with_cut_flag(last, evidence, unit.id, manifest), Snapshots(source.folder))
            kept: Try = ungraded(tried, 0) if tried.gradable else tried
            # Without the time of any regrade in between, so that all regrades of a run can be traced to it.
            seconds = tries[0 if manifest.origin == "regrade" else -1].seconds
            used = tries[0].claim if manifest.origin == "regrade" else _used(evidence, unit.id, seconds)
            carried = {"number": 0, "seconds": seconds, "claim": used, **from_calls.get(unit.id, {})}
            kept = kept.model_copy(update=_UNGRADED | carried)
            for path in Snapshots(source.folder).paths(tried.archives):
                Snapshots(arm.folder).folder.mkdir(exist_ok=True)
                shutil.copyfile(path, Snapshots(arm.folder).folder / path.name)
            arm.evidence.put_try(unit.id, kept)
            if tried.gradable:
                units.append(unit)
    if (source.folder / "trajectories").is_dir():
        shutil.copytree(source.folder / "trajectories", arm.folder / "trajectories", dirs_exist_ok=True)
    return units
