"""Starts a daemon: builds the actors from the settings and from the ports that it is handed."""

import hashlib
import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pykka

from nodemanager.actors.catalog import Catalogs
from nodemanager.actors.daemon import AskHandover, DaemonActor, Inspect
from nodemanager.actors.journal import Write
from nodemanager.actors.lease import Lease
from nodemanager.actors.runtime.actor import Latency, Runtime
from nodemanager.actors.runtime.loop import Loop
from nodemanager.core import handover
from nodemanager.core.events import Command, Reloaded, WorkMetered
from nodemanager.core.view import View
from nodemanager.dry_run import read_only
from nodemanager.journal import NewerJournal
from nodemanager.model.errors import JournalError, NodeManagerError
from nodemanager.model.ports import Ports
from nodemanager.model.records import Entry, Fact, NodeRecord, RecoveredState
from nodemanager.schedulers.lease import guarded
from nodemanager.settings.schema import CloudSettings, Settings

__all__ = ["Ports", "Service", "check_identity", "identity", "start"]

log = logging.getLogger(__name__)

_IDENTITY = "identity"
_TIMEOUT_S = 10.0


class Service:
    """A running daemon. `view` and `steer` may be called from any thread."""

    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        ports: Ports,
        memory: RecoveredState,
        dry: bool,
        lease: Lease | None = None,
        catalogs: Catalogs | None = None,
    ) -> None:
        self.runtime = runtime
        self.settings = settings
        self._lease = lease
        with runtime.holding_mail():
            self._daemon = DaemonActor.start(runtime, settings, ports, memory, dry, catalogs)

    def view(self) -> View:
        view: View = self._ask(Inspect())
        if self._lease and (standby := self._lease.standby()):
            return handover.standing_by(view, standby, self._lease.contest.handover)
        return view

    def outgoing(self, holder: str) -> handover.Outgoing:
        outgoing: handover.Outgoing = self._ask(AskHandover(holder))
        return outgoing

    def steer(self, command: Command) -> str:
        """Carry out an operator's command and return the answer, or raise NodeManagerError."""
        standby = self._lease.standby() if self._lease else None
        if standby and standby.holder and not isinstance(command, Reloaded):
            raise NodeManagerError(f"this daemon stands by for {standby.holder}; give the command there")
        answer = str(self._ask(command))
        if self._lease:
            self._lease.renew_soon()
        return answer

    def tell(self, event: WorkMetered) -> None:
        self._daemon.tell(event)

    def record(self, entries: Sequence[Entry], written: threading.Event | None = None) -> None:
        """Store entries. `written` is set once these and all earlier ones are written, or that has failed."""
        self._daemon.tell(Write(entries, written.set if written else None))

    def halt(self) -> None:
        """Stop deciding, at once. Nodes stay as they are, and the next start adopts them."""
        self.runtime.halt()

    def _ask(self, message: object) -> Any:
        if self.runtime.halted:
            raise NodeManagerError("the daemon is stopping or reloading; try again")
        try:
            return self._daemon.ask(message, timeout=_TIMEOUT_S)
        except pykka.Timeout:
            raise NodeManagerError(f"the daemon did not answer within {_TIMEOUT_S:g} s") from None


def start(
    settings: Settings,
    ports: Ports,
    loop: Loop,
    *,
    seed: int | None = None,
    latency: Latency | None = None,
    dry_run: bool = False,
    lease: Lease | None = None,
    catalogs: Catalogs | None = None,
) -> Service:
    """Read the journal and start the actors, which run when the loop does. Call this on the loop's thread.

    With a `lease`, the daemon acts only while it holds that. Without `catalogs`, prices never change.
    """
    memory = _recall(ports)
    if before := memory.facts.get(_IDENTITY):
        check_identity(settings, before, [record for record in memory.nodes if record.ended_at is None])
    if dry_run:
        ports = read_only(ports)
    inherited = lease.inheritance(memory) if lease else []
    try:
        ports.journal.write([Fact(_IDENTITY, identity(settings)), *inherited])
    except JournalError as error:
        log.warning("%s", error)
    if lease:
        memory, ports = handover.recovered_with(memory, inherited), guarded(ports, lease.standby)
        lease.attach(lambda holder: service.outgoing(holder), leads=bool(inherited))
    service = Service(Runtime(loop, seed, latency), settings, ports, memory, dry_run, lease, catalogs)
    return service


def identity(settings: Settings) -> dict[str, Any]:
    """Return the settings by which our VMs are found: `cluster`, and each cloud's place and account."""
    places = {name: cloud.place() for name, cloud in settings.clouds.items()}
    accounts = {name: _account(cloud) for name, cloud in settings.clouds.items()}
    return {"cluster": settings.cluster, "clouds": places, "accounts": accounts}


def check_identity(settings: Settings, before: Mapping[str, Any], live: Sequence[NodeRecord]) -> None:
    """Raise if the `identity` has changed under live VMs, which would then be unseen and billed for ever."""
    for cloud, vm in {record.cloud: record.name for record in reversed(live) if record.cloud}.items():
        if change := _change(settings, before, cloud):
            raise NodeManagerError(
                f"{change}, but VMs such as {vm} are still alive under the old setting; "
                "put it back, and change it once they have gone or after `nodemanager decommission`"
            )


def _change(settings: Settings, before: Mapping[str, Any], name: str) -> str | None:
    """Return what has changed in how this cloud's VMs are found, or None if nothing has."""
    cloud = settings.clouds.get(name)
    if before["cluster"] != settings.cluster:
        return f"`cluster` was {before['cluster']}"
    if cloud is None:
        return f"cloud {name} has left the file"
    if (place := before["clouds"].get(name, cloud.place())) != cloud.place():
        return f"cloud {name} was {place}, and is now {cloud.place()}"
    account = before.get("accounts", {}).get(name, {})  # Older versions stored none.
    changed = (key for key, digest in _account(cloud).items() if account.get(key, digest) != digest)
    return next((f"`clouds.{name}.{key}` has changed" for key in changed), None)


def _account(cloud: CloudSettings) -> dict[str, str]:
    """Return a digest of each key that chooses the account. A program's arguments may hold a secret."""
    values = {key: repr(getattr(cloud, key)) for key in cloud.account_keys()}
    return {key: hashlib.sha256(value.encode()).hexdigest()[:16] for key, value in values.items()}


def _recall(ports: Ports) -> RecoveredState:
    try:
        return ports.journal.recall()
    except NewerJournal:
        raise
    except JournalError as error:
        log.warning("starting with no history: %s", error)
        return RecoveredState()
