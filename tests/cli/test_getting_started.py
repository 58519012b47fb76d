"""Follows the getting-started page, command by command, against real Slurm and moto.

System directories are mapped into the lab's directory. The test stands in for the editor and systemd, and the
test environment stands in for the installation. Every other command runs as it is printed.
"""

import configparser
import re
import shlex
import socket
import sys
from pathlib import Path

import pytest

from tests.settings.samples import changed

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "getting-started.md"
INSTALLATION = [
    "python3 -m venv /opt/nodemanager",
    "/opt/nodemanager/bin/pip install '.[aws]'",
    "ln -s /opt/nodemanager/bin/nodemanager /usr/local/bin/",
]
# A controller that works, but needs the lines that `slurm-conf` prints.
PLAIN_SLURM = ("SelectTypeParameters=CR_CPU", "TreeWidth=50", "MaxNodeCount=5")


class Reader:
    """Carries out the page's commands as a reader would, and keeps the output of each."""

    def __init__(self, live):
        self.live, self.outputs = live, {}
        self.root = live.lab.dir / "root"
        for folder in ("etc/systemd/system", "opt/nodemanager/bin"):
            (self.root / folder).mkdir(parents=True)
        program = self.root / "opt/nodemanager/bin/nodemanager"
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m nodemanager "$@"\n')
        program.chmod(0o755)
        self.config = self.root / "etc/nodemanager/config.yaml"
        path = f"{program.parent}:{live.env['PATH']}"
        self.env = {**live.env, "PATH": path, "NODEMANAGER_CONFIG": str(self.config)}
        self.edits = iter([self._set_account, self._set_catalog_and_image])

    def follow(self, command):
        by_hand = {
            "editor /etc/nodemanager/config.yaml": lambda: self._edit(next(self.edits)()),
            "editor /etc/slurm/slurm.conf": self._merge_slurm_conf,
            "systemctl restart slurmctld": self.live.lab.restart_controller,
            "systemctl enable --now nodemanager": self._start_unit,
            "journalctl -u nodemanager": lambda: self.live.log,
        }
        self.outputs[command] = by_hand.get(command, lambda: self._run(command))()

    def _moved(self, text):
        return re.sub(r"(?<![\w.])/(?=etc/|opt/|var/)", f"{self.root}/", text)

    def _run(self, command):
        assert command.split()[0] in ("nodemanager", "sbatch", "mkdir", "cp"), f"teach the test: {command}"
        return self.live.lab.run("bash", "-c", self._moved(command), env=self.env, cwd=ROOT, timeout=240)

    def _edit(self, changes):
        text = self.config.read_text()
        for old, new in changes.items():
            text = changed(text, old, new)
        self.config.write_text(text)

    def _set_account(self):
        cloud = self.live.cloud
        return {
            "/var/lib/nodemanager": f"{self.live.state_dir}\npolicy: {{idle_grace: 2s, drain_grace: 0}}",
            "provider: ec2": f"provider: ec2\n    endpoint: {cloud.url}\n    poll: 2s",
            "# subnets: [subnet-0aaa, subnet-0bbb]": f"subnets: [{cloud.moto.subnets[0]}]",
        }

    def _set_catalog_and_image(self):
        inline_sizes = re.search(r"sizes:.*", self.config.read_text().partition("pools:")[2], re.DOTALL)[0]
        return {"ami-0123456789abcdef0": self.live.cloud.moto.image, inline_sizes: "sizes: sizes.csv\n"}

    def _merge_slurm_conf(self):
        self.live.lab.configure(*self.outputs["nodemanager slurm-conf"].splitlines())

    def _start_unit(self):
        unit = configparser.RawConfigParser()
        unit.read_string((self.root / "etc/systemd/system/nodemanager.service").read_text())
        assert unit["Service"]["Type"] == "notify"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, self.live.log_file.open("a") as log:
            systemd.bind(address := str(self.root / "notify"))
            systemd.settimeout(90)
            argv = shlex.split(self._moved(unit["Service"]["ExecStart"]))
            self.live.daemon = self.live.lab.popen(
                *argv, env={**self.env, "NOTIFY_SOCKET": address}, stderr=log
            )
            while b"READY=1" not in systemd.recv(1000):
                pass


@pytest.mark.slurm
def test_the_page_leads_to_a_first_job_and_back_to_no_vm(make_live):
    live = make_live(provider="ec2")
    live.cloud.memory_mib["c5.large"] = 3950
    live.lab.configure(*PLAIN_SLURM)
    live.lab.restart_controller()
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)).splitlines()
    assert commands[: len(INSTALLATION)] == INSTALLATION

    reader = Reader(live)
    for command in commands[len(INSTALLATION) :]:
        reader.follow(command)
        print(f"$ {command}\n{reader.outputs[command] or ''}")

    assert "errors: 0" in reader.outputs["nodemanager doctor"]
    assert re.search(r"ok +test job.*\nok +termination", reader.outputs["nodemanager doctor --boot"])
    tried, bought = live.cloud.launched
    assert (tried.terminated, bought.size) == (True, "c5.large")
    assert bought.name in reader.outputs["journalctl -u nodemanager"]
    live.wait_empty()


def test_the_pages_links_lead_somewhere():
    links = re.findall(r"\]\(([^)#]+)", PAGE.read_text())
    assert links
    assert [link for link in links if not (PAGE.parent / link).exists()] == []
