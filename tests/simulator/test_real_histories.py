"""Histories as sites really have them give the same jobs as a clean file, or say what was assumed."""

import json
from pathlib import Path

import pytest

from nodemanager.model.errors import InputError
from nodemanager.simulator.traces import read_trace, sacct
from nodemanager.simulator.traces.collecting import REPEATED
from nodemanager.simulator.traces.jobs import UNREADABLE, Doubt
from nodemanager.simulator.traces.sacct import json_jobs
from tests.simulator.test_traces import ALIBABA, NEXTFLOW_RAW, PLAIN, SWF, read

INPUTS = Path(__file__).with_name("inputs")
HISTORIES = [*sorted(INPUTS.glob("*.txt")), INPUTS / "sacct.json"]
AT, LATER = "2026-01-01T00:00:00", "2026-01-01T01:00:00"


def comparable(trace):
    return [job._replace(submit=job.submit - trace.jobs[0].submit, user="") for job in trace.jobs]


def needs(trace):
    return [(job.cpus, job.memory_mib, job.gpus, job.nodes) for job in trace.jobs]


def one_job(tmp_path, fields, values):
    return read(tmp_path, f"JobID|Submit|Elapsed|{fields}\n1|{AT}|01:00:00|{values}\n")


def doubts(trace):
    return " ".join(caveat for caveat in trace.caveats if isinstance(caveat, Doubt))


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.name)
def test_a_history_gives_the_jobs_of_its_clean_twin(path):
    assert comparable(read_trace(path)) == comparable(read_trace(path.with_suffix(".same.csv")))


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ("ReqTRES|AllocTRES", "cpu=100,mem=10G,node=1|cpu=100,mem=20G,node=2", (50, 10240, 0, 2)),
        ("ReqTRES|AllocTRES", "cpu=6,gres/gpu=2,node=1|cpu=6,gres/gpu=6,mem=3G,node=3", (2, 1024, 2, 3)),
        ("ReqTRES|NNodes|ReqMem", "cpu=8,mem=10G,node=1|2|10Gn", (4, 10240, 0, 2)),
        ("ReqTRES|NodeList", "cpu=24,mem=6G,node=1|a[01-03,7],b1,c2", (4, 1024, 0, 6)),
        ("ReqTRES|AllocNodes", "cpu=2K,mem=2T,node=1|32", (64, 65536, 0, 32)),
        ("ReqTRES|AllocTRES", "cpu=1,mem=1G,node=1|cpu=64,gres/gpu=4,mem=64G,node=1", (1, 1024, 0, 1)),
        ("NCPUS|NNodes|ReqGRES", "8|2|gpu:v100:2", (4, 4096, 2, 2)),
        ("NCPUS|NNodes|ReqGRES", "8|2|PER_JOB:gpu:2", (4, 4096, 1, 2)),
        ("NCPUS|NNodes|AllocGRES", "8|2|7696487:4", (4, 4096, 2, 2)),
        ("NCPUS|ReqGRES", "1|mic:1,gpu", (1, 1024, 1, 1)),
        ("NCPUS|AllocGRES", "1|gpu:0", (1, 1024, 0, 1)),
        ("ReqTRES|ReqTRES", "cpu=2,gres/gpu:a=1,gres/gpu:b=2|cpu=2", (2, 2048, 3, 1)),
    ],
)
def test_needs_are_read_from_whichever_fields_state_them(tmp_path, fields, values, expected):
    assert needs(one_job(tmp_path, fields, values)) == [expected]


@pytest.mark.parametrize(
    ("fields", "values", "named"),
    [
        ("NCPUS|Licenses", "1|matlab:1", "Licenses"),
        ("NCPUS|ReqGRES", "1|fpga:1", "gres/fpga"),
        ("ReqTRES", "cpu=1,gres/shard=2", "gres/shard"),
        ("ReqTRES", "cpu=1,gres/gpu:a100=1", "type of GPU"),
        ("ReqCPUS|NCPUS", "1|64", "--exclusive"),
        ("NCPUS|GPU Count", "1|2", "gpu_count"),
        ("NCPUS", "1", "no memory"),
        ("NCPUS|State", "1|RUNNING", "had not ended"),
    ],
)
def test_what_the_replay_cannot_follow_is_named(tmp_path, fields, values, named):
    assert named in " ".join(one_job(tmp_path, fields, values).caveats)


