"""The daemon's state and what each event does to it. Nothing here does I/O or reads a clock."""
