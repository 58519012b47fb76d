"""Carries out launches: stores the intent, calls the cloud, and retries with the same token."""

import math
import string
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nodemanager.core import failures, freshness, observe
from nodemanager.core.actions import ListSoon, SendLater, StartVms, Store
from nodemanager.core.entries import LaunchAttempt
from nodemanager.core.events import LaunchAnswered, LaunchDue
from nodemanager.core.state import ClusterState
from nodemanager.model.errors import Denied, NodeManagerError, Refused, SoldOut, Throttled
from nodemanager.model.fleet import Node
from nodemanager.model.records import MOST_JOBS_NAMED, Kind, NodeRecord
from nodemanager.model.vms import SHORTAGES, ReasonCode, Vm
from nodemanager.model.wishlist import Launch
from nodemanager.model.wording import money, name_jobs, offer_name
from nodemanager.policy.limits.backoff import backoff_s
from nodemanager.policy.limits.ledger import LaunchOption
from nodemanager.policy.offers import launch_request

VMS_PER_REQUEST = 100
_TOKEN_LENGTH = 10
_WAIT_FOR_OTHERS_S = 1.0
"""The longest that a plan waits, after a launch has failed, for the answers to the other launches. Hundreds
can fail together, and each would otherwise have the queue planned again."""


def begin(state: ClusterState, launches: Sequence[Launch]) -> None:
    """Begin the launches of an accepted plan. A dry run only logs each new one."""
    if state.dry_run:
        lines = [_describe(launch, state.settings.currency) for launch in launches]
        for line in lines:
            if line not in state.dry_run_launches:
                state.log(Kind.LAUNCH, line)
        state.dry_run_launches = set(lines)
        return
    for launch in launches:
        most = launch.count if launch.all_or_nothing else VMS_PER_REQUEST
        for first in range(0, launch.count, most):
            batch = slice(first, first + most)
            _begin_request(state, replace(launch, loads=launch.loads[batch], ranks=launch.ranks[batch]))
    state.next_rank += max((launch.ranks[-1] + 1 for launch in launches), default=0)


def resume(state: ClusterState, records: Sequence[NodeRecord]) -> None:
    """After a restart, repeat each launch of unknown outcome, if its request would still be the same."""
    by_token = defaultdict(list)
    for record in records:
        by_token[record.token].append(record)
    for token, batch in by_token.items():
        unconfirmed = [state.nodes[r.name].node for r in batch if r.vm_id is None and r.ended_at is None]
        if not unconfirmed:
            continue
        first = unconfirmed[0]
        offer = state.offer_for(first)
        if offer is None or state.is_outdated(first):
            continue
        request = launch_request(state.settings, state.joiner, offer, token, first.record.zone, len(batch))
        request = replace(request, least=len(batch) if first.record.all_or_nothing else 1)
        last_try_mono = first.expected_until_mono - state.policy_for(first).boot_timeout / 2
        attempt = state.launches[token] = LaunchAttempt(
            request, first.place, last_try_mono, may_have_started=True
        )
        for node in unconfirmed:
            state.put_node(node._replace(launching=True, expected_until_mono=math.inf))
        _retry(state, attempt, 0)


def on_due(state: ClusterState, event: LaunchDue) -> None:
    attempt = state.launches[event.token]
    place = attempt.place
    if all(node.vms for node in _nodes_of(state, attempt)) or state.now.mono > attempt.last_try_mono:
        _stop_trying(state, attempt)
    elif state.is_paused(place.pool) or not state.is_fresh(place.cloud):
        _retry(state, attempt, 1)
    else:
        if not attempt.tries:  # A launch that is resumed was built before the scheduler had been read.
            attempt.request = replace(attempt.request, scheduler=state.snapshot.scheduler)
        attempt.tries += 1
        state.emit(StartVms(place.cloud, attempt.request))


def on_answered(state: ClusterState, event: LaunchAnswered) -> None:
    attempt, outcome = state.launches[event.token], event.outcome
    topic = f"launching in cloud {attempt.place.cloud}"
    state.emit(ListSoon(attempt.place.cloud))
    if not isinstance(outcome, NodeManagerError):
        freshness.clear_problem(state, topic)
        _on_started(state, attempt, outcome)
        return
    _note_failure(state)
    state.counts["launch_errors"] += 1
    if isinstance(outcome, Throttled):
        freshness.set_problem(state, topic, str(outcome))
        _retry(state, attempt, max(_retry_delay_s(state, attempt), outcome.retry_after))
    elif not isinstance(outcome, Refused):
        freshness.set_problem(state, topic, str(outcome))
        attempt.may_have_started = True
        _retry(state, attempt, _retry_delay_s(state, attempt))
    else:
        _back_off(state, attempt, outcome)
        if attempt.may_have_started and isinstance(outcome, Denied):
            _retry(state, attempt, _retry_delay_s(state, attempt))
        else:
            _stop_trying(state, attempt)


