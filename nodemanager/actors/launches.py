"""The daemon's launches, from the stored intent to the cloud's last word."""

import math
import string
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from nodemanager.actors import messages as m
from nodemanager.actors.context import Context
from nodemanager.actors.runtime.actor import Alarm
from nodemanager.model.demand import Job
from nodemanager.model.errors import Denied, NodeManagerError, QuotaReached, Refused, SoldOut, Throttled
from nodemanager.model.fleet import Node
from nodemanager.model.machines import Offer
from nodemanager.model.records import Kind, NodeRecord, name_jobs
from nodemanager.model.vms import Joining, LaunchRequest, Vm
from nodemanager.model.wishlist import Launch, Placement
from nodemanager.policy.limits.backoff import back_off
from nodemanager.policy.limits.ledger import LaunchOption

BATCH = 100
_TOKEN_LENGTH = 10
_JOBS_NAMED = 100

Joiner = Callable[[Offer, Mapping[str, str]], Joining]
_Loads = Sequence[Sequence[tuple[Job, int]]]


@dataclass(slots=True)
class _Attempt:
    request: LaunchRequest
    place: Placement
    last_try: float
    """Half of `boot_timeout` on, so that a listing begun after all of it can settle the matter."""
    doubtful: bool = False
    """Some call may have started VMs. A later refusal does not say that it did not."""
    tries: int = 0


