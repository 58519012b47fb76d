"""One node's clocks, and whether they say that it may go."""

import math
from typing import NamedTuple

from nodemanager.files.units import spell_duration
from nodemanager.model.fleet import AGREEING, Cause, Exit, Node
from nodemanager.model.snapshot import Mark, NodeReport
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
    unlisted: float | None = None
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
    wall: float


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

    unlisted = since(clocks.unlisted, node.unlisted > 0)
    if report is None:
        return Clocks(unjoined=since(clocks.unjoined, bool(node.vms)), unlisted=unlisted)
    worked = report.last_busy > clocks.last_busy
    idle = since(clocks.idle, report.empty and report.mark in (Mark.OPEN, Mark.IDLE), worked)
    started = report.free.cpus < clocks.free_cpus or (worked and report.free.cpus == clocks.free_cpus)
    return Clocks(
        unjoined=since(clocks.unjoined, report.mark is Mark.GATE),
        idle=idle,
        completing=since(clocks.completing, report.completing and not report.busy),
        unresponsive=since(clocks.unresponsive, not report.responding),
        unlisted=unlisted,
        last_busy=report.last_busy,
        first_idle_poll=clocks.first_idle_poll if idle == clocks.idle else poll,
        quiet=since(clocks.quiet, report.busy and report.mark is Mark.OPEN, started),
        free_cpus=report.free.cpus,
    )


def is_broken(report: NodeReport, policy: Policy) -> bool:
    """The scheduler itself took it out of service."""
    if report.mark is Mark.FOREIGN:
        return report.reason.lower().startswith(tuple(r.lower() for r in policy.replace_drain_reasons))
    return report.down or report.invalid


