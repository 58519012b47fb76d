"""A small client for the API server that works in plain JSON. Any thread may use it."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import urllib3

from nodemanager import __version__
from nodemanager.model.errors import InputError, SchedulerError
from nodemanager.schedulers.kubernetes.credentials import gain_access
from nodemanager.schedulers.kubernetes.kubeconfig import find_context
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings

Json = dict[str, Any]
T = TypeVar("T")

PAGE = 500
FORBIDDEN, NOT_FOUND, CONFLICT, GONE = 403, 404, 409, 410
MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError)
"""What reading an object raises if the object is not as the API describes it."""
_RESTARTS = 3
_CONNECTIONS = 16
"""Enough to keep a connection for each watch, and some for calls."""
_TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, OSError)


class ApiError(SchedulerError):
    """The API server answered with an error. `said` is its own message."""

    def __init__(self, message: str, status: int, said: str) -> None:
        super().__init__(message)
        self.status, self.said = status, said


class _Session(NamedTuple):
    """A connection pool and its credentials, which must be renewed at `expires_mono`."""

    server: str
    pool: urllib3.PoolManager
    headers: dict[str, str]
    expires_mono: float


class KubernetesApi:
    """Makes calls, paged listings and watches, and logs in again when credentials expire or are refused."""

    def __init__(self, settings: KubernetesSettings, permit: Callable[[], None] = lambda: None) -> None:
        """`permit` is called before each request that changes something, and raises to stop it."""
        self._settings, self._permit = settings, permit
        self._lock = threading.Lock()
        self._session: _Session | None = None
        self.forbidden_watches: dict[str, str] = {}
        """The server's complaint for each path whose last watch the role did not allow."""

    def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        """Make one request and return the JSON object that answers it. A PATCH is a merge patch."""
        if method != "GET":
            self._permit()
        response = self._send(method, path, body, query, self._settings.timeout)
        try:
            answer = json.loads(response.data)
        except _TRANSPORT_ERRORS as error:
            raise SchedulerError(f"{method} {path} broke off: {_cause(error)}") from None
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise SchedulerError(f"{method} {path} was not answered in JSON; is that an API server?")
        return answer

    def listing(self, path: str, parse: Callable[[Json], T], **query: object) -> tuple[list[T], str]:
        """Return every current item, parsed page by page, and the version from which a watch can go on."""
        for _ in range(_RESTARTS):
            try:
                return self._pages(path, parse, query)
            except ApiError as error:
                if error.status != GONE:
                    raise
        raise SchedulerError(f"the listing of {path} keeps expiring before its last page")

    def watch(self, path: str, version: str, duration_s: int, **query: object) -> Iterator[Json]:
        """Connect at once and return the events. They end after `duration_s`, or with a SchedulerError."""
        query |= {
            "watch": 1,
            "resourceVersion": version,
            "timeoutSeconds": duration_s,
            "allowWatchBookmarks": 1,
        }
        try:
            response = self._send("GET", path, None, query, duration_s + 10)
        except ApiError as error:
            if error.status == FORBIDDEN:
                self.forbidden_watches[path] = error.said
            raise
        self.forbidden_watches.pop(path, None)

        def events() -> Iterator[Json]:
            try:
                yield from map(json.loads, response)
            except (*_TRANSPORT_ERRORS, ValueError) as error:
                raise SchedulerError(f"the watch of {path} broke off: {_cause(error)}") from None
            finally:
                response.close()

        return events()

    def _pages(self, path: str, parse: Callable[[Json], T], query: Json) -> tuple[list[T], str]:
        items: list[T] = []
        while True:
            page = self.call("GET", path, limit=PAGE, **query)
            try:
                items += map(parse, page["items"] or ())
                if not (token := page["metadata"].get("continue")):
                    return items, page["metadata"]["resourceVersion"]
            except MALFORMED as error:
                raise SchedulerError(f"the listing of {path} cannot be understood: {error!r}") from None
            query = {**query, "continue": token}

    def _send(
        self, method: str, path: str, body: Json | None, query: Mapping[str, object], read_timeout_s: float
    ) -> urllib3.BaseHTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        for renew in (False, True):
            session = self._connect(renew)
            try:
                response = session.pool.request(
                    method,
                    f"{session.server}{path}?{urlencode(query)}",
                    body=None if body is None else json.dumps(body).encode(),
                    headers={**session.headers, "Content-Type": kind},
                    timeout=urllib3.Timeout(connect=self._settings.timeout, read=read_timeout_s),
                    retries=False,
                    preload_content=False,
                )
                if response.status < 300:
                    return response
                said = _complaint(response.data)
            except _TRANSPORT_ERRORS as error:
                raise SchedulerError(f"the API server cannot be reached: {_cause(error)}") from None
            if response.status != 401:
                break
        raise ApiError(f"{method} {path} was refused ({response.status}): {said}", response.status, said)

    def _connect(self, renew: bool) -> _Session:
        with self._lock:
            if renew or self._session is None or self._session.expires_mono < time.monotonic():
                self._session = self._log_in()
            return self._session

    def _log_in(self) -> _Session:
        try:
            context = find_context(self._settings)
        except InputError as error:
            raise SchedulerError(str(error)) from None
        access, cluster = gain_access(context, self._settings.timeout), context.cluster
        options: Json = {
            "ssl_context": access.tls,
            "cert_reqs": access.tls.verify_mode,
            "maxsize": _CONNECTIONS,
        }
        if name := cluster.get("tls-server-name"):
            options["server_hostname"] = name
        try:
            proxy = cluster.get("proxy-url")
            pool = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)
        except urllib3.exceptions.HTTPError:
            message = f"{context.cluster_source}: `proxy-url` must be an http or https address"
            raise SchedulerError(message) from None
        headers = {"Accept": "application/json", "User-Agent": f"nodemanager/{__version__}"}
        if access.token:
            headers["Authorization"] = f"Bearer {access.token}"
        return _Session(cluster["server"].rstrip("/"), pool, headers, time.monotonic() + access.lifetime_s)


def unix_time(stamp: str | None, default: float = math.inf) -> float:
    return datetime.fromisoformat(stamp).timestamp() if stamp else default


def time_stamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _complaint(data: bytes) -> str:
    """Return the message in the body of an error reply."""
    try:
        return str(json.loads(data)["message"])[:500]
    except (ValueError, LookupError, TypeError):
        return " ".join(data.decode(errors="replace").split())[:200]


def _cause(error: BaseException) -> str:
    """Return the innermost error's text. urllib3's own has object addresses, which differ every time."""
    wrapped = next((each for each in error.args if isinstance(each, BaseException)), None)
    if inner := error.__cause__ or wrapped:
        return _cause(inner)
    return str(error) or type(error).__name__
