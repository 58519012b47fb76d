"""The baseline that models Arvados Node Manager."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from nodemanager.model.machines import Offer, OfferKey
from nodemanager.settings.schema import Settings
from nodemanager.simulator.fakes.cloud.spot import SpotMarket
from nodemanager.simulator.replay.baselines.base import Baseline, BaselineVm, Tuning


@dataclass(slots=True)
class _Size:
    """The jobs and VMs of one size."""

    offer: Offer
    waiting: deque[int] = field(default_factory=deque)
    wanted: int = 0
    """The number of VMs that the waiting jobs need."""
    booting: set[BaselineVm] = field(default_factory=set)
    idle: dict[BaselineVm, None] = field(default_factory=dict)


class Arvados(Baseline):
    """Gives each job VMs to itself, new or idle, of the cheapest size that fits it."""

    title = "Arvados Node Manager"
    usual_idle_s = 150
    """The time of three idle reports, a minute apart, as in Arvados's sample files."""

    def __init__(self, settings: Settings, boot_time_s: float, tuning: Tuning, market: SpotMarket) -> None:
        super().__init__(settings, boot_time_s, tuning, market)
        self._sizes: dict[OfferKey, _Size] = {offer.key: _Size(offer) for offer in self.offer_index.offers}
        self._held_back: dict[OfferKey, None] = {}

    def submitted(self, index: int) -> None:
        if offers := self.offers_for(self.request_of(index)):
            size = self._sizes[offers[0].key]
            size.waiting.append(index)
            size.wanted += self.jobs[index].nodes
            self._serve(size)

    def released(self, index: int, vms: Sequence[BaselineVm]) -> None:
        if vms:
            size = self._sizes[vms[0].offer.key]
            size.idle.update(dict.fromkeys(vms))
            self._serve(size)

    def is_wanted(self, vm: BaselineVm) -> bool:
        """Keep an idle VM for a waiting job, unless a limit also holds that job back.

        Without that exception, two multi-node jobs could wait for each other's VMs for ever.
        """
        size = self._sizes[vm.offer.key]
        return size.wanted >= len(size.idle) + len(size.booting) and vm.offer.key not in self._held_back

    def removed(self, vm: BaselineVm) -> None:
        size = self._sizes[vm.offer.key]
        size.idle.pop(vm, None)
        size.booting.discard(vm)
        if size.waiting:
            self._held_back[vm.offer.key] = None  # A reclaimed VM must be replaced.
        held_back, self._held_back = self._held_back, {}
        for key in sorted(held_back, key=lambda key: self._sizes[key].waiting[0]):
            self._serve(self._sizes[key])

    def _serve(self, size: _Size) -> None:
        """Start the size's waiting jobs on idle VMs, and launch VMs for the rest."""
        while size.waiting and self.jobs[size.waiting[0]].nodes <= len(size.idle):
            count = self.jobs[size.waiting[0]].nodes
            # Take the VM that became idle last, so that the others can shut down soonest.
            vms = [size.idle.popitem()[0] for _ in range(count)]
            size.wanted -= count
            self.start(size.waiting.popleft(), vms, self.loop.monotonic())
        self._held_back.pop(size.offer.key, None)
        while size.wanted > len(size.idle) + len(size.booting):
            least = self.jobs[size.waiting[0]].nodes - len(size.idle) - len(size.booting)
            if not self.may_launch(size.offer, max(least, 1)):
                self._held_back[size.offer.key] = None
                break
            vm = self.launch(size.offer)
            size.booting.add(vm)
            self.loop.call_at(vm.ready, partial(self._booted, size, vm))

    def _booted(self, size: _Size, vm: BaselineVm) -> None:
        if vm.is_gone:
            return
        size.booting.remove(vm)
        size.idle[vm] = None
        self.start_idle_timer(vm)
        self._serve(size)
