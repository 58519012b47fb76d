"""A cloud's catalog: the sizes that it sells, and their prices."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

X86_64, ARM64 = "x86_64", "arm64"
_SPELLINGS = {"amd64": X86_64, "x64": X86_64, "x86": X86_64, "aarch64": ARM64, "arm": ARM64}


class CatalogRow(NamedTuple):
    """One size. The fields are a size catalog's columns, and None means that the cloud does not say."""

    name: str
    cpus: int
    cores: int | None
    memory_mib: int
    gpus: int = 0
    scratch_gb: int = 0
    price: float | None = None
    architecture: str | None = None
    gpu_type: str | None = None
    spot_price: float | None = None
    interruptions: float | None = None


class Catalog(NamedTuple):
    """The sizes that a cloud sells."""

    rows: Sequence[CatalogRow]
    price_source: str
    """A sentence that gives the source and date of the prices, or says why there are none."""
    bundled: bool = False
    """Whether the on-demand prices are from a list that came with the software, and not from the cloud."""
    failure: str = ""
    """Why some of the prices are not the cloud's current ones, although it was asked for them."""
    missing_since: Mapping[str, float] = MappingProxyType({})
    """The rows that the cloud's latest answers have lacked, with the Unix time of the first such answer."""


def architecture_name(spelling: str) -> str:
    """Return our name for a CPU architecture, such as `x86_64` for `AMD64`."""
    name = spelling.strip().lower().replace("-", "_")
    return _SPELLINGS.get(name, name)
