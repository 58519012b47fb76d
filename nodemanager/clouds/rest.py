"""The shared client for JSON APIs with expiring tokens: those of Google, Azure and OpenStack."""

import json
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nodemanager.clouds.replies import expect, parsing, scrub
from nodemanager.clouds.transport import Reply, Transport
from nodemanager.model.errors import CloudError, Denied, Refused, Throttled

_RENEW_EARLY_S = 300.0


class Token(NamedTuple):
    """An access token, and how long it is valid."""

    value: str
    lifetime_s: float


class RestApi(ABC):
    """Makes calls with a token, renews the token, and turns failures into typed errors."""

    name: str
    """The name of this cloud in messages."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._lock = threading.Lock()
        self._token = ""
        self._renew_mono = 0.0

    @abstractmethod
    def log_in(self) -> Token: ...

    @abstractmethod
    def url(self, path: str) -> str:
        """Return the full address for a path. Called only after a login."""

    @abstractmethod
    def read_error(self, body: Any) -> tuple[str, type[CloudError] | None]:
        """Return the message in an error's body, and its type if the body says more than the HTTP status."""

    def headers(self, token: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {token}"}

    def call(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        secrets: Sequence[str] = (),
        tolerate: Container[int] = (),
    ) -> Reply:
        """Make a call, and return the reply if it is a success or its status is in `tolerate`.

        Otherwise raise a CloudError from which `secrets` are hidden. Values of None in `body` are not sent.
        """
        data = None if body is None else json.dumps(_without_none(body))
        token = None
        for _ in range(2):
            token = self._current_token(refused=token)
            sent = {"Content-Type": "application/json", **self.headers(token), **(headers or {})}
            reply = self.transport.send(method, self.url(path), params=params, headers=sent, body=data)
            if reply.status != 401:
                break
        if reply.ok or reply.status in tolerate:
            return reply
        raise self._failure(f"{method} {path.partition('?')[0]}", reply, [*secrets, token or ""])

    def get(self, path: str, params: Mapping[str, str] | None = None) -> dict[str, Any]:
        with parsing(f"{self.name}'s reply to GET {path.partition('?')[0]}"):
            return expect(dict, self.call("GET", path, params).json())

    def _current_token(self, refused: str | None) -> str:
        with self._lock:
            if self._token == refused or time.monotonic() >= self._renew_mono:
                with parsing(f"{self.name}'s reply to a login"):
                    token = self.log_in()
                self._token = token.value
                self._renew_mono = time.monotonic() + max(
                    token.lifetime_s - _RENEW_EARLY_S, token.lifetime_s / 2
                )
            return self._token

    def _failure(self, what: str, reply: Reply, secrets: Sequence[str]) -> CloudError:
        try:
            with parsing("its error"):
                words, kind = self.read_error(reply.json())
        except CloudError:
            words, kind = "the reply is not the cloud's", None
        message = f"{what} failed with HTTP {reply.status}: {scrub(words, secrets)}"
        if kind is Throttled or reply.status == 429:
            return Throttled(message, reply.retry_after)
        if kind:
            return kind(message)
        refused = 400 <= reply.status < 500 and reply.status != 408
        return Denied(message) if refused else CloudError(message)


@contextmanager
def after_acceptance() -> Iterator[None]:
    """Turn Refused into a plain CloudError, for calls made after the cloud has accepted a launch.

    Refused promises that nothing changed, which is then no longer true.
    """
    try:
        yield
    except Refused as error:
        raise CloudError(f"the launch was accepted, but then {error}") from None


def _without_none(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_none(inner) for key, inner in value.items() if inner is not None}
    return [_without_none(inner) for inner in value] if isinstance(value, list | tuple) else value
