import csv
import json

import pytest

from tests.simulator.histories import write_config, write_trace


@pytest.fixture
def simulate(cli, tmp_path):
    def run(jobs, *options, **config):
        out = tmp_path / "new" / "out"
        files = write_trace(tmp_path, jobs), "--config", write_config(tmp_path, **config)
        outcome = cli("simulate", *files, "--out", out, *options)
        assert outcome.status == 0, outcome.err
        assert not (tmp_path / "called").exists()
        tables = (
            list(csv.DictReader((out / f"{n}.csv").read_text().splitlines())) for n in ("jobs", "nodes")
        )
        return json.loads((out / "summary.json").read_text()), *tables, (out / "report.html").read_text()

    return run
