"""`replay:FILE` for repository tasks: SWE-bench's predictions."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evenhand.benchmarks.repos import patches
from evenhand.benchmarks.repos.environment import last_words, step
from evenhand.inputs.objects import values
from evenhand.inputs.rows import Column, WantedColumns, plain_name
from evenhand.inputs.tables import read_table
from evenhand.inputs.text import read_text
from evenhand.records.agent import Agent, AgentInfo, Work
from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem
from evenhand.records.words import counted, some

_HINT = "A prediction has 'instance_id' and 'model_patch'."
_WANTED = WantedColumns((Column("id", ("instance_id",)), Column("patch", ("model_patch",))), _HINT)


class Predictions(Agent):
    needs_box = True

    def __init__(self, held: Mapping[str, Sequence[bytes]]) -> None:
        hashed = digest({name: [patch.hex() for patch in attempts] for name, attempts in held.items()})
        self.info, self._held = AgentInfo(name="replay", version="1", prompts={"answers": hashed}), held

    async def act(self, work: Work) -> str:
        assert work.box
        if not (patch := self._held[work.unit.problem.id][work.unit.attempt]):
            return "There is no patch for this instance."
        ran = await step(work.box, "apply", stdin=patch)
        work.log(ran.printed)
        return f"The patch does not apply. {last_words(ran)}" if ran.failed else ""


def replay_predictions(path: Path, problems: Sequence[Problem], chosen: Sequence[Problem], k: int) -> Predictions:
    """Make an agent that applies the patches of a predictions file.

    As on SWE-bench's leaderboard, an instance without a prediction is a miss.
    """
    everything, wanted = {problem.id for problem in problems}, {problem.id for problem in chosen}
    rows = list(_rows(path))
    if not any(name in everything for name, _, _ in rows):
        raise InputError(f"{path} has no prediction for any of the instances, such as '{chosen[0].id}'.")
    models = list(dict.fromkeys(model for name, model, _ in rows if name in wanted))
    if len(models) > 1 and len(models) != k:
        raise InputError(
            f"{path} has the predictions of {len(models)} runs: {some(models)}. "
            f"Keep one run in a file, or give -k {len(models)} to take each as an attempt."
        )
    held: dict[str, list[bytes | None]] = defaultdict(lambda: [None] * k)
    for name, model, patch in (row for row in rows if row[0] in wanted):
        slots = [models.index(model)] if len(models) > 1 else range(k)
        if (free := next((slot for slot in slots if held[name][slot] is None), None)) is None:
            raise InputError(f"{path} has more predictions for '{name}' than attempts. Remove one, or raise -k.")
        held[name][free] = patches.from_text(patch)
    if len(models) == 1 and all(attempts[-1] is None for attempts in held.values()):
        raise InputError(f"{path} has fewer than {k} predictions for each instance. Lower -k.")
    missing = [problem.id for problem in chosen if None in held[problem.id]]
    agent = Predictions({name: [patch or b"" for patch in attempts] for name, attempts in sorted(held.items())})
    if missing:
        lacks = f"{path.name} lacks a prediction for {counted(len(missing), 'instance')}"
        agent.notes = (f"{lacks}, and each is a miss: {some(missing, 3)}.",)
    return agent


def _rows(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each prediction's instance, model and patch."""
    if not path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl")):
        table = read_table(path, _WANTED, keep_spaces=True)
        for row in table.rows:
            yield str(table.filled(row, "id")), row.cells.get("model_name_or_path", ""), table.cell(row, "patch")
        return
    for line, _, value in values(read_text(path), str(path), json.JSONDecoder(strict=False)):
        found: list[Any] = value if isinstance(value, list) else [value]
        if isinstance(value, dict) and value and all(isinstance(one, dict) for one in value.values()):
            found = [{"instance_id": name, **one} for name, one in value.items()]
        for one in found:
            cells = {plain_name(key): cell for key, cell in one.items()} if isinstance(one, dict) else {}
            name, patch = cells.get("instance_id"), cells.get("model_patch", False)
            if not isinstance(name, str | int) or not isinstance(patch, str | None):
                raise InputError(f"{path}, line {line}: this is no prediction. {_HINT}")
            yield str(name).strip(), str(cells.get("model_name_or_path") or ""), patch or ""
