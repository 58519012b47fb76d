"""Tests `status` on the modelled site."""

import json
import subprocess
import sys
from unittest import mock

import pytest

from nodemanager.model.wishlist import Wishlist
from nodemanager.reports import status
from tests.support.worlds import LARGE, SMALL


def messages(site):
    return [problem["message"] for problem in site.ask("status")["problems"]]


def test_the_json_has_the_fields_that_scripts_rely_on(make_site, command):
    site = make_site(max_nodes=1)
    node = site.run()
    site.world.submit(cpus=2, copies=3)
    site.world.submit(cpus=64)
    site.world.submit(not_ready="it is held")
    site.world.run_for(5)
    site.serve_socket()

    status = command(site, "status", "--json").json

    [row] = status["nodes"]
    assert (row["name"], row["pool"], row["size"], row["state"]) == (node, "cpu", "small", "busy")
    assert row["reason"] == "it is running jobs"
    assert (status["price_per_hour"], status["paused"], status["live"]) == (0.1, False, True)
    assert status["waiting"] == {"starting": 0, "booting": 0, "blocked": 3, "not_ready": 1, "impossible": 1}


def test_it_leads_with_what_blocks_and_then_shows_pools_nodes_and_queue(make_site, command):
    site = make_site(max_nodes=1)
    site.run()
    site.serve_socket()
    assert command(site, "status").out.startswith("Nothing is wrong or blocked.")

    site.world.submit(cpus=2, copies=2)
    site.world.run_for(5)
    out = command(site, "status").out

    assert out.startswith("WARNING: 2 jobs blocked: limits.max_nodes is 1\n")
    assert out.index("\nPOOL") < out.index("\nNODE ") < out.index("\nVERDICT")


def test_a_sold_out_size_shows_with_its_end_even_if_another_size_serves(site):
    site.world.cloud.set_faults(sold_out={"small"})
    site.world.submit(cpus=2)
    site.world.run_for(10)

    status = site.ask("status")

    [problem] = status["problems"]
    assert "small of pool cpu is sold out" in problem["message"]
    assert problem["setting"] == "policy.sold_out_pause"
    assert problem["until"] - status["at"] == pytest.approx(172, abs=5)


def test_a_tripped_breaker_shows(make_site):
    site = make_site(sizes={"small": SMALL}, policy={"boot_timeout": 120})
    site.world.cloud.set_faults(broken_image=1)
    site.world.submit(cpus=2, copies=3)
    site.world.run_for(200)

    paused, failed = site.ask("status")["problems"]

    assert paused["message"].startswith("3 jobs blocked: size small of pool cpu is paused for 5m")
    assert paused["until"]
    assert failed["message"].startswith("3 VMs of pool cpu failed to boot")


def test_stale_data_comes_before_all_else(site):
    site.ask("pause")
    site.world.scheduler.stop_controller()
    site.world.run_for(60)

    found = messages(site)

    assert found[0].startswith("data from the scheduler is stale")
    assert found[-1] == "nodemanager is paused by ops"


def test_nodes_that_stay_billed_by_a_persons_choice_are_named(site):
    drained, held = site.run(), site.run()
    site.world.scheduler.drain(drained, "bad disk")
    site.ask("hold", node=held)
    site.world.run_for(5)

    assert messages(site) == [
        f"1 node drained by someone else, and billed: {drained}",
        f"1 node held by an operator, and billed: {held}",
    ]


def test_the_budget_shows_in_status_and_in_explain(make_site, command):
    site = make_site(limits={"budget": 2.5}, sizes={"large": LARGE})
    site.run(7200, cpus=16, time_limit=7200)
    site.world.submit(cpus=16, time_limit=7200, name="late")
    site.world.run_for(5)
    site.serve_socket()

    status, explained = command(site, "status").out, command(site, "explain", "late").out

    assert status.startswith("WARNING: 1 job blocked: what is left of limits.budget (2.50 USD) would not pay")
    for out in (status, explained):
        assert "2.00 USD committed to running jobs, 0.475 USD left of limits.budget (2.50 USD)" in out
    assert "Starts      2026-02-01 00:01 UTC (in 30d23h): an estimate, in the next month" in explained


def test_a_spent_budget_blocks_jobs_until_the_next_month(make_site, command):
    site = make_site(limits={"budget": 0.5}, sizes={"large": LARGE})
    site.run(7200, cpus=16)
    site.world.run_for(3600)
    site.world.submit(cpus=16, name="late")
    site.world.run_for(5)
    site.serve_socket()

    assert command(site, "status").out.startswith(
        "WARNING: 1 job blocked: limits.budget of 0.50 USD is spent"
    )
    assert "Starts      2026-02-01 00:0" in command(site, "explain", "late").out


