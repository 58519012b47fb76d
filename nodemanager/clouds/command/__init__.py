"""The `command` provider, which serves any cloud or machine room through the operator's own program."""

import shlex
from collections.abc import Sequence
from importlib.resources import files
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from nodemanager.clouds.base import Provider
from nodemanager.settings.schema import CloudSettings, LaunchSettings


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


Word = Annotated[str, Field(coerce_numbers_to_str=True)]


class CommandSettings(CloudSettings):
    """A `clouds` entry for the operator's own program."""

    command: Annotated[tuple[Word, ...], Field(min_length=1), BeforeValidator(_words)]
    """The program and its first arguments. They are not passed through a shell."""
    console: bool = False
    """Whether the program also answers `console`, so that the log can show why a boot failed."""

    def account_keys(self) -> tuple[str, ...]:
        return ("command",)


class CommandLaunch(LaunchSettings):
    """Any keys are allowed. They are handed to the program as `launch`."""

    model_config = ConfigDict(extra="allow")


def _one_market(markets: Sequence[str]) -> None:
    if len(set(markets)) > 1:
        raise ValueError("a pool of the command provider is one market; make a pool for each")


PROVIDER = Provider(
    CommandSettings,
    CommandLaunch,
    f"{__name__}.driver:CommandDriver",
    files(__name__) / "example.yaml",
    _one_market,
)
