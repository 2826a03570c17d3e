"""The default sender: a bounded queue, and a thread that posts it in batches."""

import atexit
import logging
import math
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable

from recallmon._encoding import Event, encode_bodies
from recallmon._errors import DeliveryError
from recallmon._sender import MAX_BATCH_EVENTS, Sender
from recallmon._transport import Acknowledgement, Request, Transport, generate_retry_delays

_LOGGER = logging.getLogger("recallmon")
_LOG_INTERVAL = 60.0
_SEND_INTERVAL = 0.1
_MAX_REPORTED_DROPS = 2**32 - 1
_INVALID_BODY_STATUSES = (400, 413, 422)
"""The daemon will never store such a request. Any other failure, such as a wrong token, is retried."""


class BackgroundSender(Sender):
    """Never blocks or raises in `submit_event`. Its thread starts with the first event of each process."""

    def __init__(self, transport: Transport, max_queue_size: int, close_timeout: float) -> None:
        super().__init__(transport)
        self.close_timeout = close_timeout
        self._capacity = max_queue_size
        self.reset_state()
        _SENDERS.add(self)

    def reset_state(self) -> None:
        """Discards the queue, the thread and the counts. After a fork, those are the parent's."""
        self._reset_counts()
        # A `threading.Event` in the queue is set once everything before it is delivered.
        self._queue: deque[Event | threading.Event] = deque()
        self._thread: threading.Thread | None = None
        self._wakeup = threading.Event()
        self._in_flight_count = 0
        self._reported_drop_count = 0
        self._stop_time = math.inf
        self._last_log_times: dict[str, float] = {}

    def submit_event(self, event: Event) -> None:
        if len(self._queue) >= self._capacity:
            self._count_drops(1)
            return
        self._queue.append(event)
        if self._thread is None:
            self._start_thread()

    def submit_events(self, events: Iterable[Event]) -> None:
        for event in events:
            self.submit_event(event)

    def handle_invalid_event(self, error: Exception) -> None:
        self._count_drops(1)
        self._log_warning("dropped an event that cannot be encoded: %r", error)
        self._start_thread()

    def flush(self, timeout: float) -> bool:
        self._start_thread()
        if self._thread is None or not self._thread.is_alive():
            return self._count_pending() == 0
        marker = threading.Event()
        self._queue.append(marker)
        self._wakeup.set()
        return marker.wait(max(timeout, 0))

    def close(self, timeout: float) -> bool:
        self._capacity = 0
        if self._stop_time <= time.monotonic():
            return self._count_pending() == 0
        is_flushed = self.flush(timeout)
        with self._lock:
            lost_count = self._count_pending()
            self._dropped_count += lost_count
            self._queue.clear()
            self._in_flight_count = 0
            self._stop_time = -math.inf
        self._wakeup.set()
        if lost_count:
            _LOGGER.warning("closed with %d events that the daemon has not acknowledged", lost_count)
        return is_flushed

    def stop_when_idle(self) -> None:
        """Ends the thread once the queue is delivered, or after `close_timeout`. It takes no lock, for a finalizer."""
        self._capacity = 0
        self._stop_time = min(self._stop_time, time.monotonic() + self.close_timeout)

    def _count_pending(self) -> int:
        return self._in_flight_count + sum(isinstance(item, dict) for item in self._queue.copy())

    def _count_drops(self, count: int) -> None:
        with self._lock:
            self._dropped_count += count

    def _start_thread(self) -> None:
        with self._lock:
            if self._thread is not None or not (self._queue or self._dropped_count):
                return
            self._thread = thread = threading.Thread(target=self._run_loop, name="recallmon-sender", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            self._thread = None
            self._log_warning("cannot start the sender thread: %r", error)
            return
        # Before Python 3.13, a child of `multiprocessing` runs these finalizers and no `atexit` function.
        if multiprocessing_util := sys.modules.get("multiprocessing.util"):
            multiprocessing_util.Finalize(None, _close_senders, exitpriority=0)

    def _run_loop(self) -> None:
        while time.monotonic() < self._stop_time:
            self._wakeup.clear()
            events, marker = self._take_batch()
            self._deliver_events(events)
            if marker is not None:
                marker.set()
            elif len(events) < MAX_BATCH_EVENTS:
                if self._stop_time < math.inf and not self._queue:
                    return
                self._wakeup.wait(_SEND_INTERVAL)

    def _take_batch(self) -> tuple[list[Event], threading.Event | None]:
        """Removes events up to the batch size or the first flush marker, which is returned too."""
        events: list[Event] = []
        marker = None
        with self._lock:
            while self._queue and marker is None and len(events) < MAX_BATCH_EVENTS:
                item = self._queue.popleft()
                if isinstance(item, dict):
                    events.append(item)
                else:
                    marker = item
            self._in_flight_count = len(events)
        return events, marker

    def _deliver_events(self, events: list[Event]) -> None:
        if events:
            for body, event_count in encode_bodies(events, self._discard_in_flight_event):
                self._deliver_body(body, event_count)
        if not self._queue and self._dropped_count > self._reported_drop_count:
            self._deliver_body(b"", 0)

    def _discard_in_flight_event(self, error: Exception) -> None:
        with self._lock:
            if self._in_flight_count == 0:
                return
            self._in_flight_count -= 1
        self.handle_invalid_event(error)

    def _deliver_body(self, body: bytes, event_count: int) -> None:
        """Posts `body`, with the number of drops that the daemon does not know of."""
        request = Request(body, event_count, min(self._dropped_count - self._reported_drop_count, _MAX_REPORTED_DROPS))
        acknowledgement = self._post_until_stored(request)
        with self._lock:
            # Otherwise `close` has counted the events as dropped.
            if self._in_flight_count >= event_count:
                self._in_flight_count -= event_count
                if acknowledgement is None:
                    self._dropped_count += event_count
                else:
                    self._record_acknowledgement(acknowledgement)
            if acknowledgement is not None or event_count == 0:
                self._reported_drop_count += request.dropped_count
        if request.dropped_count:
            self._log_warning("%d events have been dropped so far", self._dropped_count)
        if acknowledgement is not None and acknowledgement.rejected_count:
            self._log_warning(
                "the daemon rejected %d events; the first: %s",
                acknowledgement.rejected_count,
                acknowledgement.first_error,
            )

    def _post_until_stored(self, request: Request) -> Acknowledgement | None:
        """Returns `None` if the daemon refuses the body, or the sender is stopped."""
        delays = generate_retry_delays()
        while time.monotonic() < self._stop_time:
            try:
                return self._transport.post_request(request)
            except Exception as error:
                if isinstance(error, DeliveryError) and error.status in _INVALID_BODY_STATUSES:
                    self._log_warning("dropped a batch of %d events: %s", request.event_count, error)
                    break
                self._log_warning("events are queued until the daemon accepts them: %s", error)
            self._wakeup.wait(next(delays))
            self._wakeup.clear()
        return None

    def _log_warning(self, message: str, *arguments: object) -> None:
        """Logs each `message` at most once in `_LOG_INTERVAL`."""
        now = time.monotonic()
        if now - self._last_log_times.get(message, -math.inf) >= _LOG_INTERVAL:
            self._last_log_times[message] = now
            _LOGGER.warning(message, *arguments)


_SENDERS: weakref.WeakSet[BackgroundSender] = weakref.WeakSet()


def _close_senders() -> None:
    """Closes all senders. Their timeouts run concurrently."""
    start_time = time.monotonic()
    for sender in list(_SENDERS):
        sender.close(start_time + sender.close_timeout - time.monotonic())


def _reset_senders() -> None:
    for sender in list(_SENDERS):
        sender.reset_state()


atexit.register(_close_senders)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_senders)
