"""Each size that was considered for a job, and why it lost, by the planner's own tests."""

from collections.abc import Collection

from nodemanager.core.view import View
from nodemanager.model.demand import Job, JobComponent
from nodemanager.model.machines import Offer, OfferKey
from nodemanager.policy.limits.ledger import Ledger
from nodemanager.policy.plan import fit
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.reports import Report

_OUTCOMES = ("chosen", "blocked", "fits", "unfit")


def considered(view: View, job: Job, used: Collection[OfferKey], has_room: bool) -> list[Report]:
    """`used` are the offers of the nodes on which the job has room. Each part has its own rows."""
    jury = _Jury(view, used, has_room)
    rows: list[Report] = [
        {"part": number, **offer.key._asdict(), "price": offer.price, **jury.judge(component, offer)}
        for number, component in enumerate(job.shape)
        for offer in view.offers
    ]
    return sorted(rows, key=lambda row: (row["part"], _OUTCOMES.index(row["outcome"])))


class _Jury:
    def __init__(self, view: View, used: Collection[OfferKey], has_room: bool) -> None:
        self._market, self._ledger = (
            OfferIndex(view.settings, view.offers),
            Ledger(view.caps, view.capacities),
        )
        self._used = [offer for offer in view.offers if offer.key in used]
        self._has_room = has_room

    def judge(self, component: JobComponent, offer: Offer) -> Report:
        outcome, why, setting = self._judge(component, offer)
        return {"outcome": outcome, "why": why, "setting": setting}

    def _judge(self, component: JobComponent, offer: Offer) -> tuple[str, str, str]:
        if misfit := fit.misfit(component, offer.machine):
            return "unfit", f"it {misfit}", ""
        if offer in self._used:
            return "chosen", "the job has room on a node of this size", ""
        if component.only is not None:
            return "unfit", "the job asks for its nodes by name", ""
        if not (vms := fit.Spread(component).more_needed(offer.machine)):
            return "unfit", f"it is too small for the job to run on {component.max_nodes} nodes", ""
        if offer not in self._market.fitting(component):
            return "fits", "its GPUs are kept for jobs that need them", ""
        if (widest := self._market.settings.pools[offer.key.pool].max_job_nodes) and vms > widest:
            setting = f"pools.{offer.key.pool}.max_job_nodes"
            return "blocked", f"the job needs {vms} of them and {setting} is {widest}", setting
        caps = [
            self._ledger.blocker([each._replace(vms=vms)]) for each in self._market.orders(offer, component)
        ]
        if caps and all(caps) and (cap := caps[0]):
            return "blocked", cap.reason, cap.setting
        return "fits", self._why_another(component, offer, vms), ""

    def _why_another(self, component: JobComponent, offer: Offer, vms: int) -> str:
        chosen = next((each for each in self._used if not fit.misfit(component, each.machine)), None)
        if chosen is None:
            return "the job has room without it" if self._has_room else "nothing is bought for the job now"
        if self._market.priority(offer) < self._market.priority(chosen):
            return f"pool {chosen.key.pool} has a higher priority"
        its, theirs = (
            offer.price * vms,
            chosen.price * (fit.Spread(component).more_needed(chosen.machine) or 1),
        )
        if its > theirs:
            return f"it would cost {its:g}/h, against {theirs:g}/h on {chosen.key.size}"
        return f"{chosen.key.size} had room already, or costs no more once other jobs share it"
