"""The daemon and real Slurm, on OpenStack's stand-in."""

import pytest

from tests.support.lab_openstack import LabOpenStack, NovaMetadata
from tests.support.live import SMALL
from tests.support.slurm_lab import HEAD

pytestmark = pytest.mark.slurm


def test_jobs_of_one_and_two_nodes_run_and_leave_nothing_behind(live):
    with NovaMetadata(HEAD) as metadata, LabOpenStack(live.lab, metadata) as cloud:
        live.env = {name: value for name, value in live.env.items() if not name.startswith("OS_")}
        live.env |= cloud.environment
        live.configure(clouds={"site": None}, pools={"cpu": None})
        live.attach("site", "cpu", cloud, {"small": SMALL})
        live.start()
        live.complete(live.submit("-N2"))
        live.complete(live.submit())
        live.wait_empty()
        assert live.stop() == 0
    assert cloud.peak >= 2 and cloud.terminated == cloud.launched and cloud.vms == {}
