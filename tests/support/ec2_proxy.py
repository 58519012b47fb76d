"""Stands before moto and adds what EC2 has and moto lacks: client tokens, limits, lag and faults."""

import json
import re
import time
from functools import cache
from urllib.parse import urlencode
from xml.etree import ElementTree

from botocore.validate import validate_parameters

from tests.support.moto_server import aws_session
from tests.support.stand_in import Response, StandIn, forward

_KINDS = {"DescribeInstances": "list", "RunInstances": "launch", "TerminateInstances": "terminate"}
_CATALOG_REPLIES = {}
"""moto's lists of sizes and of spot prices, by the question. They never change, and take seconds to make."""


def error(status, code, message="refused by the proxy"):
    detail = f"<Code>{code}</Code><Message>{message}</Message>"
    return Response(status, f"<Response><Errors><Error>{detail}</Error></Errors></Response>")


@cache
def api_model(service):
    return aws_session().get_service_model(service)


def service_of(request):
    """Return botocore's name for the service that the request is signed for."""
    name = re.search(r"/([^/]+)/aws4_request", request.headers["Authorization"])[1]
    return "service-quotas" if name == "servicequotas" else name


def wire_name(name, shape):
    wire = shape.serialization.get("queryName") or shape.serialization.get("name", name)
    return wire[0].upper() + wire[1:]


def assert_in_model(request):
    """Check a request against botocore's model, since moto, unlike AWS, ignores unknown parameters."""
    model = api_model(service_of(request))
    if target := request.headers.get("X-Amz-Target"):
        prefix, _, action = target.rpartition(".")
        assert prefix == model.metadata["targetPrefix"]
        assert request.headers["Content-Type"] == f"application/x-amz-json-{model.metadata['jsonVersion']}"
        validate_parameters(request.json, model.operation_model(action).input_shape)
        return
    form = request.form
    assert form.pop("Version") == model.api_version
    root = model.operation_model(form.pop("Action")).input_shape
    sent = {key.partition(".")[0] for key in form}
    assert {wire_name(name, root.members[name]) for name in root.required_members} <= sent
    for key, value in form.items():
        shape = root
        for part in key.split("."):
            if part.isdecimal():
                shape = shape.member
            elif part != "member" or model.protocol == "ec2":
                members = {wire_name(name, member): member for name, member in shape.members.items()}
                assert part in members, f"{model.service_name} has no {key}"
                shape = members[part]
        assert shape.type_name not in ("list", "structure"), f"{key} is no single value"
        assert value in (getattr(shape, "enum", None) or [value]), f"{key} cannot be {value}"


def _reply(action, content):
    """Return a query API's reply with these nested dicts and lists."""

    def xml(value):
        if isinstance(value, dict):
            return "".join(f"<{key}>{xml(inner)}</{key}>" for key, inner in value.items())
        return "".join(xml({"item": each}) for each in value) if isinstance(value, list) else str(value)

    return Response(200, xml({f"{action}Response": content}))


def _product(size, price):
    """Return an entry of the price list, which also has the prices of reservations."""

    def term(amount):
        dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{amount:.10f}"}}
        return {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}

    product = {"productFamily": "Compute Instance", "attributes": {"instanceType": size}}
    return json.dumps({"product": product, "terms": {"OnDemand": term(price), "Reserved": term(price / 2)}})


