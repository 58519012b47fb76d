"""Reads Slurm with its own commands, and with none of the daemon's parsing."""

import re
import subprocess

from tests.soak.hostlist import expand
from tests.soak.records import Attempt, Job, Node

TIMEOUT_S = 4


class Slurm:
    """Use it in the lab's network. A method returns None if Slurm does not answer in time."""

    def __init__(self, env):
        self._env = {**env, "SLURM_TIME_FORMAT": "%s"}
        self.templates = []
        """The FUTURE nodes, as last read."""

    def nodes(self):
        rows, reservations = self._show("nodes"), self.reservations()
        if rows is None or reservations is None:
            return None
        reserved = {
            name
            for row in reservations.values()
            if _field(row, "State") == "ACTIVE" and "MAINT" not in _field(row, "Flags")
            for name in expand(_field(row, "Nodes"))
        }
        nodes = {}
        for name, row in rows.items():
            reason = re.search(r" Reason=(.*?)( \[\w+@| \w+=|$)", row)
            nodes[name] = Node(_field(row, "State").split("+"), reason[1] if reason else "", name in reserved)
        self.templates = sorted(name for name, node in nodes.items() if "FUTURE" in node.state)
        return nodes

    def reservations(self):
        return self._show("reservations")

    def jobs(self):
        """Return the queue. Each task of an array is a job, with the array's id."""
        fields = "ArrayJobID:|,State:|,NodeList:|,MinCpus:|,NumNodes:|,Reason:"
        if (lines := self._read("squeue", "--noheader", "--all", "--array", "--Format", fields)) is None:
            return None
        rows = (line.split("|") for line in lines)
        return [
            Job(job, state, expand(nodes), reason, int(cpus), int(count.partition("-")[0] or 1))
            for job, state, nodes, cpus, count, reason in rows
        ]

    def attempts(self):
        options = (
            "--allusers",
            "--allocations",
            "--duplicates",
            "--noheader",
            "--parsable2",
            "-S",
            "now-7days",
        )
        lines = self._read("sacct", *options, "--format=JobIDRaw,State,NodeList,Start,End", timeout_s=60)
        if lines is None:
            return None
        rows = (line.split("|") for line in lines)
        return [
            Attempt(job, state.split()[0], expand(nodes), int(start), int(end))
            for job, state, nodes, start, end in rows
            if start.isdigit() and end.isdigit()
        ]

    def _show(self, entity):
        if (lines := self._read("scontrol", "--oneliner", "--all", "--future", "show", entity)) is None:
            return None
        return {found[1]: line for line in lines if (found := re.match(r"\w+Name=(\S+)", line))}

    def _read(self, *argv, timeout_s=TIMEOUT_S):
        try:
            done = subprocess.run(argv, env=self._env, capture_output=True, text=True, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            return None
        return None if done.returncode else done.stdout.splitlines()


def _field(row, key):
    found = re.search(rf" {key}=(\S*)", row)
    return found[1] if found else ""
