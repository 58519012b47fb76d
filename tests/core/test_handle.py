"""`machine.handle`: events in, actions out."""

import itertools
import math
from dataclasses import replace

import pytest

from nodemanager.core import actions as do
from nodemanager.core import events
from nodemanager.core.validate import validate
from nodemanager.model.errors import CloudError, Denied, InputError, QuotaReached, SoldOut, Throttled
from nodemanager.model.fleet import Cause
from nodemanager.model.records import Fact, NodeRecord
from nodemanager.model.snapshot import DrainState, SetDrainState
from nodemanager.policy.plan.planner import plan
from tests.core.rig import JOB, Core, empty_cluster, logged, only, with_an_idle_node
from tests.support.values import NAME, RECORD, SETTINGS, VM, report

PAUSE = events.PausePools(by="ops")
CLOUD_STALE, SCHEDULER_STALE = events.WentStale("site"), events.WentStale(events.SCHEDULER)


def test_nothing_is_decided_until_the_scheduler_and_every_cloud_have_been_heard():
    core = Core()
    assert core.read(waiting=[JOB]) == []
    assert logged(core.listed()) == ["launch"]


def test_an_event_only_queues_one_reconcile():
    core = empty_cluster()
    assert core.handle(core.read_event(waiting=[JOB])) == [do.ReconcileSoon()]
    assert core.handle(events.Probed({})) == []


def launching():
    core = empty_cluster()
    done = core.queue(JOB)
    (due,) = [store.then for store in only(do.Store, done) if store.then]
    return core, done, due


def test_a_launch_is_stored_before_the_cloud_is_called():
    core, done, due = launching()
    (record,) = [entry for store in only(do.Store, done) for entry in store.entries]
    assert (type(record), record.token, record.booted_for) == (NodeRecord, due.token, "1")
    assert not only(do.StartVms, done)
    (start,) = only(do.StartVms, core.send(due))
    assert start.request.names == [record.name]


@pytest.mark.parametrize(
    ("outcome", "retried", "counted", "blocked_by"),
    [
        (CloudError("timed out"), True, 1, None),
        (Throttled("slow down"), True, 1, None),
        (SoldOut("none left"), False, 0, "SOLD_OUT"),
        (QuotaReached("too many"), False, 0, "QUOTA"),
        (Denied("no"), False, 0, "DENIED"),
        ([], False, 0, "SOLD_OUT"),
    ],
)
def test_the_outcome_of_a_launch(outcome, retried, counted, blocked_by):
    core, _, due = launching()
    core.send(due)
    done = core.send(events.LaunchAnswered(due.token, outcome))
    assert [later.event for later in only(do.SendLater, done)] == ([due] if retried else [])
    assert len(core.state.nodes) == counted
    cap = core.state.wishlist.results[0].verdict.cap
    assert (cap and cap.kind.name) == blocked_by


@pytest.mark.parametrize("obstacle", [PAUSE, CLOUD_STALE, SCHEDULER_STALE])
def test_a_stored_launch_waits_while_paused_or_stale(obstacle):
    core, _, due = launching()
    core.send(obstacle)
    done = core.send(due)
    assert (only(do.StartVms, done), only(do.SendLater, done)) == ([], [do.SendLater(due, 1)])


def test_a_plan_for_an_older_revision_is_dropped_and_made_again():
    core = empty_cluster()
    core.handle(core.read_event(waiting=[JOB]))
    (request,) = core.handle(events.Reconcile())
    core.handle(core.read_event())
    assert core.handle(events.Planned(request.revision, plan(request.inputs), request.claims)) == []
    assert not core.state.nodes


def test_an_unknown_vm_with_our_tag_is_adopted_and_gets_a_monitor():
    done = empty_cluster().listed(VM._replace(scheduler="ours"))
    assert logged(done) == ["adopt"]
    assert [start.name for start in only(do.StartMonitor, done)] == [NAME]


def test_a_node_that_has_joined_is_undrained_once_it_has_been_assessed():
    core = with_an_idle_node()
    core.read(report(DrainState.STARTUP))
    undrain = SetDrainState(NAME, DrainState.OPEN, DrainState.STARTUP)
    assert only(do.SetDesiredChange, core.assessed(None)) == [do.SetDesiredChange(NAME, undrain)]


@pytest.mark.parametrize(
    ("before", "waiting", "cause", "begins"),
    [
        ([], [], Cause.IDLE, True),
        ([], [JOB], Cause.IDLE, False),
        ([], [JOB], Cause.RETIRED, True),
        ([PAUSE], [], Cause.IDLE, False),
        ([CLOUD_STALE], [], Cause.IDLE, False),
        ([SCHEDULER_STALE], [], Cause.IDLE, False),
    ],
    ids=["unwanted", "claimed", "claimed but too old", "paused", "cloud stale", "scheduler stale"],
)
def test_whether_a_node_that_may_go_is_shut_down(before, waiting, cause, begins):
    core = with_an_idle_node()
    core.queue(*waiting)
    core.send(*before)
    assert only(do.StartShutdown, core.assessed(cause)) == ([do.StartShutdown(NAME)] if begins else [])


def drained():
    core = with_an_idle_node()
    core.assessed(Cause.IDLE)
    core.read(report(DrainState.IDLE))
    return core