def test_a_long_list_is_cut_with_the_drained_node_first_and_can_be_searched(make_site, command):
    site = make_site(max_nodes=50, sizes={"small": SMALL})
    site.run(copies=40)
    drained = site.world.alive[-1].name
    site.world.scheduler.drain(drained, "looks busy\x1b[2J\nERROR: forged")
    site.world.run_for(5)
    site.serve_socket()

    def listed(*arguments):
        out = command(site, "status", *arguments).out
        assert "\x1b" not in out and "\nERROR" not in out
        return [line.split()[0] for line in out.splitlines() if line.startswith("lab-")]

    assert (len(listed()), listed()[0], len(listed("--all"))) == (30, drained, 40)
    assert listed("forged") == [drained]
    assert len(listed("busy", "--all")) == 39
    assert len(command(site, "status", "--json").json["nodes"]) == 40


def test_with_the_daemon_down_it_answers_from_the_journal_and_says_how_old_that_is(
    site, command, monkeypatch
):
    node = site.run()
    site.ask("pause", reason="upgrade")
    monkeypatch.setattr("time.time", lambda: site.world.loop.unix_time() + 7200)

    text, status = command(site, "status"), command(site, "status", "--json").json

    assert text.status == 0
    assert text.out.startswith("ERROR: the daemon is not running")
    assert "from the journal, which is 2h old" in text.out
    assert (status["live"], status["age"], status["paused"]) == (False, 7200, True)
    assert [(row["name"], row["state"]) for row in status["nodes"]] == [(node, "busy")]
    assert command(site, "explain", node).out.startswith(f"Node {node} is busy")
    assert node in command(site, "status", site.world.cloud.find(node).vm.id).out
    assert "No node matches." in command(site, "status", "held").out


def test_with_no_daemon_and_no_journal_it_says_so(cli, tmp_path):
    (tmp_path / "config.yaml").write_text("state_dir: nowhere\n")

    outcome = cli("status", "--config", tmp_path / "config.yaml")

    assert (outcome.status, outcome.out) == (1, "")
    assert "no daemon has run with this state_dir" in outcome.err


def test_a_mistake_elsewhere_in_the_file_locks_nobody_out(site, command):
    site.serve_socket()
    site.config.write_text("pools: [unclosed\nstate_dir: 'state'  # here\n")
    assert command(site, "status", "--json").json["live"]

    site.config.write_text("pools: [unclosed\n")
    assert command(site, "status").status == 2


def test_watch_follows_changes_and_outlasts_the_daemon(site, command, monkeypatch):
    site.serve_socket()
    steps = [lambda: site.on_loop(lambda: site.ask("pause")), site.cleanup.close]

    def between_frames(_):
        if not steps:
            raise KeyboardInterrupt
        steps.pop(0)()

    monkeypatch.setattr("nodemanager.cli.status.time.sleep", between_frames)

    frames = map(json.loads, command(site, "status", "--watch", "--json").out.splitlines())

    assert [(frame["paused"], frame["live"]) for frame in frames] == [
        (False, True),
        (True, True),
        (True, False),
    ]


def test_status_and_a_daemon_without_http_import_nothing_heavy(site):
    def imported(code, *arguments):
        code = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
        done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return set(done.stdout.splitlines()[-1].split())

    status = imported("from nodemanager.cli import main; main()", "status", "--config", site.config)

    assert "nodemanager.reports.offline_status" in status
    assert not status & {"pydantic", "rich", "flask", "libcloud", "pykka"}
    assert not imported("import nodemanager.cli.run") & {"flask", "waitress", "prometheus_client"}


def test_a_short_status_makes_no_row_or_result_that_it_does_not_show(make_site, monkeypatch):
    site = make_site(max_nodes=3, sizes={"small": SMALL})
    for _ in range(40):
        site.world.submit(cpus=2, runtime=9000)
    site.world.run_for(300)
    whole, rows = site.ask("status"), mock.Mock(side_effect=status.row_of)
    monkeypatch.setattr(status, "row_of", rows)
    monkeypatch.setattr(Wishlist, "results", property(lambda _: pytest.fail("every result was listed")))
    short = site.ask("status", offset=1, limit=1)
    assert short == whole | {"nodes": whole["nodes"][1:2]}
    assert (short["waiting"]["blocked"], short["nodes_matching"], rows.call_count) == (37, 3, 1)
