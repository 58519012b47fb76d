"""Doctor's checks of how our nodes fit into a site: the width of jobs, and the site's own nodes."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Offer
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.schedulers.slurm.survey import Survey
from nodemanager.schedulers.slurm.width import MOST_TEMPLATES_IN_ALL, records_for_vms


def check_site(survey: Survey, wanted: Sequence[Offer]) -> Iterator[Finding]:
    """`wanted` are the offers with as many templates as the limits allow."""
    yield from _width(survey, [offer for offer in wanted if offer.templates])
    yield from _weights(survey.offers, survey.nodes)
    if isinstance(survey.settings.scheduler, SlurmSettings):
        yield from _no_launch_partitions(survey.settings.scheduler.no_launch_partitions, survey.partitions)


def _width(survey: Survey, wanted: Sequence[Offer]) -> Iterator[Finding]:
    """State how wide a job each pool accepts."""
    fitted = survey.offers
    others = sum(not node.report.ours for node in survey.nodes.values())
    needed = others + records_for_vms(survey.settings) + sum(offer.templates for offer in wanted)
    for pool in dict.fromkeys(offer.key.pool for offer in wanted):
        allowed = min(offer.templates for offer in wanted if offer.key.pool == pool)
        width = min(offer.templates for offer in fitted if offer.key.pool == pool)
        subject, message = (
            f"job width in pool {pool}",
            f"sbatch accepts jobs of up to {width} nodes of a size",
        )
        if width == allowed:
            yield Finding(Level.OK, subject, f"{message}.")
            continue
        cure = f"For wider jobs, set pools.{pool}.max_job_nodes, on a pool with few sizes."
        if sum(offer.templates for offer in wanted) <= MOST_TEMPLATES_IN_ALL:
            cure = f"For wider jobs, set MaxNodeCount={needed} and restart slurmctld."
        yield Finding(Level.OK, subject, f"{message}, although the limits allow {allowed}. {cure}")


def _weights(offers: Sequence[Offer], nodes: Mapping[str, SlurmNode]) -> Iterator[Finding]:
    """Check that Slurm fills the site's own nodes before ours."""
    own = [node.report for node in nodes.values() if not (node.future or node.report.ours)]
    if not own or not offers:
        return
    lowest = min(offer.weight for offer in offers)
    if heavy := [report for report in own if report.weight >= lowest]:
        message = (
            f"Node {heavy[0].name} has Weight={heavy[0].weight}, so jobs go to our VMs while it is idle."
        )
        yield Finding(Level.WARNING, "Weight", message, f"Give the site's own nodes a Weight below {lowest}.")
    else:
        yield Finding(Level.OK, "Weight", "Slurm fills the site's own nodes before our VMs.")


def _no_launch_partitions(names: Collection[str], partitions: Collection[str]) -> Iterator[Finding]:
    for name in names:
        if name not in partitions:
            message = f"Slurm has no partition {name}, so the jobs that were meant may buy VMs."
            cure = f"Name one of: {', '.join(sorted(partitions))}."
            yield Finding(Level.WARNING, "scheduler.no_launch_partitions", message, cure)
