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
    "InvalidAccountType",
    "InvalidParameter",
    "InvalidResourceReference",
    "KeyVaultAccessForbidden",
    "LinkedAuthorizationFailed",
    "MarketplacePurchaseEligibilityFailed",
    "NotFound",
    "PlatformImageNotFound",
    "RequestDisallowedByPolicy",
    "SubscriptionNotAuthorizedForImage",
    "VMMarketplaceInvalidInput",
}


def classify(codes: Iterable[str], words: str) -> ReasonCode:
    found = {code.lower() for code in codes}  # Azure writes both Overconstrained and OverConstrained.

    def is_any(*known: str) -> bool:
        return any(code.lower() in found for code in known)

    if is_any(*_SOLD_OUT):
        return ReasonCode.SOLD_OUT
    # Azure gives OperationNotAllowed for much besides quotas, and has no finer code.
    if is_any("QuotaExceeded") or (is_any("OperationNotAllowed") and "quota" in words.lower()):
        return ReasonCode.QUOTA
    return ReasonCode.DENIED if is_any(*_DENIED) else ReasonCode.OTHER
