"""Reads the output of `sacct`. `text` and `json_jobs` make rows of it, and `rows` makes jobs of those."""

NAME = "sacct"
COMMAND = (
    "sacct -a -X -D -P -S 2026-01-01 "
    "-o JobID,User,Submit,Eligible,Start,Elapsed,Timelimit,State,NNodes,ReqTRES,AllocTRES"
)
CURE = f"make it with `{COMMAND}`"
