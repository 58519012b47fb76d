"""The Lease, against the real API server."""

import pytest

from nodemanager import schedulers
from nodemanager.model.errors import SchedulerError
from nodemanager.model.lease import Handover, LeaseRecord
from nodemanager.model.records import Pause
from tests.kubernetes.objects import settings_for

pytestmark = pytest.mark.kubernetes

PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodemanager"
HANDOVER = Handover("first", (Pause(None, None, "why", "ann", 1.0),), 2.0, 12.5, 3.0)
FIRST, SECOND = LeaseRecord("first", 1798000001.125, 15, HANDOVER), LeaseRecord("second", 5.0, 15, HANDOVER)


def test_a_write_that_rests_on_an_old_read_fails(plane):
    first, second = (schedulers.lease_store(settings_for(plane.least)) for _ in range(2))
    assert first.read() is second.read() is None
    first.write(FIRST)
    with pytest.raises(SchedulerError):
        second.write(SECOND)
    assert first.read() == second.read() == FIRST
    second.write(SECOND)
    with pytest.raises(SchedulerError):
        first.write(FIRST)
    assert first.read() == SECOND
    assert plane.get(PATH)["spec"]["leaseTransitions"] == 1


def test_the_lease_of_a_version_that_hands_nothing_over_is_understood(plane):
    spec = {"holderIdentity": "old", "leaseDurationSeconds": 40, "renewTime": "1970-01-01T00:00:07.000000Z"}
    metadata = {"name": "nodemanager", "namespace": "kube-system"}
    plane.create(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )
    assert schedulers.lease_store(settings_for(plane.least)).read() == LeaseRecord("old", 7.0, 40)
