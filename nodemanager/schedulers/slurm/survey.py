"""Reads what `doctor` and `slurm-conf --diff` judge: the live settings, and where our nodes would land."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nodemanager.model.errors import InputError
from nodemanager.model.machines import Offer, OfferKey, cluster_feature
from nodemanager.schedulers.slurm import conf, values
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.conf_file import ConfFile, read_conf
from nodemanager.schedulers.slurm.inventory import NodeInventory
from nodemanager.schedulers.slurm.lease import lease_node
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.schedulers.slurm.site import Config, is_older
from nodemanager.schedulers.slurm.templates import Templates
from nodemanager.settings.schema import Settings


@dataclass(frozen=True)
class Survey:
    """A live Slurm, beside the configuration that is to run on it."""

    settings: Settings
    offers: Sequence[Offer]
    config: Config
    nodes: Mapping[str, SlurmNode]
    partitions: Mapping[str, Config]
    """The fields of each partition, as scontrol shows them."""
    file: ConfFile | None
    """slurm.conf, if it can be read here."""
    places: Mapping[OfferKey, frozenset[str] | None]
    """The partitions of each offer's nodes. None means unknown."""

    def is_before(self, *release: int) -> bool:
        return is_older(self.config["SLURM_VERSION"], release)

    def our_partitions(self) -> dict[str, Config]:
        """Return the partitions that take in some of our nodes."""
        names = {name for partitions in self.places.values() for name in partitions or ()}
        return {name: fields for name, fields in self.partitions.items() if name in names}

    def records_needed(self) -> int:
        """Return the least MaxNodeCount that holds our nodes and everyone else's."""
        ours, lease = cluster_feature(self.settings.cluster), lease_node(self.settings.cluster)
        others = [node for name, node in self.nodes.items() if name != lease]
        listed = {node.report.name for node in others if ours not in node.report.machine.features}
        # Before 23.11, scontrol hides the cloud nodes that are powered down.
        defined = self.file.nodes.keys() if self.file else ()
        return len(listed.union(defined)) + conf.node_records(self.settings, self.offers)


def read_survey(commands: Commands, config: Config, settings: Settings, offers: Sequence[Offer]) -> Survey:
    nodes = NodeInventory(commands, settings.cluster, future=True).read()
    lines = commands.run("scontrol", "-a", "-o", "show", "partition").splitlines()
    listed = (Config(values.pairs(line)) for line in lines if line.startswith("PartitionName="))
    partitions = {fields["PartitionName"]: fields for fields in listed}
    places: dict[OfferKey, frozenset[str] | None] = dict.fromkeys(offer.key for offer in offers)
    try:
        file = read_conf(Path(os.environ.get("SLURM_CONF") or config["SLURM_CONF"]))
        # The file may hold partitions that the controller has yet to read.
        members = {name: file.members(name) for name in file.partitions.keys() & partitions.keys()}
    except InputError:
        file = None
    else:
        for offer in offers:
            features = offer.machine.features
            places[offer.key] = frozenset(name for name, each in members.items() if each.include(features))
    places.update(Templates(commands, settings.cluster).intact(offers, nodes))
    return Survey(settings, offers, config, nodes, partitions, file, places)
