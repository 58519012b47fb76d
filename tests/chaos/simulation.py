"""One seed's run: a storm of work and faults, then calm until all the work is done and the fleet is empty."""

import logging
import math
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from random import Random

from nodemanager import app
from nodemanager.core.events import ReleaseNode, ResumePools
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.machines import Machine, Resources, gpus, size_feature
from nodemanager.model.snapshot import DrainState, SetDrainState, SetHold
from nodemanager.simulator.fakes.slurm.fit import grant
from nodemanager.simulator.world import World
from tests.chaos import scenario
from tests.chaos.checker import Checker
from tests.chaos.faults import FAULTS, draw_faults
from tests.chaos.witness import CloudTap, JournalTap, SchedulerTap, Witness

PROGRESS = "of progress"
"""Once the faults stop, every possible job runs and the fleet empties."""
RESTART_WITHIN = 20.0
PATIENCE = 48 * 3600.0
"""Back-offs reach six hours, and two nodes may have to work off the whole queue."""


class Simulation(World):
    def __init__(self, seed, *, faults=None, jumps=True, instant_calls=False, narrate=None):
        """`faults` names the only kinds to use. `narrate` is told of all that is done to the world."""
        random = Random(seed)
        super().__init__(scenario.draw_settings(random), seed, **scenario.draw_site(random))
        self.seed, self.jumps = seed, jumps
        self.narrate = narrate or (lambda line: None)
        self.checker = Checker(self)
        self.witness = None
        self.fired = Counter()
        self.racing = self.fragile = None
        self.journal_fails = False
        self.resumed_at, self.reopened_too_late = {}, set()
        self.retired = set()
        self.calls = 0
        self.wall_gained = self.calm_since = 0.0
        self._instant_calls = instant_calls
        self._dice = Random(f"{seed} dice")
        self._faults_on = 0
        self._settings_so_far = [self.settings]
        self._script(random, faults)

    def _script(self, random, faults):
        self.latencies = scenario.draw_latencies(random)
        if random.random() < 0.2:
            self.add_static_node("static-1", cpus=2, memory_mib=4096)
        if random.random() < 0.2:
            self.add_foreign_vm("another-abc-0")
        jobs = list(scenario.draw_jobs(random, self.settings))
        for at, job in jobs:
            self.loop.call_at(at, partial(self._arrive, job))
        self._storm_ends = scenario.STORM
        for index, (at, seconds, name) in enumerate(draw_faults(random, [at for at, _ in jobs], faults)):
            self.loop.call_at(at, partial(self._begin, name, seconds, Random(f"{self.seed} fault {index}")))
            self._storm_ends = max(self._storm_ends, at + seconds + 2 * RESTART_WITHIN)

    def run(self):
        """The violations at the first instant that has any."""
        with _hearing(self.checker.decided):
            self.start()
            self._run_checked(self._storm_ends, lambda: False)
            if not self.checker.violations:
                self._heal()
            if not self._run_checked(self.now + PATIENCE, self._is_done) and not self.checker.violations:
                left = [task.id for task in self._possible_tasks()], [vm.name for vm in self.alive]
                self.checker.broken(
                    PROGRESS, "long after the faults, jobs {} and VMs {} remain".format(*left)
                )
            self.kill()
        return self.checker.violations

    def all_fired(self):
        return sum((cloud.fired for cloud in self.clouds.values()), self.fired + self.scheduler.fired)

    def _run_checked(self, until, done):
        look_at = self.now
        while self.now < until and not self.checker.violations:
            self.loop.run_until(min(self.loop.next_due(), until, look_at))
            self.checker.step()
            if self.now >= look_at:
                look_at += 120
                if done():
                    return True
        return False

    # What is done to the world

    def _arrive(self, job):
        self.narrate(f"job {self.submit(**job)[0].id} arrives: {job}")

    def _begin(self, name, seconds, random):
        self.narrate(f"fault {name} begins")
        self._faults_on, self.calm_since = self._faults_on + 1, math.inf
        self.loop.call_later(seconds, partial(self._end, name, FAULTS[name](self, random)))

    def _end(self, name, undo):
        if undo:
            self.narrate(f"fault {name} ends")
            undo()
        self._faults_on -= 1
        if not self._faults_on:
            self.calm_since = self.now

    def _heal(self):
        self.narrate("the faults are over")
        self.steer(ResumePools(by="operator"))
        for name in sorted(self.names_of_ours()):
            self.steer(ReleaseNode(name, by="operator"))
        for node in list(self.scheduler.nodes.values()):
            if node.held_until is not None:
                self.scheduler.apply([SetHold(node.name, None)])

    def steer(self, command):
        if self.service:
            with suppress(NodeManagerError):
                return self.service.steer(command)
        return None

    def step_wall(self, seconds):
        self.loop.epoch += seconds
        self.wall_gained += max(seconds, 0)

    def race(self, moment, changes):
        """A job that suits a node arrives at the worst instant: just before its drain, or just after."""
        for change in changes if self.racing == moment and self.scheduler.up else ():
            closes = isinstance(change, SetDrainState) and change.drain_state in (
                DrainState.CORDONED,
                DrainState.IDLE,
                DrainState.RETIRING,
            )
            if closes and self._dice.random() < 0.6:
                self.fired[f"job arrives just {moment} a drain"] += 1
                self._arrive({"runtime": self._dice.choice([0.5, 100]), "user": "racer"})
                self.scheduler.schedule_now()

    def maybe_crash(self, call):
        if self.fragile == call and self.service and self._dice.random() < 0.4:
            self.fired[f"daemon killed in a call: {call}"] += 1
            self.narrate(f"the daemon is killed in a call: {call}")
            self.kill()
            self.loop.call_later(self._dice.uniform(0, RESTART_WITHIN), lambda: self.service or self.start())

    # The daemon

    def ports(self):
        self._settings_so_far.append(self.settings)
        witness = self.witness = Witness(self, self.checker)
        clouds = {name: CloudTap(witness, cloud) for name, cloud in self.clouds.items()}
        return app.Ports(SchedulerTap(witness, self.scheduler), clouds, JournalTap(witness, self.journal))

    def latency(self, lane):
        before, after = (0.0, 0.0) if self._instant_calls else super().latency(lane)
        self.calls += 1
        self.witness.calling(lane, before, after)
        return before, after

    # The truth, for the checker

    def names_of_ours(self):
        return {vm.name for vm in self.instances}

    def instance(self, name):
        return next(vm for vm in self.instances if vm.name == name)

    def taken_away(self):
        return {vm.name for vm in self.instances if vm.terminated is not None}

    def long_gone(self):
        return {vm.name for vm in self.instances if vm.gone is not None and vm.gone < self.now - 1000}

    def shortest_boot_timeout(self):
        pools = (pool for settings in self._settings_so_far for pool in settings.pools.values())
        return min(pool.policy.boot_timeout for pool in pools)

    def policy_for(self, vm):
        """None if an operator has retired it, or its size has been missing from the file at any time."""
        if vm.name in self.retired:
            return None
        pools = [settings.pools.get(vm.vm.pool) for settings in self._settings_so_far]
        market = "spot" if vm.vm.spot else "on_demand"
        on_offer = all(pool and vm.vm.size in pool.sizes and market in pool.markets for pool in pools)
        return pools[-1].policy if on_offer else None

    def _is_done(self):
        if any(self._possible_tasks()):
            return False
        alive = self.alive
        floors = Counter({name: pool.min_nodes for name, pool in self.settings.pools.items()})
        nodes = self.names_of_ours().intersection(self.scheduler.nodes)
        return Counter(vm.vm.pool for vm in alive) <= floors and nodes == {vm.name for vm in alive}

    def _possible_tasks(self):
        for task in self.scheduler.tasks.values():
            if not task.outcome and (task.running or (not task.array.stalled and self._could_buy(task))):
                yield task

    def _could_buy(self, task):
        """Whether enough VMs of some one size would run it, within the limits.

        No GPUs are bought for it while a size without them fits, even if a limit forbids enough of those.
        """
        component, limits = task.array.job.shape[0], self.settings.limits
        allowed = {False: [], True: []}
        for pool in self.settings.pools.values():
            for name, size in pool.sizes.items():
                scaling = min(pool.policy.memory_scaling, self._memory_scaling or 1)
                capacity = Resources(size.cpus, int(size.memory * scaling), gpus(size.gpus))
                features = frozenset([size_feature(name), *pool.features])
                machine = self.scheduler.in_partitions(Machine(capacity, 1 + pool.whole_cores, 0, features))
                nodes = max(
                    [
                        component.min_nodes,
                        *(math.ceil(each.tasks / size.cpus) for each in component.task_groups),
                    ]
                )
                if grant(component, machine, capacity):
                    within = (
                        nodes <= (section.max_nodes or nodes)
                        and nodes * size.price <= (section.max_price_per_hour or math.inf)
                        for section in (limits, pool)
                    )
                    allowed[size.gpus > 0].append(all(within))
        return any(allowed[False] or allowed[True])


class _Listener(logging.Handler):
    def __init__(self, hear):
        super().__init__()
        self._hear = hear

    def emit(self, record):
        if decision := getattr(record, "decision", None):
            self._hear(decision)


@contextmanager
def _hearing(hear):
    log, listener = logging.getLogger("nodemanager"), _Listener(hear)
    level, propagate = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(listener)
    try:
        yield
    finally:
        log.removeHandler(listener)
        log.setLevel(level)
        log.propagate = propagate
