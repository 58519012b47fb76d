"""Builds the actors from the settings and from the ports that it is handed."""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pykka

from nodemanager.actors.daemon import DaemonActor, Inspect
from nodemanager.actors.journal import Write
from nodemanager.actors.runtime.actor import Latency, Runtime
from nodemanager.actors.runtime.loop import Loop
from nodemanager.core.events import Command
from nodemanager.core.view import View
from nodemanager.journal import MemoryJournal, NewerJournal
from nodemanager.model.errors import JournalError, NodeManagerError
from nodemanager.model.machines import Offer
from nodemanager.model.ports import Cloud, Ports, Scheduler
from nodemanager.model.records import Entry, Fact, NodeRecord, RecoveredState
from nodemanager.model.snapshot import Change
from nodemanager.model.vms import Vm
from nodemanager.settings.schema import Settings

__all__ = ["Ports", "Service", "check_identity", "identity", "start"]

log = logging.getLogger(__name__)

_IDENTITY = "identity"
_PATIENCE = 10.0


class Service:
    """A running daemon. `view` and `steer` may be called from any thread."""

    def __init__(
        self, runtime: Runtime, settings: Settings, ports: Ports, memory: RecoveredState, dry: bool
    ) -> None:
        self.runtime = runtime
        self.settings = settings
        with runtime.holding_mail():
            self._daemon = DaemonActor.start(runtime, settings, ports, memory, dry)

    def view(self) -> View:
        view: View = self._ask(Inspect())
        return view

    def steer(self, command: Command) -> str:
        return str(self._ask(command))

    def record(self, entries: Sequence[Entry], written: threading.Event | None = None) -> None:
        """`written` is set once the journal has taken, or refused, these and all earlier entries."""
        self._daemon.tell(Write(entries, written.set if written else None))

    def halt(self) -> None:
        """Stop deciding, at once. Nodes stay as they are, and the next start adopts them."""
        self.runtime.halt()

    def _ask(self, message: object) -> Any:
        if self.runtime.halted:
            raise NodeManagerError("the daemon is stopping or reloading; try again")
        try:
            return self._daemon.ask(message, timeout=_PATIENCE)
        except pykka.Timeout:
            raise NodeManagerError(f"the daemon did not answer within {_PATIENCE:g} s") from None


def start(
    settings: Settings,
    ports: Ports,
    loop: Loop,
    *,
    seed: int | None = None,
    latency: Latency | None = None,
    dry_run: bool = False,
) -> Service:
    """Call this on the loop's thread."""
    memory = _recall(ports)
    if before := memory.facts.get(_IDENTITY):
        check_identity(settings, before, [record for record in memory.nodes if record.ended_at is None])
    if dry_run:
        clouds: dict[str, Any] = {name: _ReadOnlyCloud(cloud) for name, cloud in ports.clouds.items()}
        scheduler: Any = _ReadOnlyScheduler(ports.scheduler)
        ports = Ports(scheduler, clouds, MemoryJournal())
    try:
        ports.journal.write([Fact(_IDENTITY, identity(settings))])
    except JournalError as error:
        log.warning("%s", error)
    return Service(Runtime(loop, seed, latency), settings, ports, memory, dry_run)


def identity(settings: Settings) -> dict[str, Any]:
    places = {name: cloud.place() for name, cloud in settings.clouds.items()}
    return {"cluster": settings.cluster, "clouds": places}


def check_identity(settings: Settings, before: Mapping[str, Any], live: Sequence[NodeRecord]) -> None:
    """VMs launched under another name, or in another place, would be out of sight and billed for ever."""
    for record in filter(lambda record: record.cloud, live):
        cloud = settings.clouds.get(record.cloud)
        if before["cluster"] != settings.cluster:
            change = f"`cluster` was {before['cluster']}"
        elif cloud is None:
            change = f"cloud {record.cloud} has left the file"
        elif (place := before["clouds"].get(record.cloud, cloud.place())) != cloud.place():
            change = f"cloud {record.cloud} was {place}, and is now {cloud.place()}"
        else:
            continue
        raise NodeManagerError(
            f"{change}, but VMs such as {record.name} are still alive under the old setting; "
            "put it back, and change it once they have gone or after `nodemanager decommission`"
        )


def _recall(ports: Ports) -> RecoveredState:
    try:
        return ports.journal.recall()
    except NewerJournal:
        raise
    except JournalError as error:
        log.warning("starting with no history: %s", error)
        return RecoveredState()


class _ReadOnlyScheduler:
    def __init__(self, port: Scheduler) -> None:
        self.read, self.read_nodes = port.read, port.read_nodes
        self.probe, self.joining = port.probe, port.joining

    def apply(self, changes: Sequence[Change]) -> None: ...

    def advertise(self, offers: Sequence[Offer]) -> None: ...

    def annotate(self, reasons: Mapping[str, str]) -> None: ...


class _ReadOnlyCloud:
    def __init__(self, port: Cloud) -> None:
        self.list_vms, self.console = port.list_vms, port.console

    def launch(self, request: object) -> Sequence[Vm]:
        raise NodeManagerError("a dry run launches nothing")

    def terminate(self, vms: Sequence[Vm]) -> None: ...
