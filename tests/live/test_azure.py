"""The daemon and real Slurm, on Azure's stand-in."""

import pytest

from tests.support.lab_azure import LabAzure
from tests.support.live import SMALL

pytestmark = pytest.mark.slurm


def test_jobs_of_one_and_two_nodes_run_and_leave_nothing_behind(live):
    with LabAzure(live.lab) as cloud:
        live.env = {
            name: value for name, value in (live.env | cloud.environment).items() if value is not None
        }
        live.configure(clouds={"site": None}, pools={"cpu": None})
        live.attach("site", "cpu", cloud, {"Standard_D2s_v4": SMALL})
        live.start()
        live.complete(live.submit())
        live.complete(live.submit("-N2"))
        live.wait_empty()
        assert live.stop() == 0
    assert cloud.peak >= 2 and cloud.terminated == cloud.launched
    assert (cloud.vms, cloud.disks, cloud.interfaces) == ({}, set(), {})
