"""The cloud actor, which does all I/O with one cloud."""

import logging
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from nodemanager.actors.poller import Poller
from nodemanager.actors.runtime.actor import Ref, Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.core.actions import ListSoon, StartVms, TerminateVms
from nodemanager.core.events import CallEnded, CloudListed, LaunchAnswered, TerminationAccepted
from nodemanager.model.console import excerpt
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.fleet import CONFIRMATIONS
from nodemanager.model.ports import Cloud
from nodemanager.model.vms import Vm
from nodemanager.policy.limits.backoff import backoff_s

log = logging.getLogger(__name__)

_CONSOLE_LINES = 30
_CONSOLES_PER_BATCH = 3


class CloudActor(Poller[Sequence[Vm]]):
    """One for each cloud. Each kind of call has its own workers, so that a hung call stalls no other kind."""

    cloud: str
    counter = "list_errors"

    def __init__(self, runtime: Runtime, daemon: Ref, name: str, port: Cloud, poll_s: float) -> None:
        super().__init__(runtime, daemon, port, poll_s, CONFIRMATIONS)
        self.cloud = name
        self.topic = f"listing cloud {name}"
        self.shortest_gap_s = min(poll_s, 5.0)
        self.workers = WorkerPool(self, f"list:{name}")
        self._port = port
        self._launches = WorkerPool(self, f"launch:{name}", 8)
        self._terminations = WorkerPool(self, f"terminate:{name}", 4)
        self._consoles = WorkerPool(self, f"console:{name}", _CONSOLES_PER_BATCH)
        self._consoles_read: deque[str] = deque(maxlen=1000)
        self._in_a_call: set[str] = set()
        """The ids of the VMs whose console is being read, or that are being terminated."""

    def on_receive(self, message: Any) -> None:
        match message:
            case ListSoon():
                self.read_soon()
            case StartVms(request=request):
                self._launches.call(
                    partial(self._port.launch, request),
                    lambda outcome: self.daemon.tell(LaunchAnswered(request.token, outcome)),
                )
            case TerminateVms(vms=vms, log_console=log_console):
                self._read_consoles([vm for vm in vms if vm.id in log_console])
                self._terminate([vm for vm in vms if vm.id not in self._in_a_call])
            case _:
                super().on_receive(message)

    def read(self) -> Sequence[Vm]:
        return self._port.list_vms()

    def publish(self, value: Sequence[Vm], began_at_mono: float) -> None:
        self.daemon.tell(CloudListed(self.cloud, value, began_at_mono))

    def delay_after_s(self, failures: int) -> float:
        longest_s = min(8 * self.period_s, max(self.period_s, 120))
        return backoff_s(failures - 1, self.period_s / 2, longest_s, self.runtime.random)

    def _read_consoles(self, vms: list[Vm]) -> None:
        """Log the consoles. Some clouds delete a console with its VM, so those VMs go at the next try."""
        for vm in vms:
            if vm.id not in self._consoles_read and not self._consoles.full:
                self._consoles_read.append(vm.id)
                self._in_a_call.add(vm.id)
                self._consoles.call(partial(self._port.console, vm), partial(self._on_console, vm))

    def _on_console(self, vm: Vm, outcome: str | NodeManagerError) -> None:
        self._in_a_call.discard(vm.id)
        if isinstance(outcome, NodeManagerError):
            log.info("%s: its console could not be read: %s", vm.name, outcome)
        else:
            for line in excerpt(outcome, _CONSOLE_LINES):
                log.warning("%s console: %s", vm.name, line[:500])

    def _terminate(self, vms: list[Vm]) -> None:
        # The call is never queued, because the read that allowed it would grow old. It is asked for again.
        if vms and not self._terminations.full:
            self._in_a_call.update(vm.id for vm in vms)
            self._terminations.call(partial(self._port.terminate, vms), partial(self._on_terminated, vms))

    def _on_terminated(self, vms: list[Vm], error: NodeManagerError | None) -> None:
        self._in_a_call.difference_update(vm.id for vm in vms)
        self.daemon.tell(CallEnded(f"terminating in cloud {self.cloud}", error, "terminate_errors"))
        if error is None:
            self.daemon.tell(TerminationAccepted(vms))
        self.read_soon()
