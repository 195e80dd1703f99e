"""Writing a try's history as ATIF v1.8, Harbor's format for trajectories, with its measures, and saving it.

docs/reference/trajectories.md defines the measures. `final_metrics` covers all the agent's calls in the try. Beyond
plain steps and their observations, the file records:

- a fresh conversation: the next `extra.conversation`. Turns carried into a rescue have `is_copied_context`;
- a side conversation, such as a title or a summary: one of `subagent_trajectories`;
- a shortened history: a system step with `extra.compaction`;
- a failed or refused call: an entry in `extra.failed_calls`;
- a broken or cut-off reply: what arrived, with `extra.fault` or `extra.truncated`;
- unreadable tool arguments: `{}`, with `extra.raw_arguments`;
- a picture or a file: its kind in brackets. The bytes stay in `run.sqlite`.
"""

import asyncio
import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from evenhand.protocols.common.fields import Json
from evenhand.protocols.common.transcript import ToolUse, as_object, as_text, shallow
from evenhand.records.agent import AgentInfo
from evenhand.records.base import ZERO, plain
from evenhand.records.call import Call, Role, Source
from evenhand.records.errors import outage_in
from evenhand.records.unit import Measures
from evenhand.store.evidence import Evidence
from evenhand.store.folder import reading
from evenhand.trajectory.conversations import History, HistoryEntry, RecordedConversation

SCHEMA, FORMAT = "ATIF-v1.8", 1
STALL_SECONDS = 60
_UNKNOWN_COST = (Source.UNSETTLED, Source.UNPRICED)

FOLDER = "trajectories"
_UNREADABLE = re.compile(r"[^A-Za-z0-9]+")


class Trajectory(NamedTuple):
    atif: Json
    measures: Measures


def rebuild(
    calls: Iterable[Call], agent: AgentInfo, unit: str, try_number: int, carried: Iterable[float] = ()
) -> Trajectory | None:
    """Rebuild a try from its unit's calls, which are read in order and one at a time. None if the agent made none.

    Calls of other roles are passed over, and so are those of other tries, unless this one has `carried` them on.
    """
    history, kept = History(), set(carried)
    for call in calls:
        if (call.sent.try_number == try_number or call.sent.started in kept) and call.sent.role is Role.AGENT:
            history.add(call)
    if not history.calls:
        return None
    # They would make cycles, and keep the whole text in memory until the collector came by.
    for conversation in history.conversations:
        conversation.last = None
    groups: defaultdict[int, list[HistoryEntry]] = defaultdict(list)
    for entry in history.entries:
        groups[entry.conversation.number if history.aside(entry.conversation) else 0].append(entry)
    main, measures = groups.pop(0, []), measure(history)
    model = next((entry.call for entry in main if entry.call), history.calls[0]).sent.model
    head: Json = {"schema_version": SCHEMA, "session_id": f"{unit}/try-{try_number + 1}"}
    who = {"name": agent.name, "version": agent.version}
    steps = _steps(main) or [{"step_id": 1, "source": "system", "message": "No call held a conversation."}]
    atif = head | {
        "agent": who | {"model_name": model, "tool_definitions": list(filter(shallow, history.tools.values()))},
        "steps": steps,
        "final_metrics": _totals(history.calls) | {"total_steps": len(steps)},
        "extra": {
            "format": FORMAT,
            "unit": unit,
            "try": try_number + 1,
            "measures": measures.model_dump(),
            "failed_calls": [_failure(call) for call in history.calls if not whole(call)],
        },
    }
    if groups:
        atif["subagent_trajectories"] = [
            head | {"trajectory_id": f"side-{number}", "agent": who, "steps": _steps(entries)}
            for number, entries in groups.items()
        ]
    return Trajectory(atif, measures)


def _steps(entries: list[HistoryEntry]) -> list[Json]:
    return [_step(number, entry) for number, entry in enumerate(entries, 1)]


def _step(number: int, entry: HistoryEntry) -> Json:
    said, call = entry.said, entry.call
    step: Json = {"step_id": number, "timestamp": _iso(entry.time), "source": said.source, "message": said.text}
    extra: Json = {"conversation": entry.conversation.number}
    if said.reasoning:
        step["reasoning_content"] = said.reasoning
    if said.uses:
        names = [use.id for use in said.uses]
        if not all(names) or len(set(names)) < len(names):
            names = [f"step{number}-{at + 1}" for at in range(len(names))]
        step["tool_calls"] = list(map(_tool_call, names, said.uses))
        if results := [{"source_call_id": names[at], "content": text} for at, text in entry.results.items()]:
            step["observation"] = {"results": results}
    if call:
        step |= {"model_name": call.settled.served or call.sent.model, "metrics": _metrics(call)}
        flags = {"truncated": call.settled.truncated, "fault": call.settled.fault, "unreadable": entry.unreadable}
        extra |= {name: value for name, value in flags.items() if value}
    elif said.source == "agent":
        step["is_copied_context"] = True
    if entry.compacts:
        extra["compaction"] = True
    return step | {"extra": extra}


