"""The registry of supported schedulers, under the names that `scheduler.type` takes."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from nodemanager.model.errors import InputError
from nodemanager.schedulers.base import Adapter
from nodemanager.schedulers.kubernetes.settings import KubernetesSettings
from nodemanager.schedulers.lease import Lease
from nodemanager.schedulers.slurm.settings import SlurmSettings
from nodemanager.settings.schema import SchedulerSettings, Settings


class _Kind(NamedTuple):
    """One scheduler's settings class, its adapter and, if it has leader election, its lease."""

    settings: type[SchedulerSettings]
    adapter: str
    """The adapter's class as `module:class`, so that reading a configuration imports no adapter."""
    lease: str | None = None


_KINDS = {
    "kubernetes": _Kind(
        KubernetesSettings, "kubernetes.adapter:Kubernetes", "kubernetes.lease:KubernetesLease"
    ),
    "slurm": _Kind(SlurmSettings, "slurm.adapter:Slurm"),
}


def scheduler_names() -> list[str]:
    return sorted(_KINDS)


def settings_type(name: str) -> type[SchedulerSettings]:
    return _kind(name).settings


def connect(settings: Settings) -> Adapter:
    """Return the adapter for the configured scheduler. Does no I/O."""
    adapter: Callable[[Settings], Adapter] = _load(_kind(settings.scheduler.type).adapter)
    return adapter(settings)


def lease(settings: Settings) -> Lease | None:
    """Return the scheduler's lease for leader election, or None if it has none. Does no I/O."""
    path = _kind(settings.scheduler.type).lease
    return _load(path)(settings) if path else None


def _load(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(f"{__name__}.{module}"), name)


def _kind(name: str) -> _Kind:
    if name not in _KINDS:
        raise InputError(f"there is no scheduler {name!r}; choose from {', '.join(scheduler_names())}")
    return _KINDS[name]
