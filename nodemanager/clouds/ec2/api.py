"""Sends signed POSTs to EC2's query API. libcloud's own calls are GETs, which put user data in the URL."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar
from urllib.parse import urlencode
from xml.etree.ElementTree import Element

from libcloud.common.aws import SignedAWSConnection

from nodemanager.clouds.ec2 import Ec2Settings
from nodemanager.clouds.ec2.credentials import Credentials, Keys
from nodemanager.clouds.ec2.documents import parse
from nodemanager.clouds.ec2.services import Service, Services
from nodemanager.clouds.replies import expect, scrub
from nodemanager.clouds.tls import Tls
from nodemanager.clouds.transport import FORM, Reply, Transport, pages
from nodemanager.model.errors import CloudError, Denied, QuotaReached, SoldOut, Throttled

T = TypeVar("T")
Parser = Callable[[str], Element]

_SOLD_OUT = ("Insufficient", "SpotMaxPriceTooLow", "UnfulfillableCapacity", "ReservationCapacityExceeded")
_THROTTLED = (
    "RequestLimitExceeded",
    "RequestThrottled",
    "Throttling",
    "TooManyRequests",
    "RequestResourceCount",
)
_STALE_KEYS = ("AuthFailure", "ExpiredToken", "RequestExpired", "InvalidClientTokenId", "UnrecognizedClient")
_NO_SPOT_ROLE = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
TOKEN_REUSED = "IdempotentParameterMismatch"


class Failure(Exception):
    """An error from EC2 with its code, for callers that act on the code."""

    def __init__(self, code: str, error: CloudError) -> None:
        self.code = code
        self.error = error


class _Signed(SignedAWSConnection):
    """A libcloud connection that signs requests for one service and region."""

    def __init__(self, keys: Keys, service: Service, **address: Any) -> None:
        super().__init__(keys.access, keys.secret, token=keys.session, signature_version="4", **address)  # type: ignore[no-untyped-call]
        self.service_name = service.name
        # The signer needs only this of a driver. libcloud's own driver refuses regions it does not know.
        self.driver = SimpleNamespace(name="nodemanager", region_name=service.region)  # type: ignore[assignment]


class Ec2Api:
    """The client for EC2's query API, and for the other AWS services that the driver calls."""

    def __init__(self, settings: Ec2Settings) -> None:
        self.services = Services.of(settings)
        self._credentials = Credentials(settings.region, settings.profile)
        self.transport = Transport(settings.timeout)
        self.transport.tls = Tls(os.environ.get("AWS_CA_BUNDLE"))

    def call(
        self, action: str, params: Mapping[str, Any], service: Service | None = None, parse: Parser = parse
    ) -> Element:
        """Call a query API, by default EC2's, and return the root of its reply. Raises CloudError."""
        try:
            return self._with_keys(
                lambda keys: self._post(keys, service or self.services.ec2, action, params, (), parse)
            )
        except Failure as failure:
            raise failure.error from None

    def attempt(self, action: str, params: Mapping[str, Any], secrets: Sequence[str] = ()) -> Element:
        """Call EC2, and raise its errors as Failure, with `secrets` hidden."""
        return self._with_keys(
            lambda keys: self._post(keys, self.services.ec2, action, params, secrets, parse)
        )

    def call_json(self, service: Service, action: str, params: Mapping[str, Any]) -> dict[str, Any]:
        """Call a JSON API, and return its reply. Raises CloudError, or what `parsing` handles."""
        try:
            return self._with_keys(lambda keys: self._post_json(keys, service, action, params))
        except Failure as failure:
            raise failure.error from None

    def _with_keys(self, post: Callable[[Keys], T]) -> T:
        """Post with the current keys, and once more if they are refused and others are found."""
        keys = self._credentials.keys()
        try:
            return post(keys)
        except Failure as failure:
            if not failure.code.startswith(_STALE_KEYS) or failure.code == _NO_SPOT_ROLE:
                raise
            self._credentials.forget()
            if (fresh := self._credentials.keys()) == keys:
                raise
        return post(fresh)

    def items(
        self, action: str, params: Mapping[str, Any], collection: str, parse: Parser = parse
    ) -> Iterator[Element]:
        """Yield every item of a paged list."""

        def fetch(marker: str) -> tuple[Element, str | None]:
            page = self.call(action, {**params, "NextToken": marker or None}, parse=parse)
            return child(page, collection), page.findtext("nextToken")

        for page in pages(fetch):
            yield from page

    def _post(
        self,
        keys: Keys,
        service: Service,
        action: str,
        params: Mapping[str, Any],
        secrets: Sequence[str],
        parse: Parser,
    ) -> Element:
        body = urlencode(list(_flatten({"Action": action, "Version": service.version, **params})))
        connect = partial(_Signed, keys, service)
        reply = self.transport.send("POST", service.url, headers=FORM, body=body, connect=connect)
        root = parse(reply.text)
        if reply.ok and root.tag == f"{action}Response":
            return root
        code = root.findtext(".//Error/Code", "").removeprefix("Client.").removeprefix("Server.")
        detail = f"{code}: {root.findtext('.//Error/Message', '')}" if code else "the reply is not EC2's"
        detail = scrub(detail, [*secrets, keys.secret, keys.session or ""])
        raise Failure(code, _typed(reply, code, f"{action} failed with HTTP {reply.status}: {detail}"))

    def _post_json(
        self, keys: Keys, service: Service, action: str, params: Mapping[str, Any]
    ) -> dict[str, Any]:
        headers = {
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": f"{service.version}.{action}",
        }
        connect = partial(_Signed, keys, service)
        reply = self.transport.send(
            "POST", service.url, headers=headers, body=json.dumps(params), connect=connect
        )
        if reply.ok:
            return expect(dict, reply.json())
        try:
            error = reply.json()
            code = str(error["__type"]).rpartition("#")[2]
            detail = f"{code}: {error.get('Message') or error.get('message', '')}"
        except (ValueError, LookupError, TypeError):
            code, detail = "", "the reply is not AWS's"
        detail = scrub(detail, [keys.secret, keys.session or ""])
        raise Failure(code, _typed(reply, code, f"{action} failed with HTTP {reply.status}: {detail}"))


def _typed(reply: Reply, code: str, message: str) -> CloudError:
    """Return the CloudError that EC2's error code stands for."""
    if code.startswith(_THROTTLED) or reply.status == 429:
        return Throttled(message, reply.retry_after)
    # "Unsupported" alone means that this zone does not sell the size.
    if code.startswith(_SOLD_OUT) or code == "Unsupported":
        return SoldOut(message)
    if code.endswith(("LimitExceeded", "CountExceeded")) and code != "TagLimitExceeded":
        return QuotaReached(message)
    refused = code and 400 <= reply.status < 500 and code not in (TOKEN_REUSED, "RequestTimeout")
    return Denied(message) if refused or code.startswith(_STALE_KEYS) else CloudError(message)


def _flatten(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield query parameters: `{"A": [{"B": 1}]}` is sent as `A.1.B=1`. Values of None are left out."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value, 1))
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flatten(inner, f"{path}.{key}" if path else key)
    elif value is not None:
        yield path, str(value).lower() if isinstance(value, bool) else str(value)


def child(element: Element, path: str) -> Element:
    """Return the element at `path`. Raises KeyError if there is none."""
    if (found := element.find(path)) is None:
        raise KeyError(path)
    return found


def text(element: Element, path: str) -> str:
    """Return the text at `path`. Raises KeyError if there is none."""
    if not (found := element.findtext(path, "").strip()):
        raise KeyError(path)
    return found
