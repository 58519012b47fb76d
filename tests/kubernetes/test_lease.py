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


def store(kubeconfig, cluster):
    return schedulers.lease_store(settings_for(kubeconfig, cluster=cluster))


def take(lease, record=FIRST):
    lease.read()
    lease.write(record)


def test_a_second_cluster_has_a_lease_of_its_own_even_once_the_first_is_free(plane):
    other, ours = store(plane.admin, "other"), store(plane.least, "lab")
    take(other)
    assert ours.read() is None
    ours.write(SECOND)
    assert (other.read(), store(plane.least, "lab").read()) == (FIRST, SECOND)
    plane.call("DELETE", PATH)
    assert store(plane.least, "lab").read() == SECOND


def test_a_cluster_that_is_decommissioned_frees_the_lease(plane):
    take(store(plane.admin, "other"), FIRST._replace(holder=""))
    store(plane.admin, "other").remove()
    take(store(plane.least, "lab"), SECOND)
    assert plane.get(PATH)["spec"]["holderIdentity"] == "second"


def test_a_role_that_allows_one_lease_serves_one_cluster_and_tells_the_next_what_to_do(plane):
    leases = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
    rules = [{**leases, "verbs": ["create"]}]
    rules += [{**leases, "resourceNames": ["nodemanager"], "verbs": ["get", "update"]}]
    released = plane.account_with("one-lease", rules)
    take(store(released, "lab"))
    assert store(released, "lab").read() == FIRST
    with pytest.raises(
        SchedulerError, match="belongs to cluster lab, and the role does not allow nodemanager-b"
    ):
        store(released, "b").read()


def test_the_lease_of_a_version_that_hands_nothing_over_is_understood(plane):
    spec = {"holderIdentity": "old", "leaseDurationSeconds": 40, "renewTime": "1970-01-01T00:00:07.000000Z"}
    metadata = {"name": "nodemanager", "namespace": "kube-system"}
    plane.create(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )
    assert schedulers.lease_store(settings_for(plane.least)).read() == LeaseRecord("old", 7.0, 40)
