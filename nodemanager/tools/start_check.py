"""Logs, as the daemon starts, each finding that `doctor` would call an error."""

import logging
import threading
from collections.abc import Iterable

from nodemanager import clouds, schedulers
from nodemanager.model.findings import Finding, Level
from nodemanager.policy.offers import make_offers
from nodemanager.settings.schema import Settings

log = logging.getLogger(__name__)


def check_in_background(settings: Settings) -> None:
    """Run the checks beside the daemon, so that a slow scheduler or cloud delays no adoption of a VM.

    They use connections of their own, because the daemon's may be called by one thread at a time.
    """
    threading.Thread(target=log_errors, args=(settings,), name="doctor", daemon=True).start()


def log_errors(settings: Settings) -> None:
    _log("", schedulers.connect(settings).diagnose(make_offers(settings)))
    for name in settings.clouds:
        _log(f"{name}: ", clouds.connect(settings, name).diagnose())


def _log(prefix: str, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.level is Level.ERROR:
            cure = f" Cure: {finding.cure}" if finding.cure else ""
            log.error("doctor: %s%s: %s.%s", prefix, finding.subject, finding.message.rstrip("."), cure)
