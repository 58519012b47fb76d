"""Classes Azure's error codes, which are the same for a refused launch and for a VM that fails later."""

from collections.abc import Iterable

from nodemanager.model.vms import ReasonCode

_SOLD_OUT = {
    "AllocationFailed",
    "AllocationTimedOut",
    "ZonalAllocationFailed",
    "OverconstrainedAllocationRequest",
    "OverconstrainedZonalAllocationRequest",
    "SkuNotAvailable",
    "SubnetIsFull",
}
_DENIED = {
    "AuthorizationFailed",
    "BadRequest",
    "GalleryImageNotFound",
    "ImageNotFound",
    "InvalidParameter",
    "InvalidResourceReference",
    "KeyVaultAccessForbidden",
    "LinkedAuthorizationFailed",
    "MarketplacePurchaseEligibilityFailed",
    "PlatformImageNotFound",
    "RequestDisallowedByPolicy",
    "VMMarketplaceInvalidInput",
}


def classify(codes: Iterable[str], words: str) -> ReasonCode:
    found = set(codes)
    if found & _SOLD_OUT:
        return ReasonCode.SOLD_OUT
    # Azure gives OperationNotAllowed for much besides quotas, and has no finer code.
    if "QuotaExceeded" in found or ("OperationNotAllowed" in found and "quota" in words.lower()):
        return ReasonCode.QUOTA
    return ReasonCode.DENIED if found & _DENIED else ReasonCode.OTHER
