"""The real daemon, journal and servers on a modelled site whose clock moves only when a test says so."""

import queue
import shutil
import socket
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing

import pytest
import requests

from nodemanager.api.handlers import ApiHandlers
from nodemanager.api.server import control_socket
from nodemanager.journal import JournalReader, SqliteJournal
from nodemanager.settings.schema import Http
from nodemanager.simulator.world import World
from nodemanager.web.server import WebServer
from tests.support.worlds import make_settings

HTML = "<img src=x onerror=window.hit=1><b>bold</b>"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Site:
    """A modelled site with a daemon, its journal on disk, and its API.

    Call `ask` on the test's thread. Other threads get answers only while `meanwhile` runs.
    """

    def __init__(self, folder, world=None, **settings):
        self.state_dir, self.config = folder / "state", folder / "config.yaml"
        self.state_dir.mkdir(parents=True)
        self.config.write_text("state_dir: state\n")
        self.world = World(make_settings(**settings), **(world or {}))
        self.world.journal = SqliteJournal(self.state_dir, 400 * 86400, self.world.loop.unix_time)
        self._actions = queue.SimpleQueue()
        self.cleanup = ExitStack()
        self.cleanup.callback(self.world.journal.close)
        self.world.start()
        self.start_api()
        self.world.run_for(3)

    def start_api(self):
        service = self.world.service
        self.handlers = ApiHandlers(self.world.loop, lambda: service, JournalReader(self.state_dir))

    def ask(self, command, **arguments):
        answer = self.handlers.answer(command, arguments, by="ops")
        self.world.run_for(0)
        return answer

    def run(self, runtime=1000, **job):
        """Submit a job, wait until all its tasks run, and return the name of its first node."""
        tasks = self.world.submit(runtime, **{"cpus": 2, **job})
        self.world.run_until(lambda: all(task.running for task in tasks))
        self.world.run_for(3)
        return tasks[0].nodes[0]

    def serve_socket(self):
        self.cleanup.enter_context(control_socket(self.state_dir, self.handlers))

    def serve_http(self, token_file=None):
        http = Http(listen=str(free_port()), token_file=token_file)
        self.url = self.cleanup.enter_context(closing(WebServer(http, self.handlers))).url
        return self.url

    def request(self, method, path, **options):
        session = requests.Session()
        session.trust_env = False
        return self.meanwhile(lambda: session.request(method, self.url + path, timeout=60, **options))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def meanwhile(self, action):
        """Run a client on another thread, while this thread runs the daemon's loop. Return its result."""
        outcome = Future()

        def client():
            try:
                outcome.set_result(action())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=client, daemon=True)
        thread.start()
        while thread.is_alive():
            self.world.run_for(0)
            if not self._actions.empty():
                action, done = self._actions.get()
                done.put(action())
            thread.join(0.002)
        return outcome.result()

    def on_loop(self, action):
        """Run `action` on the test's thread. A client inside `meanwhile` uses this to change the site."""
        done = queue.SimpleQueue()
        self._actions.put((action, done))
        return done.get(timeout=120)


def installed(program):
    return shutil.which(program) or pytest.skip(f"needs {program}; bin/test installs it")
