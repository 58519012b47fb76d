"""Holds requests and replies to Compute Engine's discovery document, as Google's client library ships it."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_TYPES = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


@cache
def document(api="compute"):
    library = Path(find_spec("googleapiclient").origin).parent
    return json.loads((library / f"discovery_cache/documents/{api}.v1.json").read_bytes())


_RESOURCES = (
    "acceleratorTypes advice images instanceTemplates instances machineTypes projects "
    "regionInstanceTemplates regions reservations resourcePolicies subnetworks zoneOperations"
)
_OTHER_APIS = {
    "cloudbilling.services.skus.list": r"/v1/(?P<parent>services/[^/]+)/skus",
    "cloudresourcemanager.projects.testIamPermissions": r"/v1/projects/(?P<resource>[^/]+):\w+Permissions",
    "iam.projects.serviceAccounts.testIamPermissions": r"/v1/(?P<resource>projects/.+):testIamPermissions",
}


def _method(method_id):
    api, *resources, name = method_id.split(".")
    found = document(api)
    for resource in resources:
        found = found["resources"][resource]
    return found["methods"][name]


def api_of(method):
    return method["id"].partition(".")[0]


@cache
def _routes():
    return [
        (re.compile(re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", f"/compute/v1/{method['path']}")), method)
        for name in _RESOURCES.split()
        for method in document()["resources"][name]["methods"].values()
    ] + [(re.compile(pattern), _method(method_id)) for method_id, pattern in _OTHER_APIS.items()]


def find_method(request):
    """The method that a request calls, and the parameters in its path."""
    for pattern, method in _routes():
        if method["httpMethod"] == request.method and (match := pattern.fullmatch(request.path)):
            return method, match.groupdict()
    raise AssertionError(f"Google has no method {request.method} {request.path}")


def check_request(request):
    method, in_path = find_method(request)
    for name, value in (in_path | request.query).items():
        assert name in method["parameters"], f"{method['id']} has no parameter {name}"
        assert re.fullmatch(method["parameters"][name].get("pattern", ".*"), value), f"bad {name}: {value}"
    assert bool(request.body) == ("request" in method), f"{method['id']}: a body is missing, or unwanted"
    if request.body:
        check(request.json, method["request"], "request", writing=True, api=api_of(method))


def check(value, schema, place, writing=False, api="compute"):
    schema = document(api)["schemas"][schema["$ref"]] if "$ref" in schema else schema
    assert isinstance(value, _TYPES[schema["type"]]), f"{place} must be of type {schema['type']}"
    assert value in schema.get("enum", [value]), f"{place} cannot be {value}"
    if schema.get("format") in ("int64", "uint64"):
        assert value.isdecimal(), f"{place} must be digits"
    if isinstance(value, list):
        for item in value:
            check(item, schema["items"], f"{place}[]", writing, api)
    if isinstance(value, dict):
        for key, inner in value.items():
            field = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            assert field, f"{place} has no field {key}"
            assert not (writing and field.get("readOnly")), f"{place}.{key} is output only"
            check(inner, field, f"{place}.{key}", writing, api)
