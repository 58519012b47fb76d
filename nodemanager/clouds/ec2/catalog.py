"""Asks AWS for the instance types of EC2, and for their on-demand and spot prices."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from nodemanager.clouds.catalog import CatalogRow, Prices, gpu_type
from nodemanager.clouds.ec2.api import Ec2Api, text
from nodemanager.clouds.replies import expect, parsing, unix_time
from nodemanager.clouds.transport import pages
from nodemanager.model.catalog import X86_64, architecture_name

_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_MOST_FILTER_VALUES = 200


class InstanceType(NamedTuple):
    """What is kept of EC2's description of a size. A list that EC2 leaves out is empty."""

    row: CatalogRow
    markets: Sequence[str]
    architectures: Sequence[str]
    boot_modes: Sequence[str]
    lacks_tpm: bool


def instance_types(api: Ec2Api, names: Collection[str] = ()) -> dict[str, InstanceType]:
    """Return the region's sizes by name: at least those of `names` that it sells, or with none, all.

    The XML of all sizes would take 40 MB once parsed, so no page is kept.
    """
    query: dict[str, object] = {"MaxResults": 100}
    if 0 < len(names) <= _MOST_FILTER_VALUES:
        query["Filter"] = [{"Name": "instance-type", "Value": sorted(names)}]
    with parsing("EC2's list of instance types"):
        kinds = map(_instance_type, api.items("DescribeInstanceTypes", query, "instanceTypeSet"))
        return {kind.row.name: kind for kind in kinds}


def rows(types: Mapping[str, InstanceType]) -> list[CatalogRow]:
    return [types[name].row for name in sorted(types)]


def on_demand_prices(api: Ec2Api, region: str) -> Prices:
    filters = [
        {"Type": "TERM_MATCH", "Field": field, "Value": value}
        for field, value in {"regionCode": region, **_PLAIN_LINUX}.items()
    ]
    query = {"ServiceCode": "AmazonEC2", "Filters": filters, "FormatVersion": "aws_v1", "MaxResults": 100}

    def fetch(marker: str) -> tuple[list[Any], str | None]:
        page = api.call_json(
            api.services.pricing, "GetProducts", query | ({"NextToken": marker} if marker else {})
        )
        return expect(list, page["PriceList"]), page.get("NextToken")

    prices: dict[str, float] = {}
    with parsing("AWS's price list"):
        for product in (json.loads(each) for page in pages(fetch) for each in page):
            name = product["product"]["attributes"].get("instanceType")
            if name and (hourly := _hourly_prices(product)):
                prices[name] = max(*hourly, prices.get(name, 0.0))
    return prices


def spot_prices(api: Ec2Api, subnets: Collection[str]) -> Prices:
    """Return each size's highest current price in the zones of these subnets, or with none in any zone."""
    query = {
        "StartTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "ProductDescription": ["Linux/UNIX"],
        "MaxResults": 1000,
    }
    with parsing("EC2's list of spot prices"):
        found = api.items("DescribeSubnets", {"SubnetId": sorted(subnets)}, "subnetSet") if subnets else ()
        zones = {text(subnet, "availabilityZone") for subnet in found}
        history = api.items("DescribeSpotPriceHistory", query, "spotPriceHistorySet")
        latest = {
            (text(item, "instanceType"), text(item, "availabilityZone")): float(text(item, "spotPrice"))
            for item in sorted(history, key=lambda item: unix_time(text(item, "timestamp")))
        }
    prices: dict[str, float] = {}
    for (name, zone), price in latest.items():
        if not zones or zone in zones:
            prices[name] = max(price, prices.get(name, price))
    return prices


def _hourly_prices(product: Mapping[str, Any]) -> list[float]:
    """Return a product's on-demand prices for an hour. Each has one currency: USD, or CNY in China."""
    return [
        float(amount)
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if dimension["unit"] == "Hrs"
        for amount in dimension["pricePerUnit"].values()
    ]


def _instance_type(kind: Element) -> InstanceType:
    def listed(path: str) -> list[str]:
        return [item.text or "" for item in kind.iterfind(f"{path}/item")]

    architectures = listed("processorInfo/supportedArchitectures")
    return InstanceType(
        _row(kind, architectures),
        markets=listed("supportedUsageClasses"),
        architectures=architectures,
        boot_modes=listed("supportedBootModes"),
        lacks_tpm=kind.findtext("nitroTpmSupport") == "unsupported",
    )


def _row(kind: Element, supported: Sequence[str]) -> CatalogRow:
    return CatalogRow(
        name=text(kind, "instanceType"),
        cpus=int(text(kind, "vCpuInfo/defaultVCpus")),
        cores=int(kind.findtext("vCpuInfo/defaultCores") or 0) or None,
        memory_mib=int(text(kind, "memoryInfo/sizeInMiB")),
        gpus=sum(int(gpu.findtext("count") or 0) for gpu in kind.iterfind("gpuInfo/gpus/item")),
        scratch_gb=int(kind.findtext("instanceStorageInfo/totalSizeInGB") or 0),
        # An old size lists i386 as well.
        architecture=X86_64 if X86_64 in supported else next(map(architecture_name, supported), None),
        gpu_type=gpu_type(kind.findtext("gpuInfo/gpus/item/name", "")),
    )
