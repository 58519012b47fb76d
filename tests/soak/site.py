"""The cluster of a soak run: Slurm with accounting, the lab's cloud and the daemon, and a log of commands."""

import contextlib
import shlex
import shutil
import signal
import subprocess
import time

from tests.soak.records import Command, Promised
from tests.soak.slurm import Slurm
from tests.support.live import LARGE, NODEMANAGER, SMALL, Live
from tests.support.slurm_lab import wait_for

USERS = ("daemon", "bin", "games")
"""Every Debian system has these."""
ACCOUNTS = ("physics", "biology")
QOS = ("normal", "high", "low")
PARTITIONS = ("main", "short", "gpu")
SIZES = {"small": SMALL, "large": LARGE, "gpu": {"cpus": 4, "memory": "8GiB", "gpus": 1, "price": 0.9}}
STATUS_PORT = 8989
PROMISED = Promised(
    max_nodes=6,
    max_price_per_hour=2.5,
    pool_max_nodes={"cpu": 5, "gpu": 2},
    max_unused=20,
    boot_timeout=20,
    claim_timeout=10,
    slack=20,
)

# Before 25.11, cred_expire is also the time for which a requeued job waits.
SLURM_CONF = """\
AuthInfo=socket={dir}/munge.sock,cred_expire=20
NodeSet=cpus Feature=pool_cpu
NodeSet=gpus Feature=pool_gpu
PartitionName=main Nodes=ALL Default=YES
PartitionName=short Nodes=cpus MaxTime=5
PartitionName=gpu Nodes=gpus
Licenses=solver:2
PriorityType=priority/multifactor
PriorityWeightQOS=1000
PreemptType=preempt/qos
PreemptMode=REQUEUE
SchedulerParameters=bf_interval=2,bf_continue,batch_sched_delay=0,requeue_delay=5
DebugFlags=NO_CONF_HASH
MessageTimeout=10
KillWait=3
RebootProgram={dir}/reboot
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=86400
SuspendTimeout=10
ResumeTimeout=30
"""
ACCOUNTING = (
    "add qos high,low",
    "modify qos high set Priority=10 Preempt=low",
    f"add account {','.join(ACCOUNTS)} QOS={','.join(QOS)} DefaultQOS=normal",
    f"add user {','.join(USERS)} Account={','.join(ACCOUNTS)} DefaultAccount={ACCOUNTS[0]}",
)
# A VM's host name is its node's. It only asks: `Site.serve_reboots` cuts the power.
REBOOT = '#!/bin/sh\ntouch "{dir}/reboots/$(uname -n)"\n'
WIRETAP = """\
#!/bin/bash
[[ " $* " == *" show "* || $* == "-a -o" ]] || echo "$EPOCHREALTIME {name} $*" >>{log}
exec {program} "$@"
"""


def _settings():
    pools = {
        "cpu": {"features": ["pool_cpu"]},
        "gpu": {"cloud": "site", "features": ["pool_gpu"], "sizes": {"gpu": SIZES["gpu"]}},
    }
    for name, pool in pools.items():
        pool |= {"max_nodes": PROMISED.pool_max_nodes[name], "max_job_nodes": 2 if name == "gpu" else 4}
    timers = {key: getattr(PROMISED, key) for key in ("max_unused", "boot_timeout", "claim_timeout")}
    # No other timer may be longer than these, because promise 9 lets a longer one hold.
    timers |= {"completing_timeout": 15, "repair_pause": 5, "boot_failure_pause": 5, "make_room_after": 30}
    return {
        "pools": pools,
        "scheduler": {"timeout": 10, "explain_to_users": True},
        "limits": {"max_nodes": PROMISED.max_nodes, "max_price_per_hour": PROMISED.max_price_per_hour},
        "policy": {"idle_grace": 6, "launch_window": 2, "close_after": 20, **timers},
        "http": {"listen": f"127.0.0.1:{STATUS_PORT}"},
    }


