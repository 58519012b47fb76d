"""Converts the hardware of one NodeName line to a size."""

import re
from typing import Any

from pydantic import ValidationError

from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.conf_file import Line
from nodemanager.settings.names import is_name
from nodemanager.settings.schema import Size
from nodemanager.tools.conversion import present

_SIZE_FEATURE = "instancetype="
_SIZE_NAMES = {
    "ec2": re.compile(r"[a-z]+\d[\w-]*\.(?:nano|micro|small|medium|\d*x?large|metal[\w-]*)"),
    "gce": re.compile(r"[a-z]\d[a-z]?-(?:standard|highcpu|highmem|\w*gpu|\w+mem)-\d[\w-]*"),
    "azure": re.compile(r"Standard_[A-Z]\w+"),
}
_SLURM_KEYS = {"cpus": "CPUs", "memory": "RealMemory", "scratch": "TmpDisk", "cores": "ThreadsPerCore"}
_FOR_SLURMD = ("CoreSpecCount", "CpuSpecList", "MemSpecLimit", "CpuBind", "RestrictedCoresPerGPU", "Topology")


def size_name(line: Line, provider: str) -> str | None:
    """Return the cloud's name for the nodes' size, if one of their features gives it away."""
    features = line.items("Feature")
    named = [each.removeprefix(_SIZE_FEATURE) for each in features if each.startswith(_SIZE_FEATURE)]
    if pattern := _SIZE_NAMES.get(provider):
        named += filter(pattern.fullmatch, features)
    return next(filter(is_name, named), None)


def size_of(line: Line) -> dict[str, Any]:
    """Return the size's keys but for its price. Raises InputError if no VM can have them."""
    if not line["RealMemory"]:
        raise line.error("NodeName", "the nodes have no RealMemory, so their size is unknown; add it, in MiB")
    cpus, threads, sockets = _processors(line)
    scratch_mib = line.number("TmpDisk", 0)
    size = present(
        cpus=cpus,
        cores=cpus // threads if threads > 1 else None,
        memory=f"{line.number('RealMemory', 0)}MiB",
        scratch=f"{scratch_mib}MiB" if scratch_mib else None,
        **_devices(line),
    )
    try:
        Size.model_validate({**size, "price": 1})
    except ValidationError as error:
        problem = error.errors()[0]
        key = _SLURM_KEYS.get(str(problem["loc"][0]), "Gres")
        cure = "write the VM's memory in MiB" if key == "RealMemory" else problem["msg"].split(", ", 1)[-1]
        raise line.error(key, cure) from None
    return size | present(sockets=sockets if sockets > 1 else None)


def slurmd_words(line: Line) -> str:
    """Return the settings of the nodes that a size has no key for, and that slurmd takes."""
    return " ".join(f"{key}={line[key]}" for key in _FOR_SLURMD if line[key])


def _processors(line: Line) -> tuple[int, int, int]:
    """Return the CPUs, the CPUs of each core and the sockets, by slurmctld's rules for what is not stated."""
    boards, cores, threads = (
        line.number(key, 1) or 1 for key in ("Boards", "CoresPerSocket", "ThreadsPerCore")
    )
    cpus = line.number("CPUs", 0)
    sockets = boards * line.number("SocketsPerBoard", 0) or line.number("Sockets", 0)
    if not sockets:
        sockets = cpus // (cores * threads) if cpus and cpus % (cores * threads) == 0 else boards
    if cpus not in (sockets, sockets * cores):
        cpus = sockets * cores * threads
    # Without CoresPerSocket, Slurm makes each core a socket. That says nothing of the machine.
    return cpus, threads if cpus == sockets * cores * threads else 1, sockets if cores > 1 else 1


def _devices(line: Line) -> dict[str, Any]:
    counts = dict(values.devices(line["Gres"]))
    for name, count in list(counts.items()):
        if ":" in name:  # A typed device is counted under its plain name too.
            counts[name.partition(":")[0]] -= count
    counts = {name: count for name, count in counts.items() if count}
    gpus = [name for name in counts if name.partition(":")[0] == "gpu"]
    if len(gpus) != 1:
        return present(gres=counts)
    return present(gpus=counts.pop(gpus[0]), gpu_type=gpus[0].partition(":")[2] or None, gres=counts)
