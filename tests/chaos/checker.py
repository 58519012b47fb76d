"""Checks the daemon's promises against the true state of the modelled site.

The checker imports nothing from the policy, the core or the actors. No daemon can act on what it has not been
told, so each check says what it excuses. Nothing else is excused. Promise 2 is checked in demand.py, promise
3 in limits.py, and promises 9 to 12 in outcomes.py.
"""

import math
from typing import NamedTuple

from nodemanager.model.records import Kind
from nodemanager.model.snapshot import DrainState, Evict, NodeReport, Remove, SetDown, SetDrainState
from nodemanager.model.vms import VmState
from tests.chaos.demand import DemandChecks
from tests.chaos.faults import ADMIN_REASON
from tests.chaos.limits import LaunchChecks
from tests.chaos.outcomes import OutcomeChecks

OUR_DOING = ("terminated", "set down")
FINAL_STATES = (DrainState.RETIRING, DrainState.TERMINATING, DrainState.INTERRUPTED)
STAYING_STATES = (DrainState.OPEN, DrainState.CORDONED, DrainState.IDLE, DrainState.LIMIT)
LEAK_SLACK_S = 1200.0
"""The time allowed for polls, back-offs, and the 400 s that Slurm takes to give up on a node."""


class Violation(NamedTuple):
    """One broken promise: which, when, and how."""

    promise: int | str
    at_mono: float
    what: str

    def __str__(self):
        return f"promise {self.promise} broken at {self.at_mono:.2f} s: {self.what}"


