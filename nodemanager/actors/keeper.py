"""The daemon's care of each node: its monitor, its shutdown actor, its chores and its berth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodemanager.actors import messages as m
from nodemanager.actors.context import Context
from nodemanager.actors.exits import Exits
from nodemanager.actors.monitor import MonitorActor
from nodemanager.actors.shutdown import ShutdownActor
from nodemanager.core.view import NodeView
from nodemanager.model.demand import RunningJob
from nodemanager.model.fleet import CONFIRMATIONS, Node
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import Change, DrainState, NodeReport
from nodemanager.model.wishlist import Availability, NodeCapacity, Wishlist
from nodemanager.policy.node.capacity import berth_of, state_of
from nodemanager.policy.node.idle_grace import Graces
from nodemanager.policy.node.repair import close_or_open, tend
from nodemanager.policy.node.timeouts import Terms, is_broken, protected_reason
from nodemanager.policy.plan.cordoned import busy_until, close_after


@dataclass(slots=True)
class _Charge:
    monitor: m.Ref
    shutdown: m.Ref | None = None
    report: NodeReport | None = None
    """As of the last review."""
    seen_booting: bool = False
    probing: bool = False
    chore: Change | None = None
    judged: m.Judged | None = None
    grace: float | None = None
    """Fixed for as long as it stays idle."""


class Keeper:
    def __init__(self, context: Context, exits: Exits) -> None:
        self._context, self._exits = context, exits
        self._fleet, self._supply, self._clock = context.fleet, context.supply, context.daemon.clock
        self._charges: dict[str, _Charge] = {}
        self._graces = Graces()
        self._claimed: Mapping[str, str] = {}
        self._running: Sequence[RunningJob] = ()
        self._busy_until: dict[str, float] | None = None
        self.capacities: dict[str, NodeCapacity] = {}
        self.version = 0
        """Of the berths and the offers."""

    def review_changes(self, poll: int) -> None:
        self._learn()
        to_probe = []
        for name in self._fleet.changes():
            node = self._fleet.nodes.get(name)
            if node is None:
                self._dismiss(name)
                continue
            charge = self._charges.get(name) or self._take_on(node)
            self._note_news(node, charge)
            if self._fleet.nodes[name] is node:  # Otherwise it is among the changes again.
                self._observe(node, charge, poll)
                if node.report and not (node.answered or charge.probing) and node.probes < CONFIRMATIONS:
                    charge.probing = True
                    to_probe.append(node.report)
        if to_probe:
            self._context.scheduler.tell(m.Probe(to_probe))

    def saw_running(self, running: Sequence[RunningJob]) -> None:
        self._running, self._busy_until = running, None

    def probed(self, name: str) -> None:
        if charge := self._charges.get(name):
            charge.probing = False

    def judged(self, judged: m.Judged) -> None:
        node = judged.node
        if self._fleet.nodes.get(node.name) is node:
            charge = self._charges[node.name]
            charge.judged = judged
            self._exits.suggest(judged)
            self._tend(node, charge)
            self._berth(node, charge)

    def heed(self, claimed: Mapping[str, str]) -> None:
        """A closed node is opened when it is claimed, and is not closed for as long as it is."""
        before, self._claimed = self._claimed, claimed
        for name in sorted(before.keys() ^ claimed.keys()) if claimed is not before else ():
            charge = self._charges.get(name)
            judged = charge.judged if charge else None
            if charge and judged and judged.judgement.closable and judged.node is self._fleet.nodes.get(name):
                self._tend(judged.node, charge)

    def view(self, node: Node, wishlist: Wishlist) -> NodeView:
        charge = self._charges.get(node.name)
        judged = charge.judged if charge else None
        to_wall = self._clock.unix_time() - self._clock.monotonic()
        review_at = idle_since = None
        if judged and judged.judgement.review_in < math.inf and not node.shutdown:
            review_at = judged.at + judged.judgement.review_in + to_wall
        if judged and judged.idle_since is not None:
            idle_since = judged.idle_since + to_wall
        reason = self._reason(node, judged, wishlist)
        return NodeView(node, state_of(node), reason, review_at, idle_since, self._supply.is_outdated(node))

    def _reason(self, node: Node, judged: m.Judged | None, wishlist: Wishlist) -> str:
        if node.shutdown:
            return node.shutdown.reason
        if judged is None:
            return "the scheduler and the clouds have not all been read yet"
        reason = judged.judgement.reason
        if node.name in self._exits.braked:
            return f"{reason}, but policy.max_unhealthy stops repairs"
        if node.name in wishlist.claimed and not (node.report and (node.report.busy or node.report.awaits)):
            return wishlist.claimed[node.name]
        if judged.judgement.cause and self._supply.is_paused(node.record.pool):
            return f"{reason}, but its pool is paused"
        return reason

    def _take_on(self, node: Node) -> _Charge:
        daemon = self._context.daemon
        monitor = MonitorActor.start(daemon.runtime, daemon.actor_ref, node.record.launched_at)
        self._charges[node.name] = charge = _Charge(monitor, seen_booting=node.report is None)
        self._graces.wanted(node.place.offer, self._clock.monotonic())
        return charge

    def _dismiss(self, name: str) -> None:
        if charge := self._charges.pop(name, None):
            for actor in filter(None, (charge.monitor, charge.shutdown)):
                actor.stop(block=False)
            self._context.scheduler.tell(m.Want(name, None))
        if self.capacities.pop(name, None):
            self.version += 1

    def _learn(self) -> None:
        """From all first reports together, since a start may bring hundreds of sizes at once."""
        learned = False
        for node in self._fleet.changed():
            charge = self._charges.get(node.name)
            if node.report and node.record.cloud and not (charge and charge.report):
                learned |= self._supply.learn_from(node)
        if learned:
            self._fleet.touch_offers(self._supply.restock())
            self._context.scheduler.tell(m.Advertise(self._supply.market.offers))
            self.version += 1

    def _note_news(self, node: Node, charge: _Charge) -> None:
        before, report = charge.report, node.report
        first = report is not None and before is None
        if report and not node.record.cloud:
            first = False  # Until a listing says what it is.
        else:
            charge.report = report
        if (
            report
            and report.drain_state is DrainState.EXTERNAL
            and charge.report
            and _mark(before) is not DrainState.EXTERNAL
        ):
            self._report_drain(node, report)
        if (
            report
            and report.drain_state is DrainState.OPEN
            and node.record.ready_at is None
            and node.record.cloud
        ):
            self._supply.booted(node, charge.seen_booting)
            self._fleet.put(node._replace(record=node.record._replace(ready_at=self._clock.unix_time())))
            self.version += 1
        else:
            self._exits.reconsider(node, first)

    def _report_drain(self, node: Node, report: NodeReport) -> None:
        if not report.invalid and not is_broken(report, self._context.policy(node.record.pool)):
            reason = f"someone else drained it, so it is kept, and billed: {report.reason}"
            self._context.recorder.decide(Kind.PROBLEM, reason, [node.name])

    def _observe(self, node: Node, charge: _Charge, poll: int) -> None:
        context, pool = self._context, node.record.pool
        policy = context.policy(pool)
        on_offer, market = self._supply.offer_for(node) is not None, self._supply.market
        terms = Terms(policy, self._grace(node, charge), on_offer, close_after(node, policy, market))
        fresh, paused = context.sources.is_fresh(node.record.cloud), self._supply.is_paused(pool)
        observation = m.Observation(node, terms, poll, fresh, paused)
        if bool(node.shutdown) != bool(charge.shutdown):
            # The node changes hands, so whatever was wanted of it no longer stands.
            if charge.shutdown:
                charge.shutdown.stop(block=False)
            daemon = context.daemon
            charge.shutdown = node.shutdown and ShutdownActor.start(
                daemon.runtime, daemon.actor_ref, context.scheduler
            )
            charge.chore = None
            context.scheduler.tell(m.Want(node.name, None))
        charge.monitor.tell(observation)
        if charge.shutdown:
            charge.shutdown.tell(observation)
        self._berth(node, charge)

    def _grace(self, node: Node, charge: _Charge) -> float:
        report, pool, now = node.report, node.record.pool, self._clock.monotonic()
        if (
            charge.grace is None
            and report
            and report.empty
            and report.drain_state in (DrainState.OPEN, DrainState.IDLE)
        ):
            policy, boot_time = self._context.policy(pool), self._supply.figures.boot_time(pool)
            charge.grace = self._graces.grace(policy, node.place.offer, boot_time, now)
            self._graces.fell_idle(node.place.offer, now)
        elif charge.grace is not None and report and not report.empty:
            charge.grace = None
            self._graces.wanted(node.place.offer, now)
        return charge.grace or 0.0

    def _tend(self, node: Node, charge: _Charge) -> None:
        if node.shutdown:
            return
        if (
            not node.report
            and node.held_until is not None
            and node.held_until <= self._clock.unix_time() + 1e-3
        ):
            self._context.recorder.decide(Kind.COMMAND, "its hold has ended", [node.name])
            self._fleet.put(node._replace(hold_request=None))
        paused = self._supply.is_paused(node.record.pool)
        chore = tend(node, self._supply.offer_for(node), paused, self._clock.unix_time())
        if chore is None and charge.judged:
            closable = charge.judged.judgement.closable and not paused
            chore = close_or_open(node, closable, self._claimed.get(node.name))
        change = chore.change if chore else None
        if change != charge.chore:
            charge.chore = change
            self._context.scheduler.tell(m.Want(node.name, change))
            if chore and chore.kind:
                self._context.recorder.decide(chore.kind, chore.reason, [node.name])

    def _berth(self, node: Node, charge: _Charge) -> None:
        stalled = bool(charge.judged and charge.judged.judgement.stalled)
        fresh = self._context.sources.is_fresh(node.record.cloud)
        berth = berth_of(node, self._supply.offer_for(node), stalled, fresh)
        pool = node.record.pool
        if berth.reclaimable and (
            self._supply.is_paused(pool) or protected_reason(node, self._context.policy(pool))
        ):
            berth = berth._replace(reclaimable=False)
        elif berth.availability is Availability.LEAVING and protected_reason(
            node, self._context.policy(pool)
        ):
            berth = berth._replace(availability=Availability.UNAVAILABLE)
        if (
            (report := node.report)
            and report.drain_state is DrainState.CORDONED
            and report.busy
            and berth.availability is Availability.READY
        ):
            if self._busy_until is None:
                self._busy_until = busy_until(self._running)
            berth = berth._replace(closed_until=self._busy_until.get(node.name, 0.0))
        if berth != self.capacities.get(node.name):
            self.capacities[node.name] = berth
            self.version += 1


def _mark(report: NodeReport | None) -> DrainState | None:
    return report.drain_state if report else None
