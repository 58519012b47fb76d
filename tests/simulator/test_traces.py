"""Each format of job history is recognised from its content, and read to the right figures."""

import gzip
import os
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodemanager.model.errors import InputError
from nodemanager.simulator.traces import TraceJob, read_trace
from nodemanager.simulator.traces.plain import read_queue

PLAIN = """\
id,submit,runtime,cpus,memory_mib,gpus,time_limit,nodes
b,20.5,60,2,4096,1,,
a,10,30,1,500,0,3600,4
"""
SWF = """\
; Version: 2.2
1 100 5 60  4 -1   -1  8 3600 2048 1 7 1 -1 1 -1 -1 -1
2 110 5 90 130 -1 1024 -1  -1   -1 1 8 1 -1 1 -1 -1 -1
3 120 5 -1  0 -1   -1  1   -1   -1 5 8 1 -1 1 -1 -1 -1
4 130 5 10  1 -1   -1  1   -1   -1 1 8 1 -1 1 -1 -1 -1
"""
SACCT = """\
Elapsed|JobID|User|JobName|Submit|Eligible|Timelimit|ReqMem|ReqTRES|AllocTRES
1-01:00:05|7|ann|"a|2026-01-01T00:00:00|2026-01-01T00:01:00|2-00:00:00|9Mn|cpu=8,mem=1.50G,node=2|cpu=16,gres/gpu=4
1-01:00:05|7.batch||batch|2026-01-01T00:02:00|2026-01-01T00:02:00||||cpu=4
00:00:00|8|ann|b|2026-01-01T00:00:00|Unknown|UNLIMITED|1G|cpu=1|
05:00|9_1|bob|c|2026-01-01T00:03:00|Unknown|Partition_Limit|2147486448Mn|cpu=2|
00:05:00|10|bob|bar|in a name|2026-01-01T00:03:00|Unknown|10:00|1G|cpu=1|
00:05:00|11|bob|cut short|2026-01-01T00:0
"""
NEXTFLOW_RAW = """\
task_id,status,cpus,time,memory,submit,realtime
1,COMPLETED,2,14400000,2147483648,1767225600500,0
2,CACHED,2,14400000,2147483648,1767225600000,5000
"""
NEXTFLOW = """\
task_id\thash\tname\tstatus\tsubmit\tduration\trealtime\t%cpu\tpeak_rss
1\tab/12\tFASTQC (a, b)\tCOMPLETED\t2026-01-01 00:00:00.500\t2m\t1m 5s\t380.2%\t1.5 GB
2\tab/13\tMULTIQC\tABORTED\t2026-01-01 00:00:01.000\t-\t-\t-\t-
"""
ALIBABA = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time
pod-0,3152,5600,1,460,100,400,130
pod-1,1000,5600,0,0,100,400,
"""
NEW_YEAR = 1_767_225_600
NEVER_RAN = "never ran, or ran for no time"
READINGS = {
    PLAIN: ([TraceJob("a", 10, 30, 1, 500, 0, 4, 3600), TraceJob("b", 20.5, 60, 2, 4096, 1)], {}),
    SWF: (
        [
            TraceJob("1", 100, 60, 8, 16, 0, 1, 3600, "7"),
            TraceJob("2", 110, 90, 44, 44, 0, 3, None, "8"),
            TraceJob("4", 130, 10, 1, 1024, 0, 1, None, "8"),
        ],
        {NEVER_RAN: 1},
    ),
    SACCT: (
        [
            TraceJob("7", NEW_YEAR + 60, 90005, 4, 768, 2, 2, 172800, "ann"),
            TraceJob("9_1", NEW_YEAR + 180, 300, 2, 5600, user="bob"),
            TraceJob("10", NEW_YEAR + 180, 300, 1, 1024, time_limit=600, user="bob"),
        ],
        {"is a step of a job": 1, NEVER_RAN: 1, "could not be read": 1},
    ),
    NEXTFLOW_RAW: (
        [TraceJob("1", NEW_YEAR + 0.5, 1, 2, 2048, time_limit=14400)],
        {"was taken from the cache of an earlier run": 1},
    ),
    NEXTFLOW: ([TraceJob("1", NEW_YEAR + 0.5, 65, 4, 1536, user="FASTQC")], {NEVER_RAN: 1}),
    ALIBABA: ([TraceJob("pod-0", 100, 270, 4, 5600, 1)], {NEVER_RAN: 1}),
}
each_format = pytest.mark.parametrize(
    "text", READINGS, ids=["plain", "swf", "sacct", "raw nextflow", "nextflow", "alibaba"]
)


def read(tmp_path, content, reader=read_trace, **options):
    path = tmp_path / "history"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return reader(path, **options)


@each_format
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["as it is", "gzipped", "by Windows"],
)
def test_a_format_is_found_and_read(tmp_path, text, save):
    trace = read(tmp_path, save(text))
    assert (trace.jobs, trace.skipped) == READINGS[text]


def test_sacct_may_end_each_line_with_a_bar(tmp_path):
    assert read(tmp_path, SACCT.replace("\n", "|\n")).jobs == READINGS[SACCT][0]


@pytest.mark.parametrize(
    ("memory", "each_node"), [("2Gc", 8192), ("2Gn", 2048), ("2G", 1024), ("0n", 4096), ("", 4096)]
)
def test_sacct_without_tres_has_memory_by_cpu_node_or_job(tmp_path, memory, each_node):
    text = (
        f"JobIDRaw|Start|End|NCPUS|NNodes|ReqMem|TimelimitRaw\n5|{NEW_YEAR}|{NEW_YEAR + 9}|8|2|{memory}|2\n"
    )
    assert read(tmp_path, text).jobs == [TraceJob("5", NEW_YEAR, 9, 4, each_node, 0, 2, 120)]


def test_a_wide_job_is_split_to_fit_the_largest_size(tmp_path):
    wide = read(tmp_path, SWF, node_cpus=16).jobs[1]
    assert (wide.nodes, wide.cpus) == (9, 15)


def test_a_spreadsheets_totals_and_errors_are_no_jobs(tmp_path):
    assert read(tmp_path, PLAIN + "Total,30.5,90,3,4596,1,3600,4\n").skipped == {"is a row of totals": 1}
    with pytest.raises(InputError, match="history:3: cpus is '#DIV/0!'"):
        read(tmp_path, "cpus,memory_mib\n# a note\n#DIV/0!,500\n", read_queue)


def test_a_pipe_will_do(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[SACCT], daemon=True).start()
    assert read_trace(pipe).jobs == READINGS[SACCT][0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (PLAIN.replace("20.5", "soon"), "history:2: submit is 'soon'"),
        (PLAIN.replace("20.5", "1767225600000"), "history:2: submit is centuries away"),
        (NEXTFLOW_RAW.replace("submit", "queued"), "Nextflow trace that lacks submit.*trace.fields"),
        (PLAIN.replace("60,2", "60,0"), "history:2: cpus is 0"),
        (PLAIN.replace("runtime", "length"), "lacks runtime.*Also read are"),
        ("JobID|Elapsed|State\n1|00:01:00|COMPLETED\n", "lacks Submit, ReqTRES; make it with `sacct"),
        ("JobID     JobName  Partition\n------- -------- ---\n", "sacct output lacks Submit.*`sacct .* -P"),
        (SACCT.replace("2026-01-01T", "1 Jan "), "history:2: eligible is '1 Jan"),
        (ALIBABA.replace(",130", ","), "holds no job to replay; 2 rows: never ran"),
        ("", "has no header line"),
    ],
)
def test_a_bad_file_gets_one_error_that_names_the_place(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, text)


SPOILERS = st.sampled_from(
    ["", "-", "-1", "0", "9" * 400, "1e400", "nan", "²", "٣", "|", ",", '"', "\n", ":", "="]
)


@pytest.mark.parametrize(
    ("text", "reader"),
    [*((text, read_trace) for text in READINGS), ("cpus,memory_mib,gpus\n2,4096,1\n1,500,0\n", read_queue)],
    ids=range(len(READINGS) + 1),
)
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.floats(0.3, 1), st.integers(0, 6), SPOILERS | st.text(max_size=3)), max_size=3))
def test_a_spoiled_file_is_read_soundly_or_refused(tmp_path, text, reader, edits):
    for share, length, insert in edits:
        at = int(share * len(text))
        text = text[:at] + insert + text[at + length :]
    try:
        result = read(tmp_path, text, reader)
    except InputError as error:
        assert "history" in str(error)
    else:
        if reader is read_trace:
            for job in result.jobs:
                assert min(job.cpus, job.nodes) >= 1
                assert min(job.submit, job.runtime, job.memory_mib, job.gpus) >= 0
