"""Where and when jobs start, in the model and in Slurm.

To show that a job does not start, a test waits for a later one that does: the scheduler has then passed over
the first.
"""

from nodemanager.model.machines import Resources, gpus
from nodemanager.model.snapshot import DrainState, SetFeatures


def test_a_new_node_takes_no_job_until_it_is_undrained(site):
    site.join("a", "big")
    site.add(b="small")
    wants_a = site.submit(cpus=8)
    site.started(site.submit())
    node, offer = site.node("a"), site.offers["big"]
    assert (node.drain_state, node.ours, node.weight) == (DrainState.STARTUP, True, offer.weight)
    assert node.machine == offer.machine._replace(partitions=frozenset({"main"}))
    assert wants_a in site.waiting()
    site.set_drain_state("a", DrainState.OPEN)
    assert site.node("a").responding
    assert site.started(wants_a) == {"a"}


def test_the_node_of_lowest_weight_fills_first_and_a_new_weight_steers_the_next_job(site):
    site.add(a="big", b="small")
    assert site.started(site.submit()) == {"b"}
    site.port.apply([SetFeatures("a", site.node("a").machine.features, 1)])
    assert site.started(site.submit()) == {"a"}


def test_among_equal_nodes_the_first_to_join_fills_first(site):
    site.add(z="small", y="small", x="small")
    jobs = [site.submit() for _ in range(3)]
    assert [site.started(job) for job in jobs] == [{"z"}, {"z"}, {"y"}]


def test_jobs_share_a_node_until_its_memory_or_its_gpus_run_out(site):
    site.add(a="gpu")
    first = site.submit(memory_mib=5000, gpus=1)
    too_much = site.submit(memory_mib=5000), site.submit(gpus=2)
    last = site.submit(memory_mib=1000)
    assert site.started(first) == site.started(last) == {"a"}
    assert set(site.waiting()) == set(too_much)
    node = site.node("a")
    assert node.free == Resources(2, node.machine.capacity.memory_mib - 6000, gpus(1))


def test_a_core_is_never_shared_and_an_exclusive_job_takes_every_cpu(site):
    site.add(a="threaded")
    job = site.submit()
    site.started(job)
    assert site.node("a").free.cpus == 2
    site.add(b="gpu")
    assert site.started(site.submit(exclusive=True)) == {"b"}
    assert site.node("b").free.cpus == 0


def test_features_and_partitions_choose_nodes(site):
    site.add(a="small", b="big", c="gpu")
    assert site.node("c").machine.partitions == {"main", "accelerated"}
    assert site.port.read().partitions[site.offers["small"].key] == {"main", "tiny"}
    jobs = site.submit(partition="accelerated"), site.submit(features=["instancetype=big"])
    assert [site.started(job) for job in jobs] == [{"c"}, {"b"}]


def test_a_wide_job_holds_no_node_while_it_waits_for_the_rest(site):
    site.add(a="small")
    wide = site.submit(nodes=2, cpus=2)
    small = site.submit()
    assert site.started(small) == {"a"}
    site.cancel(small)
    site.add(b="small")
    assert site.started(wide) == {"a", "b"}


def test_tasks_spread_over_as_many_nodes_as_they_need(site):
    site.add(a="small", b="small", c="small")
    assert site.started(site.submit(tasks=3)) == {"a", "b"}
    assert sorted(site.node(name).free.cpus for name in "abc") == [0, 1, 2]


def test_an_array_runs_as_many_tasks_as_its_throttle_allows(site):
    def copies_and_headroom():
        snapshot = site.port.read()
        (job,) = snapshot.waiting
        return job.copies, [snapshot.headroom[name] / each for name, each in job.quotas]

    site.submit(copies=5, throttle=2)
    assert copies_and_headroom() == (5, [2])
    site.add(a="big")
    site.started(site.submit())
    assert len(site.running()) == 3
    assert copies_and_headroom() == (3, [0])


def test_jobs_start_by_priority_and_a_held_one_is_passed_over(site):
    held, low, high = site.submit(cpus=2, held=True), site.submit(cpus=2, nice=100), site.submit(cpus=2)
    assert [job for job in site.waiting() if job != held] == [high, low]
    assert site.waiting()[held].not_ready
    site.add(a="small")
    site.started(high)
    site.cancel(high)
    site.started(low)
    site.release(held)
    site.add(b="small")
    assert site.started(held) == {"b"}


def test_without_backfill_a_job_whose_nodes_are_busy_blocks_its_partition_alone(make_site):
    site = make_site(backfill=False)
    site.add(a="small", b="gpu")
    site.started(site.submit(partition="tiny"))
    blocked = site.submit(partition="tiny", cpus=2), site.submit(partition="tiny")
    assert site.started(site.submit(partition="accelerated")) == {"b"}
    assert set(site.waiting()) == set(blocked)


def test_without_backfill_a_job_that_wants_more_nodes_than_are_up_blocks_too(make_site):
    site = make_site(backfill=False)
    site.add(a="small", b="gpu")
    blocked = site.submit(partition="tiny", nodes=2, cpus=2), site.submit(partition="tiny")
    assert site.started(site.submit(partition="accelerated")) == {"b"}
    assert set(site.waiting()) == set(blocked)


def test_a_job_that_lacks_only_nodes_of_its_size_blocks_nobody(make_site):
    site = make_site(backfill=False)
    site.add(a="small", b="gpu")
    site.submit(cpus=8)
    site.submit(cpus=8, nodes=2)
    site.submit(cpus=4, nodes=2)
    assert site.started(site.submit()) == {"a"}


def test_backfill_starts_only_what_ends_before_the_job_ahead_can_start(site):
    site.add(a="big")
    site.started(site.submit(cpus=4, minutes=30))
    ahead, too_long = site.submit(cpus=8, minutes=30), site.submit(minutes=120)
    site.started(site.submit(minutes=5))
    assert set(site.waiting()) == {ahead, too_long}


def test_behind_a_job_with_no_time_limit_backfill_keeps_no_node(site):
    site.add(a="big")
    site.started(site.submit(cpus=4))
    site.submit(cpus=8)
    assert site.started(site.submit()) == {"a"}
