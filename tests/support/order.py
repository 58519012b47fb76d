"""Orders the tests so that those which mostly wait run beside those which need the CPU, from the start.

With `--dist worksteal`, each worker starts on an equal slice of the list, and an idle one takes from the end
of another's. In the order of their files, the waiting tests would be left to the end, with the CPU idle.
"""

import pytest

WAITING = ("openstack", "kubernetes", "slurm")
"""The marks of tests that mostly wait for a real service, those with the longest tests first."""
COMPUTING_WORKERS = 2
"""How many workers start on the other tests."""


def _rank(item):
    return next((rank for rank, mark in enumerate(WAITING) if item.get_closest_marker(mark)), None)


def dealt(waiting, others, workers):
    """Return the tests in an order in which all but the last workers' slices begin with waiting ones."""
    order, others, hands = [], list(others), workers - COMPUTING_WORKERS
    total, end = len(waiting) + len(others), 0
    for hand in range(hands):
        end += (total - end) // (workers - hand)  # As xdist cuts the slices.
        order += waiting[hand::hands]
        room = max(end - len(order), 0)
        order += others[:room]
        del others[:room]
    return order + others


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    workers = getattr(config, "workerinput", {}).get("workercount", 0)
    if workers > COMPUTING_WORKERS:
        waiting = sorted((item for item in items if _rank(item) is not None), key=_rank)
        items[:] = dealt(waiting, [item for item in items if _rank(item) is None], workers)
