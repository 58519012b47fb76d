"""Works out a machine type's price from the rates for its parts, which is how Google bills it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nodemanager.clouds.catalog import CatalogRow, Prices

Rates = Mapping[tuple[str, str], float]
"""Prices for an hour: of a family's `Core`, of a GiB of its `Ram`, and of a model's `GPU`."""

_PLAIN = re.compile(r"(\w+)-(?:(?:standard|highmem|highcpu)-\d+|(?:highgpu|megagpu)-\d+g)")
# A SKU's description is all that says which machines it is for.
_CPU_OR_MEMORY = re.compile(
    r"(?:Spot Preemptible )?(?:([A-Z]\d\w?)(?: AMD| Arm| Predefined)?|Compute optimized)"
    r"(?: Instance)? (Core|Ram) running in .+"
)
_GPU = re.compile(r"(Nvidia .+) GPU(?: attached to Spot Preemptible VMs)? running in .+")
_UNITS = {"Core": "h", "Ram": "GiBy.h", "GPU": "h"}


def read_rates(skus: Iterable[Mapping[str, Any]], usage_type: str) -> Rates:
    """Return the rates in one region's SKUs, for `OnDemand` or for `Preemptible`, which is spot."""
    return dict(rate for sku in skus if sku["category"]["usageType"] == usage_type for rate in _rates(sku))


def prices(rows: Iterable[CatalogRow], accelerators: Mapping[str, str], rates: Rates) -> Prices:
    """Return the prices that can be worked out. `accelerators` has the type of each machine type's GPUs.

    Shared cores and bundled local SSDs have rates of their own, so those types get no price.
    """
    found = {}
    for row in rows:
        if (plain := _PLAIN.fullmatch(row.name)) and not row.scratch_gb:
            parts = {(plain[1], "Core"): row.cpus, (plain[1], "Ram"): row.memory_mib / 1024}
            if row.gpus:
                parts[_model(accelerators.get(row.name, "")), "GPU"] = row.gpus
            if parts.keys() <= rates.keys():
                found[row.name] = round(sum(rates[part] * count for part, count in parts.items()), 6)
    return found


def _rates(sku: Mapping[str, Any]) -> Iterator[tuple[tuple[str, str], float]]:
    if match := _CPU_OR_MEMORY.fullmatch(sku["description"]):
        subject, part = (match[1] or "c2").lower(), match[2]
    elif match := _GPU.fullmatch(sku["description"]):
        subject, part = _model(match[1]), "GPU"
    else:
        return
    for info in sku.get("pricingInfo", [])[-1:]:
        expression = info["pricingExpression"]
        if expression["usageUnit"] == _UNITS[part] and expression.get("tieredRates"):
            money = expression["tieredRates"][-1]["unitPrice"]
            yield (subject, part), int(money.get("units", 0)) + money.get("nanos", 0) / 1e9


def _model(name: str) -> str:
    """Return one spelling for both `Nvidia Tesla A100` and `nvidia-tesla-a100`."""
    return "-".join(word for word in re.split("[ -]", name.lower()) if word not in ("nvidia", "tesla"))
