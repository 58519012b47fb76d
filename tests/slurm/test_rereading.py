"""A read that builds on the last one gives what a first read gives, and keeps unchanged objects."""

import contextlib
import copy
import itertools
import tracemalloc
from dataclasses import replace
from random import Random

import pytest

from benchmarks import played_ec2
from benchmarks.played_site import PlayedSite
from benchmarks.played_slurm import Node
from nodemanager import clouds, configuration, schedulers
from nodemanager.model.errors import CloudError, SchedulerError
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.inventory import NodeInventory
from nodemanager.schedulers.slurm.listing import Listing, split
from nodemanager.schedulers.slurm.queue import JobQueue
from nodemanager.schedulers.slurm.rows import parse_detail
from tests.slurm.captured import CAPTURED_AT, VERSIONS, job_columns, job_records, row, site
from tests.support.worlds import LARGE, SMALL

EDITS = {
    "PriorityLong": ["0", "1", "7", "900", "4294901000"],
    "Reason": ["Priority", "Resources", "BadConstraints", "Licenses", "PartitionConfig", "JobArrayTaskLimit"],
    "State": ["PENDING", "PENDING", "RUNNING", "COMPLETING", "COMPLETED", "FAILED", "CANCELLED"],
    "NodeList": ["n1", "n[2-3]"],
    "Dependency": ["(null)", "afterok:1"],
    "Licenses": ["(null)", "lic:1"],
    "Feature": ["(null)", "big", "(nodemanager=lab)", "big&(nodemanager=lab)&(market=spot)"],
    "TimeLimit": ["10:00", "3:00:00"],
    "OverSubscribe": ["OK", "USER"],
    "UserName": ["ann", "bob"],
}


def assert_keeps_what_is_unchanged(before, after):
    """Check two lists, or two mappings, of hashable items."""
    assert (after is before) == (after == before)
    old, new = (each.values() if isinstance(each, dict) else each for each in (before, after))
    known = {item: item for item in old}
    assert all(known.get(item, item) is item for item in new)


@pytest.mark.parametrize("seed", range(10))
def test_a_listing_has_the_rows_that_were_printed_and_knows_which_have_changed(seed):
    random, names = Random(seed), (f"row\n{number}" for number in itertools.count())
    rows, earlier = list(itertools.islice(names, 1000)), Listing()
    for _ in range(40):
        for _ in range(random.choice([0, 1, 5])):
            start, count = random.randint(0, len(rows)), random.choice([0, 1, 70])
            moved = rows[start : start + count] if random.random() < 0.3 else []
            rows[start : start + count] = itertools.islice(names, random.choice([0, 1, 70]))
            rows += moved
        cut = random.randint(0, len(rows))
        pieces = ["".join(f"{each}END" for each in part) for part in (rows[:cut], rows[cut:])]
        listing, old, new = split(pieces, "END", earlier), set(earlier), set(rows)
        repeats = [*pieces, random.choice(pieces), f"{random.choice(rows)}END"]
        random.shuffle(repeats)
        assert sorted(split(repeats, "END", earlier)) == sorted(rows)
        assert list(listing) == rows
        assert listing.since(earlier) == (
            [each for each in rows if each not in old],
            [each for each in earlier if each not in new],
        )
        assert len(listing.blocks) <= len(rows) / 16 + 1
        if rows == list(earlier):
            assert len(list(listing.unshared_rows(earlier))) < 200
        earlier = listing


@pytest.mark.parametrize("script", ["exec sleep 60", "exec sleep 60 >&- 2>&-", "exec yes >&2"])
def test_a_listing_that_does_not_end_is_given_up(script):
    with pytest.raises(SchedulerError, match=r"no answer within 0\.05 s"):
        Commands(0.05).table(["sh", "-c", script], ["JobID"])


class Printing:
    """Stands for Slurm's commands. scontrol prints these pieces, and sinfo nothing."""

    def __init__(self, text, piece_length):
        self.pieces = [text[start : start + piece_length] for start in range(0, len(text), piece_length)]

    def stream(self, *_):
        return iter(self.pieces)

    def table(self, *_):
        return []


def node_listing(count):
    return "".join(Node(f"n{number}", 2, 4000, 0, 0, "big", 1).record() for number in range(count))


@pytest.mark.parametrize("piece_length", [1, 7, 10_000])
def test_nodes_are_read_wherever_the_pieces_of_their_listing_end(piece_length):
    def names(text):
        return list(NodeInventory(Printing(text, piece_length), "lab").read())

    assert names(node_listing(3)) == ["n0", "n1", "n2"]
    assert names("No nodes in the system\n") == []
    for damaged in ("", "\n", node_listing(3)[:-1], node_listing(3)[1:], f"\n{node_listing(3)}"):
        with pytest.raises(SchedulerError, match="cut short"):
            names(damaged)


def test_rereading_the_nodes_holds_no_second_copy_of_their_listing():
    text = node_listing(2000)
    inventory = NodeInventory(Printing(text, 10_000), "lab")
    inventory.read()
    tracemalloc.start()
    try:
        inventory.read()
        assert tracemalloc.get_traced_memory()[1] < len(text) / 2
    finally:
        tracemalloc.stop()


