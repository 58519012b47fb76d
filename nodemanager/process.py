"""The daemon as a process on the real clock: its lock, lease, signals, watchdog and reloads."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from itertools import starmap
from pathlib import Path

from nodemanager import __version__, app, clouds, configuration, logs, schedulers
from nodemanager.actors.catalog import Catalogs
from nodemanager.actors.lease import Lease
from nodemanager.actors.runtime.actor import ActorDied, Runtime
from nodemanager.actors.runtime.loop import RealLoop
from nodemanager.actors.runtime.watchdog import Watchdog, die
from nodemanager.api.handlers import ApiHandlers
from nodemanager.api.server import control_socket
from nodemanager.clouds.catalog_refresher import CatalogRefresher
from nodemanager.core.events import Reloaded
from nodemanager.journal import JournalReader, Lock, MemoryJournal, SqliteJournal, lock
from nodemanager.model.errors import InputError, JournalError, NodeManagerError, SchedulerError
from nodemanager.model.ports import Journal, Ports, Scheduler
from nodemanager.model.records import Fact
from nodemanager.model.wording import counted
from nodemanager.policy.limits.budget import month_of
from nodemanager.reports.reload_warning import stranded_by
from nodemanager.schedulers.lease import holder_name, require_lease
from nodemanager.settings.doubts import watchdog_limit_s
from nodemanager.settings.schema import Http, Settings

log = logging.getLogger(__name__)

_QUIET_TIMEOUT_AT_EXIT_S = 1.0
_QUIET_TIMEOUT_AT_RELOAD_S = 5.0
_HEARTBEAT_S = 5.0
_LOCK_CHECK_S = 0.25
_FIRST_CLAIM_TIMEOUT_S = 3.0
_FREEING_TIMEOUT_S = 10.0
_RELEASE_TIMEOUT_S = 2.0
_CALLS_THAT_CHANGE = ("journal", "scheduler", "launch")
_NEED_A_RESTART = ("state_dir", "history")
_WHICH_SCHEDULER = {"type", "kubeconfig", "context", "lease"}


class Process:
    """The daemon's process. Entering it takes the lock and starts the actors, which run during `serve`."""

    service: app.Service

    def __init__(
        self,
        config: Path,
        settings: Settings,
        *,
        dry_run: bool = False,
        reloads: bool = True,
        catalogs: Mapping[str, CatalogRefresher] | None = None,
    ) -> None:
        self._catalogs = catalogs or {}
        self.loop = RealLoop()
        self._config, self._settings, self._dry_run = config, settings, dry_run
        self._reloads = reloads
        self._reloading = threading.Lock()
        self._cleanup = ExitStack()
        self._journal: Journal = MemoryJournal()
        self._handlers: ApiHandlers | None = None
        self._web = ExitStack()
        self._failure: NodeManagerError | None = None
        self._lease: Lease | None = None
        self._lease_terms: object = None

    def __enter__(self) -> "Process":
        settings = self._settings
        with ExitStack() as stack:
            if self._dry_run:
                self._journal = journal_copy(settings)
            else:
                self._watch_lock(stack.enter_context(lock(settings.state_dir)))
                self._journal = SqliteJournal(settings.state_dir, settings.history)
            ports = self._connect(settings)
            if not self._dry_run:
                self._claim_lease(settings)
                stack.callback(self._release_lease)
                reader, reload = JournalReader(settings.state_dir), self.reload if self._reloads else None
                self._handlers = ApiHandlers(self.loop, lambda: self.service, reader, reload)
                stack.enter_context(control_socket(settings.state_dir, self._handlers))
                stack.enter_context(self._web)
                self._serve_http(settings.http)
            self._start(settings, ports, self._catalogs)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if self.service.settings.steers_jobs and self._lease and self._lease.is_held():
            # The actors' own adapter may still be in a call.
            free_steered_jobs(schedulers.connect(self.service.settings, self._permit))
        self._release_lease()
        self.service.halt()
        if isinstance(self._journal, SqliteJournal) and not self._is_calling("journal"):
            self._journal.close()
        self._cleanup.close()

    def serve(self) -> None:
        """Run until `stop`, SIGTERM or SIGINT, or raise if the lock is lost. Nodes are left as they are."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        on_hangup = self._reload_in_background if self._reloads else self.stop
        signal.signal(signal.SIGHUP, lambda *_: self.loop.post(on_hangup))
        _notify("READY=1")
        try:
            self.loop.run()
        except ActorDied as death:
            log.critical("%s", death, exc_info=death.__cause__)
            die(str(death))
        _notify("STOPPING=1")
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        if self._handlers:
            self.loop.post(self._handlers.sampler.update)
        kinds = ("journal", "scheduler") if self.service.settings.steers_jobs else ("journal",)
        self.loop.post(lambda: self._when_quiet(kinds, _QUIET_TIMEOUT_AT_EXIT_S, self.loop.stop))

    def reload(self, by: str) -> str:
        """Apply the file as it is now, or raise and change nothing. Never call this on the loop's thread.

        A reload is a restart within the process: new actors adopt what the old ones leave.
        """
        with self._reloading:
            settings, warnings, catalogs = configuration.load_live(self._config)
            view = self.service.view()
            for key in _NEED_A_RESTART:
                if getattr(settings, key) != getattr(view.settings, key):
                    raise InputError(f"{self._config}: `{key}` cannot change while running; restart instead")
            old, new = (
                each.scheduler.model_dump(include=_WHICH_SCHEDULER) for each in (view.settings, settings)
            )
            if self._lease and old != new:
                raise InputError(
                    f"{self._config}: the scheduler cannot change while running; restart instead"
                )
            app.check_identity(settings, app.identity(view.settings), [n.node.record for n in view.nodes])
            ports, warning = self._connect(settings), stranded_by(settings, view)
            warning = "; ".join(filter(None, [warning, *warnings]))
            moves_http = settings.http != view.settings.http
            try:
                if moves_http:
                    self._serve_http(settings.http)
                return self._switch_to(settings, ports, catalogs, Reloaded(warning, by=by))
            except NodeManagerError:
                if moves_http:
                    self._serve_http(view.settings.http)
                raise

    def _switch_to(
        self, settings: Settings, ports: Ports, catalogs: Mapping[str, CatalogRefresher], command: Reloaded
    ) -> str:
        """Have the loop's thread replace the actors, and wait. If that is refused, restart the old ones."""
        answer: Future[str] = Future()

        def switch() -> None:
            self.service.halt()
            try:
                self._start(settings, ports, catalogs)
            except NodeManagerError as error:  # A VM was launched meanwhile, under the old settings.
                self._start(self.service.settings, self._ports, self._catalogs)
                answer.set_exception(error)
                return
            logs.configure(settings.log)
            answer.set_result(self.service.steer(command))

        self.loop.post(lambda: self._when_quiet(_CALLS_THAT_CHANGE, _QUIET_TIMEOUT_AT_RELOAD_S, switch))
        return answer.result()

    def _restart_with(self, settings: Settings, asking: app.Service) -> None:
        """Replace the actors and the ports by ones that know a catalog's new sizes."""

        def switch() -> None:
            # Any daemon that has been started meanwhile is given the catalog too, and asks again if need be.
            if self.service is asking:
                self.service.halt()
                ports = self._ports_for(settings, schedulers.connect(settings, self._permit))
                self._start(settings, ports, self._catalogs)

        self._when_quiet(_CALLS_THAT_CHANGE, _QUIET_TIMEOUT_AT_RELOAD_S, switch)

    def _reload_in_background(self) -> None:
        def reload() -> None:
            try:
                self.reload("SIGHUP")
            except NodeManagerError as error:
                log.error("reload refused, and the old settings stay in force: %s", error)

        threading.Thread(target=reload, name="reload", daemon=True).start()

    def _watch_lock(self, held: Lock) -> None:
        """End the process once the lock no longer keeps a second daemon out of `state_dir`."""

        def check() -> None:
            if held.is_lost():
                self._failure = NodeManagerError(
                    f"lost the lock on state_dir {self._settings.state_dir}, which was deleted or replaced; "
                    "start the daemon again, and it adopts every VM"
                )
                self.loop.stop()
            else:
                self.loop.call_later(_LOCK_CHECK_S, check)

        self.loop.call_later(0, check)

    def _serve_http(self, http: Http | None) -> None:
        """Serve the status page with these settings, in place of any server that runs."""
        self._web.close()
        if http and self._handlers:
            from nodemanager.web.server import WebServer  # Flask is large, and many sites never need it.

            server = self._web.enter_context(closing(WebServer(http, self._handlers)))
            log.info("the status page is at %s", server.url)

    def _contend(self, settings: Settings) -> Lease:
        """Return the lease, and begin to contend for it if these settings give it other terms."""
        duration_s = settings.scheduler.lease_duration
        if self._lease is None or self._lease_terms != (settings.cluster, duration_s):
            if self._lease:
                self._lease.halt()
            store, name = schedulers.lease_store(settings), holder_name(settings.state_dir)
            self._lease = Lease(Runtime(self.loop), store, name, duration_s, self._start_afresh)
            self._lease_terms = settings.cluster, duration_s
        return self._lease

    def _claim_lease(self, settings: Settings) -> None:
        """Give the first claim a moment, so that a lone daemon holds the lease by the time that it serves."""
        lease, deadline_mono = self._contend(settings), self.loop.monotonic() + _FIRST_CLAIM_TIMEOUT_S

        def is_decided() -> bool:
            late = self.loop.monotonic() >= deadline_mono
            return late or lease.is_held() or bool(lease.contest.rival or lease.failure)

        self.loop.run(until=is_decided)  # The check of the lock wakes the loop often enough.

    def _release_lease(self) -> None:
        """Release the lease. If the scheduler does not answer soon, the lease is left to run out."""
        if self._lease:
            thread = threading.Thread(target=self._lease.last_word(), name="lease", daemon=True)
            thread.start()
            thread.join(_RELEASE_TIMEOUT_S)

    def _start_afresh(self) -> None:
        """Restart the actors when the lease changes hands, so that nothing rests on what they knew."""

        def restart() -> None:
            self.service.halt()
            settings, ports = self.service.settings, self._ports
            if settings.steers_jobs:  # The old adapter would take a rival's steering for the owners' edits.
                ports = ports._replace(scheduler=schedulers.connect(settings, self._permit))
            self._start(settings, ports, self._catalogs)

        self.loop.post(lambda: self._when_quiet(("journal",), _QUIET_TIMEOUT_AT_EXIT_S, restart))

    def _permit(self) -> None:
        """Stop a change unless the lease is held. It can run out between two commands of one call."""
        if self._lease:
            require_lease(self._lease.standby)

    def _connect(self, settings: Settings) -> Ports:
        scheduler = schedulers.connect(settings, self._permit)
        scheduler.verify()
        return self._ports_for(settings, scheduler)

    def _ports_for(self, settings: Settings, scheduler: Scheduler) -> Ports:
        drivers = {name: clouds.connect(settings, name) for name in settings.clouds}
        return Ports(scheduler, drivers, self._journal)

    def _start(self, settings: Settings, ports: Ports, refreshers: Mapping[str, CatalogRefresher]) -> None:
        for refresher in () if self._dry_run else refreshers.values():
            refresher.save_from_now_on()
        catalogs = Catalogs(refreshers, lambda new: self.loop.post(lambda: self._restart_with(new, service)))
        lease = None if self._dry_run else self._contend(settings)
        self.service = service = app.start(
            settings, ports, self.loop, dry_run=self._dry_run, lease=lease, catalogs=catalogs
        )
        # Only now: a refused start must leave the old ones to go back to.
        self._ports, self._catalogs = ports, refreshers
        Watchdog(
            self.service.runtime, watchdog_limit_s(settings), _HEARTBEAT_S, lambda: _notify("WATCHDOG=1")
        )
        mode = ", changing nothing" if self._dry_run else ""
        log.info("nodemanager %s serves cluster %s%s", __version__, settings.cluster, mode)

    def _is_calling(self, *kinds: str) -> bool:
        return any(call.kind in kinds for call in self.service.runtime.calls_in_flight.values())

    def _when_quiet(self, kinds: tuple[str, ...], timeout_s: float, action: Callable[[], None]) -> None:
        """Run the action once no call of these kinds is in flight, or after the timeout."""
        deadline = self.loop.monotonic() + timeout_s

        def check() -> None:
            if self._is_calling(*kinds) and self.loop.monotonic() < deadline:
                self.loop.call_later(0.01, check)
            else:
                action()

        check()


def free_steered_jobs(scheduler: Scheduler) -> None:
    """Take our features off the waiting jobs, which would otherwise wait for VMs that nobody buys."""
    deadline_mono = time.monotonic() + _FREEING_TIMEOUT_S
    try:
        while steered := scheduler.read().steered:
            if time.monotonic() > deadline_mono:
                raise SchedulerError(f"{counted(len(steered), 'job')} could not be changed in time")
            scheduler.steer({})
    except SchedulerError as error:
        log.warning("waiting jobs keep our features until the next start: %s", error)


def journal_copy(settings: Settings) -> MemoryJournal:
    """Return a copy of what the real daemon has stored, for a dry run to start from."""
    copy, reader = MemoryJournal(), JournalReader(settings.state_dir)
    with suppress(JournalError):
        month = month_of(time.time(), settings.timezone)
        copy.write([*reader.nodes(month.start), *starmap(Fact, reader.facts().items())])
    return copy


def _notify(state: str) -> None:
    """Tell systemd our state, by its protocol: one datagram to the socket that it names."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
