"""Names the formats that people take for a job history and that cannot be replayed, and says what to do."""

import re
from collections.abc import Sequence

from nodemanager.simulator.traces import nextflow, plain, sacct

_CONVERT = f"convert it to CSV with the columns {','.join(plain.LAYOUT)}"
_SIGNS = (
    (r"^JOBID\W+PARTITION\W+NAME", "`squeue` output, which lacks the jobs that have ended", sacct.CURE),
    (r"^JobId=\d+ ", "`scontrol` output or a job completion log, which is not read", sacct.CURE),
    (r"^(jobs|meta):$", "`sacct --yaml` output, which is not read", sacct.CURE),
    (r"^(Cluster|Top \d+ Users).* \(\d+ secs\)", "`sreport` output, which lacks single jobs", sacct.CURE),
    (r"^\d\d/\d\d/\d{4} [\d:]{8};[A-Z];|^Job Id: ", "a PBS or Torque log, which is not read", _CONVERT),
    (r'^"JOB_FINISH|^Job <\d+', "an LSF log, which is not read", _CONVERT),
    (r"^qname\s", "Grid Engine's `qacct` output, which is not read", _CONVERT),
    (r"^task_id\W", "a Nextflow trace that lacks submit or realtime", nextflow.CURE),
    (
        r"^(\d[\w.+]*[| ].*\d:\d|.*\|\d{4}-\d\d-\d\dT.*\|)",
        "sacct output that lacks its heading, as `--noheader` leaves it",
        sacct.CURE,
    ),
)


def complaint(head: Sequence[str]) -> str | None:
    """Return what a file that starts with these lines is, and the cure, or None if it is nothing known."""
    for sign, what, cure in _SIGNS:
        if any(re.search(sign, line[:500].strip()) for line in head):
            return f"looks like {what}; {cure}"
    return None
