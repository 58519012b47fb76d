"""Plays Compute Engine. Every request, and every reply but an error, must fit Google's own description."""

import json
import re
from base64 import urlsafe_b64decode
from datetime import datetime, timedelta, timezone
from functools import cache

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support import gce_description as description
from tests.support.stand_in import PlayedCloud, Response

PROJECT, REGION = "test-project", "us-central1"
_KINDS = {"aggregatedList": "list", "bulkInsert": "launch", "delete": "terminate"}
_MACHINE_TYPES = [
    {"name": "n2-standard-2", "guestCpus": 2, "memoryMb": 8192},
    {"name": "c4a-standard-4", "guestCpus": 4, "memoryMb": 16384, "architecture": "ARM64"},
    {
        "name": "g2-standard-4",
        "guestCpus": 4,
        "memoryMb": 16384,
        "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}],
    },
    {"name": "e2-micro", "guestCpus": 2, "memoryMb": 1024},
    {
        "name": "a2-ultragpu-1g",
        "guestCpus": 12,
        "memoryMb": 174080,
        "accelerators": [{"guestAcceleratorType": "nvidia-a100-80gb", "guestAcceleratorCount": 1}],
        "bundledLocalSsds": {"partitionCount": 1},
    },
]


def _sku(what, price, region=REGION):
    money = {"currencyCode": "USD", "units": str(int(price)), "nanos": round(price % 1 * 1e9)}
    expression = {
        "usageUnit": "GiBy.h" if what.endswith("Ram") else "h",
        "tieredRates": [{"unitPrice": money}],
    }
    return {
        "description": f"{what} running in Americas",
        "category": {"usageType": "Preemptible" if "Spot" in what else "OnDemand"},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": expression}],
    }


_SKUS = [
    _sku("N2 Instance Core", 0.03),
    _sku("N2 Instance Ram", 0.004),
    _sku("Spot Preemptible N2 Instance Core", 0.01),
    _sku("Spot Preemptible N2 Instance Ram", 0.001),
    _sku("C4A Arm Instance Core", 0.02),
    _sku("C4A Arm Instance Ram", 0.005),
    _sku("G2 Instance Core", 0.025),
    _sku("G2 Instance Ram", 0.003),
    _sku("Nvidia L4 GPU", 1.5),
    _sku("Spot Preemptible G2 Instance Core", 0.01),
    _sku("Spot Preemptible G2 Instance Ram", 0.001),
    _sku("Nvidia L4 GPU attached to Spot Preemptible VMs", 0.2),
    _sku("N2 Custom Instance Core", 0.9),
    _sku("N2 Sole Tenancy Instance Ram", 0.9),
    _sku("N2 Instance Core", 0.9, "asia-east1"),
]


def error(status, reason, message="refused by the stand-in"):
    errors = [{"domain": "global", "reason": reason, "message": message}]
    return Response(status, {"error": {"code": status, "message": message, "errors": errors}})


@cache
def _key():
    return rsa.generate_private_key(65537, 2048)


