"""Real keystone and nova, a member's account in them, and a proxy that adds faults."""

import json
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import requests

from tests.support.openstack_environment import interpreter
from tests.support.openstack_servers import PASSWORD
from tests.support.slurm_lab import wait_for
from tests.support.stand_in import Response, StandIn, forward

# These two are built into nova's fakes of glance and neutron.
IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6"
NETWORK = "3cb9bc59-5699-4588-a4b1-b87f96708bc6"
HOST_DISK_GB = 600_000
MEMBER_PASSWORD = "member-password"


class OpenStackLab(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        with ExitStack() as undo:
            undo.push(self)
            self.keystone = self._start("keystone") + "/v3"
            self.nova_root = self._start("nova", self.keystone)
            self.nova = f"{self.nova_root}/v2.1"
            self._http = self.enter_context(requests.Session())
            self._http.trust_env = False
            self._admin = self.token("admin", PASSWORD, "admin")
            self._furnish()
            undo.pop_all()

    def _start(self, service, *arguments):
        log, announcement = self._folder / f"{service}.log", self._folder / f"{service}.url"
        command = [interpreter(), "-m", "tests.support.openstack_servers", service, self._folder, *arguments]
        with log.open("w") as output:
            # With an environment of its own: the OS_ variables of a test would configure it.
            environment = {"PATH": "/usr/bin:/bin", "TMPDIR": str(self._folder)}
            root = Path(__file__).parents[2]
            process = subprocess.Popen(
                command, cwd=root, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
            )
        self.enter_context(process)
        self.callback(process.kill)
        deadline = time.monotonic() + 400
        while not announcement.exists():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.1)
        return announcement.read_text()

    def token(self, user, password, project):
        domain = {"id": "default"}
        proof = {"user": {"name": user, "password": password, "domain": domain}}
        identity = {"methods": ["password"], "password": proof}
        auth = {"identity": identity, "scope": {"project": {"name": project, "domain": domain}}}
        return self.call("POST", f"{self.keystone}/auth/tokens", {"auth": auth}, "").headers[
            "X-Subject-Token"
        ]

    def call(self, method, url, body=None, token=None, **headers):
        """As the administrator, unless a token is given."""
        token = self._admin if token is None else token
        headers |= {"X-Auth-Token": token, "OpenStack-API-Version": "compute 2.67"}
        reply = self._http.request(method, url, json=body, headers=headers, timeout=120)
        assert reply.ok, f"{method} {url}: {reply.status_code} {reply.text}"
        return reply

    def _make(self, kind, **fields):
        return self.call("POST", f"{self.keystone}/{kind}s", {kind: fields}).json()[kind]["id"]

    def _furnish(self):
        self.project = self._make("project", name="hpc", domain_id="default")
        self.user = self._make("user", name="daemon", password=MEMBER_PASSWORD, domain_id="default")
        (role,) = self.call("GET", f"{self.keystone}/roles?name=member").json()["roles"]
        self.call("PUT", f"{self.keystone}/projects/{self.project}/users/{self.user}/roles/{role['id']}")
        service = self._make("service", type="compute", name="nova")
        self._make("endpoint", service_id=service, interface="public", url=self.nova, region_id="RegionOne")
        self.set_quota(-1)
        self.member = self.token("daemon", MEMBER_PASSWORD, "hpc")
        for number in range(1, 7):
            self.call("DELETE", f"{self.nova}/flavors/{number}")
        self._warm_up()

    def _warm_up(self):
        """Build one server alone: on a busy machine, one of the first two at once has found no host."""
        self.add_flavor("first")
        self.add_server("first")
        while servers := self.settled_servers():
            self.call("DELETE", f"{self.nova}/servers/{servers[0]['id']}")
        self.remove_flavor("first")

    @property
    def environment(self):
        names = {"AUTH_URL": self.keystone, "USERNAME": "daemon", "PASSWORD": MEMBER_PASSWORD}
        return {f"OS_{name}": value for name, value in (names | {"PROJECT_NAME": "hpc"}).items()}

    def servers(self):
        found, url = [], f"{self.nova}/servers/detail?all_tenants=1"
        while url:
            page = self.call("GET", url).json()
            found += page["servers"]
            url = next((link["href"] for link in page.get("servers_links", [])), None)
        return found

    def settled_servers(self):
        """Nova builds, stops and deletes in the background."""
        deadline = time.monotonic() + 300
        while any(map(_is_changing, servers := self.servers())):
            assert time.monotonic() < deadline, servers
            time.sleep(1)
        return servers

    def add_flavor(self, name, disk=1):
        flavor = {"name": name, "id": f"id-{name}", "vcpus": 2, "ram": 4096, "disk": disk}
        self.call("POST", f"{self.nova}/flavors", {"flavor": flavor})

    def remove_flavor(self, name):
        self.call("DELETE", f"{self.nova}/flavors/id-{name}")

    def add_server(self, flavor, **fields):
        server = {"name": "stranger", "flavorRef": f"id-{flavor}", "imageRef": IMAGE, "networks": "none"}
        self.call("POST", f"{self.nova}/servers", {"server": server | fields}, self.member)

    def set_quota(self, instances):
        quotas = {"instances": instances, "cores": -1, "ram": -1, "force": True}
        self.call("PUT", f"{self.nova}/os-quota-sets/{self.project}", {"quota_set": quotas})

    def server_statuses(self):
        """Every status that nova's own schema allows a server."""
        return json.loads((self._folder / "statuses.json").read_text())

    def add_server_group(self, name, policy):
        group = {"server_group": {"name": name, "policy": policy}}
        return self.call("POST", f"{self.nova}/os-server-groups", group, self.member).json()["server_group"][
            "id"
        ]

    def revoke(self, token):
        self.call("DELETE", f"{self.keystone}/auth/tokens", **{"X-Subject-Token": token})
        ask = partial(self._http.get, f"{self.nova}/flavors", headers={"X-Auth-Token": token}, timeout=120)
        wait_for(lambda: ask().status_code == 401, "nova's cache to drop the token")


def _is_changing(server):
    return server["status"] == "BUILD" or server.get("OS-EXT-STS:task_state")


class NovaProxy(StandIn):
    def __init__(self, lab):
        self._lab = lab
        super().__init__()

    def kind(self, request):
        kinds = {("GET", "/v2.1/servers/detail"): "list", ("POST", "/v2.1/servers"): "launch"}
        return (
            "terminate" if request.method == "DELETE" else kinds.get((request.method, request.path), "other")
        )

    def throttled(self):
        """Nova has no rate limit of its own: a site puts one in its web server."""
        return Response(429, "<html>Too Many Requests</html>")

    def answer(self, request):
        return forward(request, self._lab.nova_root)
