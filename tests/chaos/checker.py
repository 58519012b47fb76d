"""Tests the promises against the world's truth. It imports nothing from the policy or the actors.

No daemon can act on what it has not been told, so each check says what it excuses. Nothing else is excused.
Promise 2 is in wanted.py, and promise 3 in limits.py.
"""

import math
from typing import NamedTuple

from nodemanager.model.records import Kind
from nodemanager.model.snapshot import DrainState, NodeReport, Remove, SetDown, SetDrainState
from nodemanager.model.vms import VmState
from tests.chaos.faults import ADMIN_REASON
from tests.chaos.limits import Limits
from tests.chaos.wanted import Wanted

OUR_DOING = ("terminated", "set down")
FINAL_STATES = (DrainState.RETIRING, DrainState.TERMINATING, DrainState.INTERRUPTED)
LEAK_SLACK = 1200.0
"""For polls, back-offs, and the 400 s that Slurm takes to give up on a node."""


class Violation(NamedTuple):
    promise: int | str
    at: float
    what: str

    def __str__(self):
        return f"promise {self.promise} broken at {self.at:.2f} s: {self.what}"


class Checker:
    def __init__(self, world):
        self.world = world
        self.violations = []
        self.released = set()
        """Names whose termination a cloud has accepted."""
        self.slandered = set()
        """Names of VMs that ran while a listing lacked them, though an earlier one had them."""
        self.limits, self.wanted = Limits(self), Wanted(self)
        self._kills_seen = 0
        self._tokens = {}
        self._condemned = {}
        self._useless_since = {}
        self._next_leak_check = 0.0

    def broken(self, promise, what):
        self.violations.append(Violation(promise, self.world.now, what))

    def step(self):
        """Promise 1: no job dies by our doing. Excused: a node that an administrator opened again after
        the call to terminate it was made."""
        killed = self.world.scheduler.killed
        for kill in killed[self._kills_seen :]:
            if kill.cause in OUR_DOING and kill.node not in self.world.reopened_too_late:
                self.broken(1, f"job {kill.job} died because {kill.node} was {kill.cause}")
        self._kills_seen = len(killed)
        self.limits.step()
        if self.world.now >= self._next_leak_check:
            self._next_leak_check = self.world.now + 60
            self._check_leaks()

    def told(self, cloud, sight):
        if cloud is None:
            self.wanted.told(sight.value)
            return
        listed = {vm.name for vm in sight.value}
        self.limits.told(cloud, listed, sight.read_at)
        self.slandered.update(
            vm.name for vm in self.world.clouds[cloud].alive.values() if vm.name not in listed and vm.ready
        )

    def decided(self, decision):
        """The log gives the instant of a decision. Its reason is never taken as evidence."""
        if decision.kind is Kind.LAUNCH:
            self.limits.admitted(decision.nodes)
        elif decision.kind is Kind.TERMINATE:
            for name in decision.nodes:
                self.wanted.condemned(name)

    def launching(self, cloud, request):
        """Promise 7: a token is never used for two different launches."""
        launch = cloud.name, request.offer, request.zone, request.count
        if self._tokens.setdefault(request.token, launch) != launch:
            self.broken(7, f"token {request.token} was used again with other parameters")
        self.limits.launching(cloud.name, request)

    def terminating(self, witness, cloud, vm):
        instance = cloud.alive.get(vm.id)
        if instance is None or instance.terminated is not None:
            return
        known = witness.call[0]
        seen, node = known.snapshot.nodes.get(vm.name), self.world.scheduler.nodes.get(vm.name)
        if self.world.resumed_at.get(vm.name, -math.inf) >= known.at - witness.queue.shelf_life:
            self.world.reopened_too_late.add(vm.name)
        elif node and (node.tasks or node.drain_state is DrainState.OPEN):
            self.broken(1, f"{vm.name} was terminated while it was {'busy' if node.tasks else 'open'}")
        if seen and (seen.busy or seen.drain_state is DrainState.OPEN):
            self.broken(1, f"{vm.name} was terminated although the last read showed it busy or open")
        if not instance.ours or (seen and _is_the_administrators(seen) and vm.name not in self.world.retired):
            self.broken(5, f"{vm.name} was terminated, and is not ours to touch")
        if not known.scheduler_is_fresh or cloud.name not in known.fresh_clouds:
            self.broken(6, f"{vm.name} was terminated on stale data")
        self._check_boot_deadline(witness, instance)

    def changing(self, witness, change):
        node = self.world.scheduler.nodes.get(change.node)
        if node is None or not self.world.scheduler.up:
            return
        self._check_ownership(witness, change, node)
        match change:
            case SetDrainState(drain_state=DrainState.OPEN) if (
                node.drain_state in FINAL_STATES or self._was_condemned(node, witness)
            ):
                self.broken(7, f"{node.name} was opened again on its way out")
            case SetDrainState(drain_state=DrainState.TERMINATING):
                self._condemned[node.name] = witness
            case SetDrainState(drain_state=DrainState.IDLE) if witness is self.world.witness:
                self.wanted.drained(node.name)
            case Remove() if node.agent.death is None and not self._seems_gone(node):
                self.broken(6, f"{node.name} was removed as gone, and its VM runs")

    def _was_condemned(self, node, witness):
        """Promise 7: such a node is never opened again. Excused: neither its mark nor the journal says so."""
        return self._condemned.get(node.name) is witness or node.name in witness.recalled_condemned

    def _check_ownership(self, witness, change, node):
        """Promise 5. Excused: clearing away a node whose machine is dead or seems gone; a drain or hold
        that came after the last read; an operator's own `retire`; and closing a held node whose VM is
        missing, or opening it again."""
        if node.name not in self.world.names_of_ours():
            self.broken(5, f"{change} touches a node that we did not boot")
        seen = witness.call[0].snapshot.nodes.get(node.name)
        if isinstance(change, SetDrainState):
            closes = change.drain_state not in (DrainState.OPEN, DrainState.LOST)
            held = node.held_until is not None and seen and seen.held_until is not None
            trespass = (node.reason == ADMIN_REASON and not node.agent.invalid) or (closes and held)
        else:
            theirs = _is_the_administrators(node) and seen and _is_the_administrators(seen)
            alive = node.agent.death is None and not self._seems_gone(node)
            trespass = isinstance(change, SetDown | Remove) and theirs and alive
        if trespass and node.name not in self.world.retired:
            self.broken(5, f"{change} touches a node that an administrator drained or holds")

    def _seems_gone(self, node):
        """Promise 6: a listing that lacks a VM is not believed while its agent answers. Excused: it was
        being terminated anyway; or it is empty, and has been unlisted for `boot_timeout` (a minute, if
        probes never reach it)."""
        if self.limits.is_listed(node.name):
            return False
        doomed = node.name in self.released or node.drain_state is DrainState.TERMINATING
        return doomed or (not node.tasks and self.limits.long_unlisted(node.name, node.agent.reachable))

    def _check_boot_deadline(self, witness, instance):
        """Promise 6: whatever the wall clock does, a booting VM gets all of `boot_timeout`."""
        policy = self.world.policy_for(instance)
        booting = instance.ready is None and instance.vm.state is not VmState.STOPPED
        if policy and booting and (age := self.world.now - instance.launched) < policy.boot_timeout:
            self.broken(6, f"{instance.name} was terminated while it booted, after only {age:.0f} s")

    def _check_leaks(self):
        """Promise 4. Its clocks run only while no fault is on and the daemon is left to run."""
        world, nodes = self.world, self.world.scheduler.nodes
        alive = {vm.name: vm for vm in world.alive}
        useless = [name for name, vm in alive.items() if not self._serves(vm, nodes.get(name))]
        useless += [name for name in nodes if name not in alive and name in world.names_of_ours()]
        self._useless_since = {name: self._useless_since.get(name, world.now) for name in sorted(useless)}
        for name, since in self._useless_since.items():
            if world.now - max(since, world.calm_since) > self._longest_wait():
                what = "is billed and serves nobody" if name in alive else "is in the scheduler with no VM"
                self.broken(4, f"{name} {what}, since {since:.0f} s")

    def _serves(self, vm, node):
        if node is None:
            return False
        if _is_the_administrators(node) or any(task.timer for task in node.tasks):
            return True
        pool = self.world.settings.pools.get(vm.vm.pool)
        wanted = self.world.scheduler.snapshot().waiting or (pool and pool.min_nodes)
        return bool(wanted) and node.in_service and not node.completing

    def _longest_wait(self):
        settings = self.world.settings
        policies = [settings.policy, *(pool.policy for pool in settings.pools.values())]
        return LEAK_SLACK + max(max(p.boot_timeout, p.completing_timeout + p.repair_pause) for p in policies)


def _is_the_administrators(node):
    """Not a node whose registration was refused: its reason cannot be told from Slurm's own."""
    invalid = node.invalid if isinstance(node, NodeReport) else node.agent.invalid
    return (node.reason == ADMIN_REASON and not invalid) or node.held_until is not None
