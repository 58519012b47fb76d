"""Classes Compute Engine's errors by what the daemon does next."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nodemanager.model.errors import CloudError, QuotaReached, SoldOut, Throttled

_KINDS: dict[type[CloudError], tuple[str, ...]] = {
    QuotaReached: ("QUOTA_EXCEEDED", "quotaExceeded"),
    SoldOut: (
        "ZONE_RESOURCE_POOL_EXHAUSTED",
        "RESOURCE_POOL_EXHAUSTED",
        "IP_SPACE_EXHAUSTED",
        "insufficientCapacity",
    ),
    Throttled: ("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT", "RESOURCE_OPERATION_RATE"),
}
_SHORTAGE = re.compile(
    r"Machine type with name \S+ does not exist in zone"
    r"|Specified reservations? .{0,300} not have available resources"
    r"|No available resources in specified reservations"
)
"""These shortages have only codes that they share with wrong settings, such as CONDITION_NOT_MET."""
_SCOPE_CURE = "give this VM the access scope cloud-platform, which a VM's default scopes lack"


def read_errors(errors: Sequence[Mapping[str, Any]]) -> tuple[str, type[CloudError] | None]:
    """Return the errors' messages and type. A call's errors have a `reason`, an operation's a `code`."""
    codes = [str(error.get("reason") or error["code"]) for error in errors]
    lines = [f"{code}: {error.get('message', '')}" for code, error in zip(codes, errors, strict=True)]
    if "insufficientPermissions" in codes:
        lines.append(_SCOPE_CURE)
    words = "; ".join(dict.fromkeys(lines))
    kinds = (kind for kind, starts in _KINDS.items() if any(code.startswith(starts) for code in codes))
    return words, next(kinds, SoldOut if _SHORTAGE.search(words) else None)
