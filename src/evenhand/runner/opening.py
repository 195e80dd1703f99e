"""Opens a run's folder for a session: a new run, or one to resume."""

import re
import secrets
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from evenhand.inputs.recipes import make_recipe, read_recipe, recipe_toml
from evenhand.options.recipe import Recipe
from evenhand.records.call import Role, Source
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause
from evenhand.records.price import Quote
from evenhand.records.result import Origin
from evenhand.records.unit import Try
from evenhand.records.words import counted
from evenhand.results.run import Run, manifest_of
from evenhand.runner.arm import Arm
from evenhand.runner.changes import in_words, refusal, regrading, require_same_conversations, window_differences
from evenhand.runner.clusters import Clusters
from evenhand.runner.faults import as_gradable
from evenhand.runner.planning.keys import models_part
from evenhand.runner.planning.models import as_begun, quotes
from evenhand.runner.planning.plan import Plan, confirmed, planned
from evenhand.runner.planning.windows import WindowTrials, with_windows_of
from evenhand.runner.unit import AWAITS_GRADING, ungraded
from evenhand.store import audit_verdicts
from evenhand.store import folder as folders
from evenhand.store.evidence import Evidence
from evenhand.store.manifest import RunManifest
from evenhand.store.snapshots import Snapshots
from evenhand.trajectory.conversations import ends_with

_NO_RESUME = {
    "import": "is an import: Evenhand did not run it, and cannot continue it",
    "regrade": "is a regrade. Resume the run that it came from, if that is partial, and regrade again",
}
_NOT_SENT = dict.fromkeys(("context", "image", "tools", "messages"), "none")
OLD_LIMIT = 16_384
"""In format 1, the built-in agents sent this output limit on Messages."""


def new_folder(name: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", name)[:40].strip("-")
    return Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}-{name}-{secrets.token_hex(2)}"


@contextmanager
def create_run(plan: Plan, folder: Path, origin: Origin = "run") -> Iterator[Arm]:
    """Store the plan in a new folder, and hold the folder's lock."""
    folders.require_unused(folder)
    problems = plan.scored_problems
    manifest = RunManifest(
        format=3,
        recipe=plan.recipe,
        key=plan.key,
        renamed=plan.renamed,
        benchmark=plan.benchmark.info.name,
        scripted=any(model.scripted for model in plan.models),
        notes=plan.notes,
        origin=origin,
        prices=quotes(plan.models),
        audit=audit_verdicts.verdict(plan.key, [p.id for p in plan.problems]),
        idle_passes=tuple(p.id for p in plan.problems if p.id in plan.benchmark.info.idle_passes),
        version=version("evenhand"),
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
    )
    with folders.writing(folder) as evidence:
        if evidence.manifest():
            raise InputError(f"Another process has just made a run in {folder}.")
        evidence.plan(manifest, problems)
        _record_trials(plan, evidence)
        write_recipe(plan.recipe, folder)
        yield Arm(plan, folder, evidence, manifest)


