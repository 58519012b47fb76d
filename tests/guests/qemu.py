"""QEMU guests on a lab's network, with a real kernel, systemd and cloud-init, under software emulation."""

import itertools
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support import slurm_lab

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = ("qemu-system-x86_64", "qemu-img", "genisoimage", "mmdebstrap", "mke2fs")
BOOT_S = 900
"""Ample for a boot on a busy machine."""
SIZE = {"cpus": 2, "memory": "800MiB", "price": 0.1}
DISKS = ("PersistentDisk", "EphemeralDisk", "EphemeralDisk")
"""The models of a guest's blank disks of 1 GiB, as Google names a volume and a local SSD."""
CGROUPS = ("ProctrackType=proctrack/cgroup", "TaskPlugin=task/cgroup,task/affinity")
_SHELL_PORT = 7000
_END = "exit status "
_OUTSIDE = f"/proc/{os.getpid()}/fd/{os.open('/proc/self/ns/net', os.O_RDONLY)}"
"""This machine's own network, in which images are built. A lab's has no package mirror."""


def serve_guests(live, recipe, files, **options):
    """Make guests the VMs of a Live's cloud, and return them."""
    guests = Guests(live.lab, recipe, files, **options)
    live.cloud.machines = guests
    live.configure(
        clouds={"site": {"console": True}}, pools={"cpu": {"sizes": {"small": SIZE, "large": None}}}
    )
    return guests


class Guests:
    """Stands in for a Lab under a LabCloud, whose VMs are then guests of two sockets and 1 GiB."""

    def __init__(self, lab, recipe, files, with_daemon=False):
        """Build an image of the Debian that has the lab's Slurm. `files` are Slurm's, by name."""
        slurm_lab.require(PROGRAMS)
        self.dir, self.log, self.kill_node = lab.dir, lab.log, lab.kill_node
        self.addresses, self._numbers = {}, itertools.count(1)
        self._lab, self._image = lab, lab.dir / "image"
        self._image.mkdir()
        for name, text in {"recipe": (CHECKOUT / recipe).read_text(), **files}.items():
            (self._image / name).write_text(text)
        (self._image / "munge.key").write_bytes((lab.dir / "munge.key").read_bytes())
        argv = ["nsenter", f"--net={_OUTSIDE}", Path(__file__).with_name("image.sh")]
        argv += [slurm_lab.RELEASES[slurm_lab.release], self._image]
        env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{slurm_lab.SEARCH_PATH}"}
        subprocess.run([*argv, *[CHECKOUT] * with_daemon], env=env, stdin=subprocess.DEVNULL, check=True)

    def boot(self, vm, script, memory_mib=None, env=None):
        """Start a guest with the script as its user data, and return its address."""
        folder = self._image / vm
        folder.mkdir()
        number = next(self._numbers)
        address = self.addresses[vm] = f"10.77.255.{number}"
        subnet = {"type": "static", "address": f"{address}/16"}
        network = {"version": 1, "config": [{"type": "physical", "name": "eth0", "subnets": [subnet]}]}
        (folder / "user-data").write_text(script)
        (folder / "meta-data").write_text(f"instance-id: {vm}\nlocal-hostname: ip-10-77-255-{number}\n")
        (folder / "network-config").write_text(json.dumps(network))
        disks = "".join(
            f"truncate -s 1G disk{n}; set -- $@ -drive file=disk{n},if=none,id=disk{n},format=raw "
            f"-device scsi-hd,drive=disk{n},product={model}\n"
            for n, model in enumerate(DISKS)
        )
        start = f"""
            cd {folder}
            genisoimage -quiet -o seed.iso -V cidata -J -r user-data meta-data network-config
            qemu-img create -q -f qcow2 -F raw -b ../base.img disk.qcow2
            ip tuntap add tap{number} mode tap
            ip link set tap{number} master br0 up
            {disks}
            nice -n 5 qemu-system-x86_64 -accel tcg -smp 2,sockets=2 -m 1024 -uuid {uuid.uuid4()} \\
                -display none -nodefaults -serial stdio -kernel ../vmlinuz -initrd ../initrd \\
                -append 'root=/dev/vda rw console=ttyS0 net.ifnames=0 quiet mitigations=off' \\
                -drive file=disk.qcow2,if=virtio -drive file=seed.iso,if=virtio,format=raw,readonly=on \\
                -device virtio-rng-pci -device virtio-scsi-pci "$@" \\
                -netdev tap,id=net,ifname=tap{number},script=no,downscript=no \\
                -device virtio-net-pci,netdev=net,mac=02:77:00:00:01:{number:02x}
            touch {self.dir}/units/{vm}/powered-off
        """
        # As a service of the lab, QEMU cannot outlive it.
        subprocess.run([*self._lab.script, "service", vm, "sh", "-ec", start], env=self._lab.env, check=True)
        return address

    def attempt(self, vm, script, timeout=300):
        """Run a script as root, and return its exit status and output. Without an answer, that is None."""
        request = f"bash -e 2>&1 <<'END OF SCRIPT'\n{script}\nEND OF SCRIPT\necho \"{_END}$?\"; exit\n"
        try:
            with socket.create_connection((self.addresses[vm], _SHELL_PORT), 5) as connection:
                connection.settimeout(timeout)
                connection.sendall(request.encode())
                answer = connection.makefile(errors="replace").read()
        except OSError as error:
            return None, str(error)
        output, found, status = answer.rpartition(_END)
        return (int(status), output.strip()) if found else (None, answer)

    def run(self, vm, script, timeout=300):
        """The output of a script that must succeed."""
        status, output = self.attempt(vm, script, timeout)
        assert status == 0, f"{script} failed: {output}"
        return output
