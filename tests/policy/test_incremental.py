"""A plan that builds on the last one's indexes equals a plan from nothing, and does less work."""

import gc
import itertools
from collections import Counter
from dataclasses import replace
from random import Random
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemanager.model.capacity import Availability, NodeCapacity
from nodemanager.model.caps import Cap, CapKind, Scope
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.differences import differences
from nodemanager.model.machines import Resources, gpus
from nodemanager.model.wishlist import JobVerdict, Verdict
from nodemanager.policy.limits.ledger import LaunchOption, limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.allowed_offers import AllowedOffers
from nodemanager.policy.plan.charges import ClaimTimers
from nodemanager.policy.plan.claims import plan_with_claims
from nodemanager.policy.plan.existing import FreeCapacity
from nodemanager.policy.plan.fleet_index import FleetIndex
from nodemanager.policy.plan.inputs import PlanInput
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.policy.plan.planner import plan
from nodemanager.policy.plan.queue_index import QueueIndex
from tests.support.worlds import GPU, LARGE, SMALL, make_settings

STEP_S = 100.0
SHAPES = [
    (JobComponent(Resources(1, 500)),),
    (JobComponent(Resources(2, 3000)),),
    (JobComponent(Resources(6, 1000)),),
    (JobComponent(Resources(1, 100, gpus(1))),),
    (JobComponent(Resources(2, 100), min_nodes=2, max_nodes=2),),
    (JobComponent(Resources(999, 100)),),
]
SPENT = {"poor": JobVerdict(Verdict.BLOCKED, "its account's budget is spent")}