class Ec2Proxy(StandIn):
    def __init__(self, moto_url, host="127.0.0.1", port=0):
        self.capacity = {}
        """How many more can be had, by size or by `(size, subnet)`. Any other is unlimited."""
        self.quota = None
        """The most instances, of those launched through this proxy, that may be alive."""
        self.list_lag = 0.0
        """For how many seconds a new instance is missing from listings."""
        self.list_nothing = False
        self.page_size = None
        """In reservations."""
        self.expired_keys = set()
        self.prices = {"c5.large": 0.085, "c5.2xlarge": 0.34, "c7i.large": 0.08925}
        """What the Price List API, which moto lacks, says of each size. It gives two on a page."""
        self.spot_prices = None
        """Rows of size, zone, price and time, two on a page. With None, moto gives its constant price."""
        self.refused_rights = set()
        self.denied_sizes = set()
        self.vcpu_quotas = {}
        """By quota code. Any other is 10,000."""
        self.default_key = None
        """The KMS key with which the account encrypts every volume."""
        self.placement_groups = {}
        """Each one's strategy."""
        self.reservations = {}
        """Each one's description."""
        self.state_reasons = {}
        """The code of an instance's `stateReason`, by its id."""
        self._moto_url = moto_url
        self._replies = {}
        self._born = {}
        super().__init__(host, port)

    def kind(self, request):
        if target := request.headers.get("X-Amz-Target"):
            return target.rpartition(".")[2]
        action = "dry_run" if "DryRun" in request.form else request.form.get("Action")
        return _KINDS.get(action, action)

    def throttled(self):
        return error(503, "RequestLimitExceeded")

    def answer(self, request):
        if re.search(r"Credential=([^/]+)/", request.headers["Authorization"])[1] in self.expired_keys:
            self.fired["expired"] += 1
            return error(400, "RequestExpired", "Request has expired.")
        assert_in_model(request)
        # One at a time, because moto's state is not safe from its own threads.
        with self.lock:
            handler = getattr(self, f"_{self.kind(request)}", self._forward)
            return handler(request)

    def _forward(self, request, **changes):
        return forward(request, self._moto_url, body=urlencode(request.form | changes).encode())

    def _forward_once(self, request):
        question = frozenset((key, value) for key, value in request.form.items() if key != "StartTime")
        if question not in _CATALOG_REPLIES:
            _CATALOG_REPLIES[question] = self._forward(request)
        return _CATALOG_REPLIES[question]

    def _DescribeInstanceTypes(self, request):
        return self._forward_once(request)

    def _GetProducts(self, request):
        model = api_model("pricing")
        assert f"/us-east-1/{model.signing_name}/aws4_request" in request.headers["Authorization"]
        operation = model.operation_model("GetProducts")
        start = int(request.json.get("NextToken", 0))
        reply = {"PriceList": [_product(*each) for each in list(self.prices.items())[start : start + 2]]}
        reply |= {"NextToken": str(start + 2)} if start + 2 < len(self.prices) else {}
        validate_parameters(reply, operation.output_shape)
        return Response(200, reply)

    def _DescribeSpotPriceHistory(self, request):
        if self.spot_prices is None:
            return self._forward_once(request)
        start = int(request.form.get("NextToken", 0))
        items = "".join(
            f"<item><instanceType>{size}</instanceType><availabilityZone>{zone}</availabilityZone>"
            f"<spotPrice>{price}</spotPrice><timestamp>{at}</timestamp></item>"
            for size, zone, price, at in self.spot_prices[start : start + 2]
        )
        token = start + 2 if start + 2 < len(self.spot_prices) else ""
        body = f"<spotPriceHistorySet>{items}</spotPriceHistorySet><nextToken>{token}</nextToken>"
        return Response(200, f"<DescribeSpotPriceHistoryResponse>{body}</DescribeSpotPriceHistoryResponse>")

    def _GetServiceQuota(self, request):
        code = request.json["QuotaCode"]
        reply = {"Quota": {"QuotaName": "Running instances", "Value": self.vcpu_quotas.get(code, 10000.0)}}
        validate_parameters(
            reply, api_model("service-quotas").operation_model("GetServiceQuota").output_shape
        )
        return Response(200, reply)

    def _GetCallerIdentity(self, request):
        arn = "arn:aws:sts::123456789012:assumed-role/controller/i-0abc"
        return _reply("GetCallerIdentity", {"GetCallerIdentityResult": {"Arn": arn}})

    def _SimulatePrincipalPolicy(self, request):
        if request.form["PolicySourceArn"] != "arn:aws:iam::123456789012:role/controller":
            return error(404, "NoSuchEntity")
        results = [
            {
                "EvalActionName": name,
                "EvalDecision": "implicitDeny" if name in self.refused_rights else "allowed",
            }
            for key, name in request.form.items()
            if key.startswith("ActionNames.")
        ]
        return _reply(
            "SimulatePrincipalPolicy", {"SimulatePrincipalPolicyResult": {"EvaluationResults": results}}
        )

    def _GetEbsEncryptionByDefault(self, request):
        return _reply(
            "GetEbsEncryptionByDefault", {"ebsEncryptionByDefault": str(bool(self.default_key)).lower()}
        )

    def _GetEbsDefaultKmsKeyId(self, request):
        return _reply("GetEbsDefaultKmsKeyId", {"kmsKeyId": self.default_key})

    def _DescribePlacementGroups(self, request):
        name = request.form.get("GroupName.1") or request.form["GroupId.1"]
        if name not in self.placement_groups:
            return error(400, "InvalidPlacementGroup.Unknown")
        return _reply(
            "DescribePlacementGroups", {"placementGroupSet": [{"strategy": self.placement_groups[name]}]}
        )

    def _DescribeCapacityReservations(self, request):
        if (found := self.reservations.get(request.form["CapacityReservationId.1"])) is None:
            return error(400, "InvalidCapacityReservationId.NotFound")
        return _reply("DescribeCapacityReservations", {"capacityReservationSet": [found]})

    def _dry_run(self, request):
        if request.form["InstanceType"] in self.denied_sizes:
            return error(403, "UnauthorizedOperation")
        return self._forward(request)

    def _launch(self, request):
        form = request.form
        # As in EC2, a token holds only within the zone that the request names.
        token = (form.get("ClientToken"), form.get("SubnetId"))
        if token in self._replies:
            self.fired["replay"] += 1
            first, reply = self._replies[token]
            if first != form:
                return error(400, "IdempotentParameterMismatch")
            if reply:
                return reply
        self._replies[token] = (form, None)  # EC2 remembers the token of a launch that it refuses, too.
        size, least = form["InstanceType"], int(form["MinCount"])
        stock = next((key for key in ((size, form.get("SubnetId")), size) if key in self.capacity), None)
        count = int(form["MaxCount"])
        if self.quota is not None and (count := min(count, self.quota - len(self._born))) < least:
            self.fired["quota"] += 1
            return error(400, "VcpuLimitExceeded")
        if (count := min(count, self.capacity.get(stock, count))) < least:
            self.fired["sold_out"] += 1
            return error(500, "InsufficientInstanceCapacity")
        reply = self._forward(request, MinCount=count)  # moto starts only MinCount.
        if reply.status == 200:
            self._born |= dict.fromkeys(_instance_ids(reply), time.monotonic())
            if stock:
                self.capacity[stock] -= count
            self._replies[token] = (form, reply)
        return reply

    def _terminate(self, request):
        reply = self._forward(request)
        for instance_id in _instance_ids(reply):
            self._born.pop(instance_id, None)
        return reply

    def _list(self, request):
        reply = self._forward(request, **({"MaxResults": self.page_size} if self.page_size else {}))
        if reply.status != 200 or not (self.list_lag or self.list_nothing or self.state_reasons):
            return reply
        young = {id for id, born in self._born.items() if time.monotonic() - born < self.list_lag}
        root = ElementTree.fromstring(reply.body)
        reservations = root.find("{*}reservationSet")
        for instance in root.iterfind(".//{*}instancesSet/{*}item"):
            if code := self.state_reasons.get(instance.findtext("{*}instanceId")):
                instance.find("{*}stateReason/{*}code").text = code
                instance.find("{*}stateReason/{*}message").text = f"{code}: as EC2 words it"
        for reservation in list(reservations):
            if self.list_nothing or reservation.findtext(".//{*}instanceId") in young:
                self.fired["hidden"] += 1
                reservations.remove(reservation)
        return reply._replace(body=ElementTree.tostring(root, encoding="unicode"))


def _instance_ids(reply):
    return re.findall(r"<instanceId>(.*?)</instanceId>", reply.body)
