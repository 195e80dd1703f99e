"""Reading recorded calls as conversations. Each request repeats the ones before it, and only what is new is kept."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace

import orjson

from evenhand.protocols import conversation_protocol
from evenhand.protocols.common.base import ConversationProtocol
from evenhand.protocols.common.fields import MALFORMED, Json
from evenhand.protocols.common.replies import events_in
from evenhand.protocols.common.transcript import TranscriptItem
from evenhand.records.agent import RESCUE_OPENING
from evenhand.records.call import Call

# How many conversations an agent may keep going at once. One that falls out is still known by its replies.
OPEN_AT_ONCE = 32
_UNREADABLE = (*MALFORMED, RecursionError)
# Less than this, and a changed date or a dropped reminder would count as a compaction.
_SHRUNK = 0.9
# Bodies up to this size are cheaper to keep than to drop.
_SHORT_BYTES = 1024
_COMPACTED = "The agent shortened its conversation."


@dataclass(eq=False, slots=True)
class RecordedConversation:
    """A series of calls in which each request continues the one before."""

    number: int
    offers_tools: bool = False
    keys: list[int] = field(default_factory=list)
    """Of its last request, as are `sizes` and `ending`."""
    sizes: tuple[int, int] = (0, 0)
    ending: str = ""
    last: "HistoryEntry | None" = None
    """The model's latest turn."""
    answered: bool = False


@dataclass(eq=False, slots=True)
class HistoryEntry:
    """One step of a trajectory."""

    conversation: RecordedConversation
    said: TranscriptItem
    time: float
    call: Call | None = None
    """The call that it is the reply to. Its bodies may be gone."""
    results: dict[int, str] = field(default_factory=dict)
    """By the position of the tool call."""
    compacts: bool = False
    unreadable: bool = False


class History:
    """A try's calls, sorted into conversations and steps."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.entries: list[HistoryEntry] = []
        self.conversations: list[RecordedConversation] = []
        self.tools: dict[str, Json] = {}
        self._open: deque[RecordedConversation] = deque(maxlen=OPEN_AT_ONCE)
        self._by_key: dict[int, HistoryEntry] = {}
        self._by_id: dict[str | None, HistoryEntry] = {}

    def add(self, call: Call) -> None:
        short = len(call.sent.request) + len(call.settled.response) <= _SHORT_BYTES
        bare = call if short else Call(replace(call.sent, request=b""), replace(call.settled, response=b""))
        self.calls.append(bare)
        if not (protocol := conversation_protocol(call.sent.path)):
            return
        try:
            body = orjson.loads(call.sent.request)
            items, tools = protocol.transcript.read_request(body), protocol.transcript.read_tools(body)
            stored, unreadable = self._by_id.get(body.get("previous_response_id")), False
            apart = bool(tools and items) and protocol.transcript.forbids_tools(body) and items[-1].source == "user"
        except _UNREADABLE:
            items, tools, stored, unreadable, apart = [], {}, None, True, False
        self.tools.update(tools)
        if apart:
            # A question about the history, such as a call for its summary. The history is on record already.
            conversation = self._begin()
            self._keep(conversation, None, items[-1:], call.sent.started)
        else:
            # Also for a call that failed, since it alone may hold the last tool's result.
            conversation = self._add_request(items, stored, call.sent.started)
            conversation.offers_tools |= bool(tools)
        conversation.answered = call.settled.replied
        if not call.settled.replied:
            return
        try:
            said, name = read_reply(protocol, call.settled.response)
        except _UNREADABLE:
            said, name, unreadable = TranscriptItem("agent"), None, True
        entry = HistoryEntry(conversation, said, call.sent.started + call.settled.seconds, bare, unreadable=unreadable)
        self.entries.append(entry)
        conversation.last = self._by_key[said.key] = entry
        if name:
            self._by_id[name] = entry

    def aside(self, conversation: RecordedConversation) -> bool:
        """Return whether a conversation offers no tools though the agent has some, as for a title or a summary."""
        return bool(self.tools) and not conversation.offers_tools

    def _add_request(
        self, items: list[TranscriptItem], stored: HistoryEntry | None, time: float
    ) -> RecordedConversation:
        """Find the conversation that a request belongs to, and keep what it adds."""
        keys = [item.key for item in items]
        parent: HistoryEntry | None
        earlier = None
        if stored:
            conversation, parent = stored.conversation, stored
            same = keys == conversation.keys and not conversation.answered
            new = [] if same else [i for i in items if i.source != "system" or i.key not in conversation.keys]
        elif self._opens_rescue(items, keys):
            # The conversation that it takes over from is at an end.
            for one in [one for one in self._open if one.keys[:2] == keys[:2]]:
                self._open.remove(one)
            conversation, parent, new = self._begin(), None, items
        elif found := self._continued(items, keys):
            conversation, new = found
            parent, earlier = conversation.last, items[: len(conversation.keys)]
        elif known := self._last_known(items, keys):
            at, parent = known
            conversation, seen = parent.conversation, set(parent.conversation.keys)
            new = [i for i in items[:at] if i.source in ("system", "user") and i.key not in seen]
            # After a failed call, what followed the model's last turn has been heard.
            again = parent is conversation.last and not conversation.answered
            new += [i for i in items[at + 1 :] if not (again and i.key in seen)]
            if parent is conversation.last:
                earlier = items if again else items[:at]
        else:
            conversation, parent, new = self._begin(), None, items
        # The part that stands for the last request is smaller than that was.
        if earlier is not None and any(map(_shrank, _sizes(earlier), conversation.sizes)):
            self.entries.append(HistoryEntry(conversation, TranscriptItem("system", _COMPACTED), time, compacts=True))
        self._keep(conversation, parent, new, time)
        conversation.keys, conversation.sizes = keys, _sizes(items)
        conversation.ending = items[-1].text if items else ""
        self._move_to_front(conversation)
        return conversation

    def _begin(self) -> RecordedConversation:
        self.conversations.append(RecordedConversation(len(self.conversations) + 1))
        return self.conversations[-1]

    def _opens_rescue(self, items: list[TranscriptItem], keys: list[int]) -> bool:
        if not items or items[-1].source != "user" or not items[-1].text.startswith(RESCUE_OPENING):
            return False
        return not any(one.ending.startswith(RESCUE_OPENING) and one.keys[:2] == keys[:2] for one in self._open)

    def _continued(
        self, items: list[TranscriptItem], keys: list[int]
    ) -> tuple[RecordedConversation, list[TranscriptItem]] | None:
        """Return the conversation whose last request this one extends or repeats, and what it adds."""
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

    def _last_known(self, items: list[TranscriptItem], keys: list[int]) -> tuple[int, HistoryEntry] | None:
        """Return the latest of the model's turns that is on record, and its place in this request."""
        turns = [at for at in reversed(range(len(items))) if items[at].source == "agent"]
        for one in self._open if turns else ():
            if one.last and one.keys[:2] == keys[:2] and items[turns[0]].echoes(one.last.said):
                return turns[0], one.last
        return next(((at, self._by_key[keys[at]]) for at in turns if keys[at] in self._by_key), None)

    def _keep(
        self, conversation: RecordedConversation, parent: HistoryEntry | None, new: list[TranscriptItem], time: float
    ) -> None:
        for item in new:
            if item.source == "tool" and parent and parent.said.uses:
                _attach(parent, item)
                continue
            entry = HistoryEntry(conversation, item._replace(source="user") if item.source == "tool" else item, time)
            self.entries.append(entry)
            parent = entry if item.source == "agent" else parent

    def _move_to_front(self, conversation: RecordedConversation) -> None:
        if conversation in self._open:
            self._open.remove(conversation)
        elif len(self._open) == OPEN_AT_ONCE:
            self._open[-1].keys, self._open[-1].ending = [], ""
        self._open.appendleft(conversation)


