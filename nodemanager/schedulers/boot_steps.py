"""Builds the boot script's lines for the operator's own commands, whichever scheduler the VM joins."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from nodemanager.model.console import STAGE


def preparations(boot: Mapping[str, Any], between: Sequence[str] = ()) -> list[str]:
    """Return the lines that run `boot.before_join`, the lines `between`, and then `boot.health_check`."""
    lines = [*operator_step("before_join", boot), *between]
    if check := boot.get("health_check"):
        lines += [say("running health_check"), f"(set +u; eval {shlex.quote(check)})"]
    return lines


def operator_step(key: str, boot: Mapping[str, Any]) -> list[str]:
    """Return the lines that run the commands under `boot.<key>`, if there are any.

    `eval` keeps the operator's text whole, and lets it set PATH or the like for later steps.
    """
    if commands := boot.get(key):
        return [say(f"running {key}"), "set +u", f"eval {shlex.quote(commands)}", "set -eu"]
    return []


def say(stage: str) -> str:
    """Return a line that prints the stage, so that the console of a failed boot shows how far it got."""
    return f"echo '{STAGE}{stage}'"
