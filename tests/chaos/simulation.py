"""Runs one seed: first jobs and faults, then no faults until all jobs are done and the fleet is empty."""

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
from nodemanager.model.snapshot import DrainState, Evict, Prepare, SetDrainState, SetHold
from nodemanager.reports.status import summary
from nodemanager.simulator.fakes.slurm.fit import grant
from nodemanager.simulator.world import World
from tests.chaos import scenario
from tests.chaos.checker import Checker
from tests.chaos.faults import FAULTS, KUBERNETES_FAULTS, NO_EXCUSE, draw_faults
from tests.chaos.observer import CloudTap, JournalTap, Observer, SchedulerTap
from tests.chaos.outcomes import STUCK_JOBS_WATCHED_S

PROGRESS = "of progress"
"""The name of one more promise: once the faults stop, every possible job runs and the fleet empties."""
KUBERNETES_EVERY = 3
"""One seed in so many runs on the model of Kubernetes, and the others on that of Slurm."""
RESTART_WITHIN_S = 20.0
MOST_DECISIONS_AT_ONCE = 300
PROGRESS_TIMEOUT_S = 48 * 3600.0
"""The time allowed for that. Back-offs reach six hours, and two nodes may have to run the whole queue."""


class Simulation(World):
    """A World whose settings, jobs and faults are drawn from a seed, and whose daemon the checker watches."""

    FAULTS = FAULTS | KUBERNETES_FAULTS
    MAY_BE_KUBERNETES = True

    def __init__(self, seed, *, faults=None, jumps=True, instant_calls=False, narrate=None):
        """Draw the run. `faults` names the only kinds to use, and `narrate` gets a line for each event."""
        random = Random(seed)
        self.kubernetes = self.MAY_BE_KUBERNETES and seed % KUBERNETES_EVERY == KUBERNETES_EVERY - 1
        settings = self.adapt(scenario.draw_settings(random))
        if self.kubernetes:
            settings = scenario.with_consolidation(settings, Random(f"{seed} consolidation"))
        super().__init__(settings, seed, kubernetes=self.kubernetes, **scenario.draw_site(random))
        if self.kubernetes:
            scenario.set_kubernetes_dials(self.scheduler, random)
        self.seed, self.jumps = seed, jumps
        self.narrate = narrate or (lambda line: None)
        self.checker = Checker(self)
        self.observer = None
        self.fired = Counter()
        self.reached = Counter()
        """The number of times that the daemon met each situation which only Kubernetes has."""
        self.racing = self.crashing_call = None
        self.journal_fails = self.wall_has_stepped = self.is_healed = False
        self.resumed_mono, self.undrained_too_late = {}, set()
        self.retired = set()
        self.calls = 0
        self._decisions_at = Counter()
        self.wall_gained_s = self.calm_since_mono = 0.0
        self._instant_calls = instant_calls
        self._dice = Random(f"{seed} dice")
        self._faults_on = 0
        self._settings_so_far = [self.settings]
        self._script(random, faults)

    def adapt(self, settings):
        """Return the settings that this kind of run uses in place of the drawn ones."""
        return settings

    def _script(self, random, faults):
        self.latencies = scenario.draw_latencies(random)
        if random.random() < 0.2:
            self.add_static_node("static-1", cpus=2, memory_mib=4096)
        if random.random() < 0.2:
            self.add_foreign_vm("another-abc-0")
        jobs = list(scenario.draw_jobs(random, self.settings))
        if self.kubernetes:
            jobs += scenario.draw_services(Random(f"{self.seed} services"))
        for at, job in jobs:
            self.loop.call_at(at, partial(self._arrive, job))
        self._faults_end_mono = scenario.ARRIVALS_S
        drawn = draw_faults(random, [at for at, _ in jobs], faults, kubernetes=self.kubernetes)
        for index, (at, seconds, name) in enumerate(drawn):
            self.loop.call_at(at, partial(self._begin, name, seconds, Random(f"{self.seed} fault {index}")))
            self._faults_end_mono = max(self._faults_end_mono, at + seconds + 2 * RESTART_WITHIN_S)

    def run(self):
        """Run the seed, and return the violations at the first instant that has any."""
        with _decisions_to(self._decided):
            self.start()
            while self.now < self._faults_end_mono and not self.checker.violations:
                self._run_checked(self._faults_end_mono, lambda: False)
            if not self.checker.violations:
                self._heal()
            if (
                not self._run_checked(self.now + PROGRESS_TIMEOUT_S, self._is_done)
                and not self.checker.violations
            ):
                left = [task.id for task in self._possible_tasks()], [vm.name for vm in self.alive]
                self.checker.broken(
                    PROGRESS, "long after the faults, jobs {} and VMs {} remain".format(*left)
                )
            self._watch_stuck_jobs()
            self.kill()
        return self.checker.violations

    def _decided(self, decision):
        self._decisions_at[self.now] += 1
        assert self._decisions_at[self.now] < MOST_DECISIONS_AT_ONCE, f"the daemon loops: {decision.line}"
        self.checker.decided(decision)

    def _watch_stuck_jobs(self):
        """If jobs that never start are left, run on with a few restarts, and check what they have cost."""
        stuck = [task for task in self.scheduler.tasks.values() if task.array.stalled and not task.outcome]
        has_min_nodes = any(pool.min_nodes or pool.schedule for pool in self.settings.pools.values())
        if not stuck or has_min_nodes or self.checker.violations:
            return
        # A job that no size fits has its own cost: the rechecks of a size that once came up too small.
        for task in list(self.scheduler.tasks.values()):
            if not task.array.stalled:
                self.scheduler.cancel(task)
        began_mono = self.now
        for _ in range(12):
            self.run_for(STUCK_JOBS_WATCHED_S / 12)
            self.restart()
        self.checker.outcomes.check_stuck_jobs(len(stuck), began_mono)

    def all_fired(self):
        return sum((cloud.fired for cloud in self.clouds.values()), self.fired + self.scheduler.fired)

    def _run_checked(self, until, done):
        look_mono = self.now
        while self.now < until and not self.checker.violations:
            self.loop.run_until(min(self.loop.next_due(), until, look_mono))
            self.checker.step()
            if self.now >= look_mono:
                look_mono += 120
                if done():
                    return True
        return False

    # Jobs and faults

    def _arrive(self, job):
        self.narrate(f"job {self.submit(**job)[0].id} arrives: {job}")

    def _begin(self, name, seconds, random):
        self.narrate(f"fault {name} begins")
        if name not in NO_EXCUSE:
            self._faults_on, self.calm_since_mono = self._faults_on + 1, math.inf
        self.loop.call_later(seconds, partial(self._end, name, self.FAULTS[name](self, random)))

    def _end(self, name, undo):
        if undo:
            self.narrate(f"fault {name} ends")
            undo()
        if name not in NO_EXCUSE:
            self._faults_on -= 1
            if not self._faults_on:
                self.calm_since_mono = self.now

    def excuse_for(self, seconds, undo):
        """Let a fault last so many seconds from now, and then undo it."""
        self._faults_on, self.calm_since_mono = self._faults_on + 1, math.inf
        self.postpone_healing(seconds + 1)
        self.loop.call_later(seconds, partial(self._end, "that was prolonged", undo))

    def postpone_healing(self, seconds):
        self._faults_end_mono = max(self._faults_end_mono, self.now + seconds)

    def _heal(self):
        self.narrate("the faults are over")
        self.is_healed = True
        if self.settings.limits.budget:
            limits = self.settings.limits.model_copy(update={"budget": None})
            self.restart(self.settings.model_copy(update={"limits": limits}))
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
        self.wall_has_stepped = True
        self.wall_gained_s += max(seconds, 0)

    def race(self, moment, changes):
        """Submit and start a job at the worst `moment`: just "before" a node's drain, or just "after" it.

        On Kubernetes, "after" is any instant at which a job can still land on the drained node.
        """
        if self.racing != moment or not self.scheduler.up:
            return
        for change in changes:
            drains = isinstance(change, SetDrainState) and change.drain_state in (
                DrainState.CORDONED,
                DrainState.IDLE,
                DrainState.RETIRING,
            )
            if drains and self._dice.random() < 0.6:
                self.fired[f"job arrives just {moment} a drain"] += 1
                if self.kubernetes and moment == "after":
                    delay_s = self._dice.uniform(0, self.scheduler.bind_wait_s)
                    self.loop.call_later(delay_s, self._start_racing_job)
                else:
                    self._start_racing_job()

    def _start_racing_job(self):
        self._arrive({"runtime": self._dice.choice([0.5, 100]), "user": "racer"})
        if self.scheduler.up:
            self.scheduler.schedule_now()

    def count_read(self, snapshot):
        """Count the drained nodes of which this read shows that only late bindings delay the termination."""
        for node in snapshot.nodes.values():
            if node.recently_drained and node.empty and node.drain_state is DrainState.RETIRING:
                self.reached["wait for late bindings"] += 1
            elif node.recently_drained and node.busy and node.drain_state is DrainState.IDLE:
                self.reached["job on a node just drained for idleness"] += 1

    def count_change(self, change):
        node = self.scheduler.snapshot().nodes.get(change.node)
        match change:
            case Evict() | Prepare():
                self.reached[type(change).__name__] += 1
            case SetDrainState(drain_state=DrainState.TERMINATING) if node and node.awaits:
                vm = self.instance(node.name)
                policy = self.policy_for(vm)
                if policy and vm.terminated is None and self.now - vm.launched >= policy.boot_timeout:
                    self.reached["boot timeout while it awaits"] += 1

    def maybe_crash(self, call):
        if self.crashing_call == call and self.service and self._dice.random() < 0.4:
            self.fired[f"daemon killed in a call: {call}"] += 1
            self.narrate(f"the daemon is killed in a call: {call}")
            self.kill()
            self.loop.call_later(
                self._dice.uniform(0, RESTART_WITHIN_S), lambda: self.service or self.start()
            )

    # The daemon

    def ports(self):
        if self.settings is not self._settings_so_far[-1]:
            self._settings_so_far.append(self.settings)
        observer = self.observer = Observer(self, self.checker)
        clouds = {name: CloudTap(observer, cloud) for name, cloud in self.clouds.items()}
        return app.Ports(SchedulerTap(observer, self.scheduler), clouds, JournalTap(observer, self.journal))

    def latency(self, worker_pool):
        before, after = (0.0, 0.0) if self._instant_calls else super().latency(worker_pool)
        self.calls += 1
        self.observer.calling(worker_pool, before, after)
        return before, after

    # The truth, for the checker

    def problems(self):
        return summary(self.service.view())["problems"]

    @property
    def had_budget(self):
        return any(settings.limits.budget for settings in self._settings_so_far)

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
        """Return the VM's policy, or None if an operator retired it or its size was ever missing from the
        file.
        """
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
        min_nodes = Counter({name: pool.min_nodes for name, pool in self.settings.pools.items()})
        nodes = self.names_of_ours().intersection(self.scheduler.nodes)
        return Counter(vm.vm.pool for vm in alive) <= min_nodes and nodes == {vm.name for vm in alive}

    def _possible_tasks(self):
        for task in self.scheduler.tasks.values():
            if not task.outcome and (task.running or (not task.array.stalled and self._could_buy(task))):
                yield task

    def _could_buy(self, task):
        """Return whether enough VMs of one size would run the task, within the limits.

        No GPUs are bought for it while a size without them fits, even if a limit forbids enough of those.
        """
        component, limits = task.array.view().shape[0], self.settings.limits
        allowed = {False: [], True: []}
        for pool in self.settings.pools.values():
            for name, size in pool.sizes.items():
                scaling = min(pool.policy.memory_scaling, self._memory_scaling or 1)
                capacity = Resources(size.cpus, int(size.memory * scaling), gpus(size.gpus))
                features = frozenset([size_feature(name), *pool.features])
                machine = self.scheduler.in_partitions(
                    Machine(capacity, threads_per_core=2 if pool.whole_cores else 1, features=features)
                )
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
    """A log handler that passes each of the daemon's decisions to a callback."""

    def __init__(self, hear):
        super().__init__()
        self._hear = hear

    def emit(self, record):
        if decision := getattr(record, "decision", None):
            self._hear(decision)


@contextmanager
def _decisions_to(hear):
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
