"""Writes the lines of slurm.conf that put the pools in the partitions of the cloud nodes, in their place."""

from collections.abc import Iterator, Mapping

from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.conf_file import ConfFile
from nodemanager.tools.slurm_import.groups import Group, pool_feature


def partition_lines(conf: ConfFile, groups: Mapping[str, Group]) -> Iterator[str]:
    """Yield a NodeSet for each pool, and then each partition's line as it is to be."""
    old_nodes = {node for group in groups.values() for node in group.nodes}
    for pool, group in groups.items():
        if group.partitions:
            yield f"NodeSet={pool}_pool Feature={pool_feature(pool)}"
    for name, line in conf.partitions.items():
        if pools := [f"{pool}_pool" for pool, group in groups.items() if name in group.partitions]:
            yield line.with_value("Nodes", ",".join([*_staying(conf, name, old_nodes), *pools]))


def _staying(conf: ConfFile, partition: str, old_nodes: set[str]) -> list[str]:
    """Return the items of a partition's Nodes as they were written, less the old nodes."""
    staying = []
    for item in values.host_ranges(conf.partitions[partition]["Nodes"]):
        nodes = conf.nodes_in(conf.selected_by(item))
        if old_nodes.isdisjoint(nodes):
            staying.append(item)
        elif rest := nodes - old_nodes:
            staying.append(values.host_list(rest))
    return staying
