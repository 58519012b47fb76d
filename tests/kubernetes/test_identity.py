"""The cluster's identity, against the real API server."""

from unittest.mock import Mock

import pytest

from nodemanager import schedulers
from nodemanager.model.vms import scheduler_identity
from nodemanager.schedulers.kubernetes import identity
from nodemanager.schedulers.kubernetes.api import FORBIDDEN, ApiError
from tests.kubernetes.objects import settings_for


@pytest.mark.kubernetes
def test_it_comes_from_kube_system_with_the_shipped_role(plane):
    uid = plane.get(identity.NAMESPACE_PATH)["metadata"]["uid"]
    assert schedulers.connect(settings_for(plane.least)).read().scheduler == scheduler_identity(uid)


def test_a_role_that_may_not_read_the_namespace_has_none():
    api = Mock()
    api.call.side_effect = ApiError("forbidden", FORBIDDEN, "")
    assert identity.identify(api) == ""
