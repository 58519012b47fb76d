"""One node's clocks, and whether they say that it may go."""

import math
from typing import NamedTuple

from nodemanager.files.units import format_duration
from nodemanager.model.fleet import CONFIRMATIONS, Cause, Node, Shutdown
from nodemanager.model.snapshot import DrainState, NodeReport
from nodemanager.settings.schema import Policy

UNRESPONSIVE = 60.0
"""Every undrain raises the scheduler's own flag for a few seconds, so it must last."""
STALLED = 60.0
"""A node that has only cleaned up for this long is not counted on as room."""


class Clocks(NamedTuple):
    """Since when each thing has been so, on a clock that stands still while data is stale."""

    unjoined: float | None = None
    idle: float | None = None
    completing: float | None = None
    unresponsive: float | None = None
    listings_missing: float | None = None
    last_busy: float = 0.0
    first_idle_poll: int = 0
    quiet: float | None = None
    """It is busy and open, and no job has started on it."""
    free_cpus: float = 0


class Terms(NamedTuple):
    policy: Policy
    idle_grace: float
    on_offer: bool
    """Its pool and size are still in the file."""
    close_after: float | None = None


class Moment(NamedTuple):
    now: float
    """On the clock of `Clocks`."""
    age: float
    unix_time: float


class Judgement(NamedTuple):
    reason: str
    """A clause about the node: why it stays, or why it may go."""
    cause: Cause | None = None
    review_in: float = math.inf
    """Seconds until a clock runs out."""
    stalled: bool = False
    closable: bool = False


def wind(clocks: Clocks, node: Node, poll: int, now: float) -> Clocks:
    report = node.report

    def since(earlier: float | None, holds: bool, restart: bool = False) -> float | None:
        return None if not holds else now if earlier is None or restart else earlier

    listings_missing = since(clocks.listings_missing, node.listings_missing > 0)
    if report is None:
        return Clocks(unjoined=since(clocks.unjoined, bool(node.vms)), listings_missing=listings_missing)
    worked = report.last_busy > clocks.last_busy
    idle = since(
        clocks.idle, report.empty and report.drain_state in (DrainState.OPEN, DrainState.IDLE), worked
    )
    started = report.free.cpus < clocks.free_cpus or (worked and report.free.cpus == clocks.free_cpus)
    return Clocks(
        unjoined=since(clocks.unjoined, report.drain_state is DrainState.STARTUP),
        idle=idle,
        completing=since(clocks.completing, report.completing and not report.busy),
        unresponsive=since(clocks.unresponsive, not report.responding),
        listings_missing=listings_missing,
        last_busy=report.last_busy,
        first_idle_poll=clocks.first_idle_poll if idle == clocks.idle else poll,
        quiet=since(clocks.quiet, report.busy and report.drain_state is DrainState.OPEN, started),
        free_cpus=report.free.cpus,
    )


def is_broken(report: NodeReport, policy: Policy) -> bool:
    """The scheduler itself took it out of service."""
    if report.drain_state is DrainState.EXTERNAL:
        return report.reason.lower().startswith(tuple(r.lower() for r in policy.replace_drain_reasons))
    return report.down or report.invalid


def protected_reason(node: Node, policy: Policy) -> str | None:
    """Why the node is not ours to close or end, whatever its clocks say."""
    report = node.report
    if node.held_until is not None:
        return "an operator holds it"
    if node.in_unknown_state or (report and (report.drain_state is DrainState.UNKNOWN or not report.dynamic)):
        return "it is in a state that nodemanager leaves alone"
    if (
        report
        and report.drain_state is DrainState.EXTERNAL
        and not report.invalid
        and not is_broken(report, policy)
    ):
        return f"someone else drained it: {report.reason}"
    return None


def judge(node: Node, clocks: Clocks, terms: Terms, moment: Moment) -> Judgement:
    return _Judge(node, clocks, terms, moment).run()


