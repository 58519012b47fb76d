"""Checks what jobs count on in their nodes: each other's names, their user, and a shared folder.

The job answers by its exit status, since its output could reach this host only by one of the things on trial.
"""

import os
import pwd
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from enum import IntFlag
from pathlib import Path

from nodemanager.model.findings import Finding, Level
from nodemanager.schedulers.base import JobNeeds
from nodemanager.schedulers.slurm.commands import Commands
from nodemanager.schedulers.slurm.inventory import NodeInventory
from nodemanager.schedulers.slurm.trial import run_script

_PEOPLES_IDS = range(1000, 60000)
_FOUND_FAULTS = 64
"""Added to the faults in the exit status, which tells them from a failure of the job itself."""
# An address on loopback is none at which a peer could reach the job.
_RESOLVES = 'for name; do getent ahosts "$name" | grep -qvE "^(127\\.|::1 )" || exit 1; done'
_HAS_IDS = '[ "$(id -u -- "$1"):$(id -g -- "$1")" = "$2" ]'


class _Fault(IntFlag):
    NAMES = 1
    UNKNOWN_USER = 2
    OTHER_IDS = 4
    FOLDER = 8


def check(
    commands: Commands, inventory: NodeInventory, nodes: Sequence[str], needs: JobNeeds, timeout_s: float
) -> list[Finding]:
    user = pwd.getpwnam(needs.user) if needs.user else _some_person()
    folder = needs.folder or (Path(user.pw_dir) if user else None)
    tests = {_Fault.NAMES: ["sh", "-c", _RESOLVES, "sh", *nodes]}
    if user:
        tests[_Fault.UNKNOWN_USER] = ["id", "--", user.pw_name]
        tests[_Fault.OTHER_IDS] = ["sh", "-c", _HAS_IDS, "sh", user.pw_name, f"{user.pw_uid}:{user.pw_gid}"]
    untried = "Not tried, since there is no user whose home to try."
    with ExitStack() as cleanup:
        try:
            if folder:
                marker = cleanup.enter_context(
                    tempfile.NamedTemporaryFile(dir=folder, prefix=".nodemanager-")
                )
                tests[_Fault.FOLDER] = ["test", "-e", marker.name]
        except OSError as error:
            untried = f"Not tried, since this user cannot write {folder}: {error.strerror}."
        outcome = run_script(commands, inventory, nodes, _script(tests), timeout_s)
    if outcome.status is None or (outcome.status and outcome.status & ~sum(tests) != _FOUND_FAULTS):
        return [outcome.finding]
    faults = _Fault(outcome.status % _FOUND_FAULTS)
    if folder and _Fault.FOLDER in tests:
        shared = _folder(faults, folder, was_named=needs.folder is not None)
    else:
        shared = Finding(Level.WARNING, "shared folder", untried, "Name a folder with --folder.")
    return [_names(faults), _user(faults, user), shared]


def _some_person() -> pwd.struct_passwd | None:
    """Return the person who runs this, or else this host's first. Every image knows root."""
    people = [user for user in pwd.getpwall() if user.pw_uid in _PEOPLES_IDS]
    own_id = os.environ.get("SUDO_UID", "")
    try:
        own = pwd.getpwuid(int(own_id) if own_id.isdigit() else os.getuid())
    except KeyError:
        own = None
    if own and own.pw_uid >= _PEOPLES_IDS.start:
        return own
    logins = (user for user in people if Path(user.pw_shell).name not in ("nologin", "false"))
    return min(logins, key=lambda user: user.pw_uid, default=None)


def _script(tests: dict[_Fault, list[str]]) -> str:
    steps = (
        f"srun {shlex.join(argv)} || status=$((status | {_FOUND_FAULTS | fault.value}))"
        for fault, argv in tests.items()
    )
    return "\n".join(["srun true || exit 1", "status=0", *steps, "exit $status"])


def _names(faults: _Fault) -> Finding:
    if _Fault.NAMES not in faults:
        return Finding(Level.OK, "names", "Each node resolves the names of all.")
    cure = "Leave `boot.manage_hosts` on and read the VM's console, or serve the names from your own DNS."
    return Finding(Level.ERROR, "names", "A node cannot resolve the names of all, so mpirun will fail.", cure)


def _user(faults: _Fault, user: pwd.struct_passwd | None) -> Finding:
    if user is None:
        message = "Not tried, since this host lists only system accounts."
        return Finding(Level.WARNING, "user", message, "Name a user with --user.")
    ids = f"uid {user.pw_uid} and gid {user.pw_gid}"
    if _Fault.UNKNOWN_USER in faults:
        # Slurm runs a job by its number, and nss_slurm shows a user only to that user's own jobs.
        cure = "Add your users or your directory service to the image, unless it has nss_slurm."
        return Finding(Level.WARNING, "user", f"A node does not know {user.pw_name}.", cure)
    if _Fault.OTHER_IDS in faults:
        message = f"On a node, {user.pw_name} does not have {ids}."
        return Finding(Level.ERROR, "user", message, "Give the image's users the ids that they have here.")
    return Finding(Level.OK, "user", f"Each node knows {user.pw_name}, with {ids}.")


def _folder(faults: _Fault, folder: Path, was_named: bool) -> Finding:
    if _Fault.FOLDER not in faults:
        return Finding(Level.OK, "shared folder", f"Each node sees a new file in {folder}.")
    cure = "Mount it in the image or in `boot.before_join`, or name the folder that jobs use with --folder."
    level = Level.ERROR if was_named else Level.WARNING
    return Finding(level, "shared folder", f"A node does not see a new file in {folder}.", cure)
