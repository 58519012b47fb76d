"""Checks that the state's indexes and derived values agree with its nodes. Tests do so at every event."""

from collections import Counter

from nodemanager.core.entries import NodeEntry
from nodemanager.core.nodes import current_capacity
from nodemanager.core.state import ClusterState, is_still_up, is_under_quota
from nodemanager.policy.node.liveness import every_listing_counts


def validate(state: ClusterState) -> None:
    """Raise AssertionError, naming the index or the node, if the state contradicts itself."""
    nodes = {name: entry.node for name, entry in state.nodes.items()}
    assert not state.outbox, "actions were left over between events"
    assert state.wishlist_revision <= state.revision, "the wishlist is of a future revision"
    assert not nodes.keys() & state.others.keys(), "a node is both ours and another's"
    assert state.dirty.keys() <= nodes.keys(), "`dirty` names a node that is gone"
    assert state.may_go.keys() <= nodes.keys(), "`may_go` names a node that is gone"
    unsettled = {name for name, node in nodes.items() if every_listing_counts(node)}
    assert state.unsettled.keys() == unsettled, "`unsettled` is out of date"
    cancellable = {name for name, node in nodes.items() if node.shutdown and not node.leaving_for_good}
    assert state.cancellable.keys() == cancellable, "`cancellable` is out of date"
    still_up = Counter(node.place for node in nodes.values() if is_still_up(node))
    assert state.still_up == still_up, "`still_up` is out of date"
    under_quota = Counter(node.place.offer for node in nodes.values() if is_under_quota(node))
    assert state.under_quota == under_quota, "`under_quota` is out of date"
    for name, entry in state.nodes.items():
        node = entry.node
        assert node.name == name, f"{node.name} is filed under {name}"
        assert node.report == state.snapshot.nodes.get(name), f"{name} has an old report"
        assert not node.launching or node.record.token in state.launches, f"{name} has no launch attempt"
        if name in state.may_go:
            assert entry.assessed and entry.assessed.assessment.cause, f"{name} may go without a cause"
        if name not in state.dirty:
            _validate_reviewed(state, entry)


def _validate_reviewed(state: ClusterState, entry: NodeEntry) -> None:
    name = entry.node.name
    assert entry.has_monitor, f"{name} has no monitor"
    assert entry.has_shutdown_actor == bool(entry.node.shutdown), f"{name} and its shutdown actor disagree"
    assert entry.capacity is not None, f"{name} has no capacity"
    expected = current_capacity(state, entry)
    assert entry.capacity == expected, f"the planner has an old capacity for {name}"