def read(queue, version, jobs, site_info):
    records = job_records(version)
    queue.load(Listing.of([row(columns) for columns in jobs.values()]))
    details = {number: parse_detail(number, records[number]) for number in queue.wanted(0)}
    queue.learn(details, 0)
    found = queue.jobs(site_info, CAPTURED_AT)
    about_nodes = queue.completing_nodes(), queue.occupants(), queue.nodes_of_no_launch_jobs()
    return found, *about_nodes, queue.has_bad_constraints(), queue.limit_keys(only_new=False)


def sites(version):
    plain = site(version)
    main = plain.partitions["main"]
    shared = {"main": main._replace(max_time_s=3600, one_user_per_node=True)}
    return [
        plain,
        replace(plain, licences={"lic": 3}),
        replace(plain, partitions={**plain.partitions, **shared}),
        replace(plain, no_launch_partitions=frozenset({"main"})),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_a_queue_that_follows_changes_equals_one_that_is_read_afresh(seed):
    random, version = Random(seed), VERSIONS[seed % len(VERSIONS)]
    captured, choices, records = job_columns(version), sites(version), job_records(version)
    # A job without details of its own borrows another's, and which one depends on the queue's past.
    numbers = [number for number in captured if number in records and parse_detail(number, records[number])]
    jobs, site_info, queue = {number: captured[number] for number in numbers}, choices[0], JobQueue("lab")
    before, *_ = read(queue, version, jobs, site_info)
    for _ in range(40):
        unchanged = copy.copy(before.waiting), copy.copy(before.running)
        for number in random.sample(numbers, random.choice([0, 1, 8])):
            column = random.choice([*EDITS, "PriorityLong", "PriorityLong", None])
            if column:
                jobs[number] = jobs.get(number, captured[number]) | {column: random.choice(EDITS[column])}
            else:
                jobs.pop(number, None)
        if random.random() < 0.2:
            site_info = random.choice(choices)
        if garbled := random.random() < 0.1:
            with pytest.raises(SchedulerError, match="garbled"):
                queue.load(Listing.of([*map(row, list(jobs.values())[::2]), "garbage"]))
        after, *rest = read(queue, version, jobs, site_info)
        assert (after, *rest) == read(JobQueue("lab"), version, jobs, site_info)
        assert (before.waiting, before.running) == unchanged
        if not garbled:
            for name in ("waiting", "running", "ended"):
                assert_keeps_what_is_unchanged(getattr(before, name), getattr(after, name))
        before = after


@contextlib.contextmanager
def played(monkeypatch, provider):
    sizes, demands = {"c5.large": SMALL, "c5.4xlarge": LARGE}, [(1, 500, 0), (2, 3000, 0)]
    with PlayedSite(sizes, demands, nodes=100, jobs=300, provider=provider) as played_site:
        for name, value in played_site.env.items():
            monkeypatch.setenv(name, value)
        yield played_site, configuration.load(played_site.config)


def test_the_adapter_reads_what_a_new_one_would(monkeypatch):
    with played(monkeypatch, "command") as (played_site, settings):
        slurm = schedulers.connect(settings)
        before = slurm.read()
        for change in (lambda: played_site.churn(0.1), played_site.age, lambda: played_site.churn(0.1)):
            change()
            after = slurm.read()
            assert after == schedulers.connect(settings).read()
            for name in ("nodes", "waiting", "running"):
                assert_keeps_what_is_unchanged(getattr(before, name), getattr(after, name))
            before = after


@pytest.mark.parametrize("provider", ["command", "ec2"])
def test_a_driver_lists_what_a_new_one_would(monkeypatch, provider):
    with played(monkeypatch, provider) as (played_site, settings):
        cloud, vms = clouds.connect(settings, "site"), played_site.vms
        before = cloud.list_vms()
        for change in (lambda: None, lambda: vms[3].update(state="stopped"), vms.pop):
            change()
            after = cloud.list_vms()
            assert after == clouds.connect(settings, "site").list_vms()
            assert_keeps_what_is_unchanged(before, after)
            before = after


@pytest.mark.parametrize(
    "lost",
    ["</tagSet>", "</instancesSet>", "<instancesSet>", "</networkInterfaceSet>", "<networkInterfaceSet>"],
)
def test_a_damaged_reservation_fails_ec2s_listing_although_the_others_are_known(monkeypatch, lost):
    with played(monkeypatch, "ec2") as (_, settings):
        cloud, answer = clouds.connect(settings, "site"), played_ec2.answer
        cloud.list_vms()
        monkeypatch.setattr(played_ec2, "answer", lambda *call: answer(*call).replace(lost, "", 1))
        with pytest.raises(CloudError):
            cloud.list_vms()


def test_a_row_that_one_listing_repeats_is_one_job_and_leaves_nothing_behind():
    version = VERSIONS[-1]
    columns = job_columns(version)
    plain = {"State": "PENDING", "ArrayTaskID": "N/A", "HetJobID": "N/A"}
    pending = next(each for each in columns.values() if plain.items() <= each.items())
    rows = [row(pending | {"JobID": str(n), "ArrayJobID": str(n)}) for n in range(1, 201)]
    queue, listing = JobQueue("lab"), Listing()
    for listed in (rows, [*rows, rows[0]], rows, rows[1:], []):
        listing = split(["".join(f"{text}END\n" for text in listed)], "END\n", listing)
        queue.load(listing)
        assert len(queue.jobs(site(version), 0).waiting) == len(set(listed))
