"""What a comparison must say, or refuse, when verdicts were corrected or problems were chosen by failure."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from evenhand.comparison.sides import StoredRun
from evenhand.records.comparison import Comparison, Difference
from evenhand.records.corrections import ComparedWithout
from evenhand.records.errors import KeyMismatchError
from evenhand.records.words import counted, some

_WHOLE, _WEIGHTED = "the pass rate", "the weighted score"


def require_chosen_alike(runs: Sequence[StoredRun], *, gated: bool) -> Path | None:
    """Return the run whose misses are the problems of all these, if any. Refuse it if only some were chosen so.

    Chance alone passes some of a run's misses at the next attempt, and none of its passes can be lost.
    """
    sources = [run.manifest.recipe.failed_in for run in runs]
    chosen = next((run for run, source in zip(runs, sources, strict=True) if source), None)
    if chosen and (gated or len(set(sources)) > 1):
        source = str(chosen.manifest.recipe.failed_in)
        raise KeyMismatchError(
            f"{chosen.folder} was chosen by failure: it has only the problems that {source} missed. Chance alone "
            "would pass some of those, and it cannot show what got worse. For a verdict, run it without --failed-in. "
            f"To see what changed: {shlex.join(['evenhand', 'explain', str(chosen.folder), source])}"
        )
    return sources[0]


def chosen_by_failure(found: Comparison, source: Path) -> Comparison:
    caution = (
        f"Chosen by failure: these are only the problems that {source.name} missed, which favours whatever is least "
        "like that run. This is not a fair comparison on the benchmark."
    )
    summary = f"On the misses of {source.name} alone: {found.summary.replace('Cannot', 'cannot', 1)}"
    marked = {"cautions": (caution, *found.cautions), "summary": summary, "chosen_by_failure": True}
    return found.model_copy(update=marked)


def with_corrections(found: Comparison, as_graded: Comparison, corrected: Sequence[int]) -> Comparison:
    """Add what the graders' own verdicts give. If any verdict is then another, that is said before this one."""
    sides = zip(found.sides, corrected, strict=True)
    which = ", ".join(f"{counted(count, 'unit')} of {side.letter}" for side, count in sides if count)
    summary = " ".join([as_graded.summary, *([as_graded.gate.summary] if as_graded.gate else [])])
    ours, theirs = _verdicts(found), _verdicts(as_graded)
    changed = [name for name in ours | theirs if ours.get(name, []) != theirs.get(name, [])]
    without = ComparedWithout(
        corrected=tuple(corrected), summary=summary, difference=as_graded.difference, changes_verdict=bool(changed)
    )
    update: dict[str, object] = {"without_corrections": without}
    cautions = [f"The verdict rests on corrections ({which}). Without them: {summary}"] if _WHOLE in changed else []
    # The weighted score is mostly the pass rate, so it goes without saying that it changes with it.
    if parts := [name for name in changed if name != _WHOLE and not (cautions and name == _WEIGHTED)]:
        cautions.append(f"The verdict for {some(parts)} rests on corrections ({which}). See it with --no-corrections.")
    if cautions:
        update["cautions"] = (*found.cautions, *cautions)
    else:
        update["notes"] = (*found.notes, f"Corrections ({which}) do not change the verdict. Without them: {summary}")
    return found.model_copy(update=update)


def _verdicts(found: Comparison) -> dict[str, list[object]]:
    """All that a comparison has decided, by what it is decided of."""

    def decided(tests: Iterable[Difference | None]) -> list[object]:
        return [(at, test.verdict) for at, test in enumerate(tests) if test and test.verdict != "cannot_tell"]

    slices = {f"{column} = {value}": one for column, values in found.by.items() for value, one in values.items()}
    return {
        _WHOLE: [*decided(found.pairs), found.gate and found.gate.status == "passed"],
        _WEIGHTED: decided(pair.weighted for pair in found.pairs),
        **{name: decided(one.pairs) for name, one in slices.items()},
    }
