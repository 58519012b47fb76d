"""A model of Slurm behind the Scheduler port."""

from collections.abc import Mapping, Sequence
from typing import Any

from nodemanager.model.demand import JobComponent
from nodemanager.model.errors import SchedulerError
from nodemanager.model.machines import Offer, market_feature, size_feature
from nodemanager.model.snapshot import (
    Change,
    DrainState,
    NodeReport,
    Remove,
    SetDown,
    SetDrainState,
    SetFeatures,
    SetHold,
    Snapshot,
    Steering,
)
from nodemanager.model.vms import Joining, Vm
from nodemanager.model.wishlist import JobNote
from nodemanager.simulator.fakes.slurm.cluster import ModelCluster
from nodemanager.simulator.fakes.slurm.state import ModelNode


class ModelScheduler(ModelCluster):
    """The calls that the daemon makes to a scheduler."""

    def read(self) -> Snapshot:
        self._require_up()
        return self.snapshot()

    def read_nodes(self) -> Mapping[str, NodeReport]:
        return self.read().nodes

    def apply(self, changes: Sequence[Change], seen: Mapping[str, NodeReport] | None = None) -> None:
        self._require_up()
        present = (change for change in changes if change.node in self.nodes)
        refused = [change.node for change in present if not self._apply(change, self.nodes[change.node])]
        if refused:
            raise SchedulerError(f"the scheduler refused to change {', '.join(refused)}")

    def advertise(self, offers: Sequence[Offer]) -> None:
        self._require_up()
        templates = {offer.key: self.in_partitions(offer.machine).partitions for offer in offers}
        if templates != self._templates:
            self._templates = templates
            self._invalidate("templates")

    def recall(self, facts: Mapping[str, Any]) -> None:
        """Do nothing: the model learns nothing."""

    def note_vms(self, cloud: str, vms: Sequence[Vm]) -> None:
        """Do nothing: a modelled node always has its VM's name."""

    def annotate(self, notes: Mapping[str, JobNote]) -> None:
        self._require_up()
        self.annotations.update((job, note.text) for job, note in notes.items())

    def steer(self, jobs: Mapping[str, Steering]) -> None:
        self._require_up()
        for submission in list(self._queue.submissions):
            job, steering = submission.job, jobs.get(submission.job.id)
            if steering == submission.steering:
                continue
            self._queue.ungroup(submission)
            own = shape = submission.own_shape or job.shape
            if steering:
                shape = tuple(self._steered_component(component, steering) for component in own)
            submission.job, submission.steering = job._replace(shape=shape), steering
            submission.own_shape = own if steering else None
            self._job_changed(submission)

    def probe(self, nodes: Sequence[NodeReport]) -> set[str]:
        return {node.name for node in nodes if node.name in self.agents and self.agents[node.name].reachable}

    def joining(self, offer: Offer, boot: Mapping[str, Any]) -> Joining:
        return Joining(script="", on_notice="", details={"machine": offer.machine, "weight": offer.weight})

    def _steered_component(self, component: JobComponent, steering: Steering) -> JobComponent:
        added = (
            {self._our_feature}
            if steering.spot is None
            else {self._our_feature, market_feature(steering.spot)}
        )
        sizes = [{size_feature(size)} for size in sorted(steering.sizes)] or [set()]
        own = component.features or (frozenset(),)
        return component._replace(features=tuple(each | added | size for each in own for size in sizes))

    def _require_up(self) -> None:
        if not self.up:
            self.fired["call to a stopped controller"] += 1
            raise SchedulerError("the controller does not answer")

    def _apply(self, change: Change, node: ModelNode) -> bool:
        """Make one change, and return False if the scheduler refuses it."""
        if not node.agent.dynamic:
            return False
        match change:
            case SetDrainState():
                return self._set_drain_state(change, node)
            case SetDown():
                if not node.reason:
                    node.drain_state, node.reason = DrainState.LOST, f"nodemanager:{DrainState.LOST}"
                self._set_down(node, "set down", requeue_delay_s=0.0)
            case Remove():
                return self._remove(node)
            case SetFeatures(features=features, weight=weight):
                node.machine = self.in_partitions(node.machine._replace(features=features))
                node.weight = weight
            case SetHold(until=until):
                node.held_until = until
        self._node_changed(node)
        return True

    def _set_drain_state(self, change: SetDrainState, node: ModelNode) -> bool:
        other_reason = node.drain_state is DrainState.EXTERNAL and node.reason != change.seen_reason
        if (
            node.drain_state is not change.seen_state
            or node.drain_state is change.drain_state
            or other_reason
        ):
            return True
        if change.drain_state is not DrainState.OPEN:
            node.drain_state, node.reason = change.drain_state, f"nodemanager:{change.drain_state}"
            self._node_changed(node)
        elif node.agent.invalid:
            return False
        else:
            self._undrain(node, ping=bool(node.tasks or node.completing or node.down or not node.responding))
        return True

    def _remove(self, node: ModelNode) -> bool:
        if node.tasks or node.completing or node.condition.is_reservation:
            return False
        del self.nodes[node.name], self._reports[node.name]
        self._node_index.drop(node)
        self._invalidate("nodes")
        self._request_pass()
        return True
