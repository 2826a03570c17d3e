"""Posts one request to the daemon."""

import http.client
import json
import os
import random
import re
import ssl
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from recallmon._errors import DeliveryError

_MAX_RESPONSE_BYTES = 1 << 20
_MIN_RETRY_DELAY = 0.05
_MAX_RETRY_DELAY = 2.0


@dataclass(frozen=True)
class Request:
    """A body and its headers. They are the same in each attempt, so that the daemon counts the request once."""

    body: bytes
    event_count: int
    dropped_count: int = 0
    idempotency_key: str = field(default_factory=lambda: os.urandom(16).hex())


@dataclass(frozen=True)
class Acknowledgement:
    """The daemon's response to a request that it stored."""

    accepted_count: int
    rejected_count: int
    first_error: str | None


class Transport:
    """The address and the credentials of a daemon. Each request has its own connection, so a fork shares none."""

    def __init__(self, url: str, *, source: str | None, token: str | None, ca_file: str | None, timeout: float) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise ValueError("`url` must have the form http://HOST:PORT or https://HOST:PORT; pass a token as `token`")
        if source is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", source):
            raise ValueError(f"`source` is {source!r}; it may hold only letters, digits, '.', '_' and '-'")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("`token` must be printable ASCII")
        # This also imports the codec. A fork during an import in the sender's thread leaves the child half a module.
        self._host = parts.hostname.encode("idna").decode()
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self._path = f"{parts.path.rstrip('/')}/v1/events" + (f"?source={source}" if source else "")
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._tls_context = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        self._timeout = timeout

    def post_request(self, request: Request) -> Acknowledgement:
        """Makes one attempt. Raises `DeliveryError` unless the daemon has stored `request`."""
        headers = self._headers | {"Idempotency-Key": request.idempotency_key}
        if request.dropped_count:
            headers["Recallmon-Dropped"] = str(request.dropped_count)
        address = f"{self._host}:{self._port}"
        try:
            with closing(self._create_connection()) as connection:
                connection.request("POST", self._path, request.body, headers)
                with connection.getresponse() as response:
                    status, body = response.status, response.read(_MAX_RESPONSE_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise DeliveryError(f"no response from {address}: {error}") from error
        try:
            document = json.loads(body)
            if "accepted" in document:
                first_error = next((error["reason"] for error in document["errors"]), None)
                return Acknowledgement(int(document["accepted"]), int(document["rejected"]), first_error)
            message = document["error"]
        except (ValueError, TypeError, KeyError):
            message = "the body is not a response of recallmon"
        raise DeliveryError(f"{address} answered with status {status}: {message}", status)

    def _create_connection(self) -> http.client.HTTPConnection:
        if self._tls_context is None:
            return http.client.HTTPConnection(self._host, self._port, timeout=self._timeout)
        return http.client.HTTPSConnection(self._host, self._port, timeout=self._timeout, context=self._tls_context)


def is_transient(error: DeliveryError) -> bool:
    """Whether the same request may succeed later without a change of any setting."""
    return error.status in (None, 200, 408, 429) or (error.status or 0) >= 500


def generate_retry_delays() -> Iterator[float]:
    """Yields exponentially growing delays in seconds, with jitter. It leaves the global random state unchanged."""
    jitter = random.SystemRandom()
    delay = _MIN_RETRY_DELAY
    while True:
        yield delay * jitter.uniform(0.5, 1.0)
        delay = min(2 * delay, _MAX_RETRY_DELAY)
