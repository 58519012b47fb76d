"""Parses the values in sacct's fields. Each parser raises ValueError, with the fix as its message."""

import re

from nodemanager.simulator.traces.times import parse_date

UNSET = frozenset({"", "unknown", "none", "unlimited", "partition_limit", "partition+", "invalid", "(null)"})
CUT = "+"
"""What sacct puts at the end of a value that is too long for its column."""
GPU = "gres/gpu"

_SPAN = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)(?:\.\d+)?")
_CUT_SECONDS = re.compile(r"(?<=-\d\d:\d\d)(:\d?)?\+$")
_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d+)?)([kmgtp]?)([cn?]?)")
_MIB = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
_PER_CPU_FLAG = 2**31
"""Slurm's internal flag for memory per CPU. Some versions leave it set, and print the sum as per node."""
_NO_NEED = ("billing", "energy", "fs/", "vmem", "pages", "gres/gpumem", "gres/gpuutil")
"""The starts of the TRES that measure use."""
_GRES = re.compile(r"(?:per_(node|job|task|socket):)?(?:gres[:/])?(.+?)(?:[:=](\d{1,9}[kmg]?))?")
_GPU_PLUGIN_ID = "7696487"
"""What some versions print in place of `gpu`."""


def moment(text: str) -> float:
    _refuse_cut(text)
    return float(text) if text.isdecimal() else parse_date(text)


def span(text: str) -> float:
    """Parse a duration. At the usual width one of ten days or more loses its seconds, which is accepted."""
    text = _CUT_SECONDS.sub(":00", text)
    _refuse_cut(text)
    if not (match := _SPAN.fullmatch(text)):
        raise ValueError("write a duration as sacct does, such as 1-02:30:00")
    days, hours, minutes, seconds = (int(figure or 0) for figure in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds


def count(text: str) -> int:
    """Parse a count. sacct shortens 2048 to 2K, and shows a range, whose minimum is taken, for some jobs."""
    figure, unit, _ = _amount(text.partition("-")[0])
    return int(figure * (1024 if unit == "k" else 1))


def memory(text: str) -> tuple[float, str]:
    """Parse ReqMem into MiB, and `c` if that is for each CPU, `n` for each node, or "" for the whole job."""
    figure, unit, per = _amount(text)
    mib = figure * _MIB[unit]
    if mib >= _PER_CPU_FLAG:
        return mib % _PER_CPU_FLAG, "c"
    return mib, per.strip("?")


def tres(text: str) -> dict[str, float]:
    """Parse the needs in a list of TRES, with memory in MiB. An entry that is cut short is left out."""
    entries = text.lower().split(",")
    if text.endswith(CUT):
        entries.pop()
    amounts: dict[str, float] = {}
    for kind, _, value in (entry.strip().partition("=") for entry in entries):
        if kind == "mem":
            amounts[kind] = memory(value)[0]
        elif kind and not kind.startswith(_NO_NEED):
            amounts[kind] = count(value)
    return _with_gpu_total(amounts)


def gres(text: str) -> tuple[dict[str, float], str]:
    """Parse a list such as `gpu:v100:2` into TRES. Also return what the GPUs are for, if it says: `job`."""
    _refuse_cut(text)
    amounts: dict[str, float] = {}
    gpus_per = ""
    for entry in re.sub(r"\([^()]*\)", "", text.lower()).split(","):
        if match := _GRES.fullmatch(entry.strip()):
            name = match[2].replace(_GPU_PLUGIN_ID, "gpu")
            amounts[f"gres/{name}"] = count(match[3] or "1")
            if name.partition(":")[0] == "gpu":
                gpus_per = match[1] or ""
    return _with_gpu_total(amounts), gpus_per


def _with_gpu_total(amounts: dict[str, float]) -> dict[str, float]:
    if typed := sum(number for kind, number in amounts.items() if kind.startswith(f"{GPU}:")):
        amounts.setdefault(GPU, typed)
    return amounts


def _amount(text: str) -> tuple[float, str, str]:
    _refuse_cut(text)
    if not (match := _AMOUNT.fullmatch(text.strip().lower())):
        raise ValueError("write amounts as sacct does, such as 4 or 16G")
    return float(match[1]), match[2], match[3]


def _refuse_cut(text: str) -> None:
    if text.endswith(CUT):
        raise ValueError("sacct cut it short to fit the column, which `-P` prevents")
