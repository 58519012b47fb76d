"""`nodemanager doctor`: checks the live scheduler and clouds."""

import os
import pwd
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from nodemanager import clouds, configuration, schedulers
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json
from nodemanager.cli.single_vm import SizeOption, cheapest_offer
from nodemanager.clouds import checks
from nodemanager.logs import printable
from nodemanager.model.capacity import Availability, NodeCapacity, Placement
from nodemanager.model.errors import InputError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import Machine, Offer, Resources
from nodemanager.model.ports import Cloud
from nodemanager.policy.limits.ledger import LaunchOption, Ledger, limit_caps
from nodemanager.policy.offers import make_offers
from nodemanager.schedulers.base import Adapter, JobNeeds
from nodemanager.settings.pool_sizes import catalog_pools
from nodemanager.settings.schema import Settings
from nodemanager.tools import foreign_vms
from nodemanager.tools.boot_trial import BootTrial, Time

_INDENT = " " * 9
_CATALOG_WAIT_S = 300.0


def doctor(
    boot: Annotated[bool, typer.Option("--boot", help="Also boot and test one real, billed VM.")] = False,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="The pool of the VM for --boot.")] = None,
    size: SizeOption = None,
    nodes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Boot N VMs, and try their names, a user and a shared folder."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The user for --nodes; by default you, or the first.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for --nodes; by default that user's home.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Check the live scheduler and clouds, and say how to fix each problem. Exit with 1 on any error.

    Without --boot, nothing is changed. With --boot, doctor launches the cheapest VM, runs a test job on it
    and terminates it, timing each step. That is safe while the daemon is running.
    """
    if not boot and (pool or size):
        raise InputError("--pool and --size choose the VM for --boot; add that")
    needs, count = _job_needs(boot, nodes, user, folder), nodes or 1
    settings, _, catalogs = configuration.load_live(config, _CATALOG_WAIT_S, ask_always=True)
    offer = cheapest_offer(settings, pool, size) if boot else None
    scheduler = schedulers.connect(settings)
    drivers = {name: clouds.connect(settings, name) for name in settings.clouds}
    report = _Report(as_json)
    try:
        report.add(_state_dir(settings.state_dir), *scheduler.diagnose(make_offers(settings)))
        for name, driver in drivers.items():
            findings = driver.diagnose()
            if name in catalogs:
                findings += checks.catalog(catalog_pools(settings, name), catalogs[name].latest)
                findings += checks.currency(catalogs[name].currency, settings.currency)
            if not report.count(Level.ERROR):
                findings += foreign_vms.diagnose(settings, scheduler, driver)
            report.add(*(replace(each, subject=f"{name}: {each.subject}") for each in findings))
        if offer and (obstacle := _obstacle(report, settings, scheduler, drivers, [offer] * count)):
            report.add(obstacle)
        elif offer:
            real_time, cloud = Time(time.monotonic, time.time, time.sleep), drivers[offer.cloud]
            with _signals_interrupt():
                BootTrial(settings, offer, scheduler, cloud, real_time, report.add, count, needs).run()
    finally:
        report.finish()
    raise typer.Exit(1 if report.count(Level.ERROR) else 0)


class _Report:
    """Collects the findings, and prints them as they come or as JSON at the end."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._findings: list[Finding] = []

    def add(self, *findings: Finding) -> None:
        self._findings += findings
        for finding in () if self._as_json else findings:
            lines = f"{finding.subject}: {finding.message}".split("\n")
            lines += f"cure: {finding.cure}".split("\n") if finding.cure else []
            # A terminal that has gone away must not stop the cleaning up of a VM.
            with suppress(OSError):
                print(f"{finding.level:<9}" + f"\n{_INDENT}".join(map(printable, lines)), flush=True)

    def count(self, level: Level) -> int:
        return sum(finding.level is level for finding in self._findings)

    def finish(self) -> None:
        errors, warnings = self.count(Level.ERROR), self.count(Level.WARNING)
        if self._as_json:
            print_json({"errors": errors, "warnings": warnings, "findings": [*map(asdict, self._findings)]})
        else:
            print(f"errors: {errors}, warnings: {warnings}")


def _job_needs(boot: bool, nodes: int | None, user: str | None, folder: Path | None) -> JobNeeds | None:
    if nodes is None:
        if user or folder:
            raise InputError("--user and --folder are for --boot --nodes N; add that")
        return None
    if not boot:
        raise InputError("--nodes counts the VMs for --boot; add that")
    try:
        if user is not None:
            pwd.getpwnam(user)
    except KeyError:
        raise InputError(f"--user: this host knows no user {user!r}") from None
    if folder and not os.path.isdir(folder):  # noqa: PTH112, since Path.is_dir may raise
        raise InputError(f"--folder: {folder} is not a folder on this host")
    return JobNeeds(user, folder and folder.absolute())


def _state_dir(path: Path) -> Finding:
    existing = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return Finding(Level.OK, "state_dir", f"{path} can be written")
    cure = "create it for the daemon's user, as the systemd unit does, or set `state_dir`"
    return Finding(Level.WARNING, "state_dir", f"this user cannot write {path}", cure)


def _obstacle(
    report: _Report, settings: Settings, scheduler: Adapter, drivers: Mapping[str, Cloud], wanted: list[Offer]
) -> Finding | None:
    """Return a finding that says why these VMs may not be launched now, or None if they may."""
    if report.count(Level.ERROR):
        return Finding(Level.WARNING, "launch", "not tried", "fix the errors above first")
    prices = {each.key: each.price for each in make_offers(settings)}
    places = [
        Placement(name, vm.pool, vm.size, vm.zone, vm.spot)
        for name, driver in drivers.items()
        for vm in foreign_vms.sort_vms(settings, scheduler, driver).ours
    ]
    empty = Resources()
    billed = [
        NodeCapacity("", Availability.UNAVAILABLE, Machine(empty), empty, at, prices.get(at.offer, 0.0))
        for at in places
    ]
    if cap := Ledger.of(limit_caps(settings), billed).blocker([LaunchOption(offer, "") for offer in wanted]):
        more = "one more VM" if len(wanted) == 1 else f"{len(wanted)} more VMs"
        message = f"{more} would pass a limit: {cap.reason}"
        return Finding(Level.ERROR, "launch", message, "wait until the fleet shrinks, or raise that")
    return None


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that `kill` and a closed terminal also clean up the VM."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
