"""Checks promise 2 and the idle grace, using only the reads that the daemon was given."""

from nodemanager.model.snapshot import Condition, DrainState, Snapshot
from nodemanager.model.vms import VmState
from nodemanager.simulator.fakes.slurm.fit import add, grant
from tests.chaos.faults import FLIPPING_USER

SERVING = (DrainState.OPEN, DrainState.CORDONED, DrainState.IDLE, DrainState.LIMIT, DrainState.LOST)
FAILURES_THAT_RAISE_SUSPICION = 3


class DemandChecks:
    """The checks that no node shuts down too early, or while a job waits for it."""

    def __init__(self, checker):
        self._checker, self._world = checker, checker.world
        self._snapshot = Snapshot()
        self._idle_since = {}
        self._demand_seen_mono = 0.0
        self._fits_since = {}
        self._expired = set()

    def told(self, snapshot):
        if snapshot is self._snapshot:
            return
        now = self._world.now
        self._note_expired_claims()
        if self._snapshot.waiting or snapshot.waiting:
            self._demand_seen_mono = now
        self._snapshot = snapshot
        idle = (name for name, node in snapshot.nodes.items() if not node.busy)
        self._idle_since = {name: self._idle_since.get(name, now) for name in idle}
        fits = {shape: self._fits_somewhere(shape[0]) for shape in {job.shape for job in snapshot.waiting}}
        fitting = (job for job in snapshot.waiting if fits[job.shape])
        self._fits_since = {job.id: self._fits_since.get(job.id, now) for job in fitting}

    def drained(self, name):
        """Check promise 6: whatever the wall clock does, a node gets all of `idle_grace`.

        Excused: a job waited meanwhile, which may have needed the node's place under a limit.
        """
        policy, since = self._world.policy_for(self._world.instance(name)), self._idle_since.get(name)
        unwanted = since is not None and self._demand_seen_mono < since and not self._snapshot.waiting
        grace = 0 if policy is None or policy.idle_grace == "auto" else policy.idle_grace
        if unwanted and self._world.now - since < grace - 1e-3:
            idle = self._world.now - since
            self._checker.broken(6, f"{name} was drained after only {idle:.0f} s idle")

    def terminating(self, name):
        """Check promise 2: a healthy, idle node is not terminated while one-node jobs wait that need it.

        A job needs the node if it fits there and the other nodes lack the free resources for it. Excused:
        jobs whose claim may have expired, and jobs behind one that may need the node's place under a limit.
        A steered job may prefer another VM. For multi-node jobs, the only check is that they run in the end.
        """
        node = self._snapshot.nodes.get(name)
        if node is None or node.drain_state is not DrainState.IDLE or not self._is_fit(node):
            return
        self._note_expired_claims()
        others = [
            each for each in self._snapshot.nodes.values() if each is not node and each.drain_state in SERVING
        ]
        copies = {}
        for job in self._snapshot.waiting:
            component = job.shape[0]
            if job.not_ready:
                continue
            if (
                job.id in self._expired
                or self._is_steered_elsewhere(job, node)
                or component.max_nodes > 1
                or not grant(component, node.machine, node.free)
            ):
                if self._a_limit_may_bind():
                    return
            elif not job.begin_at and not job.quotas:
                copies[component] = copies.get(component, 0) + job.copies
                if copies[component] > sum(_copies_that_fit(component, other) for other in others):
                    self._checker.broken(2, f"{name} was shut down while job {job.id} waited for it")
                    return

    def _is_steered_elsewhere(self, job, node):
        steering, vm = self._checker.steered.get(job.id), self._world.instance(node.name).vm
        if steering is None:
            return False
        return bool(steering.sizes and vm.size not in steering.sizes) or steering.spot == (not vm.spot)

    def _fits_somewhere(self, component):
        """Return whether a serving node has the free resources for the component.

        Features are ignored, because the daemon restores those that a node has lost.
        """
        component = component._replace(features=(), partitions=frozenset())
        nodes = self._snapshot.nodes.values()
        return any(
            node.drain_state in SERVING and grant(component, node.machine, node.free) for node in nodes
        )

    def _note_expired_claims(self):
        """Note the jobs whose claim may have expired.

        That is so once the job, or an identical one of the same user, has fitted on a node for
        `claim_timeout` without starting. A job whose reason flips may have lost its claim at any time.
        """
        timeout = min(pool.policy.claim_timeout for pool in self._world.settings.pools.values())
        timeout = min(timeout, self._world.settings.policy.claim_timeout)
        self._expired.update(job.id for job in self._snapshot.waiting if job.user == FLIPPING_USER)
        overdue = {
            job for job, since in self._fits_since.items() if self._world.now - since >= timeout - 1e-3
        }
        if overdue:
            waiting = self._snapshot.waiting
            kinds = {(job.shape, job.user) for job in waiting if job.id in overdue}
            self._expired.update(job.id for job in waiting if (job.shape, job.user) in kinds)

    def _is_fit(self, node):
        """Return whether demand must keep this node.

        It need not if the node is old, sick or no longer configured.
        """
        world, vm = self._world, self._world.instance(node.name)
        policy = world.policy_for(vm)
        tasks = world.scheduler.tasks.values()
        failures = sum(task.outcome == "failed" and node.name in task.nodes for task in tasks)
        return (
            policy is not None
            and vm.vm.state is VmState.RUNNING
            and node.name not in self._checker.wrongly_unlisted
            and not (policy.max_age and world.now + world.wall_gained_s - vm.launched >= policy.max_age - 60)
            and failures < FAILURES_THAT_RAISE_SUSPICION
            and node.empty
            and not node.down
            and node.condition is Condition.NORMAL
            and not world.had_budget
        )

    def _a_limit_may_bind(self):
        world, settings = self._world, self._world.settings
        sections = [settings.limits, *settings.pools.values()]
        wanted = sum(job.copies * job.shape[0].max_nodes for job in self._snapshot.waiting)
        billed = len(world.observer.known - world.long_gone())
        return any(cloud.fired["quota"] for cloud in world.clouds.values()) or any(
            section.max_price_per_hour or (section.max_nodes and billed + wanted > section.max_nodes)
            for section in sections
        )


def _copies_that_fit(component, node):
    component, copies, free = component._replace(features=(), partitions=frozenset()), 0, node.free
    while share := grant(component, node.machine, free):
        copies, free = copies + 1, add(free, share, -1)
    return copies
