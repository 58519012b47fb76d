"""Formats an `explain` report as a headline and labelled lines, for the terminal and the status page."""

from collections.abc import Iterator

from nodemanager.files.units import format_duration
from nodemanager.model.machines import OfferKey
from nodemanager.model.wording import counted, offer_name, some_of
from nodemanager.reports import Report
from nodemanager.reports.formatting import budget_line, money, when

Field = tuple[str, str | None]

_TIME_LABELS = {
    "launched_at": "Launched",
    "ready_at": "Ready",
    "idle_since": "Idle since",
    "ended_at": "Ended",
}


def headline(report: Report) -> str:
    if report["kind"] == "node":
        return f"Node {report['name']} is {report['state']}: {report['reason']}."
    if "seen_at" in report:
        state = "is no longer in the queue" if report["verdict"] == "gone" else "may still be in the queue"
        return f"Job {report['id']} {state}."
    return f"Job {report['id']} is {report['verdict'].replace('_', ' ')}: {report['reason']}."


def fields(report: Report) -> list[tuple[str, str]]:
    """Return the labels and texts that follow the headline, without those that are empty."""
    found = _node_fields(report) if report["kind"] == "node" else _job_fields(report)
    return [(label, text) for label, text in found if text]


def describe_job(job: Report) -> str:
    return f"{job['id']} of {job['user']}" if job["user"] else str(job["id"])


def _job_fields(job: Report) -> Iterator[Field]:
    if "seen_at" in job:
        yield "Last seen", when(job, job["seen_at"])
        yield "Then", job["reason"]
    for source in job.get("stale", ()):
        yield "Stale", f"data from {source}, so this may be out of date"
    if job.get("setting") != "pause":
        yield "Setting", job.get("setting")
    verdicts = job.get("rulings", [])
    if verdicts:
        yield "Starts", _estimate(job, job["starts_at"], job["start"])
    yield from _task_fields(verdicts, job.get("running_count", 0))
    yield "Nodes", some_of(list(job.get("nodes", ())), 5)
    for component in job.get("needs", ()):
        yield "Needs", component
    yield "Runs on", ", ".join(offer_name(OfferKey(**offer)) for offer in job.get("runs_on", ()))
    if job.get("expected"):
        yield from _expectation_fields(job["expected"])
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


def _expectation_fields(expected: Report) -> Iterator[Field]:
    if expected["like_jobs"]:
        source = f"going by {counted(expected['like_jobs'], 'job')} of the same user, shape and time limit"
    else:
        source = (
            "going by the site's other jobs" if expected["is_learned"] else "a guess, as no job has run yet"
        )
    yield "Run time", f"about {format_duration(round(expected['run_time']))}, {source}"
    if expected["reclaims"]:
        outcome = ", so it now runs on demand if it can" if expected["must_leave_spot"] else ""
        yield "Reclaimed", f"{counted(expected['reclaims'], 'time')}{outcome}"
    if spot := expected["spot"]:
        risk = f"a {spot['risk']:.1%} risk of a reclaim"
        yield "On spot", f"about {money(spot['cost'])} on {', '.join(spot['sizes'])}, counting {risk}"
    elif expected["non_preemptible"]:
        yield "On spot", "never, because the job cannot be requeued"
    if on_demand := expected["on_demand"]:
        yield "On demand", f"about {money(on_demand['cost'])} on {', '.join(on_demand['sizes'])}"


def _task_fields(verdicts: list[Report], running: int) -> Iterator[Field]:
    if running + sum(group["count"] for group in verdicts) > 1:
        for group in verdicts:
            yield "Tasks", f"{group['count']:,} {group['verdict']}: {group['reason']}"
        yield "Tasks", f"{running:,} running" if running else None


def _node_fields(node: Report) -> Iterator[Field]:
    if "launched_at" not in node:
        return
    if "goes" in node:
        yield "May go", _estimate(node, node["goes_at"], node["goes"])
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
    yield "Cost", f"{money(node['cost'])}, at {node['price']:g} an hour"


def _estimate(report: Report, at: float | None, clause: str) -> str:
    return f"{when(report, at)}: {clause}" if at else clause
