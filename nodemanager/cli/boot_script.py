"""`nodemanager boot-script`: prints the script that a pool's VMs run at boot."""

from typing import Annotated

import typer

from nodemanager import clouds, configuration, schedulers
from nodemanager.cli.common import DEFAULT_CONFIG, ConfigOption
from nodemanager.cli.single_vm import SizeOption, cheapest_offer
from nodemanager.policy.offers import launch_request


def boot_script(
    pool: Annotated[str, typer.Argument(metavar="POOL", help="A pool's name, as under `pools`.")],
    size: SizeOption = None,
    spot: Annotated[
        bool,
        typer.Option(
            "--spot", help="Print a spot VM's script, which also watches for an interruption notice."
        ),
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Print the script that a VM of this pool runs as root at its first boot.

    This command calls neither the scheduler nor a cloud.
    """
    settings = configuration.load(config)
    offer = cheapest_offer(settings, pool, size, spot=spot)
    zone = settings.pools[pool].launch.zone_names()[0]
    request = launch_request(settings, schedulers.connect(settings).joining, offer, "0" * 10, zone)
    print(clouds.connect(settings, offer.cloud).boot_script(request), end="")
