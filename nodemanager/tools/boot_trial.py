"""`doctor --boot`: real VMs, from launch through a test job to termination.

Each VM is tagged like any other, so a running daemon counts it against the limits, and whichever daemon runs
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
from nodemanager.model.console import FAILURE, excerpt
from nodemanager.model.errors import CloudError, NodeManagerError, Refused, SoldOut
from nodemanager.model.findings import Finding, Level
from nodemanager.model.fleet import Cause, Node, Shutdown
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Change, DrainState, NodeReport, SetDrainState, SetHold
from nodemanager.model.times import Now
from nodemanager.model.vms import Vm, VmState, existing
from nodemanager.model.wording import money
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.node import liveness, timeouts, timers
from nodemanager.policy.node.protection import protected_reason
from nodemanager.policy.node.repair import is_due
from nodemanager.policy.node.shutdown_steps import ShutdownTimers, Step, advance, may_terminate
from nodemanager.policy.offers import launch_request
from nodemanager.schedulers.base import Adapter, JobNeeds
from nodemanager.settings.schema import Policy, Settings

STEP_TIMEOUT_S = 120.0
"""The limit for what takes seconds when all is well: a listing to catch up, an undrain, the test job."""
SHUTDOWN_TIMEOUT_S = 600.0
_CONSOLE_LINES = 15
_CONSOLE_POLL_S = 10.0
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
    """Launches the VMs, checks each step of their life, and reports a Finding for each."""

    def __init__(
        self,
        settings: Settings,
        offer: Offer,
        scheduler: Adapter,
        cloud: Cloud,
        time: Time,
        report: Callable[[Finding], None],
        count: int = 1,
        needs: JobNeeds | None = None,
    ) -> None:
        self._pool, self._offer = settings.pools[offer.key.pool], offer
        self._scheduler, self._cloud, self._time, self._report = scheduler, cloud, time, report
        self._poll_s = min(settings.clouds[offer.cloud].poll, 2.0)
        self._request = launch_request(settings, scheduler.joining, offer, secrets.token_hex(5), "", count)
        self._needs, self._currency = needs, settings.currency
        self._may_exist = False
        self._launched: list[Vm] = []
        self._listed: set[str] = set()
        self._joined: dict[str, NodeReport] = {}
        self._held_until: dict[str, float] = {}
        self._consoles: dict[str, str] = {}
        self._consoles_read_mono = -math.inf

    @property
    def _names(self) -> list[str]:
        """The VMs that were started. Without the cloud's answer, all that may have been."""
        return list(dict.fromkeys(vm.name for vm in self._launched)) or list(self._request.names)

    def run(self) -> None:
        """Run the steps until one fails. However that ends, even by Ctrl-C, the VMs are ended first."""
        steps = {"launch": self._launch, "boot": self._boot, "join": self._join, "test job": self._run_job}
        try:
            if all(self._run_step(subject, step) for subject, step in steps.items()) and self._needs:
                for finding in self._scheduler.check_job_needs(self._names, self._needs, STEP_TIMEOUT_S):
                    self._report(finding)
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
            if self._launched and len(self._names) < self._request.count:
                message = f"the cloud started only {len(self._names)} of {self._request.count} VMs"
                raise _StepFailed(message, "try fewer --nodes, or another --size")
            if self._launched:
                vms = ", ".join(f"{vm.name} is {vm.id}" for vm in self._launched)
                each = "each " * (self._request.count > 1)
                return f"{vms}, {each}a {size} at {money(self._offer.price, self._currency)} an hour"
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
        self._wait_while_booting(lambda vms: {vm.name for vm in vms if vm.state is VmState.RUNNING}, "start")
        return f"the cloud shows {'it' if self._request.count == 1 else 'them'} running"

    def _join(self) -> Finding | str:
        self._wait_while_booting(lambda _: self._hold_new_nodes(), "join")
        findings = [self._judge(node) for node in self._joined.values()]
        return next((each for each in findings if each.level is not Level.OK), findings[0])

    def _hold_new_nodes(self) -> set[str]:
        """Hold each node as soon as it has joined, and return all that have."""
        nodes = self._scheduler.read_nodes()
        # The first of several nodes must be kept while the last one boots.
        hold_s = 2 * STEP_TIMEOUT_S + (self._pool.policy.boot_timeout if self._request.count > 1 else 0)
        for name in self._names:
            if (node := nodes.get(name)) and name not in self._joined:
                if node.invalid:
                    message = f"the scheduler refused it: {node.reason}"
                    raise _StepFailed(message, "state this size as it really is")
                until = self._held_until.setdefault(name, math.ceil(self._time.unix_time() + hold_s))
                self._scheduler.apply([SetHold(name, until)])
                self._joined[name] = node
        return set(self._joined)

    def _judge(self, node: NodeReport) -> Finding:
        who = "it" if self._request.count == 1 else node.name
        (cpus, memory, *_), expected = node.machine.capacity, self._offer.machine.capacity.memory_mib
        if not self._wait(lambda: self._scheduler.probe([node]), STEP_TIMEOUT_S / 4):
            message = f"{who} joined, but its agent at {node.address} does not answer this host"
            return Finding(Level.WARNING, "", message, "allow that port in the VMs' firewall")
        if memory < expected:
            message = f"{who} joined with {memory} MiB, less than the {expected} MiB that is planned on"
            return Finding(Level.WARNING, "", message, "lower policy.memory_scaling, or the size's memory")
        who = "it" if self._request.count == 1 else "each"
        return Finding(Level.OK, "", f"{who} joined with {round(cpus, 3):g} CPUs and {memory} MiB")

    def _run_job(self) -> Finding:
        if not self._wait(self._undrain, STEP_TIMEOUT_S):
            raise _StepFailed("the node stays drained", "run this as a user who may change nodes")
        messages = []
        for name in self._names:
            finding = self._scheduler.run_test_job(name, STEP_TIMEOUT_S)
            if finding.level is not Level.OK:
                return finding
            messages.append(finding.message)
        return Finding(Level.OK, "", " ".join(messages))

    def _undrain(self) -> bool:
        """Ask for the nodes to be undrained, or return True if they are."""
        nodes, changes = self._scheduler.read_nodes(), []
        for name in self._names:
            node = nodes.get(name)
            if node is None or node.drain_state not in (DrainState.OPEN, DrainState.STARTUP, DrainState.IDLE):
                why = node.reason if node else "it has left the scheduler"
                raise _StepFailed(
                    f"the node cannot be undrained: {why}", "see `nodemanager explain` and its own log"
                )
            if node.drain_state is not DrainState.OPEN:
                changes.append(SetDrainState(name, DrainState.OPEN, node.drain_state))
        if changes:
            self._scheduler.apply(changes)
        return not changes

    def _wait_while_booting(self, arrived: Callable[[list[Vm]], set[str]], verb: str) -> None:
        """Wait until `arrived`, given a listing, names every VM."""
        awaited = self._names

        def progress() -> bool:
            nonlocal awaited
            vms = self._list_vms()
            alive = {
                vm.name for vm in existing(vms) if vm.state not in (VmState.STOPPED, VmState.TERMINATING)
            }
            if ended := self._listed - alive:
                why = "".join(f" ({vm.reason})" for vm in vms if vm.name == min(ended) and vm.reason)
                raise self._failed_boot(min(ended), f"ended before it could {verb}{why}")
            awaited = sorted(set(self._names) - arrived(vms))
            # Some clouds show only a running VM's console, and a failed boot powers its VM off.
            if self._time.monotonic() >= self._consoles_read_mono + _CONSOLE_POLL_S:
                self._consoles_read_mono = self._time.monotonic()
                if failed := [name for name in awaited if FAILURE in self._read_console(name)]:
                    raise self._failed_boot(failed[0], "failed its boot")
            return not awaited

        timeout_s = self._pool.policy.boot_timeout
        if not self._wait(progress, timeout_s):
            raise self._failed_boot(awaited[0], f"did not {verb} within {format_duration(timeout_s)}")

    def _read_console(self, name: str) -> str:
        """Return the VM's console as it was when it could last be read."""
        with suppress(CloudError):
            if text := self._cloud.console(next(vm for vm in self._launched if vm.name == name)):
                self._consoles[name] = text
        return self._consoles.get(name, "")

    def _failed_boot(self, name: str, what: str) -> _StepFailed:
        message = f"{'the VM' if self._request.count == 1 else name} {what}"
        if lines := excerpt(self._read_console(name), _CONSOLE_LINES):
            message = "\n".join([f"{message}; its console ends with:", *lines])
        cure = "check that the image has what the manual requires, and that the VM can reach the controller"
        return _StepFailed(message, cure)

    def _shut_down(self) -> Finding | str:
        left = {name: self._begin_shutdown(name) for name in self._names}

        def advance_all() -> bool:
            failure = None
            for name, shutdown in list(left.items()):
                try:
                    if shutdown.advance(self._list_vms, self._time):
                        del left[name]
                except NodeManagerError as error:  # One VM's trouble must not keep the others billed.
                    failure = error
            if failure:
                raise failure
            return not left

        try:
            if self._wait(advance_all, SHUTDOWN_TIMEOUT_S):
                if not (self._listed or self._launched):
                    cure = "the daemon ends one that does so later"
                    return Finding(Level.WARNING, "", "no VM has shown up", cure)
                return f"the {'VM and its node' if len(self._names) == 1 else 'VMs and their nodes'} are gone"
            protected = protected_reason(next(iter(left.values())).node, self._pool.policy)
            why = protected or "it still runs a job, or is slow to end"
        except NodeManagerError as error:
            why = str(error)
        except KeyboardInterrupt:
            why = "interrupted"
        cure = "the daemon ends it once it is empty; without one, use `nodemanager decommission`"
        raise _StepFailed(f"{', '.join(left)} may still be billed: {why}", cure)

    def _begin_shutdown(self, name: str) -> "_TrialShutdown":
        now, key = self._time.now(), self._offer.key
        node = Node(
            NodeRecord(name, self._offer.cloud, key.pool, key.size, self._offer.price, now.unix),
            tuple(vm for vm in self._launched if vm.name == name),
            was_listed=name in self._listed,
            expected_until_mono=now.mono + STEP_TIMEOUT_S,
        )
        own_hold = self._held_until.get(name)
        return _TrialShutdown(node, self._pool.policy, self._scheduler, self._cloud, own_hold, now)

    def _list_vms(self) -> list[Vm]:
        names = self._names
        vms = [vm for vm in self._cloud.list_vms() if vm.token == self._request.token and vm.name in names]
        self._listed.update(vm.name for vm in vms)
        self._scheduler.note_vms(self._offer.cloud, vms)
        return vms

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
    """Does for a node of the trial what the monitor and shutdown actors do for each of the daemon's."""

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
            self._read([vm for vm in list_vms() if vm.name == self.node.name], now)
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
