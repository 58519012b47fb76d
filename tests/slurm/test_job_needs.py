"""What `doctor --boot --nodes` finds on real Slurm, when a node lacks what jobs count on."""

import pwd
from pathlib import Path

import pytest

from nodemanager.model.findings import Level
from nodemanager.schedulers.base import JobNeeds
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.slurm

NODES = ["lab-a-0", "lab-a-1"]


def add_node(rig, name, hosts, passwd, folder=None):
    """Start a VM with files of its own in /etc, to which `folder` looks empty."""
    lines = ["#!/bin/sh", "set -e"]
    for file, text in {"hosts": hosts, "passwd": f"root:x:0:0::/root:/bin/sh\n{passwd}"}.items():
        (rig.lab.dir / f"{name}.{file}").write_text("127.0.0.1 localhost\n" * (file == "hosts") + text + "\n")
        lines.append(f"mount --bind {rig.lab.dir}/{name}.{file} /etc/{file}")
    lines += [f"mount -t tmpfs none {folder}"] * bool(folder)
    rig.lab.boot(name, "\n".join([*lines, f"slurmd -Z -N {name} --conf CPUs=2", ""]))
    wait_for(lambda: name in rig.lab.nodes(), f"{name} to join")


def levels(rig, nodes, **needs):
    return {each.subject: each.level for each in rig.slurm.check_job_needs(nodes, JobNeeds(**needs), 90)}


@pytest.mark.releases("26.05", "22.05")
def test_what_one_node_lacks_is_found(rig, tmp_path):
    daemon = pwd.getpwnam("daemon")
    right, wrong = (f"daemon:x:{uid}:{daemon.pw_gid}::/:/bin/sh" for uid in (daemon.pw_uid, 4242))
    add_node(rig, NODES[0], "10.77.9.1 lab-a-0\n10.77.9.2 lab-a-1", right)
    add_node(rig, NODES[1], "10.77.9.1 lab-a-0\n127.0.1.1 lab-a-1", wrong, tmp_path)

    assert levels(rig, NODES, user="daemon", folder=tmp_path) == dict.fromkeys(
        ("names", "user", "shared folder"), Level.ERROR
    )
    found = levels(rig, NODES[:1], user="bin", folder=Path("/proc"))
    assert found == {"names": Level.OK, "user": Level.WARNING, "shared folder": Level.WARNING}


def test_a_job_that_fails_by_itself_is_not_read_as_an_answer(make_rig, tmp_path):
    rig = make_rig("TaskProlog=/bin/false")
    rig.join(NODES[0], undrained=True)
    assert levels(rig, NODES[:1], folder=tmp_path) == {"test job": Level.ERROR}
