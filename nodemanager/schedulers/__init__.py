"""The registry of supported schedulers, under the names that `scheduler.type` takes."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from nodemanager.model.errors import InputError
from nodemanager.model.lease import LeaseStore
from nodemanager.schedulers.base import Adapter
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.settings.schema import SchedulerSettings, Settings


class _Kind(NamedTuple):
    """One scheduler's settings class, its adapter and the store of its lease."""

    settings: type[SchedulerSettings]
    adapter: str
    """The adapter's class as `module:class`, so that reading a configuration imports no adapter."""
    lease: str


_KINDS = {
    "kubernetes": _Kind(
        KubernetesSettings, "kubernetes.adapter:Kubernetes", "kubernetes.lease:KubernetesLease"
    ),
    "slurm": _Kind(SlurmSettings, "slurm.adapter:Slurm", "slurm.lease:SlurmLease"),
}


def scheduler_names() -> list[str]:
    return sorted(_KINDS)


def settings_type(name: str) -> type[SchedulerSettings]:
    return _kind(name).settings


def connect(settings: Settings, permit: Callable[[], None] = lambda: None) -> Adapter:
    """Return the adapter for the configured scheduler. Does no I/O.

    `permit` is called before each command or request that changes something, and raises to stop it.
    """
    adapter: Callable[[Settings, Callable[[], None]], Adapter] = _load(_kind(settings.scheduler.type).adapter)
    return adapter(settings, permit)


def lease_store(settings: Settings) -> LeaseStore:
    """Return the place of the lease in the configured scheduler. Does no I/O."""
    store: Callable[[Settings], LeaseStore] = _load(_kind(settings.scheduler.type).lease)
    return store(settings)


def _load(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(f"{__name__}.{module}"), name)


def _kind(name: str) -> _Kind:
    if name not in _KINDS:
        raise InputError(f"there is no scheduler {name!r}; choose from {', '.join(scheduler_names())}")
    return _KINDS[name]
