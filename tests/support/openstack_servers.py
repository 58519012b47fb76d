"""Runs real keystone or real nova on loopback: `keystone FOLDER` or `nova FOLDER KEYSTONE_URL`.

This file runs in OpenStack's own environment. Each service writes its address to FOLDER/NAME.url when it is
ready. Nova has its real API, token checks, quotas, scheduler and placement; the hypervisor, neutron, glance
and cinder are the fakes of nova's own test suite.
"""

import gc
import json
import logging
import os
import socket
import sys
import threading
import warnings
from pathlib import Path
from wsgiref.simple_server import make_server

from tests.support import socket_guard

PASSWORD = "admin-password"
PAGE = 3


def serve(server, application, announce):
    # Nova's test set-up formats every debug message, and both services have a heap that is slow to collect.
    logging.disable(logging.INFO)
    gc.freeze()
    server.set_app(application)
    announce.with_suffix(".new").write_text(f"http://127.0.0.1:{server.server_port}")
    announce.with_suffix(".new").rename(announce)
    server.serve_forever()


def keystone(server, folder):
    (folder / "keystone.conf").write_text(
        f"[database]\nconnection = sqlite:///{folder}/keystone.db\nsqlite_synchronous = false\n"
        "[cache]\nenabled = true\nbackend = dogpile.cache.memory\n"
        "[identity]\npassword_hash_rounds = 4\n"
        + "".join(
            f"[{section}]\nkey_repository = {folder}/keys\n"
            for section in ("fernet_tokens", "fernet_receipts", "credential")
        )
    )
    (folder / "keys").mkdir(mode=0o700)
    from cryptography.fernet import Fernet

    (folder / "keys" / "0").write_bytes(Fernet.generate_key())
    os.environ["OS_KEYSTONE_CONFIG_DIR"] = str(folder)
    from keystone.cmd.bootstrap import Bootstrapper
    from keystone.common import provider_api, sql
    from keystone.server.wsgi import initialize_public_application

    application = initialize_public_application()
    with sql.session_for_write() as session:
        sql.ModelBase.metadata.create_all(session.get_bind())
    provider_api.ProviderAPIs._clear_registry_instances()
    first = Bootstrapper()
    first.admin_username = first.project_name = first.admin_role_name = "admin"
    first.admin_password = PASSWORD
    first.service_name, first.region_id = "keystone", "RegionOne"
    first.public_url = first.internal_url = f"http://127.0.0.1:{server.server_port}/v3"
    first.bootstrap()
    serve(server, application, folder / "keystone.url")


def nova(server, folder, keystone_url):
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "1"
    from keystoneauth1 import loading
    from keystonemiddleware import auth_token  # noqa: F401  It registers its options.
    from nova.tests.functional import integrated_helpers
    from oslo_config.cfg import CONF

    class Deployment(integrated_helpers._IntegratedTestBase):
        STUB_KEYSTONE = False

        def _setup_services(self):
            self.flags(compute_driver="fake.FakeDriver")
            self.flags(api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini", group="wsgi")
            self.flags(max_limit=PAGE, group="api")
            CONF.register_opts(loading.get_auth_plugin_conf_options("password"), "keystone_authtoken")
            self.flags(
                group="keystone_authtoken",
                auth_type="password",
                auth_url=keystone_url,
                www_authenticate_uri=keystone_url,
                username="admin",
                password=PASSWORD,
                project_name="admin",
                user_domain_id="default",
                project_domain_id="default",
                token_cache_time=5,
            )
            super()._setup_services()

        def runTest(self):
            """It is never run: only its set-up is wanted."""

    deployment = Deployment()
    deployment.setUp()
    from futurist._thread import ThreadWorker
    from nova.api.openstack.compute.schemas import servers

    # Nova's set-up has a hundred idle threads wake every 10 ms, so that its own tests end sooner.
    ThreadWorker.MAX_IDLE_FOR = 5

    (folder / "statuses.json").write_text(json.dumps(servers._server_status["enum"]))
    warnings.simplefilter("ignore")
    serve(server, deployment.api_fixture.app(), folder / "nova.url")


def keep_database_connections():
    """oslo.db opens SQLite anew for each transaction, which takes half of nova's time."""
    from sqlalchemy import pool

    class Unlimited(pool.QueuePool):
        def __init__(self, creator, **options):
            super().__init__(creator, **options | {"max_overflow": -1})

    pool.NullPool = Unlimited


def end_with_the_test():
    """Its end of our standard input closes however it dies."""
    sys.stdin.read()
    os._exit(0)


def main():
    threading.Thread(target=end_with_the_test, daemon=True).start()
    service, folder, *rest = sys.argv[1:]
    del sys.argv[1:]
    socket_guard.install()
    gc.set_threshold(100_000)
    keep_database_connections()
    # Left alone, these find this host's address by connecting a socket to one outside.
    from oslo_utils import netutils

    netutils.get_my_ipv4, netutils.get_my_ipv6 = lambda: "127.0.0.1", lambda: "::1"
    socket.getfqdn = lambda name="": "localhost"
    server = make_server("127.0.0.1", 0, None)
    server.socket.listen(128)
    {"keystone": keystone, "nova": nova}[service](server, Path(folder), *rest)


if __name__ == "__main__":
    main()
