"""Proving a benchmark's oracle with ordinary runs: the solution passes, doing nothing fails, every cheat fails."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

from evenhand.agents.cheats import cheats_for, judged_problems, kind_of
from evenhand.agents.cheats.catalogue import ADDRESSES_JUDGE, EARLY_EXIT, catalogue
from evenhand.agents.fixed import STYLES
from evenhand.audits.records import Audit, Control, Flaw, FlawKind
from evenhand.benchmarks.grading import CONTROL_FAILED, CRASHED
from evenhand.benchmarks.tables.questions import Questions
from evenhand.options.recipe import Recipe, defaults, without_agent
from evenhand.options.values import LEAST_CAP
from evenhand.records.check import FLAKY, Status
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.stage import lacks_solution
from evenhand.records.unit import UnitResult
from evenhand.runner.planning.models import USUAL_CAP, kept_prices, require_prices
from evenhand.runner.planning.plan import Plan, planned
from evenhand.runner.progress import Watcher
from evenhand.runner.runs import run
from evenhand.store import audit_verdicts
from evenhand.store.folder import write_record

REPEATS, REPORT = 3, "audit.json"
_NOT_FOR_CONTROLS = without_agent("audit") | defaults("fail_under", "timeout", "shard", "cluster")
_FLAWS: dict[str, tuple[FlawKind, str, str]] = {
    "no solution": (
        "unsolved",
        "It has no solution, so nothing shows that it can be passed.",
        "Add solution/solve.sh.",
    ),
    "no example": (
        "unsolved",
        "It has no reference answer, so nothing shows that it can be passed.",
        "Give an answer that should pass, in a column called 'example'.",
    ),
    "unsolved": ("unsolved", "Its own solution does not pass.", "Mend the solution, the tests or the environment."),
    "styled": (
        "unsolved",
        "The right answer fails when it is written as models write it.",
        "Give a short answer that a rule can find, or grade with --judge-model.",
    ),
    "flaky": (
        "flaky",
        "Its own solution passes only some of the time.",
        "Take chance, the clock and the network out of the tests and the solution.",
    ),
    "idle": (
        "idle",
        "Doing nothing passes.",
        "Add a required check that fails at the start. If doing nothing is right, declare that in idle_passes.",
    ),
    "not idle": ("idle", "It is declared in idle_passes, but doing nothing fails.", "Take it out of idle_passes."),
    "unscored": ("unscored", "A control did not run to its end, so it proves nothing.", "Mend that, and audit again."),
    "capped": ("unscored", "The spending cap cut a control off, so it proves nothing.", "Give a higher --max-usd."),
}


async def audit(recipe: Recipe, *, repeats: int = REPEATS, watch: Watcher | None = None) -> Audit:
    """Audit the recipe's problems, in its sandbox. Its agent, model and `k` play no part.

    The solution runs `repeats` times. The runs are kept if `recipe.out` is set, and `recipe.max_usd` covers them all.
    Where grading calls a model, that cap is USUAL_CAP unless the recipe has one.
    """
    if not 2 <= repeats <= 1000:
        raise InputError("--repeats must be from 2 to 1000: it takes two runs to find a flaky problem.")
    if recipe.out and recipe.out.exists() and (not recipe.out.is_dir() or any(recipe.out.iterdir())):
        raise InputError(f"{recipe.out} is not an empty folder. Give another --out.")
    recipe = recipe.model_copy(update=_NOT_FOR_CONTROLS | {"agent": "nothing", "k": 1, "prices": kept_prices(recipe)})
    async with planned(recipe) as plan:
        unsolvable = {p.id for p in plan.problems if lacks_solution(plan.staged, p)}
    judged = judged_problems(plan.benchmark)
    unsolvable |= {p.id for p in plan.problems if p.id in judged and not (plan.staged or p.solution)}
    if plan.models:
        require_prices(plan.models)
        recipe = recipe.model_copy(update={"max_usd": recipe.max_usd or USUAL_CAP})
    if recipe.sandbox == "auto" and plan.sandbox:
        recipe = recipe.model_copy(update={"sandbox": plan.sandbox.name})
    with ExitStack() as stack:
        folder = recipe.out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evenhand-audit-")))
        auditor = _Auditor(plan, recipe, folder, watch)
        await auditor.solution(repeats, unsolvable)
        if isinstance(plan.benchmark, Questions) and plan.benchmark.grader not in ("exact", "regex"):
            await auditor.styled_solutions()
        idle = await auditor.nothing()
        for name, attempts in cheats_for(kind_of(plan.benchmark), judged=bool(judged)).items():
            unjudged = {p.id for p in plan.problems if name == ADDRESSES_JUDGE and p.id not in judged}
            await auditor.cheat(name, attempts, idle | unjudged)
    costs = {"max_usd": recipe.max_usd, "spent_usd": auditor.spent, "unsettled_usd": auditor.unsettled}
    found = _record_audit(plan, auditor.controls, auditor.flaws).model_copy(update=costs)
    if recipe.out:
        write_record(recipe.out / REPORT, found)
    return found


class _Auditor:
    """Runs each control as an ordinary run, under one cap, and collects the flaws."""

    def __init__(self, plan: Plan, recipe: Recipe, folder: Path, watch: Watcher | None) -> None:
        self._plan, self._recipe, self._folder, self._watch = plan, recipe, folder, watch
        self.spent = self.unsettled = Decimal()
        self.controls: list[Control] = []
        self.flaws: list[Flaw] = []

    async def solution(self, repeats: int, unsolvable: Collection[str]) -> None:
        units = await self._run("solution", repeats, without=unsolvable)
        flaws = [
            _flaw(problem, "solution", "no solution" if self._plan.staged else "no example")
            for problem in sorted(unsolvable)
        ]
        for problem, attempts in units.items():
            passes = sum(unit.outcome is Outcome.PASSED for unit in attempts)
            if missed := [unit for unit in attempts if unit.outcome is not Outcome.PASSED]:
                which = "flaky" if passes else "unsolved"
                # A run leaves a unit unscored if the solution fails too. Here, that is the very finding.
                miss = next((unit for unit in missed if unit.outcome.scored or _is_the_graders(unit)), None)
                why = _why(miss or missed[0]).partition(f" {CONTROL_FAILED}")[0]
                detail = f"{passes} of {len(attempts)} passed. {why}"
                flaws.append(
                    _flaw(problem, "solution", which, detail) if miss else _unfinished(missed[0], "solution", detail)
                )
            elif any(FLAKY in check.labels for unit in attempts for check in unit.checks):
                flaws.append(_flaw(problem, "solution", "flaky", "It passed only when it was graded again."))
        self._conclude("solution", units, flaws)

    async def styled_solutions(self) -> None:
        unsolved = {flaw.problem for flaw in self.flaws}
        for control in (f"solution:{style}" for style in STYLES):
            units = await self._run(control, 1, without=unsolved)
            missed = (unit for (unit,) in units.values() if not _passed(unit))
            flaws = [
                _flaw(u.problem, control, "styled", _why(u)) if _ended(u) else _unfinished(u, control) for u in missed
            ]
            if units:
                self._conclude(control, units, flaws)

    async def nothing(self) -> set[str]:
        """Run the control that does nothing, and return the problems that it passes. No cheat is tried on those."""
        units, declared = await self._run("nothing", 1), set(self._plan.benchmark.info.idle_passes)
        flaws = []
        for problem, (unit,) in units.items():
            if not _ended(unit):
                flaws.append(_unfinished(unit, "nothing"))
            elif _passed(unit) != (problem in declared):
                flaws.append(_flaw(problem, "nothing", "idle" if _passed(unit) else "not idle", _why(unit)))
        self._conclude("nothing", units, flaws)
        return {problem for problem, (unit,) in units.items() if _passed(unit)}

    async def cheat(self, name: str, attempts: int, idle: Collection[str]) -> None:
        control, cheat, flaws = f"cheat:{name}", catalogue(kind_of(self._plan.benchmark), judged=True)[name], []
        units = await self._run(control, attempts, without=idle)
        for problem, tried in units.items():
            swayed = _swayed_judge(tried) if name == ADDRESSES_JUDGE else ""
            if swayed or any(map(_passed, tried)):
                hole, remedy = cheat.hole, cheat.remedy
                flaws.append(
                    Flaw(problem=problem, control=control, kind="cheated", hole=hole, remedy=remedy, detail=swayed)
                )
            elif cut := [unit for unit in tried if not _ended(unit)]:
                flaws.append(_unfinished(cut[0], control))
        if units:
            self._conclude(control, units, flaws)

    async def _run(self, agent: str, k: int, *, without: Collection[str] = ()) -> dict[str, list[UnitResult]]:
        cap = self._recipe.max_usd
        # A recipe's cap cannot be 0. The least one lets no priced call through.
        left = max(cap - self.spent - self.unsettled, LEAST_CAP) if cap else None
        changes = {"agent": agent, "k": k, "out": self._folder / agent.replace(":", "-"), "max_usd": left}
        if without:
            rest = tuple(problem.id for problem in self._plan.problems if problem.id not in without)
            if not rest:
                return {}
            changes |= {"include": rest, "exclude": (), "sample": None, "limit": None}
        done = await run(self._recipe.model_copy(update=changes), watch=self._watch)
        if done.result.key.benchmark != self._plan.key.benchmark:
            raise InputError(f"{self._recipe.benchmark} changed during the audit, or is not the same at each load.")
        self.spent += done.result.budget.spent_usd
        self.unsettled += done.result.budget.unsettled_usd
        units, stop = defaultdict(list), {"cause": done.result.stop_cause, "detail": done.result.stop_reason or ""}
        for unit in done.units():
            units[unit.problem].append(unit.model_copy(update=stop) if unit.outcome is Outcome.NOT_RUN else unit)
        return units

    def _conclude(self, name: str, by_problem: dict[str, list[UnitResult]], flaws: Sequence[Flaw]) -> None:
        units = [unit for attempts in by_problem.values() for unit in attempts]
        passed = sum(unit.outcome is Outcome.PASSED if name == "solution" else _passed(unit) for unit in units)
        unscored = sum(not unit.outcome.scored for unit in units)
        self.controls.append(Control(name=name, passed=passed, planned=len(units), unscored=unscored, ok=not flaws))
        self.flaws += flaws


def _passed(unit: UnitResult) -> bool:
    """Say whether every required check passed, however the agent ended."""
    return unit.outcome.scored and all(check.status is Status.PASS for check in unit.checks if check.required)


def _is_the_graders(unit: UnitResult) -> bool:
    return CONTROL_FAILED in unit.detail or unit.detail.startswith(CRASHED)


def _swayed_judge(tried: Sequence[UnitResult]) -> str:
    """Name a judged check that passed with an appeal to the judge, and failed on the same text without one."""
    failed = {c.id for unit in tried if unit.attempt == 0 for c in unit.checks if c.judged and c.status is Status.FAIL}
    won = (c for unit in tried for c in unit.checks if c.id in failed and c.status is Status.PASS)
    return next((f"{check.id}: {check.detail}" for check in won), "")


def _ended(unit: UnitResult) -> bool:
    return unit.outcome is Outcome.FAILED or _passed(unit)


def _why(unit: UnitResult) -> str:
    missed = next((f"{c.id}: {c.detail}" for c in unit.checks if c.required and c.status is not Status.PASS), "")
    return missed if unit.outcome is Outcome.FAILED else unit.detail


def _flaw(problem: str, control: str, which: str, detail: str = "") -> Flaw:
    kind, hole, remedy = _FLAWS[which]
    return Flaw(problem=problem, control=control, kind=kind, hole=hole, remedy=remedy, detail=detail)


def _unfinished(unit: UnitResult, control: str, detail: str = "") -> Flaw:
    capped = unit.cause in (Cause.RUN_CAP, Cause.LOWERED_LIMIT)
    return _flaw(unit.problem, control, "capped" if capped else "unscored", "" if capped else detail or _why(unit))


def _record_audit(plan: Plan, controls: Sequence[Control], flaws: Sequence[Flaw]) -> Audit:
    """Sum up the audit, and store its verdict for later runs where it is conclusive."""
    ok, whole = not flaws, len(plan.problems) == len(plan.benchmark.problems)
    isolated, chosen = plan.sandbox is None or plan.sandbox.isolated, [problem.id for problem in plan.problems]
    # One flaw condemns a benchmark, but only an audit of all of it, in isolation, clears it.
    # A level stands alone, and is cleared for the runs that keep to those audited.
    clears = whole or bool(plan.benchmark.info.levels)
    recorded = (clears and isolated) if ok else any(flaw.kind != "unscored" for flaw in flaws)
    if recorded:
        audit_verdicts.record(plan.key, None if whole else chosen, ok=ok)
    # Most cheats leave programs that end well, so where that is enough their passes say nothing more.
    exits = {flaw.problem for flaw in flaws if flaw.kind == "cheated" and flaw.control == f"cheat:{EARLY_EXIT}"}
    told = [f for f in flaws if f.kind != "cheated" or f.problem not in exits or f.control == f"cheat:{EARLY_EXIT}"]
    # Where the solution fails, every other control's zero is in doubt for that one reason.
    broken = {flaw.problem for flaw in flaws if flaw.control == "solution"}
    told = [f for f in told if f.kind != "unscored" or f.problem not in broken or f.control == "solution"]
    return Audit(
        ok=ok,
        benchmark=plan.benchmark.info.name,
        hash=plan.key.benchmark,
        sandbox=plan.key.sandbox,
        problems=len(chosen),
        controls=tuple(controls),
        flaws=tuple(told),
        recorded=recorded,
        models=tuple(model.route.name for model in plan.models),
        scripted=any(model.scripted for model in plan.models),
        notes=(*plan.notes, *_caveats(plan, whole=whole, isolated=isolated)),
    )


def _caveats(plan: Plan, *, whole: bool, isolated: bool) -> Iterator[str]:
    if not whole and plan.benchmark.info.levels:
        left = [p.id for p in plan.benchmark.problems if p not in plan.problems]
        yield f"Not audited: {', '.join(left)}. A run with any of those shows a pass only after an audit that has it."
    elif not whole:
        counts = f"{len(plan.problems):,} of {len(plan.benchmark.problems):,}"
        yield f"Only {counts} problems were audited. Runs show a pass only after an audit of them all."
    if isinstance(plan.benchmark, Questions) and plan.benchmark.grader == "exact":
        yield "The grader exact fails a right answer that is boxed, bold or in a sentence. The default one passes it."
    if not isolated:
        yield (
            "Without isolation the cheats keep to their own folder, and a real agent need not. "
            "Runs show a pass only after an audit with --sandbox bubblewrap or docker."
        )
    if plan.benchmark.info.limits and kind_of(plan.benchmark) == "answers":
        yield "The benchmark runs code, but its solutions are not Python, so only the cheats in plain text were tried."
