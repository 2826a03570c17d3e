"""The sender of a client with `blocking=True`."""

import itertools
import time
from collections.abc import Iterable

from recallmon._encoding import Event, encode_bodies
from recallmon._errors import DeliveryError, RejectionError
from recallmon._sender import MAX_BATCH_EVENTS, Sender
from recallmon._transport import Acknowledgement, Request, Transport, generate_retry_delays, is_transient


class BlockingSender(Sender):
    """Sends in the caller's thread, and raises if an event is not stored."""

    def __init__(self, transport: Transport, retry_timeout: float) -> None:
        super().__init__(transport)
        self._retry_timeout = retry_timeout
        self._is_closed = False

    def submit_event(self, event: Event) -> None:
        self.submit_events([event])

    def submit_events(self, events: Iterable[Event]) -> None:
        if self._is_closed:
            raise DeliveryError("the client is closed")
        rejected_count = 0
        first_error: str | None = None

        def record_rejections(count: int, message: str | None) -> None:
            nonlocal rejected_count, first_error
            rejected_count += count
            first_error = first_error or message

        iterator = iter(events)
        while batch := list(itertools.islice(iterator, MAX_BATCH_EVENTS)):
            for body, event_count in encode_bodies(batch, lambda error: record_rejections(1, repr(error))):
                acknowledgement = self._deliver_request(Request(body, event_count))
                self._record_acknowledgement(acknowledgement)
                record_rejections(acknowledgement.rejected_count, acknowledgement.first_error)
        if rejected_count:
            raise RejectionError(f"invalid events: {rejected_count}; the first: {first_error}", rejected_count)

    def _deliver_request(self, request: Request) -> Acknowledgement:
        deadline = time.monotonic() + self._retry_timeout
        delays = generate_retry_delays()
        while True:
            try:
                return self._transport.post_request(request)
            except DeliveryError as error:
                delay = next(delays)
                if not is_transient(error) or time.monotonic() + delay > deadline:
                    raise
            time.sleep(delay)

    def handle_invalid_event(self, error: Exception) -> None:
        raise error

    def flush(self, timeout: float) -> bool:
        return True

    def close(self, timeout: float) -> bool:
        self._is_closed = True
        return True
