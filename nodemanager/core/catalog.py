"""Takes in a cloud's catalog, and gives a dominated size its templates once it has had a VM."""

from nodemanager.core import freshness, offers
from nodemanager.core.actions import RestartWith, SyncTemplates
from nodemanager.core.events import CatalogRead
from nodemanager.core.state import ClusterState
from nodemanager.model.catalog import Catalog
from nodemanager.model.machines import OfferKey
from nodemanager.model.records import Kind, NodeRecord
from nodemanager.policy.dominance import dominators
from nodemanager.policy.offers import offer_keys
from nodemanager.settings.pool_sizes import catalog_pools, sizes_of, why_empty, with_sizes
from nodemanager.settings.schema import Size

_TEMPLATES_KEPT_S = 7 * 86400.0
"""How long a dominated size keeps its templates after its last VM."""


def recover(state: ClusterState) -> None:
    """Count what earlier daemons bought before the first templates are made, so that none is deleted."""
    if state.dominators:
        state.bought = _lately_bought(state)
        offers.rebuild(state)


def note_bought(state: ClusterState) -> None:
    """Give templates to each dominated size of which a changed node is the first VM."""
    if not state.dominators:
        return
    records = (state.nodes[name].node.record for name in state.dirty)
    keys = {_key(record) for record in records if record.vm_id} - state.bought
    state.bought |= keys
    if not keys.isdisjoint(state.dominators):
        _publish(state)


def on_read(state: ClusterState, event: CatalogRead) -> None:
    before, catalog = state.settings, event.catalog
    failure, sizes = catalog.failure, {}
    for name, pool in catalog_pools(before, event.cloud).items():
        assert pool.catalog
        if found := sizes_of(pool, catalog):
            used = {node.record.size for node in state.all_nodes() if node.record.pool == name}
            sizes[name] = {size: each for size, each in pool.sizes.items() if size in used} | found
        else:
            failure = failure or str(why_empty(name, pool.catalog, catalog))
    topic = f"reading the catalog of cloud {event.cloud}"
    if failure:
        freshness.set_problem(state, topic, f"{failure}. {catalog.price_source}", lasting=True)
    else:
        freshness.clear_problem(state, topic)
    _reprice_vms(state, event.cloud, catalog)
    after = with_sizes(before, sizes)
    if any(_has_new_sizes(before.pools[name].sizes, each) for name, each in sizes.items()):
        # The scheduler's adapter and the drivers are built for the sizes that they were started with.
        state.log(
            Kind.LEARN, f"the catalog of cloud {event.cloud} has new sizes, so the settings are reloaded"
        )
        state.emit(RestartWith(after))
        return
    bought = _lately_bought(state)
    if after != before or bought != state.bought:
        state.settings, state.bought = after, bought
        # A change of prices alone leaves the templates as they are.
        if offer_keys(after) != offer_keys(before):
            state.dominators = dominators(after)
        _publish(state)


def _publish(state: ClusterState) -> None:
    offers.rebuild(state)
    state.emit(SyncTemplates(state.offers.offers))


def _reprice_vms(state: ClusterState, cloud: str, catalog: Catalog) -> None:
    """Bill each VM of a `catalog` pool at the cloud's price from now on. A bundled price is no news."""
    pools, rows = catalog_pools(state.settings, cloud), {row.name: row for row in catalog.rows}
    for node in list(state.all_nodes()):
        record = node.record
        if record.pool in pools and record.ended_at is None and (row := rows.get(record.size)):
            price = row.spot_price if record.spot else None if catalog.bundled else row.price
            if price:
                state.put_node(node._replace(record=record.repriced(price, state.now.unix)))


def _has_new_sizes(before: dict[str, Size], after: dict[str, Size]) -> bool:
    """Return whether a size has been added, or is described as another machine."""

    def machine(size: Size) -> object:
        return size.cpus, size.cores, size.memory, size.gpus, size.gpu_type, size.scratch

    return any(name not in before or machine(size) != machine(before[name]) for name, size in after.items())


def _lately_bought(state: ClusterState) -> set[OfferKey]:
    since = state.now.unix - _TEMPLATES_KEPT_S
    records = [*state.ended.values(), *(node.record for node in state.all_nodes())]
    return {_key(each) for each in records if each.vm_id and (each.ended_at or state.now.unix) > since}


def _key(record: NodeRecord) -> OfferKey:
    return OfferKey(record.pool, record.size, record.spot)