class Site:
    """Use as a context manager. Threads that are started inside it are in the lab's network."""

    def __init__(self, logs):
        self.live = Live(accounting=True, **_settings())
        self.lab = self.live.lab
        self.slurm = Slurm({**self.lab.env, "PATH": f"{self.lab.clients}:{self.lab.env['PATH']}"})
        self._logs = logs
        self._commands = []
        self._wiretap_log = self.lab.dir / "daemon-commands"
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with self._cleanup as cleanup:
            cleanup.enter_context(self.live)
            cleanup.callback(self._keep_logs)
            self.cloud = self.live.cloud
            self._write_programs()
            for words in ACCOUNTING:
                self.lab.run("sacctmgr", "-i", *words.split())
            self._configure()
            self.lab.restart_controller()
            self.live.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def do(self, by, command):
        """Carry out a command, or a method of this class after `@`. Return whether it succeeded."""
        words = command.split()
        if not command.startswith("@"):
            return self._run(by, words) is not None
        self._commands.append(Command(time.time(), by, words))
        getattr(self, words[0][1:])(*words[1:])
        return True

    def submit(self, user, options, script):
        """Return the job's id, or None if it is refused."""
        words = ["sbatch", "--parsable", "-o", "/dev/null", *options.split(), "--wrap", script]
        answer = self._run("user", words, user)
        return answer and answer.strip()

    def commands(self):
        """Return all that people and the daemon have done."""
        rows = (line.split() for line in self._wiretap_log.read_text().splitlines())
        return self._commands + [Command(float(at), "daemon", words) for at, *words in rows]

    def serve_reboots(self, dice):
        """Reboot the VMs that have asked for it. Some never come back."""
        for request in sorted((self.lab.dir / "reboots").iterdir()):
            request.unlink()
            vm, comes_back = self.cloud.find(request.name), dice.random() < 0.7
            outcome = "" if comes_back else "it hangs"
            self._commands.append(Command(time.time(), "cloud", ["reboot", vm.name], outcome))
            self.cloud.reboot(vm, comes_back)

    # The acts that are no command

    def signal_controller(self, name):
        self.lab.signal("slurmctld", name)

    def start_controller(self):
        self._end("slurmctld")
        self.revive_controller()

    def revive_controller(self):
        self.lab.kill_node("slurmctld")
        # Recent versions spend 10 s on each node whose name does not resolve.
        self.lab.start_controller(timeout=300)

    def start_slurmdbd(self):
        self._end("slurmdbd")
        self.lab.start_slurmdbd()

    def reconfigure(self, *changes):
        self._configure(*changes)
        if not self.do("admin", "scontrol reconfigure"):
            # Some keys need a restart.
            self.do("admin", "scontrol shutdown slurmctld")
            self.start_controller()

    def stop_daemon(self, name):
        if self.live.daemon:
            self.live.stop(signal.Signals[f"SIG{name}"])

    def start_daemon(self):
        if not self.live.daemon:
            self.live.start(wait=False)

    def reload_daemon(self):
        self._run("admin", [*NODEMANAGER, "reload", "--config", self.live.config])

    def _end(self, unit):
        """Give a service that was told to stop the time to save its state."""
        with contextlib.suppress(AssertionError):
            wait_for(lambda: self.lab.exit_status(unit) is not None, timeout=20)
        self.lab.kill_node(unit)

    def _run(self, by, words, user=None):
        """Return the command's output, or None if it fails."""
        self._commands.append(command := Command(time.time(), by, list(map(str, words))))
        argv = self.lab.command(*words, user=user)
        options = {"env": self.lab.env, "cwd": self.lab.work, "stdin": subprocess.DEVNULL}
        try:
            done = subprocess.run(argv, capture_output=True, text=True, timeout=30, **options)
        except subprocess.TimeoutExpired:
            command.answer = "no answer"
            return None
        if done.returncode:
            command.answer = f"refused: {' '.join((done.stderr + done.stdout).split())[:120]}"
            return None
        command.answer = done.stdout.strip() if words[0] == "sbatch" else ""
        return done.stdout

    def _configure(self, *changes):
        keys = {line.partition("=")[0] for line in changes}
        lines = SLURM_CONF.format(dir=self.lab.dir).splitlines()
        self.lab.configure(*(line for line in lines if line.partition("=")[0] not in keys), *changes)

    def _write_programs(self):
        """Write the RebootProgram, and put Slurm's commands on the daemon's PATH in a form that logs them."""
        folder = self.lab.dir
        for name in ("reboots", "wiretap"):
            (folder / name).mkdir()
        programs = {folder / "reboot": REBOOT.format(dir=folder)}
        for name in ("scontrol", "scancel"):
            program = shlex.quote(shutil.which(name, path=self.lab.env["PATH"]))
            programs[folder / "wiretap" / name] = WIRETAP.format(
                name=name, program=program, log=self._wiretap_log
            )
        for path, text in programs.items():
            path.write_text(text)
            path.chmod(0o755)
        self._wiretap_log.touch()
        # The controller looks up the names of templates that leave FUTURE, and would wait for a name server.
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self.live.env["PATH"] = f"{folder}/wiretap:{self.live.env['PATH']}"

    def _keep_logs(self):
        shutil.copytree(self.lab.dir / "log", self._logs, dirs_exist_ok=True)
        for path in (self.lab.conf, self.live.config, *self.live.state_dir.glob("journal.sqlite*")):
            shutil.copy(path, self._logs)
