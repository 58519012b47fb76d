"""The Scheduler port for Kubernetes. Nodes go by their VMs' names outside it, and by their own inside."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nodemanager.model.demand import Job
from nodemanager.model.findings import Finding
from nodemanager.model.machines import Offer
from nodemanager.model.snapshot import Change, NodeReport, Snapshot, Steering
from nodemanager.model.vms import Joining, Vm
from nodemanager.model.wishlist import JobNote
from nodemanager.schedulers.base import JobNeeds
from nodemanager.schedulers.kubernetes import doctor, identity, notices
from nodemanager.schedulers.kubernetes.api import KubernetesApi
from nodemanager.schedulers.kubernetes.changes import Changes
from nodemanager.schedulers.kubernetes.inventory import ClusterInventory
from nodemanager.schedulers.kubernetes.join_script import joining
from nodemanager.schedulers.kubernetes.kubeconfig import find_context
from nodemanager.schedulers.kubernetes.listing import ClusterListing
from nodemanager.schedulers.kubernetes.movable import MovablePods
from nodemanager.schedulers.kubernetes.pairing import RenamedReports
from nodemanager.schedulers.kubernetes.pods import Stage
from nodemanager.schedulers.kubernetes.queue import PodQueue
from nodemanager.schedulers.kubernetes.running import RunningPods
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.schedulers.kubernetes.termination_waits import TerminationWaits
from nodemanager.schedulers.kubernetes.topology import PodTopology
from nodemanager.schedulers.kubernetes.trial import run_test_pod
from nodemanager.schedulers.kubernetes.volumes import Volumes
from nodemanager.schedulers.kubernetes.watch import forbidden_watches
from nodemanager.settings.schema import Settings

_FRESH_S = 0.5
"""The age up to which `apply` reuses the listing that `read_nodes` made."""


class Kubernetes:
    """Reads a cluster's nodes and pods, and changes the nodes that nodemanager booted."""

    def __init__(self, settings: Settings, permit: Callable[[], None] = lambda: None) -> None:
        self._settings, self._own = settings, own_settings(settings)
        self._api = KubernetesApi(self._own, permit)
        self._inventory = ClusterInventory(self._api, settings)
        self._pairing, self._expected_nodes = self._inventory.pairing, self._inventory.reports.expected_nodes
        self._changes = Changes(self._api, self._inventory, self._own)
        self._queue, self._volumes = PodQueue(), Volumes(self._api)
        self._running, self._topology = RunningPods(), PodTopology()
        self._snapshot_nodes, self._nodes_before_write = RenamedReports(), RenamedReports()
        self._termination_waits = TerminationWaits(self._inventory.surroundings, self._own)
        self._partitions = dict.fromkeys(self._expected_nodes, frozenset[str]())
        self._last_listing: ClusterListing | None = None
        self._movable: MovablePods | None = None
        self._identity: str | None = None
        self._lock = threading.Lock()
        """A lock on reads and writes: after a takeover, a call by the stopped actors may still be running."""

    def verify(self) -> None:
        find_context(self._own)

    def identify(self) -> str:
        return identity.identify(self._api)

    def read(self) -> Snapshot:
        if self._identity is None:
            self._identity = self.identify()
        with self._lock:
            return self._snapshot(self._identity)

    def _snapshot(self, scheduler: str) -> Snapshot:
        listing, self._last_listing = self._inventory.read(), None
        volumes, reports = self._volumes.read(listing.pods), self._termination_waits.reports(listing)
        rules = self._changes.evictor.rules(listing)
        waiting = self._queue.read(listing, volumes)
        self._retry_sizes(waiting, listing)
        self._topology = self._topology.after(listing)
        self._movable = MovablePods(listing, volumes, rules, self._pairing.node_names, self._movable)
        machines = {
            key: expected.machines(listing.daemons, listing.anti_affinities)
            for key, expected in self._expected_nodes.items()
        }
        failures = notices.rejections(listing.pods.at(Stage.ENDED).values())
        failures |= self._changes.evictor.stalled(listing)
        failures |= forbidden_watches(self._api) | self._inventory.surroundings.failures
        failures |= self._inventory.reports.daemon_waits.failures()
        return Snapshot(
            self._snapshot_nodes.read(reports, self._pairing.vm_names),
            waiting,
            self._running.read(listing, self._pairing.vm_names),
            partitions=self._partitions,
            machines=machines,
            failures=failures,
            scheduler=scheduler,
            topology=self._topology,
            movable=self._movable,
            facts={key: fact for each in self._expected_nodes.values() for key, fact in each.facts().items()},
        )

    def _retry_sizes(self, waiting: Sequence[Job], listing: ClusterListing) -> None:
        if doubted := [each for each in self._expected_nodes.values() if each.may_retry()]:
            # Like pods share one shape, and its identity is far cheaper to hash than its value.
            shapes = {id(job.shape): job.shape for job in waiting if not job.not_ready}
            components = {component for shape in shapes.values() for component in shape}
            for expected in doubted:
                expected.retry_for(components, listing.daemons, listing.anti_affinities)

    def read_nodes(self) -> Mapping[str, NodeReport]:
        with self._lock:
            self._last_listing = self._inventory.read()
            return self._nodes_before_write.read(self._last_listing.reports, self._pairing.vm_names)

    def recall(self, facts: Mapping[str, Any]) -> None:
        for expected in self._expected_nodes.values():
            expected.recall(facts)

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        self._pairing.note_vms(cloud, vms)

    def apply(self, changes: Sequence[Change], seen: Mapping[str, NodeReport] | None = None) -> None:
        with self._lock:
            listing, self._last_listing = self._last_listing, None
            if changes:
                if listing is None or time.monotonic() - listing.read_mono >= _FRESH_S:
                    listing = self._inventory.read()
                names = self._pairing.node_names
                changes = [replace(change, node=names.get(change.node, change.node)) for change in changes]
                self._inventory.node_watch.note_writes(change.node for change in changes)
                self._changes.apply(changes, listing)

    def advertise(self, offers: Sequence[Offer]) -> None:
        """Remember the offers' weights, which only the planner uses.

        Kubernetes accepts any pod even with no nodes, so it needs no templates.
        """
        self._inventory.reports.weights = {offer.key: offer.weight for offer in offers}

    def steer(self, jobs: Mapping[str, Steering]) -> None:
        """Do nothing: a pod cannot straddle our nodes and others, and `steer_jobs` is only for Slurm."""

    def annotate(self, notes: Mapping[str, JobNote]) -> None:
        notices.send_events(self._api, self._queue.pods, notes)

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        """Return the nodes whose heartbeats still arrive. nodemanager never calls a kubelet."""
        return {node.name for node in nodes if node.responding}

    def joining(self, offer: Offer, boot: Mapping[str, Any]) -> Joining:
        return joining(self._expected_nodes[offer.key], boot)

    def diagnose(self, offers: Sequence[Offer]) -> list[Finding]:
        return doctor.diagnose(self._api, self._settings, [self._expected_nodes[o.key] for o in offers])

    def run_test_job(self, node: str, timeout_s: float) -> Finding:
        name = self._pairing.node_names.get(node, node)
        return run_test_pod(self._api, name, self._own.test_image, timeout_s)

    def check_job_needs(self, nodes: Sequence[str], needs: JobNeeds, timeout_s: float) -> list[Finding]:
        """Return nothing: a pod's names, user and volumes do not come from its node."""
        return []
