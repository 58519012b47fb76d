"""Checks the bearer token. Its file is read for each request, so the token can be changed at any time."""

import hmac
import logging
from http import HTTPStatus
from pathlib import Path

from nodemanager.files.text import read_text
from nodemanager.model.errors import InputError

log = logging.getLogger(__name__)


def read_token(path: Path) -> str:
    words = read_text(path).split()
    if len(words) != 1 or not words[0].isascii():
        fix = "it must hold one word, such as `openssl rand -hex 32` prints"
        raise InputError(f"{path}, the `http.token_file`, holds no token; {fix}")
    return words[0]


def refusal(token_file: Path | None, authorization: str | None) -> tuple[str, HTTPStatus] | None:
    """Return the message and the status with which to refuse a request, or None if its token is right."""
    if token_file is None:
        return "commands over HTTP are disabled, because there is no `http.token_file`", HTTPStatus.FORBIDDEN
    if not authorization:
        return "send the header `Authorization: Bearer TOKEN`", HTTPStatus.UNAUTHORIZED
    try:
        token = read_token(token_file)
    except InputError as error:
        log.warning("%s", error)
        return "the daemon cannot read its token; its log says why", HTTPStatus.FORBIDDEN
    scheme, _, offered = authorization.partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(offered.strip().encode(), token.encode()):
        return "the token is wrong", HTTPStatus.FORBIDDEN
    return None
