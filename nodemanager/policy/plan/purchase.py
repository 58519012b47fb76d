"""Chooses which size to buy, and in which market. `JobCosts.rank` is the only order of preference.

Of the offers that fit a job and that no cap forbids, the best by rank is bought. For a one-node job,
packing.py may take a larger size of the same priority, if the jobs behind it make that better value.
The reason for a launch, and the table of sizes in `explain`, both come from `Purchaser.why_not`.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from nodemanager.model.caps import Cap, CapKind
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.model.wishlist import JobVerdict
from nodemanager.model.wording import money, offer_name
from nodemanager.policy.limits.ledger import LaunchOption, Ledger
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.allowed_offers import AllowedOffers
from nodemanager.policy.plan.expected_cost import Costs, JobCosts
from nodemanager.policy.plan.packing import PackedVm, Packer, Shortlist, worth_trying

_BURST_AFTER = Cap(
    CapKind.BURST_AFTER, "policy.burst_after makes it wait for a static node first", "policy.burst_after"
)


class Suitability(StrEnum):
    """How an offer fares for a job. The values are those of `outcome` in `explain --json`."""

    CHOSEN = "chosen"
    BLOCKED = "blocked"
    FITS = "fits"
    UNFIT = "unfit"


class Objection(NamedTuple):
    """Why an offer is not the one that is bought for a job."""

    suitability: Suitability
    reason: str
    setting: str = ""


class Purchaser:
    """Buys VMs during one plan, within the ledger's caps.

    `too_soon` always names the pools that the job may not use yet, because of `burst_after`.
    """

    def __init__(self, costs: Costs, ledger: Ledger) -> None:
        self.costs, self.offers, self.ledger = costs, costs.offers, ledger
        self.allowed = AllowedOffers(self.offers, ledger)
        self.reasons: dict[tuple[OfferKey, str], str] = {}
        """For each offer and zone that was bought for a job, why it was chosen for the first such job."""
        self._shortlists: dict[tuple[JobCosts, frozenset[str]], Shortlist] = {}

    def buy_one(self, job: Job, too_soon: frozenset[str], packer: Callable[[], Packer]) -> PackedVm | None:
        """Choose one VM for a one-node job and charge it to the ledger. Return None if none is allowed."""
        costs = self.costs.of(job, job.shape[0])
        key = costs, too_soon
        while True:
            options = self._shortlists.get(key)
            if options is None:
                allowed = self._shortlist(costs, too_soon)
                if (best := next(allowed, None)) is None:
                    return None
                options = self._shortlists[key] = Shortlist(best, allowed)
            packed = packer().choose(costs, options)
            self._note_reason(job, costs, packed.option, too_soon)
            if self.ledger.admit(packed.option):
                return packed
            del self._shortlists[key]  # A cap has been reached since it was made.

    def buy_all(self, job: Job, options: Sequence[LaunchOption | None], too_soon: frozenset[str]) -> None:
        """Charge to the ledger the launch, if any, that multinode.py chose for each component of a job."""
        for component, option in zip(job.shape, options, strict=True):
            if option:
                self._note_reason(job, self.costs.of(job, component), option, too_soon)
        self.ledger.spend([option for option in options if option])

    def buy_for_min_nodes(self, pool: str, below_price: float) -> LaunchOption | None:
        """Choose the best VM in the pool that costs less than the given price, and charge it."""
        for offer in self.offers.for_no_job(pool):
            if offer.price < below_price:
                for option in self.offers.options(offer):
                    if self.ledger.admit(option):
                        return option
        return None

    def pool_blocker(self, offer: Offer, width: int, too_soon: frozenset[str]) -> Cap | None:
        """Return the setting of the offer's pool that forbids a job of so many nodes, if one does."""
        pool = offer.key.pool
        widest = self.offers.settings.pools[pool].max_job_nodes
        if widest and width > widest:
            setting = f"pools.{pool}.max_job_nodes"
            return Cap(CapKind.LIMIT, f"it needs {width} nodes and {setting} is {widest}", setting)
        return _BURST_AFTER if pool in too_soon else None

    def why_not(
        self, costs: JobCosts, offer: Offer, chosen: Offer | None, too_soon: frozenset[str] = frozenset()
    ) -> Objection | None:
        """Return why the offer loses, in the order in which buying rules offers out.

        Return None if nothing rules it out and no offer was chosen.
        """
        component = costs.component
        if misfit := fit.misfit(component, offer.machine):
            return Objection(Suitability.UNFIT, f"it {misfit}")
        if component.only is not None:
            return Objection(Suitability.UNFIT, "the job asks for its nodes by name")
        vms = fit.vms_needed(component, offer.machine)
        if not vms:
            reason = f"it is too small for the job to run on {component.max_nodes} nodes"
            return Objection(Suitability.UNFIT, reason)
        if offer.machine.capacity.gpus and offer not in self.offers.fitting(component):
            return Objection(Suitability.FITS, "its GPUs are kept for jobs that need them")
        caps = [self.pool_blocker(offer, vms, too_soon), *self._blockers_in_every_zone(component, offer, vms)]
        if any(caps):
            verdict = JobVerdict.blocked_by([cap for cap in caps if cap])
            return Objection(Suitability.BLOCKED, verdict.reason, verdict.setting)
        if chosen is None:
            return None
        return Objection(
            Suitability.FITS, _why_outranked(costs, offer, chosen, self.offers.settings.currency)
        )

    def _blockers_in_every_zone(self, component: JobComponent, offer: Offer, vms: int) -> list[Cap]:
        """Return the caps on the offer in its first zone, unless some zone has none."""
        options = self.offers.options(offer, component)
        caps = [self.ledger.blockers([option._replace(vms=vms)]) for option in options]
        return caps[0] if caps and all(caps) else []

    def _shortlist(self, costs: JobCosts, too_soon: frozenset[str]) -> Iterator[LaunchOption]:
        """Yield, best first, one VM of each size that may be launched in the best priority that has any."""
        found: list[Offer] = []
        offers = self.allowed.for_component(costs.component, 1, too_soon)
        for option in costs.best_first(offer for offer in offers if worth_trying(offer, found)):
            offer = option.offer
            if found and costs.tier(offer) != costs.tier(found[0]):
                return
            if worth_trying(offer, found) and not self.ledger.blocker([option]):
                found.append(offer)
                yield option

    def _note_reason(self, job: Job, costs: JobCosts, option: LaunchOption, too_soon: frozenset[str]) -> None:
        """Note why the option is chosen. Call this before it is charged, so that no cap is wrongly blamed."""
        key = option.offer.key, option.zone
        if key in self.reasons or self.ledger.blocker([option]):
            return
        price = partial(self.offers.price_of_all, costs.component)
        cheapest = self.offers.summary(costs.component).cheapest or option.offer
        objection = None
        if price(cheapest) < price(option.offer):
            objection = self.why_not(costs, cheapest, option.offer, too_soon)
        if objection:
            rival = f"{offer_name(cheapest.key)} of pool {cheapest.key.pool}"
            self.reasons[key] = f"{rival} would cost less for job {job.id}, but {objection.reason}"
        else:
            self.reasons[key] = f"no size that fits job {job.id} costs less"


def _why_outranked(costs: JobCosts, offer: Offer, chosen: Offer, currency: str) -> str:
    its_launch, winning_launch = costs.best_of([offer]), costs.best_of([chosen])
    if its_launch and winning_launch:
        its, winners = costs.rank(its_launch), costs.rank(winning_launch)
        if its.minus_priority > winners.minus_priority:
            has = "a reservation, which is paid for" if chosen.prepaid else "a higher priority"
            return f"pool {chosen.key.pool} has {has}"
        if its.is_last_resort > winners.is_last_resort:
            return f"the job has been reclaimed {costs.reclaims} times, and now runs on demand"
        if its.price > winners.price:
            counting = "counting reclaims " if offer.key.spot or chosen.key.spot else ""
            against = f"against {money(winners.price, currency)} on {offer_name(chosen.key)}"
            return f"{counting}it would cost {money(its.price, currency)} an hour, {against}"
    return f"{offer_name(chosen.key)} is better value, counting existing nodes and the other waiting jobs"
