"""One soak run, from the start of the lab to the verdict."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from pydantic import TypeAdapter

from tests.soak import checker, timeline
from tests.soak.administrator import Administrator
from tests.soak.recorder import Recorder
from tests.soak.records import Records
from tests.soak.site import USERS, Site
from tests.soak.users import submit_jobs
from tests.support.slurm_lab import wait_for

SETTLE_S = 180
"""The longest wait, after the clean-up, for one plain job and an empty fleet."""

_JSON = TypeAdapter(Records)


def soak(seed, minutes, folder):
    """Run, and leave the records and the logs in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with Site(folder / "logs") as site:
        recorder, dice = Recorder(site), random.Random(f"{seed}/reboots")
        administrator = Administrator(site, recorder, seed)
        watch = (_every_second(recorder.take_sample), _every_second(lambda: site.serve_reboots(dice)))
        try:
            with _threads(*watch):
                with _threads(administrator.work, lambda ending: submit_jobs(site, seed, ending)) as people:
                    wait(people, minutes * 60, FIRST_EXCEPTION)
                administrator.clean_up()
                recorder.records.cleaned_up_at = time.time()
                _settle(site, administrator, recorder.records)
            recorder.take_sample()
        finally:
            (folder / "records.json").write_bytes(_JSON.dump_json(recorder.finish()))
            (folder / "commands.txt").write_text(timeline.commands(recorder.records))


def load(folder):
    return _JSON.validate_json((folder / "records.json").read_bytes())


def judge(folder):
    """Return the violations of the run in that folder, and a report, which is also left there."""
    records, log = load(folder), (folder / "logs" / "nodemanager.out").read_text(errors="replace")
    violations = checker.check(records)
    stories = [timeline.story(each, records, log) for each in violations]
    report = "\n\n".join([*stories, _summary(records, violations)]) + "\n"
    (folder / "report.txt").write_text(report)
    return violations, report


def _summary(records, violations):
    acts = [each for each in records.commands if each.by == "admin"]
    used = {name for attempt in records.attempts for name in attempt.nodes}
    states = {word for each in records.samples for node in (each.nodes or {}).values() for word in node.state}
    return "\n".join(
        [
            f"{len(acts)} acts, of which Slurm refused {sum(bool(each.answer) for each in acts)}",
            f"Jobs ended as: {_counted(each.state for each in records.attempts)}",
            f"{len(records.vms)} VMs, of which {sum(vm.name not in used for vm in records.vms)} ran no job",
            f"{sum(each.words == ['@revive_controller'] for each in acts)} crashes or hangs of slurmctld",
            f"Node states seen: {' '.join(sorted(states))}",
            f"Violations: {_counted(each.kind for each in violations)}",
        ]
    )


def _counted(words):
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common()) or "none"


def _settle(site, administrator, records):
    """Wait for one plain job to run and for the fleet to empty. If they do not, the checker says so."""

    def has_settled():
        administrator.mind_the_controller()
        records.last_job = records.last_job or site.submit(USERS[0], "-p main -t 1", "true")
        nodes = site.slurm.nodes()
        if site.cloud.alive or nodes is None or any(vm.name in nodes for vm in site.cloud.launched):
            return False
        return any(each.job == records.last_job for each in site.slurm.attempts() or ())

    with contextlib.suppress(AssertionError):
        wait_for(has_settled, timeout=SETTLE_S, interval=2)


def _every_second(action):
    def repeat(ending):
        while not ending.wait(1):
            action()

    return repeat


@contextlib.contextmanager
def _threads(*tasks):
    """Run each task in a thread, with an event that is set when the block ends. Raise what a task raised."""
    ending = threading.Event()
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(task, ending) for task in tasks]
        try:
            yield futures
        finally:
            ending.set()
    for future in futures:
        future.result()
