"""A model of a cloud behind the Cloud port, with a dial for each way in which real ones misbehave."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from random import Random
from typing import NamedTuple, cast

from nodemanager.model.errors import CloudError, Denied, QuotaReached, Refused, SoldOut, Throttled
from nodemanager.model.machines import (
    GPU,
    Machine,
    OfferKey,
    cluster_feature,
    market_feature,
    size_feature,
)
from nodemanager.model.ports import Clock
from nodemanager.model.vms import LaunchRequest, Vm, VmState
from nodemanager.simulator.fakes.cloud.instances import ModelInstances
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.fakes.cloud.state import Instance
from nodemanager.simulator.fakes.slurm.cluster import ModelCluster
from nodemanager.simulator.fakes.slurm.state import Agent


class Product(NamedTuple):
    """One entry in the modelled cloud's catalog."""

    price: float
    cpus: int
    memory_mib: int
    """The memory that a node of this kind reports to the scheduler."""
    interruptions: float | None = None


_parameters = attrgetter("offer", "zone", "count", "least")


class ModelCloud(ModelInstances):
    """The calls that the daemon makes to a cloud. A launch is idempotent for each token."""

    def __init__(self, name: str, clock: Clock, scheduler: ModelCluster, random: Random) -> None:
        super().__init__(name, clock, scheduler, random)
        self.catalog: dict[OfferKey, Product] = {}
        self.market: SpotMarket | None = None
        """The market that reclaims spot VMs. Without one, only `reclaim` does."""
        self._launches: dict[str, tuple[LaunchRequest, list[Instance]]] = {}

    def list_vms(self) -> Sequence[Vm]:
        self._check_access()
        if self._happens("listing_fails"):
            raise CloudError("the listing broke off")
        if self._listed and self._happens("listing_empty"):
            return ()
        if self._listing is None:
            self._listing = tuple(self._listed.values())
            if self.faults.unlisted:
                self._listing = tuple(vm for vm in self._listing if vm.name not in self.faults.unlisted)
                self.fired["unlisted VM"] += len(self._listed) - len(self._listing)
        return self._listing

    def watch(self, seen: object, wake: Callable[[], None]) -> bool:
        """Call `wake` when the listing `seen` changes. Return False if the caller must poll instead."""
        faults = self.faults
        erratic = faults.throttled or faults.listing_fails or faults.listing_empty
        if erratic or self._listing is None or seen is not self._listing:
            return False
        self._watchers.add(wake)
        return True

    def launch(self, request: LaunchRequest) -> Sequence[Vm]:
        self._check_access()
        if self._happens("lost_request"):
            raise CloudError("the connection was reset")
        if self._happens("late_launch"):
            self._clock.call_later(self.faults.late_by, partial(self._launch_after_timeout, request))
            raise CloudError("the call timed out")
        instances = self._launch(request)
        if self._happens("lost_reply"):
            raise CloudError("the connection was reset")
        return [instance.vm for instance in instances]

    def terminate(self, vms: Sequence[Vm]) -> None:
        self._check_access()
        if self._happens("lost_request"):
            raise CloudError("the connection was reset")
        for vm in vms:
            instance = self.alive.get(vm.id)
            if instance and instance.terminated is None and not self._happens("ignored_termination"):
                self._shut_down(instance, "terminated", self.termination_time)
        if self._happens("lost_reply"):
            raise CloudError("the connection was reset")

    def console(self, vm: Vm) -> str:
        self._check_access()
        return self.alive[vm.id].console if vm.id in self.alive else ""

    def _check_access(self) -> None:
        if self._happens("expired_credentials"):
            raise Denied("the credentials have expired")
        if self._happens("throttled"):
            raise Throttled("too many requests")

    def _launch_after_timeout(self, request: LaunchRequest) -> None:
        with suppress(Refused):
            self._launch(request)

    def _launch(self, request: LaunchRequest) -> list[Instance]:
        if earlier := self._launches.get(request.token):
            first = earlier[0]
            if _parameters(first) != _parameters(request):
                raise Denied(f"token {request.token} was used before, with other parameters")
            self.fired["token repeated"] += 1
            return earlier[1]
        if request.offer not in self.catalog:
            raise Denied(f"there is no size {request.offer.size}")
        sold_out = self._is_sold_out(request)
        if sold_out and not self._happens("sold_out_late"):
            raise SoldOut(f"there is no capacity for {request.offer.size}")
        names = request.names[: self._granted(request.count, request.least)]
        instances = [self._create(request, name, sold_out) for name in names]
        self._launches[request.token] = request, instances
        return instances

    def _is_sold_out(self, request: LaunchRequest) -> bool:
        size, faults = request.offer.size, self.faults
        sold_out = size in faults.sold_out or (size, request.zone) in faults.sold_out
        if sold_out or (request.offer.spot and faults.spot_sold_out):
            self.fired["sold out"] += 1
            return True
        return False

    def _granted(self, count: int, least: int) -> int:
        """Return how many of `count` VMs the cloud starts, or refuse if that is fewer than `least`."""
        quota, stock = self.faults.quota, self.faults.stock
        if stock is not None and (count := min(count, stock - len(self.alive))) < least:
            self.fired["sold out"] += 1
            raise SoldOut(f"there is capacity for {stock} VMs")
        if quota is not None and len(self.alive) + count > quota:
            self.fired["quota"] += 1
            count = quota - len(self.alive)
            if count < least:
                raise QuotaReached(f"the account may have {quota} VMs")
        if count > 1 and self._happens("partial_launch"):
            return self._random.randrange(1, count)
        return count

    def _create(self, request: LaunchRequest, name: str, sold_out: bool) -> Instance:
        (pool, size, spot), product = request.offer, self.catalog[request.offer]
        vm = Vm(
            "", name, VmState.PENDING, 0.0, pool, size, request.token, request.revision, request.zone, spot
        )
        vm = vm._replace(scheduler=request.scheduler)
        if sold_out:
            instance = self.add_vm(vm, as_tagged=True)
            instance.vm = instance.vm._replace(sold_out=True, reason="no host has room")
            self._stop(instance, None)
            return instance
        instance = self.add_vm(vm, product.price, as_tagged=True)
        declared = cast(Machine, request.joining.details["machine"])
        machine = self._real_machine(request, declared)
        self._boot(instance, Agent(machine, cast(int, request.joining.details["weight"]), declared=declared))
        if spot and self.market:
            lifetime_s = self.market.lifetime_s(size, product.interruptions, self._random)
            if lifetime_s < math.inf:
                take = partial(self._take_away, instance, "reclaimed")
                instance.reclaim = self._clock.call_later(lifetime_s, take)
        return instance

    def _real_machine(self, request: LaunchRequest, declared: Machine) -> Machine:
        """Return what the node will report. Its CPUs and memory never come from what the daemon expects."""
        product, threads = self.catalog[request.offer], declared.threads_per_core
        cpus, devices, features = product.cpus, declared.capacity.devices, declared.features
        if cpus >= 2 * threads and self._happens("fewer_cpus"):
            cpus = cpus // threads // 2 * threads
        elif self._happens("more_cpus"):
            cpus *= 2
        if declared.capacity.gpus and self._happens("missing_gpu"):
            devices = tuple(device for device in devices if device[0].partition(":")[0] != GPU)
        _, size, spot = request.offer
        built_in = {cluster_feature(request.cluster), size_feature(size), market_feature(spot)}
        if features - built_in and self._happens("missing_feature"):
            features -= {self._random.choice(sorted(features - built_in))}
        capacity = declared.capacity._replace(cpus=cpus, memory_mib=product.memory_mib, devices=devices)
        return declared._replace(capacity=capacity, features=features)
