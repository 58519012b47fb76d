"""A roll-out costs no more of the fleet than it was told to."""

import pytest

from nodemanager.core.events import RetireOutdated
from nodemanager.model.snapshot import DrainState
from tests.support.worlds import make_settings, started


def pool(image):
    return {"min_nodes": 6, "launch": {"image": image}}


def open_nodes(world):
    return sum(report.drain_state is DrainState.OPEN for report in world.scheduler.snapshot().nodes.values())


def fewest_open(world, seconds):
    counts = []
    for _ in range(seconds // 5):
        world.run_for(5)
        counts.append(open_nodes(world))
    return min(counts)


@pytest.mark.parametrize("max_nodes", [6, 20])
@pytest.mark.parametrize("broken", [False, True])
def test_a_replacement_is_unavailable_until_it_has_joined(max_nodes, broken):
    world = started(max_nodes=max_nodes, pool=pool("old"), policy={"boot_timeout": 300})
    world.run_until(lambda: open_nodes(world) == 6)
    world.restart(make_settings(max_nodes=max_nodes, pool=pool("new"), policy={"boot_timeout": 300}))
    world.run_for(5)
    world.cloud.set_faults(broken_image=broken)

    world.service.steer(RetireOutdated(2, by="root"))
    assert fewest_open(world, 3600) == 4

    world.cloud.heal()
    world.run_until(lambda: not any(node.outdated for node in world.service.view().nodes))
    world.run_until(lambda: open_nodes(world) == 6)
