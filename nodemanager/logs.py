"""Sets up logging: one line for each record on standard error, as text or as JSON."""

import json
import logging
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodemanager.settings.schema import Log


def printable(text: str) -> str:
    """Escape characters that could forge a log line or control a terminal.

    Use it on any text from jobs, nodes or clouds.
    """
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def configure(settings: "Log") -> None:
    """Set the log's format and level. It may be called again with new settings."""
    root = logging.getLogger()
    HANDLER.setFormatter(_JsonFormatter() if settings.format == "json" else _TextFormatter())
    root.addHandler(HANDLER)
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    logging.getLogger("nodemanager").setLevel(level)
    # Below this level, libraries log whole requests, credentials included.
    root.setLevel(max(level, logging.WARNING))
    logging.captureWarnings(True)


def _time(record: logging.LogRecord, precision: str) -> str:
    decision = getattr(record, "decision", None)
    moment = datetime.fromtimestamp(decision.at if decision else record.created, UTC)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


class _TextFormatter(logging.Formatter):
    """Formats a record as one readable line, with any traceback indented below it."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record, 'seconds')} {record.levelname:<7} {printable(record.getMessage())}"
        trace = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n    ".join([line, *map(printable, trace)])


class _JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object, which includes the fields of its decision if it has one."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _time(record, "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if decision := getattr(record, "decision", None):
            fields |= asdict(decision)
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, and drops a line that cannot be written."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except OSError:
            pass
        except Exception:
            self.handleError(record)


HANDLER = _StderrHandler()
