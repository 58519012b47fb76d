"""The lease behaves alike in the modelled Slurm and in a real one."""

import pytest

from nodemanager.model.errors import SchedulerError
from nodemanager.model.lease import Handover, LeaseRecord
from nodemanager.model.records import Pause

PAUSE = Pause("cpu", None, 'a "new" image\nNodeName=x State=IDLE Comment=é \\ #', "ann", 1798000000.5)
FIRST = LeaseRecord(
    "first", 1798000001.125, 60.0, Handover("first", (PAUSE,), 1796083200.0, 12.5, 1798000001.0)
)
SECOND = LeaseRecord("second", 5.0, 120.0)


def test_the_last_write_wins_even_if_it_rests_on_an_old_read(site):
    first, second = site.lease_store(), site.lease_store()
    assert first.read() is None
    first.write(FIRST)
    assert first.read() == second.read() == FIRST
    second.write(SECOND)
    assert site.lease_store().read() == SECOND
    first.write(FIRST)
    assert second.read() == FIRST
    first.remove()
    first.remove()
    assert second.read() is None


def test_it_is_no_node_and_outlasts_an_outage_in_which_it_cannot_be_read(site):
    store = site.lease_store()
    store.read()
    store.write(FIRST)
    assert not site.port.read().nodes
    site.stop_controller()
    with pytest.raises(SchedulerError):
        store.read()
    site.start_controller()
    assert store.read() == FIRST
