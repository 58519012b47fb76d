"""config/nodemanager.service, unchanged, under a real systemd on a guest that is the cluster's controller.

The image is the released recipe's, and its nodes fetch their configuration from that controller.
"""

import pytest
import yaml

from tests.guests.qemu import BOOT_S, CGROUPS, CHECKOUT, SIZE, Guests
from tests.support.lab_cloud import PROGRAM, LabCloud
from tests.support.slurm_lab import HEAD, Lab, wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(4 * BOOT_S)]

SLURM_CONF = """\
ClusterName=guests
SlurmctldHost=head({address})
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
"""


class Head:
    """The controller's guest."""

    def __init__(self, guests, cloud):
        self.guests, self.cloud = guests, cloud

    def run(self, script, timeout=300):
        return self.guests.run("head", script, timeout)

    def write(self, path, text):
        self.run(f"cat >{path} <<'END'\n{text}\nEND")

    def unit(self, name):
        return self.run(f"systemctl show --value --property {name} nodemanager")

    def wait(self, condition, what):
        return wait_for(condition, what, BOOT_S, interval=3)


@pytest.fixture(scope="module")
def head():
    with Lab() as lab, lab.entered():
        guests = Guests(lab, "tests/upgrade/released/build-image.sh", {}, with_daemon=True)
        address = guests.boot("head", "#!/bin/sh\nhostname head\ntouch /run/booted\n")
        with LabCloud(guests, HEAD) as cloud:
            head = Head(guests, cloud)
            head.wait(lambda: guests.attempt("head", "test -e /run/booted")[0] == 0, "the controller's guest")
            # The provider also tries to write where the user `slurm` could, but for the unit's hardening.
            head.run("mkdir /etc/nodemanager; install -d -o slurm /srv/open")
            head.write("/opt/cloud", f"#!/bin/sh\ntouch /srv/open/written 2>/dev/null\n{PROGRAM.read_text()}")
            config = {
                "cluster": "hpc",
                "clouds": {"site": {"provider": "command", "command": ["/opt/cloud", cloud.url], "poll": 10}},
                "scheduler": {"poll": 5},
                "limits": {"max_nodes": 1},
                "policy": {"idle_grace": 20, "boot_timeout": BOOT_S},
                "pools": {
                    "cpu": {"cloud": "site", "boot": {"conf_server": address}, "sizes": {"small": SIZE}}
                },
            }
            head.write("/etc/nodemanager/config.yaml", yaml.safe_dump(config))
            head.write("/etc/slurm/slurm.conf", SLURM_CONF.format(address=address) + "\n".join(CGROUPS))
            head.write("/etc/slurm/cgroup.conf", "ConstrainCores=yes")
            unit = (CHECKOUT / "config/nodemanager.service").read_text()
            head.write("/etc/systemd/system/nodemanager.service", unit)
            head.run("chmod +x /opt/cloud; nodemanager slurm-conf >>/etc/slurm/slurm.conf")
            head.run("systemctl start slurmctld; systemctl enable --now nodemanager")
            yield head


@pytest.fixture(autouse=True)
def _show_logs(head):
    yield
    print(head.run("journalctl --no-pager -u nodemanager -u slurmctld"))
    print(*(head.cloud.console(vm.id) for vm in head.cloud.launched))


def test_the_hardened_daemon_buys_a_node_for_a_job_and_ends_it(head):
    head.wait(lambda: "hpc_t" in head.run("scontrol -F show node || true"), "the templates")
    check = '[ "$(hostname)" = "$SLURMD_NODENAME" ] && srun getent hosts "$SLURMD_NODENAME"'
    head.run(f"sbatch --wait --chdir=/ --output=/dev/null --wrap '{check}'", BOOT_S)
    head.wait(lambda: head.cloud.terminated, "the node to go")
    assert (len(head.cloud.launched), head.unit("NRestarts")) == (1, "0")
    assert head.run("ls /srv/open") == ""
    status = head.run(f"cat /proc/{head.unit('MainPID')}/status").expandtabs(1)
    assert {"NoNewPrivs: 1", "Seccomp: 2", f"CapBnd: {0:016}"} <= set(status.splitlines())
    assert "hpc" in head.run("nodemanager history")


def test_a_reload_keeps_the_process_and_the_watchdog_replaces_a_frozen_one(head):
    pid, fed_at = head.unit("MainPID"), head.unit("WatchdogTimestampMonotonic")
    head.run("systemctl reload nodemanager")
    head.wait(lambda: head.unit("WatchdogTimestampMonotonic") != fed_at, "the watchdog to be fed")
    assert head.unit("MainPID") == pid
    head.run(f"kill -STOP {pid}")
    head.wait(
        lambda: head.unit("MainPID") not in (pid, "0") and head.unit("SubState") == "running", "a restart"
    )
    assert "Watchdog timeout" in head.run("journalctl --no-pager -u nodemanager")
    assert "paused" in head.run("nodemanager status --json")


def test_a_bad_file_is_not_tried_again_and_again(head):
    head.run("echo 'no_such_key: 1' >>/etc/nodemanager/config.yaml; ! systemctl restart nodemanager")
    assert [head.unit(name) for name in ("ExecMainStatus", "SubState")] == ["2", "failed"]
