"""The addresses of the AWS services that the EC2 driver calls."""

from typing import NamedTuple

from nodemanager.clouds.ec2 import Ec2Settings


class Partition(NamedTuple):
    """A group of regions with a domain and accounts of its own."""

    domain: str
    iam_host: str
    iam_region: str


_USUAL = Partition("amazonaws.com", "iam", "us-east-1")
_BY_PREFIX = {
    "cn-": Partition("amazonaws.com.cn", "iam.cn-north-1", "cn-north-1"),
    "us-gov-": Partition("amazonaws.com", "iam.us-gov", "us-gov-west-1"),
    "eusc-": Partition("amazonaws.eu", "iam.eusc-de-east-1", "eusc-de-east-1"),
    "us-iso-": Partition("c2s.ic.gov", "iam.us-iso-east-1", "us-iso-east-1"),
    "us-isob-": Partition("sc2s.sgov.gov", "iam.us-isob-east-1", "us-isob-east-1"),
    "eu-isoe-": Partition("cloud.adc-e.uk", "iam.eu-isoe-west-1", "eu-isoe-west-1"),
    "us-isof-": Partition("csp.hci.ic.gov", "iam.us-isof-south-1", "us-isof-south-1"),
}


class Service(NamedTuple):
    """One API, with the name and region for which its requests are signed."""

    name: str
    region: str
    url: str
    version: str
    """A query API's `Version`, or the prefix of a JSON API's `X-Amz-Target`."""


class Services(NamedTuple):
    """Every API that the driver calls. Only `doctor` calls the last three."""

    ec2: Service
    pricing: Service
    quotas: Service
    sts: Service
    iam: Service

    @classmethod
    def of(cls, settings: Ec2Settings) -> "Services":
        region = settings.region
        partition = next((each for prefix, each in _BY_PREFIX.items() if region.startswith(prefix)), _USUAL)

        def url(host: str) -> str:
            return settings.endpoint or f"https://{host}.{partition.domain}"

        # These two regions serve the price list of other regions too.
        priced_in, domain = (
            ("cn-northwest-1", partition.domain) if region.startswith("cn-") else ("us-east-1", _USUAL.domain)
        )
        prices_url = settings.price_list_at(f"https://api.pricing.{priced_in}.{domain}")
        return cls(
            Service("ec2", region, url(f"ec2.{region}"), "2016-11-15"),
            Service("pricing", priced_in, prices_url, "AWSPriceListService"),
            Service("servicequotas", region, url(f"servicequotas.{region}"), "ServiceQuotasV20190624"),
            Service("sts", region, url(f"sts.{region}"), "2011-06-15"),
            Service("iam", partition.iam_region, url(partition.iam_host), "2010-05-08"),
        )
