"""Which of the daemon's sources can be trusted now, and what is going wrong."""

from collections.abc import Collection

from nodemanager.actors.journal import Recorder
from nodemanager.core.view import Problem
from nodemanager.model.ports import Clock
from nodemanager.model.records import Kind

_FORGOTTEN_AFTER = 600.0
"""A failed write may never be tried again, and so never be seen to succeed."""


def source_name(cloud: str | None) -> str:
    return "the scheduler" if cloud is None else f"cloud {cloud}"


class Sources:
    """A source is a cloud's name, or None for the scheduler."""

    def __init__(self, clouds: Collection[str], clock: Clock, recorder: Recorder) -> None:
        self._clock, self._recorder = clock, recorder
        self._stale: dict[str | None, None] = dict.fromkeys([None, *clouds])
        self._unheard = set(self._stale)
        self._reported: set[str | None] = set()
        self._problems: dict[str, Problem] = {}

    @property
    def ready(self) -> bool:
        """The scheduler has been read, and each cloud has been listed or is known to be out of reach."""
        return not self._unheard

    @property
    def stale(self) -> Collection[str | None]:
        return self._stale.keys()

    def is_fresh(self, cloud: str) -> bool:
        """The scheduler and this cloud; or every cloud, for a node whose cloud is not known."""
        return not self._stale or (bool(cloud) and None not in self._stale and cloud not in self._stale)

    def heard(self, source: str | None) -> bool:
        """True if it was stale."""
        self._unheard.discard(source)
        if source not in self._stale:
            return False
        del self._stale[source]
        if source in self._reported:
            self._reported.remove(source)
            self._recorder.decide(Kind.RECOVER, f"data from {source_name(source)} is fresh again")
        return True

    def stop_waiting_for(self, cloud: str) -> None:
        self._unheard.discard(cloud)

    def went_stale(self, source: str | None) -> None:
        state = "has not come in five polls" if source in self._stale else "is five polls old"
        if source is not None:
            self.stop_waiting_for(source)
        self._stale[source] = None
        self._reported.add(source)
        reason = f"data from {source_name(source)} {state}, so whatever depends on it waits"
        self._recorder.decide(Kind.PROBLEM, reason)

    def trouble(self, topic: str, message: str | None) -> None:
        """Logged when it begins and when it ends."""
        unix_time = self._clock.unix_time()
        known = self._problems.pop(topic, None)
        if message is None:
            if known:
                self._recorder.decide(Kind.RECOVER, f"{topic} works again")
            return
        if known is None or unix_time - known.last_seen > _FORGOTTEN_AFTER:
            known = Problem(topic, message, unix_time, unix_time)
            self._recorder.decide(Kind.PROBLEM, f"{topic} failed: {message}")
        self._problems[topic] = known._replace(message=message, last_seen=unix_time)

    def problems(self) -> list[Problem]:
        since = self._clock.unix_time() - _FORGOTTEN_AFTER
        return [problem for problem in self._problems.values() if problem.last_seen > since]
