"""What the administrator may do, from the manual pages of scontrol, sacctmgr and scancel.

An act is a command, and after ` ~ ` the command that undoes it. `<a|b>` is a choice. A `{name}` stands for
something in the cluster, and is the same in both commands; `Administrator._subjects` has the names. A command
that begins with `@` is a method of `Site`. Slurm refuses some acts, or knows them only in later versions.

Left out: federations, burst buffers, front ends and a backup controller, which the lab lacks, and what only
reads or sends mail.
"""

from tests.soak.checker import ADMIN_REASON

_NODE = "scontrol update NodeName={nodes}"
_REASON = f"Reason={ADMIN_REASON}"
NODE_STATES = [
    f"{_NODE} State=DRAIN {_REASON} ~ {_NODE} State=<RESUME|UNDRAIN>",
    f"{_NODE} State=<DOWN|FAIL> {_REASON} ~ {_NODE} State=RESUME",
    f"{_NODE} State=<DRAIN|DOWN> {_REASON} ResumeAfter=<5|30>",
    f"{_NODE} State=<RESUME|UNDRAIN|IDLE|NoResp|CANCEL_REBOOT>",
    "scontrol update NodeName={node} State=FUTURE",
    f"{_NODE} State=<POWER_DOWN|POWER_DOWN_ASAP|POWER_DOWN_FORCE|POWER_UP> <|{_REASON}>",
    "scontrol power <up|down|down asap|down force> {nodes}",
    f"scontrol reboot <|ASAP|ASAP|FORCE> <|nextstate=RESUME|nextstate=DOWN> <|{_REASON}> {{nodes}}",
    "scontrol reboot <|ASAP> {nodes} ~ scontrol cancel_reboot {nodes}",
]
NODES = [
    f"{_NODE} <Weight=1|Weight=5000|Comment=checked|Extra=rack7|CpuBind=core|InstanceId=i-1|InstanceType=x>",
    "scontrol update NodeName={node} <ActiveFeatures=|AvailableFeatures=fast ActiveFeatures=fast|Gres=gpu:0>",
    # An address in the lab's own network at which nothing listens.
    "scontrol update NodeName={node} NodeAddr=10.77.250.250",
    "scontrol delete NodeName=<{node}|{template}>",
    "scontrol update NodeName={template} State=<RESUME|IDLE|POWER_UP>",
    f"scontrol update NodeName={{template}} State=<DRAIN|DOWN> {_REASON}",
    "scontrol create NodeName={new} CPUs=4 RealMemory=8000 State=<FUTURE|CLOUD>"
    " ~ scontrol delete NodeName={new}",
    "scontrol update SuspendExcNodes={node} ~ scontrol update SuspendExcNodes=",
]

_RESERVE = (
    "scontrol create reservation ReservationName={new} "
    "<Users=root|Users={user}|Accounts={account}|Users=-{user}>"
)
_WHEN = "StartTime=<now|now|now+15|now+3minutes|now+7days> Duration=<1|10|UNLIMITED>"
_RELEASE = " ~ scontrol delete ReservationName={new}"
RESERVATIONS = [
    f"{_RESERVE} {_WHEN} Nodes={{nodes}} Flags=<MAINT|MAINT,IGNORE_JOBS|MAINT,IGNORE_JOBS,OVERLAP>{_RELEASE}",
    f"{_RESERVE} {_WHEN} Nodes=ALL Flags=<MAINT,IGNORE_JOBS|IGNORE_JOBS|IGNORE_JOBS,OVERLAP>{_RELEASE}",
    f"{_RESERVE} {_WHEN} Nodes={{nodes}} Flags=IGNORE_JOBS,<FLEX|MAGNETIC|STATIC_ALLOC|NO_HOLD_JOBS_AFTER|"
    f"PURGE_COMP=00:01:00|USER_DELETE|OVERLAP>{_RELEASE}",
    f"{_RESERVE} StartTime=now Duration=1 Nodes={{nodes}} "
    f"Flags=IGNORE_JOBS,<HOURLY|DAILY|WEEKDAY|WEEKEND|WEEKLY>{_RELEASE}",
    f"{_RESERVE} {_WHEN} <NodeCnt=1|NodeCnt=2|CoreCnt=1|TRES=cpu=2|NodeCnt=1 Features=pool_cpu> "
    f"<|Flags=IGNORE_JOBS|Flags=REPLACE|Flags=REPLACE_DOWN|MaxStartDelay=1>{_RELEASE}",
    f"{_RESERVE} {_WHEN} Nodes=ALL PartitionName={{partition}} "
    f"Flags=PART_NODES,IGNORE_JOBS<|,MAINT>{_RELEASE}",
    f"{_RESERVE} StartTime=now+<1|5>minutes Duration=60 Nodes={{nodes}} "
    f"Flags=TIME_FLOAT,IGNORE_JOBS{_RELEASE}",
    f"{_RESERVE} {_WHEN} Licenses=solver:<1|2> Flags=<LICENSE_ONLY|ANY_NODES>{_RELEASE}",
    "scontrol update ReservationName={reservation} <Duration=1|Nodes={nodes}|NodeCnt=1|Users+={user}|Skip|"
    "Flags+=MAINT|Flags-=MAINT|StartTime=now|EndTime=now+10>",
]


