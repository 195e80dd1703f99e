"""Sorting calls into conversations. Each request repeats the ones before it, and only what is new is kept."""

from collections import deque
from dataclasses import dataclass, field, replace

import orjson

from evenhand.analysis.trajectory.replies import assembler, replied
from evenhand.analysis.trajectory.said import Said, asked, offered
from evenhand.records.call import Call
from evenhand.relay.wire.base import MALFORMED, Json
from evenhand.relay.wire.responses import tools_in

# How many conversations an agent may keep going at once. One that falls out is still known by its replies.
OPEN_AT_ONCE = 32
_UNREADABLE = (*MALFORMED, RecursionError)
# Less than this, and a changed date or a dropped reminder would count as a compaction.
_SHRUNK = 0.9
_COMPACTED = "The agent shortened its conversation."


@dataclass(eq=False, slots=True)
class Conversation:
    number: int
    offers_tools: bool = False
    compactions: int = 0
    keys: list[int] = field(default_factory=list)
    """Of its last request, as are `size` and `ending`."""
    size: int = 0
    ending: str = ""
    last: "Entry | None" = None
    """The model's latest turn."""
    answered: bool = False


@dataclass(eq=False, slots=True)
class Entry:
    conversation: Conversation
    said: Said
    time: float
    call: Call | None = None
    """The call that it is the reply to, without its bodies."""
    results: dict[int, str] = field(default_factory=dict)
    """By the position of the tool call."""
    compacts: bool = False
    unreadable: bool = False


class History:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.entries: list[Entry] = []
        self.conversations: list[Conversation] = []
        self.tools: dict[str, Json] = {}
        self._open: deque[Conversation] = deque(maxlen=OPEN_AT_ONCE)
        self._by_key: dict[int, Entry] = {}
        self._by_id: dict[str | None, Entry] = {}

    def add(self, call: Call) -> None:
        bare = Call(replace(call.sent, request=b""), replace(call.settled, response=b""))
        self.calls.append(bare)
        if not (assemble := assembler(call.sent.path)):
            return
        try:
            body = orjson.loads(call.sent.request)
            items, tools = asked(body), dict(offered(tools_in(body)))
            stored, unreadable = self._by_id.get(body.get("previous_response_id")), False
        except _UNREADABLE:
            items, tools, stored, unreadable = [], {}, None, True
        self.tools.update(tools)
        # Also for a call that failed, since it alone may hold the last tool's result.
        conversation = self._hear(items, stored, call.sent.started)
        conversation.offers_tools |= bool(tools)
        conversation.answered = call.settled.replied
        if not call.settled.replied:
            return
        try:
            said, name = replied(assemble, call.settled.response)
        except _UNREADABLE:
            said, name, unreadable = Said("agent"), None, True
        entry = Entry(conversation, said, call.sent.started + call.settled.seconds, bare, unreadable=unreadable)
        self.entries.append(entry)
        conversation.last = self._by_key[said.key] = entry
        if name:
            self._by_id[name] = entry

    def aside(self, conversation: Conversation) -> bool:
        """It offers no tools, though the agent has some: a title, a summary, a check."""
        return bool(self.tools) and not conversation.offers_tools

    def _hear(self, items: list[Said], stored: Entry | None, time: float) -> Conversation:
        keys, size = [item.key for item in items], sum(len(item.text) for item in items)
        parent: Entry | None
        if stored:
            conversation, parent = stored.conversation, stored
            same = keys == conversation.keys and not conversation.answered
            new = [] if same else [i for i in items if i.source != "system" or i.key not in conversation.keys]
        elif found := self._continued(items, keys):
            conversation, new = found
            parent = conversation.last
        elif (at := self._last_known(keys)) is not None:
            parent = self._by_key[keys[at]]
            conversation, seen = parent.conversation, set(parent.conversation.keys)
            new = [i for i in items[:at] if i.source in ("system", "user") and i.key not in seen] + items[at + 1 :]
            # What came before the model's last turn is smaller than the request that led to it.
            if parent is conversation.last and sum(len(item.text) for item in items[:at]) < _SHRUNK * conversation.size:
                conversation.compactions += 1
                self.entries.append(Entry(conversation, Said("system", _COMPACTED), time, compacts=True))
        else:
            conversation, parent, new = Conversation(len(self.conversations) + 1), None, items
            self.conversations.append(conversation)
        self._keep(conversation, parent, new, time)
        conversation.keys, conversation.size, conversation.ending = keys, size, items[-1].text if items else ""
        self._lift(conversation)
        return conversation

    def _continued(self, items: list[Said], keys: list[int]) -> tuple[Conversation, list[Said]] | None:
        """The conversation whose last request this one extends or repeats, and what it adds."""
        found = None
        for one in self._open:
            known = len(one.keys)
            if not known or (found and known <= len(found[0].keys)):
                continue
            if keys[:known] == one.keys:
                new = items[known:]
                if new and new[0].source == "agent" and one.answered:
                    found = one, new[1:]
                elif new or not one.answered or any(item.source == "agent" for item in items):
                    found = one, new
            elif keys[:-1] == one.keys[:-1] and items and one.last and items[-1].text.startswith(one.ending):
                # Some agents keep the whole transcript in one message, which grows.
                reply = one.last.said.text.strip()
                if reply and reply in (added := items[-1].text[len(one.ending) :]):
                    found = one, [items[-1]._replace(text=added.partition(reply)[2])]
        return found

    def _last_known(self, keys: list[int]) -> int | None:
        return next((at for at in reversed(range(len(keys))) if keys[at] in self._by_key), None)

    def _keep(self, conversation: Conversation, parent: Entry | None, new: list[Said], time: float) -> None:
        for item in new:
            if item.source == "tool" and parent and parent.said.uses:
                _attach(parent, item)
                continue
            entry = Entry(conversation, item._replace(source="user") if item.source == "tool" else item, time)
            self.entries.append(entry)
            parent = entry if item.source == "agent" else parent

    def _lift(self, conversation: Conversation) -> None:
        if conversation in self._open:
            self._open.remove(conversation)
        elif len(self._open) == OPEN_AT_ONCE:
            self._open[-1].keys, self._open[-1].ending = [], ""
        self._open.appendleft(conversation)


def _attach(entry: Entry, result: Said) -> None:
    """By its id, or else in order: Gemini has no ids, and some servers give every call the same."""
    uses = entry.said.uses
    named = [at for at, use in enumerate(uses) if use.id == result.answers] or range(len(uses))
    entry.results.setdefault(next((at for at in named if at not in entry.results), named[-1]), result.text)
