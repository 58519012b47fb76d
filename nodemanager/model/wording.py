"""Short phrases that logs, reasons and reports share."""

from collections.abc import Sequence

from nodemanager.model.machines import OfferKey


def some_of(names: Sequence[str], most: int = 3) -> str:
    """List the first names and count the rest: "a, b, c and 2 more"."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed


def name_jobs(ids: Sequence[str]) -> str:
    """Name jobs in a sentence: "job 1", "jobs 1, 2" or "job 1 and 9 more"."""
    if len(ids) in (2, 3):
        return f"jobs {some_of(ids)}"
    return f"job {some_of(ids, 1)}"


def counted(count: float, noun: str) -> str:
    """Put a number before a noun, in the plural where needed: "1 node", "1,200 nodes"."""
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def offer_name(offer: OfferKey) -> str:
    return f"spot {offer.size}" if offer.spot else offer.size
