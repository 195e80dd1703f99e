"""Adding up a run's reviews, and wording them. They are reported beside the score, and are never a part of it."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from evenhand.records.check import Status
from evenhand.records.layout import Fact
from evenhand.records.result import Result, Score
from evenhand.records.review import Belief, Calibration, Ratings, Reviews, SelfReview
from evenhand.records.unit import UnitResult
from evenhand.records.words import counted, percent
from evenhand.results.sections import Fields, Section
from evenhand.store.manifest import RunManifest

_AGAIN = {"run": " `evenhand resume` asks again for what was lost."}


def is_met(belief: Belief, statuses: Mapping[str, Status]) -> bool | None:
    """Say whether a requirement was met, or None while that is undecided. One failed check settles it."""
    found = [statuses.get(check, Status.SKIPPED) for check in belief.checks]
    if any(status.decided and status is not Status.PASS for status in found):
        return False
    return True if all(status is Status.PASS for status in found) else None


def brier_bounds(review: SelfReview, statuses: Mapping[str, Status]) -> tuple[float, float]:
    """Return one unit's mean squared error, at best and at worst. A missing answer counts as the worst error."""

    def bounds(belief: Belief) -> tuple[float, float]:
        if belief.probability is None:
            return float(not review.lost), 1
        met = is_met(belief, statuses)
        errors = [(belief.probability - truth) ** 2 for truth in ((0, 1) if met is None else (met,))]
        return min(errors), max(errors)

    best, worst = zip(*map(bounds, review.beliefs), strict=True)
    return fmean(best), fmean(worst)


class ReviewSection(Section):
    """Takes every planned unit, so that one with no review widens the bounds and does not change the denominator."""

    def __init__(self, manifest: RunManifest) -> None:
        super().__init__(manifest)
        recipe = manifest.recipe
        self._beliefs = _Beliefs() if recipe.self_review and manifest.key.agent.apis else None
        self._ratings = _Ratings(recipe.reviewer_model, recipe.reviewer_weight) if recipe.reviewer_model else None

    def add(self, unit: UnitResult) -> None:
        if self._beliefs:
            self._beliefs.add(unit)
        if self._ratings:
            self._ratings.add(unit)

    def result_fields(self, score: Score | None) -> Fields:
        return {"reviews": self._reviews(score)}

    def side_fields(self, weighted_pct: float | None) -> Fields:
        """Sum up the reviews of the units compared, which may be a part of a run or several runs."""
        found = self._reviews(None)
        rated = found.reviewer if found else None
        if found and rated and rated.weight and rated.rating_pct is not None and weighted_pct is not None:
            blended = (1 - rated.weight) * weighted_pct + rated.weight * rated.rating_pct
            found = found.model_copy(update={"reviewer": rated.model_copy(update={"blended_pct": blended})})
        return {"reviews": found}

    def _reviews(self, score: Score | None) -> Reviews | None:
        if not (self._beliefs or self._ratings):
            return None
        return Reviews(
            self_review=self._beliefs.calibration() if self._beliefs else None,
            reviewer=self._ratings.ratings(score) if self._ratings else None,
        )


SECTION = ReviewSection


class _Beliefs:
    def __init__(self) -> None:
        self._units = self._open = self._asked = self._unanswered = self._confident = 0
        self._best = self._worst = self._met = self._confidence = 0.0
        self._why_open = self._why_unanswered = ""

    def add(self, unit: UnitResult) -> None:
        self._units += 1
        review, statuses = unit.self_review, _statuses(unit)
        if review is None or not unit.outcome.scored:
            self._worst += 1
            self._leave_open(unit, "It has no self-review yet." if unit.outcome.scored else "It is unscored.")
            return
        best, worst = brier_bounds(review, statuses)
        self._best, self._worst = self._best + best, self._worst + worst
        given = [belief.probability for belief in review.beliefs if belief.probability is not None]
        met = [is_met(belief, statuses) for belief in review.beliefs]
        self._asked += len(met)
        self._met += fmean(map(bool, met))
        if given:
            self._confident += 1
            self._confidence += fmean(given)
        if review.lost or None in met:
            self._leave_open(unit, review.detail if review.lost else "A requirement's checks are undecided.")
        if not review.lost and len(given) < len(met):
            self._unanswered += len(met) - len(given)
            self._why_unanswered = self._why_unanswered or f"{unit.id}: {review.detail}"

    def calibration(self) -> Calibration:
        met = None if self._open else self._met / self._units
        return Calibration(
            brier=None if self._open else self._worst / self._units,
            brier_bounds=(self._best / self._units, self._worst / self._units),
            baseline=None if met is None else met * (1 - met),
            met=met,
            confidence=self._confidence / self._confident if self._confident else None,
            asked=self._asked,
            unanswered=self._unanswered,
            open=self._open,
            example=self._why_open or self._why_unanswered,
        )

    def _leave_open(self, unit: UnitResult, why: str) -> None:
        self._open += 1
        self._why_open = self._why_open or f"{unit.id}: {why}"


