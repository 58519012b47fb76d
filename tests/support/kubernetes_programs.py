"""The Kubernetes programs that the tests run, from conda-forge, kept outside the checkout.

Run as a module, it installs the named sets. KUBE_BIN names a folder that has all the programs already.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodemanager"
_SETS = {
    "control-plane": ("kubernetes-1.34", ["kubernetes-server=1.34", "etcd"]),
    "helm": ("helm-4", ["kubernetes-helm=4"]),
    "node": ("kubernetes-node-1.34", ["kubernetes-node=1.34", "kubernetes-client=1.34"]),
}
"""The folder and the packages of each set."""


def find(name, program):
    """Return the path of a program of the named set, or skip the test."""
    path = Path(os.environ.get("KUBE_BIN") or CACHE / _SETS[name][0] / "bin") / program
    if not path.exists():
        pytest.skip(f"real Kubernetes needs {program}, which bin/test installs with micromamba")
    return path


def install(name):
    folder, packages = _SETS[name]
    prefix = CACHE / folder
    if (prefix / "complete").exists() or os.environ.get("KUBE_BIN"):
        return
    if not shutil.which("micromamba"):
        print(f"micromamba is not on PATH, so {' and '.join(packages)} is not installed", file=sys.stderr)
        return
    print(f"installing {' and '.join(packages)} in {prefix}; this is done once", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    options = ["--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, *packages], check=True)
    (prefix / "complete").touch()


if __name__ == "__main__":
    for each in sys.argv[1:]:
        install(each)
