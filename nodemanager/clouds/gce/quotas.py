"""Reads the quotas of the region and the project, and finds which each offer counts against."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodemanager.clouds.gce import GceSettings, paths
from nodemanager.clouds.gce.api import GceApi
from nodemanager.clouds.gce.launch_request import series
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import parsing
from nodemanager.model.machines import OfferKey

_SHARING_CPUS = ("e2", "n1", "f1", "g1", "custom")
"""These series count against the quota CPUS. Each other has one of its own."""


class Need(NamedTuple):
    """What one VM of an offer has."""

    cpus: int
    gpus: int
    accelerator: str


def read(
    api: GceApi, settings: GceSettings, needs: Mapping[OfferKey, Need], on_sale: Iterable[str]
) -> list[Quota]:
    with parsing("Google's quotas"):
        regional, overall = (
            {quota["metric"]: float(quota["limit"]) for quota in api.get(path).get("quotas", [])}
            for path in (paths.region(settings), api.project)
        )
    takes = {offer: _takes(offer, need, regional) for offer, need in needs.items()}
    # Newer series and GPUs have their quotas in another API. A series with GPUs may have none for its CPUs.
    with_gpus = {series(offer.size) for offer, need in needs.items() if need.gpus}
    expected = [f"{name.upper()}_CPUS" for name in sorted({*map(series, on_sale)} - with_gpus)]
    expected += [_gpu_metric(need.accelerator) for need in needs.values() if need.accelerator]
    limits = dict.fromkeys(expected) | overall | regional
    quotas = (
        Quota(metric, limit, {offer: each[metric] for offer, each in takes.items() if each.get(metric)})
        for metric, limit in limits.items()
    )
    return [quota for quota in quotas if quota.takes and quota.limit != -1]  # -1 stands for no limit.


def _takes(offer: OfferKey, need: Need, limits: Mapping[str, float]) -> dict[str, int]:
    name = series(offer.size)
    cpus = "CPUS" if name in _SHARING_CPUS else f"{name.upper()}_CPUS"
    gpus = _gpu_metric(need.accelerator)
    # Spot VMs count against the usual quotas until the project is given preemptible ones.
    if offer.spot and limits.get("PREEMPTIBLE_CPUS"):
        cpus = "PREEMPTIBLE_CPUS"
    if offer.spot and limits.get(f"PREEMPTIBLE_{gpus}"):
        gpus = f"PREEMPTIBLE_{gpus}"
    regional = {"INSTANCES": 1, cpus: need.cpus, gpus: need.gpus}
    return regional | {"CPUS_ALL_REGIONS": need.cpus, "GPUS_ALL_REGIONS": need.gpus}


def _gpu_metric(accelerator: str) -> str:
    """Return the name of an accelerator type's quota. Only the A100's tell sizes of memory apart."""
    model = re.sub(r"-tesla|(?<!a100)-\d+gb$", "", accelerator)
    return f"{model.replace('-', '_').upper()}_GPUS"
