"""Reads slurm.conf as slurmctld does, for what no command shows and for a cluster that is not at hand."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nodemanager.files.text import MAX_SETTINGS_BYTES, MIB, quoted, read_text
from nodemanager.model.errors import InputError
from nodemanager.schedulers.slurm import values

MOST_NODES = 65536
"""Slurm's own limit."""
DEEPEST_INCLUDE = 8
MOST_INCLUDES = 1000
MOST_KEYS = 200
"""The most keys of one line, with its defaults. Slurm knows about 50 for a node or a partition."""

_BEFORE_COMMENT = re.compile(r"(?:[^\\#]|\\.?)*+")
_INCLUDE = re.compile(r"\s*include\s+([^\s=]\S*)\s*", re.IGNORECASE)
_PAIR = re.compile(r'\s*+([\w.]++)\s*+[-*+/]?=\s*+(?:"([^"]*)"(?!\S)|(\S*))', re.ASCII)
_HOSTS = re.compile(r"(?:[^\[\]]|\[\d{1,18}(?:-\d{1,18})?(?:,\d{1,18}(?:-\d{1,18})?)*+\])*+", re.ASCII)
_CONTROLLER = re.compile(r"([^,()\s]+)(?:\(([^()]*)\))?")
_FEATURE_FUNCTION = re.compile(r"feature\{(.*)\}", re.IGNORECASE)
_SPELLINGS = {"features": "feature", "procs": "cpus"}


@dataclass(frozen=True)
class Line:
    """One line of slurm.conf, with its continuations joined."""

    place: str
    """The file and the line number."""
    text: str
    fields: Mapping[str, str]
    """The values by key in lower case, with those of the DEFAULT lines above it."""

    def __getitem__(self, key: str) -> str:
        return self.fields.get(key.lower(), "")

    def error(self, key: str, cure: str) -> InputError:
        return InputError(f"{self.place}: {key} is {quoted(self[key])}: {cure}")

    def items(self, key: str) -> list[str]:
        return [item for item in self[key].split(",") if item]

    def hosts(self, key: str) -> tuple[str, ...]:
        if not _HOSTS.fullmatch(self[key]) or 0 in (counts := _host_counts(self[key])):
            raise self.error(key, "write names such as node[01-16,20],login")
        if sum(counts) > MOST_NODES:
            raise self.error(key, f"that is over Slurm's limit of {MOST_NODES:,} nodes; shorten the ranges")
        return values.hosts(self[key])

    def number(self, key: str, default: int) -> int:
        if not self[key]:
            return default
        if not (match := re.fullmatch(r"(\d{1,15})([kK]?)", self[key], re.ASCII)):
            raise self.error(key, "write a whole number, with no unit")
        return int(match[1]) * (1024 if match[2] else 1)

    def with_value(self, key: str, value: str) -> str:
        """Return the line's text with a key set to this value."""
        for pair in _PAIR.finditer(self.text):
            if pair[1].lower() == key.lower():
                return f"{self.text[: pair.start(1)]}{key}={value}{self.text[pair.end() :]}"
        return f"{self.text} {key}={value}"


@dataclass(frozen=True)
class Members:
    """The nodes that a partition takes in."""

    everyone: bool
    names: frozenset[str]
    features: frozenset[str]

    def include(self, features: Iterable[str], name: str = "") -> bool:
        return self.everyone or name in self.names or not self.features.isdisjoint(features)


@dataclass
class ConfFile:
    """The lines of slurm.conf and of the files that it includes."""

    settings: dict[str, Line] = field(default_factory=dict)
    """The last line that sets each key of the whole cluster, by the key in lower case."""
    controller_lines: list[Line] = field(default_factory=list)
    node_lines: list[Line] = field(default_factory=list)
    nodes: dict[str, Line] = field(default_factory=dict)
    """The line of each node, by its name."""
    node_sets: dict[str, Line] = field(default_factory=dict)
    partitions: dict[str, Line] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """A remark, with its place, on each line that Slurm passes over."""

    def __getitem__(self, key: str) -> str:
        line = self.settings.get(key.lower())
        return line[key] if line else ""

    def controllers(self) -> list[str]:
        """Return the address of each controller, or else its name."""
        listed = (_CONTROLLER.findall(line["SlurmctldHost"]) for line in self.controller_lines)
        older = [
            self["ControlAddr"] or self["ControlMachine"],
            self["BackupAddr"] or self["BackupController"],
        ]
        return [address or name for each in listed for name, address in each] or list(filter(None, older))

    def members(self, partition: str) -> Members:
        return self._members(self.partitions[partition].hosts("Nodes"))

    def selected_by(self, item: str) -> Members:
        """Return what one item of a partition's Nodes stands for."""
        return self._members(values.hosts(item))

    def nodes_in(self, members: Members) -> set[str]:
        """Return those of the members that slurm.conf defines."""
        if not members.everyone and not members.features:
            return self.nodes.keys() & members.names
        return {name for name, line in self.nodes.items() if members.include(line.items("Feature"), name)}

    def _members(self, hosts: Iterable[str]) -> Members:
        listed = set(hosts)
        sets = [self.node_sets[name] for name in listed & self.node_sets.keys()]
        names = listed.union(*(each.hosts("Nodes") for each in sets))
        features = {match[1] for name in names if (match := _FEATURE_FUNCTION.fullmatch(name))}
        features.update(each["Feature"] for each in sets if each["Feature"])
        everyone = any(name.upper() == "ALL" for name in names)
        return Members(everyone, frozenset(names), frozenset(features))


