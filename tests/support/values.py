"""Small values for table tests: a node in each stage of its life, and the settings that go with it."""

from nodemanager.model.fleet import CONFIRMATIONS, Node, Shutdown
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.model.times import Now
from nodemanager.model.vms import Vm, VmState
from nodemanager.policy.offers import make_offers
from tests.support.worlds import SMALL, make_settings

NAME = "lab-token-0"
EPOCH = 1_767_225_600.0
SETTINGS = make_settings(sizes={"small": SMALL})
POLICY = SETTINGS.pools["cpu"].policy
(OFFER,) = make_offers(SETTINGS)
VM = Vm("vm-1", NAME, VmState.RUNNING, EPOCH, "cpu", "small", "token")
RECORD = NodeRecord(NAME, "site", "cpu", "small", 0.1, EPOCH, "token", vm_id=VM.id, ready_at=EPOCH)
UNLISTED = {"listings_missing": CONFIRMATIONS, "listings_not_running": CONFIRMATIONS}
"""The fields of a node whose VM two listings have lacked."""


def at(seconds):
    return Now(seconds, EPOCH + seconds)


def report(drain_state=DrainState.OPEN, **fields):
    """Return the scheduler's report of an empty node of ours."""
    empty = NodeReport(
        NAME, OFFER.machine, OFFER.machine.capacity, drain_state, ours=True, weight=OFFER.weight
    )
    return empty._replace(**fields)


def node(seen=None, cause=None, *, terminating=False, joined=True, **fields):
    """Return a node whose VM is listed as running. `seen` is its report, and `cause` that of its shutdown."""
    record = RECORD._replace(condemned=terminating, ready_at=EPOCH if joined else None)
    shutdown = Shutdown(cause, "because") if cause else None
    return Node(record, (VM,), seen, was_listed=True, has_answered=True, shutdown=shutdown)._replace(**fields)
