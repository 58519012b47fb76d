"""Answers Slurm's commands for a cluster too large to build, with the output of Slurm 22.05.8.

The records are a real controller's, with the names and figures filled in. It schedules nothing.
"""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

THEN = 1798191440

_NODE = (
    "NodeName={name} Arch=x86_64 CoresPerSocket={cpus}  CPUAlloc={cpus_used} CPUEfctv={cpus} CPUTot={cpus} "
    "CPULoad={load} AvailableFeatures={features} ActiveFeatures={features} Gres={gres} GresDrain=N/A "
    "GresUsed=gpu:{gpus_used} NodeAddr=127.0.0.1 NodeHostName={name} Version=22.05.8 "
    "OS=Linux 6.1.0-18-cloud-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)  "
    "RealMemory={memory} AllocMem={memory_used} FreeMem={memory} Sockets=1 Boards=1 "
    "State={state}+DYNAMIC_NORM ThreadsPerCore=1 TmpDisk={scratch} Weight={weight} Owner=N/A MCS_label=N/A "
    "Partitions=main  BootTime={then} SlurmdStartTime={then} LastBusyTime={then} "
    "CfgTRES=cpu={cpus},mem={memory}M,billing={cpus} AllocTRES={used} CapWatts=n/a CurrentWatts=0 "
    "AveWatts=0 ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s{note}\n"
)
_JOB = (
    "JobId={id} JobName=wrap UserId={user}(1000) GroupId=users(100) MCS_label=N/A Priority={priority} "
    "Nice=0 Account=(null) QOS=(null) JobState={state} Reason={reason} Dependency=(null) Requeue=1 "
    "Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0 RunTime=00:00:00 TimeLimit=01:00:00 TimeMin=N/A "
    "SubmitTime={mark}{then} EligibleTime={mark}{then} AccrueTime={mark}{then} StartTime=Unknown "
    "EndTime=Unknown Deadline=N/A SuspendTime=None SecsPreSuspend=0 LastSchedEval={mark}{then} "
    "Scheduler=Main Partition=main AllocNode:Sid=localhost:14883 ReqNodeList=(null) ExcNodeList=(null) "
    "NodeList= NumNodes=1 NumCPUs={cpus} NumTasks=1 CPUs/Task={cpus} ReqB:S:C:T=0:0:*:* "
    "TRES=cpu={cpus},mem={memory}M,node=1,billing={cpus} Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=* "
    "MinCPUsNode={cpus} MinMemoryNode={memory}M MinTmpDiskNode=0 Features=(null) DelayBoot=00:00:00 "
    "OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null) Command=(null) WorkDir=/home/{user} "
    "StdErr=/dev/null StdIn=/dev/null StdOut=/dev/null Power= \n"
)
_COLUMNS = {
    **dict.fromkeys(["JobID", "ArrayJobID"], "{id}"),
    **dict.fromkeys(["Dependency", "Account", "QOS", "Reservation", "Licenses", "Feature"], "(null)"),
    **dict.fromkeys(["SubmitTime", "EligibleTime"], "{then}"),
    **dict.fromkeys(["StartTime", "EndTime"], "{started}"),
    **dict.fromkeys(["NumCPUs", "cpus-per-task", "MinCpus"], "{cpus}"),
    **dict.fromkeys(["AssocID", "NTPerNode", "MinTmpDisk", "Contiguous"], "0"),
    **dict.fromkeys(["Requeue", "BatchFlag", "NumTasks"], "1"),
    **dict.fromkeys(["Exclusive", "ReqNodes"], ""),
    "State": "{state}",
    "PriorityLong": "{priority}",
    "Reason": "{reason}",
    "NodeList": "{node}",
    "UserName": "{user}",
    "Partition": "main",
    "TimeLimit": "1:00:00",
    "MinTime": "0:00",
    "sct": "*:*:*",
    "MinMemory": "{memory}M",
    "tres-per-node": "{gres}",
    "OverSubscribe": "OK",
    "tres-alloc": "cpu={cpus},mem={memory}M,node=1,billing={cpus}",
}
"""The text of each squeue column. A column that is not listed reads N/A."""
_CONFIG = """\
Configuration data as of {then}
AccountingStorageEnforce = none
DefMemPerCPU            = 500
JobDefaults             = (null)
MaxNodeCount            = 65000
SelectTypeParameters    = CR_CPU_MEMORY
SlurmdPort              = {port}
SLURM_VERSION           = 22.05.8
TreeWidth               = 65533
"""
_PARTITION = (
    "PartitionName=main AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL AllocNodes=ALL Default=YES QoS=N/A "
    "DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO MaxNodes=UNLIMITED "
    "MaxTime=UNLIMITED MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED Nodes=ALL PriorityJobFactor=1 "
    "PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO OverTimeLimit=NONE PreemptMode=OFF State=UP "
    "SelectTypeParameters=NONE JobDefaults=(null) DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED\n"
)


