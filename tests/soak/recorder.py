"""Watches Slurm, the cloud and the daemon's `status`, and writes down what they show."""

import time

import requests

from tests.soak.records import Records, Sample, Vm
from tests.soak.site import PROMISED, SIZES, STATUS_PORT
from tests.soak.slurm import TIMEOUT_S


class Recorder:
    def __init__(self, site):
        self.records = Records(PROMISED)
        self._site = site
        self._jobs_at_end = {}
        self._http = requests.Session()
        self._http.trust_env = False
        site.cloud.before_termination = self._note_jobs
        self.take_sample()

    @property
    def latest(self):
        return self.records.samples[-1]

    def take_sample(self):
        site, daemon = self._site, self._site.live.daemon
        # `stop` forgets the daemon before it signals it.
        if daemon and daemon.poll() is not None and site.live.daemon is daemon:
            self.records.crashes.append(time.time())
            site.live.start(wait=False)  # As systemd would.
        problems, jobs = self._problems(), site.slurm.jobs()
        nodes = None if jobs is None else site.slurm.nodes()
        if nodes is not None:
            names = {vm.name for vm in site.cloud.launched}
            nodes = {
                name: node for name, node in nodes.items() if name in names or "FUTURE" not in node.state
            }
        self.records.samples.append(Sample(time.time(), nodes, jobs or [], problems, daemon is None))

    def finish(self):
        """Add the records that the cloud and slurmdbd have kept, and return all."""
        records = self.records
        records.commands = self._site.commands()
        records.attempts = self._site.slurm.attempts() or []
        history = self._site.live.cli("history", "--json", "--kind", "launch", "--limit", "10000").json
        bought_for = {name: each["jobs"] for each in history["decisions"] for name in each["nodes"]}
        records.vms = [
            Vm(
                vm.name,
                vm.tags["nodemanager-pool"],
                SIZES[vm.size]["cpus"],
                SIZES[vm.size]["price"],
                vm.launched,
                vm.ended,
                self._jobs_at_end.get(vm.id),
                bought_for.get(vm.name, []),
            )
            for vm in self._site.cloud.launched
        ]
        return records

    def _note_jobs(self, vm):
        if (jobs := self._site.slurm.jobs()) is not None:
            self._jobs_at_end[vm.id] = [job for job in jobs if vm.name in job.nodes]

    def _problems(self):
        try:
            reply = self._http.get(f"http://127.0.0.1:{STATUS_PORT}/api/v1/status", timeout=TIMEOUT_S)
            reply.raise_for_status()
        except requests.RequestException:
            return None
        return [problem["message"] for problem in reply.json()["problems"]]
