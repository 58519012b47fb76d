"""Converts the sizes of an Arvados file. Arvados could leave memory and price to libcloud; we state them."""

import math
import re
from typing import Any

from nodemanager.clouds.catalog import bundled_prices
from nodemanager.files.units import parse_mib
from nodemanager.model.errors import InputError
from nodemanager.tools.arvados_import.ini import OldFile, number, truth
from nodemanager.tools.conversion import present

_GCE_TYPE = re.compile(r"(n1|n2|n2d|e2)-(standard|highmem|highcpu)-([0-9]{1,3})")
_GCE_GIB_PER_CPU = {"standard": (3.75, 4), "highmem": (6.5, 8), "highcpu": (0.9, 1)}
"""The GiB per CPU of each kind of machine: in the N1 series, and in the other series."""

Sizes = dict[str, dict[str, Any]]


def read_sizes(
    old: OldFile, provider: str, region: str | None, scaling: float, notes: list[str]
) -> dict[str, Sizes]:
    """Return the sizes by pool: `spot` for the preemptible ones, and `nodes` for the rest."""
    pools: dict[str, Sizes] = {}
    for section in [section for section in old.titles if section.startswith("size ")]:
        title = old.titles[section].split(None, 1)[1]
        name = old.text(section, "instance_type") or title
        spot = provider == "ec2" and old.take(section, "preemptible", truth)
        sizes = pools.setdefault("spot" if spot else "nodes", {})
        if name in sizes:
            notes.append(f"[{old.titles[section]}] is left out: an earlier size is a {name} too")
            continue
        if name != title:
            notes.append(f"jobs that asked for instancetype={title} must ask for instancetype={name}")
        price = old.take(section, "price", number)
        listed = _ec2_price(name, region) if provider == "ec2" and not price else None
        if listed:
            price = listed[0]
            notes.append(f"the price of {name} was filled in. {listed[1]}")
        # Arvados's `ram` is what jobs can use. Our `memory` is the advertised figure, before scaling.
        usable = old.take(section, "ram", parse_mib)
        memory = math.ceil(usable / scaling) if usable else _advertised_memory(provider, name)
        scratch = old.take(section, "scratch", parse_mib)
        sizes[name] = {
            "cpus": old.take(section, "cores", number),
            "memory": _format_mib(memory) if memory else memory,
            "price": price,
            **present(spot_price=price if spot else None, scratch=_format_mib(scratch) if scratch else None),
        }
    if not pools:
        raise InputError(f"{old.path}: has no [Size NAME] section, so there is nothing to buy; add one")
    if any("scratch" in size for sizes in pools.values() for size in sizes.values()):
        notes.append("no volume is added to reach a size's `scratch`: set `launch.disk`, or lower it")
    return pools


def _format_mib(mib: int) -> str:
    return f"{mib}MiB" if mib % 1024 else f"{mib // 1024}GiB"


def _ec2_price(name: str, region: str | None) -> tuple[float, str] | None:
    prices, source = bundled_prices("ec2_linux")
    price = float(prices.get(name, {}).get(region) or 0)
    return (price, source) if price else None


def _advertised_memory(provider: str, name: str) -> int | None:
    if provider == "ec2":
        from libcloud.compute.constants.ec2_instance_types import INSTANCE_TYPES

        known: dict[str, Any] = INSTANCE_TYPES
        return int(known[name]["ram"]) if name in known else None
    if provider == "gce" and (match := _GCE_TYPE.fullmatch(name)):
        in_n1, in_others = _GCE_GIB_PER_CPU[match[2]]
        gib_per_cpu = in_n1 if match[1] == "n1" else in_others
        return int(gib_per_cpu * int(match[3]) * 1024)
    return None
