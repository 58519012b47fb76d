"""A site with machines of its own, on the modelled scheduler."""

from nodemanager.model.demand import JobComponent
from nodemanager.model.machines import Resources
from tests.support.worlds import sizes_bought, started


def test_a_wide_job_runs_on_the_vms_bought_for_it_and_not_beside_an_idle_static_node():
    world = started()
    world.add_static_node("rack1", cpus=2)
    (task,) = world.submit(600, nodes=2)
    world.run_until(lambda: task.start)
    (job,) = world.scheduler.snapshot().running
    assert sizes_bought(world) == ["small", "small"]
    assert "rack1" not in job.nodes


def test_a_wide_job_goes_back_to_static_nodes_that_fall_idle_while_its_vms_boot():
    world = started()
    world.add_static_node("rack1", cpus=2)
    world.add_static_node("rack2", cpus=2)
    world.submit(30, cpus=2)
    (task,) = world.submit(600, nodes=2, cpus=2)
    world.run_for(20)
    assert world.scheduler.snapshot().steered.keys() == {"2"}
    world.run_until(lambda: task.start)
    assert [job.nodes for job in world.scheduler.snapshot().running] in (
        [("rack1", "rack2")],
        [("rack2", "rack1")],
    )


def test_no_job_is_restricted_where_no_static_node_could_take_part_of_it():
    world = started()
    world.add_static_node("rack1", cpus=1)
    world.submit(600, nodes=2, cpus=2)
    world.submit(600, cpus=2)
    world.run_for(20)
    assert len(world.instances) == 3
    assert not world.scheduler.snapshot().steered


def test_a_heterogeneous_job_gets_vms_for_all_components_unless_one_needs_the_site():
    anywhere = JobComponent(Resources(2, 500))
    for first, vms in ((anywhere, 2), (anywhere._replace(features=(frozenset({"tape"}),)), 1)):
        world = started()
        world.add_static_node("rack1", cpus=2, features=["tape"])
        (task,) = world.submit(600, shape=(first, anywhere))
        world.run_until(lambda task=task: task.start)
        assert (len(world.instances), "rack1" in task.nodes) == (vms, vms == 1)