def _tool_call(name: str, use: ToolUse) -> Json:
    arguments = as_object(use.arguments)
    call: Json = {"tool_call_id": name, "function_name": use.name, "arguments": arguments or {}}
    return call | {"extra": {"raw_arguments": as_text(use.arguments)}} if arguments is None else call


def _metrics(call: Call) -> Json:
    end, usage = call.settled, call.settled.usage
    metrics: Json = {}
    extra: Json = {"seconds": round(end.seconds, 3), "cost_source": end.source.value}
    if usage:
        metrics = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "cached_tokens": usage.cache_read}
        extra |= {"cache_write_tokens": usage.cache_write, "reasoning_tokens": usage.reasoning}
    if end.source not in _UNKNOWN_COST:
        metrics["cost_usd"] = float(end.cost_usd)
    return metrics | {"extra": extra}


def _totals(calls: list[Call]) -> Json:
    """A cost is left out unless all of it is known."""
    used = [call.settled.usage for call in calls if call.settled.usage]
    known = [call.settled.cost_usd for call in calls if call.settled.source not in _UNKNOWN_COST]
    totals: Json = {"extra": {"settled_usd": plain(sum(known, ZERO)), "calls_of_unknown_cost": len(calls) - len(known)}}
    if used:
        totals["total_prompt_tokens"] = sum(usage.input for usage in used)
        totals["total_completion_tokens"] = sum(usage.output for usage in used)
        totals["total_cached_tokens"] = sum(usage.cache_read for usage in used)
    if len(known) == len(calls):
        totals["total_cost_usd"] = float(sum(known))
    return totals


def _failure(call: Call) -> Json:
    end = call.settled
    return {"timestamp": _iso(call.sent.started), "status": end.status, "fault": end.fault, "refused": end.refused}


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")


def whole(call: Call) -> bool:
    return call.settled.replied and not call.settled.fault


def measure(history: History) -> Measures:
    main = [entry for entry in history.entries if not history.aside(entry.conversation)]
    turns = [entry for entry in main if entry.call and whole(entry.call)]
    ended = [entry.call.settled for entry in turns if entry.call]
    counted = [(one.usage, one.seconds) for one in ended if one.usage]
    uses = [_identity(use) for entry in turns for use in entry.said.uses]
    growth, stalls = _between_turns(main)
    answered = sum(map(whole, history.calls))
    return Measures(
        turns=len(turns),
        side_calls=answered - len(turns),
        failed_calls=len(history.calls) - answered,
        conversations=len({entry.conversation for entry in turns}),
        compactions=sum(entry.compacts for entry in main),
        tool_calls=len(uses),
        repeated_calls=len(uses) - len(set(uses)),
        final_repeats=final_repeats(tuple(map(_identity, one.said.uses)) or one.said.text for one in turns),
        context_peak=max((usage.input for usage, _ in counted), default=None),
        context_growth=_ratio(sum(growth), len(growth), 1),
        cache_hit_rate=_ratio(sum(u.cache_read for u, _ in counted), sum(u.input for u, _ in counted), 4),
        tokens_per_second=_ratio(sum(u.output for u, _ in counted), sum(seconds for _, seconds in counted), 1),
        stalls=stalls,
    )


def _between_turns(entries: list[HistoryEntry]) -> tuple[list[int], int]:
    """The tokens that each turn's prompt has more than the one before in its conversation, and the stalls."""
    tokens: dict[RecordedConversation, int | None] = {}
    ends: dict[RecordedConversation, float] = {}
    growth, stalls = [], 0
    for entry in entries:
        conversation, call = entry.conversation, entry.call
        if entry.compacts:
            tokens[conversation] = None
        if call and whole(call):
            before, now = tokens.get(conversation), call.settled.usage.input if call.settled.usage else None
            if before is not None and now is not None:
                growth.append(now - before)
            stalls += call.sent.started - ends.get(conversation, call.sent.started) >= STALL_SECONDS
            tokens[conversation], ends[conversation] = now, entry.time
    return growth, stalls


def final_repeats(turns: Iterable[Hashable]) -> int:
    """Count the last turns that each repeat an earlier one. Going over earlier ground once is no loop, and gives 0."""
    seen, repeats = set[Hashable](), list[Hashable]()
    for turn in turns:
        if turn in seen:
            repeats.append(turn)
        else:
            seen.add(turn)
            repeats.clear()
    return len(repeats) if len(set(repeats)) < len(repeats) else 0


def _identity(use: ToolUse) -> tuple[str, bytes | str]:
    given = as_object(use.arguments)
    return use.name, as_text(use.arguments) if given is None else orjson.dumps(given, option=orjson.OPT_SORT_KEYS)


def _ratio(part: float, of: float, digits: int) -> float | None:
    return round(part / of, digits) if of > 0 else None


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