def test_other_formats_read_or_name_their_needs(tmp_path):
    plain = read(tmp_path, "id,submit,runtime,cpus,memory_mib,GPU,disk\n1,0,9,1,500,2,80G\n")
    assert plain.jobs[0].gpus == 2 and "'disk' is not read" in doubts(plain)
    assert read(tmp_path, "submit,realtime,cpus,accelerator\n5000,5000,1,2\n").jobs[0].gpus == 2


def test_a_later_export_completes_a_job_and_may_have_other_fields(tmp_path):
    first = f"JobID|Start|Elapsed|NCPUS|State\n1|{AT}|00:10:00|1|RUNNING\n"
    second = f"NCPUS|Elapsed|Start|JobID\n1|02:00:00|{AT}|1\n"
    trace = read(tmp_path, first + second)
    assert ([job.runtime for job in trace.jobs], trace.skipped) == ([7200], {REPEATED: 1})


def test_requeued_runs_and_other_clusters_jobs_are_no_repeats(tmp_path):
    rows = [f"1|a|{AT}|{AT}", f"1|a|{AT}|{LATER}", f"1|b|{AT}|{AT}"]
    text = "Elapsed|NCPUS|JobID|Cluster|Submit|Start\n" + "".join(f"10:00|1|{row}\n" for row in rows)
    assert len(read(tmp_path, text).jobs) == 3


@pytest.mark.parametrize("text", [PLAIN, SWF, NEXTFLOW_RAW, ALIBABA], ids=range(4))
def test_a_file_appended_to_itself_has_each_job_once(tmp_path, text):
    assert read(tmp_path, text * 2).jobs == read(tmp_path, text).jobs


@pytest.mark.parametrize(
    "text",
    [
        "id,submit,runtime,cpus,memory_mib\n" + "1,0,9,1,500\n" * 2,
        "User|Submit|Elapsed|NCPUS\n" + f"ann|{AT}|10:00|1\n" * 2,
    ],
)
def test_equal_rows_that_may_be_two_jobs_are_kept_with_a_warning(tmp_path, text):
    trace = read(tmp_path, text)
    assert len(trace.jobs) == 2 and "both are replayed" in doubts(trace)


def test_steps_are_known_without_an_id_or_else_warned_of(tmp_path):
    assert len(read(tmp_path, f"User|Submit|Elapsed|NCPUS\nann|{AT}|10:00|4\n|{AT}|09:00|4\n").jobs) == 1
    assert "steps" in doubts(read(tmp_path, f"Submit|Elapsed|NCPUS\n{AT}|10:00|4\n"))


FIXED = f"""\
$ sacct -o JobID,JobName,User,Submit,Elapsed,Timelimit,NCPUS,ReqMem,ReqTRES
JobID           JobName      User              Submit    Elapsed  Timelimit      NCPUS     ReqMem    ReqTRES
------------ ---------- --------- ------------------- ---------- ---------- ---------- ---------- ----------
12345678_10+   my job 1       ann {AT} 10-01:00:+ 365-00:00+          4         6G billing=4+
12345678_10+      batch           {AT} 10-01:00:+                     4
12345678_10+    größe       ann {AT}   01:00:00 Partition+          2      1000M billing=2+
"""


def test_fixed_width_survives_cut_values_blanks_and_accents(tmp_path):
    trace = read(tmp_path, FIXED)
    assert needs(trace) == [(4, 6144, 0, 1), (2, 1000, 0, 1)]
    assert [(job.runtime, job.time_limit) for job in trace.jobs] == [(867600, 365 * 86400), (3600, None)]
    assert "may hide GPUs" in doubts(trace)


def test_a_cut_amount_is_never_read_as_a_smaller_one(tmp_path):
    assert needs(one_job(tmp_path, "ReqTRES|ReqMem", "cpu=2,mem=12+|120G")) == [(2, 122880, 0, 1)]
    with pytest.raises(InputError, match=r"history:2: sacct cut the TRES short.*`sacct .* -P"):
        one_job(tmp_path, "ReqTRES", "cpu=12+")


TEXTS = ["a|b", "||", "one\ntwo", "x|\n\ny|7|z", '"open', "# no comment"]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    "fields",
    [
        "JobName|JobID|Submit|Elapsed|ReqTRES",
        "JobID|Comment|Constraints|Submit|JobName|Elapsed|ReqTRES|SubmitLine",
        "JobID|Submit|Elapsed|ReqTRES|WorkDir|",
    ],
)
def test_free_text_may_hold_bars_and_newlines_anywhere(tmp_path, fields, text):
    def row(number):
        known = {"JobID": number, "Submit": AT, "Elapsed": "10:00", "ReqTRES": f"cpu={number}", "": ""}
        return "|".join(str(known.get(field, text)) for field in fields.split("|")) + "\n"

    trace = read(tmp_path, f"{fields}\n{row(1)}{row(2)}{row(3)}")
    assert ([(job.id, job.cpus) for job in trace.jobs], trace.skipped) == ([("1", 1), ("2", 2), ("3", 3)], {})


