"""The threads on which the I/O actors make blocking calls.

On a virtual clock there are no threads: a call is made in place, and takes modelled time.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pykka

from nodemanager.actors.runtime.actor import Actor, CallInFlight
from nodemanager.actors.runtime.loop import VirtualLoop
from nodemanager.model.errors import NodeManagerError

T = TypeVar("T")
log = logging.getLogger(__name__)


class _Worker(pykka.ThreadingActor):
    """One thread, which runs each function that it is sent."""

    use_daemon_thread = True  # A hung call must not keep the process from ending.

    def on_receive(self, message: Callable[[], None]) -> None:
        message()


class WorkerPool:
    """Runs blocking calls in order, at most `size` at once, and hands each outcome to the owning actor."""

    def __init__(self, owner: Actor, name: str, size: int = 1, *, watched: bool = True) -> None:
        """`name` is the kind of call, and for a cloud also its name: "scheduler", "launch:aws".

        The watchdog ends the process over a stuck call only if the pool is `watched`.
        """
        self._owner, self._name, self._size, self._watched = owner, name, size, watched
        self._runtime = owner.runtime
        self._waiting: deque[tuple[Callable[[], Any], Callable[[Any], None]]] = deque()
        self._running = 0
        self._idle: list[pykka.ActorRef[_Worker]] = []

    @property
    def full(self) -> bool:
        return self._running >= self._size

    def call(self, work: Callable[[], T], then: Callable[[T | NodeManagerError], None]) -> None:
        """Run `work` on a worker, and then call `then` as the owner, with its result or its error."""
        if self._waiting or self._running >= self._size:
            self._waiting.append((work, then))
        else:
            self._start(work, then)

    def _start(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self._running += 1
        loop = self._runtime.loop
        if isinstance(loop, VirtualLoop):
            before_s, after_s = self._runtime.latency(self._name)
            loop.call_later(before_s, partial(self._run_virtual, work, then, after_s))
            return
        worker = self._idle.pop() if self._idle else self._start_worker()
        if self._watched:
            self._runtime.calls_in_flight[worker] = CallInFlight(self._name, loop.monotonic())
        worker.tell(partial(self._run_threaded, work, then, worker))

    def _start_worker(self) -> pykka.ActorRef[_Worker]:
        worker = _Worker.start()
        self._runtime.on_halt.append(partial(worker.stop, block=False))
        return worker

    def _run_virtual(self, work: Callable[[], Any], then: Callable[[Any], None], after_s: float) -> None:
        try:
            outcome = work()
        except NodeManagerError as error:
            outcome = error
        if after_s:
            finish = partial(self._runtime.send, self._owner, self._finish, then, outcome)
            self._runtime.loop.call_later(after_s, finish)
        else:
            self._runtime.send(self._owner, self._finish, then, outcome)

    def _run_threaded(
        self, work: Callable[[], Any], then: Callable[[Any], None], worker: pykka.ActorRef[_Worker]
    ) -> None:
        try:
            outcome = work()
        except NodeManagerError as error:
            outcome = error
        except Exception as error:
            # A driver's bug is one more call of unknown outcome; the other clouds still need serving.
            log.exception("a call of kind %s failed unexpectedly", self._name)
            outcome = NodeManagerError(f"unexpected {type(error).__name__}")
        self._runtime.send(self._owner, self._finish, then, outcome, worker)

    def _finish(
        self, then: Callable[[Any], None], outcome: Any, worker: pykka.ActorRef[_Worker] | None = None
    ) -> None:
        self._running -= 1
        if worker:
            self._runtime.calls_in_flight.pop(worker, None)
            self._idle.append(worker)
        then(outcome)
        while self._waiting and not self.full:
            self._start(*self._waiting.popleft())
