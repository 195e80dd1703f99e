"""Step scores as tables of words: a run's, a unit's, and two runs' side by side. Long lists are cut."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from evenhand.records.comparison import Comparison
from evenhand.records.layout import Block, Fact, Row, short_time, short_usd, table
from evenhand.records.result import Result
from evenhand.records.steps import PlanScores, ProblemSteps, StepComparison, StepMeans, StepRow, StepStatus, StepSummary
from evenhand.records.unit import Try, UnitResult
from evenhand.records.words import counted, letter, p_value, percent, points, some
from evenhand.steps.gains import EMPTY, earned
from evenhand.steps.means import summary

PLANS, PLANS_ON_A_SCREEN, NAMED, FEW, LONGEST_GOAL = 20, 4, 6, 3, 120
_POINTS = "in points of the whole problem's weighted score"
_CSV_POINTS = ("gained_pct", "repaired_pct", "broke_pct")
_CSV_CHECKS = ("gained", "repaired", "broke", "missed", "inherited", "undecided")
_CSV_USED = ("cost_usd", "unsettled_usd", "calls", "input_tokens", "output_tokens", "seconds")
CSV_COLUMNS = (
    *("task_id", "trial", "outcome", "plan", "step", "status", "ended", "stopped", "rescued"),
    *(*_CSV_POINTS, "after_pct", *_CSV_CHECKS, *_CSV_USED, "model", "scripted", "goal"),
)


def shown_plans(plans: Sequence[PlanScores], most: int = PLANS) -> list[PlanScores]:
    """Choose the plans to show: every problem's most followed plan comes before any problem's second."""
    seen: Counter[str] = Counter()
    ranks = []
    for plan in plans:
        ranks.append(seen[plan.problem])
        seen[plan.problem] += 1
    return [plans[place] for place in sorted(sorted(range(len(plans)), key=ranks.__getitem__)[:most])]


def run_tables(result: Result, *, brief: bool = False) -> list[Block]:
    """Make a table for each of the `shown_plans`."""
    plans, blocks = shown_plans(result.plans, PLANS_ON_A_SCREEN if brief else PLANS), []
    for plan in plans:
        units, others = len(plan.units), [other for other in result.plans if other.problem == plan.problem]
        which = f", plan {others.index(plan) + 1} of {len(others)}" if len(others) > 1 else ""
        over = f"The mean of {counted(units, 'scored unit')}" if units > 1 else f"Unit {plan.units[0]}"
        title = f"Steps of {plan.problem}{which}" + (" so far" if result.score is None else "")
        blocks.append(_steps(title, f"{over}, {_POINTS}.", plan.steps, whole=False))
    if left := len(result.plans) - len(plans):
        blocks[-1] = blocks[-1]._replace(more=f"and {counted(left, 'more plan')} in result.json")
    return blocks


def unit_table(unit: UnitResult) -> Block:
    return _steps(f"Steps of {unit.id}", f"{_POINTS.capitalize()}.", [summary([s]) for s in unit.steps], whole=True)


def unit_lines(unit: UnitResult) -> Iterator[str]:
    """Give the `unit_table` as a line for each step."""
    if not unit.steps:
        return
    block = unit_table(unit)
    (_, *headings), remarks = block.rows[0], {row[0]: row[1] for row in block.remarks}
    for step, *cells in block.rows[1:]:
        figures = ", ".join(f"{h.lower()} {cell}" for h, cell in zip(headings, cells, strict=True) if cell != "-")
        yield f"Step {step}: {figures}; {remarks.get(step, '')}".removesuffix("; ")


def step_evidence(tried: Try, folder: Path) -> Iterator[Fact]:
    """Give a heading and a text for each step of a try: its goal, notes and snapshot, and the checks that it failed."""
    for step in tried.steps:
        was = {check.id: earned(check) or 0 for check in tried.graded.get(step.before or EMPTY, ())}
        left = [(check, earned(check)) for check in tried.graded.get(step.after, ())] if step.after else []
        faults = [c for c, now in left if now is None or now < (1 if c.id in step.checks else was.get(c.id, 0))]
        parts = {
            "Goal": step.goal,
            "Needs": ", ".join(step.needs),
            "Stopped": step.stopped or "",
            "Handoff note": step.note,
            "Lessons": "\n".join(step.lessons),
            "Verification": step.verification,
            "Snapshot": str(folder / "snapshots" / step.after) if step.after else "",
            **{f"Check {check.id}": f"{check.status} {check.detail}" for check in faults},
        }
        text = "\n".join(f"{name}: " + said.strip().replace("\n", "\n    ") for name, said in parts.items() if said)
        yield f"Step {step.id}: {step.status} {step.ended or ''}".strip(), text


def step_alone_rows(result: Result) -> Iterator[Fact]:
    """Say what the score of a run with --step means."""
    if not result.step:
        return
    yield "Step alone", f"'{result.step}': the score is of that step's checks, and of breaking no earlier step's"
    if idle := [plan.problem for plan in result.plans if any(step.met_before for step in plan.steps)]:
        yield "", f"doing nothing passes {counted(len(idle), 'problem')}, whose checks pass before the step"


def steps_alone_rows(comparison: Comparison) -> Iterator[Fact]:
    if step := comparison.step:
        yield "Step alone", f"'{step}': the scores are of that step's checks, and of breaking no earlier step's"


def comparison_tables(found: StepComparison | None, *, brief: bool = False) -> list[Block]:
    if found is None:
        return []
    matched = [problem for problem in found.problems if problem.matched_by]
    most = PLANS_ON_A_SCREEN if brief else PLANS
    blocks = [_side_by_side(problem, found.matching) for problem in matched[:most]]
    if len(matched) > most:
        blocks[-1] = blocks[-1]._replace(more=f"and {counted(len(matched) - most, 'more problem')} in --json")
    if found.how_to_match:
        apart = some([problem.problem for problem in found.problems if not problem.matched_by], NAMED)
        blocks.append(Block("Steps", [("Steps", f"The plans for {apart} differ. {found.how_to_match}")]))
    return blocks


def _steps(title: str, lead: str, steps: Sequence[StepSummary], *, whole: bool) -> Block:
    rows = [{"Step": step.id, "Status": _status(step), **_figures(step)} for step in steps]
    several_models = len({model for step in steps for model in step.models}) > 1
    remarks = [(s.id, said) for s in steps if (said := "; ".join(_remarks(s, whole=whole, models=several_models)))]
    return table(title, rows, ("Step", "Status"))._replace(lead=lead, remarks=remarks)


def _status(step: StepSummary) -> str:
    if len(step.statuses) == 1:
        return _said(next(iter(step.statuses)))
    return f"{step.statuses.get(StepStatus.DONE, 0)}/{step.attempts} done"


def _said(status: StepStatus) -> str:
    return status.replace("_", " ")


def _figures(step: StepMeans) -> dict[str, str]:
    graded, used = step.attempts - step.ungraded, step.usage

    def change(amount: float | None, sign: int) -> str:
        return "unknown" if amount is None else points(sign * amount / 100) if amount else "-"

    tokens = None if used.input_tokens is None else used.input_tokens + (used.output_tokens or 0)
    met = f"{step.met}/{graded}" if step.attempts > 1 else "yes" if step.met else "no"
    return {
        "Gained": change(step.gained_pct, 1),
        "Broke": change(step.broke_pct, -1),
        "Repaired": change(step.repaired_pct, 1) if step.repaired_pct else "",
        "After": "unknown" if step.after_pct is None else percent(step.after_pct / 100),
        "Met": "" if step.met is None else met if graded else "unknown",
        "Cost": short_usd(used.cost_usd) + ("+" if used.cost_usd and used.unsettled_usd else ""),
        "Tokens": "unknown" if tokens is None else f"{tokens:,.0f}",
        "Time": short_time(used.seconds),
    }


def _remarks(step: StepSummary, *, whole: bool, models: bool) -> Iterator[str]:
    """Say what else happened in a step. With `whole`, every check is named, also those gained."""

    def listed(counts: Mapping[str, int]) -> str:
        names = [name if n == step.attempts else f"{name} ({n}/{step.attempts})" for name, n in counts.items()]
        return ", ".join(names) if whole else some(names, NAMED)

    reached = step.statuses.get(StepStatus.NOT_REACHED) != step.attempts
    kinds = {
        "gained": step.gained if whole else {},
        "broke": step.broke,
        "repaired": step.repaired,
        "missed": step.missed if reached else {},
    }
    yield from (f"{kind} {listed(counts)}" for kind, counts in kinds.items() if counts)
    if step.inherited:
        # They were named at the step that failed them.
        few = whole or len(step.inherited) <= FEW
        yield f"inherited {listed(step.inherited if few else {f'{len(step.inherited)} failures': step.inheriting})}"
    if step.met_before:
        yield listed({"its checks passed before it": step.met_before})
    if len(step.statuses) > 1:
        yield listed({_said(status): n for status, n in step.statuses.items() if status is not StepStatus.DONE})
    if step.ended:
        yield f"ended by {listed({cause.value: n for cause, n in step.ended.items()})}"
    if step.stopped:
        yield listed({"stopped by the checkpoint judge": step.stopped})
    if step.rescued:
        yield listed({"rescued": step.rescued})
    if step.models and models:
        yield f"by {', '.join(step.models)}"
    if step.ungraded:
        yield f"{listed({'not wholly graded': step.ungraded})}, so in no figure of the grader's: {step.fault[:200]}"


def _side_by_side(problem: ProblemSteps, matching: str | None) -> Block:
    by_id, rows = problem.matched_by == "id", []
    remarks: list[Row] = []
    for number, row in enumerate(problem.rows, 1):
        name = next(steps[0] for steps in row.steps if steps) if by_id else str(number)
        present = [(letter(n), row.steps[n], side) for n, side in enumerate(row.sides) if side]
        for place, (side, steps, figures) in enumerate(present):
            called = {"Step": name if place == 0 else "", "Side": side, "Its steps": "" if by_id else some(steps, FEW)}
            rows.append({**called, **_figures(figures), "After": "", "Units": str(figures.attempts)})
        if said := "; ".join(_verdict(row)):
            remarks.append((name, said))
    if not remarks and any(row.gap for row in problem.rows):
        remarks.append(("Verdict", "no step differs by more than chance could explain"))
    for side_number, steps_left in enumerate(problem.unmatched):
        remarks.extend(("Unmatched", f"{letter(side_number)}: {_left_over(step)}") for step in steps_left[: 2 * NAMED])
        if len(steps_left) > 2 * NAMED:
            remarks.append(("Unmatched", f"{letter(side_number)}: and {len(steps_left) - 2 * NAMED} more in --json"))
    if not by_id and not any(problem.unmatched):
        remarks.append(("Unmatched", "none"))
    how = "The sides share a plan." if by_id else f"The plans differ, and their matching is {matching}."
    title = f"Steps of {problem.problem}"
    if not rows:
        return Block(title, remarks, lead=f"{how} It pairs no step with another.")
    return table(title, rows, ("Step", "Side", "Its steps"))._replace(lead=f"{how} Means, {_POINTS}.", remarks=remarks)


def _verdict(row: StepRow) -> Iterator[str]:
    if row.gap and row.gap.verdict != "cannot_tell":
        ahead = "A" if row.gap.verdict == "a_better" else "B"
        yield f"{ahead} is better, by {points(abs(row.gap.difference), '')} points ({p_value(row.gap.p_value)})"
    elif row.gap and row.gap.difference:
        yield f"cannot tell: A - B = {points(row.gap.difference)} points ({p_value(row.gap.p_value)})"
    for number, side in enumerate(row.sides):
        if side and side.inheriting:
            yield f"{letter(number)} inherited failures ({side.inheriting}/{side.attempts})"
        if side and side.ungraded:
            yield f"{letter(number)} was not wholly graded ({side.ungraded}/{side.attempts}), so there is no verdict"


def _left_over(step: StepSummary) -> str:
    changes = [f"{kind.lower()} {said}" for kind, said in _figures(step).items() if kind in ("Gained", "Broke")]
    goal = step.goal if len(step.goal) <= LONGEST_GOAL else f"{step.goal[:LONGEST_GOAL]}…"
    return f"{step.id} ({', '.join(said for said in changes if not said.endswith('-')) or 'no change'}): {goal}"


def csv_cells(unit: UnitResult, *, scripted: bool) -> Iterator[tuple[str | float | Decimal | None, ...]]:
    """Give the cells under `CSV_COLUMNS` for each of a unit's steps."""
    for step in unit.steps:
        changes = [*(None if step.fault else getattr(step, name) for name in _CSV_POINTS), step.after_pct]
        yield (
            *(unit.problem, unit.attempt, unit.outcome, unit.plan),
            *(step.id, step.status, step.ended, int(step.stopped), int(step.rescued)),
            *(None if value is None else round(value, 9) for value in changes),
            *("; ".join(getattr(step, name)) for name in _CSV_CHECKS),
            *(getattr(step.usage, name) for name in _CSV_USED),
            *(step.model, int(scripted), " ".join(step.goal.split())),
        )
