"""What the real adapter and drivers ask of Slurm and of the cloud, as the fleet grows."""

import pytest

from benchmarks.cycle import stepping
from benchmarks.played_site import PlayedSite
from tests.support.worlds import LARGE, SMALL

SIZES = {"c5.large": SMALL, "c5.4xlarge": LARGE}
DEMANDS = [(1, 500, 0), (2, 3000, 0)]
SELDOM = ("scontrol show config", "scontrol show partition", "scontrol show licenses")


def quiet_cycle(site, step):
    """One in which the partitions and limits happen not to be read again."""
    for _ in range(20):
        site.commands.clear()
        step()
        if not any(site.commands[each] for each in SELDOM):
            return dict(site.commands)
    raise AssertionError("the partitions and limits are read in every cycle")


@pytest.mark.parametrize(("nodes", "pages"), [(10, 1), (1500, 2)])
def test_a_cycle_makes_the_same_calls_for_any_fleet_but_for_paging(nodes, pages):
    with PlayedSite(SIZES, DEMANDS, nodes, jobs=0, provider="ec2") as site, stepping(site) as step:
        assert step()["states"] == {"busy": nodes}
        step()
        assert quiet_cycle(site, step) == {
            "scontrol show node": 1,
            "squeue all": 1,
            "DescribeInstances": pages,
        }


def test_nodes_that_join_together_are_opened_by_one_command():
    with PlayedSite(SIZES, DEMANDS, 200, jobs=5000, booting=True) as site, stepping(site) as step:
        step()
        site.churn(share=2)
        step()
        assert step()["states"] == {"idle": 200}
        assert site.commands["scontrol update"] == 1


def test_a_batch_of_writes_takes_one_look_at_the_running_jobs():
    with PlayedSite(SIZES, DEMANDS, 20, jobs=500, booting=True) as site, stepping(site) as step:
        step()
        site.churn(share=2)
        site.commands.clear()
        step()
        assert (site.commands["scontrol update"], site.commands["squeue"]) == (1, 1)
