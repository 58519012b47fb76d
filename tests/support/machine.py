"""A folder that stands for a VM's disk, with stand-ins for the commands that would change a machine."""

import os
import signal
import subprocess
from contextlib import suppress

from nodemanager.model.shell import ROOT_VARIABLE

HOSTS = "127.0.0.1 localhost\n"
_DEFAULTS = {
    "sleep": "exec /bin/sleep 0.01",
    "hostname": '[ "$1" != -I ] || echo "10.77.9.9 10.77.9.10 "',
    "scontrol": '[ "$2" != config ] || echo "TmpFS                   = $NODEMANAGER_ROOT/tmp"',
    "mountpoint": "exit 32",
    "blkid": "exit 2",
}
_IDLE = "poweroff systemctl journalctl slurmd slurmstepd sinfo squeue lsblk mkfs.ext4 mdadm mount umount"


class Machine:
    """Use as a context manager, which ends what the scripts have left running."""

    def __init__(self, folder):
        self.root, self.bin, self._calls = folder / "root", folder / "bin", folder / "calls"
        self.folder, self.units = folder, self.root / "etc/systemd/system"
        self.bin.mkdir()
        self.write("etc/hosts", HOSTS)
        self._calls.touch()
        self._groups = []
        for name, body in (dict.fromkeys(_IDLE.split(), "") | _DEFAULTS).items():
            self.stand_in(name, body)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def stand_in(self, name, body):
        (self.bin / "new").write_text(f'#!/bin/bash\necho "{name} $*" >>{self._calls}\n{body}\n')
        (self.bin / "new").chmod(0o755)
        (self.bin / "new").rename(self.bin / name)

    def calls(self, name):
        """The arguments of each call of a stand-in."""
        calls = (line.partition(" ") for line in self._calls.read_text().splitlines())
        return [arguments for command, _, arguments in calls if command == name]

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def add_systemd(self):
        self.units.mkdir(parents=True)
        (self.root / "run/systemd/system").mkdir(parents=True)

    def run(self, script, env=()):
        """Run a script to its end, and return its exit status. Its output is then in `console`."""
        (self.folder / "script").write_text(script)
        env = {"PATH": f"{self.bin}:{os.environ['PATH']}", ROOT_VARIABLE: str(self.root), **dict(env)}
        with (self.folder / "console").open("w") as console:
            options = {"cwd": self.folder, "env": env, "stdout": console, "stderr": console}
            process = subprocess.Popen(["bash", "script"], start_new_session=True, **options)
        self._groups.append(process.pid)
        return process.wait(120)

    @property
    def console(self):
        return (self.folder / "console").read_text()
