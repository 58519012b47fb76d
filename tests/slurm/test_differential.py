import pytest

from tests.slurm.differential import run_fleet

pytestmark = pytest.mark.slurm


@pytest.mark.releases
def test_the_planner_and_slurm_agree_on_what_fits():
    cases = run_fleet(seed=3)
    assert [case for case in cases if case.ours != case.slurms] == []
    assert {bool(case.slurms) for case in cases} == {True, False}
