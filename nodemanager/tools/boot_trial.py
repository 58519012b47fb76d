"""`doctor --boot`: one real VM, from launch through a test job to termination.

The VM is tagged like any other, so a running daemon counts it against the limits, and whichever daemon runs
next cleans up after a trial that was killed. Meanwhile an expiring hold keeps the daemon from draining it.
The VM is ended by the daemon's own rules, in policy/node/, so promise 1 holds here too.
"""

import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import NamedTuple, TypeVar

from nodemanager.files.units import format_duration
from nodemanager.model.errors import CloudError, NodeManagerError, Refused, SoldOut
from nodemanager.model.findings import Finding, Level
from nodemanager.model.fleet import Cause, Node, Shutdown
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Change, DrainState, NodeReport, SetDrainState, SetHold
from nodemanager.model.times import Now
from nodemanager.model.vms import Vm, VmState
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.node import liveness, timeouts, timers
from nodemanager.policy.node.protection import protected_reason
from nodemanager.policy.node.repair import is_due
from nodemanager.policy.node.shutdown_steps import ShutdownTimers, Step, advance, may_terminate
from nodemanager.policy.offers import launch_request
from nodemanager.schedulers.base import Adapter
from nodemanager.settings.schema import Policy, Settings

STEP_TIMEOUT_S = 120.0
"""The limit for what takes seconds when all is well: a listing to catch up, an undrain, the test job."""
SHUTDOWN_TIMEOUT_S = 600.0
_CONSOLE_LINES = 15
_LAUNCH_ATTEMPTS = 3

T = TypeVar("T")


class Time(NamedTuple):
    """The clocks, and the way to wait. Tests pass virtual ones."""

    monotonic: Callable[[], float]
    unix_time: Callable[[], float]
    sleep: Callable[[float], None]

    def now(self) -> Now:
        return Now(self.monotonic(), self.unix_time())


class _StepFailed(Exception):
    def __init__(self, message: str, cure: str) -> None:
        super().__init__(message)
        self.cure = cure


