import contextlib

import pytest

from tests.slurm.rig import Rig

PROMPT = "SchedulerParameters=bf_interval=1,batch_sched_delay=0"


@pytest.fixture
def make_rig(make_lab):
    """Provide a function that starts a lab with these lines in slurm.conf, and moves the test into it."""
    with contextlib.ExitStack() as stack:

        def make(*conf, settings=None, advertise=True, accounting=False):
            prompt = [] if any(line.startswith("Scheduler") for line in conf) else [PROMPT]
            lab = make_lab(*prompt, *conf, accounting=accounting)
            rig = Rig(stack.enter_context(lab.entered()), settings)
            if advertise:
                rig.slurm.advertise(rig.offers)
            return rig

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()
