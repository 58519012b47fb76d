"""Rules for every test: reach only our own servers, repeat exactly, and in CI skip nothing."""

import gc
import logging
import os

import pytest
from hypothesis import HealthCheck, settings

from nodemanager import logs
from nodemanager.cli import collect_garbage_seldom
from tests.support import socket_guard, validation

pytest_plugins = ["tests.support.cli", "tests.support.slurm_lab", "tests.support.live", "tests.support.order"]

collect_ignore = ["guests"]
"""Those tests take many minutes, and run only when they are named, as by `bin/test --slow`."""

collect_garbage_seldom()
socket_guard.install()
validation.install()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("NODEMANAGER_CONFIG", None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the garbage collector the modules and tests, which stay to the end."""
    gc.freeze()


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


@pytest.fixture(autouse=True)
def _restore_logging():
    """A command that sets up the log must not change what later tests see."""
    loggers = [logging.getLogger(), logging.getLogger("nodemanager")]
    levels = [logger.level for logger in loggers]
    yield
    loggers[0].removeHandler(logs.HANDLER)
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)
