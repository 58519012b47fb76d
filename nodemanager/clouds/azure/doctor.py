"""The checks of `doctor` for Azure: rights, the resources that a pool names, and quotas."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from nodemanager.clouds.azure import AzureLaunch, AzureSettings, images, reservations, rights, size_checks
from nodemanager.clouds.azure.api import COMPUTE, NETWORK, AzureApi
from nodemanager.clouds.azure.images import Image
from nodemanager.clouds.azure.skus import Sku
from nodemanager.clouds.checks import attempt
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import parsing
from nodemanager.model.errors import CloudError, Denied
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import some_of

_GROUP_ROLE = "assign the role in config/azure-role.json on the resource group"
_SUBSCRIPTION_ROLE = "assign the role in config/azure-subscription-role.json on the subscription"
_LINKED_ROLE = "assign the role in config/azure-linked-role.json on it"


class Doctor:
    """Checks one subscription and resource group. It changes nothing."""

    def __init__(self, api: AzureApi, settings: AzureSettings, skus: Callable[[], Mapping[str, Sku]]) -> None:
        self._api, self._settings, self._skus = api, settings, skus

    def check_account(self, read_statuses: Callable[[], object]) -> Iterator[Finding]:
        def try_statuses() -> str:
            read_statuses()
            return "the subscription's list of VMs can be read"

        yield attempt("power states", _SUBSCRIPTION_ROLE, try_statuses)
        yield self._rights("the resource group", self._settings.group_id, rights.ON_GROUP, _GROUP_ROLE)

    def _rights(self, name: str, scope: str, actions: Iterable[str], cure: str) -> Finding:
        subject = f"rights on {name}"
        try:
            lacking = rights.missing(self._api, scope, actions)
        except CloudError as error:
            return Finding(Level.WARNING, subject, f"not checked: {error}", f"see that it exists, and {cure}")
        if lacking:
            return Finding(Level.ERROR, subject, f"the daemon's identity lacks {', '.join(lacking)}", cure)
        return Finding(Level.OK, subject, "the daemon's identity has all that it needs")

    def check_pool(self, pool: str, launch: AzureLaunch, offers: Sequence[OfferKey]) -> Iterator[Finding]:
        if (kind := launch.ssh_key.split()[0]) not in ("ssh-ed25519", "ssh-rsa"):
            cure = "set `launch.ssh_key` to an Ed25519 or RSA key"
            yield Finding(Level.ERROR, f"SSH key of pool {pool}", f"Azure takes no {kind} key", cure)
        image = None
        try:
            image = images.read_with_version(self._api, self._settings, launch.image)
            yield _check_image(f"image of pool {pool}", image, launch)
        except CloudError as error:
            cure = "correct `launch.image`, or let the daemon's identity read it"
            yield Finding(Level.ERROR, f"image of pool {pool}", str(error), cure)
        for key, resource in launch.linked(self._settings).items():
            cure = f"correct `launch.{key}`, or {_LINKED_ROLE}"
            if key == "reservation":
                yield self._check_reservation(pool, resource, launch.zone_names(), offers, cure)
            elif key != "identity":
                yield attempt(f"{key} of pool {pool}", cure, partial(self._check_resource, resource, launch))
        for resource, action in rights.on_linked(self._settings, launch):
            name = f"{resource.rpartition('/')[2]} of pool {pool}"
            yield self._rights(name, resource, [action], _LINKED_ROLE)
        try:
            yield from size_checks.check(pool, launch, offers, self._skus(), image)
        except CloudError as error:
            yield Finding(
                Level.WARNING, f"offers of pool {pool}", f"not checked: {error}", _SUBSCRIPTION_ROLE
            )

    def _check_resource(self, resource: str, launch: AzureLaunch) -> str:
        name, ours = resource.rpartition("/")[2], self._settings.location
        found = self._api.get(
            resource, NETWORK if resource in (launch.subnet, launch.security_group) else COMPUTE
        )
        with parsing(f"Azure's description of {name}"):
            if found.get("location", ours).lower() != ours:
                raise Denied(f"{name} is in {found['location']}, not in {ours}")
            if found.get("zones") and not set(launch.zones) <= set(found["zones"]):
                raise Denied(f"{name} takes VMs only in zone {', '.join(found['zones'])}")
            is_scale_set = "/virtualmachinescalesets/" in resource.lower()
            if is_scale_set and found["properties"].get("orchestrationMode") != "Flexible":
                raise Denied(f"{name} takes no single VMs, because its orchestration mode is not Flexible")
        return f"{name} exists"

    def _check_reservation(
        self, pool: str, group: str, zones: Sequence[str], offers: Sequence[OfferKey], cure: str
    ) -> Finding:
        subject = f"reservation of pool {pool}"
        try:
            reserved = reservations.read(self._api, group)
        except CloudError as error:
            return Finding(Level.ERROR, subject, str(error), cure)
        sizes = {offer.size for offer in offers}
        held = {size for size in sizes for zone in zones if reservations.place(size, zone) in reserved}
        if held == sizes:
            return Finding(Level.OK, subject, "the group has a reservation for each size")
        message = f"the group reserves no {some_of(sorted(sizes - held))} in the pool's zones"
        cure = "give the pool only the sizes and the `launch.zones` of the group's reservations"
        return Finding(Level.WARNING if held else Level.ERROR, subject, message, cure)

    def read_quotas(self, offers: Sequence[OfferKey]) -> list[Quota]:
        """Return the quotas on vCPUs and VMs. Spot has one quota of its own for all families."""
        skus = self._skus()
        takes: dict[str, dict[OfferKey, float]] = {"virtualmachines": dict.fromkeys(offers, 1)}
        with parsing("Azure's list of quotas"):
            for offer in offers:
                if sku := skus.get(offer.size):
                    for name in ["lowprioritycores"] if offer.spot else ["cores", sku.family.lower()]:
                        takes.setdefault(name, {})[offer] = int(sku.capabilities["vCPUs"])
            return [
                Quota(usage["name"]["localizedValue"], float(usage["limit"]), takes[name])
                for usage in self._api.items(self._settings.in_location("usages"), COMPUTE)
                if (name := usage["name"]["value"].lower()) in takes
            ]


def _check_image(subject: str, image: Image, launch: AzureLaunch) -> Finding:
    wanted = launch.security_type
    if image.specialized:
        cure = "set `launch.image` to an image of a generalized VM"
        return Finding(Level.ERROR, subject, "it is specialized, and so cannot be given a boot script", cure)
    if wanted and image.security_type not in (None, wanted):
        message = f"it boots only as {image.security_type}, and `launch.security_type` is {wanted}"
        return Finding(Level.ERROR, subject, message, "remove `launch.security_type`")
    if wanted not in (None, "Standard") and str(wanted).lower() not in image.security.lower():
        cure = "remove `launch.security_type`, or set `launch.image` to a gallery image that supports it"
        return Finding(Level.ERROR, subject, f"its SecurityType feature does not allow {wanted}", cure)
    if launch.secure_boot and (wanted or image.security_type) in (None, "Standard"):
        cure = "set `launch.security_type` to TrustedLaunch, or remove `launch.secure_boot`"
        return Finding(Level.ERROR, subject, "it boots as Standard, which has no secure boot", cure)
    if image.needs_plan and "plan" not in launch.extra:
        cure = "accept its terms, and give its name, product and publisher as `launch.extra.plan`"
        return Finding(Level.ERROR, subject, "it needs a purchase plan", cure)
    if image.has_data_disks:
        cure = "set `launch.image` to an image without data disks"
        return Finding(Level.WARNING, subject, "each VM would leave a copy of its data disks behind", cure)
    security_type = wanted or image.security_type or "Standard"
    return Finding(Level.OK, subject, f"{image.architecture}, generation {image.generation}, {security_type}")
