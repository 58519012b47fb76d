"""Checks promises 9 to 12 and the budget by their outcomes, from the records of the modelled site."""

import math

from nodemanager.model.snapshot import Condition, DrainState
from tests.chaos.faults import ADMIN_REASON

BUDGET = "of the budget"
SLACK_S = 300.0
_SCHEDULER_DOWN = "the scheduler is down"
"""The time allowed for polls, drains and the call to terminate."""
LONGEST_AUTO_GRACE_S = 900.0
LONGEST_BOOT_S = 200.0
STUCK_JOBS_WATCHED_S = 12 * 3600.0
MOST_TRIES = 10
"""The tries that fit into that time if the wait doubles from the shortest `claim_timeout` of a scenario."""


class OutcomeChecks:
    """The checks that need no knowledge of what went wrong."""

    def __init__(self, checker):
        self._checker, self._world = checker, checker.world
        self._unused_since = {}
        self._wrong_since = {}
        self._demand_seen_mono = 0.0
        self._overdrawn_since = math.inf

    def each_step(self):
        """Keep two outages from counting as one, if the scheduler is up only between two minutes' checks."""
        if self._world.scheduler.up:
            self._wrong_since.pop(_SCHEDULER_DOWN, None)

    def each_minute(self):
        self._check_unused_vms()
        self._check_status()
        self._check_budget()

    def forgotten(self, name):
        """Check promise 11: a VM whose id the daemon knew is not forgotten without a call to terminate it."""
        world = self._world
        runs = any(vm.name == name and vm.terminated is None for vm in world.alive)
        if runs and name in world.observer.listed and name not in self._checker.termination_accepted:
            self._checker.broken(11, f"{name} was forgotten while its VM ran, with no call to terminate it")

    def check_stuck_jobs(self, jobs, since_mono):
        """Check promise 10, after a long time in which only so many jobs that never start have waited."""
        world = self._world
        bought = [vm for vm in world.instances if vm.gone is None or vm.gone > since_mono]
        billed_s = sum((vm.gone or world.now) - max(vm.launched, since_mono) for vm in bought)
        one_try_s = LONGEST_BOOT_S + SLACK_S + max(p.claim_timeout + _grace_s(p) for p in self._policies())
        if len(bought) > MOST_TRIES * jobs or billed_s > MOST_TRIES * jobs * one_try_s:
            self._checker.broken(
                10, f"{jobs} jobs that never start got {len(bought)} VMs for {billed_s:.0f} s"
            )

    def _check_unused_vms(self):
        """Check promise 9: a VM that has joined and has no job is terminated by its deadline.

        Excused: the time in which a job waited, which is promise 10's; `min_nodes`; a hold, a drain or a
        reservation for work; and the time of any fault that blinds the daemon or ties its hands.
        """
        world = self._world
        if any(not job.not_ready for job in world.scheduler.snapshot().waiting):
            self._demand_seen_mono = world.now
        unused = [vm for vm in world.alive if vm.terminated is None and self._is_unused(vm)]
        self._unused_since = {vm.name: self._unused_since.get(vm.name, world.now) for vm in unused}
        for vm in unused:
            ends = (task.end or 0 for task in world.scheduler.tasks.values() if vm.name in task.nodes)
            since = max(self._unused_since[vm.name], self._demand_seen_mono, world.calm_since_mono, *ends)
            if world.now - since > SLACK_S + max(_longest_unused_s(policy) for policy in self._policies()):
                self._checker.broken(9, f"{vm.name} has been billed without a job since {since:.0f} s")

    def _is_unused(self, vm):
        node, pool = self._world.scheduler.nodes.get(vm.name), self._world.settings.pools.get(vm.vm.pool)
        if node is None or node.tasks or node.completing or node.drain_state is DrainState.STARTUP:
            return False
        if pool and (pool.min_nodes or pool.schedule) and node.in_service:
            return False
        is_kept = node.held_until is not None or node.reason == ADMIN_REASON
        return not is_kept and node.condition is not Condition.RESERVED

    def _check_status(self):
        """Check promise 12: `status` lists a problem while something has plainly been wrong for a while."""
        world = self._world
        wrong = dict(self._what_is_wrong())
        self._wrong_since = {what: self._wrong_since.get(what, world.now) for what in wrong}
        for what, limit_s in wrong.items():
            since = max(self._wrong_since[what], world.observer.started)
            if world.service and world.now - since > limit_s and not world.problems():
                self._checker.broken(12, f"status says that nothing is wrong, although {what}")

    def _what_is_wrong(self):
        """Yield each thing that is wrong, with the time that the daemon may take to say so."""
        world = self._world
        if not world.scheduler.up:
            yield _SCHEDULER_DOWN, 170
        for vm in world.alive:
            node = world.scheduler.nodes.get(vm.name)
            if vm.name not in world.observer.listed or not self._checker.limits.is_listed(vm.name):
                continue
            if vm.name in self._checker.termination_accepted:
                if vm.terminated is None:
                    yield f"{vm.name} runs on after its termination", SLACK_S
            elif vm.ready is None and vm.terminated is None:
                if not world.wall_has_stepped:
                    yield f"{vm.name} has not joined", 2 * LONGEST_BOOT_S
            elif node and not node.tasks and not node.completing and node.condition is not Condition.NORMAL:
                yield f"{vm.name} can take no job", SLACK_S

    def _check_budget(self):
        """Check that no job starts on our VMs once the budget has been overdrawn for a while.

        Excused: a held node; a journal that was lost or a clock that stepped, which hide spending; and any
        fault that blinds the daemon.
        """
        world, budget = self._world, self._world.settings.limits.budget
        hidden = world.wall_has_stepped or world.fired["journal lost"] or world.fired["journal fails"]
        known = sum(cloud.bill() for cloud in world.clouds.values() if not cloud.fired)
        if not budget or hidden or world.fired["stray VM with our tag"] or known < 1.1 * budget + 0.1:
            self._overdrawn_since = math.inf
            return
        self._overdrawn_since = min(self._overdrawn_since, world.now)
        if world.now - max(self._overdrawn_since, world.calm_since_mono) > SLACK_S:
            for name, node in world.scheduler.nodes.items():
                if node.in_service and node.held_until is None and name in world.names_of_ours():
                    self._checker.broken(
                        BUDGET, f"{name} takes jobs although {known:.2f} of {budget} is spent"
                    )

    def _policies(self):
        settings = self._world.settings
        return [settings.policy, *(pool.policy for pool in settings.pools.values())]


def _grace_s(policy):
    idle_grace = LONGEST_AUTO_GRACE_S if policy.idle_grace == "auto" else policy.idle_grace
    return idle_grace + sum(policy.shutdown_windows)


def _longest_unused_s(policy):
    return max(policy.max_unused + sum(policy.shutdown_windows), _grace_s(policy), policy.repair_pause)