def read_conf(path: Path) -> ConfFile:
    """Read slurm.conf. Raises InputError with the place of what cannot be read."""
    return parse_conf(path, read_text(path))


def parse_conf(path: Path, text: str) -> ConfFile:
    reader = _Reader()
    reader.read(path, text)
    return reader.conf


class _Reader:
    """Fills a ConfFile, and keeps the DEFAULT lines that apply."""

    def __init__(self) -> None:
        self.conf = ConfFile()
        self._defaults: dict[str, dict[str, str]] = {"nodename": {}, "partitionname": {}}
        self._size = self._includes = 0

    def read(self, path: Path, text: str, depth: int = 0) -> None:
        self._size += len(text)
        if self._size > MAX_SETTINGS_BYTES:
            raise InputError(f"{path}: brings slurm.conf over the limit of {MAX_SETTINGS_BYTES // MIB} MiB")
        for number, line in _joined_lines(text):
            place = f"{path}:{number}"
            if included := _INCLUDE.fullmatch(line):
                self._include(place, path.parent, included[1], depth + 1)
            else:
                self._add(place, line)

    def _include(self, place: str, folder: Path, name: str, depth: int) -> None:
        if "*" in name:
            self.conf.skipped.append(f"{place}: Include {quoted(name)}: Slurm does not expand patterns")
            return
        self._includes += 1
        if depth > DEEPEST_INCLUDE or self._includes > MOST_INCLUDES:
            limits = f"{DEEPEST_INCLUDE} levels and {MOST_INCLUDES:,} files"
            raise InputError(f"{place}: Include is limited to {limits}; see whether a file includes itself")
        path = folder / name.replace("%c", self.conf["ClusterName"].lower())
        try:
            text = read_text(path)
        except InputError as error:
            raise InputError(f"{place}: cannot include {error}") from None
        self.read(path, text, depth)

    def _add(self, place: str, text: str) -> None:
        fields = _fields(place, text)
        kind, name = next(iter(fields.items()))
        line = Line(place, text, self._defaults.get(kind, {}) | fields)
        if len(line.fields) > MOST_KEYS:
            raise InputError(f"{place}: has over {MOST_KEYS} keys, the limit; remove those that Slurm lacks")
        if kind in self._defaults and name.upper() == "DEFAULT":
            self._defaults[kind] |= fields
        elif kind == "nodename":
            self._add_nodes(line)
        elif kind == "slurmctldhost":
            self.conf.controller_lines.append(line)
        elif kind == "nodeset":
            self.conf.node_sets[name] = line
        elif kind == "partitionname":
            self.conf.partitions.setdefault(name, line)
        else:
            self.conf.settings |= dict.fromkeys(fields, line)

    def _add_nodes(self, line: Line) -> None:
        self.conf.node_lines.append(line)
        for name in line.hosts("NodeName"):
            if name in self.conf.nodes:
                raise line.error("NodeName", f"{self.conf.nodes[name].place} defines {name} too; keep one")
            self.conf.nodes[name] = line
        if len(self.conf.nodes) > MOST_NODES:
            raise line.error("NodeName", f"that makes over {MOST_NODES:,} nodes, Slurm's limit; remove some")


def _host_counts(text: str) -> list[int]:
    """Count the names in each item of a host list, without listing them. A backward range makes it 0."""
    counts = []
    for item in values.host_ranges(text):
        brackets = [list(map(values.task_count, each.split(","))) for each in re.findall(r"\[(.*?)\]", item)]
        counts.append(math.prod(sum(spans) if all(spans) else 0 for spans in brackets))
    return counts


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that says something, and its number, without comments and with continuations joined."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = _BEFORE_COMMENT.findall(line)[0].rstrip()
        continues = (len(line) - len(line.rstrip("\\"))) % 2 == 1
        parts.append(line[:-1] if continues else line)
        if not continues:
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _fields(place: str, text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    position = 0
    while position < len(text):
        if not (pair := _PAIR.match(text, position)):
            # The word is not quoted, as it may be the rest of a password.
            after = f"after {next(reversed(fields))}" if fields else "at the start of the line"
            cure = "put a value with spaces in double quotes, and start a comment with #"
            raise InputError(f"{place}: expected Key=value {after}; {cure}")
        key, position = pair[1].lower(), pair.end()
        fields[_SPELLINGS.get(key, key)] = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "")
    return fields