class BootTrial:
    """Launches the VM, checks each step of its life, and reports a Finding for each."""

    def __init__(
        self,
        settings: Settings,
        offer: Offer,
        scheduler: Adapter,
        cloud: Cloud,
        time: Time,
        report: Callable[[Finding], None],
    ) -> None:
        self._pool, self._offer = settings.pools[offer.key.pool], offer
        self._scheduler, self._cloud, self._time, self._report = scheduler, cloud, time, report
        self._poll_s = min(settings.clouds[offer.cloud].poll, 2.0)
        self._request = launch_request(settings, scheduler.joining, offer, secrets.token_hex(5), "")
        self._may_exist = self._was_listed = False
        self._launched: list[Vm] = []
        self._held_until: float | None = None

    @property
    def _name(self) -> str:
        return self._request.names[0]

    def run(self) -> None:
        """Run the steps until one fails. However that ends, even by Ctrl-C, the VM is ended first."""
        steps = {"launch": self._launch, "boot": self._boot, "join": self._join, "test job": self._run_job}
        try:
            for subject, step in steps.items():
                if not self._run_step(subject, step):
                    break
        except KeyboardInterrupt:
            self._report(Finding(Level.WARNING, "trial", "interrupted; cleaning up, which may take minutes"))
            raise
        finally:
            if self._may_exist:
                self._run_step("termination", self._shut_down)

    def _run_step(self, subject: str, step: Callable[[], Finding | str]) -> bool:
        began_at_mono = self._time.monotonic()
        try:
            result = step()
            finding = Finding(Level.OK, "", result) if isinstance(result, str) else result
        except _StepFailed as failure:
            finding = Finding(Level.ERROR, "", str(failure), failure.cure)
        except NodeManagerError as error:
            finding = Finding(Level.ERROR, "", str(error), "fix that, and try again")
        took = format_duration(self._time.monotonic() - began_at_mono)
        self._report(replace(finding, subject=f"{subject} ({took})"))
        return finding.level is not Level.ERROR

    def _launch(self) -> str:
        size, refusal = self._offer.key.size, "the cloud started no VM"
        self._request = replace(self._request, scheduler=self._scheduler.identify())
        for zone in self._pool.launch.zone_names():
            # A token stands for one request, so each zone gets a new one.
            self._request = replace(self._request, token=secrets.token_hex(5), zone=zone)
            try:
                self._call_launch()
            except SoldOut as error:
                if self._may_exist:
                    raise
                refusal = str(error)
            if self._launched:
                return f"{self._name} is {self._launched[0].id}, a {size} at {self._offer.price:g} an hour"
        raise _StepFailed(f"no {size} is available: {refusal}", "try another with --size")

    def _call_launch(self) -> None:
        self._may_exist = True
        for attempt in range(_LAUNCH_ATTEMPTS):
            try:
                self._launched = list(self._cloud.launch(self._request))
                break
            except Refused:
                self._may_exist = attempt > 0  # A refused repeat says nothing about the first call.
                raise
            except CloudError:
                if attempt + 1 == _LAUNCH_ATTEMPTS:
                    raise
                self._time.sleep(backoff_s(attempt, self._poll_s, STEP_TIMEOUT_S))
        self._may_exist = bool(self._launched)

    def _boot(self) -> str:
        self._wait_while_booting(lambda vms: any(vm.state is VmState.RUNNING for vm in vms), "start")
        return "the cloud shows it running"

    def _join(self) -> Finding | str:
        node = self._wait_while_booting(lambda _: self._read_node(), "join")
        memory, expected = node.machine.capacity.memory_mib, self._offer.machine.capacity.memory_mib
        if node.invalid:
            raise _StepFailed(f"the scheduler refused it: {node.reason}", "state this size as it really is")
        self._held_until = math.ceil(self._time.unix_time() + 2 * STEP_TIMEOUT_S)
        self._scheduler.apply([SetHold(self._name, self._held_until)])
        if not self._wait(lambda: self._scheduler.probe([node]), STEP_TIMEOUT_S / 4):
            message = f"it joined, but its agent at {node.address} does not answer this host"
            return Finding(Level.WARNING, "", message, "allow that port in the VMs' firewall")
        if memory < expected:
            message = f"it joined with {memory} MiB, less than the {expected} MiB that is planned on"
            return Finding(Level.WARNING, "", message, "lower policy.memory_scaling, or the size's memory")
        return f"it joined with {round(node.machine.capacity.cpus, 3):g} CPUs and {memory} MiB"

    def _run_job(self) -> Finding:
        if not self._wait(self._undrain, STEP_TIMEOUT_S):
            raise _StepFailed("the node stays drained", "run this as a user who may change nodes")
        return self._scheduler.run_test_job(self._name, STEP_TIMEOUT_S)

    def _undrain(self) -> bool:
        """Ask for the node to be undrained, or return True if it is."""
        node = self._read_node()
        if node is None or node.drain_state not in (DrainState.OPEN, DrainState.STARTUP, DrainState.IDLE):
            why = node.reason if node else "it has left the scheduler"
            raise _StepFailed(
                f"the node cannot be undrained: {why}", "see `nodemanager explain` and its own log"
            )
        if node.drain_state is DrainState.OPEN:
            return True
        self._scheduler.apply([SetDrainState(self._name, DrainState.OPEN, node.drain_state)])
        return False

    def _wait_while_booting(self, check: Callable[[list[Vm]], T | None], verb: str) -> T:
        def progress() -> T | None:
            vms = self._list_vms()
            if self._was_listed and all(vm.state in (VmState.STOPPED, VmState.TERMINATING) for vm in vms):
                raise self._failed_boot(f"the VM ended before it could {verb}")
            return check(vms)

        timeout_s = self._pool.policy.boot_timeout
        if result := self._wait(progress, timeout_s):
            return result
        raise self._failed_boot(f"the VM did not {verb} within {format_duration(timeout_s)}")

    def _failed_boot(self, message: str) -> _StepFailed:
        with suppress(CloudError):
            if lines := self._cloud.console(self._launched[0]).splitlines()[-_CONSOLE_LINES:]:
                message = "\n".join([f"{message}; its console ends with:", *lines])
        cure = "check that the image has what the manual requires, and that the VM can reach the controller"
        return _StepFailed(message, cure)

    def _shut_down(self) -> Finding | str:
        now, key = self._time.now(), self._offer.key
        node = Node(
            NodeRecord(self._name, self._offer.cloud, key.pool, key.size, self._offer.price, now.unix),
            tuple(self._launched),
            was_listed=self._was_listed,
            expected_until_mono=now.mono + STEP_TIMEOUT_S,
        )
        shutdown = _TrialShutdown(
            node, self._pool.policy, self._scheduler, self._cloud, self._held_until, now
        )
        try:
            if self._wait(lambda: shutdown.advance(self._list_vms, self._time), SHUTDOWN_TIMEOUT_S):
                if self._was_listed or self._launched:
                    return "the VM and its node are gone"
                return Finding(
                    Level.WARNING, "", "no VM has shown up", "the daemon ends one that does so later"
                )
            why = (
                protected_reason(shutdown.node, self._pool.policy) or "it still runs a job, or is slow to end"
            )
        except NodeManagerError as error:
            why = str(error)
        except KeyboardInterrupt:
            why = "interrupted"
        cure = "the daemon ends it once it is empty; without one, use `nodemanager decommission`"
        raise _StepFailed(f"{self._name} may still be billed: {why}", cure)

    def _list_vms(self) -> list[Vm]:
        vms = [vm for vm in self._cloud.list_vms() if vm.token == self._request.token]
        self._was_listed |= bool(vms)
        return vms

    def _read_node(self) -> NodeReport | None:
        return self._scheduler.read_nodes().get(self._name)

    def _wait(self, check: Callable[[], T], timeout_s: float) -> T | None:
        """Return the check's first true result, or None. A port's error matters only at the last try."""
        deadline = self._time.monotonic() + timeout_s
        while True:
            late = self._time.monotonic() >= deadline
            try:
                if result := check():
                    return result
            except NodeManagerError:
                if late:
                    raise
            if late:
                return None
            self._time.sleep(self._poll_s)


