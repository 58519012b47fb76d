"""Moves that would save nothing, and moves that must not block each other."""

from tests.actors.test_moves import FOUR, HOUR, run_replicas, shrink_to_one_on_each_node, site
from tests.support.worlds import make_settings


def test_a_lower_price_does_not_replace_full_nodes_by_others_of_the_same_offer():
    world = site()
    run_replicas(world, 16)

    world.restart(make_settings(sizes={"four": FOUR["four"] | {"price": 0.16}}))
    world.run_for(HOUR)

    assert len(world.instances) == 4 and not world.scheduler.evictions


def test_old_nodes_at_a_limit_are_still_consolidated_which_makes_room_for_their_replacement():
    world = site(policy={"max_age": HOUR}, max_nodes=4)
    tasks = run_replicas(world, 16)
    world.run_for(HOUR + 60)

    shrink_to_one_on_each_node(world, tasks)
    world.run_for(3 * HOUR)

    assert len(world.alive) <= 2 and len(world.instances) > 4
