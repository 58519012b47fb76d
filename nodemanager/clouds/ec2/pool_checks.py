"""What `doctor` asks EC2 about one pool: its image, subnets, sizes, placement group and reservation."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from xml.etree.ElementTree import Element

from nodemanager.clouds import checks
from nodemanager.clouds.checks import Obstacle, attempt
from nodemanager.clouds.ec2 import Ec2Launch, Ec2Placement
from nodemanager.clouds.ec2.api import Ec2Api, child, text
from nodemanager.clouds.ec2.catalog import InstanceType
from nodemanager.clouds.ec2.launch_request import template_reference
from nodemanager.clouds.replies import parsing
from nodemanager.model.errors import CloudError, Denied, Throttled
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import counted, offer_name, some_of

MOST_DRY_RUNS = 30
_DRY_RUN_TRIES = 6
_GRANT = "grant what config/ec2-policy.json lists"

Choice = tuple[OfferKey, str]
"""An offer, and the subnet in which it would be launched."""


def describe_image(api: Ec2Api, image: str) -> Element:
    found = api.call("DescribeImages", {"ImageId": [image]}).find("imagesSet/item")
    if found is None or found.findtext("imageState") != "available":
        raise Denied(f"image {image} is not available in {api.services.ec2.region}")
    return found


class PoolChecks:
    """The checks of one pool. The later ones use the image and the zones that the earlier ones found."""

    def __init__(self, api: Ec2Api, pool: str, launch: Ec2Launch, offers: Sequence[OfferKey]) -> None:
        self._api, self._pool, self._launch, self._offers = api, pool, launch, offers
        self._image: Element | None = None
        self._zones: dict[str, str] = {}
        """The availability zone of each subnet."""
        self._choices = [(offer, subnet) for offer in offers for subnet in launch.zone_names()]
        """What may be launched, as far as the checks so far can tell."""
        self._broken: set[str] = set()
        """The subnets in which a dry run would only repeat an error that has been found."""

    def run(
        self,
        instance_types: Callable[[], Mapping[str, InstanceType]],
        dry_run: Callable[[OfferKey, str], None],
    ) -> Iterator[Finding]:
        launch, region = self._launch, self._api.services.ec2.region
        yield self._noting(self._check_image())
        for subnet in launch.subnets:
            cure = f"list subnets of {region} that have free addresses under `launch.subnets`"
            yield self._attempt("subnet", cure, partial(self._check_subnet, subnet), subnet)
        if launch.placement:
            cure = "set `launch.placement` to a cluster placement group, and list one zone's `launch.subnets`"
            yield self._attempt("placement", cure, partial(self._check_placement, launch.placement))
            if launch.placement.efa:
                yield self._check_efa_rules()
        if launch.reservation and not launch.reservation.startswith("arn:"):
            cure = "give the pool the reservation's id, size, zone and kind (`launch.capacity_block`)"
            yield self._attempt("reservation", cure, self._check_reservation)
        if self._choices:
            yield self._check_sizes(instance_types)
        self._choices = [(offer, subnet) for offer, subnet in self._choices if subnet not in self._broken]
        if self._choices:
            yield self._check_launches(dry_run)

    def _noting(self, finding: Finding, subnet: str | None = None) -> Finding:
        """Note where an error stops launches: in one subnet, or else in all."""
        if finding.level is Level.ERROR:
            self._broken.update([subnet] if subnet else self._launch.zone_names())
        return finding

    def _attempt(self, thing: str, cure: str, check: Callable[[], str], subnet: str | None = None) -> Finding:
        return self._noting(attempt(f"{thing} of pool {self._pool}", f"{cure}, or {_GRANT}", check), subnet)

    def _check_image(self) -> Finding:
        subject = f"image of pool {self._pool}"
        try:
            image = self._launch.image or self._image_of_template()
            if image.startswith("resolve:"):
                return Finding(Level.OK, subject, f"EC2 looks up {image} at each launch")
            self._image = describe_image(self._api, image)
        except CloudError as error:
            cure = f"set `launch.image` to an AMI of this region, or {_GRANT}"
            return Finding(Level.ERROR, subject, str(error), cure)
        if self._image.find("blockDeviceMapping/item/ebs[deleteOnTermination='false']") is not None:
            cure = "register the image with DeleteOnTermination, or for its root volume set `launch.disk`"
            return Finding(
                Level.WARNING, subject, f"a volume of {image} outlives each VM, and is billed", cure
            )
        return Finding(Level.OK, subject, f"{image} is available")

    def _image_of_template(self) -> str:
        question = template_reference(self._launch.launch_template or "")
        version = {"LaunchTemplateVersion": [self._launch.launch_template_version]}
        reply = self._api.call("DescribeLaunchTemplateVersions", {**question, **version})
        if not (image := reply.findtext(".//launchTemplateData/imageId")):
            raise Denied(f"launch template {self._launch.launch_template} names no image")
        return image

    def _check_subnet(self, subnet: str) -> str:
        reply = self._api.call("DescribeSubnets", {"SubnetId": [subnet]})
        with parsing("EC2's description of a subnet"):
            found = child(reply, "subnetSet/item")
            self._zones[subnet] = text(found, "availabilityZone")
            if not (free := int(text(found, "availableIpAddressCount"))):
                raise Denied(f"{subnet} has no free address")
            return f"{subnet} is in {self._zones[subnet]} and has {free} free addresses"

    def _check_placement(self, placement: Ec2Placement) -> str:
        reply = self._api.call("DescribePlacementGroups", {placement.group_key: [placement.group]})
        with parsing("EC2's description of a placement group"):
            strategy = text(reply, "placementGroupSet/item/strategy")
        zones = sorted(set(self._zones.values()))
        if strategy == "cluster" and len(zones) > 1:
            raise Denied(
                f"{placement.group} can be in one zone only, and the subnets are in {some_of(zones)}"
            )
        return f"{placement.group} exists, with the strategy {strategy}"

    def _check_efa_rules(self) -> Finding:
        subject = f"EFA in pool {self._pool}"
        cure = "list under `launch.security_groups` one that allows all traffic from and to itself"
        if not self._launch.security_groups:
            return Finding(Level.WARNING, subject, "the pool has no security group of its own", cure)
        try:
            reply = self._api.call("DescribeSecurityGroups", {"GroupId": self._launch.security_groups})
        except CloudError as error:
            return Finding(Level.WARNING, subject, f"not checked: {error}", _GRANT)
        for group in reply.iterfind("securityGroupInfo/item"):
            if all(_allows_itself(group, rules) for rules in ("ipPermissions", "ipPermissionsEgress")):
                return Finding(Level.OK, subject, f"{group.findtext('groupId')} allows its traffic")
        return Finding(
            Level.WARNING, subject, "no security group allows its traffic, so MPI would hang", cure
        )

    def _check_reservation(self) -> str:
        name = self._launch.reservation
        reply = self._api.call("DescribeCapacityReservations", {"CapacityReservationId": [name]})
        with parsing("EC2's description of a reservation"):
            found = child(reply, "capacityReservationSet/item")
            state, size, zone, count = (
                text(found, key)
                for key in ("state", "instanceType", "availabilityZone", "totalInstanceCount")
            )
        is_block = found.findtext("reservationType") == "capacity-block"
        if state in ("expired", "cancelled", "cancelling", "failed", "payment-failed", "unsupported"):
            raise Denied(f"{name} is {state}")
        if is_block != self._launch.capacity_block:
            raise Denied(f"{name} is {'a' if is_block else 'no'} Capacity Block")
        if others := sorted({offer.size for offer in self._offers} - {size}):
            raise Denied(f"{name} is for {size}, and not for {some_of(others)}")
        if others := sorted(set(self._zones.values()) - {zone}):
            raise Denied(f"{name} is in {zone}, and not in {some_of(others)}")
        return f"{name} is {state}, for {count} x {size} in {zone}"

    def _check_sizes(self, instance_types: Callable[[], Mapping[str, InstanceType]]) -> Finding:
        """Check each size against each zone and market, and against the image."""
        try:
            types, offered = instance_types(), self._offerings()
        except CloudError as error:
            return Finding(Level.WARNING, f"offers of pool {self._pool}", f"not checked: {error}", _GRANT)
        met = {}
        for offer, subnet in self._choices:
            obstacle, zone = self._obstacle(offer, types.get(offer.size)), self._zones.get(subnet)
            if not obstacle and zone and (offer.size, zone) not in offered:
                obstacle = Obstacle(f"not sold in {zone}", "change `launch.subnets`")
            met[offer, subnet] = obstacle
        self._choices = [choice for choice, obstacle in met.items() if not obstacle]
        tried = ((offer.size, obstacle) for (offer, _), obstacle in met.items())
        return checks.offers(
            self._pool, tried, "each size suits the image, and is sold in each zone and market"
        )

    def _offerings(self) -> set[tuple[str, str]]:
        """Return each size that is sold in a zone of the pool's subnets, with that zone."""
        if not self._zones:
            return set()
        in_zones = {"Name": "location", "Value": sorted(set(self._zones.values()))}
        question = {"LocationType": "availability-zone", "Filter": [in_zones], "MaxResults": 1000}
        with parsing("EC2's list of offerings"):
            items = self._api.items("DescribeInstanceTypeOfferings", question, "instanceTypeOfferingSet")
            return {(text(item, "instanceType"), text(item, "location")) for item in items}

    def _obstacle(self, offer: OfferKey, kind: InstanceType | None) -> Obstacle | None:
        """Return why this offer cannot be launched in any zone, or None."""
        if kind is None:
            return Obstacle(
                f"not sold in {self._api.services.ec2.region}", "write a name from `nodemanager sizes`"
            )
        unless_spot = "capacity-block" if self._launch.capacity_block else "on-demand"
        market = "spot" if offer.spot else unless_spot
        if _lacks(kind.markets, market):
            return Obstacle(f"not sold as {market}", "change `markets`")
        if self._image is None:
            return None
        architecture, mode = self._image.findtext("architecture"), self._image.findtext("bootMode")
        cure = "change `launch.image`"
        if architecture and _lacks(kind.architectures, architecture):
            return Obstacle(f"cannot run the image, which is {architecture}", cure)
        if mode in ("uefi", "legacy-bios") and _lacks(kind.boot_modes, mode):
            return Obstacle(f"cannot boot the image, which needs {mode}", cure)
        if self._image.findtext("tpmSupport") and kind.lacks_tpm:
            return Obstacle("has no NitroTPM, which the image asks for", cure)
        return None

    def _check_launches(self, dry_run: Callable[[OfferKey, str], None]) -> Finding:
        subject, choices = f"launch in pool {self._pool}", _sample(self._choices)
        refused: dict[Choice, CloudError] = {}
        for choice in choices:
            if error := _try_patiently(partial(dry_run, *choice)):
                refused[choice] = error
                if not isinstance(error, Denied):
                    break  # EC2 does not answer, and each further try would wait as long.
        if not refused:
            return Finding(Level.OK, subject, f"EC2 accepts {counted(len(choices), 'dry run')}")
        names = [
            f"{offer_name(offer)} in {subnet}" if subnet else offer_name(offer) for offer, subnet in refused
        ]
        error = next(iter(refused.values()))
        level = Level.WARNING if len(refused) < len(choices) and isinstance(error, Denied) else Level.ERROR
        cure = f"correct the pool's `launch`, or {_GRANT}"
        return Finding(level, subject, f"EC2 refuses a dry run for {some_of(names)}: {error}", cure)


