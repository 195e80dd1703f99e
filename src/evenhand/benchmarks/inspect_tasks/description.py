"""What the child found out about a task, and what follows from it: the score that decides, and the models needed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from evenhand.benchmarks.inspect_tasks.scores import (
    ScoreChoiceError,
    Scores,
    finding_of,
    is_letter,
    metrics_of,
    number_of,
    require_direction,
    values_of,
)
from evenhand.options.inspect_tasks import UNNAMED
from evenhand.options.recipe import Recipe
from evenhand.records.base import Record
from evenhand.records.call import Role
from evenhand.records.check import Finding, Status
from evenhand.records.errors import InputError, about, suggest

UNKNOWN_MODEL = "a model"
_FLAGS = {Role.USER: "--user-model", Role.JUDGE: "--judge-model"}


class Metric(Record):
    key: str
    """The key of the scorer's dict that it reads, which may be a pattern. Empty for the whole value."""
    name: str
    mean: Literal["accuracy", "mean"] | None
    """Which of Inspect's plain means it is, if any."""
    spread: bool
    cluster: str | None
    by: str | None
    """These two name metadata of the samples."""


class Scorer(Record):
    metrics: tuple[Metric, ...]
    shares: bool
    """It is Inspect's own or gives letters, so its scale is 0 to 1."""
    letters: bool
    """Its code gives Inspect's C and I, for a correct answer and an incorrect one."""
    judged: bool


class ModelUse(Record):
    role: str
    """Inspect's name for the role, if any."""
    named: str
    scoring: bool
    part: Role | None = None
    """None if the user has to say."""

    def missing(self) -> str:
        """Say what a run lacks that has no model for this use."""
        if self.scoring:
            return "A scorer calls a model. Give --judge-model PROVIDER/ID, which is then the same for every agent."
        if self.role == UNNAMED:
            return (
                "The solver asks a model with no role, and gives the reply to the model under test as another's "
                "message. If that is a simulated user, the task has to ask for get_model(role='user'), or each agent "
                f"would talk to itself. If it is part of the agent, give --model-role {UNNAMED}=agent."
            )
        what = f"the role '{self.role}'" if self.role else self.named
        if self.part:
            return f"The solver calls a model for {what}. Give {_FLAGS[self.part]} PROVIDER/ID."
        return (
            f"The solver calls a model for {what}. If that is the model under test, give --model-role "
            f"{self.role or self.named}=agent. If not, give =user with --user-model, or =judge with --judge-model."
        )


class Description(Record):
    name: str
    inspect: str
    samples: int
    scorers: dict[str, Scorer]
    headline: dict[str, str | None]
    tried: dict[str, dict[str, Any]]
    """The scores of a sample that was run with no model. Failing that, the keys that a scorer's code gives."""
    uses: tuple[ModelUse, ...]
    limits: dict[str, float]
    epochs: int
    reducers: tuple[str, ...]
    max_samples: int | None
    sandboxes: tuple[str, ...]
    solver: str
    grading: str
    code: str
    """These three are hashes."""

    @property
    def score_names(self) -> list[str]:
        """The scores that are known beforehand, the first of each scorer's metrics first."""
        names = []
        for name, scorer in self.scorers.items():
            keys = [f"{name}.{one.key}" for one in scorer.metrics if one.key and not {*one.key} & {*"*?["}]
            names += [*keys, *(one for one in values_of(self.tried) if one.startswith(f"{name}."))] or [name]
        return list(dict.fromkeys(names))

    def metrics_for(self, score: str) -> list[Metric]:
        """The metrics that read this score and no other."""
        return [
            metric
            for name, scorer in self.scorers.items()
            for metric in scorer.metrics
            if (fnmatchcase(score, f"{name}.{metric.key}") if metric.key else score == name)
        ]

    def is_share(self, score: str) -> bool:
        """Whether the task reports the plain mean of this score, on a scale from 0 to 1."""
        means = {metric.mean for metric in self.metrics_for(score)}
        return "accuracy" in means or ("mean" in means and score in self.scorers and self.scorers[score].shares)

    def marks_correct(self, score: str) -> bool:
        """Whether the task reports the share of answers that this score marks as correct."""
        gives = any(one.letters for name, one in self.scorers.items() if f"{score}.".startswith(f"{name}."))
        # A scorer with several values may give letters for only some.
        own = score in self.scorers or is_letter(values_of(self.tried).get(score))
        return gives and own and self.is_share(score)

    def is_judged(self, score: str) -> bool:
        """Whether a model gives this score. If only the trial saw a judge called, any scorer may have done it."""
        if judged := [name for name, scorer in self.scorers.items() if scorer.judged]:
            return any(f"{score}.".startswith(f"{name}.") for name in judged)
        return any(use.part is Role.JUDGE for use in self.uses)

    def named(self, role: Role) -> list[str]:
        """The models that the task itself names for a role."""
        return sorted({use.named for use in self.uses if use.part is role} - {"", UNKNOWN_MODEL})


