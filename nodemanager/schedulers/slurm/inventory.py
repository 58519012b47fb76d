"""Lists every node, in such a way that free text on a node cannot pass for further nodes.

Only `scontrol` lists all nodes with every field that we need, but it prints comments and features raw. The
output of `sinfo` can be delimited safely. So whenever the names or texts change, `sinfo` is asked what the
texts really are, and they are neutralised in scontrol's listing.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nodemanager.model.errors import SchedulerError
from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.commands import SEPARATOR, Commands
from nodemanager.schedulers.slurm.lease import lease_node
from nodemanager.schedulers.slurm.nodes import SlurmNode, parse_node

_START = "NodeName="
_EMPTY = "No nodes in the system\n"


class Texts(NamedTuple):
    """A node's free-text fields, as `sinfo` reports them."""

    features: str
    active_features: str
    reason: str
    comment: str
    extra: str


_COLUMNS = ("NodeList", "Features", "features_act", "Reason", "Comment", "Extra")


class _Record(NamedTuple):
    """The text that follows a `NodeName=`, and the node if that is a whole record."""

    text: str
    node: SlurmNode | None


class NodeInventory:
    """Reads the list of nodes. It caches the last one, so an unchanged node is not parsed again."""

    def __init__(self, commands: Commands, cluster: str, *, future: bool = False) -> None:
        self._commands = commands
        self._cluster, self._future = cluster, future
        self._lease_node = lease_node(cluster)
        options = ["-a", "-d", "-o", "-F"] if future else ["-a", "-d", "-o"]
        self._argv = ("scontrol", *options, "show", "node")
        self._records: dict[str, _Record] = {}
        """The last listing's records, by their text."""
        self.twin = self
        """Another inventory of the same nodes, whose parsed records this one may reuse."""
        self._texts: Mapping[str, Texts] = {}
        self._swaps: Mapping[str, str] = {}
        self._matched_outline: object = None
        """The nodes' names and texts at the time that `_texts` was last found to match them."""

    def read(self) -> dict[str, SlurmNode]:
        try:
            return self._read()
        except _Inconsistent:
            # A node may have joined, or a text changed, between the two commands.
            return self._read(texts_first=True)

    def extra(self, name: str) -> str:
        """Return a node's Extra, as of the last read."""
        texts = self._texts.get(name)
        return texts.extra if texts and texts.extra != "(null)" else ""

    def _read(self, *, texts_first: bool = False) -> dict[str, SlurmNode]:
        matched, self._matched_outline = self._matched_outline, None
        if texts_first:
            self._read_texts()
        records = self._parse(self._commands.stream(*self._argv))
        found = [record.node for record in records]
        outline = [node and self._outline(node) for node in found]
        if not texts_first and (outline != matched or None in outline):
            self._read_texts()
        if self._swaps and records:
            listing = "".join(f"{_START}{record.text}\n" for record in records)
            found = [record.node for record in self._parse([_neutralise(listing, self._swaps)])]
        nodes = {node.report.name: node for node in found if node}
        if len(nodes) != len(found) or not self._texts.keys() <= nodes.keys():
            raise _Inconsistent("scontrol's list of nodes is incomplete or garbled")
        nodes |= {name: self._with_whole_reason(node) for name, node in nodes.items() if node.notes}
        if not self._future:
            nodes.pop(self._lease_node, None)  # It is listed while someone has resumed it.
        self._matched_outline = None if texts_first else outline
        return nodes

    def _outline(self, node: SlurmNode) -> tuple[str, frozenset[str], str]:
        """Return the node's name and texts, but not the lease: that always changes, and `sinfo` hides it."""
        report = node.report
        is_lease = node.future and report.name == self._lease_node
        return report.name, report.machine.features, "" if is_lease else node.notes

    def _parse(self, pieces: Iterable[str]) -> list[_Record]:
        known, twin = self._records, self.twin._records
        records = [
            known.get(text) or twin.get(text) or _Record(text, parse_node(text, self._cluster))
            for text in _split(pieces)
        ]
        self._records = {record.text: record for record in records}
        return records

    def _read_texts(self) -> None:
        texts: dict[str, Texts] = {}
        for row in self._commands.table(["sinfo", "-a"], _COLUMNS):
            try:
                names, *columns = row.split(SEPARATOR)
                texts |= dict.fromkeys(values.hosts(names), Texts(*columns))
            except (TypeError, ValueError):
                raise SchedulerError("sinfo's list of nodes is garbled") from None
        self._texts, self._swaps = texts, _swaps(set(texts.values()))

    def _with_whole_reason(self, node: SlurmNode) -> SlurmNode:
        """Return the node with its full Reason, taken from `sinfo`.

        scontrol inserts the author and the time after a reason's first line, and joins the other lines.
        """
        if not node.report.reason or not (texts := self._texts.get(node.report.name)):
            return node
        if texts.reason == node.report.reason or not texts.reason.lstrip("\n").startswith(node.report.reason):
            return node
        return node._replace(report=node.report._replace(reason=texts.reason))


class _Inconsistent(SchedulerError):
    """The listings of `scontrol` and `sinfo` do not agree."""


def _split(pieces: Iterable[str]) -> Iterator[str]:
    """Yield the text of each record as the listing arrives. A large fleet's would be 20 MB in one piece."""
    rest, preamble = "\n", None
    for piece in pieces:
        *texts, rest = (rest + piece).split(f"\n{_START}")
        if texts and preamble is None:
            preamble = texts.pop(0)
        yield from texts
    if preamble is None and rest == f"\n{_EMPTY}":
        return
    if preamble != "" or not rest.endswith("\n"):
        raise SchedulerError("scontrol's list of nodes was cut short")
    yield rest.removesuffix("\n")


def _swaps(all_texts: Iterable[Texts]) -> dict[str, str]:
    """Return a harmless stand-in for every free text that could be parsed as further fields or nodes."""
    swaps = {}
    for texts in all_texts:
        for features in (texts.features, texts.active_features):
            plain = ",".join(name for name in features.split(",") if len(f"<{name}>".split()) == 1)
            if plain != features:
                swaps[f"Features={features} "] = f"Features={plain} "
        for key, text in (("Comment", texts.comment), ("Extra", texts.extra)):
            if "\n" in text:
                swaps[f" {key}={text}"] = f" {key}="
    return swaps


def _neutralise(listing: str, swaps: Mapping[str, str]) -> str:
    listing = listing.replace(SEPARATOR, "?")  # `Commands.table` has done the same to the texts.
    for text in sorted(swaps, key=len, reverse=True):
        listing = listing.replace(text, swaps[text])
    return listing
