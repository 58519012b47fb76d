"""Stands between one run of the daemon and its ports, and notes what it was told and when."""

import math
from functools import partial
from typing import NamedTuple

from nodemanager.model.errors import JournalError
from nodemanager.model.snapshot import Snapshot

STALE_AFTER_POLLS = 5


class Sight:
    """The answer to one read, and for how long it has been out of date."""

    def __init__(self, clock, source, value, poll, took):
        self.value, self.read_at = value, clock.monotonic()
        # Polls slow down with the reads, to be two reads' time apart.
        self.shelf_life = STALE_AFTER_POLLS * poll * max(math.ceil(2 * took / poll - 1e-9), 1)
        self.true_until = math.inf if source.watch(value, partial(self._expire, clock)) else clock.monotonic()

    def _expire(self, clock):
        self.true_until = clock.monotonic()

    def is_fresh(self, now):
        return now - self.true_until <= self.shelf_life + 1e-3


class Knowledge(NamedTuple):
    """What the daemon had in hand at one instant."""

    at: float
    snapshot: Snapshot
    scheduler_is_fresh: bool
    fresh_clouds: frozenset


class Witness:
    def __init__(self, world, checker):
        self.world, self.checker, self.settings = world, checker, world.settings
        self.started = world.now
        self.queue = None
        self.listings = {}
        """The latest Sight of each cloud."""
        self.known = set()
        """Names of VMs that it has launched, recalled or seen listed."""
        self.recalled_condemned = set()
        self.call = None
        """Of the call that is taking effect: the knowledge with which it was made, and its reply's delay."""
        self.journal = world.journal

    def knowledge(self):
        now, queue = self.world.now, self.queue
        fresh = frozenset(cloud for cloud, sight in self.listings.items() if sight.is_fresh(now))
        return Knowledge(
            now, queue.value if queue else Snapshot(), bool(queue and queue.is_fresh(now)), fresh
        )

    def calling(self, lane, before, after):
        """The daemon makes a call. This timer is set just ahead of the one at which it takes effect."""
        knowledge = self.knowledge() if lane.startswith(("scheduler", "terminate")) else None
        self.world.loop.call_later(before, partial(setattr, self, "call", (knowledge, after)))

    def saw(self, cloud, source, value):
        poll = (self.settings.clouds[cloud] if cloud else self.settings.scheduler).poll
        took = self.call[1]
        sight = Sight(self.world.loop, source, value, poll, took)
        self.world.loop.call_later(
            took, partial(self._deliver, cloud, sight, took <= STALE_AFTER_POLLS * poll)
        )
        return value

    def _deliver(self, cloud, sight, in_time):
        if cloud is None:
            self.queue = sight
        else:
            self.listings[cloud] = sight
            if in_time:
                self.known.update(vm.name for vm in sight.value)
        if self is self.world.witness:
            self.checker.told(cloud, sight)


class Tap:
    """Passes on whatever it does not look at. Without `watch`, a port is polled in full."""

    def __init__(self, witness, port):
        self._witness, self._port = witness, port
        self._world, self._checker = witness.world, witness.checker
        if self._world.jumps and hasattr(port, "watch"):
            self.watch = port.watch

    def __getattr__(self, name):
        if name == "watch":
            raise AttributeError(name)
        return getattr(self._port, name)


class SchedulerTap(Tap):
    def read(self):
        return self._witness.saw(None, self._port, self._port.read())

    def apply(self, changes):
        self._world.race("before", changes)
        for change in changes:
            self._checker.changing(self._witness, change)
        try:
            self._port.apply(changes)
        finally:
            self._world.race("after", changes)
            self._world.maybe_crash("apply")


class CloudTap(Tap):
    def list_vms(self):
        return self._witness.saw(self._port.name, self._port, self._port.list_vms())

    def launch(self, request):
        self._checker.launching(self._port, request)
        self._world.maybe_crash("launch")
        return self._port.launch(request)

    def terminate(self, vms):
        for vm in vms:
            self._checker.terminating(self._witness, self._port, vm)
        self._world.maybe_crash("terminate")
        self._port.terminate(vms)
        self._checker.released.update(vm.name for vm in vms)


class JournalTap(Tap):
    def recall(self):
        self._fail_if_full()
        memory = self._port.recall()
        self._witness.known.update(record.name for record in memory.nodes if record.ended_at is None)
        self._witness.recalled_condemned.update(record.name for record in memory.nodes if record.condemned)
        return memory

    def write(self, entries):
        self._fail_if_full()
        # Unlike a request on the network, a write that has not begun dies with its process.
        if self._witness is self._world.witness:
            self._world.maybe_crash("journal")
            self._port.write(entries)

    def _fail_if_full(self):
        if self._world.journal_fails:
            self._world.fired["journal fails"] += 1
            raise JournalError("the disk is full")
