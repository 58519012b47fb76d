"""Fixtures that run a test against both the modelled Slurm and a real one."""

import contextlib

import pytest

from tests.fakes.sites import Model, Real, slurm_conf


@pytest.fixture(params=["model", pytest.param("slurm", marks=pytest.mark.slurm)])
def make_site(request, make_lab):
    """Run the test twice: against the model, and against real Slurm."""
    with contextlib.ExitStack() as stack:

        def make(backfill=True, slurmd_timeout=None):
            if request.param == "model":
                return Model(backfill, slurmd_timeout)
            return Real(stack.enter_context(make_lab(*slurm_conf(backfill, slurmd_timeout)).entered()))

        yield make


@pytest.fixture
def site(make_site):
    return make_site()
