"""Owns the fleet. It alone admits a launch or a shutdown, so limits are checked in one place."""

import threading
from dataclasses import dataclass
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.cloud import CloudActor
from nodemanager.actors.context import Context
from nodemanager.actors.exits import Exits
from nodemanager.actors.fleet import Fleet, awaits_listing
from nodemanager.actors.journal import JournalActor, Recorder
from nodemanager.actors.keeper import Keeper
from nodemanager.actors.launches import Launches
from nodemanager.actors.planning import Planning
from nodemanager.actors.runtime.actor import Actor, Alarm, Runtime
from nodemanager.actors.scheduler import SchedulerActor
from nodemanager.actors.sources import Sources, source_name
from nodemanager.actors.steering import Command, Steering
from nodemanager.actors.supply import Supply
from nodemanager.core.view import View
from nodemanager.model.fleet import Node
from nodemanager.model.ports import Ports
from nodemanager.model.records import Kind, RecoveredState
from nodemanager.model.snapshot import Snapshot
from nodemanager.policy.node.health import JobRecord
from nodemanager.policy.node.liveness import after_probe
from nodemanager.settings.schema import Settings


@dataclass(frozen=True, slots=True)
class Inspect:
    """Ask this for a View."""


class DaemonActor(Actor):
    def __init__(
        self, runtime: Runtime, settings: Settings, ports: Ports, memory: RecoveredState, dry_run: bool
    ) -> None:
        super().__init__(runtime)
        self._knows_its_vms = bool(memory.facts)
        self._snapshot, self._poll = Snapshot(), 0
        self._jobs = JobRecord()
        self._settling = False
        self._alarm = Alarm(self, self._on_alarm)

        me, clock = self.actor_ref, self.clock
        recorder = Recorder(clock, JournalActor.start(runtime, me, ports.journal), dry_run)
        supply = Supply(settings, clock, recorder, memory.facts, runtime.random)
        self._fleet = Fleet(settings, clock, recorder, memory.nodes)
        self._sources = Sources(settings.clouds, clock, recorder)
        scheduler = SchedulerActor.start(runtime, me, ports.scheduler, settings, supply.market.offers)
        clouds: dict[str, m.Ref] = {
            name: CloudActor.start(runtime, me, name, ports.clouds[name], cloud.poll)
            for name, cloud in settings.clouds.items()
        }
        self._context = Context(
            self, settings, recorder, self._fleet, self._sources, supply, scheduler, clouds
        )
        self._exits = Exits(self._context)
        self._keeper = Keeper(self._context, self._exits)
        self._launches = Launches(self._context, ports.scheduler.joining, dry_run)
        self._planning = Planning(self._context, self._keeper, memory.nodes, dry_run)
        self._steering = Steering(self._context, self._exits, memory.facts)
        self.soon(lambda: self._resume(memory))

    def _resume(self, memory: RecoveredState) -> None:
        self._launches.resume(memory.nodes)
        self._steering.orders.resume()
        self._steering.expire_pauses()

    def on_receive(self, message: Any) -> Any:
        if isinstance(message, Inspect):
            return self._view()
        if isinstance(message, m.Store):
            return self._context.recorder.store(*message.entries, receipt=message.receipt)
        if isinstance(message, threading.Event):
            return message.set()
        self._settle_soon()
        if isinstance(message, Command):
            self._planning.outdate()
            return self._steering.obey(message)
        return _HANDLERS[type(message)](self, message)

    def _on_read(self, read: m.SchedulerRead) -> None:
        before, self._snapshot, self._poll = self._snapshot, read.snapshot, read.poll
        self._heard(None)
        if read.snapshot is not before:
            self._fleet.read(read.snapshot.nodes)
            self._keeper.saw_running(read.snapshot.running)
            self._exits.running = read.snapshot.running
            self._planning.read(before, read.snapshot)
            for topic in {**before.failures, **read.snapshot.failures}:
                self._sources.trouble(topic, read.snapshot.failures.get(topic))
            if read.snapshot.ended is not before.ended and read.snapshot.ended != before.ended:
                self._judge_by_jobs(read.snapshot)
        self._steering.orders.saw_read()
        self._exits.terminate()

    def _judge_by_jobs(self, snapshot: Snapshot) -> None:
        nodes, suspected = self._fleet.nodes, set(self._jobs.suspected)
        for job in self._jobs.note(snapshot.ended):
            if (
                not job.failed
                and job.nodes[0] in nodes
                and self._context.supply.proved_sound(nodes[job.nodes[0]])
            ):
                self._planning.outdate()
        suspects = self._jobs.suspects(nodes, snapshot.running)
        for name in sorted(suspected.union(suspects).intersection(nodes)) if suspected or suspects else ():
            self._fleet.put(nodes[name]._replace(suspicion=suspects.get(name, "")))

    def _on_listed(self, listing: m.CloudListed) -> None:
        self._heard(listing.cloud)
        every_cloud = all(source is None for source in self._sources.stale)
        unsettled = self._fleet.listed(listing.cloud, listing.vms, listing.began, every_cloud)
        if listings_not_running := [
            node.report for node in unsettled if node.listings_not_running and node.report
        ]:
            self._context.scheduler.tell(m.Probe(listings_not_running))
        if any(map(awaits_listing, unsettled)):
            self._context.clouds[listing.cloud].tell(m.Refresh())

    def _heard(self, source: str | None) -> None:
        if self._sources.heard(source):
            self._fleet.touch_all()
            self._planning.outdate()

    def _on_stale(self, stale: m.WentStale) -> None:
        self._sources.went_stale(stale.cloud)
        self._fleet.touch_all()
        self._planning.outdate()
        if stale.cloud is None:
            self._planning.suspend()

    def _on_trouble(self, trouble: m.Trouble) -> None:
        self._sources.trouble(trouble.topic, trouble.message)
        if trouble.message is not None:
            self._context.counts[trouble.counter] += 1
            # The journal says what is billed there. Without one, wait for longer before buying elsewhere.
            if trouble.cloud and self._knows_its_vms:
                self._sources.stop_waiting_for(trouble.cloud)

    def _on_probed(self, probed: m.Probed) -> None:
        for name, answered in probed.answers.items():
            self._keeper.probed(name)
            if node := self._fleet.nodes.get(name):
                self._fleet.put(after_probe(node, answered))

    def _on_released(self, termination_accepted: m.Released) -> None:
        for node in filter(None, (self._fleet.nodes.get(vm.name) for vm in termination_accepted.vms)):
            self._fleet.put(node._replace(termination_accepted=True))

    def _on_launch_answered(self, answer: m.LaunchAnswered) -> None:
        self._launches.answered(answer.token, answer.outcome)
        self._planning.outdate()

    def _on_planned(self, planned: m.Planned) -> None:
        if self._planning.accept(planned):
            self._launches.begin(planned.wishlist.launches)

    def _on_left(self, left: m.Left) -> None:
        if self._fleet.nodes.get(left.node.name) is left.node:
            self._planning.accounts.close(self._fleet.drop(left.node.name), self.clock.unix_time())
            self._context.supply.setbacks.shrank(left.node.record.cloud)
            self._context.recorder.decide(Kind.GONE, _epitaph(left.node), [left.node.name])

    def _on_alarm(self) -> None:
        self._steering.expire_pauses()
        self._planning.outdate()
        self._settle_soon()

    def _settle_soon(self) -> None:
        if not self._settling:
            self._settling = True
            self.soon(self._settle)

    def _settle(self) -> None:
        """Once for each round of mail: tell the monitors, have the plan made, and then act on it."""
        self._settling = False
        if not self._sources.ready:
            return
        self._keeper.review_changes(self._poll)
        self._steering.orders.review()
        if None in self._sources.stale or not self._planning.is_current(self._snapshot):
            return
        self._keeper.heed(self._planning.wishlist.claimed)
        self._exits.decide(self._planning.wishlist, self._poll)
        self._steering.roll_out()
        cap_ends_at = self._context.supply.review_at(self._planning.planned_at)
        self._alarm.set(min(self._planning.review_at, self._exits.review_at, cap_ends_at))
        if self._fleet.has_changes:
            self._settle_soon()

    def _view(self) -> View:
        context, wishlist = self._context, self._planning.wishlist
        return View(
            at=self.clock.unix_time(),
            settings=context.settings,
            nodes=[self._keeper.view(node, wishlist) for node in self._fleet.nodes.values()],
            capacities=list(self._keeper.capacities.values()),
            snapshot=self._snapshot,
            wishlist=wishlist,
            offers=context.supply.market.offers,
            caps=self._planning.caps(self._snapshot),
            pauses=context.supply.pauses,
            problems=self._sources.problems(),
            stale=[source_name(source) for source in self._sources.stale],
            spending=self._planning.spending(self._snapshot),
            boot_times={pool: context.supply.figures.boot_time(pool) for pool in context.settings.pools},
            counts=dict(context.counts),
            monotonic=self.clock.monotonic(),
        )


def _epitaph(node: Node) -> str:
    return "its VM is gone" if node.vms else "it has no VM, and is off the books"


_HANDLERS: dict[type, Any] = {
    m.SchedulerRead: DaemonActor._on_read,
    m.CloudListed: DaemonActor._on_listed,
    m.WentStale: DaemonActor._on_stale,
    m.Trouble: DaemonActor._on_trouble,
    m.Probed: DaemonActor._on_probed,
    m.Released: DaemonActor._on_released,
    m.LaunchDue: lambda daemon, due: daemon._launches.due(due.token),
    m.LaunchAnswered: DaemonActor._on_launch_answered,
    m.Planned: DaemonActor._on_planned,
    m.Judged: lambda daemon, judged: daemon._keeper.judged(judged),
    m.AskAgain: lambda daemon, ask: daemon._exits.ask_again(ask.node),
    m.AskToTerminate: lambda daemon, ask: daemon._exits.ask_to_terminate(ask.node),
    m.Left: DaemonActor._on_left,
}
