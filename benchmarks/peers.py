"""Installs each peer in an environment of its own, outside the checkout, and runs a script there."""

import json
import subprocess
import sys
from pathlib import Path

RAY = "2.61.0"
ARVADOS = "2.0.4"
WORKFLOW_TOOLS = [
    "snakemake",
    "snakemake-executor-plugin-slurm",
    "submitit",
    "dask-jobqueue",
    "mpi4py",
    "mpich",
]


def ray(folder):
    return _python(folder / "ray", [sys.executable, "-m", "venv"], [f"ray=={RAY}"])


def workflow_tools(folder):
    return _python(folder / "workflows", [sys.executable, "-m", "venv"], WORKFLOW_TOOLS)


def arvados(folder):
    """Install Arvados Node Manager and return its Python 2, which micromamba fetches from conda-forge."""
    create = [
        "micromamba",
        "create",
        "-qy",
        "-c",
        "conda-forge",
        "python=2.7",
        "pip",
        "pycurl",
        "subprocess32",
    ]
    packages = [f"arvados-node-manager=={ARVADOS}", f"arvados-python-client=={ARVADOS}"]
    return _python(folder / "arvados", [*create, "-p"], packages)


def ask(python, script, question, timeout):
    """Run a script with `question` as JSON on its standard input, and return the JSON that it prints."""
    argv = [python, "-E", Path(__file__).with_name(script)]
    return json.loads(subprocess.check_output(argv, input=json.dumps(question), text=True, timeout=timeout))


def _python(home, create, packages):
    python, stamp = home / "bin" / "python", home / " ".join(packages)
    if not stamp.exists():
        if not python.exists():
            subprocess.run([*create, home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.touch()
    return python
