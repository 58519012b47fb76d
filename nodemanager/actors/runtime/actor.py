"""Runs Pykka actors on one loop. This is the only module that uses Pykka's private names."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random
from threading import get_ident
from typing import Any, NamedTuple

import pykka
from pykka._envelope import Envelope

from nodemanager.actors.runtime.loop import Loop, ScheduledCall
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.times import Now

Ref = pykka.ActorRef[Any]
Latency = Callable[[str], tuple[float, float]]
"""For a worker pool's name: the virtual seconds before a call takes effect and from then to its reply."""
_Letter = tuple["Actor", Callable[..., object], tuple[object, ...]]
"""An actor, one of its handlers, and the arguments for that."""


class CallInFlight(NamedTuple):
    """A blocking call that a worker is making."""

    name: str
    """The name of its worker pool."""
    began_at_mono: float

    @property
    def kind(self) -> str:
        """The name without the cloud's: "launch" for "launch:aws"."""
        return self.name.partition(":")[0]


class ActorDied(Exception):
    """An actor has raised an exception. This leaves the loop, and ends the process."""


class Runtime:
    """Delivers the messages of one daemon's actors, from one queue and on one thread.

    The queue is emptied before the loop takes its next outside event, so an exchange between the actors is
    never interleaved with news from a scheduler or a cloud.
    """

    def __init__(self, loop: Loop, seed: int | None = None, latency: Latency | None = None) -> None:
        self.loop = loop
        self.random = Random(seed)
        self.latency: Latency = latency or (lambda _name: (0.0, 0.0))
        self.halted = False
        self.on_halt: list[Callable[[], object]] = []
        self.calls_in_flight: dict[object, CallInFlight] = {}
        """The blocking calls, by worker, for the watchdog and for reloads."""
        self._thread = get_ident()
        self._mail: deque[_Letter] = deque()
        self._last_mail: deque[_Letter] = deque()
        self._batch: list[_Letter] = []
        self._delivering = False

    def halt(self) -> None:
        """Deliver nothing more. Calls in flight run on, and their outcomes are dropped."""
        self.halted = True
        self._mail.clear()
        self._last_mail.clear()
        for action in self.on_halt:
            action()

    def send(self, actor: "Actor", handler: Callable[..., object], *arguments: object) -> None:
        """Have the actor call its handler, after the mail that is already waiting. Safe from any thread."""
        if get_ident() != self._thread:
            self.loop.post(partial(self.send, actor, handler, *arguments))
        elif not self.halted:
            self._mail.append((actor, handler, arguments))
            if not self._delivering:
                self._deliver()

    def send_last(self, actor: "Actor", handler: Callable[..., object], *arguments: object) -> None:
        """Have the actor call its handler once no other mail is left. Only a handler may call this."""
        self._last_mail.append((actor, handler, arguments))

    def send_in_batch(self, actor: "Actor", handler: Callable[[], object]) -> None:
        """Queue a timer's handler, and deliver it with those of all the other timers that are due."""
        if not self._batch:
            self.loop.call_later(0, self._deliver_batch)
        self._batch.append((actor, handler, ()))

    def _deliver_batch(self) -> None:
        batch, self._batch = self._batch, []
        self._mail.extend(batch)
        self._deliver()

    @contextmanager
    def holding_mail(self) -> Iterator[None]:
        """Hold messages back within the block, while actors that know each other are being built."""
        self._delivering = True
        try:
            yield
        finally:
            self._delivering = False
        self._deliver()

    def _deliver(self) -> None:
        self._delivering = True
        mail, last_mail = self._mail, self._last_mail
        try:
            while (mail or last_mail) and not self.halted:
                actor, handler, arguments = mail.popleft() if mail else last_mail.popleft()
                if not actor.has_stopped:
                    handler(*arguments)
        except Exception as error:
            self.halt()
            raise ActorDied(f"the {type(actor).__name__} actor failed: {error!r}") from error
        finally:
            self._delivering = False


class _Inbox:
    """An inbox that holds nothing, because the runtime has one queue for all its actors."""

    actor: "Actor"

    def put(self, envelope: Envelope[Any], /) -> None:
        self.actor.runtime.send(self.actor, self._open, envelope)

    def get(self) -> Envelope[Any]:
        raise NotImplementedError("the runtime delivers the mail")

    def empty(self) -> bool:
        return True

    def _open(self, envelope: Envelope[Any]) -> None:
        try:
            answer = self.actor._handle_receive(envelope.message)
        except NodeManagerError:
            if envelope.reply_to is None:
                raise
            envelope.reply_to.set_exception()
        else:
            if envelope.reply_to is not None:
                envelope.reply_to.set(answer)


class _DirectRef(pykka.ActorRef[Any]):
    """An ActorRef whose `tell` needs no envelope. A replay sends millions of messages."""

    actor_inbox: _Inbox

    def tell(self, message: Any) -> None:
        actor = self.actor_inbox.actor
        if actor.has_stopped:
            raise pykka.ActorDeadError(f"{self} not found")
        actor.runtime.send(actor, actor.on_receive, message)


class Actor(pykka.Actor):
    """A Pykka actor that runs on the runtime's thread, and not on one of its own."""

    actor_inbox: _Inbox

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.runtime = runtime
        self.clock = runtime.loop
        self.has_stopped = False
        self.actor_inbox.actor = self
        self._actor_ref = _DirectRef(self)

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> pykka.Future[Any]:
        return pykka.ThreadingFuture()

    def _start_actor_loop(self) -> None:
        # The registry is one global list: slow with 10,000 actors, and it would outlive a halted runtime.
        pykka.ActorRegistry.unregister(self.actor_ref)
        self.soon(self.on_start)

    def stop(self) -> None:
        self.soon(self._stop)

    def _stop(self) -> None:
        self.has_stopped = True
        super()._stop()

    def on_receive(self, message: Any) -> Any:
        raise TypeError(f"unexpected message {type(message).__name__}")

    def now(self) -> Now:
        return Now(self.clock.monotonic(), self.clock.unix_time())

    def soon(self, action: Callable[[], object]) -> None:
        """Run `action` as this actor, after the mail that is already waiting. Safe from any thread."""
        self.runtime.send(self, action)


class Alarm:
    """An actor's timer. Setting it replaces any earlier setting."""

    __slots__ = ("_action", "_actor", "_batched", "_timer", "at_mono")

    def __init__(self, actor: Actor, action: Callable[[], object], *, batched: bool = False) -> None:
        """Thousands of nodes' timers can run out at once. If they are `batched`, one Reconcile follows."""
        self._actor, self._action, self._batched = actor, action, batched
        self._timer: ScheduledCall | None = None
        self.at_mono = math.inf

    def set(self, at_mono: float) -> None:
        """Run the action at this time. An infinite time turns the timer off."""
        if at_mono != self.at_mono:
            if self._timer:
                self._timer.cancel()
            self.at_mono = at_mono
            self._timer = self._actor.clock.call_at(at_mono, self._ring) if at_mono < math.inf else None

    def set_by(self, at_mono: float) -> None:
        """Run the action at this time, or earlier if the timer is set for earlier."""
        if at_mono < self.at_mono:
            self.set(at_mono)

    def clear(self) -> None:
        if self._timer:
            self._timer.cancel()
            self.at_mono, self._timer = math.inf, None

    def _ring(self) -> None:
        self.at_mono, self._timer = math.inf, None
        if self._batched:
            self._actor.runtime.send_in_batch(self._actor, self._action)
        else:
            self._actor.soon(self._action)
