"""The launches for which no time can be stated, because like ones have lately failed."""

from collections.abc import Iterator

from nodemanager.core.view import View
from nodemanager.model.caps import CapKind, Scope


def doubtful_launches(view: View) -> Iterator[tuple[Scope, str]]:
    """Yield the places where a new VM may well fail to join, each with the reason as a clause."""
    last_good_launch: dict[str, float] = {}
    last_join: dict[str, float] = {}
    for record in (each.node.record for each in view.nodes):
        if record.ready_at is not None:
            last_good_launch[record.pool] = max(last_good_launch.get(record.pool, 0.0), record.launched_at)
            last_join[record.pool] = max(last_join.get(record.pool, 0.0), record.ready_at)
    for failure in view.failures:
        if failure.is_boot:
            pool = failure.place.pool
            size = failure.place.size if last_join.get(pool, 0.0) > failure.at else None
            yield Scope(pool=pool, size=size), f"a VM of pool {pool} has lately failed to boot"
    for each in view.nodes:
        record = each.node.record
        if view.boot_is_overdue(each) and record.launched_at > last_good_launch.get(record.pool, 0.0):
            yield Scope(pool=record.pool), f"a VM of pool {record.pool} is taking far too long to boot"
    for cap in view.caps:
        if cap.kind in (CapKind.DENIED, CapKind.BREAKER):
            yield cap.scope, cap.reason
