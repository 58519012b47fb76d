"""Checks that Slurm's network topology lets jobs onto our nodes."""

from collections.abc import Iterator

from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.slurm import conf_edits
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.lease import lease_node
from nodemanager.schedulers.slurm.survey import Survey
from nodemanager.schedulers.slurm.topology import FLAT, TAKES_NEW_NODES, TREE, path_for, read_switches

_SUBJECT = "topology"
_KEEPS_JOBS_INSIDE = ("block", "ring", "torus3d")
"""The plugins that pass over the nodes outside their units, unless a job can have no node inside one."""


def check_topology(commands: Commands, survey: Survey) -> Iterator[Finding]:
    if set(survey.topologies.plugins.values()) != {FLAT}:
        findings = [*_routing(survey), *_trees(commands, survey), *_mixed_partitions(survey)]
        yield from findings or [Finding(Level.OK, _SUBJECT, "It lets jobs onto our nodes.")]


def _routing(survey: Survey) -> Iterator[Finding]:
    if not survey.routes_by_tree():
        return
    if edit := conf_edits.route_plugin(survey) or conf_edits.topology_param(survey):
        message = "Messages follow the switch tree, so srun fails on every node that is not in slurm.conf."
        yield Finding(Level.ERROR, "routing", message, edit.cure)
    else:
        message = "Messages follow the switch tree, which Slurm's manual rules out for dynamic nodes."
        yield Finding(
            Level.WARNING, "routing", message, f"Remove RouteTree from TopologyParam {conf_edits.RESTART}"
        )


def _trees(commands: Commands, survey: Survey) -> Iterator[Finding]:
    if survey.is_before(*TAKES_NEW_NODES):
        if survey.needs_tree() and (edit := conf_edits.topology_param(survey)):
            message = "Under topology/tree no job runs on a node outside topology.conf, as ours are."
            yield Finding(Level.ERROR, _SUBJECT, message, f"{edit.cure} Or upgrade Slurm to 26.05.")
        return
    used = {survey.topologies.name_for(fields) for fields in survey.our_partitions().values()}
    for name in sorted(name for name in used if survey.topologies.plugins.get(name) == TREE):
        if not (switches := read_switches(commands, name)):
            continue
        ours = {name for name, node in survey.nodes.items() if node.report.ours}
        path = ":".join(path_for(survey.settings.cluster, switches))
        if ours.difference(*(switch.nodes for switch in switches.values())) and survey.needs_tree():
            message = f"Some of our nodes or templates are outside the tree {name}, so Slurm refuses jobs."
            cure = "Start the daemon, which adds them. If it cannot, set TopologyParam=TopoOptional."
            yield Finding(Level.WARNING, _SUBJECT, message, cure)
        else:
            yield Finding(Level.OK, _SUBJECT, f"Our nodes join the tree {name}, at switch {path}.")


def _mixed_partitions(survey: Survey) -> Iterator[Finding]:
    lease = lease_node(survey.settings.cluster)
    others = (node.report for name, node in survey.nodes.items() if not node.report.ours and name != lease)
    shared = frozenset().union(*(report.machine.partitions for report in others))
    for name, fields in survey.our_partitions().items():
        plugin = survey.topologies.plugins.get(survey.topologies.name_for(fields))
        if name in shared and plugin in _KEEPS_JOBS_INSIDE:
            message = (
                f"Under topology/{plugin}, partition {name} passes over our nodes while one of its own is "
                "free, and refuses a job that is wider than its own."
            )
            cure = f"Take our nodes out of it. Users can name theirs too, as in --partition={name},OURS."
            yield Finding(Level.WARNING, _SUBJECT, message, cure)
