"""The Scheduler port. A poll lists the nodes and the DaemonSets; the pods come from a watch."""

import threading
import time
from collections.abc import Mapping, Sequence

from nodemanager.model.findings import Finding
from nodemanager.model.machines import Offer
from nodemanager.model.snapshot import Change, DrainState, NodeReport, Snapshot
from nodemanager.model.vms import Joining
from nodemanager.schedulers.kubernetes import doctor, notices
from nodemanager.schedulers.kubernetes.api import Api
from nodemanager.schedulers.kubernetes.census import Census, Look
from nodemanager.schedulers.kubernetes.changes import Changes
from nodemanager.schedulers.kubernetes.credentials import find_context
from nodemanager.schedulers.kubernetes.joining import joining
from nodemanager.schedulers.kubernetes.queue import Queue
from nodemanager.schedulers.kubernetes.settings import own_settings
from nodemanager.schedulers.kubernetes.trial import run_test_pod
from nodemanager.settings.schema import Settings

_RETRY_PATIENCE = 15.0
"""The scheduler tries a pod again within ten seconds of a node's opening."""
_JUST_NOW = 0.5


class Kubernetes:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._own = settings, own_settings(settings)
        self._api = Api(self._own)
        self._census = Census(self._api, settings, self._own.bind_wait)
        self._changes = Changes(self._api, self._census)
        claim_timeout = min(pool.policy.claim_timeout for pool in settings.pools.values())
        self._queue = Queue(self._api, self._own.priority_cutoff, min(_RETRY_PATIENCE, claim_timeout / 2))
        self._partitions = dict.fromkeys(self._census.blueprints, frozenset[str]())
        self._last_look: Look | None = None
        self._lock = threading.Lock()
        """After a takeover, a call of the halted actors may still be under way."""

    def verify(self) -> None:
        find_context(self._own)

    def read(self) -> Snapshot:
        with self._lock:
            look, self._last_look = self._census.look(), None
            waiting, caveats = self._queue.read(look)
            running = self._census.running()
        machines = {k: b.machines(look.daemons, look.aversions) for k, b in self._census.blueprints.items()}
        return Snapshot(
            look.reports,
            waiting,
            running,
            partitions=self._partitions,
            machines=machines,
            caveats=caveats,
            failures=notices.rejections(look.pods.values()) | self._stalled_evictions(look),
        )

    def read_nodes(self) -> Mapping[str, NodeReport]:
        with self._lock:
            self._last_look = self._census.look()
            return self._last_look.reports

    def apply(self, changes: Sequence[Change]) -> None:
        with self._lock:
            look, self._last_look = self._last_look, None
            if changes:
                is_fresh = look and time.monotonic() - look.at < _JUST_NOW
                self._changes.apply(changes, look if look and is_fresh else self._census.look())

    def advertise(self, offers: Sequence[Offer]) -> None:
        """Any pod is accepted at zero nodes, so there are no templates. Only the planner minds weights."""
        self._census.weights = {offer.key: offer.weight for offer in offers}

    def annotate(self, reasons: Mapping[str, str]) -> None:
        notices.send_events(self._api, self._queue.pods, reasons)

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        """Kubelets are not ours to call. Their heartbeats bear witness instead."""
        return {node.name for node in nodes if node.responding}

    def joining(self, offer: Offer, boot: Mapping[str, str]) -> Joining:
        return joining(self._census.blueprints[offer.key], boot)

    def diagnose(self, offers: Sequence[Offer]) -> list[Finding]:
        return doctor.diagnose(self._api, self._settings, [self._census.blueprints[o.key] for o in offers])

    def run_test_job(self, node: str, timeout: float) -> Finding:
        return run_test_pod(self._api, node, self._own.test_image, timeout)

    def _stalled_evictions(self, look: Look) -> dict[str, str]:
        closed = {
            name
            for name, report in look.reports.items()
            if report.busy and report.drain_state is not DrainState.OPEN
        }
        stayers = self._changes.stayers = {n: why for n, why in self._changes.stayers.items() if n in closed}
        return {f"emptying {name}": why for name, why in stayers.items()}
