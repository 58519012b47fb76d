"""Finding providers, and their examples and settings."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from nodemanager import clouds, configuration
from nodemanager.model.errors import InputError

CONFIG = Path(__file__).parents[2] / "config"
PLUG_IN = """
from nodemanager.clouds import CloudSettings, Driver, LaunchSettings, Provider

class Racks(CloudSettings):
    room: str

class Rack(Driver):
    launch = terminate = boot_script = None

    def list_vms(self):
        return [self.settings.room]

PROVIDER = Provider(Racks, LaunchSettings, "rack_plug_in:Rack", None)
"""


@pytest.mark.parametrize("name", clouds.BUILT_IN)
def test_each_example_loads_and_is_the_one_that_ships(name):
    assert (CONFIG / f"{name}.yaml").read_text() == clouds.provider(name).example.read_text()
    settings = configuration.load(CONFIG / f"{name}.yaml")
    ((cloud_name, cloud),) = settings.clouds.items()
    assert cloud.provider == name
    assert list(clouds.connect(settings, cloud_name).pools) == ["cpu"]


def test_reading_settings_loads_no_clouds_library():
    code = "import sys, nodemanager.clouds as c; [*map(c.provider, c.BUILT_IN)]; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "nodemanager.clouds.gce" in modules
    assert not {"libcloud", "requests", "botocore", "google.auth", "azure.identity", "keystoneauth1"} & set(
        modules
    )


FOR_DRIVERS = {
    "clouds.base": "Account Driver Provider",
    "clouds.catalog": "Catalog CatalogRow",
    "model.errors": "CloudError Denied QuotaReached Refused SoldOut Throttled",
    "model.findings": "Finding Level",
    "model.machines": "OfferKey",
    "model.vms": "Joining LaunchRequest Vm VmState CLUSTER_TAG POOL_TAG REVISION_TAG SIZE_TAG TOKEN_TAG",
    "settings.schema": "CloudSettings LaunchSettings",
}


@pytest.mark.parametrize("module", FOR_DRIVERS)
def test_what_a_driver_needs_is_exported_and_is_still_in_its_own_module(module):
    for name in FOR_DRIVERS[module].split():
        assert name in clouds.__all__
        assert getattr(clouds, name) is getattr(import_module(f"nodemanager.{module}"), name)


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "rack_plug_in.py").write_text(PLUG_IN)
    (record := tmp_path / "rack-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: rack\nVersion: 1.0\n")
    entries = "rack = rack_plug_in:PROVIDER\nbroken = rack_plug_in:ABSENT\nodd = rack_plug_in:Racks"
    (record / "entry_points.txt").write_text(f"[nodemanager.providers]\n{entries}\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    clouds.provider.cache_clear()


def test_another_package_can_add_a_provider(plug_ins, command):
    assert {"rack", "ec2"} <= set(clouds.provider_names())
    assert command.connect(provider="rack", command=None, room="B12").list_vms() == ["B12"]


@pytest.mark.parametrize(
    ("name", "words"), [("broken", "fails to load"), ("odd", "must name"), ("aws", "ec2")]
)
def test_a_provider_that_cannot_be_had_is_one_clear_error(plug_ins, name, words):
    with pytest.raises(InputError, match=words):
        clouds.provider(name)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("ec2", "us-east-1", "us-east-1a", "no zone letter"),
        ("ec2", "# profile: batch", "endpoint: localhost:5000", "https://"),
        ("ec2", "image: ami-0123456789abcdef0", "key_name: a", "launch_template"),
        ("ec2", "# tags: {team:", "tags: {nodemanager-pool:", "set by the daemon"),
        ("gce", "region: us-central1", "region: us-central1-a", "not a zone"),
        ("gce", "[us-central1-a, us-central1-b]", "[]", "zones"),
        ("azure", "eastus", "East US", "lower case"),
        ("azure", "ssh-ed25519 AAAA", "~/.ssh/id.pub", "the public key itself"),
        ("openstack", "features:", "markets: [spot]\n    features:", "no spot market"),
        ("command", "features:", "markets: [spot, on_demand]\n    features:", "one market"),
        ("command", "[/usr/local/bin/site-cloud]", "[]", "command"),
    ],
)
def test_a_wrong_setting_gets_its_fix(tmp_path, name, old, new, words):
    (tmp_path / "config.yaml").write_text(clouds.provider(name).example.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        configuration.load(tmp_path / "config.yaml")


AUTHORS_PROVIDER = """
import time
from nodemanager import clouds

VMS = {}

class Rack(clouds.Driver):
    def list_vms(self):
        return list(VMS.values())

    def launch(self, request):
        for name in request.names:
            VMS[name] = self.tagged_vm(name, name, clouds.VmState.RUNNING, time.time(), request.tags)
        return [VMS[name] for name in request.names]

    def terminate(self, vms):
        for vm in vms:
            %s

    def boot_script(self, request):
        return request.joining.script

PROVIDER = clouds.Provider(clouds.CloudSettings, clouds.LaunchSettings, "rack_plug_in:Rack", None)
"""
AUTHORS_TESTS = """
import pytest
import rack_plug_in
from nodemanager.testing import CONTRACT, Rig

class RackRig(Rig):
    cloud = {"provider": "rack"}

    def count(self):
        return len(rack_plug_in.VMS)

@pytest.mark.parametrize("check", CONTRACT)
def test_contract(check):
    rack_plug_in.VMS.clear()
    with RackRig() as rig:
        check(rig)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminate", "failed"),
    [("VMS.pop(vm.id, None)", []), ("pass", ["an_unknown_id_does_not_stop_a_termination"])],
)
def test_a_providers_author_can_run_the_contract_from_the_package(plug_ins, tmp_path, terminate, failed):
    (tmp_path / "rack_plug_in.py").write_text(AUTHORS_PROVIDER % terminate)
    (tmp_path / "test_rack.py").write_text(AUTHORS_TESTS)
    environment = {
        **os.environ,
        "PYTHONPATH": str(CONFIG.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "COLUMNS": "200",
    }
    command = [sys.executable, "-m", "pytest", "-rfs"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert re.findall(r"FAILED .*?\[(\w+)\]", output) == failed
    assert " passed" in output and "the rig has no `set_quota`" in output
