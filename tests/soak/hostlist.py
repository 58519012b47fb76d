"""Slurm's short form for a list of nodes."""

import re


def expand(hostlist):
    """Turn `a-[0-1],b` into `a-0`, `a-1` and `b`."""
    names = []
    for prefix, ranges in re.findall(r"([^,\[]+)(?:\[([^]]*)\])?", hostlist):
        for part in ranges.split(","):
            first, _, last = part.partition("-")
            if last.isdigit():
                names += [f"{prefix}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]
            else:
                names.append(prefix + part)
    return names


def names_in(words):
    """Return all that the words of a command may name, such as `a-0` for `NodeName=a-[0-1]`."""
    return {name for word in words for name in expand(word.rpartition("=")[2])}
