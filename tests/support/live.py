"""The real `nodemanager run` process beside a real slurmctld, with clouds whose VMs are lab nodes.

While a `Live` is open the test's thread is in the lab's network, so the daemon's ports are on its loopback.
"""

import contextlib
import copy
import re
import signal
import subprocess
import sys
import time

import pytest
import yaml

from nodemanager.clouds.extra import merge
from nodemanager.settings.schema import Size
from tests.support.cli import Outcome
from tests.support.lab_cloud import LabCloud, LabEc2
from tests.support.metadata import Metadata
from tests.support.moto_server import ENVIRONMENT, Moto
from tests.support.slurm_lab import HEAD, Lab, wait_for

CLUSTER = "lab"
SLURM_CONF = ("SchedulerParameters=bf_interval=1,bf_continue,batch_sched_delay=0",)
SMALL = {"cpus": 2, "memory": "4GiB", "price": 0.1}
LARGE = {"cpus": 8, "memory": "16GiB", "price": 0.5}
SIZES = {"command": {"small": SMALL, "large": LARGE}, "ec2": {"c5.large": SMALL, "c5.2xlarge": LARGE}}
NODEMANAGER = (sys.executable, "-m", "nodemanager")


def merged(base, changes):
    """Mappings are merged at every depth, and None removes a key."""
    return merge(copy.deepcopy(base), changes)


def _where_it_is_noon():
    """Return a time zone in which no day or month ends during a test. A budget would count on the next."""
    return f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"