class ChangingSite:
    """A queue and a fleet that change a little at random, and now and then a lot."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.settings = make_settings(
            max_nodes=random.choice([6, 12, 16, 100]),
            sizes={"small": SMALL, "large": LARGE, "gpu": GPU},
            policy={"burst_after": random.choice([0, 0, 250]), "make_room_after": 250},
            pool={"steer_jobs": random.random() < 0.3},
            limits={"max_price_per_hour": random.choice([None, None, 4, 6])},
        )
        self.offers = OfferIndex(self.settings, make_offers(self.settings))
        sold_out = random.choice([[], ["small"], ["small", "large"]])
        self.caps = [Cap(CapKind.SOLD_OUT, "sold out", scope=Scope(size=size)) for size in sold_out]
        self.now, self._names = 10_000.0, map(str, itertools.count())
        self.waiting = [self.job() for _ in range(80)]
        self.ours = [self.node() for _ in range(10)]
        self.others = [self.node(ours=False) for _ in range(2)]

    def job(self):
        random = self.random
        return Job(
            next(self._names),
            random.choice(SHAPES),
            copies=random.choice([1, 1, 1, 3]),
            submitted_at=self.now - random.choice([0, 1000, 1000]),
            user=random.choice(["ann", "ann", "bo"]),
            account=random.choice(["rich"] * 7 + ["poor"]),
            begin_at=random.choice([0] * 15 + [10_350]),
            not_ready=random.choice([None] * 15 + ["it is held"]),
            quotas=random.choice([(), (), (), (("cpus", 1),), (("cpus", 1), ("licences", 2))]),
            time_limit=random.choice([60, 600, random.randrange(10**5)]),
            steerable=random.random() < 0.9,
        )

    def node(self, name=None, ours=True):
        random, offer = self.random, self.random.choice(self.offers.offers)
        has, is_busy = offer.machine.capacity, random.random() < 0.6
        free = has._replace(cpus=random.randrange(has.cpus)) if is_busy else has
        node = NodeCapacity(name or f"n{next(self._names)}", Availability.READY, offer.machine, free)
        if not ours:
            return node
        availability = Availability(0 if is_busy else random.choice([0, 0, 1, 2, 5]))
        is_idle = not is_busy and availability <= Availability.DRAINING
        return node._replace(
            availability=availability,
            place=LaunchOption(offer, "").place,
            price=offer.price,
            weight=offer.weight,
            reclaimable=is_idle,
            unused=is_idle,
            drainable=True,
            cordoned=is_busy and random.random() < 0.3,
            unneeded=is_busy and random.random() < 0.1,
        )

    def change(self):
        random, waiting, ours, others = self.random, self.waiting[:], self.ours[:], self.others[:]
        for _ in range(random.randrange(4)):
            waiting.insert(random.randint(0, len(waiting)), self.job())
            leaves = waiting.pop(random.randrange(len(waiting)))
            if random.random() < 0.3:
                waiting.insert(random.randint(0, len(waiting)), leaves._replace(copies=random.choice([1, 2])))
        if random.random() < 0.1:
            random.shuffle(waiting)
        for _ in range(random.randrange(3)):
            place = random.randrange(len(ours))
            ours[place] = self.node(random.choice([ours[place].name, None]))
        if random.random() < 0.2:
            others[0] = self.node(others[0].name, ours=False)
        self.waiting, self.ours, self.others, self.now = waiting, ours, others, self.now + STEP_S

    def inputs(self, **indexes):
        return PlanInput(
            self.offers,
            self.waiting,
            [*limit_caps(self.settings), *self.caps],
            self.ours,
            self.others,
            headroom={"cpus": 9, "licences": 5},
            unix_time=self.now,
            spent_accounts=SPENT,
            **indexes,
        )


def from_nothing(inputs):
    """Return the inputs with no indexes, and with no two jobs in one group, so that each is looked at."""
    waiting = [job._replace(shape=(*job.shape,)) for job in inputs.waiting]
    return replace(inputs, waiting=waiting, queue_index=QueueIndex(), fleet_index=FleetIndex())


def trying_every_offer():
    def every_offer(self, component, _vms, too_soon):
        return (offer for offer in self._offers.fitting(component) if offer.key.pool not in too_soon)

    return mock.patch.object(AllowedOffers, "for_component", every_offer)


def outcome(wishlist):
    return replace(wishlist, examined=wishlist.results, passed_over=None)


@pytest.mark.parametrize("seeds", [range(first, first + 10) for first in range(0, 30, 10)], ids=str)
def test_a_plan_that_follows_the_changes_equals_a_plan_from_nothing(seeds):
    seen = Counter()
    for seed in seeds:
        site, timers = ChangingSite(seed), ClaimTimers()
        indexes = {"queue_index": QueueIndex(), "fleet_index": FleetIndex()}
        for step in range(12):
            inputs = site.inputs(**indexes)
            with trying_every_offer():
                expected_timers, expected = plan_with_claims(timers, from_nothing(inputs), site.now)
            timers, wishlist = plan_with_claims(timers, inputs, site.now)
            assert len(expected.examined) == len(expected.results)
            assert outcome(wishlist) == outcome(expected), (seed, step)
            some = {job.id for job in site.waiting[::7]}
            assert Counter(wishlist.results_of(some)) == Counter(expected.results_of(some))
            assert timers == expected_timers, (seed, step)
            seen["passed over"] += len(wishlist.results) - len(wishlist.examined)
            seen["backed off"] += len(timers.backed_off(site.now))
            seen["launches"] += len(wishlist.launches)
            seen["made room"] += len(wishlist.to_reclaim)
            site.change()
    assert all(seen.values()), seen


def test_each_groups_time_limits_follow_the_changes():
    site, index = ChangingSite(2), QueueIndex()
    for _ in range(100):
        for group in index.update(site.waiting).by_key.values():
            expected = {job.time_limit: job for job in reversed(group.jobs)}
            assert {job.time_limit: job for _, job in group.first_of_each_time_limit()} == expected
        site.change()


def test_a_wishlist_keeps_its_results_when_later_plans_change_the_indexes():
    site, index = ChangingSite(1), QueueIndex()
    inputs = site.inputs(queue_index=index)
    wishlist = plan(inputs)
    for _ in range(5):
        site.change()
        plan(site.inputs(queue_index=index))
    assert wishlist.passed_over.gaps
    assert wishlist.results == plan(from_nothing(inputs)).results


def test_jobs_that_keep_coming_between_the_same_two_stay_in_order():
    jobs, index = [Job("first", SHAPES[0]), *(Job(f"last {n}", SHAPES[0]) for n in range(9))], QueueIndex()
    for number in range(80):
        jobs = [jobs[0], Job(str(number), SHAPES[0]), *jobs[1:]]
        (group,) = index.update(jobs).by_key.values()
        assert group.jobs == jobs
        assert sorted(set(index.sort_keys)) == index.sort_keys


def test_a_job_is_still_found_by_its_id_when_another_of_that_id_has_left():
    jobs = [Job(str(number), SHAPES[0]) for number in range(9)]
    index = QueueIndex().update([*jobs, Job("3", SHAPES[1])])
    assert index.update(jobs).by_id["3"] is jobs[3]


def work_for_one_change(count):
    """Return the jobs and the nodes that are indexed, and the jobs that are examined, at a limit."""
    settings = make_settings(max_nodes=count)
    offers = OfferIndex(settings, make_offers(settings))
    offer = offers.offers[0]
    busy = NodeCapacity("", Availability.READY, offer.machine, Resources(), LaunchOption(offer, "").place)
    ours = [busy._replace(name=f"n{number}") for number in range(count)]
    jobs = [Job(str(number), SHAPES[number % 3]) for number in range(10 * count)]
    before = PlanInput(offers, jobs, limit_caps(settings), ours)
    plan(before)
    idle = ours[5]._replace(free=offer.machine.capacity)
    after = replace(before, waiting=[*jobs[1:], Job("new", SHAPES[0])], ours=[*ours[:5], idle, *ours[6:]])
    with (
        mock.patch.object(
            QueueIndex, "_group_of", autospec=True, side_effect=QueueIndex._group_of
        ) as grouped,
        mock.patch.object(FleetIndex, "_add_ours", autospec=True, side_effect=FleetIndex._add_ours) as added,
    ):
        wishlist = plan(after)
    assert len(wishlist.results) == len(jobs)
    assert list(wishlist.claimed) == ["n5"]
    return grouped.call_count, added.call_count, len(wishlist.examined)


def test_the_work_for_a_change_does_not_grow_with_the_queue_or_the_fleet():
    assert work_for_one_change(10) == work_for_one_change(500) == (1, 1, 4)


@given(st.lists(st.tuples(st.integers(0, 60), st.booleans()), max_size=60), st.data())
def test_the_differences_turn_the_old_list_into_the_new(old, data):
    new = list(old)
    for _ in range(data.draw(st.integers(0, 12))):
        start = data.draw(st.integers(0, len(new)))
        added = data.draw(st.lists(st.tuples(st.integers(0, 60), st.booleans()), max_size=2))
        new[start : start + data.draw(st.integers(0, 3))] = added
    patched = list(old)
    for in_old, in_new in reversed(list(differences(tuple(old), new, key=lambda item: item[0]))):
        patched[in_old] = new[in_new]
    assert patched == new


def test_a_job_that_moves_to_the_front_is_the_only_difference():
    old = list(range(1000))
    new = [900, *old[:900], *old[901:]]
    assert [(old[gone], new[come]) for gone, come in differences(old, new, int)] == [([], [900]), ([900], [])]


def test_a_plan_is_freed_without_the_garbage_collector():
    """The collector runs seldom, and the draft of a large plan takes tens of MB."""
    gc.collect()
    gc.disable()
    try:
        for seed in range(10):
            plan(ChangingSite(seed).inputs())
        assert not [each for each in gc.get_objects() if isinstance(each, FreeCapacity)]
    finally:
        gc.enable()
