"""Installs each peer, and the released nodemanager, outside the checkout, and runs a script there."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASED = "313c1294c305f421e25336aae1a1c65814504a9f"
RAY = "2.61.0"
ARVADOS = "2.0.4"
WORKFLOW_TOOLS = [
    "snakemake==9.27.2",
    "snakemake-executor-plugin-slurm==2.8.0",
    "submitit==1.5.4",
    "dask-jobqueue==0.9.0",
    "mpi4py==4.1.2",
    "mpich==5.0.2",
]


def released(folder):
    """Return a copy of the released version's source, from this repository's history."""
    home = folder / f"nodemanager-{RELEASED[:7]}"
    if not (home / "setup.py").exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASED])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(home)
    return home.resolve()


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


def ask_released(folder, function, *arguments):
    """Return what a function of peer_released.py returns."""
    arguments = [str(each.resolve()) if isinstance(each, Path) else each for each in arguments]
    return ask(sys.executable, "peer_released.py", [str(released(folder)), function, arguments], timeout=3600)


def _python(home, create, packages):
    python, stamp = home / "bin" / "python", home / " ".join(packages)
    if not stamp.exists():
        if not python.exists():
            subprocess.run([*create, home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        stamp.touch()
    return python
