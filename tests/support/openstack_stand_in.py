"""Plays keystone, an OpenID provider and nova, where the real ones are too slow or cannot misbehave."""

import uuid
from datetime import UTC, datetime, timedelta

from tests.support.stand_in import PlayedCloud, Response

PASSWORD, CLIENT_SECRET = "0123-password", "good-client-secret"
FLAVOR = {"id": "1", "name": "small", "vcpus": 2, "ram": 4096, "disk": 20}
_FEDERATED = "/v3/OS-FEDERATION/identity_providers/site/protocols/openid/auth"


class OpenStackStandIn(PlayedCloud):
    def __init__(self, **server):
        self.roles = ["member", "reader"]
        self.image = {"status": "ACTIVE"}
        self.flavors = [dict(FLAVOR)]
        super().__init__(**server)

    @property
    def environment(self):
        names = {"AUTH_URL": self.url, "USERNAME": "daemon", "PASSWORD": PASSWORD, "PROJECT_NAME": "hpc"}
        return {f"OS_{name}": value for name, value in names.items()}

    def kind(self, request):
        if request.method in ("DELETE", "PUT"):
            return "terminate" if request.method == "DELETE" else "rename"
        kinds = {"/v3/auth/tokens": "login", "/nova/servers/detail": "list", "/nova/servers": "launch"}
        return kinds.get(request.path, "other")

    def route(self, request):
        if not request.path.startswith("/nova/"):
            return self._identify(request)
        assert request.headers["X-Auth-Token"] in self.tokens
        if (kind := self.kind(request)) != "other":
            return getattr(self, f"_{kind}")(request)
        unlimited = dict.fromkeys(("maxTotalInstances", "maxTotalCores", "maxTotalRAMSize"), -1)
        bodies = {
            "flavors": {"flavors": self.flavors},
            "images": {"image": self.image},
            "limits": {"limits": {"absolute": unlimited}},
        }
        return Response(200, bodies[request.path.split("/")[2]])

    def _identify(self, request):
        if request.path == "/openid/token":
            return self.grant_token()
        if request.path == _FEDERATED:
            assert self.is_authorized(request)
            return self._token()
        proof = request.json["auth"]["identity"]
        password = proof.get("password", {}).get("user", {}).get("password")
        if password == PASSWORD or proof.get("token", {}).get("id") in self.tokens:
            return self._token()
        return Response(401, {"error": {"message": f"{password} is wrong"}})

    def _token(self):
        now, endpoint = (
            datetime.now(UTC),
            {"interface": "public", "region_id": "one", "url": f"{self.url}/nova"},
        )
        token = {
            "methods": ["password"],
            "issued_at": now.isoformat(),
            "expires_at": (now + timedelta(hours=1)).isoformat(),
            "roles": [{"id": name, "name": name} for name in self.roles],
            "catalog": [{"type": "compute", "endpoints": [endpoint]}],
        }
        return Response(201, {"token": token}, {"X-Subject-Token": self.grant_token().body["access_token"]})

    def add(self, name, metadata, tags, **fields):
        id, created = str(uuid.uuid4()), datetime.now(UTC).isoformat()
        known = {"id": id, "name": name, "metadata": metadata, "tags": tags, "created": created}
        self.vms[id] = known | {"status": "ACTIVE"} | fields
        return self.vms[id]

    def _list(self, request):
        return Response(
            200, {"servers": [vm for vm in self.vms.values() if request.query["tags"] in vm["tags"]]}
        )

    def _launch(self, request):
        wanted = request.json["server"]
        count = wanted.get("max_count", 1)
        for index in range(count):
            name = f"{wanted['name']}-{index + 1}" if count > 1 else wanted["name"]
            server = self.add(name, wanted["metadata"], wanted["tags"])
            self.start(server, index, wanted["user_data"])
        return Response(202, {"server": {"id": server["id"]}})

    def start(self, server, index, user_data):
        """Do nothing: only a subclass has servers that run."""

    def _rename(self, request):
        self.vms[request.path.rpartition("/")[2]].update(request.json["server"])
        return Response(200, {})

    def _terminate(self, request):
        return Response(204 if self.vms.pop(request.path.rpartition("/")[2], None) else 404)