class _Judge:
    def __init__(self, node: Node, clocks: Clocks, terms: Terms, moment: Moment) -> None:
        self._node, self._clocks, self._terms, self._moment = node, clocks, terms, moment
        self._policy = terms.policy
        self._review_in = math.inf

    def run(self) -> Judgement:
        node = self._node
        if node.held_until is not None:
            self._reached(node.held_until - self._moment.unix_time)
        left_alone = protected_reason(node, self._policy)
        found = self._lost() or left_alone or self._unfit() or self._idle()
        stalled = self._lasted(self._clocks.completing, STALLED)
        if left_alone and self._lasted(self._clocks.unjoined, self._policy.boot_timeout):
            stalled = True  # No exit will end this failed boot, and its jobs must not wait for it.
        if isinstance(found, Shutdown):
            return Judgement(found.reason, found.cause, self._review_in, stalled)
        closable = self._closable()
        return Judgement(found, None, self._review_in, stalled, closable)

    def _closable(self) -> bool:
        report, after = self._node.report, self._terms.close_after
        if after is None or report is None or not report.busy or protected_reason(self._node, self._policy):
            return False
        return report.drain_state is DrainState.CORDONED or (
            report.free.cpus > 0 and self._lasted(self._clocks.quiet, after)
        )

    def _reached(self, seconds_left: float) -> bool:
        if seconds_left > 1e-6:
            self._review_in = min(self._review_in, seconds_left)
        return seconds_left <= 1e-6

    def _lasted(self, since: float | None, seconds: float) -> bool:
        return since is not None and self._reached(since + seconds - self._moment.now)

    def _lost(self) -> Shutdown | None:
        node, report = self._node, self._node.report
        if node.listings_not_running < CONFIRMATIONS:
            return None
        seen = "is no longer listed" if node.listings_missing else f"is {node.vms[0].state}"
        if report is None:
            if node.listings_missing >= CONFIRMATIONS and (
                node.overdue or (node.listed and node.termination_accepted)
            ):
                return Shutdown(Cause.LOST, f"its VM {seen if node.listed else 'never appeared'}")
            return None
        if node.answered:
            if node.failed_probes >= CONFIRMATIONS:
                return Shutdown(Cause.LOST, f"its VM {seen}, and its agent has stopped answering")
        elif self._lasted(self._clocks.unresponsive, UNRESPONSIVE):
            return Shutdown(Cause.LOST, f"its VM {seen}, and the scheduler cannot reach it")
        # With no job at stake the listings alone will do, once they have said the same for long enough.
        harmless = (
            report.empty
            and report.drain_state is not DrainState.OPEN
            and not protected_reason(node, self._policy)
        )
        if (
            harmless
            and node.overdue
            and (
                node.failed_probes >= CONFIRMATIONS
                or self._lasted(self._clocks.listings_missing, self._policy.boot_timeout)
            )
        ):
            return Shutdown(Cause.LOST, f"its VM {seen}")
        return None

    def _unfit(self) -> Shutdown | None:
        return self._stuck() or self._marked() or self._failed_boot() or self._outlived() or self._sick()

    def _marked(self) -> Shutdown | None:
        node, report = self._node, self._node.report
        drain_state = report.drain_state if report else None
        if drain_state is DrainState.INTERRUPTED:
            return Shutdown(Cause.INTERRUPTED, "its cloud gave notice that it will take the VM back")
        if node.record.condemned or drain_state in (DrainState.RETIRING, DrainState.TERMINATING):
            return Shutdown(Cause.RETIRED, "it was already on its way out")
        if (
            node.listings_not_running >= CONFIRMATIONS
            and not node.listings_missing
            and (report is None or report.empty)
        ):
            return Shutdown(Cause.STOPPED, f"its VM is {node.vms[0].state}")
        return None

    def _failed_boot(self) -> Shutdown | None:
        node, report, timeout = self._node, self._node.report, self._policy.boot_timeout
        if report and report.invalid and node.record.ready_at is None:
            return Shutdown(Cause.BOOT_FAILED, f"the scheduler refused its registration: {report.reason}")
        if self._lasted(self._clocks.unjoined, timeout):
            lack = f": it still awaits {report.awaits}" if report and report.awaits else ""
            what = "the scheduler has not known it for" if node.record.ready_at else "it did not join within"
            return Shutdown(Cause.BOOT_FAILED, f"{what} {format_duration(timeout)}{lack}")
        return None

    def _outlived(self) -> Shutdown | None:
        node, max_age = self._node, self._policy.max_age
        if not self._terms.on_offer and node.vms:
            where = f"size {node.record.size or '(none)'} of pool {node.record.pool or '(none)'}"
            return Shutdown(Cause.RETIRED, f"{where} is not in the configuration")
        if len(node.vms) > 1:
            return Shutdown(Cause.RETIRED, f"the cloud started {len(node.vms)} VMs under its name")
        if max_age and node.report and self._reached(max_age - self._moment.age):
            return Shutdown(Cause.RETIRED, f"it has reached policy.max_age ({format_duration(max_age)})")
        return None

    def _stuck(self) -> Shutdown | None:
        timeout = self._policy.completing_timeout
        if self._lasted(self._clocks.completing, timeout):
            return Shutdown(
                Cause.STUCK_COMPLETING,
                f"it has been cleaning up after its jobs for {format_duration(timeout)}",
            )
        return None

    def _sick(self) -> Shutdown | None:
        node, report = self._node, self._node.report
        if report is None:
            return None
        if not report.busy and (report.invalid or is_broken(report, self._policy)):
            return Shutdown(
                Cause.UNHEALTHY, f"the scheduler took it out of service: {report.reason or 'down'}"
            )
        return Shutdown(Cause.UNHEALTHY, node.suspicion) if node.suspicion else None

    def _idle(self) -> Shutdown | str:
        node, report, grace = self._node, self._node.report, self._terms.idle_grace
        if node.missing:
            return "the cloud does not show its VM running, which a second witness has yet to confirm"
        if report and report.awaits:
            return f"it is booting, and awaits {report.awaits}"
        if report is None and node.record.ready_at:
            return "it has left the scheduler, and has policy.boot_timeout to join again"
        if report is None or report.drain_state is DrainState.STARTUP:
            return "it is booting" if node.vms else "the cloud has not confirmed its launch"
        if report.drain_state is DrainState.CORDONED and report.busy:
            return "it is running jobs, and closed to small ones by policy.close_after"
        if self._clocks.idle is None or report.drain_state is not DrainState.OPEN:
            return "it is being opened again" if report.empty else "it is running jobs"
        if not self._lasted(self._clocks.idle, grace):
            return f"it is idle, within policy.idle_grace ({format_duration(grace)})"
        if not self._window_is_open():
            return "it is idle, and waits for policy.shutdown_windows"
        return Shutdown(Cause.IDLE, f"it has been idle for {format_duration(grace)} and no job wants it")

    def _window_is_open(self) -> bool:
        spans = self._policy.shutdown_windows
        if not spans:
            return True
        left = (self._moment.age + 1e-6) % sum(spans)
        for index, span in enumerate(spans):
            if left < span:
                self._reached(span - left + 1e-3)
                return index % 2 == 1
            left -= span
        return False
