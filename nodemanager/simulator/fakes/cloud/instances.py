"""The life cycle of the modelled cloud's VMs, and the listing, which may lag behind them."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from nodemanager.model.ports import Clock
from nodemanager.model.vms import ReasonCode, Vm, VmState
from nodemanager.simulator.fakes.cloud.state import Faults, Instance
from nodemanager.simulator.fakes.slurm.cluster import ModelCluster
from nodemanager.simulator.fakes.slurm.state import Agent
from nodemanager.simulator.fakes.watchers import Watchers

BootTime = float | Callable[[Random], float]
"""The seconds from a launch until the node joins: a constant, or a function that draws them for each VM."""
PENDING_SHARE = 0.2
"""The share of the boot time during which a VM is listed as pending."""
TERMINATED_LISTED_S = 3600.0
_LISTING_DIALS = ("listing_fails", "listing_empty", "unlisted", "expired_credentials", "throttled")


class ModelInstances:
    """The VMs of one modelled cloud, and the faults that a test can inflict on them."""

    def __init__(self, name: str, clock: Clock, scheduler: ModelCluster, random: Random) -> None:
        self.name = name
        self.boot_time: BootTime = 0.0
        self.termination_time = 0.0
        self.faults = Faults()
        self.fired: Counter[str] = Counter()
        """The number of times that each fault took effect."""
        self.instances: list[Instance] = []
        """Every VM that has ever existed."""
        self.alive: dict[str, Instance] = {}
        """The VMs that are not yet gone, by id."""
        self._clock = clock
        self._scheduler = scheduler
        self._random = random
        self._ids = itertools.count(1)
        self._listed: dict[str, Vm] = {}
        self._listing: tuple[Vm, ...] | None = None
        self._watchers = Watchers(clock)

    def set_faults(self, **dials: Any) -> None:
        """Set the named dials of `Faults`, and leave the others as they are."""
        old, self.faults = self.faults, replace(self.faults, **dials)
        if any(getattr(old, dial) != getattr(self.faults, dial) for dial in _LISTING_DIALS):
            self._listing_changed()

    def heal(self) -> None:
        self.faults = Faults()
        self._listing_changed()

    def bill(self) -> float:
        now = self._clock.monotonic()
        return sum(instance.cost(now) for instance in self.instances if instance.ours)

    def find(self, name: str) -> Instance:
        return next(instance for instance in reversed(self.instances) if instance.name == name)

    def add_vm(self, vm: Vm, price: float = 0.0, *, ours: bool = True, as_tagged: bool = False) -> Instance:
        """Add a VM that never joins the scheduler.

        Unless it is `ours`, it lacks our tag and is not listed. It names our scheduler, unless
        `as_tagged` keeps what `vm.scheduler` says.
        """
        if not as_tagged:
            vm = vm._replace(scheduler=self._scheduler.identify())
        vm = vm._replace(id=f"{self.name}-{next(self._ids):06}", launched_at=self._clock.unix_time())
        instance = self.alive[vm.id] = Instance(vm, price, self._clock.monotonic(), ours)
        self.instances.append(instance)
        self._publish(instance)
        return instance

    def vanish(self, name: str) -> None:
        """Delete the VM at once, without telling the daemon."""
        self._take_away(self.find(name), "vanished")

    def stop(self, name: str) -> None:
        """Halt the VM. It stays listed and billed."""
        self._stop(self.find(name), "stopped")

    def fail(self, name: str, state: VmState, code: ReasonCode, reason: str) -> None:
        """Stop or terminate the VM with a reason. A terminated one stays in listings for an hour."""
        instance = self.find(name)
        if instance.terminated is not None:
            return
        instance.vm = instance.vm._replace(reason=reason, reason_code=code)
        if state is VmState.TERMINATED:
            self._take_away(instance, "vanished")
            show, last = partial(self._show, instance), instance.changes + 1
            self._clock.call_later(
                self.faults.listing_lag, partial(show, last + 1, instance.vm._replace(state=state))
            )
            self._clock.call_later(TERMINATED_LISTED_S, partial(show, last + 2, None))
        else:
            self._stop(instance, "stopped")

    def show_as(self, name: str, state: VmState) -> None:
        """List the VM in another state, although it runs on."""
        self._set_state(self.find(name), state)

    def reclaim(self, name: str, notice: float = 120.0) -> None:
        """Take a VM back, as a spot market does, after `notice` seconds."""
        instance = self.find(name)
        if name in self._scheduler.agents:
            self._scheduler.give_notice(name)
        self._clock.call_later(notice, partial(self._take_away, instance, "reclaimed"))

    def _happens(self, fault: str) -> bool:
        """Draw whether the fault strikes now, and count it if so."""
        chance = getattr(self.faults, fault)
        happens = bool(chance) and self._random.random() < chance
        if happens:
            self.fired[fault.replace("_", " ")] += 1
        return happens

    def _boot(self, instance: Instance, agent: Agent) -> None:
        seconds = self.boot_time(self._random) if callable(self.boot_time) else self.boot_time
        instance.console = f"Booting {instance.name}\n"
        if instance.vm.size in self.faults.broken_sizes:
            self.fired["broken image"] += 1
            then = partial(self._fail_to_join, instance)
        elif self._happens("broken_image"):
            then = partial(self._fail_to_join, instance)
        elif self._happens("error_state"):
            then = partial(self._stop, instance, None)
        else:
            agent.invalid = self._happens("invalid_node")
            agent.sick = self._happens("sick_node")
            agent.reachable = not self._happens("firewalled")
            then = partial(self._join, instance, agent)
        self._clock.call_later(seconds * PENDING_SHARE, partial(self._power_on, instance))
        instance.boot = self._clock.call_later(seconds, then)

    def _power_on(self, instance: Instance) -> None:
        if instance.vm.state is VmState.PENDING:
            self._set_state(instance, VmState.RUNNING)

    def _fail_to_join(self, instance: Instance) -> None:
        instance.console += "slurmd: command not found\n"

    def _join(self, instance: Instance, agent: Agent) -> None:
        instance.ready = self._clock.monotonic()
        instance.console += "slurmd started\n"
        self._scheduler.join(instance.name, agent)

    def _power_off(self, instance: Instance, state: VmState, cause: str) -> None:
        if instance.boot:
            instance.boot.cancel()
            instance.boot = None
        if instance.ready is not None:
            self._scheduler.kill_agent(instance.name, cause)
        self._set_state(instance, state)

    def _stop(self, instance: Instance, fault: str | None) -> None:
        if instance.vm.state in (VmState.PENDING, VmState.RUNNING):
            if fault:
                self.fired[f"VM {fault}"] += 1
            self._power_off(instance, VmState.STOPPED, "stopped")

    def _take_away(self, instance: Instance, fault: str) -> None:
        if instance.terminated is None:
            self.fired[f"VM {fault}"] += 1
            self._shut_down(instance, fault, 0.0 if fault == "vanished" else self.termination_time)

    def _shut_down(self, instance: Instance, cause: str, seconds: float) -> None:
        instance.terminated, instance.was_reclaimed = self._clock.monotonic(), cause == "reclaimed"
        if instance.reclaim:
            instance.reclaim.cancel()
        self._power_off(instance, VmState.TERMINATING, cause)
        self._clock.call_later(seconds, partial(self._delete, instance))

    def _delete(self, instance: Instance) -> None:
        instance.gone = self._clock.monotonic()
        del self.alive[instance.vm.id]
        self._publish(instance)

    def _set_state(self, instance: Instance, state: VmState) -> None:
        instance.vm = instance.vm._replace(state=state)
        self._publish(instance)

    def _publish(self, instance: Instance) -> None:
        """Show the VM's present state in listings, now or after `listing_lag`."""
        if not instance.ours:
            return
        instance.changes += 1
        show = partial(self._show, instance, instance.changes, instance.vm if instance.gone is None else None)
        if self.faults.listing_lag:
            self.fired["listing lag"] += 1
            self._clock.call_later(self.faults.listing_lag, show)
        else:
            show()

    def _show(self, instance: Instance, change: int, vm: Vm | None) -> None:
        if change > instance.changes_listed:
            instance.changes_listed = change
            if vm:
                self._listed[vm.id] = vm
            else:
                self._listed.pop(instance.vm.id, None)
            self._listing_changed()

    def _listing_changed(self) -> None:
        self._listing = None
        self._watchers.wake()
