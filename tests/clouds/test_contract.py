"""The contract, for every provider but OpenStack, whose one deployment is shared in test_openstack.py."""

import pytest

from nodemanager.model.errors import Denied
from nodemanager.testing.contract import CONTRACT, EVERY_CLOUD, EVERY_DRIVER

CLAUSES = {
    "model": EVERY_CLOUD,
    "command": [*EVERY_CLOUD, *EVERY_DRIVER],
    "ec2": CONTRACT,
    "gce": CONTRACT,
    "azure": CONTRACT,
}


@pytest.mark.parametrize(
    ("rig", "clause"), [(name, clause) for name in CLAUSES for clause in CLAUSES[name]], indirect=["rig"]
)
def test_contract(rig, clause):
    clause(rig)


@pytest.mark.parametrize("rig", ["gce", "azure"], indirect=True)
def test_an_unchanged_listing_is_the_same_object(rig):
    cloud = rig.connect()
    cloud.launch(rig.request())
    rig.settle()
    assert cloud.list_vms() is cloud.list_vms()


def test_the_model_denies_expired_credentials(model):
    model.model.set_faults(expired_credentials=True)
    with pytest.raises(Denied):
        model.connect().list_vms()
