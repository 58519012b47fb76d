"""Sends HTTP requests through libcloud, on a new connection each, since libcloud's are not thread-safe."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import SplitResult, urlsplit

import requests
from libcloud.common.base import Connection, Response

from nodemanager.clouds.replies import scrub
from nodemanager.clouds.tls import Tls
from nodemanager.model.errors import CloudError, Denied

T = TypeVar("T")

FORM = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
_LONGEST_RETRY_AFTER_S = 600


class Reply(NamedTuple):
    """An HTTP response."""

    status: int
    headers: Mapping[str, str]
    """The headers, by their names in lower case."""
    text: str

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def retry_after(self) -> float:
        seconds = self.headers.get("retry-after", "")
        return float(min(int(seconds), _LONGEST_RETRY_AFTER_S)) if seconds.isdecimal() else 0.0

    def json(self) -> Any:
        return json.loads(self.text)


class _AnyResponse(Response):
    """A response that never counts as failed: libcloud's own errors would drop the cloud's error code."""

    def success(self) -> bool:
        return True


class Transport:
    """Sends requests with a timeout, and notes how far our clock is ahead of the server's."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.tls = Tls()
        self.clock_offset_s: float | None = None

    def send(
        self,
        method: str,
        url: str,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: str | None = None,
        connect: Callable[..., Any] = Connection,
        direct: bool = False,
    ) -> Reply:
        """Return the reply, whatever its status.

        Raises CloudError if there is none. `direct` ignores proxies, which a metadata service requires.
        """
        parts = _split(url)
        connection = connect(
            secure=parts.scheme == "https",
            host=f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname,
            port=parts.port,
            timeout=self._timeout_s,
        )
        connection.responseCls = _AnyResponse
        connection.connect()
        action = f"{parts.path}?{parts.query}" if parts.query else parts.path
        with connection.connection.session as session:
            session.trust_env = not direct
            # Without this, ~/.netrc would replace our Authorization header.
            session.auth = lambda request: request
            if parts.scheme == "https":
                session.mount("https://", self.tls.adapter())
            try:
                response = connection.request(action, params, body, headers, method, retry_failed=False)
            except (requests.exceptions.InvalidHeader, UnicodeError):
                raise CloudError(f"the credentials for {parts.netloc} hold a stray character") from None
            except requests.Timeout:
                raise CloudError(f"{parts.netloc} did not answer within {self._timeout_s:g} s") from None
            except (OSError, ValueError) as error:
                raise CloudError(f"no answer from {parts.netloc}: {root_cause(error)}") from None
        # A connection that signs is in a cycle of references, so a large reply would await the collector.
        connection.connection.response = None
        self._note_date(response.headers.get("date", ""))
        return Reply(response.status, response.headers, response.body)

    def _note_date(self, header: str) -> None:
        try:
            self.clock_offset_s = time.time() - parsedate_to_datetime(header).timestamp()
        except (ValueError, OverflowError):
            return


def _split(url: str) -> SplitResult:
    """Split and check an address. Credentials bring their own, which the settings have not checked."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return parts
    raise Denied("the credentials name an address that is not of the form https://host/path")


def root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return scrub(str(error)) or type(error).__name__


def pages(fetch: Callable[[str], tuple[T, str | None]]) -> Iterator[T]:
    """Yield every page of a listing.

    `fetch` takes a page's marker, which is empty for the first, and returns the page and the next marker.
    """
    seen: set[str | None] = set()
    marker: str | None = ""
    while not seen or marker:
        if marker in seen:
            raise CloudError("the cloud's listing goes round in a circle")
        seen.add(marker)
        page, marker = fetch(marker or "")
        yield page
