"""Sums up a run: the bill and what it paid for, waits, churn, and their course over time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from nodemanager.simulator.replay.baselines import BaselineRun
from nodemanager.simulator.replay.runs import Run, VmRun
from nodemanager.simulator.traces import TraceJob

Span = tuple[float, float, float]
"""A start time, an end time, and an amount that counts between them."""
_Step = tuple[float, int, TraceJob]
"""The time at which a job comes onto a VM (1) or leaves it (-1)."""


def figures(run: Run) -> dict[str, Any]:
    waits = sorted(run.waits) or [0.0]
    used = {name for job in run.jobs for name in job.nodes}
    used.update(name for job in run.jobs for attempt in job.lost for name in attempt.nodes)
    return {
        "policy": run.policy,
        "cost": run.cost,
        "mean_wait": run.mean_wait,
        "boots": len(run.vms),
        "jobs": len(run.jobs),
        "never_ran": run.never_ran,
        "median_wait": waits[len(waits) // 2],
        "p95_wait": waits[int(len(waits) * 0.95)],
        "longest_wait": waits[-1],
        "unused_boots": sum(vm.name not in used for vm in run.vms),
        "quick_reboots": quick_reboots(run.vms),
        "peak_nodes": _peak(run.vms),
        "reclaims": sum(vm.reclaimed for vm in run.vms),
        "restarted": run.restarted,
        "spot_cost": sum(vm.cost for vm in run.vms if vm.offer.key.spot),
    }


def of_baseline(baseline: BaselineRun) -> dict[str, Any]:
    labels = {"usual": baseline.is_usual, "best": baseline.is_best, "setting": baseline.setting}
    return {**figures(baseline.run), "baseline": baseline.name, **labels}


def bill(run: Run) -> dict[str, float]:
    """Split a run's cost into work, lost work, unused capacity on busy VMs, booting and idling.

    The share of a VM that counts as work is the largest share of its CPUs, memory or GPUs that jobs hold.
    """
    finished: dict[str, list[_Step]] = defaultdict(list)
    lost: dict[str, list[_Step]] = defaultdict(list)
    for job, start, nodes, lost_attempts in run.jobs:
        if start is not None:
            for name in nodes:
                finished[name] += [(start, 1, job), (start + job.runtime, -1, job)]
        for attempt in lost_attempts:
            for name in attempt.nodes:
                lost[name] += [(attempt.start, 1, job), (attempt.end, -1, job)]
    parts = dict.fromkeys(("work", "lost_work", "unused_room", "boot", "idle"), 0.0)
    for vm in run.vms:
        _, work = _use(vm, finished[vm.name])
        busy, held = _use(vm, finished[vm.name] + lost[vm.name])
        boot = (vm.terminated if vm.ready is None else vm.ready) - vm.launched
        rate = vm.offer.price / 3600
        parts["work"] += rate * work
        parts["lost_work"] += rate * (held - work)
        parts["unused_room"] += rate * (busy - held)
        parts["boot"] += rate * boot
        parts["idle"] += vm.cost - rate * (busy + boot)
    return parts


def _use(vm: VmRun, steps: list[_Step]) -> tuple[float, float]:
    """Return the seconds for which a VM was busy, and the same seconds weighted by how full it was."""
    has = vm.offer.machine.capacity
    all_gpus = max(has.gpus, 1)
    busy = work = since = 0.0
    cpus = memory = gpus = 0
    for at, sign, job in sorted(steps, key=lambda step: step[0]):
        at = min(at, vm.terminated)  # The scheduler takes a while to learn of a reclaim.
        if cpus:
            busy += at - since
            work += (at - since) * min(max(cpus / has.cpus, memory / has.memory_mib, gpus / all_gpus), 1)
        since = at
        cpus += sign * job.cpus
        memory += sign * job.memory_mib
        gpus += sign * job.gpus
    return busy, work


def quick_reboots(vms: Sequence[VmRun]) -> int:
    """Count the VMs launched within a boot time after another of their size ended. Each end counts once."""
    events = [(vm.terminated, False, vm) for vm in vms] + [(vm.launched, True, vm) for vm in vms]
    ends: dict[str, list[float]] = defaultdict(list)
    count = 0
    for at, is_launch, vm in sorted(events, key=lambda event: event[:2]):
        earlier = ends[vm.offer.key.size]
        if not is_launch:
            earlier.append(at)
        elif earlier and vm.ready is not None and at - earlier.pop() < vm.ready - at:
            count += 1
    return count


def by_size(run: Run) -> list[dict[str, Any]]:
    """Return the boots and the cost of each size, the most expensive first."""
    boots = Counter(vm.offer.key[:2] for vm in run.vms)
    costs: dict[tuple[str, str], float] = defaultdict(float)
    for vm in run.vms:
        costs[vm.offer.key[:2]] += vm.cost
    ranked = sorted(costs, key=costs.__getitem__, reverse=True)
    return [{"pool": key[0], "size": key[1], "boots": boots[key], "cost": costs[key]} for key in ranked]


def _peak(vms: Sequence[VmRun]) -> int:
    steps = sorted(step for vm in vms for step in ((vm.launched, 1), (vm.terminated, -1)))
    return max(accumulate(change for _, change in steps), default=0)


def means(spans: Iterable[Span], begin: float, end: float, slots: int) -> list[float]:
    """Divide the time into equal slots, and return for each the mean of the sum of the amounts."""
    width = (end - begin) / slots
    partial, whole = [0.0] * (slots + 1), [0.0] * (slots + 2)
    for since, until, amount in spans:
        for at, change in ((since, amount), (until, -amount)):
            slot, into = divmod(min(max((at - begin) / width, 0), slots), 1)
            partial[int(slot)] += change * (1 - into)
            whole[int(slot) + 1] += change
    return [max(a + b, 0.0) for a, b in zip(partial[:slots], accumulate(whole), strict=False)]
