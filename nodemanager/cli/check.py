"""`nodemanager check`: validates the configuration file."""

import sys

from nodemanager import configuration
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, print_table
from nodemanager.logs import printable
from nodemanager.model.errors import InputError
from nodemanager.model.wording import money


def check(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Validate the configuration file and its catalogs, without calling the scheduler or a cloud.

    With --json, print every setting as it was understood, defaults included, in seconds and MiB.
    """
    try:
        settings, warnings = configuration.load_with_warnings(config)
    except InputError as error:
        if as_json:
            print_json({"valid": False, "problems": str(error).split("\n")})
        raise
    if as_json:
        values = settings.model_dump(mode="json")
        print_json({"valid": True, "warnings": warnings, "currency": settings.currency, "settings": values})
        return
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    limit = settings.limits.max_nodes
    print(f"{config} is valid: cluster {settings.cluster} on {settings.scheduler.type}, max_nodes {limit}")
    rows = []
    for name, pool in settings.pools.items():
        prices = sorted(size.price for size in pool.sizes.values())
        most = limit if pool.max_nodes is None else min(limit, pool.max_nodes)
        span = f"{money(prices[0], settings.currency)} to {money(prices[-1], settings.currency)}"
        rows.append((name, pool.cloud, most, len(prices), span))
    print_table(("POOL", "CLOUD", "MAX NODES", "SIZES", "PRICE PER HOUR"), rows)