@pytest.mark.parametrize(
    ("meanwhile", "decision"),
    [
        (lambda core: core.read_event(report(DrainState.IDLE)), "terminate"),
        (lambda core: core.read_event(report(DrainState.IDLE), waiting=[JOB]), "cancel"),
        (lambda core: core.read_event(report(DrainState.IDLE, busy=True)), "cancel"),
        (lambda core: PAUSE, "cancel"),
        (lambda core: events.HoldNode(NAME, by="ops"), "cancel"),
    ],
    ids=["nothing", "a job arrives", "a job lands", "a pause", "a hold"],
)
def test_a_drained_node_is_asked_about_once_more(meanwhile, decision):
    core = drained()
    done = core.send(events.NodeDrained(core.node), meanwhile(core))
    assert [kind for kind in logged(done) if kind != "steer"] == [decision]
    assert core.node.terminating is (decision == "terminate")


@pytest.mark.parametrize(
    ("seen", "terminated"),
    [
        ([report(DrainState.TERMINATING)], True),
        ([], True),
        ([report(DrainState.TERMINATING, busy=True)], False),
        ([report(DrainState.OPEN)], False),
        ([report(DrainState.TERMINATING, held_until=math.inf)], False),
    ],
)
def test_a_vm_is_terminated_only_on_a_read_that_follows_the_request(seen, terminated):
    core = drained()
    core.send(events.NodeDrained(core.node))
    core.read(report(DrainState.TERMINATING))
    done = core.send(events.TerminationDue(NAME))
    assert do.ReadSoon() in done
    assert not only(do.TerminateVms, done)
    assert only(do.TerminateVms, core.read(*seen)) == ([do.TerminateVms("site", [VM])] if terminated else [])


def test_a_node_that_is_gone_ends_its_record_and_its_actors():
    core = drained()
    core.read()
    done = core.send(events.NodeGone(core.node))
    assert only(do.Store, done)[0].entries[0].ended_at is not None
    assert {do.StopMonitor(NAME), do.StopShutdown(NAME)} <= set(only(do.StopMonitor | do.StopShutdown, done))
    assert not core.state.nodes


def test_word_about_an_older_value_of_a_node_is_ignored():
    core = drained()
    older = core.node
    core.read(report(DrainState.IDLE, last_busy=1.0))
    assert not logged(core.send(events.NodeDrained(older), events.NodeGone(older)))


@pytest.mark.parametrize(
    ("command", "fact"),
    [
        (events.HoldNode(NAME, by="ops"), Fact("orders", {NAME: {"hold": math.inf}})),
        (events.RetireNode(NAME, by="ops"), Fact("orders", {NAME: {"retire": ["ops retired it", None]}})),
        (
            events.PausePools("cpu", None, "why", by="ops"),
            Fact("pauses", [["cpu", None, "why", "ops", RECORD.ready_at]]),
        ),
    ],
)
def test_a_command_is_stored_and_a_new_daemon_takes_it_up(command, fact):
    core = with_an_idle_node()
    assert do.Store((fact,)) in core.send(command)
    restarted = with_an_idle_node(facts={fact.key: fact.value})
    for state in (lambda c: c.node.held_until, lambda c: bool(c.node.shutdown), lambda c: c.state.pauses):
        assert state(restarted) == state(core)


@pytest.mark.parametrize(
    "command", [events.HoldNode("nobody", by="ops"), events.PausePools("gpu", by="ops")], ids=["node", "pool"]
)
def test_a_command_about_something_unknown_is_answered_with_an_error_alone(command):
    reply, _ = with_an_idle_node().handle(command)
    assert isinstance(reply.answer, InputError)


def test_a_run_of_failures_is_logged_when_it_begins_and_when_it_ends():
    failed, worked = (
        events.CallEnded("listing", CloudError("down"), "list_errors"),
        events.CallEnded("listing"),
    )
    core = empty_cluster()
    assert logged(core.send(failed, failed, worked, worked)) == ["problem", "recover"]
    assert core.state.counts["list_errors"] == 2


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda state: state.unsettled.update({NAME: None}), "unsettled"),
        (lambda state: state.cancellable.update({NAME: None}), "cancellable"),
        (lambda state: state.dirty.update({"gone": None}), "dirty"),
        (lambda state: state.may_go.update({NAME: None}), "without a cause"),
        (lambda state: state.stale.update({"site": True}), "old capacity"),
        (lambda state: state.snapshot.nodes.clear(), "old report"),
    ],
)
def test_validate_finds_an_index_that_is_wrong(spoil, complaint):
    state = with_an_idle_node().state
    spoil(state)
    with pytest.raises(AssertionError, match=complaint):
        validate(state)


def test_two_plans_that_undo_each_other_do_so_only_once_in_a_poll(monkeypatch):
    def contrary_plan(inputs):
        [node] = inputs.ours
        assert next(plans) < 20, "the daemon loops"
        return replace(plan(inputs), to_drain={} if node.drained_for_limit else {NAME: "why"})

    core, plans = with_an_idle_node(), itertools.count()
    monkeypatch.setattr("tests.core.rig.plan", contrary_plan)
    assert logged(core.queue(JOB)) == ["drain", "cancel"]
    core.seconds += SETTINGS.scheduler.poll
    assert logged(core.send(events.ReviewDue())) == ["drain", "cancel"]


def test_a_poll_that_finds_nothing_new_leads_to_no_reconcile():
    core = with_an_idle_node()
    same_listing = events.CloudListed("site", core.state.listings["site"], core.seconds)

    assert core.handle(events.SchedulerRead(core.state.snapshot, core.state.poll + 1)) == []
    assert core.handle(same_listing) == []
    assert core.handle(core.read_event(report(), waiting=[JOB])) == [do.ReconcileSoon()]
