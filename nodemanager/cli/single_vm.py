"""Choosing and describing one VM, for the commands that show or try a pool's boot."""

from typing import Annotated

import typer

from nodemanager.cli.common import choose
from nodemanager.model.errors import InputError
from nodemanager.model.machines import Offer
from nodemanager.policy.offers import make_offers
from nodemanager.settings.schema import Settings

SizeOption = Annotated[str | None, typer.Option(metavar="NAME", help="Which size, if not the cheapest.")]


def cheapest_offer(settings: Settings, pool: str | None, size: str | None, *, spot: bool = False) -> Offer:
    """On demand where there is a choice, unless `spot` is set."""
    offers = make_offers(settings)
    if pool is not None:
        choose("pool", pool, settings.pools)
        offers = [offer for offer in offers if offer.key.pool == pool]
    if size is not None:
        choose("size", size, sorted({offer.key.size for offer in offers}))
        offers = [offer for offer in offers if offer.key.size == size]
    offer = min(offers, key=lambda offer: (offer.key.spot != spot, offer.price))
    if spot and not offer.key.spot:
        raise InputError("that is not bought as spot; it needs `markets` with spot, and a `spot_price`")
    return offer
