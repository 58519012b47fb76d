"""What administrators and users can do with the lease's node, in a real Slurm."""

import json

import pytest

from nodemanager import schedulers
from nodemanager.model.errors import SchedulerError, StandingBy
from nodemanager.model.lease import LeaseRecord
from nodemanager.model.snapshot import DrainState, SetDrainState
from tests.slurm.rig import record_calls

pytestmark = pytest.mark.slurm

RECORD = LeaseRecord("head", 1798000001.125, 60.0)


def written(rig):
    store = schedulers.lease_store(rig.settings)
    store.read()
    store.write(RECORD)
    return store


@pytest.mark.releases
def test_a_job_on_a_node_can_read_it_after_a_reconfigure(rig):
    written(rig)
    rig.lab.run("scontrol", "reconfigure")
    rig.join("lab-a-0", undrained=True)
    shown = rig.lab.run("srun", "scontrol", "-F", "-o", "show", "node", "lab_lease")
    assert json.loads(shown.partition(" Comment=")[2])["renewed_at"] == RECORD.renewed_at
    assert "lab_lease" not in rig.lab.run("sinfo", "-a")


def test_a_renewal_does_not_have_the_nodes_texts_read_again(rig, monkeypatch, tmp_path):
    store = written(rig)
    rig.slurm.advertise(rig.offers)
    rig.slurm.advertise(rig.offers)
    store.read()
    store.write(RECORD._replace(renewed_at=RECORD.renewed_at + 10))
    calls = record_calls(monkeypatch, tmp_path)
    rig.slurm.advertise(rig.offers)
    assert not [call for call in calls() if call.startswith("sinfo")]


@pytest.mark.parametrize("then", [(), ("State=DRAIN", "Reason=x"), ("State=DOWN", "Reason=x")], ids=str)
def test_one_that_is_resumed_is_no_capacity_and_is_put_back(rig, then):
    store = written(rig)
    rig.lab.update_node("lab_lease", "State=RESUME")
    if then:
        rig.lab.update_node("lab_lease", *then)
    assert not rig.slurm.read().nodes
    assert store.read() == RECORD
    store.write(RECORD._replace(renewed_at=2.0))
    assert store.read().renewed_at == 2.0
    assert not rig.lab.nodes()


@pytest.mark.parametrize(
    "comment", ["rack 7", '{"holder":"x"}', '{"holder":"x","renewed_at":1,"duration":NaN}']
)
def test_a_comment_that_is_no_lease_reads_as_none_and_is_replaced(rig, comment):
    store = written(rig)
    rig.lab.update_node("lab_lease", f"Comment={comment}")
    assert store.read() is None
    store.write(RECORD)
    assert store.read() == RECORD


@pytest.mark.releases
def test_a_full_node_table_is_named_as_the_cause(make_rig):
    with pytest.raises(SchedulerError, match="MaxNodeCount"):
        written(make_rig("MaxNodeCount=8"))


def test_a_change_is_stopped_if_the_lease_runs_out_while_the_nodes_are_read(rig):
    def permit():
        raise StandingBy("it has run out")

    rig.join("lab-a-0")
    with pytest.raises(SchedulerError, match="it has run out"):
        schedulers.connect(rig.settings, permit).apply(
            [SetDrainState("lab-a-0", DrainState.OPEN, DrainState.STARTUP)]
        )
    assert rig.node("lab-a-0").drain_state is DrainState.STARTUP
