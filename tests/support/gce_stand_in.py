"""Plays Compute Engine. Every request, and every reply but an error, must fit Google's own description."""

import json
import re
import uuid
from base64 import urlsafe_b64decode
from datetime import datetime, timedelta, timezone
from functools import cache

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from nodemanager.model.vms import CLUSTER_TAG
from tests.support import gce_description as description
from tests.support.stand_in import PlayedCloud, Response

PROJECT, REGION = "test-project", "us-central1"
_KINDS = {"aggregatedList": "list", "bulkInsert": "launch", "delete": "terminate"}
_PERMISSION_NAMES = {
    "compute.instances.aggregatedList": "compute.instances.list",
    "compute.instances.bulkInsert": "compute.instances.create",
    "compute.regionInstanceTemplates.get": "compute.instanceTemplates.get",
}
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


def permissions(request):
    """The permissions in the project that a request needs, by Google's IAM reference."""
    name = description.find_method(request)[0]["id"]
    if not name.startswith("compute."):
        return set()
    needed = {_PERMISSION_NAMES.get(name, name)}
    if name == "compute.instances.bulkInsert":
        properties = request.json["instanceProperties"]
        interfaces = properties.get("networkInterfaces", [])
        wanted = {
            "disks.create": True,
            "disks.setLabels": "disks" in properties,
            "images.useReadOnly": True,
            "instanceTemplates.useReadOnly": "sourceInstanceTemplate" in request.json,
            "instances.setLabels": "labels" in properties,
            "instances.setMetadata": "metadata" in properties,
            "instances.setServiceAccount": "serviceAccounts" in properties,
            "instances.setTags": "tags" in properties,
            "resourcePolicies.use": "resourcePolicies" in properties,
            "subnetworks.use": True,
            "subnetworks.useExternalIp": any("accessConfigs" in each for each in interfaces),
        }
        needed |= {f"compute.{permission}" for permission, is_wanted in wanted.items() if is_wanted}
    return needed


def _now():
    return datetime.now(timezone(timedelta(hours=-8))).isoformat(timespec="milliseconds")


def _decoded(part):
    return urlsafe_b64decode(part + b"==")


@cache
def _key():
    return rsa.generate_private_key(65537, 2048)


