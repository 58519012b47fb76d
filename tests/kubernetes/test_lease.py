"""The Lease, against the real API server."""

from unittest.mock import Mock

import pytest

from nodemanager import schedulers
from nodemanager.model.errors import SchedulerError, Throttled
from nodemanager.model.ports import Ports
from nodemanager.schedulers.lease import guarded
from tests.kubernetes.objects import settings_for
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.kubernetes

PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodemanager"


def held_by_another(seconds):
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "nodemanager", "namespace": "kube-system"},
        "spec": {"holderIdentity": "another", "leaseDurationSeconds": seconds},
    }


@pytest.fixture
def lease(plane, tmp_path):
    lease = schedulers.lease(settings_for(plane.least, state_dir=str(tmp_path)))
    yield lease
    lease.release()


def test_without_it_nothing_is_launched_terminated_or_changed(plane, lease):
    plane.create(held_by_another(3600))
    lease.keep(Mock())
    scheduler, cloud = Mock(), Mock()
    ports = guarded(Ports(scheduler, {"site": cloud}, Mock()), lease)
    site = ports.clouds["site"]
    for call in (site.launch, site.terminate, ports.scheduler.apply, ports.scheduler.annotate):
        with pytest.raises((Throttled, SchedulerError), match="stands by"):
            call(Mock())
    assert scheduler.mock_calls == cloud.mock_calls == []


def test_a_silent_holder_is_replaced_and_a_replaced_one_stops(plane, lease):
    plane.create(held_by_another(1))
    lease.keep(on_takeover := Mock())
    assert lease.obstacle()
    wait_for(lambda: not lease.obstacle(), "the takeover")
    on_takeover.assert_called_once()
    plane.call("PATCH", PATH, {"spec": held_by_another(3600)["spec"]})
    wait_for(lambda: "another holds it" in (lease.obstacle() or ""), "the loss")
    lease.release()
    assert plane.get(PATH)["spec"]["holderIdentity"] == "another"
