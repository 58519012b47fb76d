"""Loads moto once, which takes seconds, and then forks a fresh server for each test that asks for one.

A request comes on standard input, a Unix socket, and carries two descriptors: the socket on which to listen,
which may be in a lab's network, and a pipe whose closing ends that server. This process ends with its input.
"""

import gc
import logging
import os
import signal
import socket
import threading

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client

from tests.support.moto_server import REGION


def load():
    """Return the application after one call, which has it load EC2's sizes, zones and images."""
    application = DomainDispatcherApplication(create_backend_app)
    signature = f"AWS4-HMAC-SHA256 Credential=testing/20200101/{REGION}/ec2/aws4_request"
    form = {"Action": "DescribeInstances", "Version": "2016-11-15"}
    reply = Client(application).post("/", data=form, headers={"Authorization": signature})
    assert reply.status_code == 200, reply.text
    return application


def serve(application, listener, lifeline):
    try:
        server = make_server("127.0.0.1", 0, application, threaded=True, fd=listener)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.read(lifeline, 1)
    finally:
        os._exit(0)


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # It would log every request.
    gc.disable()  # All that is loaded stays.
    application = load()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if os.fork() == 0:
            serve(application, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
