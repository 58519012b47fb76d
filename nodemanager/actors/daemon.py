"""The daemon actor: hands each event to the core, and carries out the actions that come back."""

from dataclasses import dataclass
from functools import partial
from typing import Any, assert_never

from nodemanager.actors.catalog import CatalogActor, Catalogs
from nodemanager.actors.cloud import CloudActor
from nodemanager.actors.journal import JournalActor, Recorder, Write
from nodemanager.actors.monitor import MonitorActor
from nodemanager.actors.runtime.actor import Actor, Alarm, Ref, Runtime
from nodemanager.actors.scheduler import SchedulerActor
from nodemanager.actors.shutdown import ShutdownActor
from nodemanager.actors.wishlist import WishlistActor
from nodemanager.core import actions as do
from nodemanager.core import events, handover, machine
from nodemanager.core.view import build_view
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.ports import NoJournal, Ports
from nodemanager.model.records import RecoveredState
from nodemanager.settings.schema import Settings

_RECONCILE = events.Reconcile()


@dataclass(frozen=True, slots=True)
class Inspect:
    """Asks the daemon for a View."""


@dataclass(frozen=True, slots=True)
class AskHandover:
    """Asks the daemon what it would leave to the next. That is far less work than a View."""

    holder: str


class DaemonActor(Actor):
    """Holds the ClusterState, and starts and stops the other actors."""

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        ports: Ports,
        recovered: RecoveredState,
        dry_run: bool,
        catalogs: Catalogs | None = None,
    ) -> None:
        super().__init__(runtime)
        me, joiner = self.actor_ref, ports.scheduler.joining
        has_journal = not isinstance(ports.journal, NoJournal)
        self._state = machine.initial_state(
            settings, recovered, joiner, runtime.random, self.now(), dry_run, has_journal
        )
        ports.scheduler.recall(recovered.facts)
        self._note_vms = ports.scheduler.note_vms
        journal = JournalActor.start(runtime, me, ports.journal) if has_journal else None
        self._recorder = Recorder(journal, dry_run)
        self._scheduler = SchedulerActor.start(
            runtime, me, ports.scheduler, settings, self._state.offers.offers
        )
        self._clouds = {
            name: CloudActor.start(runtime, me, name, ports.clouds[name], cloud.poll)
            for name, cloud in settings.clouds.items()
        }
        self._wishlist = WishlistActor.start(runtime, me, self._recorder)
        self._monitors: dict[str, Ref] = {}
        self._shutdowns: dict[str, Ref] = {}
        self._review_timer = Alarm(self, partial(self.on_receive, events.ReviewDue()))
        self.soon(partial(self.on_receive, events.Started(recovered.nodes)))
        self._catalogs = catalogs
        for name, source in catalogs.sources.items() if catalogs else ():
            CatalogActor.start(runtime, me, name, source)

    def on_receive(self, message: Any) -> Any:
        kind = type(message)
        if kind is Inspect:
            return build_view(self._state, self.now())
        if kind is AskHandover:
            return handover.outgoing(self._state, message.holder, self.now())
        if kind is Write:
            self._recorder.entries += message.entries
            return self._recorder.flush(message.on_written)
        if kind is events.CloudListed:
            self._note_vms(message.cloud, message.vms)
        answer = None
        for action in machine.handle(self._state, message, self.now()):
            answer = self._carry_out(action) or answer
        if self._recorder.entries:
            self._recorder.flush()
        if isinstance(answer, NodeManagerError):
            raise answer
        return answer

    def _carry_out(self, action: do.Action) -> str | NodeManagerError | None:  # noqa: C901 - a plain table
        match action:
            case do.ReconcileSoon():
                self.runtime.send_last(self, self.on_receive, _RECONCILE)
            case do.Observe():
                name = action.node.record.name
                self._monitors[name].tell(action)
                if shutdown := self._shutdowns.get(name):
                    shutdown.tell(action)
            case do.LogDecision(decision):
                self._recorder.record(decision)
            case do.Store(entries, then):
                self._recorder.entries += entries
                if then:
                    self._recorder.flush(partial(self.actor_ref.tell, then))
            case (
                do.ReadSoon()
                | do.SetDesiredChange()
                | do.SyncTemplates()
                | do.Annotate()
                | do.SteerJobs()
                | do.Probe()
            ):
                self._scheduler.tell(action)
            case do.ListSoon(cloud) | do.StartVms(cloud) | do.TerminateVms(cloud):
                self._clouds[cloud].tell(action)
            case do.RestartWith(settings):
                assert self._catalogs
                self._catalogs.restart_with(settings)
            case do.RequestPlan():
                self._wishlist.tell(action)
            case do.StartMonitor(name, timers):
                self._monitors[name] = MonitorActor.start(self.runtime, self.actor_ref, timers)
                self._scheduler.tell(action)
            case do.StopMonitor(name):
                self._monitors.pop(name).stop(block=False)
            case do.StartShutdown(name):
                self._shutdowns[name] = ShutdownActor.start(self.runtime, self.actor_ref, self._scheduler)
            case do.StopShutdown(name):
                self._shutdowns.pop(name).stop(block=False)
            case do.SetReviewTimer(at_mono):
                self._review_timer.set(at_mono)
            case do.SendLater(event, at_mono):
                self.clock.call_at(at_mono, partial(self.actor_ref.tell, event))
            case do.AnswerCommand(answer):
                return answer
            case _:
                assert_never(action)
        return None
