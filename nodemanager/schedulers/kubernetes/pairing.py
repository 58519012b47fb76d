"""Pairs each Node with its VM, for kubelets that do not register under the VM's name.

The rest of this package uses the Node's name, and the core the VM's. The adapter translates between them.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from nodemanager.model.machines import OfferKey, cluster_feature
from nodemanager.model.snapshot import NodeReport
from nodemanager.model.vms import Vm
from nodemanager.schedulers.kubernetes.mappings import changed_keys, replacing_all, updated
from nodemanager.schedulers.kubernetes.nodes import VM_LABEL, KubeNode
from nodemanager.schedulers.kubernetes.settings import label_of

_PROVIDER_IDS = (
    re.compile(r"aws://.*/(i-[^/]+)"),
    re.compile(r"gce://[^/]+/([^/]+/[^/]+)"),
    re.compile(r"azure://.*/Microsoft\.Compute/virtualMachines/([^/]+)", re.IGNORECASE),
    re.compile(r"openstack://[^/]*/([^/]+)"),
    re.compile(r"[^:/]+:///?([^/]+)"),
)
"""The forms of `spec.providerID`. In each, the group is the id that the cloud's driver gives the VM."""


@lru_cache(maxsize=16384)
def vm_id_in(provider_id: str) -> str:
    """Return the VM's id in a providerID, or the whole providerID if its form is unknown."""
    matches = (form.fullmatch(provider_id) for form in _PROVIDER_IDS)
    return next((match[1] for match in matches if match), provider_id)


class Pairing:
    """Finds the VM of each Node: by the Node's name, else its providerID, else the label `nodemanager/vm`."""

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._cluster_label, _ = label_of(cluster_feature(cluster))
        self._listings: Mapping[str, Sequence[Vm]] = {}
        self._claims: dict[str, str] = {}
        """The VM's name by the Node's uid. It outlasts the VM, and a wipe of the Node's labels."""
        self._paired: tuple[object, object] = (None, None)
        """The Nodes and the listings of the last update."""
        self.offers: Mapping[str, OfferKey] = {}
        """The offers of the Nodes whose providerID names one of our VMs."""
        self.vm_names: Mapping[str, str] = {}
        """The VM's name by the Node's, where the two differ."""
        self.node_names: Mapping[str, str] = {}
        """The Node's name by the VM's, where the two differ."""

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        """Take in a cloud's listing. The mapping is replaced, because another thread may be reading it."""
        self._listings = {**self._listings, cloud: vms}

    def update(self, nodes: Mapping[str, KubeNode]) -> None:
        listings = self._listings
        if nodes is self._paired[0] and listings is self._paired[1]:
            return
        by_id = {vm.id: vm for vms in listings.values() for vm in vms}
        listed = {vm.name for vm in by_id.values()}
        claims, offers = {}, {}
        for name, node in nodes.items():
            if name in listed:
                continue
            if vm := by_id.get(node.provider_id) or by_id.get(vm_id_in(node.provider_id)):
                claims[node.uid], offers[name] = vm.name, OfferKey(vm.pool, vm.size, vm.spot)
            elif claim := self._claims.get(node.uid) or self._labelled(node):
                claims[node.uid] = claim
        # A kubelet that registers again under another name leaves a silent Node behind.
        claimants = sorted((node for node in nodes.values() if node.uid in claims), key=_silent_last)
        taken, vm_names = set(nodes), {}
        for node in claimants:
            if claims[node.uid] not in taken:
                vm_names[node.name] = claims[node.uid]
                taken.add(claims[node.uid])
        self._claims, self._paired = claims, (nodes, listings)
        self.offers = updated(self.offers, replacing_all(self.offers, offers))
        self.vm_names = updated(self.vm_names, replacing_all(self.vm_names, vm_names))
        self.node_names = {vm: node for node, vm in vm_names.items()}

    def _labelled(self, node: KubeNode) -> str | None:
        return node.labels.get(VM_LABEL) if node.labels.get(self._cluster_label) == self._cluster else None

    def labels_for(self, name: str) -> dict[str, str]:
        """Return the labels that keep a Node paired after a restart, before any cloud has been listed."""
        if name not in self.vm_names:
            return {}
        return {VM_LABEL: self.vm_names[name], self._cluster_label: self._cluster}


class RenamedReports:
    """Keeps the nodes' reports under their VMs' names."""

    def __init__(self) -> None:
        self._reports: Mapping[str, NodeReport] = {}
        self._vm_names: Mapping[str, str] = {}
        self._renamed: Mapping[str, NodeReport] = {}

    def read(
        self, reports: Mapping[str, NodeReport], vm_names: Mapping[str, str]
    ) -> Mapping[str, NodeReport]:
        names = changed_keys(self._reports, reports) + changed_keys(self._vm_names, vm_names)
        changes: dict[str, NodeReport | None] = {
            self._vm_names.get(name, name): None for name in names if name in self._reports
        }
        for name in names:
            if name in vm_names:
                changes[vm_names[name]] = reports[name]._replace(name=vm_names[name], alias=name)
            elif name in reports:
                changes[name] = reports[name]
        self._reports, self._vm_names, self._renamed = reports, vm_names, updated(self._renamed, changes)
        return self._renamed


def _silent_last(node: KubeNode) -> tuple[bool, str]:
    return not node.responding, node.name
