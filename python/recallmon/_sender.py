"""What the background sender and the blocking sender have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from recallmon._encoding import Event
from recallmon._transport import Acknowledgement, Transport

MAX_BATCH_EVENTS = 500
"""Encoding this many events holds the GIL for about a millisecond."""


@dataclass(frozen=True)
class ClientStats:
    """What has become of the events that a client was given in this process."""

    pending: int
    """Queued, or sent and not yet acknowledged."""
    accepted: int
    """Stored by the daemon."""
    rejected: int
    """Received by the daemon, which found them invalid."""
    dropped: int
    """Discarded by the client: the queue was full, a value could not be encoded, or the client was closed."""


class Sender(ABC):
    """Delivers the events of one client, and counts them."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._reset_counts()

    def _reset_counts(self) -> None:
        # Reentrant, since a signal handler may log an event. It is never held during I/O.
        self._lock = threading.RLock()
        self._accepted_count = 0
        self._rejected_count = 0
        self._dropped_count = 0

    def _record_acknowledgement(self, acknowledgement: Acknowledgement) -> None:
        with self._lock:
            self._accepted_count += acknowledgement.accepted_count
            self._rejected_count += acknowledgement.rejected_count

    def get_stats(self) -> ClientStats:
        """Returns the current counts."""
        with self._lock:
            return ClientStats(self._count_pending(), self._accepted_count, self._rejected_count, self._dropped_count)

    def _count_pending(self) -> int:
        return 0

    @abstractmethod
    def submit_event(self, event: Event) -> None:
        """Takes ownership of `event`."""

    @abstractmethod
    def submit_events(self, events: Iterable[Event]) -> None:
        """Takes ownership of each of `events`."""

    @abstractmethod
    def handle_invalid_event(self, error: Exception) -> None:
        """Handles an event that `error` prevented from being copied or encoded."""

    @abstractmethod
    def flush(self, timeout: float) -> bool:
        """Waits up to `timeout` seconds until no earlier event is pending, and returns whether none is."""

    @abstractmethod
    def close(self, timeout: float) -> bool:
        """As `flush`, and then refuses further events."""
