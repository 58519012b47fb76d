"""Feeds the captures of three versions of Slurm to the parsers.

The squeue captures have fewer columns than the adapter asks for, and only waiting jobs. The rest are
filled in from the same version's `scontrol show job`.
"""

import re
from pathlib import Path

from nodemanager.schedulers.slurm import values
from nodemanager.schedulers.slurm.commands import SEPARATOR
from nodemanager.schedulers.slurm.listing import Listing
from nodemanager.schedulers.slurm.partitions import parse_partitions
from nodemanager.schedulers.slurm.queue import JobQueue
from nodemanager.schedulers.slurm.rows import COLUMNS, parse_detail
from nodemanager.schedulers.slurm.site import Config, SiteInfo

VERSIONS = ["22.05.8", "23.11.11", "26.05.3"]
CAPTURED_AT = 1798179740
FROM_SCONTROL = {
    "JobID": "JobId",
    "State": "JobState",
    "BatchFlag": "BatchFlag",
    "Requeue": "Requeue",
    "TimeLimit": "TimeLimit",
    "Licenses": "Licenses",
    "Account": "Account",
    "QOS": "QOS",
    "Contiguous": "Contiguous",
    "Exclusive": "Exclusive",
    "NodeList": "NodeList",
    "NumCPUs": "NumCPUs",
    "Partition": "Partition",
}
CONSTANT = {
    "UserName": "root",
    "SubmitTime": "1798179722",
    "sct": "*:*:*",
    "Exclusive": "",
    "MinTime": "0:00",
}


def capture(version, name):
    """Return the captured command and its output."""
    text = (Path(__file__).parent / "captures" / version / f"{name}.txt").read_text(errors="replace")
    command, _, output = text.partition("\n")
    return command, output


def job_records(version):
    """Return each job's record, by id. Job 46's comment forges a second job 7, which has no name."""
    _, *records = re.split(
        r"^(?=JobId=\d+ (?:Array|Het|JobName))", capture(version, "scontrol-show-job")[1], flags=re.M
    )
    return {re.match(r"JobId=(\d+)", record)[1]: record for record in records}


def job_columns(version):
    command, output = capture(version, "squeue-long-format")
    names = [name.partition(":")[0] for name in command.split("'")[1].split(",")]
    listed = {
        row.partition(";")[0]: dict(zip(names, row.split(";"), strict=True)) for row in output.splitlines()
    }
    jobs = {}
    for number, record in job_records(version).items():
        fields = values.pairs(record.partition(" Command=")[0])
        shown = {column: fields[key] for column, key in FROM_SCONTROL.items() if key in fields}
        jobs[number] = dict.fromkeys(COLUMNS, "N/A") | CONSTANT | shown | listed.get(number, {})
    return jobs


def row(columns):
    return SEPARATOR.join(columns[name] for name in COLUMNS)


def site(version):
    config = Config(DefMemPerCPU="500")
    return SiteInfo(
        parse_partitions(capture(version, "scontrol-show-partition")[1], config), licences={"lic": 1}
    )


def read_queue(version, jobs=None):
    queue, records = JobQueue("lab"), job_records(version)
    queue.load(Listing.of([row(columns) for columns in (jobs or job_columns(version)).values()]))
    queue.learn(
        {number: parse_detail(number, records[number]) for number in queue.wanted(0) if number in records}, 0
    )
    return queue.jobs(site(version), CAPTURED_AT)
