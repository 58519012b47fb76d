"""The manual's `sacct` command, and sacct's other forms, against a real slurmdbd."""

import csv
import shlex
from pathlib import Path

import pytest

from nodemanager.simulator.traces import read_trace, sacct
from tests.simulator.histories import write_config
from tests.support.slurm_lab import wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "simulation.md"
WIDE = "JobID,JobName,User,Submit,Eligible,Start,Elapsed,Timelimit,NNodes,ReqTRES%80,AllocTRES%80"


def manuals_command():
    [line] = [line for line in MANUAL.read_text().splitlines() if line.startswith("sacct ")]
    return line.partition(" > ")[0]


def test_errors_give_the_manuals_command():
    assert manuals_command() == sacct.COMMAND


@pytest.mark.slurm
@pytest.mark.releases("26.05", "22.05")
def test_the_manuals_command_gives_a_history_in_which_a_job_of_256_tasks_runs(make_lab, cli, tmp_path):
    lab = make_lab("SchedulerParameters=bf_interval=1", "AccountingStoreFlags=job_comment", accounting=True)
    for number in range(4):
        lab.add_node(f"n{number}", "CPUs=64 Gres=gpu:2", memory_mib=64000)
    wide = lab.sbatch("-n 256 -t 10 -J 'a|b'", "sleep 1")
    lab.sbatch("-n 100 --mem 10G --gres gpu:2 -t 10 --comment 'one|\ntwo'", "sleep 1\ntrue | cat")
    wait_for(lambda: lab.run("sacct", "-aXnP", "-o", "State").split() == ["COMPLETED"] * 2, "the records")

    def export(*command):
        (path := tmp_path / "jobs.txt").write_text(lab.run(*command))
        return path

    history = export(*shlex.split(manuals_command()))
    jobs = read_trace(history).jobs
    needs = [(job.cpus, job.memory_mib, job.gpus, job.nodes) for job in jobs]
    assert needs == [(64, 32000, 0, 4), (50, 10240, 2, 2)]

    config = write_config(
        tmp_path, pool={"sizes": {"a": {"cpus": 64, "memory": 65536, "gpus": 2, "price": 3}}}
    )
    assert cli("simulate", history, "-c", config, "--out", tmp_path, "--json").json["skipped"] == {}
    rows = {row["id"]: row for row in csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines())}
    assert len(rows[wide]["nodes"].split()) == 4

    for form in (["--json"], ["-P", "-o", "ALL"], ["-p", "-o", "ALL"], ["-o", WIDE]):
        assert read_trace(export("sacct", "-a", *form)).jobs == jobs, form