class Live:
    """Use as a context manager. It has a cloud "site" and a pool "cpu"; `changes` are as for `configure`."""

    def __init__(self, *slurm_conf, provider="command", accounting=False, **changes):
        keys = {line.partition("=")[0] for line in slurm_conf}
        kept = [line for line in SLURM_CONF if line.partition("=")[0] not in keys]
        self.lab = Lab(*kept, *slurm_conf, accounting=accounting)
        self.config = self.lab.dir / "config.yaml"
        self.state_dir = self.lab.dir / "nodemanager"
        self.log_file = self.lab.dir / "log" / "nodemanager.out"
        self.env = {**self.lab.env, **ENVIRONMENT, "no_proxy": "*"}
        self.env.pop("NOTIFY_SOCKET", None)
        self.clouds = {}
        self.daemon = None
        self.settings = {
            "cluster": CLUSTER,
            "state_dir": str(self.state_dir),
            "timezone": _where_it_is_noon(),
            "scheduler": {"poll": 1},
            "limits": {"max_nodes": 10},
            "policy": {"idle_grace": 3, "drain_grace": 1, "boot_timeout": 120},
        }
        self._provider, self._changes = provider, changes
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with self._cleanup as cleanup:
            cleanup.enter_context(self.lab)
            cleanup.enter_context(self.lab.entered())
            self.log_file.touch()
            self.cloud = self.add_cloud("site", "cpu", self._provider)
            self.configure(**self._changes)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        with self._cleanup:
            if self.daemon:
                self.kill()

    # The file

    def configure(self, **changes):
        """Merge these into the file, such as `policy={"idle_grace": 60}`. None removes a key."""
        self.settings = merged(self.settings, changes)
        self.config.write_text(yaml.safe_dump(self.settings))
        for pool in self.settings["pools"].values():
            for name, size in pool.get("sizes", {}).items():
                self.clouds[pool["cloud"]].memory_mib[name] = int(Size(**size).memory * 0.96)

    def add_cloud(self, name, pool, provider="command"):
        """Start a cloud, and add it to the file with a pool of two sizes."""
        enter = self._cleanup.enter_context
        if provider == "ec2":
            cloud = enter(LabEc2(self.lab, enter(Moto()), enter(Metadata(HEAD))))
        else:
            cloud = enter(LabCloud(self.lab))
        return self.attach(name, pool, cloud, SIZES[provider])

    def attach(self, name, pool, cloud, sizes):
        """Add a cloud that is already running to the file, with a pool of these sizes."""
        self.clouds[name] = cloud
        self.configure(
            clouds={name: {**cloud.settings, "poll": 2}},
            pools={pool: {"cloud": name, "launch": cloud.launch, "sizes": sizes}},
        )
        return cloud

    # The daemon

    def start(self, *options, wait=True):
        """With `wait`, return once it serves and, unless this is a dry run, `sbatch` accepts jobs."""
        starts = len(self.lines("serves cluster"))
        with self.log_file.open("a") as log:
            self.daemon = self.popen("run", *options, stdout=log, stderr=log)
        if wait:
            self.wait_log("serves cluster", starts + 1)
            if "--dry-run" not in options:
                self.wait(self.templates, "the templates")
        return self

    def second_daemon(self):
        """Return a Live for another daemon in this lab, with a file, a `state_dir` and a log of its own."""
        second = copy.copy(self)
        second.daemon = None
        second.config, second.state_dir = self.lab.dir / "second.yaml", self.lab.dir / "second"
        second.log_file = self.log_file.with_name("second.out")
        second.log_file.touch()
        second.configure(state_dir=str(second.state_dir))
        return second

    def stop(self, how=signal.SIGTERM):
        """Return its exit status."""
        daemon, self.daemon = self.daemon, None
        daemon.send_signal(how)
        return daemon.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def popen(self, command, *arguments, **options):
        argv = [*NODEMANAGER, command, "--config", self.config, *arguments]
        return self.lab.popen(*argv, **{"env": self.env, "text": True, **options})

    def cli(self, command, *arguments):
        """Run a command on this file, in a process of its own."""
        process = self.popen(command, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=240)
        return Outcome(process.returncode, out, err)

    @property
    def log(self):
        """Of every start so far."""
        return self.log_file.read_text(errors="replace")

    def lines(self, pattern):
        return [line for line in self.log.splitlines() if re.search(pattern, line)]

    def news(self):
        """The log's lines, but for those on stale data, which a starved machine can cause at any time."""
        return [
            line
            for line in self.log.splitlines()
            if not re.search(": data from |could not be read for five polls", line)
        ]

    def decisions(self, kind, node=""):
        """The log's lines for decisions of a kind, such as "drain"."""
        return self.lines(rf"^\S+ \w+ +{kind}\b[^:]*{node}")

    # Waiting. Each fails at once if the daemon has ended by itself.

    def wait(self, condition, what="a condition", timeout=90.0):
        def look():
            value = condition()
            assert value or not self.daemon or self.daemon.poll() is None, f"the daemon ended before {what}"
            return value

        return wait_for(look, what, timeout, interval=0.25)

    def wait_log(self, pattern, count=1, timeout=90.0):
        """Return the line that makes the count."""
        return self.wait(lambda: self.lines(pattern)[count - 1 :], f"`{pattern}` in the log", timeout)[0]

    def wait_decision(self, kind, node=""):
        return self.wait(lambda: self.decisions(kind, node), f"the decision `{kind} {node}`")[-1]

    def wait_gone(self, node):
        self.wait(lambda: node not in self.lab.nodes(), f"{node} to leave Slurm")
        self.wait_decision("gone", node)

    def wait_jobs(self, *jobs, state="COMPLETED", timeout=120.0):
        self.wait(lambda: set(self.jobs(*jobs).values()) == {state}, f"jobs {jobs} to be {state}", timeout)

    def wait_running(self, job, timeout=120.0):
        """Return the name of its first node."""
        self.wait_jobs(job, state="RUNNING", timeout=timeout)
        return self.lab.job(job, "BatchHost")

    def wait_idle(self, count):
        """Until Slurm has just so many nodes, all open and idle. Return their names."""
        self.wait(lambda: list(self.states().values()) == ["idle"] * count, f"{count} idle nodes")
        return list(self.states())

    def wait_empty(self, timeout=90.0):
        """Until no cloud has a VM, and Slurm has no node."""
        self.wait(lambda: not any(cloud.alive for cloud in self.clouds.values()), "every VM to go", timeout)
        self.wait(lambda: not self.lab.nodes(), "every node to go", timeout)

    def wait_polls(self, count, cloud=None):
        """Give the daemon the time to do something wrong: until it has listed the VMs so many more times."""
        cloud = cloud or self.cloud
        enough = len(cloud.calls("list")) + count
        self.wait(lambda: len(cloud.calls("list")) >= enough, f"{count} listings")

    # Slurm

    def submit(self, options="", user=None):
        """Submit a job that runs until `finish`, and return its id."""
        script = "until [ -e finish-$SLURM_JOB_ID ]; do sleep 0.5; done"
        return self.lab.sbatch(options, script, user)

    def finish(self, *jobs):
        for job in jobs:
            (self.lab.work / f"finish-{job}").touch()

    def complete(self, *jobs):
        """Let these jobs end, and see that each ran just once."""
        self.finish(*jobs)
        self.wait_jobs(*jobs)
        assert self.jobs(*jobs, field="RestartCnt") == dict.fromkeys(jobs, "0")

    def jobs(self, *jobs, field="State"):
        """One `squeue -O` field by job id, for these jobs or for all."""
        chosen = ["-j", ",".join(jobs)] if jobs else []
        rows = self.lab.run("squeue", "-h", "-t", "all", *chosen, "-O", f"JobID: ,{field}:").splitlines()
        return {job: value.strip() for job, _, value in (row.partition(" ") for row in rows)}

    def states(self):
        """Such as "idle+drain", by node."""
        return {name: state.replace("+dynamic_norm", "") for name, state in self.lab.nodes().items()}

    def templates(self):
        rows = self.lab.run("scontrol", "-o", "-F", "show", "nodes", check=False).splitlines()
        names = [row.split()[0].removeprefix("NodeName=") for row in rows if "State=FUTURE" in row]
        return [name for name in names if not name.endswith("_lease")]


@pytest.fixture
def make_live():
    """Makes what `Live` does, with the daemon not yet started. A test that fails shows the daemon's log."""
    with contextlib.ExitStack() as stack:

        def make(*slurm_conf, **options):
            live = stack.enter_context(Live(*slurm_conf, **options))
            stack.callback(lambda: print(f"The daemon's log:\n{live.log}"))
            return live

        yield make


@pytest.fixture
def live(make_live):
    return make_live()