def _begin_request(state: ClusterState, launch: Launch) -> None:
    """Add a node for each VM, and have the cloud called once the journal has their records."""
    token = "".join(state.random.choices(string.ascii_lowercase + string.digits, k=_TOKEN_LENGTH))
    request = launch_request(state.settings, state.joiner, launch.offer, token, launch.zone, launch.count)
    request = replace(request, least=launch.count if launch.all_or_nothing else 1)
    place = LaunchOption(launch.offer, launch.zone).place
    last_try_mono = state.now.mono + state.settings.policy_of(place.pool).boot_timeout / 2
    state.launches[token] = LaunchAttempt(request, place, last_try_mono)
    size = state.settings.pools[place.pool].sizes[place.size]
    for name, jobs, rank in zip(request.names, launch.loads, launch.ranks, strict=True):
        record = NodeRecord(
            name=name,
            cloud=place.cloud,
            pool=place.pool,
            size=place.size,
            price=launch.offer.price,
            launched_at=state.now.unix,
            token=token,
            zone=place.zone,
            spot=place.spot,
            revision=request.revision,
            on_demand_price=size.price if place.spot else 0.0,
            all_or_nothing=launch.all_or_nothing,
        )
        if jobs:
            job, _ = jobs[0]
            record = record._replace(booted_for=job.id, user=job.user, account=job.account)
        state.put_node(Node(record, launching=True, rank=state.next_rank + rank))
    reason = _describe(launch, state.settings.currency)
    state.log(Kind.LAUNCH, reason, request.names, _job_ids(launch)[:MOST_JOBS_NAMED])
    state.emit(Store((), then=LaunchDue(token)))


def _on_started(state: ClusterState, attempt: LaunchAttempt, vms: Sequence[Vm]) -> None:
    """Take in the cloud's final answer, which may have fewer VMs than were asked for."""
    deadline = state.now.mono + state.settings.policy_of(attempt.place.pool).boot_timeout
    for vm in vms:
        if vm.name not in state.nodes and vm.name not in state.ended:
            observe.adopt(state, attempt.place.cloud, vm)
        node = state.node(vm.name)
        if node and not node.was_listed:
            record = node.record._replace(vm_id=vm.id)
            state.put_node(node._replace(record=record, vms=(vm,), expected_until_mono=deadline))
    state.counts["launched"] += len(vms)
    if vms:
        state.backoffs.launched(attempt.place)
    else:
        _back_off(state, attempt, SoldOut("it started no VM"))
    if len(vms) < attempt.request.count:
        _note_failure(state)
    attempt.may_have_started = False
    _stop_trying(state, attempt)


def _note_failure(state: ClusterState) -> None:
    state.invalidate_plan()
    if state.awaits_launches_until_mono is None:
        state.awaits_launches_until_mono = state.now.mono + _WAIT_FOR_OTHERS_S


def _back_off(state: ClusterState, attempt: LaunchAttempt, refusal: Refused) -> None:
    code = next((code for code, kind in SHORTAGES.items() if isinstance(refusal, kind)), ReasonCode.DENIED)
    reason = failures.note_refusal(state, attempt.place, code, str(refusal), attempt.request.count)
    state.log(Kind.PROBLEM, reason, attempt.request.names)


def _retry_delay_s(state: ClusterState, attempt: LaunchAttempt) -> float:
    return backoff_s(attempt.tries, 1, 60, state.random)


def _retry(state: ClusterState, attempt: LaunchAttempt, delay_s: float) -> None:
    at_mono = min(state.now.mono + delay_s, attempt.last_try_mono + 0.001)
    state.emit(SendLater(LaunchDue(attempt.request.token), at_mono))


def _stop_trying(state: ClusterState, attempt: LaunchAttempt) -> None:
    """Make no more calls. A VM that may yet show up stays counted until a late listing lacks it."""
    del state.launches[attempt.request.token]
    last_call_mono = max(attempt.last_try_mono, state.now.mono if attempt.tries else 0)
    deadline = last_call_mono + state.settings.policy_of(attempt.place.pool).boot_timeout / 2
    for node in _nodes_of(state, attempt):
        if node.vms:
            state.put_node(node._replace(launching=False))
        elif attempt.may_have_started or node.report:
            state.put_node(node._replace(launching=False, expected_until_mono=deadline))
        else:
            state.drop_node(node.name)


def _nodes_of(state: ClusterState, attempt: LaunchAttempt) -> list[Node]:
    return [state.nodes[name].node for name in attempt.request.names if name in state.nodes]


def _job_ids(launch: Launch) -> list[str]:
    return list(dict.fromkeys(job.id for jobs in launch.loads for job, _ in jobs))


def _describe(launch: Launch, currency: str) -> str:
    """Return the log's reason for a launch."""
    key = launch.offer.key
    price = money(launch.offer.price, currency)
    what = f"{launch.count} x {offer_name(key)} at {price} an hour in pool {key.pool}"
    if launch.zone:
        what += f" ({launch.zone})"
    if jobs := _job_ids(launch):
        return (
            f"{what}, for {name_jobs(jobs)}; {launch.why}" if launch.why else f"{what}, for {name_jobs(jobs)}"
        )
    return f"{what}, to meet pools.{key.pool}.min_nodes"
