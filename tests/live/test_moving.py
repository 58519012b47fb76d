"""Moves a hybrid cluster from Slurm's power saving to nodemanager, by the commands of the manual's page.

The test stands in for the editor and systemd, and makes the edits that the page describes. Every other
command runs as it is printed.
"""

import re

import pytest
import yaml

from tests.support.lab_cloud import PoweredCloud
from tests.support.manual import ROOT, Reader, commands_in

pytestmark = pytest.mark.slurm

OLD_CONF = """\
ClusterName=hpc
MaxNodeCount=5
TreeWidth=50
SchedulerParameters=bf_continue,batch_sched_delay=0
SlurmctldParameters=cloud_reg_addrs,idle_on_node_suspend,power_save_interval=1
ResumeProgram={resume}
SuspendProgram={suspend}
ResumeTimeout=120
SuspendTimeout=2
SuspendTime=3
SuspendExcNodes=onprem
NodeName=onprem NodeAddr=10.77.0.2 CPUs=2 RealMemory=3000
NodeName=cloud[1-4] CPUs=2 RealMemory=3000 Feature=c5.large Weight=10 State=CLOUD
PartitionName=main Nodes=onprem,cloud[1-4] Default=YES MaxTime=60
"""


class Operator(Reader):
    """Follows the page one step at a time."""

    def __init__(self, live):
        super().__init__(live)
        section = (ROOT / "docs/site.md").read_text().partition("## Coming from power saving")[2]
        self.steps = iter(section.partition("\n## ")[0].split("\n### ")[1:])
        (self.root / "etc/slurm").mkdir()
        (self.root / "etc/slurm/slurm.conf").symlink_to(live.lab.conf)
        self.partition_lines = []

    def take_step(self, edit):
        self.by_hand["editor /etc/nodemanager/config.yaml"] = edit
        self.by_hand["editor /etc/slurm/slurm.conf"] = edit
        for command in commands_in(next(self.steps)):
            self.follow(command)

    def fill_in(self):
        text, cloud = self.config.read_text(), self.live.cloud
        self.partition_lines = re.findall(r"^#   ((?:NodeSet|PartitionName)=.*)", text, re.MULTILINE)
        blanks = {"region": cloud.settings["region"], "image": cloud.moto.image, "price": 0.1}
        settings = yaml.safe_load(re.sub(r"(\w+): null", lambda key: f"{key[1]}: {blanks[key[1]]}", text))
        settings["clouds"]["ec2"] |= {"endpoint": cloud.url, "poll": 2}
        self.config.write_text(yaml.safe_dump({**settings, "state_dir": str(self.live.state_dir)}))

    def findings(self):
        """The latest warnings and errors of `doctor`, but for the one that all of moto's images get."""
        found = re.findall(r"(?m)^(?:warning|error) .*", self.outputs["nodemanager doctor"])
        return [line for line in found if "outlives each VM" not in line]

    def merge_diff(self):
        self._replace(self.outputs["nodemanager slurm-conf --diff"].splitlines())

    def hand_over(self):
        self._replace(self.partition_lines)

    def remove_power_saving(self):
        conf = self.live.lab.conf
        conf.write_text(re.sub(r"^(NodeName=cloud|Suspend|Resume).*\n", "", conf.read_text(), flags=re.M))

    def _replace(self, new):
        def subject(line):
            return re.match(r"(?:PartitionName|NodeSet|NodeName)=\S+|[^=]*", line)[0]

        conf = self.live.lab.conf
        kept = [line for line in conf.read_text().splitlines() if subject(line) not in map(subject, new)]
        conf.write_text("\n".join([*kept, *new, ""]))


def test_a_hybrid_cluster_is_moved_under_its_jobs_and_loses_none(make_live):
    live = make_live("ClusterName=hpc", provider="ec2")
    lab = live.lab
    with PoweredCloud(lab) as old:
        programs = {verb: old.program(verb) for verb in ("resume", "suspend")}
        lab.configure(*OLD_CONF.format(**programs).splitlines())
        lab.restart_controller()
        lab.start_static_node("onprem", "10.77.0.2")
        at_home, in_old_cloud = live.submit("-c2"), live.submit("-c2")
        waiting = live.submit("-c2 --hold --constraint c5.large")
        live.wait(lambda: old.alive, "power saving to boot a VM")

        operator = Operator(live)
        operator.take_step(operator.fill_in)
        operator.take_step(operator.merge_diff)
        assert not operator.findings()
        assert (live.wait_running(at_home), live.wait_running(in_old_cloud)) == ("onprem", "cloud1")
        assert len(live.cloud.launched) == 1

        operator.take_step(operator.hand_over)
        lab.run("scontrol", "release", waiting)
        assert live.cloud.find(live.wait_running(waiting)) in live.cloud.alive
        live.complete(in_old_cloud)
        live.wait(lambda: not old.alive, "power saving to end its VM")

        operator.take_step(operator.remove_power_saving)
        assert not operator.findings()
        later = live.submit("-c2")
        assert live.cloud.find(live.wait_running(later))
        live.complete(at_home, waiting, later)
        live.wait(lambda: list(lab.nodes()) == ["onprem"] and not live.cloud.alive, "our VMs to go")
        assert ([vm.name for vm in old.launched], next(operator.steps, None)) == (["cloud1"], None)
        assert not live.lines("ERROR +doctor|power saving")
