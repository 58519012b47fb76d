"""Reads the pod list of Alibaba's GPU cluster trace. A fraction of a CPU or GPU counts as a whole one."""

from nodemanager.files.tables import Row
from nodemanager.simulator.traces.jobs import NEVER_RAN, Record, Skip, TraceJob, not_replayed, share

NAME = "Alibaba pod list"
LAYOUT = ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time", "scheduled_time")


def read(row: Row) -> Record:
    ended = row.number("deletion_time", 0.0)
    runtime = ended - row.number("scheduled_time", ended)
    if runtime <= 0:
        raise Skip(NEVER_RAN)
    job = TraceJob(
        id=row.parse("name", str),
        submit=row.number("creation_time"),
        runtime=runtime,
        cpus=max(share(row.number("cpu_milli"), 1000), 1),
        memory_mib=row.mib("memory_mib"),
        gpus=row.integer("num_gpu", 0),
        user=row.text("qos"),
    )
    caveats = (not_replayed("gpu_spec"),) if row.text("gpu_spec") else ()
    return Record(job, (job.id, job.submit), caveats)
