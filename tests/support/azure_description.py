"""Holds requests and replies to Azure's Python SDK: its request builders and its models."""

import enum
import inspect
import re
import typing
from datetime import datetime
from functools import cache
from importlib import import_module
from urllib.parse import parse_qsl, urlsplit

# The operations that the stand-in plays: the SDK, and the models of the request's and the reply's body.
OPERATIONS = {
    "virtual_machines_list": ("compute", None, "VirtualMachine[]"),
    "virtual_machines_list_all": ("compute", None, "VirtualMachine[]"),
    "virtual_machines_create_or_update": ("compute", "VirtualMachine", "VirtualMachine"),
    "virtual_machines_get": ("compute", None, "VirtualMachine"),
    "virtual_machines_delete": ("compute", None, None),
    "virtual_machines_retrieve_boot_diagnostics_data": ("compute", None, "RetrieveBootDiagnosticsDataResult"),
    "resource_skus_list": ("compute", None, "ResourceSku[]"),
    "images_get": ("compute", None, "Image"),
    "gallery_images_get": ("compute", None, "GalleryImage"),
    "virtual_machine_images_list": ("compute", None, "VirtualMachineImageResource"),
    "virtual_machine_images_get": ("compute", None, "VirtualMachineImage"),
    "gallery_image_versions_get": ("compute", None, "GalleryImageVersion"),
    "community_gallery_images_get": ("compute", None, "CommunityGalleryImage"),
    "shared_gallery_images_get": ("compute", None, "SharedGalleryImage"),
    "proximity_placement_groups_get": ("compute", None, "ProximityPlacementGroup"),
    "availability_sets_get": ("compute", None, "AvailabilitySet"),
    "virtual_machine_scale_sets_get": ("compute", None, "VirtualMachineScaleSet"),
    "capacity_reservations_list_by_capacity_reservation_group": ("compute", None, "CapacityReservation[]"),
    "capacity_reservations_get": ("compute", None, "CapacityReservation"),
    "usage_list": ("compute", None, "Usage[]"),
    "network_interfaces_list": ("network", None, "NetworkInterface[]"),
    "network_interfaces_delete": ("network", None, None),
    "network_security_groups_get": ("network", None, "NetworkSecurityGroup"),
    "subnets_get": ("network", None, "Subnet"),
}


@cache
def _route(operation):
    """The SDK's own request for an operation, with every option set, as a method, a pattern and a query."""
    module = import_module(f"azure.mgmt.{OPERATIONS[operation][0]}.operations._operations")
    build = getattr(module, f"build_{operation}_request")
    samples = {"force_deletion": True, "top": 1, "sas_uri_expiration_time_in_minutes": 1}
    parameters = inspect.signature(build).parameters.keys() - {"kwargs", "etag", "match_condition"}
    built = build(**{name: samples.get(name, f"~{name}~") for name in parameters})
    url = urlsplit(built.url)
    pattern = re.compile(re.sub(r"~(\w+)~", r"(?P<\1>[^/]+)", url.path))
    return built.method, pattern, dict(parse_qsl(url.query))


def find_operation(request):
    for operation in OPERATIONS:
        method, pattern, _ = _route(operation)
        if method == request.method and (match := pattern.fullmatch(request.path)):
            return operation, match.groupdict()
    raise AssertionError(f"Azure has no operation {request.method} {request.path}")


def check_request(request):
    operation, _ = find_operation(request)
    sdk, model, _ = OPERATIONS[operation]
    known = _route(operation)[2]
    assert request.query["api-version"] == known["api-version"], f"the SDK describes {known['api-version']}"
    assert request.query.keys() <= {*known, "$skiptoken"}, f"{operation} takes only {list(known)}"
    assert bool(request.body) == bool(model), f"{operation}: a body is missing, or unwanted"
    if model:
        check(request.json, getattr(_models(sdk), model), "request", writing=True)


def check_reply(operation, body):
    sdk, _, model = OPERATIONS[operation]
    if model.endswith("[]"):
        assert body.keys() <= {"value", "nextLink"}
        body = body["value"]
    for item in body if isinstance(body, list) else [body]:
        check(item, getattr(_models(sdk), model.removesuffix("[]")), "reply")


def _models(sdk):
    return import_module(f"azure.mgmt.{sdk}.models")


@cache
def _fields(model):
    hints = typing.get_type_hints(model, localns={"_models": _models(model.__module__.split(".")[2])})
    model()  # The first instance fills in the table below.
    return {
        field._rest_name: (hints[name], field._visibility)
        for name, field in model._attr_to_rest_field.items()
    }


def check(value, kind, place, writing=False):
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        # The SDK lets any text pass for a member of an enumeration. We take only the members.
        check(value, [choice for choice in inner if choice is not type(None)][-1], place, writing)
    elif origin in (list, dict):
        assert isinstance(value, origin), f"{place} must be a {origin.__name__}"
        for item in value.values() if origin is dict else value:
            check(item, inner[-1], f"{place}[]", writing)
    elif origin is typing.Literal:
        assert value in inner, f"{place} cannot be {value}"
    elif kind is datetime:
        datetime.fromisoformat(value)
    elif issubclass(kind, enum.Enum):
        # Azure stopped adding to its list of sizes.
        assert place.endswith("vmSize") or value in [member.value for member in kind], (
            f"{place} cannot be {value}"
        )
    elif kind in (str, int, float, bool):
        assert type(value) is kind or (kind is float and type(value) is int), (
            f"{place} must be {kind.__name__}"
        )
    else:
        _check_model(value, kind, place, writing)


def _check_model(value, model, place, writing):
    fields = _fields(model)
    for key, item in value.items():
        assert key in fields, f"{place} has no field {key}"
        assert not writing or "create" in fields[key][1], f"{place}.{key} is read-only"
        check(item, fields[key][0], f"{place}.{key}", writing)
    for key, (kind, _) in fields.items():
        assert not writing or key in value or type(None) in typing.get_args(kind), f"{place} needs {key}"
