"""What is kept in memory of a try under way: its conversations' latest requests, and its calls while they are few."""

from collections import defaultdict

from evenhand.records.call import Call, Role, Sent, Settled
from evenhand.store.threads import Threads

# Up to here, making a trajectory takes less than handing it to a thread.
SHORT_BYTES, SHORT_CALLS = 65_536, 8


class RecentRequests:
    def __init__(self) -> None:
        self.threads: defaultdict[Role, Threads] = defaultdict(Threads)
        self._calls: dict[int, Call] = {}
        self._sent = self._size = 0

    @property
    def calls(self) -> list[Call] | None:
        """Return the calls in the order of booking, or None unless all are settled and kept."""
        return [self._calls[call] for call in sorted(self._calls)] if len(self._calls) == self._sent else None

    def note_sent(self) -> None:
        self._sent += 1

    def note_settled(self, call: int, sent: Sent, end: Settled) -> None:
        self._size += len(sent.request) + len(end.response)
        if self._size <= SHORT_BYTES and self._sent <= SHORT_CALLS:
            self._calls[call] = Call(sent, end)
