"""Drives `machine.handle` with no runtime. The test plays the other actors, by sending their events."""

from dataclasses import replace
from random import Random

from nodemanager.core import actions, events, machine
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import ANY_PARTITION, Resources
from nodemanager.model.records import RecoveredState
from nodemanager.model.snapshot import Snapshot
from nodemanager.model.vms import Joining
from nodemanager.policy.node.timeouts import Assessment
from nodemanager.policy.node.timers import NodeTimers
from nodemanager.policy.plan.planner import plan
from tests.support.values import NAME, OFFER, RECORD, SETTINGS, VM, at, report

JOB = Job("1", (JobComponent(Resources(2)),))


class Core:
    def __init__(self, records=(), facts=None, settings=SETTINGS):
        self.seconds = 0.0
        recovered = RecoveredState(records, facts or {})
        self.state = machine.initial_state(
            settings, recovered, lambda *_: Joining("", "", {}), Random(0), at(0)
        )
        self.first_actions = self.send(events.Started(records))

    def handle(self, event):
        """Handle this one event."""
        return machine.handle(self.state, event, at(self.seconds))

    def send(self, *queue):
        """Handle these events, and the Reconciles and plans that they ask for. Return all other actions."""
        queue, done = list(queue), []
        while queue:
            for action in self.handle(queue.pop(0)):
                if isinstance(action, actions.ReconcileSoon):
                    queue.append(events.Reconcile())
                elif isinstance(action, actions.RequestPlan):
                    queue.append(events.Planned(action.revision, plan(action.inputs), action.claims))
                else:
                    done.append(action)
        return done

    def read_event(self, *reports, waiting=()):
        nodes = {each.name: each for each in reports}
        snapshot = Snapshot(nodes, waiting, partitions={OFFER.key: ANY_PARTITION}, scheduler="ours")
        return events.SchedulerRead(snapshot, self.state.poll + 1)

    def read(self, *reports, waiting=()):
        return self.send(self.read_event(*reports, waiting=waiting))

    def queue(self, *waiting):
        """Read the same nodes with another queue."""
        return self.send(
            events.SchedulerRead(replace(self.state.snapshot, waiting=waiting), self.state.poll + 1)
        )

    def listed(self, *vms):
        return self.send(events.CloudListed("site", vms, self.seconds))

    def assessed(self, cause):
        return self.send(events.NodeAssessed(self.node, Assessment("why", cause), NodeTimers(), self.seconds))

    @property
    def node(self):
        return self.state.node(NAME)


def empty_cluster(**options):
    core = Core(**options)
    core.read()
    core.listed()
    return core


def with_an_idle_node(**options):
    core = Core([RECORD], **options)
    core.read(report())
    core.listed(VM)
    return core


def only(kind, done):
    return [action for action in done if isinstance(action, kind)]


def logged(done):
    return [action.decision.kind for action in only(actions.LogDecision, done)]
