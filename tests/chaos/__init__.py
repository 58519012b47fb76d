"""Runs the real daemon under random work, settings and faults. See `python -m tests.chaos --help`."""