class _TrialShutdown:
    """Does for the trial's node what the monitor and shutdown actors do for each of the daemon's."""

    def __init__(
        self, node: Node, policy: Policy, scheduler: Adapter, cloud: Cloud, own_hold: float | None, now: Now
    ) -> None:
        self.node = node._replace(shutdown=Shutdown(Cause.RETIRED, "the trial is over"))
        self._policy, self._scheduler, self._cloud, self._own_hold = policy, scheduler, cloud, own_hold
        self._node_timers, self._timers = timers.start_timers(node, now), ShutdownTimers()
        self._random = Random()

    def advance(self, list_vms: Callable[[], list[Vm]], time: Time) -> bool:
        """Take steps, each after fresh reads, until one needs a wait. Return True if the node is gone."""
        taken: list[Step | Change] = [Step.WAIT]
        while True:
            now = time.now()
            self._read(list_vms(), now)
            node = self.node
            step, self._timers, _ = advance(self._timers, node, self._policy, now.mono, self._random)
            if step is Step.DONE or step in taken:
                return step is Step.DONE
            taken.append(step)
            if step is Step.CONFIRM:  # No demand cancels a retirement, so there is nobody to ask.
                self.node = node._replace(record=node.record._replace(condemned=True))
            elif step is Step.TERMINATE and may_terminate(node, self._policy):
                self._cloud.terminate(node.vms)
                self.node = node._replace(termination_accepted=True)
            elif not isinstance(step, Step) and is_due(step, node.report):
                self._scheduler.apply([step])

    def _read(self, vms: list[Vm], now: Now) -> None:
        node = liveness.after_listing(self.node, tuple(vms), now.mono)
        if node.report and (node.listings_not_running or not node.has_answered):
            node = liveness.after_probe(node, bool(self._scheduler.probe([node.report])))
        report = self._scheduler.read_nodes().get(node.name)
        # Only the trial's own hold is released. An operator's keeps the node, as it would from the daemon.
        is_own_hold = (
            report is not None and self._own_hold is not None and report.held_until == self._own_hold
        )
        node = node._replace(report=report, hold_request=SetHold(node.name, None) if is_own_hold else None)
        self._node_timers = timers.update_timers(self._node_timers, node, 0, True, now.mono)
        lost = timeouts.check_lost(node, self._policy, timers.Deadlines(self._node_timers, now))
        self.node = node._replace(shutdown=lost or Shutdown(Cause.RETIRED, "the trial is over"))
