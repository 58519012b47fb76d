"""Finds the waiting jobs that no size could run after a reload."""

from nodemanager.core.view import View
from nodemanager.model.demand import Shape
from nodemanager.model.wording import some_of
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Settings

_JOBS_NAMED = 10


def stranded_by(settings: Settings, view: View) -> str:
    """Return a warning that names the jobs which only the old settings can run, or "" if there are none."""
    before = OfferIndex(view.settings, view.offers)
    # A size that has not changed keeps its learned CPUs and memory.
    learned = {}
    for offer in view.offers:
        pool, size, _ = offer.key
        new_pool = settings.pools.get(pool)
        if new_pool and new_pool.sizes.get(size) == view.settings.pools[pool].sizes[size]:
            learned[pool, size] = offer.machine.capacity
    if view.snapshot.machines and settings.pools != view.settings.pools:
        return ""  # Only the scheduler can say what the new sizes would offer, and it has not been asked.
    after = OfferIndex(
        settings, make_offers(settings, learned, view.snapshot.partitions, view.snapshot.machines)
    )

    def can_run(offers: OfferIndex, shape: Shape) -> bool:
        return all(offers.fitting(component) for component in shape)

    waiting = view.snapshot.waiting
    ids = [job.id for job in waiting if can_run(before, job.shape) and not can_run(after, job.shape)]
    if not ids:
        return ""
    return f"no size can now run waiting job {some_of(ids, _JOBS_NAMED)}"
