"""Builds the answers to `status`, `explain`, `history` and `cost` as JSON, from a View and the journal."""

from typing import Any

Report = dict[str, Any]
"""A JSON object. Times in it are Unix seconds, and amounts of money use the pools' prices."""
