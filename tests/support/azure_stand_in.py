"""Plays Azure. Every request, and every reply but an error, must fit Azure's own SDK."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

from tests.support import azure_description as description
from tests.support.stand_in import PlayedCloud, Response

SUBSCRIPTION, GROUP, LOCATION = "12345678-1234-1234-1234-123456789abc", "hpc-nodes", "eastus"
PROVIDERS = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers"
GALLERY_IMAGE = f"{PROVIDERS}/Microsoft.Compute/galleries/hpc/images/slurm"
ROLES = {
    path.stem: json.loads(path.read_text())["Actions"]
    for path in (Path(__file__).parents[2] / "config").glob("azure*role.json")
}
PERMISSIONS = "/providers/Microsoft.Authorization/permissions"
_KINDS = {"list": "list", "list_all": "status", "create_or_update": "launch", "delete": "terminate"}


def error(status, code, message="refused by the stand-in", headers=None):
    return Response(status, {"error": {"code": code, "message": message}}, headers or {})


def _sku(name, restrictions=(), kind="virtualMachines", **capabilities):
    return {
        "resourceType": kind,
        "name": name,
        "family": f"standard{name.removeprefix('Standard_')[0]}Family",
        "locationInfo": [{"location": LOCATION, "zones": ["1", "2", "3"]}],
        "capabilities": [{"name": key, "value": str(value)} for key, value in capabilities.items()],
        "restrictions": list(restrictions),
    }


_USUAL = dict.fromkeys(("AcceleratedNetworkingEnabled", "PremiumIO", "LowPriorityCapable"), True)
_SKUS = [
    _sku("Standard_D2s_v4", vCPUs=2, vCPUsPerCore=2, MemoryGB=8, MaxResourceVolumeMB=0, **_USUAL),
    _sku("Standard_NC24ads_A100_v4", vCPUs=24, MemoryGB=220, GPUs=1, MaxResourceVolumeMB=65536),
    _sku("Standard_D2ps_v5", vCPUs=2, vCPUsPerCore=1, MemoryGB=8, CpuArchitectureType="Arm64"),
    _sku("Standard_M416s_v2", [{"type": "Location", "values": [LOCATION]}], vCPUs=416, MemoryGB=5700),
    _sku("Premium_LRS", kind="disks"),
]


def _meter(size, price, market="", product="Virtual Machines Series", since="2020-08-01"):
    """Return an item of the Retail Prices API. The SDK lacks that, so the fields are from its manual."""
    return {
        "armSkuName": f"Standard_{size}",
        "skuName": f"{size.replace('_', ' ')} {market}".strip(),
        "productName": product,
        "retailPrice": price,
        "currencyCode": "USD",
        "unitOfMeasure": "1 Hour",
        "type": "Consumption",
        "effectiveStartDate": f"{since}T00:00:00Z",
    }


_METERS = [
    _meter("D2s_v4", 0.1),
    _meter("D2s_v4", 0.02, "Spot", since="2024-02-01"),
    _meter("D2s_v4", 0.03, "Spot", since="2024-01-01"),
    _meter("D2s_v4", 0.04, "Spot", since="2999-01-01"),
    _meter("D2s_v4", 0.019, "Low Priority"),
    _meter("D2s_v4", 0.19, product="Virtual Machines Dsv4 Series Windows"),
    _meter("D2s_v4", 0.18, product="Dsv4 Series Cloud Services"),
    _meter("D2ps_v5", 0.077),
    _meter("NC24ads_A100_v4", 3.673),
]


class AzureStandIn(PlayedCloud):
    def __init__(self):
        self.statuses = {}
        self.interfaces = {}
        self.disks = set()
        self.reserved = False
        """Whether interfaces that have no VM are still held for it."""
        self.fail_late = False
        """Whether a lack of capacity shows only after the launch was accepted."""
        self.skus = list(_SKUS)
        self.image = {"hyperVGeneration": "V2"}
        """The properties of every image."""
        self.version = {"publishingProfile": {"targetRegions": [{"name": "East US"}]}}
        self.placement = {"location": LOCATION}
        """The description of every placement group, scale set and availability set."""
        self.orchestration = "Flexible"
        self.reservations = {}
        """The capacity of each reservation, by size and zone."""
        self.allocated = []
        """The ids of the VMs that a reservation shows."""
        self.usages = {
            "cores": 1000,
            "lowPriorityCores": 1000,
            "standardDFamily": 1000,
            "virtualMachines": 25000,
        }
        self.hidden = set()
        """The VMs that the subscription's list leaves out."""
        self.not_actions = []
        """The actions that are taken out of the shipped roles."""
        self._ends_with_vm = {}
        super().__init__()

    def add_sku(self, name, restrictions=(), **capabilities):
        self.skus.append(_sku(name, restrictions, vCPUs=2, MemoryGB=8, **_USUAL | capabilities))

    def set_security(self, security_type):
        self.image["features"] = [{"name": "SecurityType", "value": security_type}]

    @property
    def environment(self):
        """The variables for a managed identity. Those that are None would choose another login."""
        others = (
            "AZURE_CLIENT_SECRET AZURE_FEDERATED_TOKEN_FILE AZURE_CLIENT_CERTIFICATE_PATH AZURE_CLIENT_ID"
        )
        unset = dict.fromkeys([*others.split(), "IDENTITY_ENDPOINT", "MSI_ENDPOINT"])
        return unset | {"AZURE_POD_IDENTITY_AUTHORITY_HOST": self.url}

    def kind(self, request):
        if request.path == "/api/retail/prices":
            return "prices"
        if request.path.endswith(PERMISSIONS):
            return "permissions"
        if request.path.endswith(("/token", ".log")):
            return "login" if request.path.endswith("/token") else "blob"
        operation = description.find_operation(request)[0]
        return _KINDS.get(operation.removeprefix("virtual_machines_"), operation)

    def throttled(self):
        return error(429, "OperationNotAllowed", "too many requests", {"Retry-After": "7"})

    def route(self, request):
        if self.kind(request) == "login":
            return self._login(request)
        if self.kind(request) == "prices":
            return self._prices(request)
        if self.kind(request) == "blob":
            assert request.query == {"sig": "a+b"} and "Authorization" not in request.headers
            return Response(200, f"{request.path[1:-4]} boots")
        if self.kind(request) == "permissions":
            return self._permissions(request)
        description.check_request(request)
        if not self.is_authorized(request):
            return error(401, "ExpiredAuthenticationToken")
        operation, in_path = description.find_operation(request)
        assert (
            in_path.pop("subscription_id") == SUBSCRIPTION
            and in_path.pop("resource_group_name", GROUP) == GROUP
        )
        if "missing" in request.path:
            return error(404, "ResourceNotFound")
        reply = getattr(self, f"_{operation}", lambda *_, **__: {"name": "found"})(request, **in_path)
        if isinstance(reply, Response):
            return reply
        description.check_reply(operation, reply)
        return Response(200, reply)

    def _prices(self, request):
        assert "Authorization" not in request.headers
        assert dict(re.findall(r"(\w+) eq '(.*?)'", request.query["$filter"])) == {
            "serviceName": "Virtual Machines",
            "armRegionName": LOCATION,
            "priceType": "Consumption",
        }
        found, marker = self.page(_METERS, request.query.get("$skip"))
        link = f"https://prices.azure.com:443{request.path}?{urlencode(request.query | {'$skip': marker})}"
        return Response(200, {"Items": found, "NextPageLink": marker and link})

    def _permissions(self, request):
        """Answer as if the shipped roles were assigned as the manual says.

        Azure describes this call for a resource group and for a resource, and not for a subscription.
        """
        assert self.is_authorized(request) and request.query == {"api-version": "2022-04-01"}
        scope = re.fullmatch(
            rf"/subscriptions/[^/]+/resourceGroups/[^/]+(/providers/.+)?{PERMISSIONS}", request.path
        )
        assert scope, f"Azure has no operation GET {request.path}"
        roles = ["azure-subscription-role", "azure-linked-role" if scope[1] else "azure-role"]
        given = [{"actions": ROLES[role], "notActions": self.not_actions} for role in roles]
        return Response(200, {"value": given})

    def _login(self, request):
        assert request.headers["Metadata"] == "true" and request.query["resource"] == self.url
        granted = self.grant_token().body
        return Response(200, granted | {"expires_in": str(granted["expires_in"])})

    def add(self, name, tags, location=LOCATION, zones=None, **properties):
        self.vms[name] = {
            "id": f"{PROVIDERS}/Microsoft.Compute/virtualMachines/{name}",
            "name": name,
            "location": location,
            "properties": {
                "timeCreated": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0+00:00"),
                **properties,
            },
            **{key: value for key, value in {"tags": tags, "zones": zones}.items() if value},
        }
        self.set_state(name, "Succeeded", "PowerState/running")

    def set_state(self, name, provisioning, *codes, message=None):
        self.vms[name]["properties"]["provisioningState"] = provisioning
        self.statuses[name] = [{"code": code} for code in codes]
        if message:
            self.statuses[name][0]["message"] = message

    def _paged(self, request, items):
        found, marker = self.page(list(items), request.query.get("$skiptoken"))
        link = (
            f"https://management.azure.com{request.path}?{urlencode(request.query | {'$skiptoken': marker})}"
        )
        return {"value": found, **({"nextLink": link} if marker else {})}

    def _virtual_machines_list(self, request):
        return self._paged(request, self.vms.values())

    def _virtual_machines_list_all(self, request):
        assert request.query["statusOnly"] == "true"
        # The subscription's list spells the group in capitals.
        views = (
            {
                "id": vm["id"].replace(GROUP, GROUP.upper()),
                "properties": {"instanceView": {"statuses": self.statuses[name]}},
            }
            for name, vm in self.vms.items()
            if name not in self.hidden
        )
        return self._paged(request, views)

    def _virtual_machines_get(self, request, vm_name):
        if not (vm := self.vms.get(vm_name)):
            return error(404, "ResourceNotFound")
        view = {"instanceView": {"statuses": self.statuses[vm_name]}} if "$expand" in request.query else {}
        return vm | {"properties": vm["properties"] | view}

    def _virtual_machines_create_or_update(self, request, vm_name):
        body, properties = request.json, request.json["properties"]
        if vm_name in self.vms:
            assert request.headers["If-None-Match"] == "*", "this would change a VM that exists"
            return error(412, "PreconditionFailed")
        if "missing" in str(properties["storageProfile"]["imageReference"]):
            return error(404, "PlatformImageNotFound")
        demanded = {feature["value"] for feature in self.image.get("features", [])}
        declared = properties.get("securityProfile", {}).get("securityType")
        if demanded & {"TrustedLaunch", "ConfidentialVM"} - {declared}:
            return error(400, "BadRequest", "the image supports only another security type")
        if len(self.vms) >= self.quota:
            return error(
                409, "OperationNotAllowed", "it results in exceeding approved Total Regional Cores quota"
            )
        (interface,) = properties["networkProfile"]["networkInterfaceConfigurations"]
        nic = f"{interface['name']}-1a2b"
        path = f"{PROVIDERS}/Microsoft.Network/networkInterfaces/{nic}"
        self.interfaces[nic] = {
            "id": path,
            "name": nic,
            "location": LOCATION,
            "tags": interface["tags"],
            "properties": {},
        }
        # The worst that Azure might do is to leave that interface behind.
        if (sold_out := len(self.vms) >= self.capacity) and not self.fail_late:
            return error(409, "SkuNotAvailable")
        kept = {
            key: properties[key]
            for key in ("priority", "hardwareProfile", "capacityReservation")
            if key in properties
        }
        self.add(vm_name, body["tags"], zones=body.get("zones"), **kept)
        self.interfaces[nic]["properties"]["virtualMachine"] = {"id": self.vms[vm_name]["id"]}
        self.disks.add(vm_name)
        parts = {nic: interface["properties"], vm_name: properties["storageProfile"]["osDisk"]}
        self._ends_with_vm[vm_name] = {name for name in parts if parts[name].get("deleteOption") == "Delete"}
        reply = self.vms[vm_name] | {
            "properties": self.vms[vm_name]["properties"] | {"provisioningState": "Creating"}
        }
        if sold_out:
            self.set_state(vm_name, "Failed", "ProvisioningState/failed/ZonalAllocationFailed")
        return reply

    def _virtual_machines_delete(self, request, vm_name):
        if not self.vms.pop(vm_name, None):
            return Response(204)
        for name in self._ends_with_vm.pop(vm_name, ()):
            self.interfaces.pop(name, None)
            self.disks.discard(name)
        return Response(202)

    def _virtual_machines_retrieve_boot_diagnostics_data(self, request, vm_name):
        link = {"serialConsoleLogBlobUri": f"{self.url}/{vm_name}.log?sig=a%2Bb"}
        return link if vm_name in self.vms else error(404, "ResourceNotFound")

    def _network_interfaces_list(self, request):
        return self._paged(request, self.interfaces.values())

    def _network_interfaces_delete(self, request, network_interface_name):
        if self.reserved:
            return error(400, "NicReservedForAnotherVm")
        del self.interfaces[network_interface_name]
        return Response(202)

    def _resource_skus_list(self, request):
        return self._paged(
            request, self.skus if request.query["$filter"] == f"location eq '{LOCATION}'" else []
        )

    def _virtual_machine_images_list(self, request, **_):
        return [{"name": name, "location": LOCATION} for name in ("1.9.0", "1.10.0")]

    def _images_get(self, request, **_):
        return {"properties": {key: value for key, value in self.image.items() if key != "features"}}

    def _gallery_images_get(self, request, **_):
        return {"properties": self.image}

    _virtual_machine_images_get = _gallery_images_get
    _community_gallery_images_get = _shared_gallery_images_get = _gallery_images_get

    def _gallery_image_versions_get(self, request, **_):
        return {"properties": self.version}

    def _proximity_placement_groups_get(self, request, **_):
        return self.placement

    _availability_sets_get = _proximity_placement_groups_get

    def _virtual_machine_scale_sets_get(self, request, **_):
        return self.placement | {"properties": {"orchestrationMode": self.orchestration}}

    def _capacity_reservations_list_by_capacity_reservation_group(self, request, **_):
        listed = (
            {"name": f"{size}-{zone}", "sku": {"name": size, "capacity": capacity}, "zones": [zone]}
            for (size, zone), capacity in self.reservations.items()
        )
        return self._paged(request, listed)

    def _capacity_reservations_get(self, request, capacity_reservation_name, **_):
        assert request.query["$expand"] == "instanceView"
        use = {
            "currentCapacity": self.reservations[tuple(capacity_reservation_name.split("-"))],
            "virtualMachinesAllocated": [{"id": id.upper()} for id in self.allocated],
        }
        return {"properties": {"instanceView": {"utilizationInfo": use}}}

    def _usage_list(self, request, location):
        listed = (
            {"name": {"value": name, "localizedValue": name}, "limit": limit, "unit": "Count"}
            for name, limit in self.usages.items()
        )
        return self._paged(request, listed)
