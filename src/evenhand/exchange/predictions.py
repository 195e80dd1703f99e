"""A run of repository tasks as SWE-bench's predictions."""

import json
from collections.abc import Iterator
from pathlib import Path

from evenhand.benchmarks.repos import patches
from evenhand.benchmarks.repos.task import ORACLE
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.results.run import show
from evenhand.store.snapshots import Snapshots


def write(folder: Path) -> Iterator[str]:
    """A line for each scored unit. Each attempt is a run of its own to SWE-bench, and so gets its own name."""
    run = show(folder)
    key = run.result.key
    if (key.grader or "").partition("/")[0] != ORACLE.partition("/")[0]:
        raise InputError(f"{folder} is no run of repository tasks, so it has no patches.")
    name = "__".join([key.agent.name, *(model.name for model in key.models.get(Role.AGENT, ())[:1])])
    if not (units := [unit for unit in run.units() if unit.outcome.scored]):
        raise InputError(f"{folder} has no scored unit yet.")
    for unit in sorted(units, key=lambda unit: unit.attempt):
        snapshot = run.tries(unit.id)[-1].snapshot
        archives = Snapshots(folder).paths(snapshot.archives[-1:] if snapshot else ())
        patch = patches.in_snapshot(archives[0]) if archives else None
        row = {
            "instance_id": unit.problem,
            "model_name_or_path": f"{name}__attempt-{unit.attempt + 1}" if run.result.k > 1 else name,
            "model_patch": (patch or b"").decode(errors="surrogateescape"),
        }
        yield json.dumps(row) + "\n"
