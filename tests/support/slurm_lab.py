"""A real Slurm cluster in one directory, with a network of its own, so that many can run at once.

The controller is at HEAD, and a "VM" is a set of namespaces with one slurmd. Ports inside the lab are
private to it, so a server started there (moto, the status page) may use a fixed one.

A lab runs the newest of RELEASES, unless `pytest --slurm` or a test's `releases` mark names another.
"""

import contextlib
import ctypes
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_suffix(".sh")
NEWER_SLURM = SCRIPT.with_name("newer_slurm.sh")
RELEASES = {"26.05": "forky", "24.11": "trixie", "22.05": "bookworm"}
"""The Debian suite that has each release, newest first."""
NEWEST = next(iter(RELEASES))
CLIENTS = ("sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
HEAD = "10.77.0.1"
SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
ACCOUNTING_PROGRAMS = ("slurmdbd", "mariadbd", "mariadb-install-db")

BASE_CONF = """\
ClusterName=lab
SlurmctldHost=localhost({head})
SlurmUser=root
SlurmdUser=root
AuthInfo=socket={dir}/munge.sock
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool/%n
SlurmctldPidFile={dir}/state/slurmctld.pid
SlurmdPidFile={dir}/spool/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
GresTypes=gpu
MaxNodeCount=1000
TreeWidth=65533
MessageTimeout=20
PartitionName=main Nodes=ALL Default=YES
"""
ACCOUNTING_CONF = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={dir}/munge.sock
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu
"""
SLURMDBD_CONF = """\
AuthInfo=socket={dir}/munge.sock
DbdHost=localhost
SlurmUser=root
PidFile={dir}/state/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""

release = NEWEST
"""The release of the labs that are started from now on."""


def wait_for(condition, what="a condition", timeout=90.0, interval=0.1):
    """Poll until `condition()` is true, and return its value.

    A look that takes long is followed by a longer pause, so that waiting tests leave the CPU to the others.
    """
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"timed out after {timeout:g} s waiting for {what}"
        time.sleep(max(interval, min(4 * (time.monotonic() - began), 1.0)))


def require(programs=PROGRAMS):
    missing = [program for program in programs if not shutil.which(program, path=SEARCH_PATH)]
    if os.geteuid() == 0 and not missing:
        return
    _cannot_run(f"real Slurm needs {', '.join(missing) or 'root, for network namespaces'}")


def _cannot_run(why):
    if os.environ.get("CI") == "true":
        pytest.fail(why)
    pytest.skip(why)


def version():
    """That of the current release, such as "22.05.8"."""
    return _version(*_overlay())


@functools.cache
def _version(*overlay):
    require()
    env = {**os.environ, "PATH": SEARCH_PATH}
    return subprocess.check_output([*overlay, "slurmd", "-V"], env=env, text=True).split()[1]


def _overlay():
    """The words to put before a command so that it finds the current release in /usr."""
    installed = _version()
    if installed.startswith(release):
        return ()
    if installed > release:
        _cannot_run(f"Slurm {release} cannot be laid over the installed {installed}, which is newer")
    return str(NEWER_SLURM), RELEASES[release]


class Lab:
    """Use as a context manager. Each line of `conf` replaces the default lines that have its key."""

    def __init__(self, *conf, accounting=False):
        require(PROGRAMS + (ACCOUNTING_PROGRAMS if accounting else ()))
        # Short, for socket paths, and searchable by all, for munged: pytest's tmp_path is neither.
        self.dir = Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp"))
        self.conf = self.dir / "slurm.conf"
        self.work = self.dir / "work"
        self.clients = self.dir / "clients"
        """A folder of Slurm's commands for callers outside the lab's mounts."""
        self.script = [str(SCRIPT), str(self.dir)]
        self.env = {**os.environ, "PATH": SEARCH_PATH, "SLURM_CONF": str(self.conf)}
        self._lines = conf
        self._accounting = accounting
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(shutil.rmtree, self.dir, ignore_errors=True)

    def __enter__(self):
        with self._cleanup as cleanup:
            self._write_files()
            self._start_hub()
            self._start_munge()
            if self._accounting:
                self._start_accounting()
            self.start_controller()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    # Commands

    def command(self, *argv, user=None):
        """The argument list that runs `argv` inside the lab, as the very process that is started."""
        if user:
            argv = ("setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups", *argv)
        # Tests poll through this thousands of times, and sh starts several times quicker than SCRIPT's bash.
        enter = f"{self._enter_mounts} --net=/proc/{self._hub.pid}/ns/net"
        script = f'PATH=$PATH:/usr/sbin:/sbin; export SLURM_CONF={self.conf}; exec {enter} "$@"'
        return ["/bin/sh", "-c", script, "sh", *map(str, argv)]

    def run(self, *argv, check=True, user=None, **options):
        """The standard output of a command."""
        options = {"env": self.env, "cwd": self.work, "timeout": 120, **options}
        done = subprocess.run(
            self.command(*argv, user=user), capture_output=True, errors="replace", **options
        )
        assert done.returncode == 0 or not check, f"{argv} failed: {done.stdout}{done.stderr}"
        return done.stdout

    def popen(self, *argv, **options):
        """Start a program inside the lab. It is killed with the lab, if it still runs then."""
        process = subprocess.Popen(self.command(*argv), **{"env": self.env, **options})
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    @contextlib.contextmanager
    def entered(self):
        """Move this thread, and all that it starts, into the lab's network, and give it the lab's Slurm."""
        with Path("/proc/thread-self/ns/net").open() as home, pytest.MonkeyPatch.context() as patch:
            patch.setenv("SLURM_CONF", str(self.conf))
            patch.setenv("PATH", str(self.clients), prepend=":")
            with Path(f"/proc/{self._hub.pid}/ns/net").open() as inside:
                _set_namespace(inside)
            try:
                yield self
            finally:
                _set_namespace(home)

    # Jobs and nodes

    def sbatch(self, options="", script="sleep 3600", user=None):
        """Submit a job, and return its id."""
        argv = ["sbatch", "--parsable", "-o", "/dev/null", *shlex.split(options), "--wrap", script]
        return self.run(*argv, user=user).strip()

    def job(self, job_id, field="State"):
        """One `squeue -O` field of a job; a line for each part or array record."""
        return self.run("squeue", "-h", "-t", "all", "-j", job_id, "-O", f"{field}:").strip()

    def wait_job(self, job_id, state="RUNNING", timeout=90.0):
        wait_for(lambda: set(self.job(job_id).split()) == {state}, f"job {job_id} to be {state}", timeout)

    def nodes(self, field="StateComplete"):
        """One `sinfo -O` field of each node, by name. Templates are left out."""
        rows = self.run("sinfo", "-h", "-a", "-N", "-O", f"NodeList: ,{field}:").splitlines()
        return {name: value for name, _, value in (row.partition(" ") for row in rows) if name}

    def update_node(self, name, *settings):
        self.run("scontrol", "update", f"NodeName={name}", *settings)

    # VMs

    def add_node(self, name, conf="CPUs=2", memory_mib=4000, wait=True):
        """Start a VM that joins with `slurmd -Z --conf conf`, and return its address."""
        address = self._call("add-node", name, conf, LAB_MEMORY_MIB=memory_mib)
        if wait:
            wait_for(lambda: name in self.nodes(), f"{name} to join")
        return address

    def start_static_node(self, name, address):
        """Start the VM of a node that slurm.conf gives this NodeAddr, one of 10.77.0.2 to 10.77.0.250."""
        self._call("start-node", name, LAB_ADDRESS=address)
        wait_for(lambda: self.nodes().get(name) in ("idle", "mixed", "allocated"), f"{name} to register")

    def boot(self, vm, script, memory_mib=4000, env=None):
        """Start a VM that runs a boot script, with `env` added, and return its address."""
        path = self.dir / "log" / f"{vm}.script"
        path.write_text(script)
        path.chmod(0o755)
        return self._call("boot", vm, path, LAB_MEMORY_MIB=memory_mib, **(env or {}))

    def exit_status(self, unit):
        """That of a VM's boot script, or of a service; None while it runs."""
        path = self.dir / "units" / unit / "status"
        text = path.read_text() if path.exists() else ""
        return int(text) if text else None

    def kill_node(self, vm):
        self._call("kill-node", vm)

    def signal(self, unit, name):
        """Signal all of a VM or a service: `signal("slurmctld", "STOP")` hangs the controller."""
        self._call("signal", unit, name)

    def log(self, unit="slurmctld"):
        return (self.dir / "log" / f"{unit}.out").read_text(errors="replace")

    # The controller

    def start_controller(self, timeout=90.0):
        self._serve("slurmctld", ["slurmctld", "-D"], ["scontrol", "ping"], "UP", timeout)

    def start_slurmdbd(self):
        self._serve("slurmdbd", ["slurmdbd", "-D"], ["sacctmgr", "-n", "show", "qos"], "normal")

    def stop_controller(self):
        """It saves its state first."""
        self.run("scontrol", "shutdown", "slurmctld")
        wait_for(lambda: self.exit_status("slurmctld") is not None, "slurmctld to stop")
        self.kill_node("slurmctld")

    def restart_controller(self):
        self.stop_controller()
        self.start_controller()

    def configure(self, *conf):
        """Write slurm.conf anew. The controller reads it at its next start or `scontrol reconfigure`."""
        keys = {line.partition("=")[0] for line in conf}
        base = (BASE_CONF + ACCOUNTING_CONF * self._accounting).format(head=HEAD, dir=self.dir)
        kept = [line for line in base.splitlines() if line.partition("=")[0] not in keys]
        self.conf.write_text("\n".join([*kept, *conf, ""]))

    def _call(self, *argv, **variables):
        env = {**self.env, **{name: str(value) for name, value in variables.items()}}
        done = subprocess.run([*self.script, *argv], env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{argv} failed: {done.stderr}"
        return done.stdout.strip()

    def _write_files(self):
        self.dir.chmod(0o755)
        for name in ("state", "spool", "log", "units", "work", "clients"):
            (self.dir / name).mkdir()
        self.work.chmod(0o1777)
        (self.dir / "munge.key").write_bytes(os.urandom(128))
        (self.dir / "munge.key").chmod(0o600)
        self.configure(*self._lines)
        # Before 24.05 cgroups cannot be switched off, but the v1 plugin stays idle with our settings.
        plugin = "cgroup/v1" if version() < "24" else "disabled"
        (self.dir / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")
        (self.dir / "plugstack.conf").touch()

    def _start_hub(self):
        argv = [*_overlay(), "unshare", "--mount", "--net", "--pid", "--fork", *self.script, "_hub"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._hub = self._cleanup.enter_context(subprocess.Popen(argv, env=self.env, **pipes))
        assert self._hub.stdout.readline() == b"up\n", "the lab's network could not be made"
        (self.dir / "hub.pid").write_text(str(self._hub.pid))
        # A running Python cannot enter the lab's mounts, which have another C library. Its children can.
        self._enter_mounts = f'nsenter --mount=/proc/{self._hub.pid}/ns/mnt --wdns="$PWD"'
        for client in CLIENTS:
            (self.clients / client).write_text(
                f'#!/bin/sh\nexec {self._enter_mounts} /usr/bin/{client} "$@"\n'
            )
            (self.clients / client).chmod(0o755)

    def _start_munge(self):
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={self.dir}/munge.{suffix}" for option, suffix in files.items()]
        self._serve("munged", ["munged", "-F", *options], ["munge", "-n", options[1]], "MUNGE:")

    def _start_accounting(self):
        options = ["--no-defaults", "--user=root", f"--datadir={self.dir}/db", "--innodb-log-file-size=8M"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--debug-no-sync", f"--tmpdir={self.dir}"]
        self.run("mariadb-install-db", *options, "--skip-test-db")
        socket = f"--socket={self.dir}/db.sock"
        server = ["mariadbd", *options, socket, "--skip-grant-tables", "--bind-address=127.0.0.1"]
        self._serve("mariadb", server, ["mariadb-admin", "--no-defaults", socket, "ping"], "alive")
        (self.dir / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(dir=self.dir))
        (self.dir / "slurmdbd.conf").chmod(0o600)
        self.start_slurmdbd()
        self.run("sacctmgr", "-i", "add", "cluster", "lab")

    def _serve(self, unit, argv, check, expected, timeout=90.0):
        def ready():
            assert self.exit_status(unit) is None, f"{unit} did not start:\n{self.log(unit)}"
            return expected in self.run(*check, check=False)

        self._call("service", unit, *argv)
        wait_for(ready, f"{unit} to start", timeout, interval=0.05)


def _set_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


def pytest_addoption(parser):
    parser.addoption("--slurm", choices=list(RELEASES), help="run the real-Slurm tests on this release alone")


def pytest_configure(config):
    global release
    release = config.getoption("--slurm") or NEWEST
    config.addinivalue_line("markers", "releases(*names): runs on these releases of Slurm, or else on all")


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("releases"):
        names, chosen = mark.args or list(RELEASES), metafunc.config.getoption("--slurm")
        metafunc.parametrize("slurm_release", [chosen] if chosen in names else names, indirect=True)


@pytest.fixture(autouse=True)
def slurm_release(request):
    """Makes a release current for a test that has the `releases` mark."""
    global release
    usual, release = release, getattr(request, "param", release)
    yield release
    release = usual


@pytest.fixture
def make_lab():
    """Starts labs, as `Lab` does, that end with the test."""
    with contextlib.ExitStack() as labs:
        yield lambda *conf, **options: labs.enter_context(Lab(*conf, **options))


@pytest.fixture
def lab(make_lab):
    """A lab whose backfill runs every second."""
    return make_lab("SchedulerParameters=bf_interval=1")


def fetch_releases():
    """Download each release before the tests, so that no test's timeout covers that. Say what they are."""
    global release
    for release in RELEASES:
        # Where a release cannot be run, its tests say why.
        with contextlib.suppress(pytest.skip.Exception, pytest.fail.Exception):
            print(f"The labs for Slurm {release} run {version()}.")


if __name__ == "__main__":
    fetch_releases()
