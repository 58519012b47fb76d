"""A lower bound on cost: at each instant, the cheapest fractions of VMs that cover the resources in use.

That is a linear programme with three constraints. Its dual asks for the highest prices per CPU, GiB and GPU
at which no size is worth more than it costs. The optimum is always one of a few corners of that region, so
the corners are computed once.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from nodemanager.model.machines import Offer, Resources
from nodemanager.simulator.traces import TraceJob

Vector = tuple[float, float, float]
_Limit = tuple[Vector, float]
"""A constraint `(vector, bound)`: unit prices `y` must meet `vector · y <= bound`."""
_TOLERANCE = 1e-9


class Bound:
    """The lower bound for one set of offers."""

    def __init__(self, offers: Sequence[Offer]) -> None:
        self._corners = _corners([(_vector(offer.machine.capacity), offer.price) for offer in offers])

    def price_per_hour(self, demand: Iterable[Resources]) -> float:
        cpus, memory, gpus = map(sum, zip((0, 0, 0), *map(_vector, demand), strict=True))
        return self._price((cpus, memory, gpus))

    def cost(self, jobs: Iterable[TraceJob]) -> float:
        """Return the least that the jobs could cost, if each ran from the moment of its submission."""
        steps = sorted(
            (at, sign * job.nodes, job.cpus, job.memory_mib, job.gpus)
            for job in jobs
            for at, sign in ((job.submit, 1), (job.submit + job.runtime, -1))
        )
        total, since, used = 0.0, 0.0, (0, 0, 0)
        for at, times, cpus, memory, gpus in steps:
            if at > since:
                total += (at - since) * self._price((used[0], used[1] / 1024, used[2]))
            since, used = at, (used[0] + times * cpus, used[1] + times * memory, used[2] + times * gpus)
        return total / 3600

    def _price(self, demand: Vector) -> float:
        return max(_dot(corner, demand) for corner in self._corners)


def _vector(resources: Resources) -> Vector:
    return resources.cpus, resources.memory_mib / 1024, resources.gpus


def _corners(sizes: list[_Limit]) -> list[Vector]:
    """Return the corners of the region of unit prices.

    Few sizes shape it, so a size is added as a constraint only when it cuts a corner off.
    """
    max_price = max(price for _, price in sizes)
    axes: list[Vector] = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    limits = [((-a, -b, -c), 0.0) for a, b, c in axes] + [(axis, 1024 * max_price) for axis in axes]
    while True:
        corners = [point for point in _crossings(limits) if all(_excess(each, point) <= 0 for each in limits)]
        excess, worst = max((_excess(size, point) / size[1], size) for size in sizes for point in corners)
        if excess <= 0:
            return list(dict.fromkeys(corners))
        limits.append(worst)


def _excess(limit: _Limit, point: Vector) -> float:
    return _dot(limit[0], point) - limit[1] - _TOLERANCE * (1 + limit[1])


def _crossings(limits: Sequence[_Limit]) -> Iterator[Vector]:
    for (a, p), (b, q), (c, r) in combinations(limits, 3):
        bc, ca, ab = _cross(b, c), _cross(c, a), _cross(a, b)
        if abs(volume := _dot(a, bc)) > _TOLERANCE:
            x, y, z = ((p * i + q * j + r * k) / volume for i, j, k in zip(bc, ca, ab, strict=True))
            yield x, y, z


def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
