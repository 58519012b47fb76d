"""What the adapter reads of running jobs, for sharing out costs and for estimating start times."""

import pytest

pytestmark = [pytest.mark.slurm, pytest.mark.releases]


def test_a_running_job_has_its_memory_its_gpus_and_its_share_of_a_throttle(rig):
    rig.join("lab-a-0", offer=1, undrained=True)
    per_node = rig.lab.sbatch("--gres=gpu:a100:1 --mem=12000")
    per_job = rig.lab.sbatch("--gpus=1 -c2 --mem-per-cpu=1G")
    array = rig.lab.sbatch("--array=0-8:2%1 --mem=100")
    for job in (per_node, per_job, f"{array}_0"):
        rig.lab.wait_job(job)

    snapshot = rig.slurm.read()

    held = {job.id: (job.memory_mib, job.gpus) for job in snapshot.running}
    assert held == {per_node: (12000, 1), per_job: (2048, 1), f"{array}_0": (100, 0)}
    [waiting] = snapshot.waiting
    assert [index for indices in waiting.tasks for index in indices] == [2, 4, 6, 8]
    assert snapshot.quotas_held == {f"{array}_0": waiting.quotas} != {f"{array}_0": ()}
