"""The log's text and JSON formats, and its levels."""

import json
import logging

import pytest

from nodemanager import logs
from nodemanager.model.records import Decision, Kind
from nodemanager.settings.schema import Log

DECISION = Decision(86400.5, Kind.DRAIN, "idle for 2m", ("c-a-0",), ("7",))
log = logging.getLogger("nodemanager.example")


def test_a_record_is_one_line_whatever_it_quotes(capsys):
    logs.configure(Log())
    log.info("job %s", "café\nINFO forged \x1b[2J\u202e", extra={"decision": DECISION})
    assert capsys.readouterr() == (
        "",
        "1970-01-02T00:00:00Z INFO    job café\\nINFO forged \\x1b[2J\\u202e\n",
    )


def test_the_json_form_has_the_decisions_fields(capsys):
    logs.configure(Log())
    logs.configure(Log(format="json"))
    log.info("drain\nnow", extra={"decision": DECISION})
    [line] = capsys.readouterr().err.splitlines()
    fields = {"level": "info", "message": "drain\nnow", "kind": "drain", "nodes": ["c-a-0"], "jobs": ["7"]}
    assert json.loads(line).items() >= {**fields, "reason": "idle for 2m"}.items()


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_traceback_is_kept(capsys, form):
    logs.configure(Log(format=form))
    log.error("crashed", exc_info=ValueError("the cause"))
    assert "ValueError: the cause" in capsys.readouterr().err


def test_the_level_applies_and_libraries_never_log_their_requests(capsys):
    logs.configure(Log(level="warning"))
    log.info("hidden")
    logs.configure(Log(level="debug"))
    log.debug("shown")
    logging.getLogger("botocore.auth").debug("hidden")
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == ["shown"]
