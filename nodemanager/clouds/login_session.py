"""The HTTP session that a vendor's library logs in through, which tells afterwards why a login failed."""

import logging
from collections.abc import Container, Iterable
from typing import Any
from urllib.parse import urlsplit

import requests

from nodemanager.clouds.replies import scrub
from nodemanager.clouds.tls import Tls
from nodemanager.clouds.transport import Reply, root_cause
from nodemanager.model.errors import CloudError, Denied, Throttled


class LoginSession(requests.Session):
    """Remembers its last exchange, as the libraries raise alike for a wrong secret and a dead server."""

    def __init__(self, tls: Tls, timeout_s: float, direct: bool = False) -> None:
        """`direct` ignores proxies, which a metadata service requires."""
        super().__init__()
        self.mount("https://", tls.adapter())
        self.trust_env = not direct
        self.auth = lambda request: request  # Otherwise ~/.netrc would add an Authorization header.
        self._timeout_s = timeout_s
        self._reply: Reply | None = None
        self._silence = ""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        host = urlsplit(request.url or "").netloc
        options["timeout"] = self._timeout_s
        try:
            response = super().send(request, **options)
            headers = {name.lower(): value for name, value in response.headers.items()}
            self._reply, self._silence = Reply(response.status_code, headers, response.text), ""
        except requests.Timeout:
            self._silence = f"{host} did not answer within {self._timeout_s:g} s"
            raise
        except OSError as error:
            self._silence = f"no answer from {host}: {root_cause(error)}"
            raise
        return response

    def failure(
        self, cloud: str, error: Exception, secrets: Iterable[str], passing: Container[int] = ()
    ) -> CloudError:
        """Return our error for the library's. `passing` has more HTTP statuses that are worth another try."""
        if self._silence:
            return CloudError(f"cannot log in to {cloud}: {scrub(self._silence, secrets)}")
        reply = self._reply
        if reply is None:
            return Denied(f"cannot use the credentials for {cloud}: {scrub(str(error), secrets)}")
        if reply.ok:
            # The library's words may quote the reply, and so a token.
            return CloudError(f"{cloud}'s reply to a login cannot be used ({type(error).__name__})")
        message = f"{cloud} answered a login with HTTP {reply.status}: {scrub(reply.text, secrets)}"
        if reply.status == 429:
            return Throttled(message, reply.retry_after)
        refused = reply.status < 500 and reply.status != 408 and reply.status not in passing
        return Denied(message) if refused else CloudError(message)


def silence(*loggers: str) -> None:
    """Turn off a library's log, which repeats each failure without hiding the secrets."""
    for name in loggers:
        logging.getLogger(name).setLevel(logging.CRITICAL)
