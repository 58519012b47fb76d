"""Makes a job of each row of sacct's output, with any fields in any order, with or without job steps."""

from collections.abc import Hashable

from nodemanager.files.tables import Header, Row
from nodemanager.simulator.traces.jobs import NEVER_RAN, Doubt, Record, Skip, TraceJob
from nodemanager.simulator.traces.sacct import CURE, values
from nodemanager.simulator.traces.sacct.needs import CPU_FIELDS, TRES_FIELDS, first_set, needs_of
from nodemanager.simulator.traces.sacct.values import CUT

_ARRIVALS = ("eligible", "submit", "start")
_EMPTY_FOR_STEPS = ("user", "partition", "timelimit", "timelimitraw", "reqtres", "reqmem")
_STEP_NAMES = ("batch", "extern", "interactive")
_RUNNING = "the run had not ended when it was exported, so only its time until then is replayed"
_MAY_BE_STEPS = Doubt("no field tells a job from its steps, which would count twice; export JobID too")


def check_fields(header: Header) -> None:
    """Raise InputError if no job could be made of rows with these fields."""
    has = header.columns.keys()
    needs = {
        "Submit": has & _ARRIVALS,
        "Elapsed": has & {"elapsed", "elapsedraw"} or has >= {"start", "end"},
        "ReqTRES": has & {*CPU_FIELDS, *TRES_FIELDS},
    }
    if missing := [field for field, met in needs.items() if not met]:
        raise header.error(f"this sacct output lacks {', '.join(missing)}; {CURE}")


class Reader:
    """Reads the rows of one file. Jobs that have no id are numbered from 1."""

    def __init__(self) -> None:
        self._unnamed = 0

    def __call__(self, row: Row) -> Record:
        names = [row.text(field) for field in ("jobid", "jobidraw") if row.text(field)]
        name = next((each for each in names if not each.endswith(CUT)), "")
        if any("." in each for each in names) or (not name and _looks_like_step(row)):
            raise Skip("is a step of a job")
        runtime, arrival = _runtime(row), first_set(row, _ARRIVALS)
        if runtime <= 0 or not arrival:
            raise Skip(NEVER_RAN)
        cpus, memory, gpus, nodes, caveats, is_divisible = needs_of(row)
        self._unnamed += not names
        job = TraceJob(
            id=name or (names[0] if names else str(self._unnamed)),
            submit=row.parse(arrival, values.moment),
            runtime=runtime,
            cpus=cpus,
            memory_mib=memory,
            gpus=gpus,
            nodes=nodes,
            time_limit=_time_limit(row),
            user=row.text("user") or row.text("partition"),
        )
        if not name and row.header.columns.keys().isdisjoint(_EMPTY_FOR_STEPS):
            caveats += (_MAY_BE_STEPS,)
        if row.text("state") in ("RUNNING", "SUSPENDED") or row.text("end") == "Unknown":
            caveats += (_RUNNING,)
        return Record(job, _identity(row, name), caveats, is_divisible)


def _looks_like_step(row: Row) -> bool:
    """Return whether a row is a step, for when its id is missing or cut short."""
    field = next((field for field in _EMPTY_FOR_STEPS if field in row.header.columns), None)
    return not row.text(field) if field else row.text("jobname") in _STEP_NAMES


def _identity(row: Row, name: str) -> Hashable:
    """Return what names one run of a job. A requeued job keeps its id, and Slurm reuses ids in time."""
    field = first_set(row, ("start", "submit", "eligible"))
    return (row.text("cluster"), name, row.text(field)) if name and field else None


def _runtime(row: Row) -> float:
    if row.text("elapsedraw"):
        return row.number("elapsedraw")
    has_ends = first_set(row, ("start",)) and first_set(row, ("end",))
    if has_ends and (not row.text("elapsed") or row.text("elapsed").endswith(CUT)):
        return row.parse("end", values.moment) - row.parse("start", values.moment)
    return row.parse("elapsed", values.span, 0.0)


def _time_limit(row: Row) -> float | None:
    match first_set(row, ("timelimit", "timelimitraw")):
        case "timelimit":
            return row.parse("timelimit", values.span) or None
        case "timelimitraw":
            return 60 * row.number("timelimitraw") or None
    return None