def _sizes(items: list[TranscriptItem]) -> tuple[int, int]:
    """Return the size of all items, and of the turns and results alone, whose loss a long instruction would hide."""
    sizes = [(item.size, item.source in ("agent", "tool")) for item in items]
    return sum(size for size, _ in sizes), sum(size for size, worked in sizes if worked)


def _shrank(now: int, before: int) -> bool:
    return now < _SHRUNK * before


def _attach(entry: HistoryEntry, result: TranscriptItem) -> None:
    """Attach a result to its call by id, or else in order: some protocols have no ids, and some servers repeat one."""
    uses = entry.said.uses
    named = [at for at, use in enumerate(uses) if use.id == result.answers] or range(len(uses))
    entry.results.setdefault(next((at for at in named if at not in entry.results), named[-1]), result.text)


def read_reply(protocol: ConversationProtocol, body: bytes) -> tuple[TranscriptItem, str | None]:
    """Return what the reply's first choice said, and the id by which a later request may continue from it."""
    parsed = orjson.loads(body) if body.lstrip()[:1] in (b"{", b"[") else events_in(body)
    whole = protocol.gather(parsed if isinstance(parsed, list) else [parsed])
    items = protocol.transcript.read_turns(protocol.reply_turns(whole))
    said = next((one for one in items if one.source == "agent"), TranscriptItem("agent"))
    return said, name if isinstance(name := whole.get("id"), str) else None


def ends_with(answer: str, path: str, body: bytes) -> bool:
    """Return whether an agent's answer ends as this reply does, and so is the reply and not an extract from it."""
    with suppress(*MALFORMED):
        if protocol := conversation_protocol(path):
            end = read_reply(protocol, body)[0].text.strip()[-40:]
            return bool(end) and answer.rstrip().endswith(end)
    return False
