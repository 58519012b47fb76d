"""Chooses how many templates each size gets, which is the widest job of that size that sbatch accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodemanager.model.machines import Offer
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.settings.schema import Settings

FEWEST_TEMPLATES = 4
MOST_TEMPLATES_IN_ALL = 10_000
"""Templates are listed every ten seconds while jobs wait, and Slurm takes a second to list this many."""


def records_for_vms(settings: Settings) -> int:
    """Return the node records to keep for our VMs, for some that are on their way out, and for the lease."""
    return settings.limits.max_nodes + settings.limits.max_nodes // 10 + 2


def with_widths(
    offers: Sequence[Offer], settings: Settings, nodes: Mapping[str, SlurmNode], max_node_count: int
) -> list[Offer]:
    """Return the offers with their templates cut down, the widest first, until the VMs have room.

    `nodes` are all nodes, templates included. A pool that sets `max_job_nodes` keeps its number. An offer
    that is to have no templates is left out.
    """
    offers = [offer for offer in offers if offer.templates]
    others = sum(not node.report.ours for node in nodes.values())
    fixed = {offer.key for offer in offers if settings.pools[offer.key.pool].max_job_nodes}
    room = max_node_count - others - records_for_vms(settings)
    room = min(room - sum(offer.templates for offer in offers if offer.key in fixed), MOST_TEMPLATES_IN_ALL)
    flexible = sorted((offer for offer in offers if offer.key not in fixed), key=lambda each: each.templates)
    widths = {}
    for index, offer in enumerate(flexible):
        widths[offer.key] = min(offer.templates, max(room // (len(flexible) - index), FEWEST_TEMPLATES))
        room -= widths[offer.key]
    return [replace(offer, templates=widths.get(offer.key, offer.templates)) for offer in offers]
