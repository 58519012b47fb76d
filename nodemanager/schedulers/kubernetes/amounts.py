"""Parses quantities, and sums a pod's requests. CPUs are in thousandths, the rest in their own units."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache

from nodemanager.schedulers.kubernetes.api import Json

CPU, MEMORY, PODS, DISK = "cpu", "memory", "pods", "ephemeral-storage"

Amounts = tuple[tuple[str, int], ...]
"""Pairs of a resource and its amount, sorted by name, with no zeros."""

_QUANTITY = re.compile(r"(.*?)([numkMGTPE]|[KMGTPE]i)?")
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", start=-3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", start=1)},
}


@lru_cache(maxsize=4096)
def amount(name: str, quantity: str) -> int:
    """Parse a quantity of the named resource. Round it up, as the scheduler does."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        raise ValueError(f"{quantity!r} is no quantity")
    return math.ceil(Fraction(match[1]) * _SCALES[match[2]] * (1000 if name == CPU else 1))


def read_amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
    return Counter({name: amount(name, quantity) for name, quantity in (quantities or {}).items()})


def frozen(amounts: Mapping[str, int]) -> Amounts:
    return tuple(sorted(pair for pair in amounts.items() if pair[1] > 0))


def is_gpu(name: str) -> bool:
    return name.endswith("/gpu")


def is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def requested(holder: Json) -> Counter[str]:
    """Return the requests of a container or a pod, with limits in place of missing requests.

    The API server does that for a pod, but not for a DaemonSet's template.
    """
    resources = holder.get("resources") or {}
    return read_amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def effective_requests(spec: Json, status: Json) -> Amounts:
    """Return what the scheduler charges for a pod, including its one pod slot."""
    total: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for charge, stays in _charges(spec, status):
        if stays:
            total.update(charge)
        else:
            init_peak |= total + charge
    if init_peak:
        total |= init_peak
    if spec.get("resources"):
        stated = spec["resources"].get("requests") or {}
        for name, count in requested(spec).items():
            if name in stated or name not in total:
                total[name] = count
        if stated:
            _charge_pod_resize(total, stated.keys(), spec, status)
    if "overhead" in spec:
        total.update(read_amounts(spec["overhead"]))
    total[PODS] = 1
    return frozen(total)


def _charge_pod_resize(total: Counter[str], stated: Iterable[str], spec: Json, status: Json) -> None:
    """Raise the pod-level requests to what the kubelet holds. Its figures include the overhead."""
    held = read_amounts((status.get("resources") or {}).get("requests"))
    held |= read_amounts(status.get("allocatedResources"))
    held -= read_amounts(spec.get("overhead"))
    for name in held.keys() & stated:
        total[name] = held[name] if _is_infeasible(status) else max(total[name], held[name])


def _is_infeasible(status: Json) -> bool:
    """Return whether the kubelet has refused a resize for good."""
    return any(
        each["type"] == "PodResizePending" and each.get("reason") == "Infeasible"
        for each in status.get("conditions") or ()
    )


def _holds_what_it_asks(container: Json, state: Json) -> bool:
    """Return whether the kubelet holds just the container's requests, as it does between resizes."""
    resources = state["resources"]
    return bool(
        resources == container.get("resources")
        and state.get("allocatedResources") == resources.get("requests")
    )


def _charges(spec: Json, status: Json) -> Iterator[tuple[Counter[str], bool]]:
    """Yield, for each container in starting order, what it takes and whether it keeps running."""
    states = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    resized = {state["name"]: state for state in states if state.get("resources")}
    infeasible = bool(resized) and _is_infeasible(status)
    containers = [(each, is_sidecar(each)) for each in spec.get("initContainers") or ()]
    for container, stays in containers + [(each, True) for each in spec["containers"]]:
        charge = requested(container)
        state = resized.get(container["name"])
        if stays and state and not _holds_what_it_asks(container, state):
            held = read_amounts(state["resources"].get("requests"))
            held |= read_amounts(state.get("allocatedResources"))
            charge = held if infeasible else charge | held
        yield charge, stays
