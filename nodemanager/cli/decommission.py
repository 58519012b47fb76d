"""`nodemanager decommission`: removes everything that nodemanager created for a cluster."""

import getpass
import logging
from collections.abc import Sequence
from typing import Annotated

import typer

from nodemanager import configuration, logs, schedulers
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.core.events import ReleaseNode, ResumePools, RetireNode
from nodemanager.core.view import NodeView
from nodemanager.model.errors import InputError, NodeManagerError
from nodemanager.model.fleet import Cause
from nodemanager.model.records import Kind
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import Vm, describe_foreign
from nodemanager.process import Process, free_steered_jobs

YesOption = Annotated[bool, typer.Option("--yes", help="Confirm that everything is to be removed.")]

_POLL_S = 0.5


def decommission(config: ConfigOption = DEFAULT_CONFIG, yes: YesOption = False) -> None:
    """Let running jobs end, then remove every VM, node and template of this cluster.

    Stop the daemon first, and any that stands by. Held and drained nodes are removed too. You can interrupt
    this command and run it again.
    """
    settings = configuration.load_live(config).settings
    if not yes:
        raise InputError(
            f"this removes every VM, node and template of cluster {settings.cluster}; add --yes to confirm"
        )
    logs.configure(settings.log)
    logging.getLogger("nodemanager.decisions").addFilter(_is_news)
    buying_nothing = settings.model_copy(
        update={"limits": settings.limits.model_copy(update={"max_nodes": 0})}
    )
    with Process(config, buying_nothing, reloads=False) as process:
        progress = _Decommission(process)
        process.loop.call_later(0, progress.step)
        process.serve()
        if not progress.done:
            raise NodeManagerError("interrupted before all was removed; run it again to finish")
        scheduler = schedulers.connect(settings)
        free_steered_jobs(scheduler)
        scheduler.advertise([])
    schedulers.lease_store(settings).remove()
    print(f"Cluster {settings.cluster} has no VM, node or template left.")
    if foreign := describe_foreign(progress.foreign_vms):
        print(f"The clouds still list {foreign}.")
    print(f"Its history stays in {settings.state_dir}.")


def _is_news(record: logging.LogRecord) -> bool:
    """Hide this command's own commands, and jobs that wait for the limit of zero nodes that it set."""
    decision = getattr(record, "decision", None)
    return decision is None or decision.kind not in (Kind.COMMAND, Kind.WAIT)


class _Decommission:
    """Lifts every pause and hold, retires every node, and stops the process when no node is left."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._by = f"decommission by {getpass.getuser()}"
        self.done = False
        self.foreign_vms: Sequence[Vm] = ()

    def step(self) -> None:
        service = self._process.service
        view = service.view()
        if view.standby and view.standby.holder_is_alive:
            raise NodeManagerError(f"the daemon {view.standby.holder} holds the lease; stop it first")
        if not view.stale and not view.standby:
            if view.pauses:
                service.steer(ResumePools(by=self._by))
            for each in view.nodes:
                if each.node.held_until is not None:
                    service.steer(ReleaseNode(each.node.name, by=self._by))
                elif _stays(each):
                    service.steer(RetireNode(each.node.name, by=self._by))
            self.done, self.foreign_vms = not view.nodes, view.foreign_vms
        if self.done:
            self._process.stop()
        else:
            self._process.loop.call_later(_POLL_S, self.step)


def _stays(each: NodeView) -> bool:
    """Return whether the node still needs a `Retire` command in order to go."""
    shutdown, report = each.node.shutdown, each.node.report
    if shutdown is None or shutdown.cancellable:
        return True
    if report and report.evictable and shutdown.cause is Cause.RETIRED and not shutdown.by_operator:
        return True  # Only an operator's retirement evicts a service's last pod.
    return bool(report and report.drain_state is DrainState.EXTERNAL and report.reason != shutdown.overrides)
