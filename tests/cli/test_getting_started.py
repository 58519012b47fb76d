"""Follows the getting-started page, command by command, against real Slurm and moto.

System directories are mapped into the lab's directory. The test stands in for the editor and systemd, and the
test environment stands in for the installation. Every other command runs as it is printed.
"""

import re

import pytest

from tests.settings.samples import changed
from tests.support.manual import ROOT, Reader, commands_in

PAGE = ROOT / "docs" / "getting-started.md"
INSTALLATION = [
    "python3 -m venv /opt/nodemanager",
    "/opt/nodemanager/bin/pip install '.[aws]'",
    "ln -s /opt/nodemanager/bin/nodemanager /usr/local/bin/",
]
# A controller that works, but needs the lines that `slurm-conf` prints.
PLAIN_SLURM = ("SelectTypeParameters=CR_CPU", "TreeWidth=50", "MaxNodeCount=5")


class Newcomer(Reader):
    """Makes the edits that the page asks for."""

    def __init__(self, live):
        super().__init__(live)
        edits = iter([self._set_account, self._set_catalog_and_image])
        self.by_hand["editor /etc/nodemanager/config.yaml"] = lambda: self._edit(next(edits)())
        self.by_hand["editor /etc/slurm/slurm.conf"] = self._merge_slurm_conf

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
        patterns = re.search(r"match: \[.*\]", self.config.read_text())[0]
        return {"ami-0123456789abcdef0": self.live.cloud.moto.image, patterns: "match: c5.*"}

    def _merge_slurm_conf(self):
        self.live.lab.configure(*self.outputs["nodemanager slurm-conf"].splitlines())


@pytest.mark.slurm
def test_the_page_leads_to_a_first_job_and_back_to_no_vm(make_live):
    live = make_live(provider="ec2")
    live.cloud.memory_mib["c5.large"] = 3950
    live.lab.configure(*PLAIN_SLURM)
    live.lab.restart_controller()
    commands = commands_in(PAGE.read_text())
    assert commands[: len(INSTALLATION)] == INSTALLATION

    reader = Newcomer(live)
    for command in commands[len(INSTALLATION) :]:
        reader.follow(command)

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