class GceStandIn(PlayedCloud):
    def __init__(self, **server):
        self.unreachable_zones = []
        self.operation_error = None
        """The HTTP status, and the code and message of the cause, with which the next launches fail."""
        self.hides_causes = False
        """Whether a failed launch has its cause only in the operations of its single VMs."""
        self.polls_until_done = 1
        self.operations = {}
        self.zone_operations = []
        """The inserts of single VMs, and what Google did to VMs by itself."""
        self.lacking = set()
        """The permissions that the caller does not have."""
        self.absent = set()
        """Pairs of a zone and a machine type or accelerator type that it does not have."""
        self.image = {"architecture": "X86_64", "guestOsFeatures": [{"type": "GVNIC"}]}
        self.template = {}
        self.policy = {"groupPlacementPolicy": {"collocation": "COLLOCATED"}}
        self.reservations = {}
        """By zone and name."""
        self.quotas = {"INSTANCES": 1000, "N2_CPUS": 10_000}
        self.project_quotas = {}
        self.scopes = {}
        """The scope of each token that was given for a service account's key."""
        super().__init__(**server)

    def service_account_key(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return {
            "type": "service_account",
            "client_email": f"daemon@{PROJECT}.iam.gserviceaccount.com",
            "private_key": _key().private_bytes(*form).decode(),
            "token_uri": f"{self.url}/token",
        }

    def kind(self, request):
        if request.path.endswith(("/token", ":generateAccessToken")) or "computeMetadata" in request.path:
            return "login"
        name = description.find_method(request)[0]["id"]
        if name == "compute.instances.list" and CLUSTER_TAG in request.query["filter"]:
            return "list"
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
        if self.scopes.get(request.headers["Authorization"].split()[1]) not in (None, *method["scopes"]):
            return error(403, "insufficientPermissions")
        if lacking := permissions(request) & self.lacking:
            return error(403, "forbidden", f"Required '{min(lacking)}' permission")
        assert in_path.pop("project", PROJECT) == PROJECT or method["id"] == "compute.reservations.get"
        name = method["id"].partition(".")[2].replace(".", "_")
        reply = getattr(self, f"_{name}")(request, **in_path)
        if isinstance(reply, Response):
            return reply
        description.check(reply, method["response"], "reply", api=description.api_of(method))
        return Response(200, reply)

    def _services_skus_list(self, request, parent):
        found, marker = self.page(_SKUS, request.query.get("pageToken"))
        return {"skus": found, "nextPageToken": marker or ""}

    def _projects_testIamPermissions(self, request, resource):
        held = [name for name in request.json["permissions"] if name not in self.lacking]
        return {"permissions": held} if held else {}

    _projects_serviceAccounts_testIamPermissions = _projects_testIamPermissions

    def _advice_capacityHistory(self, request, region):
        if request.json["instanceProperties"]["machineType"] != "n2-standard-2":
            return error(400, "invalid")
        return {"preemptionHistory": [{"preemptionRate": 0.1}, {"preemptionRate": 0.2}]}

    def _login(self, request):
        if "computeMetadata" in request.path:
            assert request.headers["Metadata-Flavor"] == "Google"
            return self.grant_token() if request.path.endswith("/token") else Response(200, {"email": "a@b"})
        if request.path.endswith(":generateAccessToken"):
            assert self.is_authorized(request)
            self.tokens.clear()  # The caller's own token is no good for Compute Engine.
            token = self.grant_token().body["access_token"]
            return Response(200, {"accessToken": token, "expireTime": "2099-01-01T00:00:00Z"})
        if secret := request.form.get("refresh_token") or request.form.get("subject_token"):
            if "good-" not in secret:
                return Response(400, {"error": "invalid_grant", "error_description": f"{secret} is revoked"})
            return self.grant_token()
        signed, _, signature = request.form["assertion"].encode().rpartition(b".")
        _key().public_key().verify(_decoded(signature), signed, padding.PKCS1v15(), hashes.SHA256())
        granted = self.grant_token()
        self.scopes[granted.body["access_token"]] = json.loads(_decoded(signed.split(b".")[1]))["scope"]
        return granted

    def stop_vm(self, name, event, message):
        """Stop a VM as Google does by itself, such as for the event `hostError`."""
        vm = self.vms[name]
        vm["status"] = "TERMINATED"
        self.zone_operations.append(
            {
                "operationType": f"compute.instances.{event}",
                "zone": vm["zone"],
                "targetId": vm["id"],
                "insertTime": _now(),
                "statusMessage": message,
            }
        )

    def reserve(self, zone, name, size, count, **more):
        self.reservations[zone, name] = {
            "status": "READY",
            "specificReservationRequired": True,
            "specificReservation": {"count": str(count), "instanceProperties": {"machineType": size}},
            **more,
        }

    def add(self, name, labels, zone=f"{REGION}-a", **more):
        self.vms[name] = {
            "name": name,
            "zone": f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{zone}",
            "status": "RUNNING",
            "id": str(uuid.uuid4().int >> 65),
            "creationTimestamp": _now(),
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
        if zone in self.unreachable_zones:
            return reply | {"warning": {"code": "UNREACHABLE"}}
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
            if (zone, size := properties["machineType"]) in self.absent:
                return error(
                    400, "invalid", f"Machine type with name '{size}' does not exist in zone '{zone}'."
                )
            if self.vms.keys() & body["perInstanceProperties"].keys():
                return error(409, "alreadyExists")
            self.operations[name] = {"polls": 0, "work": (zone, body)}
        return self._zoneOperations_get(request, zone, name)

    def _zoneOperations_get(self, request, zone, operation):
        state = self.operations[operation]
        if "outcome" not in state and state["polls"] >= self.polls_until_done:
            state["outcome"] = self._create(operation, *state["work"])
        state["polls"] += 1
        return {
            "kind": "compute#operation",
            "name": operation,
            "operationGroupId": operation,
            "status": "RUNNING",
            **state.get("outcome", {}),
        }

    def _zoneOperations_list(self, request, zone):
        text = request.query["filter"]
        terms = [re.fullmatch(r'\((\w+) = "(.*)"\)', term).groups() for term in re.split(" AND | OR ", text)]
        combine = any if " OR " in text else all
        here = [each for each in self.zone_operations if each["zone"].endswith(zone)]
        found = [each for each in here if combine(each.get(key) == value for key, value in terms)]
        return {"kind": "compute#operationList", "items": found}

    def _create(self, operation, zone, body):
        properties = body["instanceProperties"]
        room, shortage = min(self._limits(zone, properties))
        if failure := self.operation_error or (room < int(body.get("minCount", body["count"])) and shortage):
            return self._fail(operation, zone, *failure)
        for name in list(body["perInstanceProperties"])[: min(room, int(body["count"]))]:
            kept = ("labels", "metadata", "scheduling", "machineType", "reservationAffinity")
            self.add(name, zone=zone, **{key: properties[key] for key in kept if key in properties})
        return {"status": "DONE"}

    def _limits(self, zone, properties):
        """Yield how many more VMs each limit allows, with the failure of a launch that needs more."""
        yield self.capacity - len(self.vms), (503, "ZONE_RESOURCE_POOL_EXHAUSTED", "no")
        yield self.quota - len(self.vms), (403, "QUOTA_EXCEEDED", "no")
        affinity = properties.get("reservationAffinity", {})
        for name in affinity.get("values", []):
            if reservation := self.reservations.get((zone, name.split("/")[-1])):
                used = sum(vm.get("reservationAffinity") == affinity for vm in self.vms.values())
                room = int(reservation["specificReservation"]["count"]) - used
                words = "does not have available resources for the request."
            else:
                room, words = 0, "does not exist."
            yield room, (412, "CONDITION_NOT_MET", f"Specified reservation '{name}' {words}")

    def _fail(self, operation, zone, status, code, message):
        errors = [{"code": "VM_MIN_COUNT_NOT_REACHED", "message": "Too few VMs could be created."}]
        cause = {"code": code, "message": message}
        insert = {"operationType": "insert", "operationGroupId": operation, "zone": zone}
        self.zone_operations.append(insert | {"error": {"errors": [cause]}})
        status, errors = (503, errors) if self.hides_causes else (status, [*errors, cause])
        return {"status": "DONE", "httpErrorStatusCode": status, "error": {"errors": errors}}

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
        here = [kind for kind in _MACHINE_TYPES if (zone, kind["name"]) not in self.absent]
        return {"kind": "compute#machineTypeList", "items": here}

    def _acceleratorTypes_get(self, request, zone, acceleratorType):
        return error(404, "notFound") if (zone, acceleratorType) in self.absent else {"name": acceleratorType}

    def _images_getFromFamily(self, request, family):
        return self._images_get(request, family)

    def _images_get(self, request, image):
        return error(404, "notFound") if "missing" in image else {"status": "READY", **self.image}

    def _subnetworks_get(self, request, region, subnetwork):
        return error(404, "notFound") if "missing" in subnetwork else {"name": subnetwork}

    def _instanceTemplates_get(self, request, instanceTemplate, region=None):
        return error(404, "notFound") if "missing" in instanceTemplate else {"properties": self.template}

    _regionInstanceTemplates_get = _instanceTemplates_get

    def _resourcePolicies_get(self, request, region, resourcePolicy):
        return error(404, "notFound") if "missing" in resourcePolicy else {"status": "READY", **self.policy}

    def _reservations_get(self, request, zone, reservation):
        return self.reservations.get((zone, reservation)) or error(404, "notFound")

    def _regions_get(self, request, region):
        zones = [
            f"https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{region}-{z}" for z in "abcf"
        ]
        return {"zones": zones, "quotas": _quotas(self.quotas)}

    def _projects_get(self, request):
        return {"quotas": _quotas(self.project_quotas)}


def _quotas(limits):
    return [{"metric": metric, "limit": limit, "usage": 0} for metric, limit in limits.items()]
