"""Which waiting jobs a changed file would leave with no size that can run them."""

from nodemanager.core.view import View
from nodemanager.model.demand import Shape
from nodemanager.model.wording import some_of
from nodemanager.policy.offers import make_offers
from nodemanager.policy.plan.offer_index import OfferIndex
from nodemanager.settings.schema import Settings

_JOBS_NAMED = 10


def stranded_by(settings: Settings, view: View) -> str:
    """A clause that names them, or nothing."""
    before = OfferIndex(view.settings, view.offers)
    # An unchanged size keeps what was learned of it.
    learned = {
        (key.pool, key.size): offer.machine.capacity
        for offer in view.offers
        if (key := offer.key).pool in settings.pools
        and settings.pools[key.pool].sizes.get(key.size) == view.settings.pools[key.pool].sizes[key.size]
    }
    if view.snapshot.machines and settings.pools != view.settings.pools:
        return ""  # Only the scheduler can say what the new sizes would offer, and it has not been asked.
    after = OfferIndex(
        settings, make_offers(settings, learned, view.snapshot.partitions, view.snapshot.machines)
    )

    def buyable(market: OfferIndex, shape: Shape) -> bool:
        return all(market.fitting(part) for part in shape)

    waiting = view.snapshot.waiting
    ids = [job.id for job in waiting if buyable(before, job.shape) and not buyable(after, job.shape)]
    if not ids:
        return ""
    return f"no size can now run waiting job {some_of(ids, _JOBS_NAMED)}"
