"""The package as users install it, outside the checkout, beside only what it declares that it needs."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nodemanager.cli import COMMANDS

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def closure(requirements, extras=()):
    """The names of these requirements, and of all that they require in turn."""
    names = set()
    for wanted in map(Requirement, requirements):
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": each}) for each in ("", *extras))
        if applies and wanted.name != "nodemanager":
            names.add(canonicalize_name(wanted.name))
            names |= closure(distribution(wanted.name).requires or (), wanted.extras)
    return names


def run(*argv, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of what the build reads, so that nothing is written into the checkout."""
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "nodemanager", source / "nodemanager", ignore=shutil.ignore_patterns("__pycache__")
    )
    for path in ROOT.iterdir():
        if (
            path.is_file() and path.name != ".git"
        ):  # In a worktree, .git is a file that leads to the real one.
            shutil.copy(path, source)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all", cwd=source)
    return source


def install(tmp_path, what):
    """Into a new environment that borrows the declared dependencies from this one, and no registry."""
    venv.create(home := tmp_path / "environment", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for borrowed in map(distribution, closure([*PROJECT["dependencies"], "setuptools"])):
        # Several distributions share each of these namespace packages.
        tops = {Path(*file.parts[: 1 + (file.parts[0] in ("azure", "google"))]) for file in borrowed.files}
        for top in tops - {Path(".."), Path("__pycache__")}:
            (packages / top).parent.mkdir(exist_ok=True)
            (packages / top).symlink_to(borrowed.locate_file(top))
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    run(*pip, "install", "--no-index", "--no-build-isolation", what, cwd=tmp_path)
    return home / "bin"


def test_the_wheel_is_whole_and_runs_the_demo(tmp_path, source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == set(run("git", "ls-files", "nodemanager", cwd=source).split())
    programs = install(tmp_path, wheel)
    shutil.rmtree(source)
    modules = {f"nodemanager.cli.{command.target.partition(':')[0]}" for command in COMMANDS.values()}
    run(programs / "python", "-c", f"import {', '.join(modules)}", cwd=tmp_path)
    assert "cancel" in run(programs / "nodemanager", "demo", cwd=tmp_path)


def test_an_install_from_git_runs_the_demo(tmp_path, source):
    programs = install(tmp_path, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    assert "cancel" in run(programs / "python", "-m", "nodemanager", "demo", cwd=tmp_path)


def test_every_dependency_is_bounded_and_locked():
    extras = PROJECT["optional-dependencies"].values()
    declared = [*PROJECT["dependencies"], *(line for extra in extras for line in extra)]
    assert [line for line in declared if "<" not in line and not line.startswith("nodemanager[")] == []
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    locked = {canonicalize_name(line.partition("==")[0]) for line in lines if "==" in line}
    assert closure(declared) - locked == set(), "run bin/lock"
