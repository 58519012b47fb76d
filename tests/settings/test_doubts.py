"""Settings that work against each other get a warning with its place and cure, and the file is accepted."""

from pathlib import Path

import pytest

from nodemanager.configuration import load, load_with_warnings
from nodemanager.settings.doubts import watchdog_limit_s
from tests.settings.samples import CONFIG, changed, write

POOL = "    cloud: aws\n"
LIMIT = "  max_nodes: 10\n"


def in_pool(*lines, text=CONFIG):
    return changed(text, POOL, POOL + "".join(f"    {line}\n" for line in lines))


def two_pools(first, second):
    text = changed(in_pool(f"schedule: [{{when: {first}, min_nodes: 6}}]"), "  cpu:\n", "  cpu: &cpu\n")
    return text + f"  more: {{<<: *cpu, schedule: [{{when: {second}, min_nodes: 6}}]}}\n"


DOUBTFUL = {
    "16: watchdog: 30s would end the daemon during a call that": CONFIG + "watchdog: 30s\n",
    "1: watchdog: 10m would end the daemon during a call that scheduler.timeout (1h)": (
        CONFIG + "scheduler: {timeout: 1h}\n"
    ),
    "12: pools.cpu.schedule.0.min_nodes: needs limits.max_nodes to be at least 11": in_pool(
        "schedule: [{when: mon, min_nodes: 11}]"
    ),
    "needs the pool's max_price_per_hour to be at least 0.178": in_pool(
        "schedule: [{when: mon, min_nodes: 2}]", "max_price_per_hour: 0.1"
    ),
    "pools.more.schedule.0.min_nodes: needs limits.max_nodes to be at least 12": two_pools(
        "sun 23:00-01:00", "mon"
    ),
    "pools.cpu.schedule.1: never applies": in_pool(
        "schedule: [{when: mon-fri, min_nodes: 1}, {when: tue, min_nodes: 2}]"
    ),
    "6: limits.budget: min_nodes alone would cost about 128.16": in_pool(
        "min_nodes: 2", text=changed(CONFIG, LIMIT, LIMIT + "  budget: 20\n")
    ),
    "8: policy.boot_timeout: 15s is no longer than clouds.aws.poll": changed(
        CONFIG, "max_age: 1d", "boot_timeout: 15"
    ),
    "12: pools.cpu.policy.claim_timeout: 1s is no longer than scheduler.poll": in_pool(
        "policy: {claim_timeout: 1}"
    ),
    "none can be bought": in_pool("max_price_per_hour: 0.01"),
    "pools.cpu.max_job_nodes: is above limits.max_nodes (10)": in_pool("max_job_nodes: 11"),
}


@pytest.mark.parametrize("words", DOUBTFUL)
def test_one_conflict_gives_one_warning(tmp_path, cli, words):
    path = write(tmp_path, DOUBTFUL[words])
    [warning] = cli("check", "-c", path, "--json").json["warnings"]
    assert warning.startswith(f"{path}:")
    assert words in warning
    outcome = cli("check", "-c", path)
    assert (outcome.status, outcome.err) == (0, f"warning: {warning}\n")


def test_schedules_that_never_apply_together_may_each_fill_the_limit(tmp_path):
    assert load_with_warnings(write(tmp_path, two_pools("mon", "tue")))[1] == []


def test_the_starter_files_get_no_warning_but_that_of_dated_prices():
    for provider in ("azure", "command", "ec2", "gce", "kubernetes", "openstack"):
        _, warnings = load_with_warnings(Path(__file__).parents[2] / "config" / f"{provider}.yaml")
        assert [warning for warning in warnings if "Libcloud's list of" not in warning] == []


def test_the_watchdog_outlasts_every_timeout(tmp_path):
    assert watchdog_limit_s(load(write(tmp_path, CONFIG + "watchdog: 30s\n"))) == 120
    assert watchdog_limit_s(load(write(tmp_path, CONFIG + "watchdog: 90s\n"))) == 90
