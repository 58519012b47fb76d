"""The settings of a replay and where they came from: a configuration file, or just the name of a cloud."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nodemanager import clouds, configuration
from nodemanager.clouds.catalog_refresher import CatalogRefresher
from nodemanager.files.text import quoted
from nodemanager.model.errors import InputError
from nodemanager.model.wording import counted, some_of
from nodemanager.settings.document import Document, read_document
from nodemanager.settings.schema import Settings

_PROVIDERS = {"aws": "ec2", "amazon": "ec2", "gcp": "gce", "google": "gce"}
"""The providers of the clouds that people know by another name."""
_GPU_FAMILIES = {"ec2": ["g4dn.*", "g5.*", "g6.*", "p4d.*"]}
"""Current sizes with NVIDIA GPUs. The other clouds' bundled lists have none."""
_NO_LIMIT = 100_000


@dataclass(frozen=True)
class Site:
    """What a history is replayed on."""

    settings: Settings
    document: Document
    """The settings as they were written. It has no path if they were made up for a cloud."""
    prices: Sequence[str]
    """Sentences that say where the prices came from."""
    warnings: Sequence[str] = ()

    @classmethod
    def of_file(cls, path: Path) -> "Site":
        document = read_document(path)
        settings, warnings = configuration.from_document(document)
        pools_by_source: dict[str, list[str]] = {}
        for name, pool in settings.pools.items():
            if pool.catalog:
                source = CatalogRefresher(settings, pool.cloud).latest.price_source
            else:
                sizes = document.data["pools"][name]["sizes"]
                source = f"Prices are those in {sizes if isinstance(sizes, str) else path.name}."
            pools_by_source.setdefault(source, []).append(name)
        prices = [
            f"{source} They are for {some_of(pools)}." if len(pools_by_source) > 1 else source
            for source, pools in pools_by_source.items()
        ]
        return cls(settings, document, prices, warnings)

    @classmethod
    def of_cloud(cls, name: str, region: str | None) -> "Site":
        """Return the provider's starter file without its limits, and with the sizes that have GPUs."""
        data = yaml.safe_load(clouds.provider(_priced_provider(name)).example.read_text(encoding="utf-8"))
        [(cloud_name, cloud)], [pool] = data["clouds"].items(), data["pools"].values()
        # Prices that a daemon on this host has saved must not change the answer.
        data |= {"state_dir": os.devnull, "limits": {"max_nodes": _NO_LIMIT}}
        pool["catalog"].pop("max_cpus", None)
        if families := _GPU_FAMILIES.get(cloud["provider"]):
            pool["catalog"]["match"] += families
        region_key = "location" if "location" in cloud else "region"
        if region:
            _move(cloud, region_key, pool, region)
        try:
            settings = configuration.from_mapping(data)
        except InputError as error:
            raise InputError(
                f"the prices of {name} that come with nodemanager have none for "
                f"{quoted(cloud[region_key])}; name another --region"
            ) from error
        sizes = [size for each in settings.pools.values() for size in each.sizes.values()]
        gpus = "" if any(size.gpus for size in sizes) else ", none of them with a GPU"
        prices = (
            f"{CatalogRefresher(settings, cloud_name).latest.price_source} They are for "
            f"{counted(len(sizes), 'size')} of {cloud['provider']} in {cloud[region_key]}{gpus}."
        )
        return cls(settings, Document(data), [prices])

    @property
    def provider(self) -> str:
        return next(iter(self.settings.clouds.values())).provider

    def starter_lines(self) -> list[str]:
        """Return the YAML in which settings that were made up for a cloud differ from its starter file."""
        data = self.document.data
        places = {
            name: {key: cloud[key] for key in ("region", "location") if key in cloud}
            for name, cloud in data["clouds"].items()
        }
        pools = {name: {"catalog": pool["catalog"]} for name, pool in data["pools"].items()}
        changed = {"clouds": places, "pools": pools}
        return yaml.safe_dump(changed, default_flow_style=None, sort_keys=False).splitlines()


def _priced_provider(name: str) -> str:
    provider = _PROVIDERS.get(name.lower(), name.lower())
    priced = [each for each in clouds.provider_names() if clouds.provider(each).bundled_catalog]
    if provider not in priced:
        raise InputError(
            f"--cloud is {quoted(name)}, of which no prices come with nodemanager; name one of "
            f"{', '.join(priced)}, or give --config with a file that lists the sizes"
        )
    return provider


def _move(cloud: dict[str, Any], region_key: str, pool: dict[str, Any], region: str) -> None:
    if zones := pool["launch"].get("zones"):
        pool["launch"]["zones"] = [zone.replace(cloud[region_key], region) for zone in zones]
    cloud[region_key] = region