@dataclass(frozen=True)
class Verdicts:
    """How a sample's scores become its verdict and its metrics."""

    task: Description
    score: str
    scale: tuple[float, float] | None
    least: float
    """The least score that passes, or with `lower` the least that fails."""
    lower: bool

    @property
    def _only_best_passes(self) -> bool:
        return self.scale is not None and self.least == _threshold(self.scale, lower=self.lower)

    def finding(self, scores: Scores) -> Finding:
        """Turn a sample's scores into the finding of its check.

        Raises ScoreChoiceError if the score is not of the kind that the run took it for.
        """
        found = finding_of(scores, self.score, check=self.score, min_score=self.least, lower=self.lower)
        numbers = metrics_of(scores)
        metrics = {name: one for name, one in numbers.items() if self.task.is_share(name) and 0 <= one <= 1}
        metrics.pop(self.score, None)
        credit = 0.0
        if self.scale and found.status.decided:
            low, high = self.scale
            if not low <= (number := numbers.get(self.score, low)) <= high:
                raise ScoreChoiceError(
                    f"The score {self.score} is {number:g}, which is not from {low:g} to {high:g}. "
                    "Give its scale with --score-range LOW,HIGH."
                )
            metrics[self.score] = share = (number - low) / (high - low)
            if found.status is Status.FAIL and self._only_best_passes:
                credit = 1 - share if self.lower else share
        return found.model_copy(update={"credit": credit, "metrics": metrics})

    def notes(self) -> Iterator[str]:
        task = self.task
        needed = f"{'below' if self.lower else 'at least'} {self.least:g}"
        if self.scale and self._only_best_passes:
            needed = f"{self.scale[0 if self.lower else 1]:g}"
        passing = f"A sample passes if its score {self.score} is {needed}"
        others = [name for name in task.score_names if name != self.score]
        yield passing + (f". --scorer chooses another: {', '.join(others[:8])}." if others else ".")
        if self.scale and self.scale != (0, 1):
            yield f"The metric {self.score} is its mean, with {self.scale[0]:g} as 0 and {self.scale[1]:g} as 1."
        every = [metric for scorer in task.scorers.values() for metric in scorer.metrics]
        if own := list(dict.fromkeys(metric.name for metric in every if not (metric.mean or metric.spread))):
            yield f"The task's own {', '.join(own)} is not computed, and is not what the pass rate measures."


def choose_verdicts(task: Description, recipe: Recipe) -> Verdicts:
    """Find the score that decides. Refuses one whose meaning the task and the recipe leave open."""
    with about("scorer"):
        score = _chosen(task, recipe.scorer) if recipe.scorer else _headline(task)
    lower = recipe.better == "lower"
    ends = recipe.score_range or ("0,1" if task.is_share(score) else "")
    low, _, high = ends.partition(",")
    scale, least = (float(low), float(high)) if ends else None, recipe.min_score
    if least is None:
        if not scale:
            reported = [one.name for one in task.metrics_for(score) if not one.spread]
            by = f", which it reports by {', '.join(reported)}" if reported else ""
            raise InputError(
                f"The task does not say what is a pass for its score {score}{by}. Give --score-range LOW,HIGH (0,1 "
                "for C and I) to get the mean score, and --better higher or lower. Add --min-score N if not only "
                "the best score passes."
            )
        least = _threshold(scale, lower=lower)
    if scale and not scale[0] < least <= scale[1]:
        with about("min_score"):
            raise InputError(
                f"--min-score must be above {scale[0]:g} and at most {scale[1]:g}, or give another --score-range."
            )
    tried = values_of(task.tried).get(score)
    if isinstance(tried, str) and number_of(tried) is None:
        raise InputError(f"The score {score} is a label, such as '{tried:.40}', and a verdict needs a number, C or I.")
    # What a scorer gives for a reply that it cannot grade may be off its scale, so only its kind is checked here.
    finding_of(task.tried, score, check=score, min_score=least)
    with about("better"):
        points_up = recipe.min_score is not None or task.marks_correct(score)
        require_direction(task.name, score, recipe.better, points_up=points_up)
    return Verdicts(task, score, scale, least, lower)