class Job(NamedTuple):
    """A job, which is running if it has a node."""

    id: int
    cpus: int
    memory: int
    gpus: int
    user: str
    node: str = ""
    age: int = 0
    """The amount that is added to its priority."""

    def fill(self, form, mark=""):
        state, reason, started = ("RUNNING", "None", THEN) if self.node else ("PENDING", "Priority", "N/A")
        return form.format(
            **self._asdict(),
            state=state,
            reason=reason,
            started=started,
            then=THEN,
            mark=mark,
            gres=f"gres:gpu:{self.gpus}" if self.gpus else "N/A",
            priority=4294000000 - self.id + self.age,
        )


class Node(NamedTuple):
    """A node, or a template if its flag is FUTURE."""

    name: str
    cpus: int
    memory: int
    gpus: int
    scratch: int
    features: str
    weight: int
    flag: str = ""
    """DRAIN or FUTURE."""
    reason: str = ""
    job: Job | None = None
    load: str = "0.00"

    def record(self):
        cpus, memory, gpus = self.job[1:4] if self.job else (0, 0, 0)
        state = "IDLE" if not cpus else "ALLOCATED" if cpus == self.cpus else "MIXED"
        return _NODE.format(
            **self._asdict(),
            cpus_used=cpus,
            memory_used=memory,
            gpus_used=gpus,
            then=THEN,
            state={"": state, "DRAIN": f"{state}+DRAIN", "FUTURE": "FUTURE"}[self.flag],
            gres=f"gpu:{self.gpus}" if self.gpus else "(null)",
            used=f"cpu={cpus},mem={memory}M" if cpus else "",
            note=f" Reason={self.reason} [root@{THEN}]" if self.reason else "",
        )


@dataclass
class PlayedSlurm:
    """The nodes and waiting jobs of a cluster, and Slurm's output for them."""

    nodes: dict[str, Node]
    waiting: dict[int, Job]
    slurmd_port: int
    lease: str = ""
    """The Comment of the lease's node, which exists from the start."""

    def __post_init__(self):
        self._record, self._row = functools.cache(Node.record), functools.cache(Job.fill)

    def answer(self, argv, stdin="", time_mark=""):
        words = [word for word in argv if not word.startswith("-")]
        match words:
            case _ if "--version" in argv:
                return "slurm-wlm 22.05.8\n"
            case ["squeue", *_]:
                return self._squeue(argv[argv.index("-t") + 1], argv[-1])
            case ["sinfo", layout]:
                return self._sinfo(layout)
            case ["scontrol", "show", "node"]:
                shown = (node for node in self.nodes.values() if node.flag != "FUTURE" or "-F" in argv)
                return "".join(map(self._record, shown)) or "No nodes in the system\n"
            case ["scontrol", "show", "node", name]:
                return f"NodeName={name} State=FUTURE {self.lease}\n"
            case ["scontrol", "update", _, comment] if comment.startswith("Comment="):
                self.lease = comment
                return ""
            case ["scontrol", "show", subject]:
                config = _CONFIG.format(then=THEN, port=self.slurmd_port)
                return {"config": config, "partition": _PARTITION, "licenses": "", "reservation": ""}[subject]
            case ["scontrol"]:
                return "".join(self._line(line, time_mark) for line in stdin.splitlines())
            case ["scontrol", verb, *settings]:
                self._change(verb, dict(setting.split("=", 1) for setting in settings))
                return ""
        raise ValueError(f"no answer is known to {argv}")

    def _squeue(self, states, layout):
        columns, between, end = _read_layout(layout)
        form = between.join(_COLUMNS.get(column, "N/A") for column in columns)
        jobs = [node.job for node in self.nodes.values() if node.job] if states != "PENDING" else []
        jobs += self.waiting.values() if states in ("all", "PENDING") else ()
        return end.join([between.join(columns).upper(), *(self._row(job, form) for job in jobs), ""])

    def _sinfo(self, layout):
        """Return sinfo's output, in which nodes with the same features and reason share a row."""
        columns, between, end = _read_layout(layout)
        groups = {}
        for node in self.nodes.values():
            if node.flag != "FUTURE":
                texts = (node.features, node.features, node.reason or "none", "(null)", "(null)")
                groups.setdefault(texts, []).append(node.name)
        rows = [between.join([",".join(names), *texts]) for texts, names in groups.items()]
        return end.join([between.join(columns).upper(), *rows, ""])

    def _line(self, line, time_mark):
        _, subject, name = line.split()
        said = f"{name}\n" if subject == "hostnames" else self.waiting[int(name)].fill(_JOB, time_mark)
        return f"scontrol: {line}\n{said}"

    def _change(self, verb, settings):
        for name in settings["NodeName"].split(","):
            if verb == "delete":
                del self.nodes[name]
            elif verb == "create":
                gpus = int(settings.get("Gres", ":0").rpartition(":")[2])
                size = int(settings["CPUs"]), int(settings["RealMemory"]), gpus, settings.get("TmpDisk", 0)
                self.nodes[name] = Node(name, *size, settings["Feature"], settings["Weight"], "FUTURE")
            else:
                flag = {"DRAIN": "DRAIN", "IDLE": "", "UNDRAIN": ""}[settings["State"]]
                self.nodes[name] = self.nodes[name]._replace(flag=flag, reason=settings.get("Reason", ""))


def _read_layout(layout):
    columns, suffixes = zip(*re.findall(r"([\w-]+):([^,]*)", layout), strict=True)
    return columns, suffixes[0], suffixes[-1] + "\n"
