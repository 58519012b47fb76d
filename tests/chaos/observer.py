"""Wraps the daemon's ports, to record what the daemon was told and to show each call to the checker."""

import math
from functools import partial
from typing import NamedTuple

from nodemanager.model.errors import JournalError
from nodemanager.model.snapshot import Snapshot

STALE_AFTER_POLLS = 5


class Reading:
    """The answer to one read, with the time until which it stayed true."""

    def __init__(self, clock, source, value, poll, took):
        self.value, self.read_mono = value, clock.monotonic()
        # Polls slow down with the reads, to be two reads' time apart.
        self.fresh_for_s = STALE_AFTER_POLLS * poll * max(math.ceil(2 * took / poll - 1e-9), 1)
        self.true_until_mono = (
            math.inf if source.watch(value, partial(self._expire, clock)) else clock.monotonic()
        )

    def _expire(self, clock):
        self.true_until_mono = clock.monotonic()

    def is_fresh(self, now):
        return now - self.true_until_mono <= self.fresh_for_s + 1e-3


class Knowledge(NamedTuple):
    """The data that the daemon had at one instant, and whether it was fresh."""

    at_mono: float
    snapshot: Snapshot
    scheduler_is_fresh: bool
    fresh_clouds: frozenset


class Observer:
    """The record of what one run of the daemon, from its start until it is killed, has been told."""

    def __init__(self, world, checker):
        self.world, self.checker, self.settings = world, checker, world.settings
        self.started = world.now
        self.queue = None
        self.listings = {}
        """The latest Reading of each cloud."""
        self.known = set()
        """The names of the VMs that the daemon has launched, recalled from its journal or seen listed."""
        self.listed = set()
        """The names of the VMs that a listing has shown it, with their ids."""
        self.recalled_terminating = set()
        self.call = None
        """The knowledge with which the call now taking effect was made, and the delay of its reply."""
        self.journal = world.journal

    def knowledge(self):
        now, queue = self.world.now, self.queue
        fresh = frozenset(cloud for cloud, reading in self.listings.items() if reading.is_fresh(now))
        return Knowledge(
            now, queue.value if queue else Snapshot(), bool(queue and queue.is_fresh(now)), fresh
        )

    def calling(self, worker_pool, before, after):
        """Note that the daemon makes a call.

        This timer is set just ahead of the one at which it takes effect.
        """
        knowledge = self.knowledge() if worker_pool.startswith(("scheduler", "terminate")) else None
        self.world.loop.call_later(before, partial(setattr, self, "call", (knowledge, after)))

    def saw(self, cloud, source, value):
        poll = (self.settings.clouds[cloud] if cloud else self.settings.scheduler).poll
        took = self.call[1]
        reading = Reading(self.world.loop, source, value, poll, took)
        deliver = partial(self._deliver, cloud, reading, took <= STALE_AFTER_POLLS * poll)
        if took:
            self.world.loop.call_later(took, deliver)
        else:
            deliver()
        return value

    def _deliver(self, cloud, reading, in_time):
        if cloud is None:
            self.queue = reading
        else:
            self.listings[cloud] = reading
            if in_time:
                self.known.update(vm.name for vm in reading.value)
                self.listed.update(vm.name for vm in reading.value)
        if self is self.world.observer:
            self.checker.told(cloud, reading)


class Tap:
    """A wrapper that passes on every call that it does not override.

    It can hide `watch`, to force polling.
    """

    def __init__(self, observer, port):
        self._observer, self._port = observer, port
        self._world, self._checker = observer.world, observer.checker
        if self._world.jumps and hasattr(port, "watch"):
            self.watch = port.watch

    def __getattr__(self, name):
        if name == "watch":
            raise AttributeError(name)
        return getattr(self._port, name)


class SchedulerTap(Tap):
    """Records the scheduler's reads, and shows each change to the checker."""

    def read(self):
        snapshot = self._port.read()
        self._world.count_read(snapshot)
        return self._observer.saw(None, self._port, snapshot)

    def steer(self, jobs):
        self._checker.steering(self._observer, jobs)
        self._port.steer(jobs)
        self._world.maybe_crash("apply")

    def apply(self, changes, seen=None):
        self._world.race("before", changes)
        for change in changes:
            self._world.count_change(change)
            self._checker.changing(self._observer, change)
        try:
            self._port.apply(changes, seen)
        finally:
            self._world.race("after", changes)
            self._world.maybe_crash("apply")


class CloudTap(Tap):
    """Records a cloud's listings, and shows each launch and termination to the checker."""

    def list_vms(self):
        return self._observer.saw(self._port.name, self._port, self._port.list_vms())

    def launch(self, request):
        self._checker.launching(self._port, request)
        self._world.maybe_crash("launch")
        return self._port.launch(request)

    def terminate(self, vms):
        for vm in vms:
            self._checker.terminating(self._observer, self._port, vm)
        self._world.maybe_crash("terminate")
        self._port.terminate(vms)
        self._checker.termination_accepted.update(vm.name for vm in vms)


class JournalTap(Tap):
    """Records what the daemon recalls, and makes the journal fail on demand."""

    def recall(self):
        self._fail_if_full()
        recovered = self._port.recall()
        self._observer.known.update(record.name for record in recovered.nodes if record.ended_at is None)
        self._observer.recalled_terminating.update(
            record.name for record in recovered.nodes if record.condemned
        )
        return recovered

    def write(self, entries):
        self._fail_if_full()
        # Unlike a request on the network, a write that has not begun dies with its process.
        if self._observer is self._world.observer:
            self._world.maybe_crash("journal")
            self._port.write(entries)

    def _fail_if_full(self):
        if self._world.journal_fails:
            self._world.fired["journal fails"] += 1
            raise JournalError("the disk is full")
