"""Sorts a cloud's VMs, for `doctor`, into ours and those that only share the cluster's name."""

from contextlib import suppress
from typing import NamedTuple

from nodemanager.journal import JournalReader
from nodemanager.model.errors import JournalError, NodeManagerError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.ports import Cloud
from nodemanager.model.vms import Vm, describe_foreign, existing, is_ours
from nodemanager.schedulers.base import Adapter
from nodemanager.settings.schema import Settings


class SortedVms(NamedTuple):
    """The VMs of one cloud that carry the cluster's tag."""

    ours: list[Vm]
    foreign: list[Vm]


def sort_vms(settings: Settings, scheduler: Adapter, cloud: Cloud) -> SortedVms:
    """Return our VMs and the foreign ones, by the daemon's own rule."""
    vms = existing(cloud.list_vms())
    if not vms:
        return SortedVms([], [])
    identity = scheduler.identify()
    known = {name for name, report in scheduler.read_nodes().items() if report.ours}
    with suppress(JournalError):
        known.update(record.name for record in JournalReader(settings.state_dir).nodes())
    found, former = SortedVms([], []), settings.scheduler.former_identities
    for vm in vms:
        (found.ours if is_ours(vm, identity, former, vm.name in known) else found.foreign).append(vm)
    return found


def diagnose(settings: Settings, scheduler: Adapter, cloud: Cloud) -> list[Finding]:
    """Return a warning if the cloud has foreign VMs. Other checks report a cloud or scheduler that fails."""
    try:
        foreign = sort_vms(settings, scheduler, cloud).foreign
    except NodeManagerError:
        return []
    message = describe_foreign(foreign)
    return [Finding(Level.WARNING, "foreign VMs", message)] if message else []