def _lacks(supported: Sequence[str], value: str) -> bool:
    """Return whether EC2 lists what a size supports, and the value is not in that list."""
    return bool(supported) and value not in supported


def _sample(choices: Sequence[Choice]) -> list[Choice]:
    """Return at most MOST_DRY_RUNS choices: first one in each subnet and market, then one of each family."""
    places = {(subnet, offer.spot): (offer, subnet) for offer, subnet in choices}
    families = {offer.size.partition(".")[0]: (offer, subnet) for offer, subnet in choices}
    return list(dict.fromkeys([*places.values(), *families.values(), *choices]))[:MOST_DRY_RUNS]


def _try_patiently(call: Callable[[], None]) -> CloudError | None:
    """Return the call's error. EC2 allows a burst of only five launches, and dry runs count."""
    for tries_left in reversed(range(_DRY_RUN_TRIES)):
        try:
            call()
        except CloudError as error:
            if not isinstance(error, Throttled) or not tries_left:
                return error
            time.sleep(error.retry_after or 1)
        else:
            break
    return None


def _allows_itself(group: Element, rules: str) -> bool:
    peers = group.iterfind(f"{rules}/item[ipProtocol='-1']/groups/item/groupId")
    return any(peer.text == group.findtext("groupId") for peer in peers)
