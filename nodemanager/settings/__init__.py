"""The configuration file's keys, their validation, and their documentation."""

DEFAULT_STATE_DIR = "/var/lib/nodemanager"
DEFAULT_CURRENCY = "USD"
