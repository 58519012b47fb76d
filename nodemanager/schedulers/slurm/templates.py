"""Maintains the templates: FUTURE nodes that run nothing, but make sbatch accept what a size could run.

A template's name is `CLUSTER_tKEYCONTENT_INDEX`. No cluster's or VM's name holds an underscore. The digest
KEY tells which offer the template stands for, and the digest CONTENT whether it is up to date.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.schedulers.slurm.commands import Commands, name_lists
from nodemanager.schedulers.slurm.join_script import node_conf
from nodemanager.schedulers.slurm.nodes import SlurmNode, feature_settings

_NAME = re.compile(r"([a-z0-9-]+)_t([0-9a-f]{8})[0-9a-f]{6}_\d+")


def is_template(name: str) -> bool:
    """Return whether this is the name of a template, of any cluster, even one that has been resumed."""
    return "_t" in name and _NAME.fullmatch(name) is not None


class Templates:
    """Creates, repairs and deletes one cluster's templates."""

    def __init__(self, commands: Commands, cluster: str) -> None:
        self._commands = commands
        self._cluster = cluster
        self._names: dict[OfferKey, tuple[Offer, list[str]]] = {}

    def names(self, offer: Offer) -> list[str]:
        known = self._names.get(offer.key)
        if known is None or known[0] != offer:
            stem = f"{self._cluster}_t{_key_digest(offer.key)}{_digest(_conf(offer))[:6]}"
            known = self._names[offer.key] = offer, [f"{stem}_{index}" for index in range(offer.templates)]
        return known[1]

    def intact(
        self, offers: Sequence[Offer], nodes: Mapping[str, SlurmNode]
    ) -> dict[OfferKey, frozenset[str]]:
        """Return the partitions of each offer whose templates all exist and are unchanged."""
        partitions = {}
        for offer in offers:
            found = [nodes[name] for name in self.names(offer) if name in nodes]
            if len(found) == offer.templates and not any(_repairs(node, offer) for node in found):
                partitions[offer.key] = _partitions(found)
        return partitions

    def found(
        self, keys: Iterable[OfferKey], nodes: Mapping[str, SlurmNode]
    ) -> dict[OfferKey, frozenset[str]]:
        """Return the partitions of each of these offers that has any template, up to date or not."""
        ours = self._by_key(nodes)
        digests = {key: _key_digest(key) for key in keys}
        return {key: _partitions(ours[digest]) for key, digest in digests.items() if digest in ours}

    def reconcile(self, offers: Sequence[Offer], nodes: Mapping[str, SlurmNode], max_nodes: int) -> None:
        """Make the templates match the offers, within `max_nodes` node records in all.

        `nodes` must be a fresh list of all nodes: on some versions, creating a name that exists deletes it.
        """
        self._repair(offers, nodes)
        wanted = {name for offer in offers for name in self.names(offer)}
        stale = {
            digest: [node.report.name for node in found if node.report.name not in wanted]
            for digest, found in self._by_key(nodes).items()
        }
        free_records = max_nodes - len(nodes)
        lacking = [offer for offer in offers if self._missing(offer, nodes)]
        while True:
            before = len(lacking), len(stale)
            for offer in list(lacking):
                if len(missing := self._missing(offer, nodes)) <= free_records:
                    self._scontrol("create", missing, *_conf(offer), "State=FUTURE")
                    free_records -= len(missing)
                    lacking.remove(offer)
            # Slurm holds the jobs that no node fits, so old templates stay until the new ones exist.
            spent = stale.keys() - {_key_digest(offer.key) for offer in lacking}
            names = [name for digest in spent for name in stale.pop(digest)]
            self._scontrol("delete", names)
            free_records += len(names)
            if before != (len(lacking), len(stale)):
                continue
            # As a last resort, one offer's old templates make room for its new ones.
            for offer in lacking:
                old = stale.get(_key_digest(offer.key), [])
                if len(self._missing(offer, nodes)) <= free_records + len(old):
                    self._scontrol("delete", stale.pop(_key_digest(offer.key), []))
                    free_records += len(old)
                    break
            else:
                break
        if lacking:
            short = sum(len(self._missing(offer, nodes)) for offer in lacking) - free_records
            raise SchedulerError(
                f"MaxNodeCount={max_nodes} in slurm.conf is too low for the templates of "
                f"{lacking[0].key.size}: raise it by at least {short} and restart slurmctld"
            )

    def _repair(self, offers: Sequence[Offer], nodes: Mapping[str, SlurmNode]) -> None:
        groups = defaultdict(list)
        for offer in offers:
            for name in self.names(offer):
                if name in nodes and (settings := _repairs(nodes[name], offer)):
                    groups[settings].append(name)
        for settings, names in groups.items():
            self._scontrol("update", names, *settings)

    def _missing(self, offer: Offer, existing: Collection[str]) -> list[str]:
        return [name for name in self.names(offer) if name not in existing]

    def _by_key(self, nodes: Mapping[str, SlurmNode]) -> dict[str, list[SlurmNode]]:
        """Return this cluster's templates, grouped by the digest of their offer's key."""
        ours = defaultdict(list)
        for name, node in nodes.items():
            match = _NAME.fullmatch(name)
            if match and match[1] == self._cluster and node.report.dynamic:
                ours[match[2]].append(node)
        return ours

    def _scontrol(self, verb: str, names: Sequence[str], *settings: str) -> None:
        for name_list in name_lists(names):
            self._commands.run("scontrol", verb, f"NodeName={name_list}", *settings)


def _conf(offer: Offer) -> list[str]:
    machine, offer = offer.machine, replace(offer, weight=offer.template_weight or offer.weight)
    cores = int(machine.capacity.cpus) // machine.threads_per_core
    # Sockets are of one size, which the cores that a node's CoreSpecCount leaves for jobs may not fill.
    set_aside = -cores % machine.sockets
    words = [*node_conf(offer, cores + set_aside), f"RealMemory={machine.capacity.memory_mib}"]
    return [*words, f"CoreSpecCount={set_aside}"] if set_aside else words


def _repairs(node: SlurmNode, offer: Offer) -> tuple[str, ...]:
    """Return the scontrol settings that would restore a template which someone has changed."""
    settings = [] if node.future else ["State=FUTURE"]
    if node.report.machine.features != offer.machine.features:
        settings += feature_settings(offer.machine.features)
    return tuple(settings)


def _partitions(templates: Sequence[SlurmNode]) -> frozenset[str]:
    return frozenset().union(*(node.report.machine.partitions for node in templates))


def _key_digest(key: OfferKey) -> str:
    return _digest([key.pool, key.size, str(key.spot)])[:8]


def _digest(words: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(words).encode()).hexdigest()
