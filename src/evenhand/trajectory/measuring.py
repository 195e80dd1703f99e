"""The measures of a try. docs/reference/trajectories.md defines them."""

import orjson

from evenhand.protocols.common.transcript import ToolUse, as_object, as_text
from evenhand.records.call import Call
from evenhand.records.measures import Measures
from evenhand.trajectory.conversations import History, HistoryEntry, RecordedConversation

STALL_SECONDS = 60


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
        final_repeats=_final_repeats(turns),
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


def _final_repeats(turns: list[HistoryEntry]) -> int:
    """How many of the last turns each make the same tool calls as an earlier one or, with none, say the same."""
    seen, repeats = set[object](), 0
    for entry in turns:
        turn = tuple(map(_identity, entry.said.uses)) or entry.said.text
        repeats = repeats + 1 if turn in seen else 0
        seen.add(turn)
    return repeats


def _identity(use: ToolUse) -> tuple[str, bytes | str]:
    given = as_object(use.arguments)
    return use.name, as_text(use.arguments) if given is None else orjson.dumps(given, option=orjson.OPT_SORT_KEYS)


def _ratio(part: float, of: float, digits: int) -> float | None:
    return round(part / of, digits) if of > 0 else None
