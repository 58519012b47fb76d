"""The rules: values in, decisions out. Nothing here does I/O or reads a clock; the time is an argument."""
