"""Reads the quotas of the region and the project, and finds which each offer counts against."""

import re
from collections.abc import Mapping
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


def read(api: GceApi, settings: GceSettings, needs: Mapping[OfferKey, Need]) -> list[Quota]:
    with parsing("Google's quotas"):
        regional, overall = (
            {quota["metric"]: float(quota["limit"]) for quota in api.get(path).get("quotas", [])}
            for path in (paths.region(settings), api.project)
        )
    takes = {offer: _takes(offer, need, regional) for offer, need in needs.items()}
    given = overall | regional
    # Newer series and GPUs have their quotas in another API. A series with GPUs may have none for its CPUs.
    unknown = {
        metric: None
        for offer, each in takes.items()
        for metric in each
        if metric not in given
        and metric.endswith("_GPUS" if needs[offer].gpus and needs[offer].accelerator else "_CPUS")
    }
    return [
        Quota(metric, limit, {offer: each[metric] for offer, each in takes.items() if each.get(metric)})
        for metric, limit in (given | unknown).items()
        if limit != -1  # That stands for no limit.
    ]


def _takes(offer: OfferKey, need: Need, limits: Mapping[str, float]) -> dict[str, int]:
    name = series(offer.size)
    cpus = "CPUS" if name in _SHARING_CPUS else f"{name.upper()}_CPUS"
    # Only the A100's quotas tell its sizes of memory apart.
    model = re.sub(r"-tesla|(?<!a100)-\d+gb$", "", need.accelerator)
    gpus = f"{model.replace('-', '_').upper()}_GPUS"
    # Spot VMs count against the usual quotas until the project is given preemptible ones.
    if offer.spot and limits.get("PREEMPTIBLE_CPUS"):
        cpus = "PREEMPTIBLE_CPUS"
    if offer.spot and limits.get(f"PREEMPTIBLE_{gpus}"):
        gpus = f"PREEMPTIBLE_{gpus}"
    regional = {"INSTANCES": 1, cpus: need.cpus, gpus: need.gpus}
    return regional | {"CPUS_ALL_REGIONS": need.cpus, "GPUS_ALL_REGIONS": need.gpus}
