"""An explanation as a headline and labelled lines, for the terminal and the page alike."""

from collections.abc import Iterator

from nodemanager.model.wording import some_of
from nodemanager.reports import Report
from nodemanager.reports.formatting import budget_line, money, when

Field = tuple[str, str | None]

_MOMENTS = {"launched_at": "Launched", "ready_at": "Ready", "idle_since": "Idle since", "ended_at": "Ended"}


def headline(report: Report) -> str:
    if report["kind"] == "node":
        return f"Node {report['name']} is {report['state']}: {report['reason']}."
    if "seen_at" in report:
        state = "is no longer in the queue" if report["verdict"] == "gone" else "may or may not still wait"
        return f"Job {report['id']} {state}."
    return f"Job {report['id']} is {report['verdict'].replace('_', ' ')}: {report['reason']}."


def fields(report: Report) -> list[tuple[str, str]]:
    found = _of_node(report) if report["kind"] == "node" else _of_job(report)
    return [(label, text) for label, text in found if text]


def describe_job(job: Report) -> str:
    return f"{job['id']} of {job['user']}" if job["user"] else str(job["id"])


def _of_job(job: Report) -> Iterator[Field]:
    if "seen_at" in job:
        yield "Last seen", when(job, job["seen_at"])
        yield "Then", job["reason"]
    for source in job.get("stale", ()):
        yield "Stale", f"data from {source}, so this may be out of date"
    if job.get("setting") != "pause":
        yield "Setting", job.get("setting")
    if rulings := job.get("rulings", []):
        yield "Starts", _outlook(job, job["starts_at"], job["start"])
    yield from _tasks(rulings, job.get("running_count", 0))
    yield "Nodes", some_of(list(job.get("nodes", ())), 5)
    for part in job.get("needs", ()):
        yield "Needs", part
    yield "Owner", ", account ".join(filter(None, (job.get("user"), job.get("account"))))
    if job.get("submitted_at"):
        yield "Submitted", when(job, job["submitted_at"])
    if rulings and job["budget"]["limit"]:
        yield "Budget", budget_line(job)


def _tasks(rulings: list[Report], running: int) -> Iterator[Field]:
    if running + sum(ruling["count"] for ruling in rulings) > 1:
        for ruling in rulings:
            yield "Tasks", f"{ruling['count']:,} {ruling['verdict']}: {ruling['reason']}"
        yield "Tasks", f"{running:,} running" if running else None


def _of_node(node: Report) -> Iterator[Field]:
    if "launched_at" not in node:
        return
    if "goes" in node:
        yield "May go", _outlook(node, node["goes_at"], node["goes"])
    yield "Jobs", some_of([describe_job(job) for job in node.get("jobs", ())], 10)
    job = describe_job({"id": node["booted_for"], "user": node["user"]})
    yield "Booted for", f"job {job}" if node["booted_for"] else "no job: min_nodes, or it was adopted"
    place = (f"{'spot ' * node['spot']}{node['size']}", f"pool {node['pool']}", node["zone"], node["vm_id"])
    yield "VM", ", ".join(filter(None, place))
    if node.get("outdated"):
        yield "Outdated", "its pool's launch settings have changed since it was launched"
    for key, label in _MOMENTS.items():
        if node.get(key):
            yield label, when(node, node[key])
    yield "Cost", f"{money(node['cost'])}, at {node['price']:g} an hour"


def _outlook(report: Report, moment: float | None, clause: str) -> str:
    return f"{when(report, moment)}: {clause}" if moment else clause
