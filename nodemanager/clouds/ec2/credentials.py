"""Finds AWS keys where AWS's own tools find them."""

import configparser
import os
import re
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from nodemanager.clouds.replies import scrub
from nodemanager.model.errors import Denied


class Keys(NamedTuple):
    """An access key, its secret and, for temporary credentials, a session token."""

    access: str
    secret: str
    session: str | None = None


class Credentials:
    """The source of the current keys: the environment, then botocore or else the shared file."""

    def __init__(self, region: str, profile: str | None) -> None:
        self._region = region
        self._profile = profile
        self._lock = threading.Lock()
        self._source: Any = None

    def keys(self) -> Keys:
        # Keys in the environment come first for botocore too, and this spares loading it.
        keys = None if self._profile else _from_environment()
        keys = keys or (self._from_botocore() if find_spec("botocore") else self._from_shared_file())
        # AWS's files have no quotes or comments after a value, and its refusal would not say so.
        if not all(re.fullmatch(r"""[^\s"']+""", part) for part in (keys.access, keys.secret)):
            raise Denied("an AWS key is empty, or has quotes or a comment with it; write the key alone")
        return keys

    def forget(self) -> None:
        """Look the keys up afresh next time. Called when they are refused, as a file may have changed."""
        with self._lock:
            self._source = None

    def _from_botocore(self) -> Keys:
        from botocore.session import Session  # type: ignore[import-untyped]

        with self._lock:
            try:
                if self._source is None:
                    session = Session(profile=self._profile)
                    session.set_config_variable("region", self._region)
                    self._source = session.get_credentials()
                frozen = self._source.get_frozen_credentials() if self._source else None
            except Exception as error:  # Its sources raise errors of many unrelated types.
                self._source = None
                raise Denied(f"cannot get AWS credentials: {scrub(str(error))}") from None
        if not frozen:
            raise Denied("found no AWS credentials in the environment, the shared files or a role")
        return Keys(frozen.access_key, frozen.secret_key, frozen.token)

    def _from_shared_file(self) -> Keys:
        path = Path(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")).expanduser()
        profile = self._profile or os.environ.get("AWS_PROFILE", "default")
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read(path, encoding="utf-8-sig")
            keys = parser[profile]
            return Keys(
                keys["aws_access_key_id"], keys["aws_secret_access_key"], keys.get("aws_session_token")
            )
        except (configparser.Error, UnicodeError):
            raise Denied(f"{path} is not an INI file in UTF-8") from None
        except KeyError:
            raise Denied(
                f"found no AWS keys in the environment or under [{profile}] in {path}; "
                "to use a role, install botocore (the `aws` extra)"
            ) from None


def _from_environment() -> Keys | None:
    access, secret, session = (
        os.environ.get(f"AWS_{name}", "").strip()
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
    )
    return Keys(access, secret, session or None) if access and secret else None
