"""The daemon's shutdowns: which begin, which are called off, and the last word before each termination."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from nodemanager.actors import messages as m
from nodemanager.actors.context import Context
from nodemanager.model.demand import RunningJob
from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.records import Kind, name_jobs
from nodemanager.model.snapshot import DrainState
from nodemanager.model.wishlist import Wishlist
from nodemanager.policy.node.health import too_many_sick
from nodemanager.policy.node.shutdown_steps import may_terminate
from nodemanager.policy.node.timeouts import protected_reason

_REPAIRS = (Cause.UNHEALTHY, Cause.STUCK_COMPLETING)
_RIPENING = 0.5
"""A batch times out together. The breaker should count all of it before any is replaced."""


class Exits:
    def __init__(self, context: Context) -> None:
        self._context, self._fleet, self._clock = context, context.fleet, context.daemon.clock
        self._suggested: dict[str, m.Judged] = {}
        self._cancellable: dict[str, None] = {}
        self._asking: dict[str, Node] = {}
        self._to_terminate: dict[str, None] = {}
        self.running: Sequence[RunningJob] = ()
        self.braked: dict[str, float] = {}
        """Sick nodes that `max_unhealthy` keeps, and until when at most."""

    @property
    def review_at(self) -> float:
        now = self._clock.monotonic()
        ripening = (
            j.at + _RIPENING for j in self._suggested.values() if j.judgement.cause is Cause.BOOT_FAILED
        )
        return min((until for until in (*self.braked.values(), *ripening) if until > now), default=math.inf)

    def suggest(self, judged: m.Judged) -> None:
        name, cause = judged.node.name, judged.judgement.cause
        if cause and _supersedes(cause, judged.node):
            self._suggested[name] = judged
        else:
            self._suggested.pop(name, None)

    def ask_again(self, node: Node) -> None:
        self._asking[node.name] = node

    def ask_to_terminate(self, name: str) -> None:
        self._to_terminate[name] = None
        self._context.scheduler.tell(m.Refresh())

    def begin(self, node: Node, leaving: Shutdown, jobs: tuple[str, ...] = ()) -> None:
        if not node.record.condemned and (node.shutdown is None or node.shutdown.cancellable):
            self._context.counts[f"exit_{leaving.cause}"] += 1
            self._context.counts["boot_failures"] += self._context.supply.note_exit(node, leaving.cause)
        if leaving.cancellable:
            self._cancellable[node.name] = None
        kind, reason = Kind.DRAIN if node.report else Kind.PROBLEM, leaving.reason
        if leaving.cause is Cause.LOST:
            kind, jobs = Kind.LOST, tuple(job.id for job in self.running if node.name in job.nodes)
            reason += f"; {name_jobs(jobs)} will be requeued, or fail if that is not allowed" if jobs else ""
        if jobs or not node.record.condemned:
            self._context.recorder.decide(kind, reason, [node.name], jobs)
        self._fleet.put(node._replace(shutdown=leaving))

    def cancel(self, node: Node, reason: str) -> None:
        self._context.counts["drains_cancelled"] += 1
        self._context.recorder.decide(Kind.CANCEL, reason, [node.name])
        self._fleet.put(node._replace(shutdown=None))

    def reconsider(self, node: Node, first_report: bool) -> None:
        """What follows from a change in the node alone, before its shutdown actor hears of it."""
        if node.shutdown and node.shutdown.cause is Cause.LOST and node.listings_not_running < CONFIRMATIONS:
            # If it is condemned, its monitor at once suggests that it go on, as an ordinary exit.
            self.cancel(node, "its VM is listed again")
        elif (
            first_report and not node.shutdown and node.report and node.report.drain_state is DrainState.IDLE
        ):
            self.begin(node, Shutdown(Cause.IDLE, "it was drained for idleness before this start"))

    def decide(self, wishlist: Wishlist, poll: int) -> None:
        """`wishlist` is of the fleet and the queue as they are now."""
        for name in list(self._cancellable):
            node = self._fleet.nodes.get(name)
            if not node or not node.shutdown or not node.shutdown.cancellable or node.record.condemned:
                del self._cancellable[name]
            elif reason := self._why_stay(node, node.shutdown, wishlist):
                self.cancel(node, reason)
        for name, job in wishlist.to_reclaim.items():
            node = self._fleet.nodes[name]
            if not node.shutdown and self._may_act(node):
                reason = f"it is idle, and job {job} needs its place under a limit"
                self.begin(node, Shutdown(Cause.MAKE_ROOM, reason), jobs=(job,))
        self._take_suggestions(wishlist, poll)
        asking, self._asking = self._asking, {}
        for node in asking.values():
            if self._is_current(node) and self._may_act(node):
                self._condemn(node)

    def terminate(self) -> None:
        """Call this only as a read of the scheduler arrives: it is the fresh read of the first promise."""
        names, self._to_terminate = self._to_terminate, {}
        batches: dict[str, list[Node]] = defaultdict(list)
        for node in filter(None, map(self._fleet.nodes.get, names)):
            untouchable = protected_reason(node, self._context.policy(node.record.pool))
            if may_terminate(node) and self._may_act(node) and not untouchable:
                batches[node.record.cloud].append(node)
        for cloud, nodes in batches.items():
            failed = (
                node for node in nodes if node.record.ready_at is None and not node.termination_accepted
            )
            consoles = frozenset(vm.id for node in failed for vm in node.vms)
            self._context.clouds[cloud].tell(m.EndVms([vm for node in nodes for vm in node.vms], consoles))

    def _is_current(self, node: Node) -> bool:
        return self._fleet.nodes.get(node.name) is node

    def _may_act(self, node: Node) -> bool:
        paused = self._context.supply.is_paused(node.record.pool)
        return not paused and self._context.sources.is_fresh(node.record.cloud)

    def _why_stay(self, node: Node, leaving: Shutdown, wishlist: Wishlist) -> str | None:
        if node.report and not node.report.empty:
            return "a job started on it before the drain"
        if self._context.supply.is_paused(node.record.pool):
            return "its pool is paused"
        if leaving.cause is Cause.MAKE_ROOM and node.name not in wishlist.to_reclaim:
            return wishlist.claimed.get(node.name, "its place under the limit is no longer needed")
        return wishlist.claimed.get(node.name) or protected_reason(
            node, self._context.policy(node.record.pool)
        )

    def _take_suggestions(self, wishlist: Wishlist, poll: int) -> None:
        self._suggested = {name: j for name, j in self._suggested.items() if self._is_current(j.node)}
        self._brake()
        failed = (j.at for j in self._suggested.values() if j.judgement.cause is Cause.BOOT_FAILED)
        ripe_at = min(failed, default=0) + _RIPENING
        for name, judged in list(self._suggested.items()):
            node, reason, cause = judged.node, judged.judgement.reason, judged.judgement.cause
            if cause is Cause.IDLE:
                polls_idle = poll - judged.first_idle_poll + 1
                needed = self._context.policy(node.record.pool).consecutive_idle_count
                if name in wishlist.claimed or polls_idle < needed:
                    continue
            elif cause is Cause.BOOT_FAILED and self._clock.monotonic() < ripe_at:
                continue
            if cause and self._may_act(node) and self.braked.get(name, 0) <= self._clock.monotonic():
                self.begin(node, Shutdown(cause, reason))

    def _brake(self) -> None:
        """When much of a pool looks sick the cause is probably elsewhere, and new nodes would not help."""
        sick = [j.node for j in self._suggested.values() if j.judgement.cause in _REPAIRS]
        before, self.braked = self.braked, {}
        if not sick:
            return
        joined = [node for node in self._fleet.nodes.values() if node.report]
        sizes = Counter(node.record.pool for node in joined)
        ill = Counter(node.record.pool for node in sick)
        ill.update(node.record.pool for node in joined if node.shutdown and node.shutdown.cause in _REPAIRS)
        for pool in dict.fromkeys(node.record.pool for node in sick):
            policy, names = self._context.policy(pool), [n.name for n in sick if n.record.pool == pool]
            if too_many_sick(ill[pool], sizes[pool], policy.max_unhealthy):
                self.braked |= {
                    n: before.get(n, self._clock.monotonic() + policy.repair_pause) for n in names
                }
                if news := [name for name in names if name not in before]:
                    reason = (
                        f"{ill[pool]} of the {sizes[pool]} nodes of pool {pool} look sick, which is over "
                        "policy.max_unhealthy, so they are not replaced"
                    )
                    self._context.recorder.decide(Kind.PROBLEM, reason, news)

    def _condemn(self, node: Node) -> None:
        assert node.shutdown is not None
        state = "drained and empty" if node.report else "not in the scheduler"
        self._context.recorder.decide(Kind.TERMINATE, f"it is {state}; {node.shutdown.reason}", [node.name])
        # The operator's leave to kill jobs was for those that were running then.
        leaving = (
            node.shutdown._replace(cause=Cause.RETIRED)
            if node.shutdown.cause is Cause.FORCED
            else node.shutdown
        )
        self._fleet.put(node._replace(record=node.record._replace(condemned=True), shutdown=leaving))


def _supersedes(cause: Cause, node: Node) -> bool:
    """An exit gives way only to one that does more: that cannot be cancelled, or that clears the node."""
    if (leaving := node.shutdown) is None:
        return True
    if node.record.condemned and node.termination_accepted and (node.report is None or node.report.empty):
        return False
    if cause is Cause.LOST or cause is Cause.STUCK_COMPLETING:
        return leaving.cause not in (cause, Cause.LOST)
    return leaving.cancellable and not node.record.condemned and cause is not Cause.IDLE
