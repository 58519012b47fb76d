"""All I/O with one cloud. Each kind of call has a lane of its own, so that none stalls another."""

import logging
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.poller import Poller
from nodemanager.actors.runtime.actor import Runtime
from nodemanager.actors.runtime.workers import WorkerPool
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.fleet import CONFIRMATIONS
from nodemanager.model.ports import Cloud
from nodemanager.model.vms import Vm
from nodemanager.policy.limits.backoff import back_off

log = logging.getLogger(__name__)

_CONSOLE_LINES = 30
_CONSOLES_PER_BATCH = 3


class CloudActor(Poller[Sequence[Vm]]):
    cloud: str
    counter = "list_errors"

    def __init__(self, runtime: Runtime, daemon: m.Ref, name: str, port: Cloud, poll: float) -> None:
        super().__init__(runtime, daemon, port, poll, CONFIRMATIONS)
        self.cloud = name
        self.topic = f"listing cloud {name}"
        self.soonest = min(poll, 5.0)
        self.lane = WorkerPool(self, f"list:{name}")
        self._port = port
        self._poll_period = poll
        self._launches = WorkerPool(self, f"launch:{name}", 8)
        self._terminations = WorkerPool(self, f"terminate:{name}", 4)
        self._consoles = WorkerPool(self, f"console:{name}", _CONSOLES_PER_BATCH)
        self._consoles_read: deque[str] = deque(maxlen=1000)
        self._ending: set[str] = set()

    def on_receive(self, message: Any) -> None:
        match message:
            case m.Refresh():
                self.refresh()
            case m.StartVms(request):
                self._launches.call(
                    partial(self._port.launch, request),
                    lambda outcome: self.daemon.tell(m.LaunchAnswered(request.token, outcome)),
                )
            case m.EndVms(vms, log_console):
                self._read_consoles([vm for vm in vms if vm.id in log_console])
                self._terminate([vm for vm in vms if vm.id not in self._ending])
            case _:
                super().on_receive(message)

    def read(self) -> Sequence[Vm]:
        return self._port.list_vms()

    def publish(self, value: Sequence[Vm], began: float) -> None:
        self.daemon.tell(m.CloudListed(self.cloud, value, began))

    def delay_after(self, failures: int) -> float:
        longest = min(8 * self._poll_period, max(self._poll_period, 120))
        return back_off(failures - 1, self._poll_period / 2, longest, self.runtime.random)

    def _read_consoles(self, vms: list[Vm]) -> None:
        """Some clouds delete a console with its VM, so these are terminated only when asked for again."""
        for vm in vms:
            if vm.id not in self._consoles_read and not self._consoles.full:
                self._consoles_read.append(vm.id)
                self._ending.add(vm.id)
                self._consoles.call(partial(self._port.console, vm), partial(self._on_console, vm))

    def _on_console(self, vm: Vm, outcome: str | NodeManagerError) -> None:
        self._ending.discard(vm.id)
        if isinstance(outcome, NodeManagerError):
            log.info("%s: its console could not be read: %s", vm.name, outcome)
        else:
            for line in outcome.strip().splitlines()[-_CONSOLE_LINES:]:
                log.warning("%s console: %s", vm.name, line[:500])

    def _terminate(self, vms: list[Vm]) -> None:
        # Never queued: the read that allowed it would grow old. The shutdown actor asks again.
        if vms and not self._terminations.full:
            self._ending.update(vm.id for vm in vms)
            self._terminations.call(partial(self._port.terminate, vms), partial(self._on_terminated, vms))

    def _on_terminated(self, vms: list[Vm], outcome: NodeManagerError | None) -> None:
        self._ending.difference_update(vm.id for vm in vms)
        self.daemon.tell(m.Trouble.of(f"terminating in cloud {self.cloud}", outcome, "terminate_errors"))
        if outcome is None:
            self.daemon.tell(m.Released(vms))
        self.refresh()