def _changes(command, *rows):
    """Return an act for each row of a key, its new value and its usual value."""
    return [f"{command} {key}={new} ~ {command} {key}={usual}" for key, new, usual in rows]


PARTITIONS = [
    *_changes(
        "scontrol update PartitionName={partition}",
        ("State", "<DOWN|DRAIN|INACTIVE>", "UP"),
        ("AllowAccounts", "{account}", "ALL"),
        ("DenyAccounts", "{account}", ""),
        ("AllowGroups", "root", "ALL"),
        ("AllowQOS", "{qos}", "ALL"),
        ("DenyQOS", "{qos}", ""),
        ("AllocNodes", "{node}", "ALL"),
        ("Alternate", "<main|short>", "NONE"),
        ("DefaultTime", "1", "UNLIMITED"),
        ("MaxTime", "1", "UNLIMITED"),
        ("MaxNodes", "<0|1>", "UNLIMITED"),
        ("MinNodes", "2", "0"),
        ("MaxCPUsPerNode", "1", "UNLIMITED"),
        ("MaxCPUsPerSocket", "1", "UNLIMITED"),
        ("DefMemPerCPU", "3000", "500"),
        ("MaxMemPerCPU", "250", "0"),
        ("MaxMemPerNode", "400", "0"),
        ("OverSubscribe", "<EXCLUSIVE|FORCE:2|YES>", "NO"),
        ("PriorityTier", "10", "1"),
        ("PriorityJobFactor", "10", "1"),
        ("PreemptMode", "<OFF|CANCEL>", "REQUEUE"),
        ("GraceTime", "10", "0"),
        ("OverTimeLimit", "1", "0"),
        ("JobDefaults", "DefCpuPerGPU=4", "DefCpuPerGPU=1"),
        ("QOS", "{qos}", ""),
        *((key, "YES", "NO") for key in ("Hidden", "RootOnly", "ReqResv", "ExclusiveUser", "LLN")),
        *((key, "YES", "NO") for key in ("DisableRootJobs", "PowerDownOnIdle")),
    ),
    "scontrol update PartitionName=main Nodes=<|{node}|cpus|gpus>"
    " ~ scontrol update PartitionName=main Nodes=ALL",
    "scontrol update PartitionName={partition} Default=YES ~ scontrol update PartitionName=main Default=YES",
    "scontrol create PartitionName={new} Nodes={nodes} ~ scontrol delete PartitionName={new}",
    "scontrol delete PartitionName=short ~ scontrol create PartitionName=short Nodes=cpus MaxTime=5",
]

_COUNTS = [(key, "<0|1>", "-1") for key in ("GrpJobs", "GrpSubmitJobs", "GrpJobsAccrue", "GrpWall")]
_TRES = [
    (f"{key}={resource}", amounts, "-1")
    for key in ("GrpTRES", "MaxTRESPerJob", "MaxTRESPerNode", "GrpTRESMins", "GrpTRESRunMins", "MaxTRESMins")
    for resource, amounts in (("cpu", "<1|2>"), ("mem", "600"), ("node", "1"), ("gres/gpu", "0"))
    if resource == "cpu" or not key.endswith("Mins")
]
LIMITS = [
    *_changes(
        "sacctmgr -i modify qos {qos} set",
        *_COUNTS,
        *_TRES,
        *((key, "<0|1>", "-1") for key in ("MaxJobsPerUser", "MaxJobsPerAccount", "MaxSubmitJobsPerUser")),
        *((f"{key}=cpu", "2", "-1") for key in ("MaxTRESPerUser", "MaxTRESPerAccount", "MinTRESPerJob")),
        ("MaxWall", "1", "-1"),
        ("Priority", "1000", "0"),
        ("UsageFactor", "<0|100>", "1"),
        ("UsageThreshold", "0.01", "-1"),
        ("LimitFactor", "0.5", "-1"),
        ("Flags", "<DenyOnLimit|NoReserve|RequiresReservation|OverPartQOS|PartitionTimeLimit>", "-1"),
    ),
    *_changes(
        "sacctmgr -i modify {association} set",
        *_COUNTS,
        *_TRES,
        *((key, "<0|1>", "-1") for key in ("MaxJobs", "MaxSubmitJobs", "MaxWall")),
        ("Fairshare", "100", "1"),
        ("Priority", "100", "-1"),
    ),
    "sacctmgr -i modify {association} set QOS-=high ~ sacctmgr -i modify {association} set QOS+=high",
    "sacctmgr -i modify {association} set RawUsage=0",
    "sacctmgr -i delete user {user} account=biology ~ sacctmgr -i add user {user} account=biology",
    "sacctmgr -i add qos {new} ~ sacctmgr -i delete qos {new}",
    "sacctmgr -i add account {new} ~ sacctmgr -i delete account {new}",
]

