"""The currency of a cloud's prices, against that of the configuration."""

import pytest
import yaml

from nodemanager.clouds.ec2 import Ec2Settings
from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.slurm.adapter import Slurm
from tests.cli.test_trial import Site

SIZES = {"sizes": {"n2-standard-2": {"cpus": 2, "memory": "4GiB", "price": 0.1}}}


@pytest.mark.parametrize(
    ("currency", "pool", "warnings"),
    [("EUR", {"catalog": {}}, 1), ("usd", {"catalog": {}}, 0), ("EUR", SIZES, 0)],
)
def test_doctor_warns_of_a_catalog_in_another_currency(cli, gce, tmp_path, currency, pool, warnings):
    gce.patch.setattr(Slurm, "diagnose", lambda *_: [Finding(Level.ERROR, "Slurm", "there is none")])
    settings = {
        "cluster": "hpc",
        "currency": currency,
        "state_dir": str(tmp_path),
        "clouds": {"main": gce.cloud},
        "pools": {"cpu": {"cloud": "main", "launch": gce.launch, **pool}},
        "limits": {"max_nodes": 1},
    }
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(settings))
    findings = cli("doctor", "--json", "--config", tmp_path / "site.yaml").json["findings"]
    cures = [each["cure"] for each in findings if each["subject"] == "main: currency"]
    assert ["`currency: USD`" in cure for cure in cures] == [True] * warnings


@pytest.mark.parametrize(("region", "currency"), [("cn-north-1", "CNY"), ("eu-west-1", "USD")])
def test_ec2_has_other_prices_in_china(region, currency):
    assert Ec2Settings(provider="ec2", region=region).price_currency() == currency


def test_a_trial_boot_gives_its_price_in_the_files_currency():
    site = Site()
    site.settings = site.settings.model_copy(update={"currency": "credits"})
    site.trial()
    assert site.findings[0].message.endswith(" credits an hour")
