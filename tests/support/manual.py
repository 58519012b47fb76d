"""Carries out the manual's commands in a lab, with system directories mapped into the lab's directory."""

import configparser
import re
import shlex
import socket
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_RUN_AS_PRINTED = ("nodemanager", "sbatch", "scontrol", "squeue", "mkdir", "cp")


def commands_in(text):
    return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()


class Reader:
    """Follows commands as a reader would, and keeps the output of each. `by_hand` stands in for some."""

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
        self.by_hand = {
            "systemctl restart slurmctld": live.lab.restart_controller,
            "systemctl enable --now nodemanager": self._start_unit,
            "journalctl -u nodemanager": lambda: live.log,
        }

    def follow(self, command):
        self.outputs[command] = self.by_hand.get(command, lambda: self._run(command))()
        print(f"$ {command}\n{self.outputs[command] or ''}")

    def _moved(self, text):
        return re.sub(r"(?<![\w.])/(?=etc/|opt/|var/)", f"{self.root}/", text)

    def _run(self, command):
        assert command.split()[0] in _RUN_AS_PRINTED, f"teach the test: {command}"
        return self.live.lab.run("bash", "-c", self._moved(command), env=self.env, cwd=ROOT, timeout=240)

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