class GceStandIn(PlayedCloud):
    def __init__(self):
        self.unreachable_zones = []
        self.operation_error = None
        """The HTTP status and the code with which the next launches end."""
        self.polls_until_done = 1
        self.operations = {}
        self.scopes = {}
        """The scope of each token that was given for a service account's key."""
        super().__init__()

    def service_account_key(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return {
            "type": "service_account",
            "client_email": f"daemon@{PROJECT}.iam.gserviceaccount.com",
            "private_key": _key().private_bytes(*form).decode(),
            "token_uri": f"{self.url}/token",
        }

    def kind(self, request):
        if request.path.endswith("/token"):
            return "login"
        name = description.find_method(request)[0]["id"]
        return _KINDS.get(name.removeprefix("compute.instances."), name)

    def throttled(self):
        return error(403, "rateLimitExceeded")

    def route(self, request):
        if self.kind(request) == "login":
            return self._login(request)
        description.check_request(request)
        if not self.is_authorized(request):
            return error(401, "authError")
        method, in_path = description.find_method(request)
        if method["id"] == "cloudbilling.services.skus.list":
            return self._skus(request, method)
        assert in_path.pop("project") == PROJECT
        reply = getattr(self, method["id"].removeprefix("compute").replace(".", "_"))(request, **in_path)
        if isinstance(reply, Response):
            return reply
        description.check(reply, method["response"], "reply")
        return Response(200, reply)

    def _skus(self, request, method):
        if self.scopes.get(request.headers["Authorization"].split()[1]) not in (None, *method["scopes"]):
            return error(403, "insufficientPermissions")
        found, marker = self.page(_SKUS, request.query.get("pageToken"))
        reply = {"skus": found, "nextPageToken": marker or ""}
        description.check(reply, method["response"], "reply", api="cloudbilling")
        return Response(200, reply)

    def _advice_capacityHistory(self, request, region):
        if request.json["instanceProperties"]["machineType"] != "n2-standard-2":
            return error(400, "invalid")
        return {"preemptionHistory": [{"preemptionRate": 0.1}, {"preemptionRate": 0.2}]}

    def _login(self, request):
        if request.method == "GET":
            assert request.headers["Metadata-Flavor"] == "Google"
        elif request.form["grant_type"] == "refresh_token":
            if request.form["refresh_token"] != "good-refresh-token":
                return Response(400, {"error": "invalid_grant", "echo": request.form["refresh_token"]})
        else:
            signed, _, signature = request.form["assertion"].encode().rpartition(b".")
            _key().public_key().verify(
                urlsafe_b64decode(signature), signed, padding.PKCS1v15(), hashes.SHA256()
            )
            claims = json.loads(urlsafe_b64decode(signed.split(b".")[1]))
            assert claims["scope"] in description.document()["auth"]["oauth2"]["scopes"]
            granted = self.grant_token()
            self.scopes[granted.body["access_token"]] = claims["scope"]
            return granted
        return self.grant_token()

    def add(self, name, labels, zone=f"{REGION}-a", **more):
        self.vms[name] = {
            "name": name,
            "zone": f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{zone}",
            "status": "RUNNING",
            "creationTimestamp": datetime.now(timezone(timedelta(hours=-8))).isoformat(
                timespec="milliseconds"
            ),
            **({"labels": labels} if labels else {}),
            **more,
        }

    def _listing(self, request, kind, vms):
        key, value = re.fullmatch(r'labels\.([\w-]+) = "(.*)"', request.query["filter"]).groups()
        matching = [vm for vm in vms if vm.get("labels", {}).get(key) == value]
        found, marker = self.page(matching, request.query.get("pageToken"))
        return found, {"kind": f"compute#{kind}", **({"nextPageToken": marker} if marker else {})}

    def _instances_aggregatedList(self, request):
        found, reply = self._listing(request, "instanceAggregatedList", self.vms.values())
        scopes = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for vm in found:
            scopes.setdefault(f"zones/{vm['zone'].split('/')[-1]}", {"instances": []})["instances"].append(vm)
        scopes |= {f"zones/{zone}": {"warning": {"code": "UNREACHABLE"}} for zone in self.unreachable_zones}
        return reply | {"items": scopes}

    def _instances_list(self, request, zone):
        here = [vm for vm in self.vms.values() if vm["zone"].endswith(zone)]
        found, reply = self._listing(request, "instanceList", here)
        return reply | ({"items": found} if found else {})

    def _instances_bulkInsert(self, request, zone):
        name, body = f"operation-{request.query['requestId']}", request.json
        if name not in self.operations:
            properties = body["instanceProperties"]
            for text in (*properties["labels"], *properties["labels"].values()):
                assert re.fullmatch(r"[a-z0-9_-]{0,63}", text), f"a label cannot hold {text}"
            if any(
                "missing" in disk["initializeParams"].get("sourceImage", "")
                for disk in properties.get("disks", [])
            ):
                return error(400, "invalid", "The referenced image resource cannot be found.")
            if self.vms.keys() & body["perInstanceProperties"].keys():
                return error(409, "alreadyExists")
            self.operations[name] = {"polls": 0, "work": (zone, body)}
        return self._zoneOperations_get(request, zone, name)

    def _zoneOperations_get(self, request, zone, operation):
        state = self.operations[operation]
        if "outcome" not in state and state["polls"] >= self.polls_until_done:
            state["outcome"] = self._create(*state["work"])
        state["polls"] += 1
        return {
            "kind": "compute#operation",
            "name": operation,
            "status": "RUNNING",
            **state.get("outcome", {}),
        }

    def _create(self, zone, body):
        room = min(int(body["count"]), self.capacity - len(self.vms), self.quota - len(self.vms))
        if self.operation_error or room < int(body.get("minCount", body["count"])):
            short = (
                (403, "QUOTA_EXCEEDED")
                if self.quota < self.capacity
                else (503, "ZONE_RESOURCE_POOL_EXHAUSTED")
            )
            status, code = self.operation_error or short
            errors = [{"code": each, "message": "no"} for each in ("VM_MIN_COUNT_NOT_REACHED", code)]
            return {"status": "DONE", "httpErrorStatusCode": status, "error": {"errors": errors}}
        properties = body["instanceProperties"]
        for name in list(body["perInstanceProperties"])[:room]:
            self.add(
                name, zone=zone, **{key: properties[key] for key in ("labels", "metadata", "scheduling")}
            )
        return {"status": "DONE"}

    def _instances_delete(self, request, zone, instance):
        if not self.vms.get(instance, {}).get("zone", "").endswith(zone):
            return error(404, "notFound")
        if self.vms[instance].get("deletionProtection"):
            return error(400, "invalid", "Resource cannot be deleted if it's protected against deletion.")
        del self.vms[instance]
        return {"kind": "compute#operation", "name": "operation-delete", "status": "RUNNING"}

    def _instances_getSerialPortOutput(self, request, zone, instance):
        return {"contents": f"{instance} boots\n"} if instance in self.vms else error(404, "notFound")

    def _machineTypes_list(self, request, zone):
        return {"kind": "compute#machineTypeList", "items": _MACHINE_TYPES}

    def _images_getFromFamily(self, request, family):
        return self._images_get(request, family)

    def _images_get(self, request, image):
        return error(404, "notFound") if "missing" in image else {"name": image, "status": "READY"}

    def _subnetworks_get(self, request, region, subnetwork):
        return error(404, "notFound") if "missing" in subnetwork else {"name": subnetwork}

    def _instanceTemplates_get(self, request, instanceTemplate):
        return {"name": instanceTemplate}
