"""Patterns for names that end up in VM names, tags, node features and scripts, and so must be plain."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

MAX_CLUSTER_LENGTH = 43
"""The longest cluster name. With a ten-character token and a five-digit index, a node's name stays within
60."""


def matching(pattern: str, cure: str) -> tuple[Any, ...]:
    """Return annotations for text that must match in full, for use as `Annotated[str, *matching(...)]`."""
    compiled = re.compile(pattern, re.ASCII)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(cure)
        return text

    return AfterValidator(check), WithJsonSchema({"type": "string", "pattern": f"^(?:{pattern})$"})


_WORD = r"[A-Za-z0-9][\w.-]{0,62}"
LABEL_VALUE = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_HOST = r"(?:[A-Za-z0-9][\w.-]*|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?"

_CLUSTER = matching(
    rf"[a-z][a-z0-9-]{{0,{MAX_CLUSTER_LENGTH - 1}}}",
    f"use up to {MAX_CLUSTER_LENGTH} lower-case letters, digits and hyphens, starting with a letter",
)
_NAME = matching(_WORD, "use up to 63 letters, digits, `.`, `_` and `-`, starting with a letter or digit")
_FEATURE = matching(
    r"(?!(?:nodemanager|instancetype|market)=)\w[\w.=/:-]{0,252}",
    "use letters, digits and `._-=/:`; `nodemanager=`, `instancetype=` and `market=` are set for you",
)
_GRES = matching(
    rf"{_WORD}(?::{_WORD})?", "write `name` or `name:type`, in letters, digits, `.`, `_` and `-`"
)
_HOSTS = matching(rf"{_HOST}(?:,{_HOST})*", "write `host` or `host:port`, with commas between several")
_QUALIFIED = rf"(?:[a-z0-9][a-z0-9.-]{{0,252}}/)?{LABEL_VALUE}"
_LABEL_KEY = matching(_QUALIFIED, "write `name` or `domain/name`, in letters, digits, `.`, `_` and `-`")
_LABEL_VALUE = matching(LABEL_VALUE, "use up to 63 letters and digits, with `.`, `_` or `-` between them")
_TAINT = matching(
    rf"{_QUALIFIED}(?:={LABEL_VALUE})?:(?:NoSchedule|NoExecute|PreferNoSchedule)",
    "write `key=value:Effect` or `key:Effect`, with NoSchedule, NoExecute or PreferNoSchedule",
)
_CURRENCY = matching(
    r"[A-Za-z]{1,12}", "write a code such as USD or EUR, or a word of up to 12 letters such as credits"
)
_NOT_FOR_SLURMD_CONF = {
    "cpus procs boards sockets socketsperboard corespersocket threadspercore": (
        "state the size's `cpus`, `cores` and `sockets`"
    ),
    "feature features": "use `features`",
    "gres": "use the size's `gpus` or `gres`",
    "tmpdisk": "use the size's `scratch`",
    "nodename nodehostname state reason weight comment extra": "remove it",
}


def is_label(key: str, value: str) -> bool:
    return re.fullmatch(rf"{_QUALIFIED}=(?:{LABEL_VALUE})?", f"{key}={value}", re.ASCII) is not None


def is_name(text: str) -> bool:
    return re.fullmatch(_WORD, text, re.ASCII) is not None


def _slurmd_words(text: str) -> str:
    words = text.split()
    for word in words:
        key = word.partition("=")[0]
        if not re.fullmatch(r"[A-Za-z]+=[\w.,:=/@+\[\]-]+", word, re.ASCII):
            raise ValueError("write words of the form Key=value, such as `MemSpecLimit=2048 CoreSpecCount=1`")
        for keys, cure in _NOT_FOR_SLURMD_CONF.items():
            if key.lower() in keys.split():
                raise ValueError(f"{key} cannot be set here; {cure}")
    return " ".join(words)


def host_and_port(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:([\w.-]*)|\[([0-9A-Fa-f:.]+)\]):)?(\d{1,5})", listen, re.ASCII)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError("write `host:port`, such as 127.0.0.1:8989 or [::1]:8989, or a port alone")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


AccountName = Annotated[str, *matching(r"\S{1,128}", "write one account's name"), AfterValidator(str.lower)]
"""Slurm keeps the names of accounts in lower case, and Kubernetes allows no other for a namespace."""
ClusterName = Annotated[str, *_CLUSTER]
Currency = Annotated[str, *_CURRENCY]
Name = Annotated[str, *_NAME]
Feature = Annotated[str, *_FEATURE]
GresName = Annotated[str, *_GRES]
Hosts = Annotated[str, *_HOSTS]
LabelKey = Annotated[str, *_LABEL_KEY]
LabelValue = Annotated[str, *_LABEL_VALUE]
SlurmdWords = Annotated[str, AfterValidator(_slurmd_words)]
Taint = Annotated[str, *_TAINT]
