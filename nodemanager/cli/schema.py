"""`nodemanager schema`: prints the schema of the configuration file."""

from typing import Annotated

import typer

from nodemanager import clouds, schedulers
from nodemanager.cli.common import print_json
from nodemanager.settings.json_schema import Extensions, json_schema
from nodemanager.settings.reference import reference


def schema(
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the configuration reference, in Markdown, instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of the configuration file, with the keys of every installed provider."""
    providers = {name: clouds.provider(name) for name in clouds.provider_names()}
    extensions = Extensions(
        schedulers={name: schedulers.settings_type(name) for name in schedulers.scheduler_names()},
        clouds={name: provider.cloud_settings for name, provider in providers.items()},
        launches={name: provider.launch_settings for name, provider in providers.items()},
    )
    if markdown:
        print(reference(extensions), end="")
    else:
        print_json(json_schema(extensions))
