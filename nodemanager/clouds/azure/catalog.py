"""Turns Azure's VM sizes into a catalog's rows, and asks its Retail Prices API what they cost."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from nodemanager.clouds.azure import AzureSettings
from nodemanager.clouds.azure.skus import Sku
from nodemanager.clouds.catalog import CatalogRow, Prices, gpu_type
from nodemanager.clouds.replies import expect, parsing, scrub
from nodemanager.clouds.transport import Transport, pages
from nodemanager.model.catalog import X86_64, architecture_name
from nodemanager.model.errors import CloudError

_PRICES = {"api-version": "2023-01-01-preview"}
_PUBLIC_PRICES = "https://prices.azure.com"
_OTHER_PRODUCTS = re.compile(r"Windows|\bWin$|Cloud ?Services|Dedicated ?Host", re.IGNORECASE)
"""Products that share a size's `armSkuName` with its Linux VM."""
_GPU_IN_NAME = re.compile(r"_([A-Z]+\d+[A-Z]?)_v\d+$")


def rows(skus: Mapping[str, Sku]) -> list[CatalogRow]:
    with parsing("Azure's list of sizes"):
        return [_row(skus[name]) for name in sorted(skus)]


def retail_prices(settings: AzureSettings) -> tuple[Prices, Prices]:
    """Return the location's on-demand prices and its spot prices, which are the same in all its zones."""
    on_demand: dict[str, float] = {}
    spot: dict[str, float] = {}
    today = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    with parsing("Azure's price list"):
        meters = [meter for meter in _meters(settings) if _is_an_hour_of_linux(meter)]
        # A meter whose price is about to change is listed with each price. The last that has begun holds.
        for meter in sorted(meters, key=lambda meter: meter.get("effectiveStartDate", "")):
            if meter.get("effectiveStartDate", "") <= today:
                market = spot if meter["skuName"].endswith(" Spot") else on_demand
                market[meter["armSkuName"]] = float(meter["retailPrice"])
    return on_demand, spot


def _meters(settings: AzureSettings) -> Iterator[Mapping[str, Any]]:
    """Yield the location's pay-as-you-go meters for VMs. The API needs no login, so it is sent no token."""
    url, transport = (
        f"{settings.price_list_at(_PUBLIC_PRICES)}/api/retail/prices",
        Transport(settings.timeout),
    )
    wanted = {
        "serviceName": "Virtual Machines",
        "armRegionName": settings.location,
        "priceType": "Consumption",
    }
    params = _PRICES | {"$filter": " and ".join(f"{key} eq '{value}'" for key, value in wanted.items())}

    def fetch(link: str) -> tuple[list[Any], str | None]:
        if link:
            reply = transport.send("GET", f"{url}?{urlsplit(link).query}")
        else:
            reply = transport.send("GET", url, params=params)
        if not reply.ok:
            raise CloudError(f"Azure's price list answered with HTTP {reply.status}: {scrub(reply.text)}")
        page = reply.json()
        return expect(list, page["Items"]), page.get("NextPageLink")

    for page in pages(fetch):
        yield from page


def _is_an_hour_of_linux(meter: Mapping[str, Any]) -> bool:
    return (
        (meter["type"], meter["unitOfMeasure"]) == ("Consumption", "1 Hour")
        and not _OTHER_PRODUCTS.search(meter["productName"])
        and not meter["skuName"].endswith(" Low Priority")
    )


def _row(sku: Sku) -> CatalogRow:
    has = sku.capabilities
    cpus, gpus = int(has.get("vCPUsAvailable", has["vCPUs"])), int(float(has.get("GPUs", 0)))
    model = _GPU_IN_NAME.search(sku.name) if gpus else None
    return CatalogRow(
        name=sku.name,
        cpus=cpus,
        cores=max(1, cpus // int(has["vCPUsPerCore"])) if "vCPUsPerCore" in has else None,
        memory_mib=int(float(has["MemoryGB"]) * 1024),
        gpus=gpus,
        scratch_gb=int(has.get("MaxResourceVolumeMB", 0)) // 1024,
        architecture=architecture_name(has.get("CpuArchitectureType", X86_64)),
        gpu_type=gpu_type(model[1]) if model else None,
    )
