"""Turns a plan's choices into what the scheduler adds to the constraints of waiting jobs."""

from functools import cache

from nodemanager.core.actions import SteerJobs
from nodemanager.core.state import ClusterState
from nodemanager.model.machines import OfferKey
from nodemanager.model.snapshot import Steering
from nodemanager.model.wishlist import Wishlist


def request(state: ClusterState, wishlist: Wishlist) -> None:
    """Ask for the steering that this plan wants. A job that has no nodes in it is left free."""
    if state.steering == {} and not wishlist.keep_on_vms and not wishlist.steered:
        return

    @cache
    def steering_to(offers: frozenset[OfferKey]) -> Steering | None:
        if any(state.is_paused(offer.pool) for offer in offers):
            return None
        markets = {offer.spot for offer in offers}
        # Slurm refuses a feature that no node has, and a dominated size gets its templates only after a VM.
        has_templates = offers <= state.snapshot.partitions.keys()
        return Steering(
            frozenset(offer.size for offer in offers if has_templates),
            markets.pop() if len(markets) == 1 and state.settings.buys_spot else None,
        )

    wanted = dict.fromkeys(sorted(wishlist.keep_on_vms), Steering())
    for job_id, offers in wishlist.steered.items():
        if steering := steering_to(offers):
            wanted[job_id] = steering
        else:
            wanted.pop(job_id, None)
    if wanted != state.steering:
        state.steering = wanted
        state.emit(SteerJobs(wanted))