class Launches:
    def __init__(self, context: Context, joiner: Joiner, dry_run: bool) -> None:
        self._context, self._joiner, self._dry_run = context, joiner, dry_run
        self._clock, self._fleet = context.daemon.clock, context.fleet
        self._random = context.daemon.runtime.random
        self._attempts: dict[str, _Attempt] = {}
        self._next_rank = 2**32  # After the VMs of an earlier run, which are filled by weight.
        self._imagined: set[str] = set()

    def resume(self, records: Sequence[NodeRecord]) -> None:
        """Repeat the launches whose outcome the journal does not know, if they would still be the same."""
        batches = defaultdict(list)
        for record in records:
            batches[record.token].append(record)
        for token, batch in batches.items():
            names = [record.name for record in batch if record.vm_id is None and record.ended_at is None]
            node = self._fleet.nodes[names[0]] if names else None
            offer = node and self._context.supply.offer_for(node)
            if node and offer and not self._context.supply.is_outdated(node):
                last_try = node.expected_until_mono - self._context.policy(node.record.pool).boot_timeout / 2
                request = self._request(token, offer, node.record.zone, len(batch))
                self._attempts[token] = _Attempt(request, node.place, last_try, doubtful=True)
                for name in names:
                    self._fleet.put(
                        self._fleet.nodes[name]._replace(launching=True, expected_until_mono=math.inf)
                    )
                self._retry(token, 0)

    def begin(self, launches: Sequence[Launch]) -> None:
        if self._dry_run:
            reasons = [_reason(launch.offer, launch.zone, launch.loads) for launch in launches]
            for reason in reasons:
                if reason not in self._imagined:
                    self._context.recorder.decide(Kind.LAUNCH, reason)
            self._imagined = set(reasons)
            return
        for launch in launches:
            for first in range(0, launch.count, BATCH):
                batch = slice(first, first + BATCH)
                self._begin(launch.offer, launch.zone, launch.loads[batch], launch.ranks[batch])
        self._next_rank += max((launch.ranks[-1] + 1 for launch in launches), default=0)

    def due(self, token: str) -> None:
        attempt, context = self._attempts[token], self._context
        if not self._unanswered(attempt) or self._clock.monotonic() > attempt.last_try:
            self._give_up(attempt)
        elif context.supply.is_paused(attempt.place.pool) or not context.sources.is_fresh(
            attempt.place.cloud
        ):
            self._retry(token, 1)
        else:
            attempt.tries += 1
            context.clouds[attempt.place.cloud].tell(m.StartVms(attempt.request))

    def answered(self, token: str, outcome: Sequence[Vm] | NodeManagerError) -> None:
        attempt, context = self._attempts[token], self._context
        topic = f"launching in cloud {attempt.place.cloud}"
        context.clouds[attempt.place.cloud].tell(m.Refresh())
        if not isinstance(outcome, NodeManagerError):
            context.sources.trouble(topic, None)
            self._started(attempt, outcome)
            return
        context.counts["launch_errors"] += 1
        if isinstance(outcome, Throttled) or not isinstance(outcome, Refused):
            context.sources.trouble(topic, str(outcome))
            attempt.doubtful |= not isinstance(outcome, Throttled)
            asked = outcome.retry_after if isinstance(outcome, Throttled) else 0
            self._retry(token, max(back_off(attempt.tries, 1, 60, self._random), asked))
            return
        self._refused(attempt, outcome)
        if attempt.doubtful and isinstance(outcome, Denied):
            self._retry(token, back_off(attempt.tries, 1, 60, self._random))
        else:
            self._give_up(attempt)

    def _begin(self, offer: Offer, zone: str, loads: _Loads, ranks: Sequence[int]) -> None:
        token = "".join(self._random.choices(string.ascii_lowercase + string.digits, k=_TOKEN_LENGTH))
        request, place = self._request(token, offer, zone, len(loads)), LaunchOption(offer, zone).place
        last_try = self._clock.monotonic() + self._context.policy(place.pool).boot_timeout / 2
        self._attempts[token] = _Attempt(request, place, last_try)
        record = NodeRecord(
            "", place.cloud, place.pool, place.size, offer.price, self._clock.unix_time(), token
        )
        record = record._replace(zone=zone, spot=place.spot, revision=request.revision)
        for name, load, rank in zip(request.names, loads, ranks, strict=True):
            first = load[0][0] if load else Job("", ())
            named = record._replace(name=name, booted_for=first.id, user=first.user, account=first.account)
            self._fleet.put(Node(named, launching=True, rank=self._next_rank + rank))
        jobs = list(dict.fromkeys(job.id for load in loads for job, _ in load))[:_JOBS_NAMED]
        self._context.recorder.decide(Kind.LAUNCH, _reason(offer, zone, loads), request.names, jobs)
        self._context.recorder.store(receipt=m.LaunchDue(token))

    def _request(self, token: str, offer: Offer, zone: str, count: int) -> LaunchRequest:
        settings, pool = self._context.settings, offer.key.pool
        joining = self._joiner(offer, settings.pools[pool].boot.model_dump(exclude_none=True))
        revision = self._context.supply.figures.revision(pool)
        return LaunchRequest(settings.cluster, token, offer.key, zone, count, revision, joining)

    def _retry(self, token: str, delay: float) -> None:
        daemon = self._context.daemon
        when = min(self._clock.monotonic() + delay, self._attempts[token].last_try + 0.001)
        Alarm(daemon, partial(daemon.actor_ref.tell, m.LaunchDue(token))).set(when)

    def _unanswered(self, attempt: _Attempt) -> list[Node]:
        nodes = (self._fleet.nodes.get(name) for name in attempt.request.names)
        return [node for node in nodes if node and not node.vms]

    def _started(self, attempt: _Attempt, vms: Sequence[Vm]) -> None:
        deadline = self._clock.monotonic() + self._context.policy(attempt.place.pool).boot_timeout
        for vm in vms:
            if vm.name not in self._fleet.nodes and vm.name not in self._fleet.ended:
                self._fleet.adopt(attempt.place.cloud, vm)
            if (node := self._fleet.nodes.get(vm.name)) and not node.listed:
                record = node.record._replace(vm_id=vm.id)
                self._fleet.put(node._replace(record=record, vms=(vm,), expected_until_mono=deadline))
        self._context.counts["launched"] += len(vms)
        if vms:
            self._context.supply.setbacks.launched(attempt.place)
        else:
            self._refused(attempt, SoldOut("it started no VM"))
        attempt.doubtful = False
        self._give_up(attempt)

    def _refused(self, attempt: _Attempt, refusal: Refused) -> None:
        setbacks, place, now = self._context.supply.setbacks, attempt.place, self._clock.monotonic()
        policy = self._context.policy(place.pool)
        if isinstance(refusal, SoldOut):
            reason = f"{setbacks.sold_out(place, policy, now)}: {refusal}"
        elif isinstance(refusal, QuotaReached):
            billed = sum(n.place.offer == place.offer and bool(n.vms) for n in self._fleet.nodes.values())
            reason = f"{setbacks.quota(place, billed, attempt.request.count, policy, now)}: {refusal}"
        else:
            reason = setbacks.denied(place, str(refusal), now)
        self._context.recorder.decide(Kind.PROBLEM, reason, attempt.request.names)

    def _give_up(self, attempt: _Attempt) -> None:
        """Make no more calls. What may yet show up stays on the books until a late listing lacks it."""
        del self._attempts[attempt.request.token]
        half_timeout = self._context.policy(attempt.place.pool).boot_timeout / 2
        deadline = max(attempt.last_try, self._clock.monotonic() if attempt.tries else 0) + half_timeout
        for node in filter(None, map(self._fleet.nodes.get, attempt.request.names)):
            if node.vms:
                self._fleet.put(node._replace(launching=False))
            elif attempt.doubtful or node.report:
                self._fleet.put(node._replace(launching=False, expected_until_mono=deadline))
            else:
                self._fleet.drop(node.name)


def _reason(offer: Offer, zone: str, loads: _Loads) -> str:
    key = offer.key
    what = f"{len(loads)} x {'spot ' * key.spot}{key.size} at {offer.price:g}/h in pool {key.pool}"
    jobs = list(dict.fromkeys(job.id for load in loads for job, _ in load))
    why = f"to meet pools.{key.pool}.min_nodes"
    if jobs:
        why = f"the cheapest fit for {name_jobs(jobs)} that can be had"
    return f"{what}{f' ({zone})' if zone else ''}, {why}"
