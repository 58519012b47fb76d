"""TLS for calls to clouds: which authorities are trusted, and which certificate we show."""

import os
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import libcloud.security
import requests
from requests.adapters import HTTPAdapter

from nodemanager.model.errors import Denied


class Tls(NamedTuple):
    """The TLS settings of one cloud."""

    ca_file: str | None = None
    """The authorities to trust, in place of those of REQUESTS_CA_BUNDLE, SSL_CERT_FILE or the system."""
    verify: bool = True
    cert_file: str | None = None
    """A client certificate, for a server that asks for one."""
    key_file: str | None = None

    def adapter(self) -> HTTPAdapter:
        """Return an adapter for a `requests` session. Raises Denied if one of the files cannot be used."""
        usual = os.environ.get("REQUESTS_CA_BUNDLE") or libcloud.security.CA_CERTS_PATH
        tls = self._replace(ca_file=self.ca_file or usual or requests.utils.DEFAULT_CA_BUNDLE_PATH)
        paths = [path for path in (tls.ca_file, tls.cert_file, tls.key_file) if path]
        try:
            return _Adapter(_context(tls, tuple(Path(path).stat().st_mtime_ns for path in paths)))
        except OSError as error:
            raise Denied(f"cannot use the certificates in {' and '.join(paths)}: {error.strerror}") from None


@lru_cache(maxsize=16)
def _context(tls: Tls, modified: tuple[int, ...]) -> ssl.SSLContext:
    """Load the files, which takes tens of milliseconds. `modified` makes a renewed file miss the cache."""
    place = "capath" if Path(tls.ca_file or "").is_dir() else "cafile"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(**{place: tls.ca_file})
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if tls.cert_file:
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")  # Never prompt for a password.
    return context


class _Adapter(HTTPAdapter):
    """Uses a ready context, where `requests` would load the files again for each connection."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {"ssl_context": self._context, "cert_reqs": self._context.verify_mode}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Leave the connection as it is, since the context has these settings."""
