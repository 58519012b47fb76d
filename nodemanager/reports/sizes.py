"""The table in `explain`: each size that was considered for a job, and why it was chosen or not."""

from collections.abc import Collection

from nodemanager.core.entries import Outlook
from nodemanager.core.view import View
from nodemanager.model.machines import OfferKey
from nodemanager.policy.limits.ledger import Ledger
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.purchase import Objection, Purchaser, Suitability
from nodemanager.reports import Report
from nodemanager.reports.job_costs import costs_of

_CHOSEN = Objection(Suitability.CHOSEN, "the job has capacity on a node of this size")


def sizes_considered(
    view: View, outlook: Outlook, used: Collection[OfferKey], has_nodes: bool
) -> list[Report]:
    """Return a row for each offer and each of the job's components. `used` are the offers of its nodes."""
    costs, components = costs_of(view, outlook)
    purchaser = Purchaser(costs, Ledger.of(view.caps, view.capacities))
    reason = "the job has capacity without it" if has_nodes else "nothing is bought for the job now"
    not_needed = Objection(Suitability.FITS, reason)
    rows: list[Report] = []
    for number, job_costs in enumerate(components):
        component = job_costs.component
        chosen = [
            offer for offer in view.offers if offer.key in used and not fit.misfit(component, offer.machine)
        ]
        for offer in view.offers:
            if offer in chosen:
                outcome, why, setting = _CHOSEN
            else:
                outcome, why, setting = (
                    purchaser.why_not(job_costs, offer, next(iter(chosen), None)) or not_needed
                )
            row = {"part": number, **offer.key._asdict(), "price": offer.price}
            rows.append(row | {"outcome": outcome, "why": why, "setting": setting})
    order = list(Suitability)
    return sorted(rows, key=lambda row: (row["part"], order.index(row["outcome"])))
