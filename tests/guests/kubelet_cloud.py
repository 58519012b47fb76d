"""A `command` cloud whose VMs are QEMU guests with a real kubelet. A guest reaches only the API server."""

import base64
import io
import json
import subprocess
import tarfile
from pathlib import Path

from tests.support.command_cloud import CommandCloud
from tests.support.kubernetes_programs import find

IMAGE = "localhost/box:1"
KUBELET = "kubelet --kubeconfig /seed/kubeconfig --config /seed/kubelet.yaml"
_API_SERVER = "10.0.2.100:6443"
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet root=/dev/nvme0n1 rootwait rw init=/init panic=1 "
    "mitigations=off nosoftlockup no_timer_check cryptomgr.notests"
)
_KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "runtimeRequestTimeout": "10m",
    "makeIPTablesUtilChains": False,
    "enableServer": False,
}


def build_image(folder):
    script = Path(__file__).with_name("kubelet_image.sh")
    subprocess.run([script, folder, find("node", "kubelet")], stdin=subprocess.DEVNULL, check=True)
    return folder


class GuestCloud(CommandCloud):
    """`hardware` is QEMU's options for CPUs and memory, and `config` adds to the kubelet's configuration.

    The kubelet's credentials are those of the Node `node_name`, which by default is its VM's name.
    """

    def __init__(self, plane, image, folder, hardware, config=None, node_name=None):
        self._plane, self._image, self._folder = plane, image, folder
        self._hardware, self._config, self._node_name = hardware, config or {}, node_name
        self.guests = {}
        self.killed = []
        """The pods that still ran on a guest when it was terminated."""
        super().__init__()

    def __exit__(self, *details):
        super().__exit__(*details)
        for name, guest in self.guests.items():
            guest.kill()
            guest.wait()
            print(
                *(self._folder / f"{name}.console").read_text(errors="replace").splitlines()[-60:], sep="\n"
            )

    def _launch(self, asked):
        response = super()._launch(asked)
        for vm in asked["vms"]:
            if vm["name"] in self.vms and vm["name"] not in self.guests:
                self.guests[vm["name"]] = self._boot(vm["name"], vm["boot_script"])
        return response

    def _terminate(self, asked):
        for name in [name for name, vm in self.vms.items() if vm["id"] in asked["ids"]]:
            running = f"spec.nodeName={self._node_name or name},status.phase=Running"
            self.killed += self._plane.pods(fieldSelector=running)
            self.guests[name].kill()
        return super()._terminate(asked)

    def _boot(self, name, script):
        seed, console = self._folder / f"{name}.seed", self._folder / f"{name}.console"
        authority = base64.b64encode(self._plane.certificate.read_bytes()).decode()
        cluster = {"server": f"https://{_API_SERVER}", "tls-server-name": "127.0.0.1"}
        cluster |= {"certificate-authority": None, "certificate-authority-data": authority}
        kubeconfig = self._plane.kubeconfig(
            "guest", self._plane.node_user(self._node_name or name), **cluster
        )
        files = {"boot.sh": script, "kubeconfig": kubeconfig.read_text()}
        files["kubelet.yaml"] = json.dumps(_KUBELET_CONFIG | self._config)
        with tarfile.open(seed, "w") as archive:
            for file, text in files.items():
                entry = tarfile.TarInfo(file)
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        relay = f"{self._image}/busybox nc 127.0.0.1 {self._plane.server.rpartition(':')[2]}"
        options = f"""
            -accel tcg,thread=single {self._hardware} -nodefaults -display none -no-reboot
            -serial file:{console} -kernel {self._image}/vmlinuz
            -drive file={self._image}/root.img,format=raw,if=none,id=root,snapshot=on
            -drive file={seed},format=raw,if=none,id=seed
            -device nvme,serial=1 -device nvme-ns,drive=root,nsid=1 -device nvme-ns,drive=seed,nsid=2
            -device virtio-net-pci,netdev=net,romfile=
        """.split()
        options += ["-netdev", f"user,id=net,restrict=on,guestfwd=tcp:{_API_SERVER}-cmd:{relay}"]
        console.touch()
        argv = ["qemu-system-x86_64", *options, "-append", _KERNEL_OPTIONS]
        return subprocess.Popen(argv, stdin=subprocess.DEVNULL)
