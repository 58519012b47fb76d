"""Answers for people and scripts, as JSON values, made from a View and from the journal."""

from typing import Any

Report = dict[str, Any]
"""A JSON object. Its times are Unix seconds, and its money is at the configured prices."""
