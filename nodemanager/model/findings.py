"""What a check of the live scheduler or of a cloud found."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    """How serious a finding is."""

    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check, and the `cure` if it failed. The fields are keys of `doctor --json`."""

    level: Level
    subject: str
    message: str
    cure: str = ""
