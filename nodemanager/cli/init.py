"""`nodemanager init`: prints an example configuration file."""

from typing import Annotated

import typer

from nodemanager import clouds


def init(
    provider: Annotated[
        str,
        typer.Option(
            metavar="NAME", help=f"The cloud provider: one of {', '.join(clouds.provider_names())}."
        ),
    ] = "ec2",
) -> None:
    """Print a commented configuration file to start from. The lines to edit are marked CHANGE."""
    print(clouds.provider(provider).example.read_text(encoding="utf-8"), end="")
