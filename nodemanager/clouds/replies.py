"""Helpers that parse a cloud's replies, and make its error messages safe to show."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TypeVar

from nodemanager.model.errors import CloudError

T = TypeVar("T")

LONGEST_MESSAGE = 600
_SHORTEST_SECRET = 6
_ENCODED = re.compile(r"[A-Za-z0-9+/]{80,}=*")


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Return the text as one short, printable line, with every line of the secrets hidden.

    Some clouds echo a boot script or a credential in their errors.
    """
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    forms = {form for line in lines for form in (line, json.dumps(line)[1:-1], repr(line)[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        if len(form) >= _SHORTEST_SECRET:
            text = text.replace(form, "[hidden]")
    text = " ".join(_ENCODED.sub("[hidden]", text).split())
    text = re.sub(r"\[hidden\](.{0,12}?\[hidden\])+", "[hidden]", text)
    if len(text) > LONGEST_MESSAGE:
        text = f"{text[: LONGEST_MESSAGE // 2]} ... {text[-LONGEST_MESSAGE // 2 :]}"
    return "".join(c if c.isprintable() else "?" for c in text)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn any failure to parse a reply into a CloudError, so that it can never read as "no VMs"."""
    try:
        yield
    except KeyError as error:
        raise CloudError(f"{what} is malformed: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError) as error:
        # The text of these errors quotes the reply, which may hold user data.
        raise CloudError(f"{what} is malformed ({type(error).__name__})") from None


def expect(kind: type[T], value: object) -> T:
    """Return the value if it has this type, and otherwise raise TypeError for `parsing` to report."""
    if not isinstance(value, kind):
        raise TypeError
    return value


def unix_time(iso: str) -> float:
    moment = datetime.fromisoformat(iso)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
