"""Field types that the settings of several providers share."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nodemanager.settings.schema import CloudSettings, Section


def _address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write an address that starts with https:// or http://")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("write the address with no user, password or query")
    return text.rstrip("/")


def _own_tags(tags: dict[str, str]) -> dict[str, str]:
    for key in tags:
        if key.lower().startswith("nodemanager-"):
            raise ValueError(f"tags that start with nodemanager- are set by the daemon; rename {key}")
    return tags


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
Address = Annotated[str, AfterValidator(_address)]
Tags = Annotated[dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]], AfterValidator(_own_tags)]


class Placement(Section):
    """A pool's `launch.placement`. The group's name alone stands for `{group: NAME}`."""

    group: Text

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, data: object) -> object:
        if data in ("true", "false"):
            raise ValueError("write the name of a group that you have made in the cloud")
        return {"group": data} if isinstance(data, str | int) else data


class PricedCloudSettings(CloudSettings):
    """The keys of a cloud whose prices come from an API of their own."""

    pricing_endpoint: Address | None = None
    """Another address for the API that gives prices. If `endpoint` is set and this is not, prices are asked
    for at `endpoint`."""

    def price_currency(self) -> str:
        return "USD"

    def price_list_at(self, public: str) -> str:
        """Return the address of the API for prices, given its usual one."""
        endpoint = getattr(self, "endpoint", None)
        is_usual = endpoint == type(self).model_fields["endpoint"].default
        return self.pricing_endpoint or (public if is_usual else str(endpoint))


def whole_gib(mib: int) -> int:
    """Convert MiB to GiB, rounding up."""
    return -(-mib // 1024)
