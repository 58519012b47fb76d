"""Which calls the lease blocks. These tests need no control plane."""

from unittest.mock import Mock, call, sentinel

import pytest

from nodemanager.model.errors import SchedulerError, Throttled
from nodemanager.model.lease import Standby
from nodemanager.model.ports import Ports
from nodemanager.schedulers.lease import guarded

# The port, the method, its parameters, and the error that it raises without the lease.
CALLS = [
    ("scheduler", "read", [], SchedulerError),
    ("scheduler", "read_nodes", [], SchedulerError),
    ("scheduler", "apply", ["changes", "seen"], SchedulerError),
    ("scheduler", "annotate", ["notes"], SchedulerError),
    ("scheduler", "advertise", ["offers"], SchedulerError),
    ("scheduler", "probe", ["nodes"], None),
    ("scheduler", "joining", ["offer", "boot"], None),
    ("cloud", "launch", ["request"], Throttled),
    ("cloud", "terminate", ["vms"], Throttled),
    ("cloud", "list_vms", [], None),
    ("cloud", "console", ["vm"], None),
]


@pytest.mark.parametrize("obstacle", [None, Standby("another")])
@pytest.mark.parametrize(("kind", "method", "parameters", "error"), CALLS)
def test_a_call_is_passed_on_unless_it_needs_a_lease_that_is_not_held(
    kind, method, parameters, error, obstacle
):
    inner = Mock()
    ports = guarded(Ports(inner, {"site": inner}, Mock()), lambda: obstacle)
    guarded_method = getattr(ports.scheduler if kind == "scheduler" else ports.clouds["site"], method)
    arguments = {name: getattr(sentinel, name) for name in parameters}
    if obstacle and error:
        with pytest.raises(error, match="stands by for another"):
            guarded_method(**arguments)
        assert inner.mock_calls == []
    else:
        result = guarded_method(**arguments)
        assert inner.mock_calls == [getattr(call, method)(*arguments.values())]
        if method not in ("apply", "annotate", "advertise", "terminate"):
            assert result is getattr(inner, method).return_value