class Checker:
    """Receives every read, decision and call of the daemon, and collects the violations."""

    def __init__(self, world):
        self.world = world
        self.violations = []
        self.termination_accepted = set()
        """The names of the VMs whose termination a cloud has accepted."""
        self.wrongly_unlisted = set()
        """The names of the VMs that had joined and still ran when a listing lacked them."""
        self.steered = {}
        """What the daemon last asked to be added to waiting jobs."""
        self.limits, self.demand = LaunchChecks(self), DemandChecks(self)
        self.outcomes = OutcomeChecks(self)
        self._kills_seen = 0
        self._tokens = {}
        self._set_terminating_by = {}
        self._useless_since = {}
        self._next_leak_check_mono = 0.0

    def broken(self, promise, what):
        self.violations.append(Violation(promise, self.world.now, what))

    def step(self):
        """Check promise 1: the daemon kills no job. Also check the limits and, once a minute, for leaks.

        Excused: a node that an administrator undrained after the call to terminate it was made, and the
        eviction of a job that cannot move from a node that an operator retired.
        """
        killed = self.world.scheduler.killed
        for kill in killed[self._kills_seen :]:
            if kill.cause in OUR_DOING and kill.node not in self.world.undrained_too_late:
                self.broken(1, f"job {kill.job} died because {kill.node} was {kill.cause}")
            elif kill.cause == "evicted" and kill.node not in self.world.retired:
                self.broken(1, f"job {kill.job}, which cannot move, was evicted from {kill.node}")
        self._kills_seen = len(killed)
        self.limits.step()
        self.outcomes.each_step()
        if self.world.now >= self._next_leak_check_mono:
            self._next_leak_check_mono = self.world.now + 60
            self._check_leaks()
            self.outcomes.each_minute()

    def told(self, cloud, reading):
        """Note a read that has reached the daemon: a cloud's listing or, if `cloud` is None, a snapshot."""
        if cloud is None:
            self.demand.told(reading.value)
            return
        listed = {vm.name for vm in reading.value}
        self.limits.told(cloud, listed, reading.read_mono)
        self.wrongly_unlisted.update(
            vm.name for vm in self.world.clouds[cloud].alive.values() if vm.name not in listed and vm.ready
        )

    def decided(self, decision):
        """Note a decision from the log. Only its time is used: its reason is never taken as evidence."""
        if decision.kind is Kind.LAUNCH:
            self.limits.admitted(decision.nodes)
        elif decision.kind is Kind.TERMINATE:
            for name in decision.nodes:
                self.demand.terminating(name)
        elif decision.kind is Kind.GONE:
            self.outcomes.forgotten(*decision.nodes)

    def launching(self, cloud, request):
        """Check promise 7: a token is never used for two different launches."""
        launch = cloud.name, request.offer, request.zone, request.count
        if self._tokens.setdefault(request.token, launch) != launch:
            self.broken(7, f"token {request.token} was used again with other parameters")
        self.limits.launching(cloud.name, request)

    def steering(self, observer, jobs):
        """Check promise 5: without `steer_jobs`, no job is kept to a size or a market."""
        self.steered = jobs
        narrowed = [job for job, steering in jobs.items() if steering.sizes or steering.spot is not None]
        if narrowed and not any(pool.steer_jobs for pool in observer.settings.pools.values()):
            self.broken(5, f"job {narrowed[0]} was steered, although no pool has steer_jobs")

    def terminating(self, observer, cloud, vm):
        """Check promises 1, 5 and 6 for a termination that is about to take effect."""
        instance = cloud.alive.get(vm.id)
        if instance is None or instance.terminated is not None:
            return
        known = observer.call[0]
        seen, node = known.snapshot.nodes.get(vm.name), self.world.scheduler.nodes.get(vm.name)
        # On Kubernetes a VM that is silent and not listed as running is terminated before its pods are ended.
        seems_dead = self.world.kubernetes and self._is_silent(node) and not self._is_listed_running(instance)
        if self.world.resumed_mono.get(vm.name, -math.inf) >= known.at_mono - observer.queue.fresh_for_s:
            self.world.undrained_too_late.add(vm.name)
        elif node and ((node.tasks and not seems_dead) or node.drain_state is DrainState.OPEN):
            self.broken(1, f"{vm.name} was terminated while it was {'busy' if node.tasks else 'not drained'}")
        elif node and node.binds_late:
            self.broken(1, f"{vm.name} was terminated while a job could still land on it")
        if seen and ((seen.busy and not seems_dead) or seen.drain_state is DrainState.OPEN):
            self.broken(1, f"{vm.name} was terminated although the last read showed it busy or undrained")
        is_theirs = seen and _is_the_administrators(seen) and not seems_dead
        if not instance.ours or (is_theirs and vm.name not in self.world.retired):
            self.broken(5, f"{vm.name} was terminated, and is not ours to touch")
        if not known.scheduler_is_fresh or cloud.name not in known.fresh_clouds:
            self.broken(6, f"{vm.name} was terminated on stale data")
        self._check_boot_deadline(observer, instance)

    def changing(self, observer, change):
        """Check a change to a node that is about to take effect in the scheduler."""
        node = self.world.scheduler.nodes.get(change.node)
        if node is None or not self.world.scheduler.up:
            return
        self._check_ownership(observer, change, node)
        match change:
            case SetDrainState(drain_state=DrainState.OPEN) if (
                node.drain_state in FINAL_STATES or self._is_known_terminating(node, observer)
            ):
                self.broken(7, f"{node.name} was undrained while it was shutting down")
            case SetDrainState(drain_state=DrainState.TERMINATING):
                self._check_startup_deadline(node)
                self._set_terminating_by[node.name] = observer
            case SetDown() if self.world.kubernetes and self._may_still_run(node):
                self.broken(1, f"the pods of {node.name} were force-deleted while its VM ran")
            case Evict() if node.drain_state in STAYING_STATES:
                self.broken(1, f"jobs were evicted from {node.name}, which does not have to go")
            case SetDrainState(drain_state=DrainState.IDLE) if observer is self.world.observer:
                self.demand.drained(node.name)
            case Remove() if node.agent.death is None and not self._seems_gone(node):
                self.broken(6, f"{node.name} was removed as gone, and its VM runs")

    def _may_still_run(self, node):
        """Excused: the cloud has accepted the VM's termination and no longer lists it, but runs it on."""
        said_to_be_gone = node.name in self.termination_accepted and not self.limits.is_listed(node.name)
        return node.agent.death is None and not said_to_be_gone

    def _is_listed_running(self, instance):
        return self.limits.is_listed(instance.name) and instance.vm.state is not VmState.STOPPED

    def _is_silent(self, node):
        return node is None or node.agent.death is not None or not node.responding

    def _is_known_terminating(self, node, observer):
        """Return whether this daemon must know that the node is terminating, and so never undrain it.

        Excused from promise 7: a node of which neither the drain state nor the journal says so.
        """
        return (
            self._set_terminating_by.get(node.name) is observer or node.name in observer.recalled_terminating
        )

    def _check_ownership(self, observer, change, node):
        """Check promise 5: the daemon changes no node that it did not boot, or that is drained or held by
        others.

        Excused: clearing away a node whose machine is dead or seems gone; a drain or hold that came after the
        last read; an operator's own `retire`; and draining a held node whose VM is missing, or undraining it
        again.
        """
        if node.name not in self.world.names_of_ours():
            self.broken(5, f"{change} touches a node that we did not boot")
        seen = observer.call[0].snapshot.nodes.get(node.name)
        if isinstance(change, SetDrainState):
            drains = change.drain_state not in (DrainState.OPEN, DrainState.LOST)
            held = node.held_until is not None and seen and seen.held_until is not None
            forbidden = (node.reason == ADMIN_REASON and not node.agent.invalid) or (drains and held)
        else:
            theirs = _is_the_administrators(node) and seen and _is_the_administrators(seen)
            alive = node.agent.death is None and not self._seems_gone(node)
            forbidden = isinstance(change, SetDown | Remove | Evict) and theirs and alive
        if forbidden and node.name not in self.world.retired:
            self.broken(5, f"{change} touches a node that an administrator drained or holds")

    def _seems_gone(self, node):
        """Return whether the daemon may believe that an unlisted VM is gone, although its agent runs.

        Promise 6 forbids that, with two excuses: the VM was being terminated anyway; or the node is empty and
        has been unlisted for `boot_timeout` (a minute, if probes never reach it).
        """
        if self.limits.is_listed(node.name):
            return False
        doomed = node.name in self.termination_accepted or node.drain_state is DrainState.TERMINATING
        return doomed or (not node.tasks and self.limits.long_unlisted(node.name, node.agent.reachable))

    def _check_boot_deadline(self, observer, instance):
        """Check promise 6: whatever the wall clock does, a booting VM gets all of `boot_timeout`.

        Excused: a budget, which may no longer pay for the VM's first job; and listings that have lacked the
        VM for so long that it would otherwise be forgotten.
        """
        policy = self.world.policy_for(instance)
        booting = instance.ready is None and instance.vm.state is not VmState.STOPPED
        age = self.world.now - instance.launched
        given_up = not self.limits.is_listed(instance.name) and self.limits.long_unlisted(
            instance.name, False
        )
        if policy and booting and not self.world.had_budget and not given_up and age < policy.boot_timeout:
            self.broken(6, f"{instance.name} was terminated while it booted, after only {age:.0f} s")

    def _check_startup_deadline(self, node):
        """Check promise 6: a node that awaits its DaemonSets or GPUs gets all of `boot_timeout` too.

        Excused: its machine has died, a listing has lacked it, it was terminating before it registered, or it
        has reached `max_age`, which counts from the decision to launch.
        """
        if node.drain_state is not DrainState.STARTUP or not node.awaits or node.agent.death:
            return
        if (
            self.world.had_budget
            or node.name in self.wrongly_unlisted
            or node.name in self._set_terminating_by
        ):
            return
        instance = self.world.instance(node.name)
        policy, age = self.world.policy_for(instance), self.world.now - instance.launched
        if policy is None or (policy.max_age and age + self.world.wall_gained_s >= policy.max_age - 60):
            return
        if age < policy.boot_timeout:
            self.broken(6, f"{node.name} was given up while it awaited {node.awaits}, after only {age:.0f} s")

    def _check_leaks(self):
        """Check promise 4: no VM or node stays useless for long. Only time without any fault counts.

        While a job waits that never starts, such a VM is a breach of promise 10.
        """
        world, nodes = self.world, self.world.scheduler.nodes
        alive = {vm.name: vm for vm in world.alive}
        useless = [name for name, vm in alive.items() if not self._serves(vm, nodes.get(name))]
        useless += [name for name in nodes if name not in alive and name in world.names_of_ours()]
        self._useless_since = {name: self._useless_since.get(name, world.now) for name in sorted(useless)}
        for name, since in self._useless_since.items():
            if world.now - max(since, world.calm_since_mono) > self._longest_wait_s():
                what = "is billed and serves nobody" if name in alive else "is in the scheduler with no VM"
                is_for_a_stuck_job = name in alive and any(
                    task.array.stalled and not task.outcome for task in world.scheduler.tasks.values()
                )
                self.broken(10 if is_for_a_stuck_job else 4, f"{name} {what}, since {since:.0f} s")

    def _serves(self, vm, node):
        if node is None:
            return False
        if _is_the_administrators(node) or any(task.timer for task in node.tasks):
            return True
        pool = self.world.settings.pools.get(vm.vm.pool)
        wanted = self.world.scheduler.snapshot().waiting or (pool and (pool.min_nodes or pool.schedule))
        return bool(wanted) and node.in_service and not node.completing

    def _longest_wait_s(self):
        settings = self.world.settings
        policies = [settings.policy, *(pool.policy for pool in settings.pools.values())]
        return LEAK_SLACK_S + max(
            max(p.boot_timeout, p.max_unused, p.completing_timeout + p.repair_pause) for p in policies
        )


def _is_the_administrators(node):
    """Return whether an administrator has drained or held the node.

    A node whose registration was refused does not count as drained, because its reason cannot be told from
    Slurm's own.
    """
    invalid = node.invalid if isinstance(node, NodeReport) else node.agent.invalid
    return (node.reason == ADMIN_REASON and not invalid) or node.held_until is not None
