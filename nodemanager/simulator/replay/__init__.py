"""`nodemanager simulate` and `tune`: replays of a job history, and their reports."""