class _Ratings:
    def __init__(self, model: str, weight: float) -> None:
        self._model, self._weight = model, weight
        self._prompts: set[str] = set()
        self._rated = self._unrated = self._partly_seen = 0
        self._total, self._example = 0.0, ""

    def add(self, unit: UnitResult) -> None:
        rating = unit.rating if unit.outcome.scored else None
        if rating:
            self._model = rating.model
            self._prompts.add(rating.prompt)
        if rating and rating.value is not None:
            self._rated += 1
            self._total += rating.value
            self._partly_seen += bool(rating.left_out)
            return
        self._unrated += 1
        if unit.outcome.scored and not self._example:
            self._example = f"{unit.id}: {rating.detail if rating else 'The reviewer has not been asked yet.'}"

    def ratings(self, score: Score | None) -> Ratings:
        units, weight, bounds = self._rated + self._unrated, self._weight, None
        low, high = (100 * total / units for total in (self._total, self._total + self._unrated))
        if weight and score:
            least, most = score.weighted_bounds_pct
            bounds = ((1 - weight) * least + weight * low, (1 - weight) * most + weight * high)
        whole = score and score.weighted_score_pct is not None and not self._unrated
        return Ratings(
            model=self._model,
            prompts=tuple(sorted(self._prompts)),
            weight=weight,
            rated=self._rated,
            unrated=self._unrated,
            rating_pct=None if self._unrated else low,
            blended_pct=bounds[0] if bounds and whole else None,
            blended_bounds_pct=bounds,
            partly_seen=self._partly_seen,
            example=self._example,
        )


def review_rows(result: Result) -> Iterator[Fact]:
    if result.reviews and result.reviews.self_review:
        yield from _calibration_rows(result.reviews.self_review, _AGAIN.get(result.origin, ""))
    if result.reviews and result.reviews.reviewer:
        yield from _rating_rows(result.reviews.reviewer, _AGAIN.get(result.origin, ""))


def unit_review_rows(unit: UnitResult) -> Iterator[Fact]:
    if review := unit.self_review:
        statuses = _statuses(unit)
        best, worst = brier_bounds(review, statuses)
        brier = f"{worst:.3f}" if best == worst else f"between {best:.3f} and {worst:.3f}"
        yield "Self-review", f"Brier score {brier}. {review.detail}".strip()
        for belief in review.beliefs:
            said = "no answer" if belief.probability is None else f"said {percent(belief.probability)}"
            found = {True: "met", False: "not met", None: "undecided"}[is_met(belief, statuses)]
            yield "", f"{belief.id}: {said}, {found}"
    if rating := unit.rating:
        said = "gave no rating" if rating.value is None else f"rates it {percent(rating.value)}"
        yield "Reviewer", f"{rating.model} {said}. {rating.detail}".strip()
        if rating.left_out:
            yield "", f"{rating.left_out:,} of {counted(rating.files, 'file')} not shown whole"


def _calibration_rows(found: Calibration, again: str) -> Iterator[Fact]:
    if found.brier is None:
        best, worst = found.brier_bounds
        why = f"{counted(found.open, 'unit')} open ({found.example}){again}"
        yield "Self-review", f"Brier score withheld, between {best:.3f} and {worst:.3f}: {why}"
    else:
        baseline = f"always saying {percent(found.met or 0)}, the share met, gets {found.baseline:.3f}"
        yield "Self-review", f"Brier score {found.brier:.3f} (0 is best; {baseline}); no part of the score"
        if found.confidence is not None:
            yield "", f"the agent said {percent(found.confidence)} on average"
    if found.unanswered:
        why = "" if found.open else f" ({found.example})"
        asked = counted(found.asked, "requirement")
        yield "", f"{found.unanswered:,} of {asked} unanswered, each counted as 1, the worst{why}"


def _rating_rows(found: Ratings, again: str) -> Iterator[Fact]:
    if found.rating_pct is None:
        why = f" ({found.example}){again}" if found.example else ""
        yield "Reviewer", f"{found.model}: rating withheld, with {counted(found.unrated, 'unit')} unrated{why}"
    else:
        counts = "" if found.weight else "; it has no weight, and counts in no score"
        yield "Reviewer", f"{found.model} rates the work {percent(found.rating_pct / 100)}{counts}"
    if found.partly_seen:
        yield "", f"it was shown only a part of the work of {counted(found.partly_seen, 'unit')}"
    if found.blended_bounds_pct:
        low, high = (percent(bound / 100) for bound in found.blended_bounds_pct)
        figure = f"withheld, between {low} and {high}" if found.blended_pct is None else low
        parts = f"{1 - found.weight:g} of the grader's weighted score, {found.weight:g} of the reviewer's rating"
        yield "Blended", f"{figure} ({parts})"


def _statuses(unit: UnitResult) -> dict[str, Status]:
    return {check.id: check.status for check in unit.checks}