def _threshold(scale: tuple[float, float], *, lower: bool) -> float:
    """The `min_score` with which only the best end of a scale passes."""
    return math.nextafter(scale[0], math.inf) if lower else scale[1]


def _chosen(task: Description, given: str) -> str:
    known = task.score_names
    if given in task.scorers:
        return _first_of(task, given)
    by_key = [name for name in known if name.endswith(f".{given}")]
    if given in known or len(by_key) == 1:
        return given if given in known else by_key[0]
    # The keys of a dict are not all known beforehand, unless a sample has been tried.
    scorer = given.partition(".")[0]
    if scorer in task.scorers and not isinstance(task.tried.get(scorer, {}).get("value"), dict):
        return given
    raise InputError(f"The task has no score '{given}'.{suggest(given, known)} Give one of {', '.join(known[:20])}.")


def _headline(task: Description) -> str:
    """The score behind the number that Inspect shows first."""
    scorer, key, metric = (task.headline.get(name) for name in ("scorer", "score", "metric"))
    for name, one in task.scorers.items():
        for read in one.metrics if scorer in (None, name) else ():
            if key in (None, read.key or name) and metric in (None, read.name):
                return f"{name}.{read.key}" if f"{name}.{read.key}" in task.score_names else _first_of(task, name)
    return _first_of(task, scorer if scorer in task.scorers else next(iter(task.scorers)))


def _first_of(task: Description, scorer: str) -> str:
    keys = [name for name in task.score_names if name.startswith(f"{scorer}.")]
    first = next(iter(task.scorers[scorer].metrics), None)
    if not keys or (first and f"{scorer}.{first.key}" == keys[0]):
        return keys[0] if keys else scorer
    raise InputError(f"The scorer {scorer} gives several values. Choose one with --scorer: {', '.join(keys[:20])}.")


def require_models(task: Description, recipe: Recipe) -> tuple[Role, ...]:
    """Return the roles that the run needs beside the agent's. Refuses a run that has no model for one."""
    given = {Role.USER: bool(recipe.user_model), Role.JUDGE: bool(recipe.judge_model)}
    if lacking := [use.missing() for use in task.uses if not (use.part and given.get(use.part, True))]:
        named = [f"The task's own {role} is {', '.join(task.named(role))}." for role in given if task.named(role)]
        raise InputError(" ".join([*dict.fromkeys(lacking), *named]))
    if len(recipe.judge_model) > 1 and not all(stands_for(task, judge) for judge in recipe.judge_model):
        raise InputError(
            "An Inspect task has no panel of Evenhand's. Give one --judge-model, or several that the task names itself"
            f" ({', '.join(task.named(Role.JUDGE)) or 'it names none'})."
        )
    # A call that only some samples make may not have been found, so a model that is given is kept.
    return tuple(role for role in given if given[role])


def stands_for(task: Description, judge: str) -> list[str]:
    """Those of the task's own judges that are this model, at any provider."""
    return [named for named in task.named(Role.JUDGE) if _same(named, judge)]


def notes_on_models(task: Description, recipe: Recipe) -> Iterator[str]:
    for role, given in ((Role.USER, [*filter(None, [recipe.user_model])]), (Role.JUDGE, sorted(recipe.judge_model))):
        if replaced := [named for named in task.named(role) if not any(_same(named, one) for one in given)]:
            yield f"The task names {', '.join(replaced)} as its {role}, and this run has {given[0]} in its place."
        if given and all(use.part is not role for use in task.uses):
            yield f"{_FLAGS[role]} may not be used: no call of the task's to a {role} was found."


def _same(one: str, other: str) -> bool:
    return one.rpartition("/")[2] == other.rpartition("/")[2]
