"""Chooses the offer for `boot-script` and `doctor --boot`, which each deal with a single VM."""

from typing import Annotated

import typer

from nodemanager.cli.common import choose
from nodemanager.model.errors import InputError
from nodemanager.model.machines import Offer
from nodemanager.policy.offers import make_offers
from nodemanager.settings.schema import Settings

SizeOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The VM's size; by default the cheapest.")
]


def cheapest_offer(settings: Settings, pool: str | None, size: str | None, *, spot: bool = False) -> Offer:
    """Return the cheapest offer of the given pool and size. Prefer on-demand, or with `spot` require spot."""
    offers = make_offers(settings)
    if pool is not None:
        choose("pool", pool, settings.pools)
        offers = [offer for offer in offers if offer.key.pool == pool]
    if size is not None:
        choose("size", size, sorted({offer.key.size for offer in offers}))
        offers = [offer for offer in offers if offer.key.size == size]
    if not offers:
        raise InputError("the pool has no size until its cloud gives prices; `nodemanager doctor` says why")
    offer = min(offers, key=lambda offer: (offer.key.spot != spot, offer.price))
    if spot and not offer.key.spot:
        raise InputError("no such size is bought as spot; that needs `markets` with spot, and a `spot_price`")
    return offer
