"""A lab runs the release that its test asks for: on the controller, on a VM and in the test itself."""

import subprocess

import pytest

from tests.support.slurm_lab import RELEASES, version


@pytest.mark.slurm
@pytest.mark.releases
def test_every_part_of_a_lab_is_of_one_release(rig, slurm_release):
    rig.join("lab-a-0")
    own = subprocess.check_output(["scontrol", "--version"], text=True).split()[1]
    assert own == version() == rig.lab.nodes("Version")["lab-a-0"]
    assert f"= {own}\n" in rig.lab.run("scontrol", "show", "config")
    # Debian's next suite moves on to newer releases until it is frozen.
    assert max(name for name in RELEASES if name <= own) == slurm_release
