"""The daemon's nodes as real machines, from config/build-image.sh. The tests share a lab and its guests."""

import dataclasses
import re

import pytest

from nodemanager import configuration, schedulers
from nodemanager.clouds import boot
from nodemanager.policy.offers import launch_request, make_offers
from tests.guests.qemu import BOOT_S, CGROUPS, serve_guests
from tests.support.live import Live

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(4 * BOOT_S)]

SLURM_CONF = (
    *CGROUPS,
    "DefMemPerCPU=300",
    "TmpFS=/scratch",
    "RebootProgram=/usr/sbin/reboot",
    "ReturnToService=2",
    f"ResumeTimeout={BOOT_S}",
    f"SlurmdTimeout={BOOT_S}",
    "DebugFlags=NO_CONF_HASH",
)
CGROUP_CONF = "ConstrainCores=yes\nConstrainRAMSpace=yes\n"
ALLREDUCE = """\
from mpi4py import MPI
names = MPI.COMM_WORLD.allreduce([MPI.Get_processor_name()])
if MPI.COMM_WORLD.rank == 0:
    print("ranks:", *names)
"""


class Site:
    """A daemon whose VMs are guests."""

    def __init__(self, live, guests):
        self.live, self.lab, self.guests = live, live.lab, guests

    def nodes(self, count):
        """Have at least so many idle nodes, and return that many."""
        self.live.wait_jobs(self.lab.sbatch(f"-N{count}", "true"), timeout=BOOT_S)
        return self.live.wait_idle(len(self.live.cloud.alive))[:count]

    def shell(self, node, script):
        return self.guests.run(self.live.cloud.find(node).id, script)

    def job(self, options, script):
        """Run a batch job, and return its output."""
        job = self.lab.sbatch(f"{options} --chdir=/ -o /root/%j.out", script)
        self.live.wait(lambda: self.lab.job(job) in ("COMPLETED", "FAILED"), f"job {job}", BOOT_S)
        output = self.shell(self.lab.job(job, "BatchHost"), f"cat /root/{job}.out")
        assert self.lab.job(job) == "COMPLETED", output
        return output


@pytest.fixture(scope="module")
def site():
    changes = {
        "policy": {"idle_grace": 3600, "boot_timeout": BOOT_S, "claim_timeout": BOOT_S},
        "limits": {"max_nodes": 2},
        "scheduler": {"lease_duration": 60},
        "pools": {"cpu": {"boot": {"before_join": "echo up >>/root/boots", "orphan_timeout": 60}}},
    }
    with Live(*SLURM_CONF, **changes) as live:
        # Without config_overrides, Slurm checks what a node declares against its hardware.
        live.lab.conf.write_text(live.lab.conf.read_text().replace("SlurmdParameters=config_overrides\n", ""))
        live.lab.restart_controller()
        # A guest has its own munged and its own folders.
        conf = re.sub(r"(?m)^(AuthInfo|SlurmdSpoolDir|SlurmdPidFile)=.*\n", "", live.lab.conf.read_text())
        files = {"slurm.conf": f"{conf}SlurmdSpoolDir=/var/lib/slurm/slurmd\n", "cgroup.conf": CGROUP_CONF}
        guests = serve_guests(live, "config/build-image.sh", files)
        live.configure(pools={"cpu": {"sizes": {"small": {"scratch": "2GiB"}}}})
        yield Site(live.start(), guests)


@pytest.fixture(autouse=True)
def _show_logs(site):
    yield
    print(site.live.log, *(site.live.cloud.console(vm.id) for vm in site.live.cloud.launched[-2:]))


def test_mpirun_spans_two_guests(site):
    # Debian's Open MPI 6 comes set to use loopback alone.
    mpirun = "OMPI_MCA_btl_tcp_if_include=eth0 mpirun --allow-run-as-root"
    output = site.job("-N2 --ntasks-per-node=2", f"{mpirun} python3 -c '{ALLREDUCE}'")
    [ranks] = re.findall(r"(?m)^ranks: (.*)", output)
    assert sorted(ranks.split()) == sorted(site.nodes(2) * 2)


