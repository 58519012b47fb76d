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


def money(amount: float, currency: str) -> str:
    """Write an amount as people read it everywhere: "1,234.50 USD", "0.17 USD", "0.0425 USD".

    An amount below 1 gets up to four decimals, because the prices of small VMs differ only in those.
    """
    if abs(amount) >= 1:
        return f"{amount:,.2f} {currency}"
    whole, _, decimals = f"{float(f'{amount:.3g}'):z.4f}".partition(".")
    return f"{whole}.{decimals.rstrip('0'):0<2} {currency}"


def offer_name(offer: OfferKey) -> str:
    return f"spot {offer.size}" if offer.spot else offer.size
