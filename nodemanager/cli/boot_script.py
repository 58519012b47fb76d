"""`nodemanager boot-script`"""

from typing import Annotated

import typer

from nodemanager import clouds, configuration, schedulers
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.cli.single_vm import SizeOption, cheapest_offer
from nodemanager.policy.offers import launch_request


def boot_script(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A name under `pools`.")],
    size: SizeOption = None,
    spot: Annotated[bool, typer.Option("--spot", help="For a spot VM, which watches for notice.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Print the script that a VM of this pool runs as root at its first boot. Calls nothing."""
    settings = configuration.load(config)
    offer = cheapest_offer(settings, pool, size, spot=spot)
    zone = settings.pools[pool].launch.zone_names()[0]
    request = launch_request(settings, schedulers.connect(settings).joining, offer, "0" * 10, zone)
    print(clouds.connect(settings, offer.cloud).boot_script(request), end="")