@asynccontextmanager
async def reopen_run(
    folder: Path, changes: Mapping[str, object], trials: WindowTrials, clusters: Clusters, *, regrade: bool = False
) -> AsyncIterator[Arm]:
    """Plan a stored run again with these changes to its options, and refuse it if its comparison key has changed.

    With `regrade`, a change that the user made to grading is accepted, and the stored answers are graded again.
    """
    with folders.writing(folder) as evidence:
        manifest = manifest_of(evidence, folder)
        if manifest.origin in _NO_RESUME:
            raise InputError(f"{folder} {_NO_RESUME[manifest.origin]}.")
        recipe = make_recipe(stored_recipe(folder, manifest) | {k: v for k, v in changes.items() if v is not None})
        recipe = _with_its_first_agent(recipe, manifest)
        async with planned(recipe, given=()) as reported:
            why = regrading(folder, manifest, evidence.hashes(), reported, allowed=regrade)
            if why and manifest.format == 1:
                await require_same_conversations(folder, reported, evidence)
            models = as_begun(reported.models, recipe, reported.agent.info, evidence.calls())
            as_it_began = _with_first_windows(manifest, replace(reported, models=models))
            plan = await confirmed(await clusters.admit(as_it_began), trials)
            _record_trials(plan, evidence)
            notes = manifest.notes
            if windows := window_differences(manifest.key, plan.key):
                # While no result rests on a window, a server may yet be started, or given a larger one.
                if any(one.gradable or one.outcome.scored for unit in plan.units() for one in evidence.tries(unit.id)):
                    raise refusal(folder, list(in_words(windows)))
                notes = plan.notes
            write_recipe(plan.recipe, folder)
            tries = list(_to_grade_again(plan, evidence, folder, manifest)) if why else []
            again = [f"{counted(len(tries), 'stored answer')} graded again, because {why}."] if tries else []
            if held := sum(bool(one.reviewed) for _, one in tries):
                again.append(
                    f"The verifier's earlier verdict stands in {counted(held, 'unit')}, since it needs the agent's "
                    "sandbox, which is gone. Only a new run replaces it."
                )
            if cut := dict(_cut_short(plan, evidence, manifest)):
                tries = [*(one for one in tries if one[0] not in cut), *cut.items()]
                again.append(
                    f"{counted(len(cut), 'unit')} continued from a reply that was cut at {OLD_LIMIT:,} tokens."
                )
            kept = []
            if manifest.format == 1 and manifest.key.agent.name == "direct" and any(p.request for p in plan.problems):
                kept.append("It keeps the prompts that it began with, which ask for no final Answer line.")
            update = {
                "format": 3,
                "recipe": plan.recipe,
                "key": plan.key,
                "renamed": plan.renamed,
                "prices": _quotes_on_resuming(manifest, plan),
                "audit": audit_verdicts.verdict(plan.key, [p.id for p in plan.problems]),
                "notes": tuple(dict.fromkeys((*notes, *clusters.notes, *again, *kept))),
            }
            yield Arm(
                plan,
                folder,
                evidence,
                manifest.model_copy(update=update),
                tries,
            )


def _to_grade_again(plan: Plan, evidence: Evidence, folder: Path, manifest: RunManifest) -> Iterator[tuple[str, Try]]:
    """Yield a new try with the same answer for each unit whose agent has finished. The old verdict stays on record."""
    for unit in plan.units():
        for last in evidence.tries(unit.id)[-1:]:
            if last.gradable or last.outcome.scored:
                tried = as_gradable(with_cut_flag(last, evidence, unit.id, manifest), Snapshots(folder))
                waiting = ungraded(tried, last.number + 1).model_copy(update={"detail": AWAITS_GRADING})
                yield unit.id, waiting if tried.gradable else tried


def _cut_short(plan: Plan, evidence: Evidence, manifest: RunManifest) -> Iterator[tuple[str, Try]]:
    """Yield a new try for each unit of a format 1 run whose reply was cut at the old output limit."""
    if manifest.format > 1 or manifest.key.agent.build or plan.recipe.max_tokens:
        return
    for unit in plan.units():
        own = (
            call for call in evidence.calls(unit.id) if call.sent.role is Role.AGENT and call.sent.path == "/messages"
        )
        if cut := tuple(
            call.sent.started for call in own if call.settled.truncated and call.sent.limit_sent == OLD_LIMIT
        ):
            yield unit.id, Try(number=evidence.tries(unit.id)[-1].number + 1, carried=(), spoilt=cut)


def with_cut_flag(tried: Try, evidence: Evidence, unit: str, manifest: RunManifest) -> Try:
    """Mark a format 1 try whose answer was cut off. That format kept this only in the record of its calls."""
    if manifest.format > 1 or not tried.snapshot:
        return tried
    replies = (
        call for call in evidence.calls(unit, bodies=True) if call.sent.role is Role.AGENT and call.settled.replied
    )
    cut = any(
        last.settled.truncated and ends_with(tried.snapshot.answer, last.sent.path, last.settled.response)
        for last in deque(replies, maxlen=1)
    )
    return tried.model_copy(update={"snapshot": tried.snapshot.model_copy(update={"cut": cut})})


