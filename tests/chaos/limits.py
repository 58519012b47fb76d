"""Checks launches against promise 3, and against what promises 6 and 7 say about them."""

from typing import NamedTuple

from nodemanager.model.vms import VmState
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.slurm.fit import grant

ABSENCE_S = 60.0
"""The time after which a VM that has left the listings, and that answers no probe, may count as gone."""


class Admission(NamedTuple):
    """What the daemon knew when it decided on a launch."""

    at_mono: float
    settings: Settings
    counted: frozenset
    """The names that had to be counted against the limits, in case they were or became VMs."""
    joined: frozenset
    """Our nodes in the scheduler. They count as nodes, though their pool and price may be unknown."""
    fresh_clouds: frozenset
    observer: object


class LaunchChecks:
    """The checks of launches."""

    def __init__(self, checker):
        self._checker, self._world = checker, checker.world
        self._admissions = {}
        self._machines = {}
        self._listed = {}
        self._missed_since = {}
        self._vms_seen = 0

    def told(self, cloud, listed, began):
        self._missed_since.update(dict.fromkeys(self._listed.get(cloud, set()) - listed, began))
        self._listed[cloud] = listed

    def is_listed(self, name):
        return any(name in listed for listed in self._listed.values())

    def admitted(self, names):
        """Check promise 6, that a launch rests on a fresh read of the queue. Record what the daemon knew."""
        observer = self._world.observer
        known = observer.knowledge()
        if not known.scheduler_is_fresh:
            self._checker.broken(6, f"{names[0]} was launched for a stale queue")
        self._check_not_twice(names, observer, known.snapshot)
        joined = frozenset(
            n for n, node in known.snapshot.nodes.items() if node.ours and self._counts(n, node)
        )
        counted = {name for name in observer.known if self._counts(name, known.snapshot.nodes.get(name))}
        observer.known.update(names)
        admission = Admission(
            known.at_mono,
            observer.settings,
            frozenset(counted.union(names)),
            joined,
            known.fresh_clouds,
            observer,
        )
        self._admissions.update(dict.fromkeys(names, admission))

    def launching(self, cloud, request):
        for name in request.names:
            self._machines[name] = request.joining.details["machine"]
            if name not in self._admissions:
                self._checker.broken(8, f"{name} was launched with no decision in the log")
            elif cloud not in self._admissions[name].fresh_clouds:
                self._checker.broken(6, f"{name} was launched into a cloud whose listing was stale")

    def step(self):
        """Check promise 3: whenever a VM appears, test each launch against the limits of its own time.

        Excused: the VMs that `_counts` drops, and those of which the daemon could not know then, because it
        had not launched them, its journal lacked them, and neither a listing nor the scheduler had shown
        them.
        """
        created = sum(len(cloud.instances) for cloud in self._world.clouds.values())
        if created == self._vms_seen:
            return
        self._vms_seen, alive = created, self._world.alive
        for vm in alive:
            if admission := self._admissions.get(vm.name):
                limits, pool = admission.settings.limits, admission.settings.pools[vm.vm.pool]
                counted = [each for each in alive if each.name in admission.counted]
                in_pool = [each for each in counted if each.vm.pool == vm.vm.pool]
                nodes = [each for each in alive if each.name in admission.counted | admission.joined]
                for key, limit, used in (
                    ("limits.max_nodes", limits.max_nodes, len(nodes)),
                    ("limits.max_price_per_hour", limits.max_price_per_hour, self._price(counted, admission)),
                    ("its pool's max_nodes", pool.max_nodes, len(in_pool)),
                    (
                        "its pool's max_price_per_hour",
                        pool.max_price_per_hour,
                        self._price(in_pool, admission),
                    ),
                ):
                    if limit is not None and used > limit + 1e-6:
                        self._checker.broken(3, f"with {vm.name}, {key} of {limit:g} is exceeded: {used:g}")

    def _price(self, vms, admission):
        """Return the hourly price of the VMs. Those of a size that has left the file have no known price."""
        sizes = {size for pool in admission.settings.pools.values() for size in pool.sizes}
        return sum(vm.price for vm in vms if vm.vm.size in sizes)

    def _counts(self, name, node):
        """Return whether the daemon must count this VM against the limits.

        A cloud that leaves a VM out of its listings is believed in the end: at once if the VM was being
        terminated or its agent has died too, and otherwise when it is `long_unlisted`.
        """
        if self.is_listed(name):
            return True
        if name in self._checker.termination_accepted or name in self._world.taken_away():
            return False
        agent = self._world.scheduler.agents.get(name)
        if not agent and any(vm.name == name and vm.ready for vm in self._world.instances):
            return False
        return not self.long_unlisted(name, answers=bool(node and agent and agent.reachable))

    def long_unlisted(self, name, answers):
        """Return whether listings have lacked the VM for `boot_timeout`.

        A minute is enough if it was listed before and no agent answers for it.
        """
        world, admission = self._world, self._admissions.get(name)
        if name in self._missed_since:
            return world.now - self._missed_since[name] >= (
                world.shortest_boot_timeout() if answers else ABSENCE_S
            )
        if admission is None:
            return True
        # After a restart an intent's age can only be told by the wall clock.
        skew = world.wall_gained_s if admission.observer is not world.observer else 0
        return world.now + skew - admission.at_mono >= world.shortest_boot_timeout()

    def _check_not_twice(self, names, observer, snapshot):
        """Check promise 7: a restarted daemon does not launch again for the same work.

        Nothing may be launched while the booting VMs of an earlier run would give every waiting job nodes of
        its own.
        """
        if any(pool.min_nodes or pool.schedule for pool in observer.settings.pools.values()):
            return
        jobs = [job for job in snapshot.waiting if not job.not_ready]
        coming = [
            vm
            for vm in self._world.alive
            if self._still_boots(vm, observer) and all(self._would_run(job, vm.name) for job in jobs)
        ]
        if coming and len(coming) >= sum(job.copies * job.shape[0].max_nodes for job in jobs):
            self._checker.broken(
                7, f"{names[0]} was launched, though {coming[0].name} boots for the same work"
            )

    def _still_boots(self, vm, observer):
        admission, policy = self._admissions.get(vm.name), self._world.policy_for(vm)
        return (
            admission is not None
            and admission.observer is not observer
            and vm.name in observer.known
            and vm.ready is None
            and vm.vm.state in (VmState.PENDING, VmState.RUNNING)
            and policy is not None
            and self._world.now - admission.at_mono < policy.boot_timeout
            and self._counts(vm.name, None)
        )

    def _would_run(self, job, name):
        """Return whether the VM would fit the job with memory to spare.

        The margin is there because what the daemon expects of a size changes as it learns.
        """
        machine = self._world.scheduler.in_partitions(self._machines[name])
        usable = machine.capacity._replace(memory_mib=int(machine.capacity.memory_mib * 0.9))
        return grant(job.shape[0], machine, usable) is not None
