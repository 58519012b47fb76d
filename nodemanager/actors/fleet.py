"""The daemon's book of nodes: it pairs VMs with scheduler nodes, and notes which have changed."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from nodemanager.actors.journal import Recorder
from nodemanager.model.fleet import CONFIRMATIONS, Node
from nodemanager.model.machines import OfferKey
from nodemanager.model.ports import Clock
from nodemanager.model.records import Kind, NodeRecord
from nodemanager.model.snapshot import NodeReport
from nodemanager.model.vms import Vm
from nodemanager.model.wishlist import NodeCapacity
from nodemanager.policy.node import liveness
from nodemanager.policy.node.capacity import berth_of_other
from nodemanager.settings.schema import Settings

_ENDED_KEPT = 10_000


class Fleet:
    def __init__(
        self, settings: Settings, clock: Clock, recorder: Recorder, records: Sequence[NodeRecord]
    ) -> None:
        self._settings, self._clock, self._recorder = settings, clock, recorder
        self.nodes: dict[str, Node] = {}
        self.others: dict[str, NodeCapacity] = {}
        """The scheduler's nodes that we did not boot."""
        self.others_version = 0
        self.ended: dict[str, NodeRecord] = {}
        """The latest to end, so that one which shows up again is known for what it is."""
        self._changed: dict[str, None] = {}
        self._reports: Mapping[str, NodeReport] = {}
        self._listings: dict[str, Sequence[Vm]] = {}
        self._unsettled: dict[str, None] = {}
        """Those for which even an unchanged listing is news."""
        for record in sorted(records, key=lambda record: record.ended_at or 0):
            if record.ended_at is None:
                timeout = liveness.policy_of(settings, record.pool).boot_timeout
                self._keep(
                    liveness.recalled(
                        liveness.priced(record, settings), timeout, clock.monotonic(), clock.unix_time()
                    )
                )
            else:
                self._bury(record)

    @property
    def has_changes(self) -> bool:
        return bool(self._changed)

    def changed(self) -> list[Node]:
        """A look ahead at `changes`."""
        return [self.nodes[name] for name in self._changed if name in self.nodes]

    def changes(self) -> Iterator[str]:
        """The names of the nodes that changed or left since the last call, even during this one."""
        while self._changed:
            names, self._changed = self._changed, {}
            yield from names

    def touch(self, name: str) -> None:
        self._changed[name] = None

    def touch_all(self) -> None:
        self._changed.update(dict.fromkeys(self.nodes))

    def touch_offers(self, keys: Collection[OfferKey]) -> None:
        for name, node in self.nodes.items():
            if (node.record.pool, node.record.size, node.record.spot) in keys:
                self.touch(name)

    def put(self, node: Node) -> None:
        before = self.nodes.get(node.name)
        if node == before:
            return
        if before is None:
            node = node._replace(report=self._reports.get(node.name))
            self.others_version += self.others.pop(node.name, None) is not None
        if node.record.cloud and (before is None or node.record != before.record):
            self._recorder.store(node.record)
        self._keep(node)

    def drop(self, name: str) -> NodeRecord:
        record = self.nodes.pop(name).record._replace(ended_at=self._clock.unix_time())
        if record.cloud:
            self._recorder.store(record)
        self._unsettled.pop(name, None)
        self._bury(record)
        self.touch(name)
        return record

    def read(self, reports: Mapping[str, NodeReport]) -> None:
        before, self._reports = self._reports, reports
        if reports is before:
            return
        for name in sorted(before.keys() - reports.keys()):
            self._on_report(name, None)
        for name, report in reports.items():
            if (earlier := before.get(name)) is not report and earlier != report:
                self._on_report(name, report)

    def listed(self, cloud: str, vms: Sequence[Vm], began: float, every_cloud: bool) -> list[Node]:
        """Take in a complete listing, and return the nodes of that cloud that await the next.

        A node of no known cloud is missing only if `every_cloud` has been listed lately.
        """
        found: dict[str, tuple[Vm, ...]] = {vm.name: (vm,) for vm in vms}
        if len(found) < len(vms):
            for vm in vms:
                if all(vm.id != known.id for known in found[vm.name]):
                    found[vm.name] = tuple(sorted((*found[vm.name], vm)))
        names = list(self._unsettled)
        if vms is not self._listings.get(cloud):
            self._listings[cloud] = vms
            for name, twins in found.items():
                if name not in self.nodes or not self.nodes[name].record.cloud:
                    self.adopt(cloud, twins[0])
            names = [n for n, node in self.nodes.items() if node.vms != found.get(n) or n in self._unsettled]
        for name in names:
            node, twins = self.nodes[name], found.get(name, ())
            is_here = node.record.cloud == cloud or (every_cloud and not node.record.cloud)
            if is_here and (name in self._unsettled or twins != node.vms):
                self.put(liveness.after_listing(node, twins, began))
        unsettled = (self.nodes[name] for name in self._unsettled)
        return [node for node in unsettled if node.record.cloud in (cloud, "")]

    def adopt(self, cloud: str, vm: Vm) -> None:
        ended = self.ended.pop(vm.name, None)
        record = liveness.record_of_vm(vm, cloud, self._settings)
        if ended and ended.vm_id:
            record = ended._replace(ended_at=None)
        elif ended:
            record = record._replace(condemned=ended.condemned)
        known = self.nodes.get(vm.name)
        node = Node(record, (vm,), known and known.report)
        self.put(node._replace(probes=known.probes, answered=known.answered) if known else node)
        self._recorder.decide(Kind.ADOPT, f"its VM {vm.id} carries this cluster's tag", [vm.name])

    def _on_report(self, name: str, report: NodeReport | None) -> None:
        if node := self.nodes.get(name):
            self.put(node._replace(report=report))
        elif report and report.ours:
            clock = self._clock
            self.put(
                liveness.orphan(
                    report, self.ended.get(name), self._settings, clock.monotonic(), clock.unix_time()
                )
            )
        elif (berth := report and berth_of_other(report)) != self.others.get(name):
            self.others_version += 1
            if berth:
                self.others[name] = berth
            else:
                del self.others[name]

    def _keep(self, node: Node) -> None:
        name = node.name
        self.nodes[name] = node
        self._changed[name] = None
        if (
            node.listings_not_running
            or not node.listed
            or node.record.condemned
            or node.expected_until_mono < float("inf")
        ):
            self._unsettled[name] = None
        else:
            self._unsettled.pop(name, None)

    def _bury(self, record: NodeRecord) -> None:
        self.ended[record.name] = record
        if len(self.ended) > _ENDED_KEPT:
            del self.ended[next(iter(self.ended))]


def awaits_listing(node: Node) -> bool:
    """Whether something will follow from the next listing, so that it is worth having early."""
    return (
        node.record.condemned
        or node.listings_not_running < CONFIRMATIONS
        or (node.listings_missing > 0 and not node.overdue)
    )
