"""A reload inside the real process, on the real clock, with modelled ports."""

import threading

import pytest
import yaml

from nodemanager import process
from nodemanager.model.errors import NodeManagerError
from nodemanager.model.records import NodeRecord
from nodemanager.model.snapshot import Snapshot
from tests.support.worlds import SMALL, make_settings


class QuietScheduler:
    verify = advertise = joining = recall = note_vms = staticmethod(lambda *_: None)
    read = staticmethod(Snapshot)


class ListedCloud:
    """Notes the cluster that it was connected for, at each listing."""

    def __init__(self, settings, listings):
        self._cluster, self._listings = settings.cluster, listings

    def list_vms(self):
        self._listings.append(self._cluster)
        return ()


def test_a_reload_that_is_refused_late_goes_back_to_the_old_drivers_and_page(tmp_path, monkeypatch):
    listings, served = [], []
    monkeypatch.setattr(process.schedulers, "connect", lambda *_: QuietScheduler())
    monkeypatch.setattr(process.clouds, "connect", lambda settings, _: ListedCloud(settings, listings))
    monkeypatch.setattr(process.Process, "_serve_http", lambda _, http: served.append(http))
    clouds = {"site": {"provider": "command", "command": ["true"], "poll": 1}}
    file = {
        "cluster": "renamed",
        "state_dir": str(tmp_path),
        "clouds": clouds,
        "limits": {"max_nodes": 1},
        "pools": {"cpu": {"cloud": "site", "sizes": {"small": SMALL}}},
        "http": {"listen": "127.0.0.1:8989"},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(file))
    daemon = process.Process(tmp_path / "config.yaml", make_settings(state_dir=str(tmp_path), clouds=clouds))

    def launch_meanwhile(*_):
        written = threading.Event()
        daemon.service.record([NodeRecord("lab-abc-0", "site", "cpu", "small", 0.1, 0.0, vm_id="1")], written)
        assert written.wait(30)
        return ""

    monkeypatch.setattr(process, "stranded_by", launch_meanwhile)
    errors = []

    def reload():
        with pytest.raises(NodeManagerError) as refusal:
            daemon.reload("ops")
        errors.append(str(refusal.value))
        listings.clear()

    def stop_once_listed_again():
        if errors and listings:
            daemon.loop.stop()
        daemon.loop.call_later(0.02, stop_once_listed_again)

    with daemon:
        threading.Thread(target=reload, daemon=True).start()
        stop_once_listed_again()
        daemon.loop.run()
    assert "`cluster` was lab" in errors[0]
    assert set(listings) == {"lab"}
    assert served[-1] is None
