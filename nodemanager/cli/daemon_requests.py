"""Sends a command's request to the daemon, or answers it from the journal when the daemon is down.

Start-up time matters here, so slow imports are made only when they are needed.
"""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import yaml

from nodemanager.api import client
from nodemanager.files.text import read_text
from nodemanager.logs import printable
from nodemanager.model.errors import InputError
from nodemanager.reports import Report
from nodemanager.reports.formatting import span
from nodemanager.settings import DEFAULT_STATE_DIR
from nodemanager.settings.document import read_document


def state_dir_of(config: Path) -> Path:
    """Return the file's `state_dir`.

    No other key is checked, so a mistake elsewhere locks no operator out.
    """
    try:
        data = read_document(config).data
    except InputError:
        data = None
        with suppress(yaml.YAMLError, StopIteration, RecursionError):
            lines = read_text(config).splitlines()
            data = yaml.load(next(line for line in lines if line.startswith("state_dir:")), yaml.BaseLoader)
        if data is None:
            raise
    if not isinstance(data, dict):
        raise InputError(f"{config} holds no settings; `nodemanager check` says what it needs")
    written = os.path.expanduser(str(data.get("state_dir") or DEFAULT_STATE_DIR))  # noqa: PTH111
    return config.absolute().parent / written


def ask(config: Path, question: str, **arguments: object) -> Report:
    """Return the daemon's report or, if it is not running, the same report from its journal."""
    state_dir, given = state_dir_of(config), _given(arguments)
    try:
        return client.ask(state_dir, question, **given)
    except client.DaemonDown:
        if question == "status":
            from nodemanager.journal import JournalReader
            from nodemanager.reports.listing import Selection
            from nodemanager.reports.offline_status import stored_status

            return stored_status(JournalReader(state_dir), Selection(**given), time.time())
        from nodemanager.api import offline

        report = offline.answer(state_dir, question, given)
        print(f"The daemon is not running. Its journal is {span(report['age'])} old.", file=sys.stderr)
        return report


def send_command(config: Path, command: str, as_json: bool, **arguments: object) -> None:
    """Send an operator's command to the daemon, and print its answer."""
    answer = client.ask(state_dir_of(config), command, **_given(arguments))
    print(json.dumps(answer) if as_json else printable(answer["message"]))


def _given(arguments: Report) -> Report:
    return {key: value for key, value in arguments.items() if value is not None}
