"""Jobs that cannot be requeued stay off spot nodes, against real Slurm."""

import pytest

from nodemanager.model.errors import SchedulerError
from nodemanager.model.snapshot import DrainState, Remove, SetDrainState
from nodemanager.schedulers.slurm import values
from tests.slurm.rig import Rig, settings_for, shim

pytestmark = pytest.mark.slurm
SPOT, ON_DEMAND = 0, 1
SIZES = {"small": {"cpus": 2, "memory": "4GiB", "price": 1, "spot_price": 0.3}}
SETTINGS = settings_for(
    pools={market: {"cloud": "site", "sizes": SIZES, "markets": [market]} for market in ("spot", "on_demand")}
)


def bring_up(rig, name, offer):
    rig.join(name, offer)
    rig.slurm.apply([SetDrainState(name, DrainState.OPEN, DrainState.STARTUP)])


def excluded(rig, job):
    return set(values.hosts(rig.lab.run("squeue", "-h", "-j", job, "-o", "%x").strip()))


@pytest.mark.releases
def test_a_spot_node_passes_over_them_and_a_static_node_takes_them(make_rig):
    rig = make_rig("NodeName=static NodeAddr=10.77.0.2 CPUs=4 RealMemory=4000", settings=SETTINGS)
    non_preemptible = [rig.lab.sbatch("--no-requeue"), rig.lab.sbatch("--no-requeue -a 1-2")]
    preemptible = [rig.lab.sbatch(), rig.lab.sbatch("--no-requeue -C market=spot")]
    bring_up(rig, "lab-a-0", SPOT)
    for job in preemptible:
        rig.lab.wait_job(job)
    rig.lab.start_static_node("static", "10.77.0.2")
    for job in non_preemptible:
        rig.lab.wait_job(job)
        assert set(rig.lab.job(job, "NodeList").split()) == {"static"}


def test_a_new_job_is_kept_off_spot_by_the_daemon_but_not_by_a_dry_run(make_rig):
    rig = make_rig("NodeName=static NodeAddr=10.77.0.2", settings=SETTINGS)
    bring_up(rig, "lab-a-0", SPOT)
    job = rig.lab.sbatch("--no-requeue -H -x static")
    Rig(rig.lab, SETTINGS).slurm.read()
    assert excluded(rig, job) == {"static"}
    rig.slurm.read()
    assert excluded(rig, job) == {"static", "lab-a-0"}


@pytest.mark.releases
def test_a_node_that_takes_a_spot_nodes_slot_is_not_excluded(make_rig):
    rig = make_rig(settings=SETTINGS)
    job = rig.lab.sbatch("--no-requeue")
    bring_up(rig, "lab-a-0", SPOT)
    # As the daemon does. The job's exclusion is lifted just before the node is deleted.
    rig.slurm.apply([SetDrainState("lab-a-0", DrainState.TERMINATING, DrainState.OPEN)])
    rig.lab.kill_node("lab-a-0")
    rig.slurm.apply([Remove("lab-a-0")])
    bring_up(rig, "lab-b-0", ON_DEMAND)
    rig.lab.wait_job(job)


def test_a_job_outlasts_a_restart_after_an_excluded_node_has_gone(make_rig):
    rig = make_rig(settings=SETTINGS)
    job = rig.lab.sbatch("--no-requeue")
    bring_up(rig, "lab-a-0", SPOT)
    bring_up(rig, "lab-b-0", ON_DEMAND)
    rig.lab.wait_job(job)
    rig.lab.kill_node("lab-a-0")
    rig.slurm.apply([Remove("lab-a-0")])
    rig.lab.restart_controller()
    assert (rig.lab.job(job), excluded(rig, job)) == ("RUNNING", {"lab-a-0"})


def refuse_exclusions(monkeypatch, folder):
    """Make every change of a job's ExcNodeList fail for as long as the returned file exists."""
    (flag := folder / "refusing").touch()
    refusal = f'case "$*" in *ExcNodeList=*) [ -e {flag} ] && echo "timed out" >&2 && exit 1 ;; esac'
    shim(monkeypatch, folder, "scontrol", f'{refusal}\nexec "$REAL" "$@"')
    return flag


def test_a_failed_exclusion_of_a_new_job_is_retried_at_the_next_read(make_rig, monkeypatch, tmp_path):
    rig = make_rig(settings=SETTINGS)
    bring_up(rig, "lab-a-0", SPOT)
    job = rig.lab.sbatch("--no-requeue -H")
    refusing = refuse_exclusions(monkeypatch, tmp_path)
    rig.slurm.read()
    assert excluded(rig, job) == set()
    refusing.unlink()
    rig.slurm.read()
    assert excluded(rig, job) == {"lab-a-0"}


def test_a_failed_exclusion_of_a_new_node_is_retried_at_the_next_read(make_rig, monkeypatch, tmp_path):
    rig = make_rig(settings=SETTINGS)
    bring_up(rig, "lab-a-0", SPOT)
    job = rig.lab.sbatch("--no-requeue -H")
    rig.slurm.read()
    refusing = refuse_exclusions(monkeypatch, tmp_path)
    with pytest.raises(SchedulerError, match="timed out"):
        bring_up(rig, "lab-a-1", SPOT)
    refusing.unlink()
    rig.slurm.read()
    assert excluded(rig, job) == {"lab-a-0", "lab-a-1"}
