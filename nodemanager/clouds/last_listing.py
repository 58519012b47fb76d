"""Keeps unchanged VMs the same objects from one listing to the next, so the daemon can skip them."""

from collections.abc import Iterable

from nodemanager.model.vms import Vm


class LastListing:
    """A driver's latest listing. If two threads list at once, either one's is kept."""

    def __init__(self) -> None:
        self._vms: list[Vm] = []

    def replace(self, listed: Iterable[Vm]) -> list[Vm]:
        """Return the VMs with the earlier object for each unchanged one, or the earlier list if all are."""
        vms, before = list(listed), self._vms
        if vms == before:
            return before
        known = {vm: vm for vm in before}
        self._vms = vms = [known.get(vm, vm) for vm in vms]
        return vms
