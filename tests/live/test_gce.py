"""The daemon and real Slurm, on the stand-in for Compute Engine."""

import pytest

from tests.support.lab_gce import LabGce
from tests.support.live import SMALL
from tests.support.metadata import Metadata
from tests.support.slurm_lab import HEAD

pytestmark = pytest.mark.slurm


def test_a_job_and_a_job_of_two_nodes_run_and_no_vm_is_left(make_live):
    live = make_live()
    with Metadata(HEAD) as metadata, LabGce(live.lab, metadata) as cloud:
        live.env |= cloud.environment
        live.configure(clouds={"site": None}, pools={"cpu": None})
        live.attach("site", "cpu", cloud, {"n2-standard-2": SMALL})
        first_zone, second_zone = cloud.launch["zones"]
        cloud.absent = {(first_zone, "n2-standard-2")}

        single = live.start().submit("--exclusive")
        assert cloud.vms[live.wait_running(single)]["zone"].endswith(second_zone)
        wide = live.submit("-N2 --exclusive")
        live.wait_running(wide)
        assert cloud.calls("launch")[-1].json["minCount"] == "2"
        assert set(live.lab.nodes()) == set(cloud.vms)

        live.complete(single, wide)
        live.wait_empty()
        assert (cloud.vms, len(cloud.terminated)) == ({}, 3)
        assert not live.lines("ERROR")