JOBS = [
    "scontrol <hold|uhold> {job} ~ scontrol release {job}",
    "scontrol suspend {running} ~ scontrol resume {running}",
    "scontrol requeue <|Incomplete> {running} ~ scontrol update JobId={running} StartTime=now",
    "scontrol requeuehold <|State=SpecialExit> {running} ~ scontrol release {running}",
    "scontrol top {pending}",
    "scontrol update JobId={pending} <NumNodes=2|NumNodes=1-3|NumCPUs=6|NumTasks=3|CPUsPerTask=4|"
    "MinCPUsNode=8|TasksPerNode=2|MinMemoryNode=9000|MinMemoryCPU=3000|MinTmpDiskNode=100|"
    "Gres=gpu:1|Licenses=solver:2>",
    "scontrol update JobId={pending} <Features=pool_gpu|Features=instancetype=large|Prefer=pool_gpu|"
    "CoreSpec=1|ThreadSpec=1|ReqSockets=2|ReqCores=4|ReqThreads=2|Contiguous=yes|"
    "Switches=1|OverSubscribe=no|Reboot=yes>",
    "scontrol update JobId={pending} <ReqNodeList={node}|ExcNodeList={node}|ReservationName={reservation}>",
    "scontrol update JobId={pending} <Partition={partition},main|QOS={qos}|Account={account}>",
    "scontrol update JobId={pending} <StartTime=now+30|Deadline=now+2minutes|Dependency=afterok:{running}|"
    "Dependency=afternotok:{running}|Dependency=singleton|Priority=0|Priority=99999|Nice=500|ResetAccrueTime>",
    "scontrol update JobId={job} <TimeLimit=1|TimeLimit=10-0|TimeLimit=UNLIMITED|TimeMin=1|Requeue=0|"
    "ArrayTaskThrottle=1|JobName=State=DOWN|Comment=a,b|AdminComment=seen|WCKey=x>",
    "scontrol update JobId={running} <NumNodes=1|EndTime=now+5>",
    "scancel <|--batch|--full|--hurry|--ctld> {job}",
    "scancel --signal=<TERM|KILL|USR1> <|--batch|--full> {running}",
    "scancel --signal=STOP --full {running} ~ scancel --signal=CONT --full {running}",
    "scancel <--user={user}|--account={account}|--qos={qos}|--partition={partition}|--nodelist={node}|"
    "--reservation={reservation}> <|--state=PENDING|--state=RUNNING>",
]

SERVICES = [
    "scontrol reconfigure",
    "@signal_controller HUP",
    "scontrol shutdown slurmctld ~ @start_controller",
    "scontrol abort ~ @start_controller",
    "@signal_controller STOP ~ @signal_controller CONT",
    "sacctmgr -i shutdown ~ @start_slurmdbd",
    "sacctmgr -i reconfigure",
    "@reconfigure <SuspendTime=10|SuspendTime=10|PrivateData=jobs,nodes,reservations|"
    "SchedulerType=sched/builtin|EnforcePartLimits=ALL|ReturnToService=2|"
    "SlurmdTimeout=15|MinJobAge=2|CompleteWait=10> ~ @reconfigure",
    "scontrol <setdebug verbose|setdebugflags +Reservation|schedloglevel 0|fsdampeningfactor 2>",
    "@stop_daemon <TERM|KILL> ~ @start_daemon",
    "@reload_daemon",
]

OUTAGES = ("@start_controller", "@signal_controller CONT", "@start_slurmdbd")
"""The administrator does nothing else until an act with one of these undoings is undone."""

WEIGHTS = [
    (NODE_STATES, 5),
    (NODES, 2),
    (RESERVATIONS, 3),
    (PARTITIONS, 3),
    (LIMITS, 3),
    (JOBS, 5),
    (SERVICES, 2),
]
