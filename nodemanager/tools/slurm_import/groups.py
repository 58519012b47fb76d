"""Sorts the State=CLOUD nodes of slurm.conf into groups of like nodes, each of which becomes a pool."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from nodemanager.schedulers.slurm.conf_file import ConfFile, Line
from nodemanager.tools.slurm_import.sizes import size_of, slurmd_words


@dataclass
class Group:
    """Cloud nodes with the same hardware, features and partitions."""

    line: Line
    """The first line that defines some of them."""
    partitions: tuple[str, ...]
    nodes: list[str] = field(default_factory=list)


def is_cloud(line: Line) -> bool:
    return line["State"].upper() == "CLOUD"


def cloud_groups(conf: ConfFile) -> dict[str, Group]:
    """Return the groups, by a name for their pool."""
    partitions = defaultdict(list)
    for partition in conf.partitions:
        for node in conf.nodes_in(conf.members(partition)):
            partitions[node].append(partition)
    groups: dict[object, Group] = {}
    for line in filter(is_cloud, conf.node_lines):
        kind = repr(size_of(line)), slurmd_words(line), frozenset(line.items("Feature"))
        for node in line.hosts("NodeName"):
            own = tuple(partitions[node])
            groups.setdefault((kind, own), Group(line, own)).nodes.append(node)
    named: dict[str, Group] = {}
    features = {feature for line in conf.node_lines for feature in line.items("Feature")}
    for group in groups.values():
        # The pool's NodeSet and feature must not be the site's.
        free = (
            name
            for name in _names(group)
            if name not in named
            and f"{name}_pool" not in conf.node_sets
            and pool_feature(name) not in features
        )
        named[next(free)] = group
    return named


def pool_feature(pool: str) -> str:
    return f"pool_{pool}"


def _names(group: Group) -> Iterator[str]:
    """Yield names for the group's pool: that of its nodes without their numbers, and then with a count."""
    plain = re.sub(r"[^\w-]", "", group.nodes[0], flags=re.ASCII)
    stem = plain.rstrip("0123456789").strip("_-")[:50] or "cloud"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))
