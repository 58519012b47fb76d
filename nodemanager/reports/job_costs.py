"""The part of `explain` that says why a job went where it did: its run time, risk and expected costs."""

from nodemanager.core.entries import Outlook
from nodemanager.core.view import View
from nodemanager.policy.plan.expected_cost import Costs, JobCosts
from nodemanager.policy.plan.forecast import Forecast
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.reports import Report


def costs_of(view: View, outlook: Outlook) -> tuple[Costs, list[JobCosts]]:
    """Return the costs of each of the job's components: as they were expected then, at today's prices."""
    offers = OfferIndex(view.settings, view.offers)
    costs = Costs(offers, Forecast(rates=outlook.rates), max(view.boot_times_s.values()))
    run_time = outlook.run_time
    return costs, [JobCosts(each, run_time.reclaims, lambda: run_time, costs) for each in outlook.job.shape]


def expectation(view: View, outlook: Outlook) -> Report:
    """Return the job's likely run time, and what it would cost on VMs of its own in each market."""
    costs, components = costs_of(view, outlook)
    run_time = outlook.run_time
    return {
        "run_time": run_time.mean_s,
        "like_jobs": run_time.like_jobs,
        "is_learned": run_time.is_learned,
        "reclaims": run_time.reclaims,
        "must_leave_spot": components[0].must_leave_spot,
        "non_preemptible": view.settings.buys_spot and outlook.job.shape[0].non_preemptible,
        "spot": _best_in_market(costs.offers, components, spot=True),
        "on_demand": _best_in_market(costs.offers, components, spot=False),
    }


def _best_in_market(offers: OfferIndex, components: list[JobCosts], spot: bool) -> Report | None:
    """Return the best sizes in one market, or None if some component has none there."""
    sizes, cost, chance_to_finish = [], 0.0, 1.0
    for costs in components:
        best = costs.best_of(offer for offer in offers.fitting(costs.component) if offer.key.spot == spot)
        if best is None:
            return None
        sizes.append(best.offer.key.size)
        cost += costs.total(best)
        chance_to_finish *= 1 - costs.risk(best)
    return {"sizes": sizes, "cost": cost, "risk": 1 - chance_to_finish}