def hands_off(node: Node, policy: Policy) -> str | None:
    """Why the node is not ours to close or end, whatever its clocks say."""
    report = node.report
    if node.held_until is not None:
        return "an operator holds it"
    if node.in_unknown_state or (report and (report.mark is Mark.UNKNOWN or not report.dynamic)):
        return "it is in a state that nodemanager leaves alone"
    if report and report.mark is Mark.FOREIGN and not report.invalid and not is_broken(report, policy):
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
            self._reached(node.held_until - self._moment.wall)
        left_alone = hands_off(node, self._policy)
        found = self._lost() or left_alone or self._unfit() or self._idle()
        stalled = self._lasted(self._clocks.completing, STALLED)
        if left_alone and self._lasted(self._clocks.unjoined, self._policy.boot_timeout):
            stalled = True  # No exit will end this failed boot, and its jobs must not wait for it.
        if isinstance(found, Exit):
            return Judgement(found.reason, found.cause, self._review_in, stalled)
        closable = self._closable()
        return Judgement(found, None, self._review_in, stalled, closable)

    def _closable(self) -> bool:
        report, after = self._node.report, self._terms.close_after
        if after is None or report is None or not report.busy or hands_off(self._node, self._policy):
            return False
        return report.mark is Mark.CLOSED or (
            report.free.cpus > 0 and self._lasted(self._clocks.quiet, after)
        )

    def _reached(self, seconds_left: float) -> bool:
        if seconds_left > 1e-6:
            self._review_in = min(self._review_in, seconds_left)
        return seconds_left <= 1e-6

    def _lasted(self, since: float | None, seconds: float) -> bool:
        return since is not None and self._reached(since + seconds - self._moment.now)

    def _lost(self) -> Exit | None:
        node, report = self._node, self._node.report
        if node.lifeless < AGREEING:
            return None
        seen = "is no longer listed" if node.unlisted else f"is {node.vms[0].state}"
        if report is None:
            if node.unlisted >= AGREEING and (node.overdue or (node.listed and node.released)):
                return Exit(Cause.LOST, f"its VM {seen if node.listed else 'never appeared'}")
            return None
        if node.answered:
            if node.silences >= AGREEING:
                return Exit(Cause.LOST, f"its VM {seen}, and its agent has stopped answering")
        elif self._lasted(self._clocks.unresponsive, UNRESPONSIVE):
            return Exit(Cause.LOST, f"its VM {seen}, and the scheduler cannot reach it")
        # With no job at stake the listings alone will do, once they have said the same for long enough.
        harmless = report.empty and report.mark is not Mark.OPEN and not hands_off(node, self._policy)
        if (
            harmless
            and node.overdue
            and (node.silences >= AGREEING or self._lasted(self._clocks.unlisted, self._policy.boot_timeout))
        ):
            return Exit(Cause.LOST, f"its VM {seen}")
        return None

    def _unfit(self) -> Exit | None:
        return self._stuck() or self._marked() or self._failed_boot() or self._outlived() or self._sick()

    def _marked(self) -> Exit | None:
        node, report = self._node, self._node.report
        mark = report.mark if report else None
        if mark is Mark.INTERRUPTED:
            return Exit(Cause.INTERRUPTED, "its cloud gave notice that it will take the VM back")
        if node.record.condemned or mark in (Mark.RETIRING, Mark.CONDEMNED):
            return Exit(Cause.RETIRED, "it was already on its way out")
        if node.lifeless >= AGREEING and not node.unlisted and (report is None or report.empty):
            return Exit(Cause.STOPPED, f"its VM is {node.vms[0].state}")
        return None

    def _failed_boot(self) -> Exit | None:
        node, report, timeout = self._node, self._node.report, self._policy.boot_timeout
        if report and report.invalid and node.record.ready_at is None:
            return Exit(Cause.BOOT_FAILED, f"the scheduler refused its registration: {report.reason}")
        if self._lasted(self._clocks.unjoined, timeout):
            lack = f": it still awaits {report.awaits}" if report and report.awaits else ""
            what = "the scheduler has not known it for" if node.record.ready_at else "it did not join within"
            return Exit(Cause.BOOT_FAILED, f"{what} {spell_duration(timeout)}{lack}")
        return None

    def _outlived(self) -> Exit | None:
        node, max_age = self._node, self._policy.max_age
        if not self._terms.on_offer and node.vms:
            where = f"size {node.record.size or '(none)'} of pool {node.record.pool or '(none)'}"
            return Exit(Cause.RETIRED, f"{where} is not in the configuration")
        if len(node.vms) > 1:
            return Exit(Cause.RETIRED, f"the cloud started {len(node.vms)} VMs under its name")
        if max_age and node.report and self._reached(max_age - self._moment.age):
            return Exit(Cause.RETIRED, f"it has reached policy.max_age ({spell_duration(max_age)})")
        return None

    def _stuck(self) -> Exit | None:
        timeout = self._policy.completing_timeout
        if self._lasted(self._clocks.completing, timeout):
            return Exit(Cause.STUCK, f"it has been cleaning up after its jobs for {spell_duration(timeout)}")
        return None

    def _sick(self) -> Exit | None:
        node, report = self._node, self._node.report
        if report is None:
            return None
        if not report.busy and (report.invalid or is_broken(report, self._policy)):
            return Exit(Cause.SICK, f"the scheduler took it out of service: {report.reason or 'down'}")
        return Exit(Cause.SICK, node.suspicion) if node.suspicion else None

    def _idle(self) -> Exit | str:
        node, report, grace = self._node, self._node.report, self._terms.idle_grace
        if node.missing:
            return "the cloud does not show its VM running, which a second witness has yet to confirm"
        if report and report.awaits:
            return f"it is booting, and awaits {report.awaits}"
        if report is None and node.record.ready_at:
            return "it has left the scheduler, and has policy.boot_timeout to join again"
        if report is None or report.mark is Mark.GATE:
            return "it is booting" if node.vms else "the cloud has not confirmed its launch"
        if report.mark is Mark.CLOSED and report.busy:
            return "it is running jobs, and closed to small ones by policy.close_after"
        if self._clocks.idle is None or report.mark is not Mark.OPEN:
            return "it is being opened again" if report.empty else "it is running jobs"
        if not self._lasted(self._clocks.idle, grace):
            return f"it is idle, within policy.idle_grace ({spell_duration(grace)})"
        if not self._window_is_open():
            return "it is idle, and waits for policy.shutdown_windows"
        return Exit(Cause.IDLE, f"it has been idle for {spell_duration(grace)} and no job wants it")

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
