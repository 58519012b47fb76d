"""Formats an `explain` report as a headline and labelled lines, for the terminal and the status page."""

from collections.abc import Iterator

from nodemanager.files.units import format_duration
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import counted, offer_name, some_of
from nodemanager.reports import Report
from nodemanager.reports.formatting import budget_line, money, when

Field = tuple[str, str | None]

_WORTH_STATING_S = 60.0
_TIME_LABELS = {
    "launched_at": "Launched",
    "ready_at": "Ready",
    "idle_since": "Idle since",
    "ended_at": "Ended",
}


def headline(report: Report) -> str:
    if report["kind"] == "node":
        return f"Node {report['name']} is {report['state']}: {report['reason']}."
    if report["verdict"] == "unknown":
        return f"The state of job {report['id']} is unknown: {report['reason']}."
    state = "no longer in the queue" if report["verdict"] == "gone" else report["verdict"].replace("_", " ")
    was = "was, when last read," if report.get("is_last_known") else "is"
    return f"Job {report['id']} {was} {state}: {report['reason']}."


def fields(report: Report) -> list[tuple[str, str]]:
    """Return the labels and texts that follow the headline, without those that are empty."""
    found = _node_fields(report) if report["kind"] == "node" else _job_fields(report)
    return [(label, text) for label, text in found if text]


def describe_job(job: Report) -> str:
    return f"{job['id']} of {job['user']}" if job["user"] else str(job["id"])


def _job_fields(job: Report) -> Iterator[Field]:
    for source in job.get("stale", ()):
        yield "Stale", f"data from {source}, so this may be out of date"
    settings = job.get("settings") or [job.get("setting", "")]
    yield "Setting", ", ".join(setting for setting in settings if setting != "pause")
    verdicts = job.get("rulings", [])
    if verdicts:
        clause = job["start"] + (f"; this is for the first of the {_tasks(job)}" if verdicts[1:] else "")
        yield from _estimate(job, "Starts", job["starts_at"], clause, job["starts_at_by_limits"])
    if job.get("started_at"):
        yield "Started", when(job, job["started_at"])
    if "seen_at" in job:
        yield (
            "Ended" if job.get("outcome") in ("completed", "failed") else "Last seen",
            when(job, job["seen_at"]),
        )
    if job.get("cost") is not None:
        yield "Cost", f"{money(job, job['cost'])}, as its share of its nodes while it ran"
    yield from _task_fields(job)
    yield "Nodes", some_of(list(job.get("nodes", ())), 5)
    yield "Warning", job.get("warning")
    for component in job.get("needs", ()):
        yield "Needs", component
    yield "Runs on", ", ".join(offer_name(OfferKey(**offer)) for offer in job.get("runs_on", ()))
    if job.get("expected"):
        yield from _expectation_fields(job)
    elif job.get("runs_on"):
        yield "Why there", "the scheduler started it on a node with room before this daemon had seen it wait"
    if steered := job.get("steered"):
        market = {True: "spot ", False: "on-demand ", None: ""}[steered["spot"]]
        sizes = " or ".join(steered["sizes"]) or "nodes"
        yield "Steered", f"its constraint keeps it to our {market}{sizes}, for as long as those can be had"
    yield "Owner", ", account ".join(filter(None, (job.get("user"), job.get("account"))))
    if job.get("submitted_at"):
        yield "Submitted", when(job, job["submitted_at"])
    if verdicts and job["budget"]["limit"]:
        yield "Budget", budget_line(job)


def _expectation_fields(job: Report) -> Iterator[Field]:
    expected = job["expected"]
    if expected["like_jobs"]:
        source = f"going by {counted(expected['like_jobs'], 'job')} of the same user, shape and time limit"
    else:
        # The expectation is kept from when the job came or got nodes, and jobs may have run since.
        guess = "a guess from before any job had run"
        source = "going by the site's other jobs" if expected["is_learned"] else guess
    tense = " was expected" if job["verdict"] == "running" else ""
    yield "Run time", f"about {format_duration(round(expected['run_time']))}{tense}, {source}"
    if expected["reclaims"]:
        outcome = ", so it now runs on demand if it can" if expected["must_leave_spot"] else ""
        yield "Reclaimed", f"{counted(expected['reclaims'], 'time')}{outcome}"
    if spot := expected["spot"]:
        risk = f"a {spot['risk']:.1%} risk of a reclaim"
        yield "On spot", f"about {money(job, spot['cost'])} on {', '.join(spot['sizes'])}, counting {risk}"
    elif expected["non_preemptible"]:
        yield "On spot", "never, because the job cannot be requeued"
    if on_demand := expected["on_demand"]:
        yield "On demand", f"about {money(job, on_demand['cost'])} on {', '.join(on_demand['sizes'])}"


def _tasks(group: Report) -> str:
    return f"{group['count']:,} {group['verdict'].replace('_', ' ')}"


def _task_fields(job: Report) -> Iterator[Field]:
    verdicts, running = job.get("rulings", []), job.get("running_count", 0)
    if running + sum(group["count"] for group in verdicts) > 1:
        for group in verdicts:
            start = f"; the next should start {when(job, group['starts_at'])}" if group["starts_at"] else ""
            yield "Tasks", f"{_tasks(group)}: {group['reason']}{start}"
        yield "Tasks", f"{running:,} running" if running else None


def _node_fields(node: Report) -> Iterator[Field]:
    if "launched_at" not in node:
        return
    yield "Node name", node.get("alias")
    yield "Warning", node.get("warning")
    if "goes" in node:
        yield from _estimate(node, "May go", node["goes_at"], node["goes"], node["goes_at_by_limits"])
    yield "Jobs", some_of([describe_job(job) for job in node.get("jobs", ())], 10)
    job = describe_job({"id": node["booted_for"], "user": node["user"]})
    yield (
        "Booted for",
        f"job {job}" if node["booted_for"] else "no job: it was launched for min_nodes, or adopted",
    )
    size = f"spot {node['size']}" if node["spot"] else node["size"]
    yield "VM", ", ".join(filter(None, (size, f"pool {node['pool']}", node["zone"], node["vm_id"])))
    if node.get("outdated"):
        yield "Outdated", "its pool's launch settings have changed since it was launched"
    for key, label in _TIME_LABELS.items():
        if node.get(key):
            yield label, when(node, node[key])
    yield "Cost", f"{money(node, node['cost'])}, at {money(node, node['price'])} an hour"


def _estimate(
    report: Report, label: str, at: float | None, clause: str, by_limits: float | None
) -> Iterator[Field]:
    """Yield the estimate, the one by time limits if that says more, and the earliest possible time."""
    yield label, f"{when(report, at)}: {clause}" if at else clause
    if at and by_limits and abs(by_limits - at) > _WORTH_STATING_S:
        yield "By limits", f"{when(report, by_limits)}: the estimate if every job runs to its time limit"
    if report["not_before"]:
        yield "Not before", when(report, report["not_before"])