def test_a_row_that_can_be_read_in_two_ways_is_counted_and_not_guessed(tmp_path):
    text = f"JobID|Submit|Elapsed|JobName|NCPUS|Comment\n1|{AT}|10:00|a|4|2|b\n2|{AT}|10:00|a|4|b\n"
    trace = read(tmp_path, text)
    assert ([job.id for job in trace.jobs], trace.skipped) == (["2"], {UNREADABLE: 1})


@pytest.mark.parametrize(
    "text",
    [
        f"JobID,Submit,Elapsed,ReqTRES,AllocTRES\n1,{AT},10:00,cpu=2,mem=1G,cpu=2,gres/gpu=1,mem=1G\n",
        f"JobID^|^Submit^|^Elapsed^|^ReqTRES\n1^|^{AT}^|^10:00^|^cpu=2,gres/gpu=1,mem=1G\n",
        'Job ID,Submit,Elapsed,ReqTRES\n1,2026/1/1 0:00,0:10:00,"cpu=2,gres/gpu=1,mem=1G"\n',
        "JobID;Submit;Elapsed;ReqTRES\n1;01.01.2026 00:00;00:10:00;cpu=2,gres/gpu=1,mem=1G\n",
    ],
)
def test_other_delimiters_and_a_spreadsheets_dates(tmp_path, text):
    assert read(tmp_path, text).jobs == [("1", 1_767_225_600, 600, 2, 1024, 1, 1, None, "")]


def number(value):
    return {"set": value is not None, "infinite": False, "number": value or 0}


OLD_JOB = {
    "job_id": 9,
    "array": {"job_id": 7, "task_id": 0},
    "allocation_nodes": 2,
    "required": {"CPUs": 8, "memory": 500 - 2**63},
    "state": {"current": "COMPLETED"},
    "time": {"submission": 1_767_225_600, "eligible": 0, "elapsed": 60, "limit": 2**32 - 1},
    "steps": [{"time": {"elapsed": 60}, "step": {"job_id": 9}}],
}
NEW_JOB = OLD_JOB | {
    "array": {"job_id": 7, "task_id": number(0)},
    "required": {"CPUs": 8, "memory_per_cpu": number(500), "memory_per_node": number(None)},
    "state": {"current": ["COMPLETED"]},
    "time": {"submission": number(1_767_225_600), "elapsed": 60, "limit": number(None) | {"infinite": True}},
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"jobs": [OLD_JOB]}, indent=2),
        json.dumps({"meta": {"padding": "x " * 2**20}, "jobs": [NEW_JOB]}),
        json.dumps({"jobs": [OLD_JOB]}) + "\n" + json.dumps({"jobs": [NEW_JOB]}),
        json.dumps([NEW_JOB]),
    ],
    ids=["old", "new, on one long line", "appended", "the list alone"],
)
def test_json_of_any_version(tmp_path, text):
    assert read(tmp_path, text).jobs == [("7_0", 1_767_225_600, 60, 4, 2000, 0, 2, None, "")]


def test_json_past_its_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_jobs, "MAX_JSON_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path, json.dumps({"jobs": [OLD_JOB]}))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("JobID  JobName  AllocCPUS  State\n-----  -------  ---------  -----\n", "lacks Submit, Elapsed"),
        ("JobID\n-----\n1\n", "sacct output lacks Submit"),
        ("Submit|Start|End\n", "sacct output lacks ReqTRES"),
        (f"1|ann|{AT}|01:00:00|cpu=1\n", "--noheader"),
        ("  JOBID PARTITION  NAME  USER ST  TIME\n", "squeue"),
        ("JobId=1 JobName=a\n", "scontrol"),
        ("jobs:\n- account: a\n", "--yaml"),
        ('{"jobs": [{"job_id": 1, "submit_time": 5}]}', "is JSON, but lacks"),
        ('{"jobs": [\n{"job_id": 1,', "history:2: this JSON is damaged"),
        ("JobID|Submit|Elapsed|NCPUS\n1|01/02/2026 10:00|10:00|1\n", "history:2: submit is"),
    ],
)
def test_a_refusal_names_the_format_the_lack_and_the_command(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        read(tmp_path, text)
    assert sacct.COMMAND in str(caught.value)
