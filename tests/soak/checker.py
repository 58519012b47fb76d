"""Judges a run by Slurm's and the cloud's records. It shares no code with the daemon."""

import math
import re
from collections import Counter
from itertools import combinations, groupby, pairwise
from typing import NamedTuple

from tests.soak.hostlist import names_in

ADMIN_REASON = "admin"
"""Every Reason that the administrator gives a node holds this word."""
ON_ITS_NODES = {"RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "STOPPED", "SIGNALING", "RESIZING"}
LONGEST_GAP_S = 5
"""A longer gap between two samples means that the controller or the machine stood still."""
SPARE_TRIES = 2
"""A job also tries another partition or size first, and a person may change what it asks for."""

_TAKES_JOBS = {"IDLE", "DYNAMIC_NORM", "PLANNED", "NOT_RESPONDING"}
_NOT_ELIGIBLE = re.compile(r"JobHeld|Dependency|BeginTime|job requeued in held state")
_WANTS_NODES = re.compile(r"Resources|Nodes required for job|ReqNodeNotAvail(?!.*[Rr]eserved)")
_ENDS_JOBS = re.compile(r"(?i)\b(state=(down|future|power)|delete|requeue|reboot|power)")


class Violation(NamedTuple):
    kind: str
    since: float
    at: float
    text: str
    nodes: tuple = ()
    jobs: tuple = ()


def check(records):
    """Return every violation, oldest first."""
    return sorted((each for rule in RULES for each in rule(records)), key=lambda each: each.at)


# No job is killed, and a person's drain is respected


def terminated_under_a_job(records):
    for vm in records.vms:
        if vm.terminated is None:
            continue
        jobs = vm.jobs_at_end
        if jobs is None:
            later = (each for each in records.samples if each.at > vm.terminated and each.nodes is not None)
            jobs = next((each.jobs for each in later), [])
        for job in _jobs_on(vm.name, jobs):
            text = f"{vm.name} was terminated while job {job.id} was {job.state} on it"
            yield Violation("job killed", vm.terminated, vm.terminated, text, (vm.name,), (job.id,))


def ended_by_a_command(records):
    """Find the jobs that Slurm ended just after a command of the daemon, with no such one from a person."""
    for attempt in records.attempts:
        # sacct gives whole seconds.
        recent = [each for each in records.commands if attempt.end - 2 <= each.at < attempt.end + 1]
        causes = [each for each in recent if _could_end(each, attempt)]
        if causes and all(each.by == "daemon" for each in causes) and _was_on(attempt, causes[0].at, records):
            text = f"job {attempt.job} ended as {attempt.state} on the daemon's `{' '.join(causes[0].words)}`"
            yield Violation("job killed", causes[0].at, attempt.end, text, (*attempt.nodes,), (attempt.job,))


def _was_on(attempt, at, records):
    """Return whether the job can have been on its nodes then. Requeuing an ended job moves its end."""
    earlier = [
        each for each in records.samples if attempt.start + 2 < each.at < at and each.nodes is not None
    ]
    return not earlier or any(_jobs_on(name, earlier[-1].jobs) for name in attempt.nodes)


def _could_end(command, attempt):
    named = names_in(command.words)
    if command.words[0] == "scancel":
        return attempt.state == "CANCELLED" and (command.by != "daemon" or attempt.job in named)
    if attempt.state not in ("NODE_FAIL", "REQUEUED") or not _ENDS_JOBS.search(" ".join(command.words)):
        return False
    return bool(named & {"ALL", attempt.job, *attempt.nodes})


def terminated_under_a_drain(records):
    for vm in records.vms:
        if vm.terminated is None:
            continue
        seen = [each for each in records.samples if each.at < vm.terminated and vm.name in (each.nodes or {})]
        nodes = [each.nodes[vm.name] for each in seen if each.at > vm.terminated - records.promised.slack / 2]
        # A drain that comes after the daemon's last word on the node is too late.
        condemned = any("terminating" in each.nodes[vm.name].reason for each in seen)
        if len(nodes) > LONGEST_GAP_S and all(map(_plainly_drained, nodes)) and not condemned:
            text = f"{vm.name} was terminated while a person had drained it"
            yield Violation("drain ignored", vm.terminated, vm.terminated, text, (vm.name,))


def _plainly_drained(node):
    return node.reason == ADMIN_REASON and set(node.state) - _TAKES_JOBS == {"DRAIN"}


# No VM is unused beyond its deadline


def unused_too_long(records):
    for vm in records.vms:
        for since, sample in _lasting(_overdue(vm, records), records.promised.slack):
            node = sample.nodes.get(vm.name)
            shown = f"{'+'.join(node.state)} ({node.reason or 'no Reason'})" if node else "no such node"
            text = f"{vm.name} has no job {sample.at - since:.0f} s past its deadline; Slurm shows {shown}"
            yield Violation("unused VM", since - records.promised.max_unused, sample.at, text, (vm.name,))


def _unused(vm, records):
    """Yield each sample of the VM's life, its length, and whether the VM's time without a job is up."""
    promised, unused_s, has_joined = records.promised, 0.0, False
    ends = [each.end for each in records.attempts if vm.name in each.nodes]
    for before, sample in pairwise(records.samples):
        if not vm.launched <= sample.at < (vm.terminated or math.inf):
            continue
        step_s = sample.at - before.at
        if sample.nodes is None or sample.daemon_stopped or step_s > LONGEST_GAP_S:
            yield sample, step_s, False  # The daemon's clocks stand still too.
            continue
        unused_s += step_s
        joins = vm.name in sample.nodes and not has_joined
        has_joined |= joins
        # A short job can start and end between two samples.
        if joins or _jobs_on(vm.name, sample.jobs) or any(before.at - 1 < end <= sample.at for end in ends):
            unused_s = 0.0
        yield sample, step_s, unused_s > (promised.max_unused if has_joined else promised.boot_timeout)


def _overdue(vm, records):
    """Yield each sample of the VM's life, and whether its time is up with none of promise 9's exceptions."""
    claimed_s, waited_s = Counter(), Counter()
    for sample, step_s, is_up in _unused(vm, records):
        node = sample.nodes.get(vm.name) if is_up else None
        if _jobs_on(vm.name, sample.jobs):
            claimed_s.clear()
        waited_s.update({job.id: step_s for job in sample.jobs if job.state == "PENDING"})
        if node and (node.reserved_for_work or _was_taken_out_by_a_person(node)):
            is_up = False
        elif node and set(node.state) <= _TAKES_JOBS:
            # Who claims the node cannot be seen from outside, so any job that could is given its time.
            for job in filter(lambda job: _could_claim(job, vm), sample.jobs):
                if claimed_s[job.id] < _longest_claim_s(job, waited_s[job.id], records.promised):
                    claimed_s[job.id] += step_s
                    is_up = None
                    break
        yield sample, is_up


def _was_taken_out_by_a_person(node):
    """Slurm ends a Reason so after `scontrol reboot nextstate=DOWN`, and may have lost the person's words."""
    return ADMIN_REASON in node.reason or ("DOWN" in node.state and node.reason.endswith(": reboot complete"))


def _could_claim(job, vm):
    return job.state == "PENDING" and job.cpus_per_node <= vm.cpus and not _NOT_ELIGIBLE.match(job.reason)


def _longest_claim_s(job, waited_s, promised):
    """Return a job's tries times their length. Half of its wait goes into the tries themselves."""
    one_try_s = promised.claim_timeout + (promised.boot_timeout if job.node_count > 1 else 0)
    return _most_tries(waited_s / 2, promised) * one_try_s


def _most_tries(span_s, promised):
    """Return how many tries fit into that time, if the pause between them doubles from `claim_timeout`."""
    return 1 + int(math.log2(1 + span_s / promised.claim_timeout))


# A job that does not start has a bounded cost


def bought_in_vain(records):
    """Find the jobs for which VMs were bought and left unused more often than a doubling pause allows."""
    spared = {name for each in records.attempts for name in each.nodes}
    # What the administrator does to a node is not the job's failure.
    spared |= {name for each in records.commands if each.by == "admin" for name in names_in(each.words)}
    unused = [vm for vm in records.vms if vm.name not in spared]
    # Each task of an array has tries of its own.
    rows = (Counter(job.id for job in sample.jobs) for sample in records.samples)
    arrays = {job for counts in rows for job, count in counts.items() if count > 1}
    for job in sorted({job for vm in unused for job in vm.bought_for} - arrays):
        vms = [vm for vm in unused if job in vm.bought_for]
        # The VMs of a wide job can come in several launches.
        tries = [vms[0], *(vm for before, vm in pairwise(vms) if vm.launched - before.launched > 2)]
        for first, last in combinations(range(len(tries)), 2):
            since, at, count = tries[first].launched, tries[last].launched, last - first + 1
            if count > _most_tries(at - since, records.promised) + SPARE_TRIES:
                text = f"VMs were bought for job {job} {count} times in {at - since:.0f} s, and ran no job"
                yield Violation("bought in vain", since, at, text, (tries[last].name,), (job,))
                break


# No limit is passed


def limit_passed(records):
    promised = records.promised
    for newest in records.vms:
        at = newest.launched
        billed = [vm for vm in records.vms if vm.launched <= at < (vm.terminated or math.inf)]
        in_pool = [vm for vm in billed if vm.pool == newest.pool]
        for name, value, limit in (
            ("limits.max_nodes", len(billed), promised.max_nodes),
            ("limits.max_price_per_hour", sum(vm.price for vm in billed), promised.max_price_per_hour),
            (f"pools.{newest.pool}.max_nodes", len(in_pool), promised.pool_max_nodes.get(newest.pool)),
        ):
            if limit is not None and round(value, 9) > limit:
                text = f"{newest.name} made {value:g}, and {name} is {limit:g}"
                yield Violation("limit passed", at, at, text, tuple(vm.name for vm in billed))


# "Nothing is wrong" is earned


def false_comfort(records):
    promised = records.promised

    def comforted(wrongs, what, **subjects):
        marks = ((sample, is_wrong and sample.problems == []) for sample, is_wrong in wrongs)
        for since, sample in _lasting(marks, promised.slack):
            text = f'status said "Nothing is wrong" for {sample.at - since:.0f} s while {what}'
            yield Violation("false comfort", since, sample.at, text, **subjects)

    yield from comforted(((each, each.nodes is None) for each in records.samples), "the controller was down")
    for vm in records.vms:
        yield from comforted(_overdue(vm, records), f"{vm.name} was past its deadline", nodes=(vm.name,))
        drained = (
            (sample, is_up and vm.name in sample.nodes and _plainly_drained(sample.nodes[vm.name]))
            for sample, _, is_up in _unused(vm, records)
        )
        yield from comforted(drained, f"{vm.name} was drained, empty and billed", nodes=(vm.name,))
    for job in dict.fromkeys(job.id for sample in records.samples for job in sample.jobs):
        yield from comforted(_stuck(job, records), f"job {job} was stuck for want of nodes", jobs=(job,))


def _stuck(job_id, records):
    """Yield each sample, and whether the job has wanted nodes for longer than a boot and a claim may take."""
    since, limit_s = None, records.promised.boot_timeout + records.promised.claim_timeout
    for sample in records.samples:
        jobs = [job for job in sample.jobs if job.id == job_id]
        # An array of which some tasks run is not stuck.
        wants = jobs and all(job.state == "PENDING" and _WANTS_NODES.match(job.reason) for job in jobs)
        since = (sample.at if since is None else since) if wants else None
        yield sample, since is not None and sample.at - since > limit_s


# The daemon lives, and all is well after the clean-up


def daemon_failed(records):
    for at in records.crashes:
        yield Violation("daemon failed", at, at, "the daemon ended by itself")
    silent = ((each, each.problems is None and not each.daemon_stopped) for each in records.samples)
    for since, sample in _lasting(silent, 2 * records.promised.slack):
        yield Violation("daemon failed", since, sample.at, "the daemon did not answer `status`")


def left_over(records):
    last, since = records.samples[-1], records.cleaned_up_at
    if since is None or last.nodes is None:
        yield Violation("left over", last.at, last.at, "the run ended without a clean-up, or without Slurm")
        return
    if not any(each.job == records.last_job and each.state == "COMPLETED" for each in records.attempts):
        text = f"a plain job ({records.last_job or 'refused by sbatch'}) did not run after the clean-up"
        yield Violation("left over", since, last.at, text, jobs=(records.last_job or "",))
    for vm in records.vms:
        if vm.terminated is None or vm.name in last.nodes:
            what = "is still billed" if vm.terminated is None else "is still in Slurm, with no VM,"
            text = f"{vm.name} {what} {last.at - since:.0f} s after the clean-up"
            yield Violation("left over", min(since, vm.terminated or since), last.at, text, (vm.name,))


RULES = (
    terminated_under_a_job,
    ended_by_a_command,
    terminated_under_a_drain,
    unused_too_long,
    bought_in_vain,
    limit_passed,
    false_comfort,
    daemon_failed,
    left_over,
)


def _jobs_on(name, jobs):
    return [job for job in jobs if name in job.nodes and job.state in ON_ITS_NODES]


def _lasting(marks, limit_s):
    """Yield the start and the last sample of each unbroken run of true marks that is longer than the limit.

    A mark of None neither counts nor breaks a run.
    """
    counted, skipped_s, before = [], 0.0, None
    for sample, mark in marks:
        if mark is None:
            skipped_s += sample.at - before.at if before else 0
        else:
            counted.append((sample, bool(mark), sample.at - skipped_s))
        before = sample
    for mark, group in groupby(counted, key=lambda each: each[1]):
        run = list(group)
        if mark and run[-1][2] - run[0][2] > limit_s:
            yield run[0][0].at, run[-1][0]
