"""Which addresses count as answering."""

import socket
from contextlib import ExitStack

from nodemanager.schedulers.slurm import probe


def test_only_the_addresses_that_accept_are_returned_however_many_there_are(monkeypatch):
    monkeypatch.setattr(probe, "_AT_ONCE", 3)
    with socket.create_server(("127.0.0.1", 0), backlog=100) as server, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        accepting = {f"up{number}": server.getsockname() for number in range(10)}
        accepting["by name"] = "localhost", server.getsockname()[1]
        others = {f"down{number}": refusing.getsockname() for number in range(10)}
        others["garbled"] = "x" * 64, 1

        assert probe.answering(dict(sorted((accepting | others).items()))) == accepting.keys()


def test_an_address_that_never_replies_does_not_answer_or_hold_up_the_others(monkeypatch):
    monkeypatch.setattr(probe, "_TIMEOUT_S", 0.2)
    monkeypatch.setattr(probe, "_AT_ONCE", 2)
    with ExitStack() as sockets:
        server = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        # Linux ignores a SYN while the queue of connections is full.
        silent = sockets.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        sockets.enter_context(socket.create_connection(silent.getsockname()))
        addresses = {f"silent{number}": silent.getsockname() for number in range(3)}

        assert probe.answering(addresses | {"up": server.getsockname()}) == {"up"}
