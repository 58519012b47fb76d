"""One real VM, from launch through a test job to termination.

The VM is tagged like any other, so a running daemon counts it against the limits, and whichever daemon
runs next cleans up after a trial that was killed. An expiring hold keeps the daemon's hands off meanwhile.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from nodemanager.files.units import format_duration
from nodemanager.model.errors import CloudError, NodeManagerError, Refused, SoldOut
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud
from nodemanager.model.snapshot import DrainState, NodeReport, Remove, SetDown, SetDrainState, SetHold
from nodemanager.model.vms import Vm, VmState
from nodemanager.policy.offers import launch_request
from nodemanager.schedulers.base import Adapter
from nodemanager.settings.schema import Settings

STEP_TIMEOUT = 120.0
"""For what takes seconds when all is well: a listing to catch up, a node to open, a job to run."""
ENDING_TIMEOUT = 600.0
_CONSOLE_LINES = 15
_LAUNCH_ATTEMPTS = 3

T = TypeVar("T")


class Time(NamedTuple):
    monotonic: Callable[[], float]
    unix_time: Callable[[], float]
    sleep: Callable[[float], None]


class _Failed(Exception):
    def __init__(self, message: str, cure: str) -> None:
        super().__init__(message)
        self.cure = cure


class Trial:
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
        self._poll = min(settings.clouds[offer.cloud].poll, 2.0)
        self._request = launch_request(settings, scheduler.joining, offer, secrets.token_hex(5), "")
        self._name = self._request.names[0]
        self._may_exist = self._was_listed = False
        self._launched: list[Vm] = []

    def run(self) -> None:
        """Reports each step. However it ends, even by KeyboardInterrupt, the VM is cleaned up first."""
        try:
            steps = {"launch": self._launch, "boot": self._boot, "join": self._join, "test job": self._work}
            all(self._step(subject, action) for subject, action in steps.items())
        except KeyboardInterrupt:
            self._report(Finding(Level.WARNING, "trial", "interrupted; cleaning up, which may take minutes"))
            raise
        finally:
            if self._may_exist:
                self._step("termination", self._clean_up)

    def _step(self, subject: str, action: Callable[[], Finding | str]) -> bool:
        began = self._time.monotonic()
        try:
            result = action()
            finding = Finding(Level.OK, "", result) if isinstance(result, str) else result
        except _Failed as failure:
            finding = Finding(Level.ERROR, "", str(failure), failure.cure)
        except NodeManagerError as error:
            finding = Finding(Level.ERROR, "", str(error), "mend that, and try again")
        took = format_duration(self._time.monotonic() - began)
        self._report(replace(finding, subject=f"{subject} ({took})"))
        return finding.level is not Level.ERROR

    def _launch(self) -> str:
        size, refusal = self._offer.key.size, "the cloud started no VM"
        for zone in self._pool.launch.zone_names():
            try:
                if self._launch_in(zone):
                    return (
                        f"{self._name} is {self._launched[0].id}, a {size} at {self._offer.price:g} an hour"
                    )
            except SoldOut as error:
                if self._may_exist:
                    raise
                refusal = str(error)
            # The same token with another zone would be another request.
            self._request = replace(self._request, token=secrets.token_hex(5))
            self._name = self._request.names[0]
        raise _Failed(f"no {size} is to be had: {refusal}", "try another with --size")

    def _launch_in(self, zone: str) -> bool:
        self._may_exist = True
        for attempt in range(_LAUNCH_ATTEMPTS):
            try:
                self._launched = list(self._cloud.launch(replace(self._request, zone=zone)))
                break
            except Refused:
                # A refused repeat says nothing of the first call.
                self._may_exist = attempt > 0
                raise
            except CloudError:
                if attempt + 1 == _LAUNCH_ATTEMPTS:
                    raise
                self._time.sleep(self._poll)
        self._may_exist = bool(self._launched)
        return self._may_exist

    def _boot(self) -> str:
        self._while_booting(lambda vms: any(vm.state is VmState.RUNNING for vm in vms), "start")
        return "the cloud shows it running"

    def _join(self) -> Finding | str:
        node = self._while_booting(lambda _: self._node(), "join")
        memory, expected = node.machine.capacity.memory_mib, self._offer.machine.capacity.memory_mib
        if node.invalid:
            raise _Failed(f"the scheduler refused it: {node.reason}", "state this size as it really is")
        self._scheduler.apply([SetHold(self._name, self._time.unix_time() + 2 * STEP_TIMEOUT)])
        if not self._await(lambda: self._scheduler.probe([node]), STEP_TIMEOUT / 4):
            message = f"it joined, but its agent at {node.address} does not answer this host"
            return Finding(Level.WARNING, "", message, "allow that port in the VMs' firewall")
        if memory < expected:
            message = f"it joined with {memory} MiB, less than the {expected} MiB that is planned on"
            return Finding(Level.WARNING, "", message, "lower policy.memory_scaling, or the size's memory")
        return f"it joined with {round(node.machine.capacity.cpus, 3):g} CPUs and {memory} MiB"

    def _work(self) -> Finding:
        def opened() -> bool:
            node = self._node()
            if node is None or node.drain_state not in (DrainState.OPEN, DrainState.STARTUP, DrainState.IDLE):
                why = node.reason if node else "it has left the scheduler"
                raise _Failed(
                    f"the node cannot be opened: {why}", "see `nodemanager explain` and its own log"
                )
            self._scheduler.apply(
                [SetDrainState(self._name, DrainState.OPEN, node.drain_state)]
                * (node.drain_state is not DrainState.OPEN)
            )
            return node.drain_state is DrainState.OPEN

        if not self._await(opened, STEP_TIMEOUT):
            raise _Failed("the node stays closed", "run this as a user who may change nodes")
        return self._scheduler.run_test_job(self._name, STEP_TIMEOUT)

    def _while_booting(self, check: Callable[[list[Vm]], T | None], verb: str) -> T:
        def progress() -> T | None:
            vms = self._vms()
            if self._was_listed and all(vm.state in (VmState.STOPPED, VmState.TERMINATING) for vm in vms):
                raise self._failed_boot(f"the VM ended before it could {verb}")
            return check(vms)

        timeout = self._pool.policy.boot_timeout
        if result := self._await(progress, timeout):
            return result
        raise self._failed_boot(f"the VM did not {verb} within {format_duration(timeout)}")

    def _failed_boot(self, message: str) -> _Failed:
        with suppress(CloudError):
            if lines := self._cloud.console(self._launched[0]).splitlines()[-_CONSOLE_LINES:]:
                message = "\n".join([f"{message}; its console ends with:", *lines])
        cure = "check that the image keeps its contract, and that the VM can reach the controller"
        return _Failed(message, cure)

    def _clean_up(self) -> Finding | str:
        try:
            if not self._was_listed:
                self._await(self._vms, STEP_TIMEOUT)
            if self._await(self._advance_ending, ENDING_TIMEOUT):
                if self._was_listed or self._launched:
                    return "the VM and its node are gone"
                return Finding(
                    Level.WARNING, "", "no VM has shown up", "the daemon ends one that does so later"
                )
            why = "it still runs a job, or is slow to end"
        except NodeManagerError as error:
            why = str(error)
        except KeyboardInterrupt:
            why = "interrupted"
        cure = "the daemon ends it once it is empty; without one, use `nodemanager decommission`"
        raise _Failed(f"{self._name} may still be billed: {why}", cure)

    def _advance_ending(self) -> bool:
        """Terminates only after a fresh read shows the node condemned and empty, or absent."""
        vms, node = self._vms() or ([] if self._was_listed else self._launched), self._node()
        if node and node.drain_state is not DrainState.TERMINATING:
            condemn = SetDrainState(self._name, DrainState.TERMINATING, node.drain_state, node.reason)
            self._scheduler.apply([condemn, SetHold(self._name, None)])
        elif node and (node.recently_drained or not node.empty):
            if not vms and not self._scheduler.probe([node]):
                self._scheduler.apply([SetDown(self._name)])
        elif vms:
            if living := [vm for vm in vms if vm.state is not VmState.TERMINATING]:
                self._cloud.terminate(living)
            self._was_listed = True
        elif node:
            self._scheduler.apply([Remove(self._name)])
        return not vms and not node

    def _vms(self) -> list[Vm]:
        vms = [vm for vm in self._cloud.list_vms() if vm.token == self._request.token]
        self._was_listed |= bool(vms)
        return vms

    def _node(self) -> NodeReport | None:
        return self._scheduler.read_nodes().get(self._name)

    def _await(self, check: Callable[[], T], timeout: float) -> T | None:
        """The check's first true result. A port's error matters only at the last try."""
        deadline = self._time.monotonic() + timeout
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
            self._time.sleep(self._poll)
