"""The contest for the lease, played out by several daemons whose calls are slow, lost and late."""

import math
from functools import partial
from random import Random

import pytest

from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.model.times import Now
from nodemanager.policy import lease
from nodemanager.policy.lease import Contest

DURATION = 60


class Arena:
    """A record in which the last write wins, and daemons whose wall clocks are hours apart."""

    def __init__(self, seed, delays, lost=0.0):
        self.loop, self.random, self.record = VirtualLoop(), Random(seed), None
        self.delays, self.lost = delays, lost
        self.contests = [Contest(name, DURATION, atomic=False) for name in "abc"]
        self.overlaps = self.grants = 0
        for contest in self.contests:
            self._later(self._read, contest)

    def acting(self):
        return [each for each in self.contests if each.may_act(self.loop.monotonic())]

    def _later(self, step, *arguments):
        delay_s = self.random.uniform(0, self.random.choice(self.delays))
        self.loop.call_later(delay_s, partial(step, *arguments))

    def _read(self, contest):
        began = self.loop.monotonic()
        self._later(lambda: self._later(self._on_read, contest, self.record, began))

    def _on_read(self, contest, found, began):
        now = self.loop.monotonic()
        record = contest.after_read(found, began, Now(now, now + 3600 * ord(contest.name)))
        if record is None:
            self._go_on(contest, False)
        elif self.random.random() < self.lost:  # The call fails, and yet its write lands, maybe much later.
            self.loop.call_later(self.random.uniform(0, 200), partial(setattr, self, "record", record))
            self._later(self._go_on, contest, True)
        else:
            self._later(self._land, contest, record)

    def _land(self, contest, record):
        self.record = record
        self._later(self._on_written, contest, record)

    def _on_written(self, contest, record):
        contest.after_write(record, self.loop.monotonic())
        self.grants += contest in self.acting()
        self.overlaps += len(self.acting()) > 1
        self._go_on(contest, False)

    def _go_on(self, contest, failed):
        self.loop.call_at(contest.next_read_mono(self.loop.monotonic(), failed), partial(self._read, contest))


WEATHER = {
    "quick": ([0.2], 0),
    "uneven": ([0.1, 0.1, 0.5, 3], 0),
    "stalls": ([0.1] * 12 + [3, 30, 150], 0),
    "late writes": ([0.1] * 12 + [3, 30, 150], 0.05),
}


def played(delays, lost, seeds=60):
    for seed in range(seeds):
        arena = Arena(seed, delays, lost)
        arena.loop.run_for(1000)
        yield arena


@pytest.mark.parametrize("weather", WEATHER)
def test_two_never_act_at_once_and_one_does_when_the_calls_are_quick_again(weather):
    for arena in played(*WEATHER[weather]):
        arena.delays, arena.lost = [0.1], 0
        arena.loop.run_for(700)
        assert not arena.overlaps
        assert len(arena.acting()) == 1


def test_two_do_if_a_slow_claim_waits_no_longer_than_a_quick_one(monkeypatch):
    real = Contest.after_write

    def after_write(self, record, now_mono):
        real(self, record, now_mono)
        self._renew_mono = min(self._renew_mono, now_mono + lease.SETTLE_S)
        self._read_back_mono = -math.inf

    monkeypatch.setattr(Contest, "after_write", after_write)
    assert any(arena.overlaps for arena in played(*WEATHER["stalls"]))


def test_a_scheduler_that_takes_seconds_for_every_call_is_served_without_a_gap():
    arena = Arena(0, [4])
    arena.loop.run_for(400)
    [holder] = arena.acting()
    for _ in range(1000):
        arena.loop.run_for(1)
        assert arena.acting() == [holder]
