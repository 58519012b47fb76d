"""The free room on nodes, used up job by job in the order in which the scheduler would fill it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from nodemanager.model.demand import Job, JobComponent, Shape
from nodemanager.model.machines import Resources
from nodemanager.model.wishlist import Availability, JobVerdict, NodeCapacity
from nodemanager.policy.plan import fit

_BLOCK = 32


def single(shape: Shape) -> JobComponent | None:
    """The part, if that is all there is to the job and it needs just one node."""
    return shape[0] if len(shape) == 1 and shape[0].max_nodes == 1 and not shape[0].task_groups else None


class Room:
    """What is free is kept in fields of its own, since a large plan tests them millions of times."""

    __slots__ = ("berth", "cpus", "detail", "device_count", "devices", "load", "memory", "verdict")

    def __init__(self, berth: NodeCapacity, free: Resources) -> None:
        self.berth = berth
        self.cpus, self.memory, self.devices, self.detail = free
        self.device_count = fit.device_count(self.devices)
        self.load: list[tuple[Job, int]] = []
        self.verdict: JobVerdict | None = None
        """On a job that runs here alone; shared by all such jobs."""

    @property
    def free(self) -> Resources:
        return Resources(self.cpus, self.memory, self.devices, self.detail)

    def take(self, needed: Resources, job: Job, copies: int = 1) -> None:
        cpus, memory, devices, detail = needed
        if devices or detail:
            _, _, self.devices, self.detail = fit.minus(self.free, needed, copies)
            self.device_count = fit.device_count(self.devices)
        self.cpus -= copies * cpus
        self.memory -= copies * memory
        self.load.append((job, copies))

    def close(self) -> None:
        self.cpus, self.memory, self.devices, self.detail = Resources()


class Search:
    """One part's way through the rooms. Room only shrinks, so one that was passed over stays so."""

    def __init__(self, component: JobComponent, rooms: "Rooms") -> None:
        self.component = component
        self._rooms = rooms.all
        self._at = 0
        self._found: list[Room] = []
        self._least = fit.least(component)
        self._floor = cpus, _, devices = (
            self._least.cpus,
            self._least.memory_mib,
            fit.device_count(self._least.devices),
        )
        self._most_memory = rooms.most_memory[cpus, devices]
        self._mismatches = rooms.mismatches[fit.conditions(component)]
        self._simple = fit.is_uniform(component) and not (devices or self._least.detail or component.excluded)
        self._simple &= component.only is None

    def claim(self, job: Job, copies: int) -> tuple[Room, int] | None:
        """Put as many copies of a one-node job as it will hold in the first room that holds any."""
        cpus, memory, devices = self._floor
        rooms, index, count = self._rooms, self._at, len(self._rooms)
        while index < count:
            end = index - index % _BLOCK + _BLOCK
            if self._most_memory.get(end, memory) >= memory:
                for at in range(index, end if end < count else count):
                    room = rooms[at]
                    if room.cpus < cpus or room.memory < memory or room.device_count < devices:
                        continue
                    if needed := self._need_in(room):
                        self._at = at
                        if copies > 1:
                            copies = min(copies, fit.times(needed, room.free))
                        room.take(needed, job, copies)
                        return room, copies
                if end <= count:
                    block = rooms[end - _BLOCK : end]
                    able = [
                        room.memory for room in block if room.cpus >= cpus and room.device_count >= devices
                    ]
                    self._most_memory[end] = max(able, default=-1)
            index = end
        self._at = count
        return None

    def every(self) -> list[Room]:
        cpus, memory, _ = self._floor
        candidates, self._at = self._found + self._rooms[self._at :], len(self._rooms)
        self._found = [r for r in candidates if r.memory >= memory and r.cpus >= cpus and self._need_in(r)]
        return self._found

    def _need_in(self, room: Room) -> Resources | None:
        """The least that the part would take of a room that has its least CPUs and memory, if it fits."""
        component, machine = self.component, room.berth.machine
        if (mismatch := self._mismatches.get(id(machine))) is None:
            mismatch = self._mismatches[id(machine)] = bool(fit.mismatch(component, machine))
        if mismatch:
            return None
        if self._simple and machine.threads_per_core == 1:
            return self._least
        if (name := room.berth.name) in component.excluded or (
            component.only is not None and name not in component.only
        ):
            return None
        needed = fit.need(component, machine)
        return needed if fit.times(needed, room.free) else None


class Rooms:
    def __init__(self, rooms: list[Room]) -> None:
        self.all = rooms
        self.most_memory: dict[tuple[float, int], dict[int, int]] = defaultdict(dict)
        """By a number of CPUs and of devices, and by where a block of rooms ends: the most memory in a room
        there that had so many. One part's search thus lets others pass over the block."""
        self.mismatches: dict[Hashable, dict[int, bool]] = defaultdict(dict)
        """By conditions, and by the identity of a machine, which is far quicker to hash than its value."""
        self._first_fit: dict[JobComponent, Search] = {}
        self._every_fit: dict[JobComponent, Search] = {}
        self._by_identity: dict[int, Search | None] = {}
        """Like jobs mostly share one shape object, and every job outlives the plan."""

    @classmethod
    def of(cls, capacities: Iterable[NodeCapacity]) -> "Rooms":
        usable = [
            berth
            for berth in capacities
            if berth.free.cpus > 0
            and berth.availability <= Availability.BOOTING
            and berth.closed_until is None
        ]
        usable.sort(key=lambda berth: (berth.availability, berth.weight, berth.name))
        return cls([Room(berth, berth.free) for berth in usable])

    def copy(self) -> "Rooms":
        return Rooms([Room(room.berth, room.free) for room in self.all if room.cpus > 0])

    def add(self, berth: NodeCapacity) -> Room:
        self.all.append(Room(berth, berth.free))
        return self.all[-1]

    def search(self, shape: Shape) -> Search | None:
        """None unless the shape is of one node."""
        try:
            return self._by_identity[id(shape)]
        except KeyError:
            component = single(shape)
            search = self._by_identity[id(shape)] = (
                self._begin(self._first_fit, component) if component else None
            )
            return search

    def every(self, component: JobComponent) -> list[Room]:
        """All rooms that could be one of the part's nodes."""
        return self._begin(self._every_fit, component).every()

    def _begin(self, searches: dict[JobComponent, Search], component: JobComponent) -> Search:
        return searches.get(component) or searches.setdefault(component, Search(component, self))
