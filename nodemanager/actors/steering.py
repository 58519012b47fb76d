"""An operator's commands. Each is asked of the daemon, and answered with a sentence or an error."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodemanager.actors import messages as m
from nodemanager.actors.context import Context
from nodemanager.actors.exits import Exits
from nodemanager.actors.orders import Orders
from nodemanager.core import view
from nodemanager.files.units import format_duration
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.fleet import Cause, Node, Shutdown
from nodemanager.model.records import Fact, Kind
from nodemanager.model.snapshot import DrainState, SetHold
from nodemanager.policy.node.timeouts import protected_reason

ROLLOUT = "rollout"


@dataclass(frozen=True, slots=True, kw_only=True)
class Command:
    by: str


@dataclass(frozen=True, slots=True)
class Hold(Command):
    node: str
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Release(Command):
    node: str


@dataclass(frozen=True, slots=True)
class Retire(Command):
    node: str
    force: bool = False


@dataclass(frozen=True, slots=True)
class RetireOutdated(Command):
    max_unavailable: int = 1


@dataclass(frozen=True, slots=True)
class Pause(Command):
    pool: str | None = None
    until: float | None = None
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Resume(Command):
    pool: str | None = None


@dataclass(frozen=True, slots=True)
class Reloaded(Command):
    """Tells new actors why they were started."""

    warning: str


class Steering:
    def __init__(self, context: Context, exits: Exits, facts: Mapping[str, Any]) -> None:
        self._context, self._exits = context, exits
        self._fleet, self._supply, self._clock = context.fleet, context.supply, context.daemon.clock
        self._rollout: int | None = facts.get(ROLLOUT)
        self.orders = Orders(context, exits, facts)

    def obey(self, command: Command) -> str:
        match command:
            case Hold():
                return self._hold(command)
            case Release():
                return self._release(command)
            case Retire():
                return self._retire(command)
            case RetireOutdated():
                return self._retire_outdated(command)
            case Pause():
                return self._pause(command)
            case Resume():
                return self._resume(command)
            case Reloaded():
                return self._reloaded(command)
        raise TypeError(f"unknown command {command}")

    def expire_pauses(self) -> None:
        unix_time = self._clock.unix_time() + 1e-3
        if over := [pause for pause in self._supply.pauses if pause.until and pause.until <= unix_time]:
            self._set_pauses([pause for pause in self._supply.pauses if pause not in over])
            for pause in over:
                self._say(f"the pause of {_scope(pause.pool)} has ended", "")

    def roll_out(self) -> None:
        """Retire outdated nodes a few at a time, the idle ones first, and no faster than new ones join."""
        if self._rollout is None:
            return
        outdated = [node for node in self._fleet.nodes.values() if self._supply.is_outdated(node)]
        if not outdated:
            self._set_rollout(None)
            self._say("no outdated node is left", "")
            return
        staying = [node for node in outdated if not _is_leaving(node)]
        pools = {node.record.pool for node in outdated}
        unjoined = sum(
            node.record.pool in pools and node.record.ready_at is None and not self._supply.is_outdated(node)
            for node in self._fleet.nodes.values()
        )
        places = self._rollout - (len(outdated) - len(staying)) - unjoined
        free = [node for node in staying if self._is_free_to_go(node)]
        free.sort(key=lambda node: bool(node.report and node.report.busy))
        for node in free[: max(places, 0)]:
            self._exits.begin(node, Shutdown(Cause.RETIRED, "its launch settings are outdated"))

    def _is_free_to_go(self, node: Node) -> bool:
        pool = node.record.pool
        if self._supply.is_paused(pool) or self._supply.boots_badly(pool):
            return False
        return not protected_reason(node, self._context.policy(pool))

    def _node(self, name: str) -> Node:
        if node := self._fleet.nodes.get(name):
            return node
        if name in self._fleet.others:
            raise InputError(f"{name} is not a node that nodemanager booted")
        nearest = difflib.get_close_matches(name, self._fleet.nodes, n=1, cutoff=0.8)
        cure = f"did you mean {nearest[0]}?" if nearest else "`nodemanager status` lists them"
        raise InputError(f"there is no node {name}; {cure}")

    def _say(self, what: str, by: str, *nodes: str) -> str:
        self._context.recorder.decide(Kind.COMMAND, what, nodes, by=by)
        self.orders.review(*nodes)
        return " ".join((*(f"{name}:" for name in nodes), what))

    def _hold(self, command: Hold) -> str:
        node = self._node(command.node)
        if _is_leaving(node):
            raise NodeManagerError(f"{node.name} is already leaving, and cannot be held")
        if node.shutdown:
            self._exits.cancel(node, "an operator holds it")
        until = math.inf if command.seconds is None else math.ceil(self._clock.unix_time() + command.seconds)
        self._set_hold(node.name, until)
        span = (
            "until it is released" if command.seconds is None else f"for {format_duration(command.seconds)}"
        )
        return self._say(f"held {span}; it still takes jobs", command.by, node.name)

    def _release(self, command: Release) -> str:
        node = self._node(command.node)
        if node.held_until is None and None not in self._context.sources.stale:
            return f"{node.name} is not held"
        self._set_hold(node.name, None)
        return self._say("released", command.by, node.name)

    def _set_hold(self, name: str, until: float | None) -> None:
        self._fleet.put(self._fleet.nodes[name]._replace(hold_request=SetHold(name, until)))
        self._context.scheduler.tell(m.Refresh())

    def _retire(self, command: Retire) -> str:
        node = self._node(command.node)
        if node.report is None and None in self._context.sources.stale:
            raise NodeManagerError(f"the scheduler has not said what {node.name} is doing; try again")
        if node.held_until is not None:
            raise NodeManagerError(f"{node.name} is held; release it first")
        if node.shutdown and node.shutdown.cause is Cause.LOST:
            return f"{node.name} is already leaving: {node.shutdown.reason}"
        cause = Cause.FORCED if command.force else Cause.RETIRED
        overrides = (
            node.report.reason if node.report and node.report.drain_state is DrainState.EXTERNAL else None
        )
        self._exits.begin(node, Shutdown(cause, f"{command.by} retired it", overrides, by_operator=True))
        when = "now, ending its jobs" if command.force else "once its jobs have ended"
        if node.report and node.report.evictable and not command.force:
            when = "once its jobs have moved or ended"
        if self._supply.is_paused(node.record.pool):
            when = f"after `nodemanager resume`, {when.removeprefix('now, ')}"
        return self._say(f"retired; it goes {when}", command.by, node.name)

    def _retire_outdated(self, command: RetireOutdated) -> str:
        count = sum(map(self._supply.is_outdated, self._fleet.nodes.values()))
        if not count:
            return "no node is outdated"
        self._set_rollout(command.max_unavailable)
        return self._say(f"retiring {count} outdated nodes, {command.max_unavailable} at a time", command.by)

    def _pause(self, command: Pause) -> str:
        pools, unix_time = self._context.settings.pools, self._clock.unix_time()
        if command.pool is not None and command.pool not in pools:
            raise InputError(f"there is no pool {command.pool}; the pools are {', '.join(pools)}")
        if command.until is not None and command.until <= unix_time:
            raise InputError("the end of the pause is in the past")
        pause = view.Pause(command.pool, command.until, command.reason, command.by, unix_time)
        self._set_pauses([*(p for p in self._supply.pauses if p.pool != command.pool), pause])
        span = f" for {format_duration(command.until - unix_time)}" if command.until else ""
        why = f": {command.reason}" if command.reason else ""
        return self._say(f"paused {_scope(command.pool)}{span}{why}", command.by)

    def _resume(self, command: Resume) -> str:
        pauses = self._supply.pauses
        rest = [] if command.pool is None else [pause for pause in pauses if pause.pool != command.pool]
        if any(pause.pool is None for pause in rest):
            raise NodeManagerError("all pools are paused; resume without --pool")
        if rest == pauses:
            return "nothing is paused" if command.pool is None else f"pool {command.pool} is not paused"
        self._set_pauses(rest)
        return self._say(f"resumed {_scope(command.pool)}", command.by)

    def _reloaded(self, command: Reloaded) -> str:
        outdated = sum(map(self._supply.is_outdated, self._fleet.nodes.values()))
        rollout = f"{outdated} nodes are outdated, which `nodemanager retire --outdated` replaces"
        news = ["reloaded the configuration", rollout if outdated else "", command.warning]
        return self._say("; ".join(filter(None, news)), command.by)

    def _set_pauses(self, pauses: list[view.Pause]) -> None:
        self._supply.set_pauses(pauses)
        self._fleet.touch_all()

    def _set_rollout(self, max_unavailable: int | None) -> None:
        self._rollout = max_unavailable
        self._context.recorder.store(Fact(ROLLOUT, max_unavailable))


def _is_leaving(node: Node) -> bool:
    return node.record.condemned or bool(node.shutdown and not node.shutdown.cancellable)


def _scope(pool: str | None) -> str:
    return f"pool {pool}" if pool else "all pools"
