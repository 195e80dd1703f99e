"""Saves a try's trajectory in the run's folder."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from evenhand.records.agent import AgentInfo
from evenhand.records.call import Call
from evenhand.records.errors import outage_in
from evenhand.records.unit import Measures
from evenhand.store.evidence import Evidence
from evenhand.store.folder import reading
from evenhand.trajectory import rebuild

FOLDER = "trajectories"
_UNREADABLE = re.compile(r"[^A-Za-z0-9]+")


def trajectory_path(folder: Path, unit: str, try_number: int) -> Path:
    return folder / _name(unit, try_number)


def _name(unit: str, try_number: int) -> str:
    """Name the file. The hash keeps apart ids that differ only in case, or in what a file's name cannot hold."""
    readable = _UNREADABLE.sub("-", unit)[-60:].strip("-")
    return f"{FOLDER}/{readable}-{hashlib.sha256(unit.encode()).hexdigest()[:16]}-try{try_number + 1}.json"


async def save_trajectory(
    folder: Path, evidence: Evidence, agent: AgentInfo, unit: str, try_number: int, carried: Sequence[float]
) -> Measures | None:
    """Rebuild the trajectory from the relay's record, save it, and return its measures. None if there is no call."""

    def save(calls: Iterable[Call], layout: int) -> Measures | None:
        if not (trajectory := rebuild(calls, agent, unit, try_number, carried)):
            return None
        _write(folder, _name(unit, try_number), orjson.dumps(trajectory.atif, option=layout))
        return trajectory.measures

    def save_long() -> Measures | None:
        with reading(folder) as own:
            # Indenting would add a quarter to a long one.
            return save(own.calls(unit, bodies=True), 0)

    if not agent.apis:
        return None
    try:
        if not carried and (calls := evidence.short_record(unit)) is not None:
            return save(calls, orjson.OPT_INDENT_2)
        saving = asyncio.ensure_future(asyncio.to_thread(save_long))
        try:
            return await asyncio.shield(saving)
        except asyncio.CancelledError:
            # The agent's work is paid for, so the interruption waits until the caller has recorded it.
            task = asyncio.current_task()
            assert task
            task.uncancel()
            try:
                return await saving
            finally:
                task.cancel()
    except Exception as error:
        # A trajectory decides nothing, and the record from which to rebuild it is kept.
        if not outage_in(error):
            logging.getLogger("evenhand").warning("The trajectory of %r was not saved: %r", unit, error)
        with suppress(OSError):
            trajectory_path(folder, unit, try_number).unlink()
        return None


def _write(folder: Path, name: str, data: bytes) -> None:
    try:
        # A Path for each would add a fiftieth to a short unit's CPU.
        with open(f"{folder}/{name}", "wb") as file:  # noqa: PTH123
            file.write(data)
    except FileNotFoundError:
        (folder / FOLDER).mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
