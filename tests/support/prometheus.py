"""A real Prometheus that scrapes the daemon, with the alert rules and the dashboard's queries as shipped."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
import yaml

from tests.operator.rig import free_port, installed
from tests.support.slurm_lab import wait_for

MONITORING = Path(__file__).parents[2] / "config/monitoring"
ALERTS, DASHBOARD = MONITORING / "alerts.yaml", MONITORING / "grafana-dashboard.json"


class Prometheus:
    """Asks as Grafana does, with the dashboard's variables filled in."""

    def __init__(self, url, target):
        self._url, self._target = url, target
        self._dashboard = json.loads(DASHBOARD.read_text())
        self._session = requests.Session()
        self._session.trust_env = False

    def _get(self, path, **arguments):
        reply = self._session.get(f"{self._url}/api/v1/{path}", params=arguments, timeout=60)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self._session.get(f"{self._url}/-/ready", timeout=60).ok

    def series(self, query):
        return self._get("query", query=query.replace("$instance", self._target))["result"]

    def unanswered(self):
        """Return the dashboard's queries that give no series, or lack a label that their legend names."""
        return [
            each["expr"]
            for panel in self._dashboard["panels"]
            for each in panel["targets"]
            if not self._fills(each["expr"], each["legendFormat"])
        ]

    def _fills(self, query, legend):
        found, labels = self.series(query), set(re.findall(r"{{(\w+)}}", legend))
        return found and all(labels <= each["metric"].keys() for each in found)

    def figures(self):
        """Return what each of the dashboard's single figures shows, by its legend. None is "No data"."""
        shown = {}
        for panel in self._dashboard["panels"]:
            if panel["type"] == "stat":
                [target] = panel["targets"]
                assert target["instant"], "otherwise Grafana shows the last figure of a daemon that is down"
                found = self.series(target["expr"])
                shown[target["legendFormat"]] = float(found[0]["value"][1]) if found else None
        return shown

    def variables(self):
        """Return the choices that each of the dashboard's variables offers."""
        choices = {}
        for each in self._dashboard["templating"]["list"]:
            if each["type"] == "query":
                selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", each["query"]).groups()
                choices[each["name"]] = [series["metric"][label] for series in self.series(selector)]
        return choices

    def alerts(self):
        """Return the alerts whose condition holds, whether or not it has held for long enough to fire."""
        rules = [rule for group in self._get("rules")["groups"] for rule in group["rules"]]
        assert [rule["lastError"] for rule in rules if rule["health"] == "err"] == []
        return {rule["name"].removeprefix("Nodemanager") for rule in rules if rule["alerts"]}


@contextmanager
def scraping(target, folder):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "nodemanager", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    argv = [
        installed("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ]
    with subprocess.Popen(argv) as process:
        try:
            prometheus = Prometheus(f"http://{address}", target)
            wait_for(prometheus.is_ready, "Prometheus to start", 90)
            yield prometheus
        finally:
            process.kill()