def _with_its_first_agent(recipe: Recipe, manifest: RunManifest) -> Recipe:
    """Keep the settings that a format 1 run's agent began with. Two shipped agents have others now."""
    earlier = manifest.format == 1 and recipe.agent in ("pi", "mini-swe-agent")
    return recipe.model_copy(update={"agent": f"{recipe.agent}@config-1"}) if earlier else recipe


def stored_recipe(folder: Path, manifest: RunManifest) -> dict[str, object]:
    """Read the options with which a stored run continues."""
    stored: dict[str, object] = dict(manifest.recipe)
    if (folder / folders.RECIPE).exists():
        # The file lets a user follow data or a server that has moved. One that was cut short must not lift the cap.
        # Nor does it name a default, and the default of `verifier` has changed since the release.
        kept = {name: stored[name] for name in ("max_usd", "answer_line", "verifier")}
        stored = kept | read_recipe(folder / folders.RECIPE)
    if manifest.format < 3 and not re.fullmatch(r"[\w.]+:[\w.]+", str(stored.get("benchmark"))):
        # It goes on asking what it asked. Where the benchmark is no table, planning drops these.
        stored["columns"] = _NOT_SENT | make_recipe(stored).columns
    if manifest.format == 1 and str(stored.get("benchmark")).lower() == "tau-airline":
        # Its simulated users had the briefs from before their correction.
        stored["benchmark"] = "tau-airline-original"
    return stored


def discard_if_rejected(runs: Sequence[Run]) -> InputError | None:
    """If a model rejected a pinned setting before anything was spent, delete the runs and return the error."""
    rejected = next((run for run in runs if run.result.stop_cause is Cause.SETTING_REJECTED), None)
    calls = (call for run in runs for call in run.calls() if call.sent.role is not Role.PROBE or call.settled.cost_usd)
    if rejected is None or any(call.settled.source is not Source.UNBILLED for call in calls):
        return None
    for run in runs:
        folders.discard(run.folder)
    return InputError(f"{rejected.result.stop_reason} Nothing was spent.")


def _record_trials(plan: Plan, evidence: Evidence) -> None:
    for call in plan.trial_calls:
        evidence.put_settled(evidence.put_sent(call.sent), call.settled)


def write_recipe(recipe: Recipe, folder: Path) -> None:
    with folders.replacing(folder / folders.RECIPE) as file:
        file.write(recipe_toml(recipe).encode())


def _quotes_on_resuming(manifest: RunManifest, plan: Plan) -> tuple[Quote, ...]:
    """Add today's rates to the recorded ones."""
    return with_quotes(manifest.prices, quotes(plan.models), datetime.now().astimezone().isoformat(timespec="seconds"))


def _with_first_windows(manifest: RunManifest, plan: Plan) -> Plan:
    """Keep the context windows that the run began with, though the price lists may have changed."""
    models = with_windows_of(manifest.key, plan.recipe, plan.models, plan.offers)
    return replace(plan, models=models, key=plan.key.model_copy(update=models_part(plan.recipe, models)))


def with_quotes(before: Sequence[Quote], now: Sequence[Quote], since: str) -> tuple[Quote, ...]:
    """Append to `before` each quote of `now` whose rates differ from the latest of its model."""
    # A model in two roles may have two prices at once.
    latest = {
        one.model: [same.rates for same in before if (same.model, same.since) == (one.model, one.since)]
        for one in before
    }
    changed = {one.model for one in now if one.rates not in latest.get(one.model, ())}
    return (*before, *(one.model_copy(update={"since": since}) for one in now if one.model in changed))
