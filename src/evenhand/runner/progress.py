"""What a run tells whoever is watching it: `Progress` within this process, and `live.json` to any other."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from evenhand.records.base import ZERO
from evenhand.records.call import Role, Source
from evenhand.records.errors import StoreError
from evenhand.records.outcome import Outcome
from evenhand.records.unit import Try
from evenhand.store.evidence import Evidence
from evenhand.store.folder import LIVE, replacing
from evenhand.store.live import EndedUnit, LiveStatus, Phase
from evenhand.store.manifest import RunManifest

KEPT_ENDINGS = 1000


@dataclass(frozen=True, slots=True)
class Progress:
    folder: Path
    manifest: RunManifest
    planned: int
    outcomes: Mapping[Outcome, int]
    """Of the units that have ended, with those scored in earlier sessions."""
    spent_usd: Decimal
    unsettled_usd: Decimal
    priced: bool
    seconds_left: float | None
    stopping: str | None
    """Why no more units will start."""
    waiting: str | None = None
    """What the run is waiting for, if a provider holds it up."""


Watcher = Callable[[Progress], None]


class LiveFile:
    def __init__(self, folder: Path, evidence: Evidence) -> None:
        self._path, self._evidence = folder / LIVE, evidence
        self.working: set[str] = set()
        self._ended: dict[str, EndedUnit] = {}
        self._by_role: defaultdict[Role, Decimal] = defaultdict(Decimal)
        self._unsettled = ZERO
        self._last_call = 0
        self._open_calls: list[int] = []

    def end(self, unit: str, tried: Try) -> None:
        self.working.discard(unit)
        # The board's grid has only the first units.
        if len(self._ended) < KEPT_ENDINGS:
            self._ended[unit] = EndedUnit(outcome=tried.outcome, cause=tried.cause)

    def write(self, outcomes: dict[Outcome, int], progress: Progress | None = None) -> None:
        self._count_new_calls()
        tried = self._evidence.tried(self.working)
        live = LiveStatus(
            time=time.time(),
            outcomes=outcomes,
            by_role=self._by_role,
            unsettled_usd=self._unsettled,
            seconds_left=progress.seconds_left if progress else None,
            stopping=progress.stopping if progress else None,
            waiting=progress.waiting if progress else None,
            working={unit: self._phase(unit) if unit in tried else "agent" for unit in self.working},
            ended=self._ended,
        )
        # It decides nothing, so it is no reason to stop a run.
        with suppress(StoreError), replacing(self._path) as file:
            file.write(live.model_dump_json().encode())

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _phase(self, unit: str) -> Phase:
        return "grading" if any(tried.gradable for tried in self._evidence.tries(unit)[-1:]) else "agent"

    def _count_new_calls(self) -> None:
        again, self._open_calls = self._open_calls, []
        for call, role, source, cost in self._evidence.costs(self._last_call, again):
            self._last_call = max(self._last_call, call)
            if source is None:
                self._open_calls.append(call)
            elif source is Source.UNSETTLED:
                self._unsettled += cost
            elif cost:
                self._by_role[role] += cost
