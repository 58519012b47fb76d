"""Tells a violation's story: what was done, what Slurm showed and what the daemon said, in order of time."""

import re
import time
from datetime import datetime

from tests.soak.hostlist import names_in

LEAD_S = 30
MAX_LINES = 70


def story(violation, records, daemon_log=""):
    start, end = violation.since - LEAD_S, violation.at + 2
    events = [
        *_cloud(violation, records),
        *_commands(violation, records),
        *_slurm(violation, records, start),
        *_log(violation, daemon_log),
    ]
    lines = [_line(*each) for each in sorted(events, key=lambda each: each[0]) if start <= each[0] <= end]
    if (excess := len(lines) - MAX_LINES) > 0:
        kept = MAX_LINES * 3 // 4
        lines[kept : kept + excess] = [f"  ... {excess} lines more"]
    return "\n".join([f"{_clock(violation.at)} {violation.kind.upper()}: {violation.text}", *lines])


def commands(records):
    """Return every command of the run, a line each."""
    events = sorted((each.at, each.by, _spelled(each)) for each in records.commands)
    return "".join(f"{_line(*each)}\n" for each in events)


def _clock(at):
    return time.strftime("%H:%M:%S", time.gmtime(at))


def _line(at, source, text):
    return f"  {_clock(at)} {source:<7}{text[:240]}"


def _spelled(command):
    return " ".join(command.words) + (f"  -> {command.answer}" if command.answer else "")


def _cloud(violation, records):
    for vm in records.vms:
        if vm.name in violation.nodes:
            yield vm.launched, "cloud", f"{vm.name} is launched"
            if vm.terminated:
                yield vm.terminated, "cloud", f"{vm.name} is terminated"


def _commands(violation, records):
    """Yield what was done to the violation's nodes and jobs, and to the cluster as a whole."""
    subjects = {*violation.nodes, *violation.jobs}
    others = {vm.name for vm in records.vms} - subjects
    for each in records.commands:
        named = names_in([*each.words, each.answer])
        if any(word.startswith("AdminComment=nodemanager") for word in each.words):
            continue
        if named & subjects or (each.by == "admin" and not each.answer and not named & others):
            yield each.at, each.by, _spelled(each)


def _slurm(violation, records, start):
    """Yield how things stood at the start, and each change."""
    known = {}
    for sample in records.samples:
        if sample.at >= start:
            for key, text in _shown(violation, sample).items():
                if known.get(key) != text:
                    yield sample.at, key[0], text
                known[key] = text


def _said(violation, problems):
    if not problems:
        return "no answer" if problems is None else "Nothing is wrong"
    # Their words would fill the page, because costs and durations change with every sample.
    is_named = any(_mention(violation).search(problem) for problem in problems)
    return "names it in a problem" if is_named else "lists other problems"


def _mention(violation):
    words = [*map(re.escape, violation.nodes), *(f"jobs? {job}" for job in violation.jobs), "ERROR|CRITICAL"]
    return re.compile(rf"\b({'|'.join(words)})\b")


def _shown(violation, sample):
    shown = {("status",): _said(violation, sample.problems)}
    shown["slurm",] = "the controller is silent" if sample.nodes is None else "the controller answers"
    if sample.nodes is None:
        return shown
    for name in violation.nodes:
        node, jobs = sample.nodes.get(name), [f"{j.id} {j.state}" for j in sample.jobs if name in j.nodes]
        state = " ".join(filter(None, ["+".join(node.state), node.reason, *jobs])) if node else "is absent"
        shown["slurm", name] = f"{name} {state}"
    for job_id in violation.jobs:
        states = {f"{j.state} ({j.reason}) {','.join(j.nodes)}" for j in sample.jobs if j.id == job_id}
        shown["slurm", job_id] = f"job {job_id} {'; '.join(sorted(states)) or 'is not in the queue'}"
    return shown


def _log(violation, daemon_log):
    for stamp, text in re.findall(r"(?m)^(\d{4}-\S+Z) (.*)", daemon_log):
        if _mention(violation).search(text):
            # The log has whole seconds, and a line mostly follows its cause.
            yield datetime.fromisoformat(stamp).timestamp() + 0.999, "log", " ".join(text.split())
