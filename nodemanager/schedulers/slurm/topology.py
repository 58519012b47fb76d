"""Reads Slurm's network topologies, and adds our nodes and templates to its switch trees.

Under topology/tree, Slurm refuses a job unless one switch is above all its nodes. From 25.05 a
node can be added to a switch at run time. Ours get a leaf switch of their own, below the top one.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import yaml

from nodemanager.model.errors import SchedulerError, StandingBy
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.commands import Commands, name_lists
from nodemanager.schedulers.slurm.nodes import SlurmNode
from nodemanager.schedulers.slurm.site import Config, is_older, read_config

TAKES_NEW_NODES = (25, 5)
TREE, FLAT = "tree", "flat"
_OF_TOPOLOGY_CONF = "default"
"""Slurm's name for the topology that TopologyPlugin and topology.conf define."""


class Topologies(NamedTuple):
    """The plugin of each topology, such as `tree`, by its name."""

    plugins: Mapping[str, str]
    default: str = _OF_TOPOLOGY_CONF

    def name_for(self, partition: Config) -> str:
        return values.given(partition["Topology"]) or self.default


class Switch(NamedTuple):
    """One line of `scontrol show topology`."""

    level: int
    nodes: frozenset[str]
    children: tuple[str, ...]


def read_topologies(commands: Commands, config: Config) -> Topologies:
    plugin = config["TopologyPlugin"].removeprefix("topology/")
    plugin = FLAT if plugin in ("", "none", "default") else plugin
    if is_older(config["SLURM_VERSION"], TAKES_NEW_NODES):
        return Topologies({_OF_TOPOLOGY_CONF: plugin})
    # This fails where Slurm was built without YAML, and then there is no topology.yaml either.
    output = commands.attempt(("scontrol", "show", "topoconf"))
    try:
        entries = {str(entry["topology"]): entry for entry in yaml.safe_load(output.out)}
        # An entry has a key for every plugin, but only its own has a value. That of topology.conf has none.
        plugins = {
            name: next(
                (key for key in entry if entry[key] and key not in ("topology", "cluster_default")), plugin
            )
            for name, entry in entries.items()
        }
        return Topologies(plugins, max(entries, key=lambda name: bool(entries[name].get("cluster_default"))))
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return Topologies({_OF_TOPOLOGY_CONF: plugin})


def read_switches(commands: Commands, topology: str) -> dict[str, Switch]:
    lines = commands.run("scontrol", "show", "topology", topology).splitlines()
    try:
        return {
            fields["SwitchName"]: Switch(
                int(fields["Level"]),
                frozenset(values.hosts(fields["Nodes"])),
                values.hosts(fields["Switches"]),
            )
            for fields in (Config(values.pairs(line)) for line in lines if line.startswith("SwitchName="))
        }
    except ValueError as error:
        raise SchedulerError(f"the switches of topology {topology} cannot be read: {error}") from None


def path_for(cluster: str, switches: Mapping[str, Switch]) -> list[str]:
    """Return the switches from the top down to the one that takes our nodes. The site may define that one."""
    own = f"{cluster}_vms"
    if own not in switches:
        top = max(switches, key=lambda name: (switches[name].level, len(switches[name].nodes)))
        return [top, own] if switches[top].level else [top]  # A switch has either nodes or switches.
    parents = {child: name for name, switch in switches.items() for child in switch.children}
    path = [own]
    while path[0] in parents and len(path) < len(switches):
        path.insert(0, parents[path[0]])
    return path


class Trees:
    """Keeps one cluster's nodes and templates in every switch tree."""

    def __init__(self, commands: Commands, cluster: str) -> None:
        self._commands, self._cluster = commands, cluster
        self._names: list[str] | None = None

    def refresh(self, config: Config) -> bool:
        """Read which trees there are, and return whether any takes nodes."""
        self._names = []
        if not is_older(config["SLURM_VERSION"], TAKES_NEW_NODES):
            plugins = read_topologies(self._commands, config).plugins
            self._names = [name for name, plugin in plugins.items() if plugin == TREE]
        return bool(self._names)

    def add(self, nodes: Mapping[str, SlurmNode]) -> None:
        """Add those of our nodes that a tree lacks. A failure only warns, and the next poll tries again."""
        try:
            if self._names is None:
                self.refresh(read_config(self._commands))
            for setting, names in self._settings(nodes).items():
                for name_list in name_lists(names):
                    self._commands.run("scontrol", "update", f"NodeName={name_list}", setting)
        except StandingBy:
            pass
        except SchedulerError as error:
            values.warn_once(f"Some nodes may be outside the topology, and then run no job: {error}")

    def _settings(self, nodes: Mapping[str, SlurmNode]) -> dict[str, list[str]]:
        """Return the nodes that need each value of Topology."""
        missing: dict[str, dict[str, str]] = defaultdict(dict)
        for tree in self._names or ():
            if switches := read_switches(self._commands, tree):
                inside = frozenset().union(*(switch.nodes for switch in switches.values()))
                path = ":".join([tree, *path_for(self._cluster, switches)])
                for name in nodes.keys() - inside:
                    if nodes[name].report.ours:
                        missing[name][tree] = path
        settings = defaultdict(list)
        for name, paths in missing.items():
            # The setting replaces the node's places in all topologies.
            kept = [each for each in nodes[name].topology if each.partition(":")[0] not in paths]
            settings[f"Topology={','.join([*kept, *paths.values()])}"].append(name)
        return settings
