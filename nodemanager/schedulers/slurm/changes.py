"""Turns a batch of node changes into scontrol commands: one for each kind of change, not for each node."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from nodemanager.model.snapshot import (
    Change,
    Condition,
    DrainState,
    NodeReport,
    Remove,
    SetDown,
    SetDrainState,
    SetFeatures,
    SetHold,
)
from nodemanager.schedulers.slurm.commands import name_lists
from nodemanager.schedulers.slurm.nodes import REASONS, feature_settings, hold_text

Argv = tuple[str, ...]
_ORDER = (SetFeatures, SetHold, SetDrainState, SetDown, Remove)


def commands_for(
    changes: Sequence[Change],
    nodes: Mapping[str, NodeReport],
    power_up: Collection[str] = (),
    extra_of: Callable[[str], str] = lambda node: "",
) -> Iterator[Argv]:
    """Yield the commands for these changes, leaving out any that is already done or no longer applies.

    `nodes` holds the current state of the nodes that may be changed. Those in `power_up` are powered up in
    place of being removed, and the next attempt removes them. `extra_of` gives a node's present Extra.
    """
    nodes = dict(nodes)
    # Slurm refuses to delete a node that it calls busy, though it has no job, until the node has been down.
    removed = [nodes[each.node] for each in changes if isinstance(each, Remove) and each.node in nodes]
    changes = [*changes, *(SetDown(node.name) for node in removed if node.called_busy and node.empty)]
    for kind in _ORDER:
        groups: dict[Argv, list[str]] = defaultdict(list)
        for change in {each.node: each for each in changes if isinstance(each, kind)}.values():
            node = nodes.get(change.node)
            if node and (words := _words(change, node, extra_of(node.name))):
                if kind is Remove and node.name in power_up:
                    words = ("update", "State=POWER_UP")
                groups[words].append(node.name)
                nodes[node.name] = _after(change, node)
        for (verb, *settings), names in groups.items():
            for name_list in name_lists(names):
                yield ("scontrol", verb, f"NodeName={name_list}", *settings)


def refusals(changes: Sequence[Change], nodes: Mapping[str, NodeReport]) -> Iterator[str]:
    """Yield a message for each change that must not be made."""
    downed = {change.node for change in changes if isinstance(change, SetDown)}
    for change in changes:
        if not (node := nodes.get(change.node)):
            continue
        if not node.dynamic:
            yield f"{node.name} is defined in slurm.conf, so it is left alone"
        elif isinstance(change, Remove) and not node.empty and node.name not in downed:
            yield f"{node.name} still holds a job, so it is not removed"


def _words(change: Change, node: NodeReport, extra: str) -> Argv:
    """Return scontrol's verb and settings for one change, or nothing if no command is needed."""
    match change:
        case SetDrainState():
            return _drain_words(change, node)
        case SetDown() if not (node.down and node.empty):
            # scontrol strips one pair of quotes, which would otherwise be the reason's own.
            return "update", "State=DOWN", f'Reason="{node.reason or REASONS[DrainState.LOST]}"'
        case Remove() if node.empty:  # Slurm itself would delete a node under a suspended job.
            return ("delete",)
        case SetFeatures(features=features, weight=weight):
            return "update", *feature_settings(features), f"Weight={weight}"
        case SetHold(until=until) if until != node.held_until:
            return "update", f"Extra={hold_text(until, extra)}"
    return ()


def _drain_words(change: SetDrainState, node: NodeReport) -> Argv:
    """Return the words that drain or undrain the node, unless it has changed since it was seen."""
    if node.drain_state is not change.seen_state or node.drain_state is change.drain_state:
        return ()
    if node.drain_state is DrainState.EXTERNAL and node.reason != change.seen_reason:
        return ()
    if change.drain_state is not DrainState.OPEN:
        return "update", "State=DRAIN", f"Reason={REASONS[change.drain_state]}"
    if node.down:
        return "update", "State=RESUME"
    # UNDRAIN keeps jobs off until the node has answered a ping, and so misses the scheduling pass that
    # it triggers. IDLE lifts the drain at once, but Slurm takes it only for a node without jobs.
    is_idle = node.empty and node.responding and not node.called_busy and node.condition is Condition.NORMAL
    return "update", "State=IDLE" if is_idle else "State=UNDRAIN"


def _after(change: Change, node: NodeReport) -> NodeReport:
    """Return the node as the change will leave it, as far as later changes of the batch depend on that."""
    if isinstance(change, SetDrainState):
        return node._replace(drain_state=change.drain_state, reason=REASONS.get(change.drain_state, ""))
    if isinstance(change, SetDown):
        return node._replace(down=True, busy=False, completing=False)
    return node


def wait_before_undrain_s(nodes: Iterable[NodeReport], unix_time: float) -> float:
    """Return the time until the second is over in which the newest node registered.

    An undrain makes slurmd register again. Within that first second, Slurm's rounding can put the node's
    boot after its last response, and it then sets the node down as "unexpectedly rebooted".
    """
    joined_at = (node.last_busy for node in nodes if node.drain_state is DrainState.STARTUP)
    left_s = max(joined_at, default=0.0) + 1 - unix_time
    return min(max(left_s, 0.0), 1.0)  # The controller's clock may be ahead of ours.