def test_a_job_finds_real_sockets_its_limits_and_scratch_on_the_instance_disks_alone(site):
    [node] = site.nodes(1)
    assert site.lab.nodes("Sockets")[node] == "2"
    script = "ulimit -Hl; findmnt -no SOURCE /scratch; stat -c %a /scratch; cat /proc/self/cgroup"
    locked, device, mode, cgroup = site.job(f"-w {node} --tmp=1800 --propagate=NONE", script).split()
    assert (locked, device[:7], mode) == ("unlimited", "/dev/md", "1777")
    assert "slurmstepd.scope" in cgroup
    disks = site.shell(node, "lsblk -Sno MODEL,FSTYPE | sort").split()
    assert disks == ["EphemeralDisk", "linux_raid_member"] * 2 + ["PersistentDisk"]


def test_a_job_outlives_a_crash_of_slurmd_and_a_reconfigure(site):
    [node] = site.nodes(1)
    job = site.lab.sbatch(f"-w {node} --chdir=/", "touch /run/began; until [ -e /run/end ]; do sleep 1; done")
    site.shell(node, "until [ -e /run/began ]; do sleep 1; done")
    main_pid = "systemctl show --value --property MainPID nodemanager-slurmd"
    site.shell(
        node, f'old=$({main_pid}); kill -KILL "$old"; until [ "$({main_pid})" -gt "$old" ]; do sleep 1; done'
    )
    site.job(f"-w {node}", "srun true")
    site.lab.run("scontrol", "reconfigure")
    site.job(f"-w {node}", "srun true")
    site.shell(node, "touch /run/end")
    site.live.wait_jobs(job, timeout=BOOT_S)
    assert site.shell(node, "systemctl show --value --property NRestarts nodemanager-slurmd") == "1"


@pytest.mark.parametrize("by_slurm", [False, True], ids=["reboot", "scontrol reboot"])
def test_a_node_works_again_after_a_reboot(site, by_slurm):
    node, other = site.nodes(2)
    boots = int(site.shell(node, "touch /scratch/kept; wc -l </root/boots"))
    started = site.lab.run("scontrol", "show", "node", node).split("SlurmdStartTime=")[1].split()[0]
    if by_slurm:
        site.lab.run("scontrol", "reboot", "ASAP", "nextstate=RESUME", node)
    else:
        site.shell(node, "systemd-run --on-active=1 reboot")

    def is_back():
        record = site.lab.run("scontrol", "show", "node", node)
        return re.search(r"SlurmdStartTime=(\d\S+)", record) and f"SlurmdStartTime={started}" not in record

    site.live.wait(is_back, "slurmd to return", BOOT_S)
    script = f"hostname; wc -l </root/boots; ls /scratch/kept; getent hosts {other}"
    address = site.lab.nodes("NodeAddr")[other]
    assert site.job(f"-w {node}", script).split() == [node, str(boots + 1), "/scratch/kept", address, other]
    assert not site.live.cloud.terminated


def test_a_spot_watcher_is_restarted_and_drains_its_node(site):
    [node] = site.nodes(1)
    settings = configuration.load(site.live.config)
    request = launch_request(
        settings, schedulers.connect(settings).joining, make_offers(settings)[0], "t", ""
    )
    joining = dataclasses.replace(request.joining, script="")
    request = dataclasses.replace(request, offer=request.offer._replace(spot=True), joining=joining)
    site.shell(node, boot.compose(request, boot.known_name(node), notice="test -e /run/notice"))
    site.shell(node, "systemctl kill --signal KILL nodemanager-spot; touch /run/notice")
    site.live.wait_gone(node)
    assert "gave notice" in site.live.decisions("drain", node)[-1]


def test_with_the_daemon_dead_a_guest_ends_itself_once_its_job_has(site):
    [node] = site.nodes(1)
    vm, job = site.live.cloud.find(node), site.lab.sbatch(f"-w {node} --chdir=/", "sleep 100")
    site.live.wait_running(job)
    site.live.kill()
    site.live.wait(lambda: site.live.cloud.has_powered_off(vm), "the guest to power off", BOOT_S)
    assert (site.lab.job(job), site.lab.nodes("Reason")[node]) == ("COMPLETED", "nodemanager:orphaned")
    site.live.start().wait_gone(node)
    assert vm.terminated


def test_a_slurmd_that_cannot_start_powers_its_guest_off_and_shows_why(site):
    live = site.live
    live.stop()
    assert live.cli("decommission", "--yes").status == 0
    live.configure(pools={"cpu": {"boot": {"slurmd_conf": "NoSuchKey=1"}}})
    live.start().submit()
    live.wait(lambda: live.lines("console: .*the boot failed"), "the console in the log", BOOT_S * 0.9)
    assert live.lines("console: .*NoSuchKey")
